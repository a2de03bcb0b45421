"""Gather what went wrong by its cause."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.records import Row, Status
from runner.reports.display import display_of
from runner.reports.rows import needs_attention
from runner.reports.text import one_line, plain, shortened
from runner.support.files import read_tail

_LOG_BYTES_FOR_GROUPING = 4 * 1024 * 1024
_EXCERPT_LINES = 12
_NUMBER = re.compile(r"(?<![\w.-])-?\d[\d.,]*(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Cause:
    """The jobs that ended with one status for one reason."""

    status: Status
    reason: str
    rows: list[Row]


@dataclass(frozen=True)
class FailedTests:
    """The tests of one job that failed alike."""

    title: str
    message: str
    tests: tuple[str, ...]


def causes_of(rows: Sequence[Row], *, ignore_numbers: bool = False) -> list[Cause]:
    """Group the red rows, and then the inconclusive ones. A cause has the reason of its first row."""
    causes: dict[tuple[Status, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: not row.status.is_red):
        if needs_attention(row.status):
            reason = _NUMBER.sub("#", row.reason) if ignore_numbers else row.reason
            causes.setdefault((row.status, reason), []).append(row)
    return [Cause(status, alike[0].reason, alike) for (status, _), alike in causes.items()]


def failed_test_groups(row: Row) -> list[FailedTests]:
    """Group the job's failed tests by their cause, unless each test has a line of its own in the table."""
    failed = [test for test in row.tests if test.status.is_red]
    if not failed or display_of(row.job).tests_heading:
        return []
    from runner.results.log_causes import group_failures

    log_text = read_tail(Path(row.log), _LOG_BYTES_FOR_GROUPING) if row.log else ""
    return [
        FailedTests(shortened(one_line(group.title), 200), group.message, tuple(test.name for test in group.tests))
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
