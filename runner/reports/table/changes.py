"""Comparisons, for a terminal or a CI log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.analysis.changes import Comparison, Difference
from runner.reports.baselines import source_lines
from runner.reports.changes import (
    ChangeLine,
    change_lines,
    comparison_title,
    difference_cells,
    gate_text,
    leaves_open,
    verdicts_text,
    without_quiet_points,
)
from runner.reports.points import name_and_point
from runner.reports.sign_off import SignOff, sign_off
from runner.reports.summary import reservations
from runner.reports.table.columns import (
    Cell,
    Column,
    Piece,
    page,
    page_width,
    painted,
    paragraph,
    table,
    variant_pieces,
)
from runner.reports.text import one_line, plain, width_of
from runner.support.units import count_text

_MAX_DIFFERENCES = 20
_MAX_DOUBTS = 5
_MAX_OPEN = 10


def render_comparisons(comparisons: Sequence[Comparison]) -> str:
    blocks = [block for comparison in comparisons for block in comparison_blocks(comparison)]
    return page([*blocks, sign_off_lines(sign_off(None, comparisons), comparisons), gate_lines(comparisons)])


def sign_off_lines(verdict: SignOff, comparisons: Sequence[Comparison]) -> list[str]:
    lines = paragraph("; ".join((verdict.word, *reservations(comparisons))), lead="Verdict: ", tone=verdict.tone)
    if verdict.open:
        lines.append("Open, the largest first:" if len(verdict.open) > 1 else "Open:")
    for item in verdict.open[:_MAX_OPEN]:
        lines += paragraph(one_line(item.text), lead="- ")
    if len(verdict.open) > _MAX_OPEN:
        lines.append(f"  and {len(verdict.open) - _MAX_OPEN:,} more: see --format json")
    return lines + step_lines(verdict.steps)


def step_lines(steps: Sequence[tuple[str, str]]) -> list[str]:
    """A command is never wrapped, so that it can be copied. One that does not fit beside its purpose gets a line."""
    lines = []
    for purpose, command in steps:
        shown = painted(plain(command), "strong")
        fits = len(purpose) + 2 + width_of(command) <= page_width()
        lines += [f"{purpose}: {shown}"] if fits else [f"{purpose}:", f"  {shown}"]
    return lines


def comparison_blocks(comparison: Comparison, *, only_news: bool = False) -> Iterator[list[str]]:
    """Lay out one comparison. `only_news` leaves out the metrics that did not change, which stand above."""
    lines = change_lines(comparison)
    listed, left_out = without_quiet_points([line for line in lines if line.is_news or not only_news])
    reasons = dict.fromkeys(line.reason for line in listed if line.reason)
    numbers = {reason: number for number, reason in enumerate(reasons, start=1)}
    if comparison.sources or not comparison.choice:
        yield paragraph(f"{comparison_title(comparison)}: {verdicts_text(comparison)}", tone="strong")
    if listed:
        yield _change_table(listed, numbers, with_release=len(comparison.candidate.releases) > 1)
    remarks = [(f"({number}) ", reason) for reason, number in numbers.items()]
    if left_out:
        remarks.append(("Not listed: ", one_line(left_out)))
    shown = set(map(id, listed))
    remarks += _doubts([line for line in lines if line.change.verdict == "inconclusive" and id(line) not in shown])
    remarks += (("Baseline: ", line) for line in source_lines(comparison))
    remarks += (("Note: ", one_line(note)) for note in comparison.notes)
    yield [text for lead, remark in remarks for text in paragraph(remark, lead=lead, lead_tone="quiet")]
    if comparison.differences:
        yield ["What differs between the two environments:", *difference_lines(comparison.differences)]


def gate_lines(comparisons: Sequence[Comparison]) -> list[str]:
    lines = []
    for comparison in comparisons:
        if comparison.fails_gate:
            tone = "bad"
        elif leaves_open(comparison):
            tone = "doubt"
        else:
            tone = "good"
        lines += paragraph(gate_text(comparison), tone=tone)
    return lines


def difference_lines(differences: Sequence[Difference], indent: int = 2) -> list[str]:
    lines = []
    for name, before, after in map(difference_cells, differences[:_MAX_DIFFERENCES]):
        lines += paragraph(f"{name}: {before} -> {after}", lead="- ".rjust(indent))
    if len(differences) > _MAX_DIFFERENCES:
        lines.append(f"{' ' * indent}and {len(differences) - _MAX_DIFFERENCES:,} more: see --format json")
    return lines


def _change_table(lines: Sequence[ChangeLine], numbers: dict[str, int], *, with_release: bool) -> list[str]:
    columns = [
        Column("verdict", min_width=14, rigid=True),
        Column("model", min_width=24, rigid=True),
        Column("what", min_width=12),
        Column("before", min_width=9, right=True),
        Column("after", min_width=9, right=True),
        Column("change", min_width=18),
        Column("why", min_width=4),
    ]
    rows: list[list[Cell]] = []
    for line in lines:
        release = f"on {line.change.release}" if with_release else ""
        subject, point = name_and_point(line.subject)
        job = [Piece(one_line(line.change.model)), *variant_pieces(line.variant), Piece(one_line(release))]
        rows.append(
            [
                [Piece(line.label, line.tone, whole_words=True)],
                [*job, *variant_pieces(point)],
                [Piece(one_line(subject), whole_words=bool(point))],
                line.before,
                line.after,
                [Piece(line.ratio), Piece(line.interval and f"({line.interval})", "quiet")],
                f"({numbers[line.reason]})" if line.reason else "",
            ]
        )
    return table(columns, rows)


def _doubts(lines: Sequence[ChangeLine]) -> list[tuple[str, str]]:
    """Say why timings are inconclusive, the commonest reason first."""
    models: dict[str, list[str]] = {}
    for line in lines:
        if line.reason:
            models.setdefault(line.reason, []).append(line.change.model)
    commonest_first = sorted(models.items(), key=lambda entry: -len(entry[1]))
    doubts = []
    for reason, names in commonest_first[:_MAX_DOUBTS]:
        subject = one_line(names[0])[:80] if len(names) == 1 else count_text(len(names), "metric")
        doubts.append(("Inconclusive: ", f"{reason} ({subject})"))
    if len(models) > _MAX_DOUBTS:
        doubts.append(("", f"{count_text(len(models) - _MAX_DOUBTS, 'more reason')}: see `dlm compare`"))
    return doubts
