"""A job's panels, such as its profile, for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from runner.records import Row
from runner.reports.display import Panel, display_of
from runner.reports.rows import title_of
from runner.reports.table.columns import page_width, painted, paragraph
from runner.reports.text import one_line, shortened, width_of

_MAX_BARS = 8
_BAR_WIDTH = 20
_FIGURE_INDENT = 20


def figure_lines(figures: Mapping[str, str]) -> list[str]:
    return [
        line
        for label, figure in figures.items()
        if figure
        for line in paragraph(figure, lead=label, indent=_FIGURE_INDENT, lead_tone="quiet")
    ]


def panel_lines(panel: Panel) -> list[str]:
    lines = [*paragraph(panel.title, tone="strong"), *figure_lines(panel.figures)]
    bars = panel.bars[:_MAX_BARS]
    text_width = max((width_of(bar.text) for bar in bars), default=0)
    labels = [shortened(bar.label, page_width() - _BAR_WIDTH - text_width - 6) for bar in bars]
    label_width = max(map(width_of, labels), default=0)
    for label, bar in zip(labels, bars, strict=True):
        padding, drawn = " " * (label_width - width_of(label)), "#" * round(bar.share * _BAR_WIDTH)
        lines.append(f"  {label}{padding}  {bar.text.rjust(text_width)}  {painted(drawn, 'quiet')}".rstrip())
    if rest := max(panel.count, len(panel.bars)) - len(bars):
        lines.append(f"  and {rest:,} more")
    return lines


def summary_blocks(rows: Sequence[Row]) -> Iterator[list[str]]:
    """List the jobs under the title of each panel that has a summary."""
    by_title: dict[str, list[str]] = {}
    for row in rows:
        for panel in display_of(row.job).panels(row):
            if panel.summary:
                by_title.setdefault(panel.title, []).extend(
                    paragraph(f"{title_of(row.job)}: {panel.summary}", lead="- ")
                )
    for title, lines in by_title.items():
        yield [painted(one_line(title), "strong"), *lines]
