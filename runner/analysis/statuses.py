"""What a change of status means, for a job and for each of its tests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from runner.analysis.changes import Change, ChangeVerdict
from runner.records import CaseResult, Row, Status

# What differs between two runs of one failure: temporary files, the machine, ids and addresses, and numbers.
_PARTICULARS = re.compile(
    r"/tmp/\S+|hostname=\S+|\b0x[0-9a-f]+\b|\b\d{8}-\d{6}-\w{4}\b|\b(?=[a-f]*\d)[0-9a-f]{8,}\b"
    r"|(?<![A-Za-z\d])-?\d[\d.,]*(?:e[-+]?\d+)?"
)
_LINES_COMPARED = 10


def status_changes(baseline: Row | None, candidate: Row | None) -> Iterator[Change]:
    """Yield the changes of a job's status and of its tests' statuses. At least one of the rows is given."""
    job = next(row.job for row in (candidate, baseline) if row)

    def change(
        kind: Literal["status", "test"], name: str, old: Status | None, new: Status | None, reason: str
    ) -> Iterator[Change]:
        if verdict := _verdict(old, new):
            yield Change(
                model=job.model,
                variant=job.variant,
                release=job.release.name,
                kind=kind,
                metric=name,
                verdict=verdict,
                reason=reason,
                baseline_status=old,
                candidate_status=new,
                baseline_job=baseline.job.id if baseline else None,
                candidate_job=candidate.job.id if candidate else None,
                owner=job.owner,
                open="missing" if verdict == "missing" else None,
            )

    old, new = (row.status if row else None for row in (baseline, candidate))
    yield from change("status", "status", old, new, candidate.reason if candidate else "")
    if baseline and candidate and _ran(old) and _ran(new):
        old_tests, new_tests = _by_name(baseline.tests), _by_name(candidate.tests)
        for name in {**old_tests, **new_tests}:
            before, after = old_tests.get(name), new_tests.get(name)
            statuses = (before.status if before else None, after.status if after else None)
            yield from change("test", name, *statuses, after.message if after else "")


def is_tolerated_failure(accepted: Row, candidate: Row) -> bool:
    """Whether the candidate's failure may leave the run green. Its timings must then be watched all the same."""
    return candidate.status is Status.XFAIL or accepted.status is candidate.status is Status.FAIL


def fails_alike(earlier: Row, later: Row) -> bool:
    """Whether two red rows show one failure, whatever the numbers in it. Some of its tests may have been fixed."""
    if earlier.status is not later.status:
        return False
    before, after = _failed_tests(earlier), _failed_tests(later)
    if not after.items() <= before.items():
        return False
    if after and len(after) < len(before):  # the reason names the tests, so it has changed with them
        return len(_faults(later)) <= len(_faults(earlier))
    if earlier.flaky and not later.flaky and len(later.launches) >= len(earlier.launches):
        return False
    return _ways_of_failing(later) <= _ways_of_failing(earlier)


def _ways_of_failing(row: Row) -> set[tuple[Status, str]]:
    verdicts = (launch.verdict for launch in row.launches if launch.verdict.status.is_red)
    return {(verdict.status, _shape(verdict.reason)) for verdict in verdicts} or {(row.status, _shape(row.reason))}


def case_fails_alike(earlier: Row, later: Row, name: str) -> bool:
    before, after = (
        [(test.status, _shape(test.message)) for test in row.tests if test.name == name and test.status.is_red]
        for row in (earlier, later)
    )
    return before == after


def _failed_tests(row: Row) -> dict[str, tuple[Status, str]]:
    return {test.name: (test.status, _shape(test.message)) for test in row.tests if test.status.is_red}


def _shape(message: str) -> str:
    return _PARTICULARS.sub("#", " ".join(message.splitlines()[:_LINES_COMPARED]))


def _faults(row: Row) -> tuple[str, ...]:
    return (row.shown.verdict.faults if row.shown else ()) or (row.reason,)


def _verdict(old: Status | None, new: Status | None) -> ChangeVerdict | None:
    # A set-up error shows nothing about the baseline, so it excuses only another set-up error.
    failed_before = old is not None and old.is_red and (old is not Status.ERROR or new is Status.ERROR)
    if new is not None and new.is_red:
        return "still-failing" if failed_before else "new-failure"
    if new is Status.XFAIL:
        return "still-failing"
    if new in (Status.PASS, Status.XPASS):
        if old is not None and (old.is_red or old is Status.XFAIL):
            return "fixed"
        return None if old in (Status.PASS, Status.XPASS) else "added"
    if new is Status.INCONCLUSIVE:
        if old is Status.INCONCLUSIVE:
            return None
        return "missing" if _ran(old) else "added"
    lost = _ran(old) or old is Status.ERROR or (new is not None and new.is_unfinished)
    return "missing" if lost else None


def _ran(status: Status | None) -> bool:
    return not (status is None or status.is_unfinished or status in (Status.SKIPPED, Status.ERROR))


def _by_name(tests: Sequence[CaseResult]) -> dict[str, CaseResult]:
    """Index tests by name. Of those that share a name, a failed one stands for all."""
    return {test.name: test for test in sorted(tests, key=lambda test: test.status.is_red)}
