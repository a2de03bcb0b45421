"""What stands below the table: the reason and log of each row that needs attention, and outputs in detail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from runner.records import Row, Status
from runner.reports.failures import Cause, causes_of, failed_test_groups
from runner.reports.rows import output_figures, outputs_of, title_of, tone_of
from runner.reports.table.columns import paragraph
from runner.reports.text import first_lines, one_line, path_text, shortened, some_names
from runner.support.units import count_text

_MAX_REASON_LINES = 12
_MAX_GROUPS = 10
_MAX_OUTPUTS = 50
_INDENT = 2


def problem_blocks(rows: Sequence[Row]) -> Iterator[list[str]]:
    for cause in causes_of(rows):
        yield _cause_lines(cause)
    if fixed := [row for row in rows if row.status is Status.XPASS]:
        yield _xpass_lines(fixed)


def output_lines(row: Row) -> list[str]:
    """Each output of a model, with every measure of its agreement with the reference."""
    outputs = outputs_of(row)
    lines = []
    for output in outputs[:_MAX_OUTPUTS]:
        name = shortened(one_line(output.name), 160)
        title = f"output {name} at {one_line(output.case)}" if output.case else f"output {name}"
        lines += paragraph(title, lead=f"{output.status}  ", lead_tone=tone_of(output.status))
        if output.reason:
            lines += paragraph(first_lines(output.reason, _MAX_REASON_LINES), indent=_INDENT)
        for label, figure in output_figures(output).items():
            lines += paragraph(figure, lead=f"  {label}", indent=20, lead_tone="quiet")
    if len(outputs) > _MAX_OUTPUTS:
        lines.append(f"{count_text(len(outputs) - _MAX_OUTPUTS, 'more output')}: see --format json")
    return lines


def _cause_lines(cause: Cause) -> list[str]:
    is_shared = len(cause.rows) > 1
    title = f"{len(cause.rows):,} jobs" if is_shared else title_of(cause.rows[0].job)
    lines = paragraph(title, lead=f"{cause.status}  ", tone="strong", lead_tone=tone_of(cause.status))
    if cause.reason:
        lines += paragraph(first_lines(cause.reason, _MAX_REASON_LINES), indent=_INDENT)
    if cause.operators:
        lines += paragraph(cause.operators, lead="  Operators: ")
    indent = 2 * _INDENT if is_shared else _INDENT
    for row in cause.rows:
        if is_shared:
            lines += paragraph(title_of(row.job), indent=_INDENT, tone="strong")
        lines += _test_lines(row, indent)
        if row.log:
            # A path is never wrapped, so that it can be copied.
            lines.append(f"{' ' * indent}log: {path_text(row.log)}")
    return lines


def _test_lines(row: Row, indent: int) -> list[str]:
    groups = failed_test_groups(row)
    lines = []
    for group in groups[:_MAX_GROUPS]:
        count = f"{len(group.tests):,} tests: " if len(group.tests) > 1 else ""
        lines += paragraph(f"{count}{group.title}", lead=f"{' ' * indent}- ")
        if group.message:
            lines += paragraph(first_lines(group.message, 3, 400), indent=indent + _INDENT)
        if group.operators:
            lines += paragraph(group.operators, lead=f"{' ' * (indent + _INDENT)}Operators: ")
        if group.tests != (group.title,):
            lines += paragraph(some_names(group.tests), indent=indent + _INDENT, tone="quiet")
    if rest := sum(len(group.tests) for group in groups[_MAX_GROUPS:]):
        lines += paragraph(f"and {count_text(rest, 'more failed test')}: see --format html or junit", indent=indent)
    return lines


def _xpass_lines(rows: Sequence[Row]) -> list[str]:
    title = f"{count_text(len(rows), 'known failure now passes', 'known failures now pass')}; remove the xfail"
    lines = paragraph(title, lead="XPASS  ", tone="news", lead_tone="news")
    for row in rows:
        reason = f": {first_lines(row.reason, 3)}" if row.reason else ""
        lines += paragraph(f"{title_of(row.job)}{reason}", indent=_INDENT)
    return lines
