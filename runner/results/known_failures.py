"""Apply a job's `xfail` entries to a launch, without hiding a failure of another kind."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runner.records import Attempt, CaseResult, Status, Verdict
from runner.specs.base import setting_text
from runner.specs.job import Job, KnownFailure
from runner.support.units import count_text


def with_known_failures(job: Job, attempt: Attempt) -> Verdict:
    """Return the attempt's verdict, with `xfail` or `xpass` where the job's known failures call for it."""
    verdict = attempt.verdict
    entries = [entry for entry in job.xfail if _applies(entry, job, attempt)]
    if not entries:
        return verdict
    for_tests = [entry for entry in entries if entry.tests]
    tests = _marked_tests(verdict, for_tests)
    verdict = replace(verdict, tests=tests)

    if verdict.status is Status.PASS:
        passing = [
            entry for entry in entries if not entry.tests or any(_names_test(entry, test) for test in _xpassed(tests))
        ]
        if passing:
            return replace(verdict, status=Status.XPASS, reason=f"passes, but is marked xfail: {_reasons(passing)}")
    if not verdict.status.is_red:
        return verdict

    expected = [entry for entry in entries if verdict.status.value in entry.statuses]
    covering = _covering(verdict, [entry for entry in expected if not entry.tests])
    failing = [test for test in tests if test.status.is_red]
    if not covering and not failing:
        known = [test for test in tests if test.status is Status.XFAIL]
        covering = [entry for entry in expected if any(_names_test(entry, test) for test in known)]
    notes = verdict.notes
    if xpassed := _xpassed(tests):
        notes += (f"xpass: {count_text(len(xpassed), 'test')} marked xfail passed, such as {xpassed[0].name}",)
    if covering:
        return replace(verdict, status=Status.XFAIL, reason=f"{_reasons(covering)} ({verdict.reason})", notes=notes)
    return replace(verdict, notes=(*notes, f"this is not the failure that xfail expects ({_reasons(entries)})"))


def release_matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a glob pattern names a release, with or without the `rocm-` or `ort-` before its version."""
    version = re.sub(r"^(rocm|ort)-", "", name)
    return _matches(name, patterns) or _matches(version, patterns)


def _covering(verdict: Verdict, entries: list[KnownFailure]) -> list[KnownFailure]:
    """Return the entries that match, unless they match one fault, test or output and leave another over."""
    tests = [f"{test.name} failed: {test.message}" for test in verdict.tests if test.status.is_red]
    outputs = [f"output '{output.name}' {output.reason}" for output in verdict.outputs if output.status.is_red]
    for texts in (verdict.faults, tests, outputs):
        matched = [any(entry.match in text for entry in entries) for text in texts]
        if any(matched) and not all(matched):
            return []
    return [entry for entry in entries if entry.match in verdict.reason]


def _applies(entry: KnownFailure, job: Job, attempt: Attempt) -> bool:
    if entry.releases and not release_matches(job.release.name, entry.releases):
        return False
    if entry.archs and not any(_matches(gpu.arch, entry.archs) for gpu in attempt.gpus):
        return False
    return all(
        key in job.variant and (job.variant[key] in values or setting_text(job.variant[key]) in map(str, values))
        for key, values in entry.variant.items()
    )


def _marked_tests(verdict: Verdict, entries: list[KnownFailure]) -> tuple[CaseResult, ...]:
    # A pattern such as `Einsum.*` is out of date only when none of its tests fails any more.
    patterns = {pattern for entry in entries for pattern in entry.tests}
    red_names = [test.name for test in verdict.tests if test.status.is_red]
    fixed = [pattern for pattern in patterns if not any(_matches(name, [pattern]) for name in red_names)]

    def marked(test: CaseResult) -> CaseResult:
        if test.status is Status.PASS and _matches(test.name, fixed):
            return replace(test, status=Status.XPASS)
        for entry in entries:
            if test.status.value in entry.statuses and _names_test(entry, test) and entry.match in test.message:
                return replace(test, status=Status.XFAIL)
        return test

    return tuple(map(marked, verdict.tests)) if entries else verdict.tests


def _xpassed(tests: Iterable[CaseResult]) -> list[CaseResult]:
    return [test for test in tests if test.status is Status.XPASS]


def _names_test(entry: KnownFailure, test: CaseResult) -> bool:
    return _matches(test.name, entry.tests)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    # Test names hold brackets often enough that a pattern is tried as plain text too.
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _reasons(entries: Iterable[KnownFailure]) -> str:
    return "; ".join(dict.fromkeys(entry.reason for entry in entries))
