"""A run, for a terminal or a CI log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.analysis.changes import Comparison
from runner.records import Row, Run, Status
from runner.reports.changes import is_within_run
from runner.reports.display import display_of
from runner.reports.rows import (
    accuracy_text,
    device_text,
    parts_of,
    speed_text,
    speed_title,
    title_of,
    tone_of,
    verdict_of,
)
from runner.reports.sign_off import sign_off
from runner.reports.summary import Footnotes, counts_text, next_steps, run_title
from runner.reports.table.changes import comparison_blocks, gate_lines, sign_off_lines, step_lines
from runner.reports.table.columns import Cell, Column, Piece, page, paragraph, table, variant_pieces
from runner.reports.table.panels import figure_lines, panel_lines, summary_blocks
from runner.reports.table.problems import output_lines, problem_blocks
from runner.reports.table.releases import side_by_side
from runner.reports.text import first_lines, one_line, shortened
from runner.support.units import duration_text

_MAX_ROWS_IN_DETAIL = 4


def render_run(run: Run, comparisons: Sequence[Comparison]) -> str:
    footnotes = Footnotes.from_rows(run.rows)
    if len(run.release_names) > 1:
        tables = list(side_by_side(run, comparisons, footnotes))
    else:
        tables = [_job_table(run, footnotes)]
    return page(
        [
            paragraph(run_title(run), tone="strong"),
            *tables,
            _note_lines(run, footnotes),
            *_detail_blocks(run),
            *(block for each in comparisons for block in comparison_blocks(each, only_news=is_within_run(each))),
            *problem_blocks(run.rows),
            sign_off_lines(sign_off(run, comparisons), comparisons),
            _last_lines(run, comparisons),
        ]
    )


def _job_table(run: Run, footnotes: Footnotes) -> list[str]:
    columns = [
        Column("model", min_width=32),
        Column("variant", min_width=13, rigid=True),
        Column("status", min_width=12, rigid=True),
        Column("accuracy", min_width=14),
        Column(speed_title(run.rows), right=True),
        Column("ran on", min_width=13),
        Column("time", right=True, spare=True),
        Column("note", min_width=7),
    ]
    cells: list[list[Cell]] = []
    for row in run.rows:
        seconds = duration_text(row.seconds) if row.seconds else ""
        figures = [accuracy_text(row), speed_text(row), device_text(row), seconds, footnotes.mark(row)]
        cells.append([row.job.model, variant_pieces(row.variant_text), _status(row.status), *figures])
        for part in parts_of(row):
            status = _status(part.status) if part.status else ""
            cells.append([[Piece(f"  {part.name}")], "", status, part.accuracy, part.speed, "", "", ""])
    return table(columns, cells) if cells else []


def _status(status: Status) -> list[Piece]:
    return [Piece(str(status), tone_of(status), whole_words=True)]


def _note_lines(run: Run, footnotes: Footnotes) -> list[str]:
    leads = [("All jobs: " if len(run.rows) > 1 else "Note: ", remark) for remark in footnotes.common]
    leads += ((f"[{number}] ", remark) for remark, number in footnotes.numbers.items())
    lines = []
    for lead, remark in leads:
        tone = "doubt" if remark in footnotes.doubts else ""
        lines += paragraph(remark, lead=lead, tone=tone, lead_tone="quiet")
    for problem in run.problems:
        lines += paragraph(first_lines(problem, 3), lead="warning: ", lead_tone="doubt")
    return lines


def _detail_blocks(run: Run) -> Iterator[list[str]]:
    """Show all that was measured, where the run is a `dlm check` and so is about one model."""
    if not run.plan.is_check or len(run.rows) > _MAX_ROWS_IN_DETAIL:
        yield from summary_blocks(run.rows)
        return
    for row in run.rows:
        if len(run.rows) > 1 and (verdict_of(row).outputs or display_of(row.job).panels(row)):
            yield paragraph(title_of(row.job), tone="strong")
        yield output_lines(row)
        yield _figure_lines(row)
        yield from map(panel_lines, display_of(row.job).panels(row))


def _figure_lines(row: Row) -> list[str]:
    software = ", ".join(f"{name} {version}" for name, version in verdict_of(row).software.items())
    figures = {**display_of(row.job).figures(row), "software": shortened(one_line(software), 400)}
    return figure_lines(figures)


def _last_lines(run: Run, comparisons: Sequence[Comparison]) -> list[str]:
    if any(row.status.is_red for row in run.rows):
        tone = "bad"
    else:
        tone = "good" if all(row.status.is_green for row in run.rows) else "doubt"
    lines = paragraph(counts_text(run.rows), tone=tone) + gate_lines(comparisons)
    return lines + step_lines(next_steps(run, comparisons))
