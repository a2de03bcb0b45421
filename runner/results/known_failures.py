"""Apply a job's `xfail` entries to a launch, without hiding a failure of another kind."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runner.records import LIMIT_ON, OUTSIDE_ANY_TEST, UNREAD_OUTPUT, Attempt, CaseResult, Status, Verdict
from runner.specs.base import setting_text
from runner.specs.job import Job, KnownFailure
from runner.support.name_patterns import NamePatterns
from runner.support.units import count_text, names_text


def with_known_failures(job: Job, attempt: Attempt) -> Verdict:
    """Return the attempt's verdict, with `xfail` or `xpass` where the job's known failures call for it."""
    verdict = attempt.verdict
    entries = [entry for entry in job.xfail if _applies(entry, job, attempt)]
    if not entries:
        return verdict
    for_job = [entry for entry in entries if not entry.tests]
    marks = _TestMarks(verdict.tests, [entry for entry in entries if entry.tests])
    verdict = replace(verdict, tests=marks.tests)

    if verdict.status is Status.PASS and (passing := [*for_job, *marks.outdated]):
        return replace(verdict, status=Status.XPASS, reason=f"passes, but is marked xfail: {_reasons(passing)}")
    if not verdict.status.is_red:
        return verdict

    if xpassed := [test for test in marks.tests if test.status is Status.XPASS]:
        note = f"xpass: {count_text(len(xpassed), 'test')} marked xfail passed, such as {xpassed[0].name}"
        verdict = replace(verdict, notes=(*verdict.notes, note))
    if covering := _covering(verdict, [entry for entry in for_job if verdict.status.value in entry.statuses]):
        return _as_known(verdict, covering)

    failing = [test for test in marks.tests if test.status.is_red]
    if not failing and any(verdict.status.value in entry.statuses for entry in marks.used):
        if doubt := _left_undecided(job, verdict):
            reason = f"beside the known failure ({_reasons(marks.used)}), {doubt}"
            return replace(verdict, status=Status.INCONCLUSIVE, reason=reason)
        return _as_known(verdict, marks.used)
    if failing and marks.used:
        verdict = replace(verdict, reason=f"{verdict.reason}. Not known: {_failures_text(failing)}")
    return replace(verdict, notes=(*verdict.notes, f"this is not the failure that xfail expects ({_reasons(entries)})"))


def release_matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a glob pattern names a release, with or without the `rocm-` or `ort-` before its version."""
    version = re.sub(r"^(rocm|ort)-", "", name)
    return _matches(name, patterns) or _matches(version, patterns)


class _TestMarks:
    """A launch's tests, with `xfail` and `xpass` where the entries for tests call for it."""

    def __init__(self, tests: tuple[CaseResult, ...], entries: list[KnownFailure]) -> None:
        self.tests = tests
        self.used: list[KnownFailure] = []
        """The entries that cover a failed test."""
        self.outdated: list[KnownFailure] = []
        """The entries that name a test which passes now."""
        if not entries:
            return
        positions: dict[str, list[int]] = {}
        for position, entry in enumerate(entries):
            for pattern in entry.tests:
                positions.setdefault(pattern, []).append(position)
        index = NamePatterns(positions, brackets=True)
        found = [_naming(test, index) for test in tests]
        # A pattern such as `Einsum.*` is out of date only when none of its tests fails any more.
        failing = {pattern for test, its in zip(tests, found, strict=True) if test.status.is_red for pattern in its}

        marked, used, outdated = list(tests), set(), set()
        for place, (test, patterns) in enumerate(zip(tests, found, strict=True)):
            if test.status is Status.PASS:
                if fixed := patterns - failing:
                    marked[place] = replace(test, status=Status.XPASS)
                    outdated.update(fixed)
            elif patterns:
                named = {position for pattern in patterns for position in positions[pattern]}
                if covering := _covering_test(test, {position: entries[position] for position in named}):
                    marked[place] = replace(test, status=Status.XFAIL)
                    used.update(covering)
        self.tests = tuple(marked)
        self.used = [entries[position] for position in sorted(used)]
        self.outdated = [entries[at] for at in sorted({at for pattern in outdated for at in positions[pattern]})]


def _naming(test: CaseResult, index: NamePatterns) -> set[str]:
    """Find the patterns that name a test. One for all tests, such as `*`, does not mean the faults among them."""
    patterns = index.matching(test.name)
    for start in (OUTSIDE_ANY_TEST, UNREAD_OUTPUT, LIMIT_ON):
        if test.name.startswith(start):
            return {pattern for pattern in patterns if pattern.startswith(start.split()[0])}
    return patterns


def _covering_test(test: CaseResult, entries: dict[int, KnownFailure]) -> set[int]:
    """Return the keys of the entries that expect this failure, if they cover all of it."""
    expected = {key: entry for key, entry in entries.items() if test.status.value in entry.statuses}
    matching = [{key for key, entry in expected.items() if entry.match in text} for text in _messages_of(test)]
    return set().union(*matching) if all(matching) else set()


def _messages_of(test: CaseResult) -> list[str]:
    return test.message.splitlines() or [""] if test.name == OUTSIDE_ANY_TEST else [test.message]


def _covering(verdict: Verdict, entries: list[KnownFailure]) -> list[KnownFailure]:
    """Return the entries that match, unless they match one fault, test or output and leave another over."""
    if not entries:
        return []
    red = [test for test in verdict.tests if test.status.is_red]
    tests = [f"{test.name} failed: {message}" for test in red for message in _messages_of(test)]
    outputs = [f"output '{output.name}' {output.reason}" for output in verdict.outputs if output.status.is_red]
    wanted = re.compile("|".join(re.escape(text) for text in {entry.match for entry in entries}))
    for texts in (verdict.faults, tests, outputs):
        matched = [bool(wanted.search(text)) for text in texts]
        if any(matched) and not all(matched):
            return []
    in_reason = [entry for entry in entries if entry.match in verdict.reason]
    if in_reason or verdict.status is not Status.FAIL or verdict.faults or outputs:
        return in_reason
    # The reason for several failed tests has only their names.
    found = {match[0] for match in map(wanted.search, tests) if match}
    return [entry for entry in entries if entry.match in found]


def _as_known(verdict: Verdict, entries: list[KnownFailure]) -> Verdict:
    return replace(verdict, status=Status.XFAIL, reason=f"{_reasons(entries)} ({verdict.reason})")


def _left_undecided(job: Job, verdict: Verdict) -> str:
    """Say what would keep the job from passing if its known tests were fixed."""
    for test in verdict.tests:
        if test.status is Status.INCONCLUSIVE:
            return f"{test.name} is inconclusive: {test.message}".removesuffix(": ")
    for name, spec in job.metrics.items():
        if spec.has_limit and name not in verdict.metrics and not job.wrapper:
            return f"the suite limits '{name}', which the job did not report"
    return ""


def _failures_text(tests: list[CaseResult]) -> str:
    names = [test.message.replace("\n", "; ") if test.name == OUTSIDE_ANY_TEST else test.name for test in tests]
    return names_text(names)


def _applies(entry: KnownFailure, job: Job, attempt: Attempt) -> bool:
    if entry.releases and not release_matches(job.release.name, entry.releases):
        return False
    if entry.archs and not any(_matches(gpu.arch, entry.archs) for gpu in attempt.gpus):
        return False
    return all(
        key in job.variant and (job.variant[key] in values or setting_text(job.variant[key]) in map(str, values))
        for key, values in entry.variant.items()
    )


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _reasons(entries: Iterable[KnownFailure]) -> str:
    return "; ".join(dict.fromkeys(entry.reason for entry in entries))
