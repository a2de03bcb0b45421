"""Gather what went wrong by its cause."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.records import Row, Status
from runner.reports.display import display_of
from runner.reports.rows import needs_attention
from runner.reports.text import one_line, plain, shortened, some_names
from runner.support.files import read_tail

_LOG_BYTES_FOR_GROUPING = 4 * 1024 * 1024
_EXCERPT_LINES = 12
_MAX_OPERATORS = 30
_NUMBER = re.compile(r"(?<![\w.-])-?\d[\d.,]*(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Cause:
    """The jobs that ended with one status for one reason."""

    status: Status
    reason: str
    rows: list[Row]
    operators: str = ""
    """Where the reasons differ in the operator that they name: each of those, with its number of jobs."""


@dataclass(frozen=True)
class FailedTests:
    """The tests of one job that failed alike."""

    title: str
    message: str
    tests: tuple[str, ...]
    operators: str = ""
    """Those that their messages name, each with its number of tests."""


def causes_of(rows: Sequence[Row], *, ignore_numbers: bool = False) -> list[Cause]:
    """Group the red rows, and then the inconclusive ones. A cause has the reason of its first row."""
    wrong = sorted((row for row in rows if needs_attention(row.status)), key=lambda row: not row.status.is_red)
    if not wrong:
        return []
    from runner.results.failure_groups import counted_operators
    from runner.results.root_errors import root_error

    roots = {row.job.id: root_error(row.reason) for row in wrong}
    groups: dict[tuple[Status, str], list[Row]] = {}
    for row in wrong:
        root = roots[row.job.id]
        # A reason that sums up tests or outputs holds more than one error.
        reason = root.key if root.operator and row.status is not Status.FAIL else row.reason
        groups.setdefault((row.status, _NUMBER.sub("#", reason) if ignore_numbers else reason), []).append(row)
    causes = []
    for (status, _), alike in groups.items():
        operators = counted_operators(roots[row.job.id].operator for row in alike)
        causes.append(Cause(status, alike[0].reason, alike, _operators_text(operators) if len(operators) > 1 else ""))
    return causes


def _operators_text(operators: Sequence[tuple[str, int]]) -> str:
    return some_names([f"{operator} ({count:,})" for operator, count in operators], _MAX_OPERATORS)


def failed_test_groups(row: Row) -> list[FailedTests]:
    """Group the job's failed tests by their cause, unless each test has a line of its own in the table."""
    failed = [test for test in row.tests if test.status.is_red]
    if not failed or display_of(row.job).tests_heading:
        return []
    from runner.results.failure_groups import group_failures

    log_text = read_tail(Path(row.log), _LOG_BYTES_FOR_GROUPING) if row.log else ""
    return [
        FailedTests(
            shortened(one_line(group.title), 200),
            group.message,
            tuple(test.name for test in group.tests),
            _operators_text(group.operators) if len(group.tests) > 1 else "",
        )
        for group in group_failures(failed, log_text)
    ]


def log_excerpt(row: Row) -> str:
    """Return the end of a job's log, after any relevant lines that came before it."""
    text = read_tail(Path(row.log)) if row.log else ""
    if not text.strip():
        return ""
    from runner.results.log_causes import relevant_lines

    end = [line.rstrip() for line in text.splitlines() if line.strip()][-_EXCERPT_LINES:]
    earlier = [line for line in relevant_lines(text) if not any(line.strip() in last for last in end)]
    lines = [*earlier, "...", *end] if earlier else end
    return "\n".join(shortened(plain(line), 300) for line in lines)
