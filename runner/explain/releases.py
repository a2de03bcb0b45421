"""Bisect a list of releases to the first bad one."""

from __future__ import annotations

from collections.abc import Sequence

from runner.analysis.environments import differences, environment_of
from runner.explain.inquiry import ConfirmedCase, Notes
from runner.explain.symptoms import Observation
from runner.records import Plan
from runner.results.rows import row_of
from runner.suite.jobs import on_release

MAX_DIFFERENCES = 200

_OF_THE_RELEASE = ("package ", "software ", "env ", "image")


def find_first_bad(inquiry: ConfirmedCase, notes: Notes) -> None:
    """It takes the releases to go from good to bad once before the job's own, and back at most once after it."""
    line = _Line(inquiry, notes)
    own = len(inquiry.case.earlier)
    if (edge := line.edge(range(own + 1))) is None:
        missing = "none is known; --releases names some"
        notes.tried.append(f"earlier releases: {'none is free of it' if own else missing}")
    else:
        line.report(*edge)
    if (mended := line.edge(range(len(line.jobs) - 1, own - 1, -1))) and notes.findings:
        finding = notes.findings.pop()
        summary = f"{finding.summary} It is mended in {line.jobs[mended[0]].release.name}."
        notes.found("release", finding.subject, summary, *finding.evidence)


class _Line:
    def __init__(self, inquiry: ConfirmedCase, notes: Notes) -> None:
        self._inquiry = inquiry
        self._notes = notes
        self._seen: dict[int, Observation] = {}
        case, job = inquiry.case, inquiry.job
        earlier, later = ([on_release(job, release) for release in side] for side in (case.earlier, case.later))
        self.jobs = [*earlier, job, *later]

    def edge(self, positions: Sequence[int]) -> tuple[int, int] | None:
        """The last good and first bad of these, of which the last is bad. Those that cannot tell are passed over."""
        left = list(positions)
        while len(left) > 1 and self._look(left[0]).state == "unclear":
            del left[0]
        if len(left) < 2 or self._look(left[0]).state == "present":
            return None
        while len(left) > 2:
            middle = len(left) // 2
            state = self._look(left[middle]).state
            if state == "unclear":
                del left[middle]
            else:
                left = left[: middle + 1] if state == "present" else left[middle:]
        return left[0], left[1]

    def report(self, good: int, bad: int) -> None:
        before, after = self.jobs[good], self.jobs[bad]
        old, new = before.release.name, after.release.name
        if not (evidence := self._inquiry.symptom.separates(before, after, f"on {old}")):
            self._notes.tried.append(f"between {old} and {new}: further launches did not bear out a difference")
            return
        summary = f"{new} is the first bad release; {old} is the last good one."
        if between := ", ".join(job.release.name for job in self.jobs[good + 1 : bad]):
            summary += f" It may have begun in {between}, which could not be tested."
        changed = self._differences(good, bad)
        self._notes.found("release", new, summary, evidence, *changed[:MAX_DIFFERENCES])
        self._notes.last_good = before.release

    def _differences(self, good: int, bad: int) -> list[str]:
        is_own = bad == len(self._inquiry.case.earlier)
        sides = self._seen[good].experiment, self._inquiry.confirmation if is_own else self._seen[bad].experiment
        before, after = (environment_of(row_of(each.job, [each.attempt]), Plan("", "", ())) for each in sides)
        found = [each for each in differences(before, after) if each.name.startswith(_OF_THE_RELEASE)]
        # What was loaded is mostly in the list of packages too.
        lines = {
            (each.name.removeprefix("software ").removeprefix("package "), each.before, each.after) for each in found
        }
        return [f"{name}: {old or 'absent'} -> {new or 'absent'}" for name, old, new in sorted(lines)]

    def _look(self, position: int) -> Observation:
        if position not in self._seen:
            title = f"on {self.jobs[position].release.name}"
            self._seen[position] = sighting = self._inquiry.symptom.look(self.jobs[position], title)
            words = {"present": "bad", "absent": "good", "unclear": f"passed over ({sighting.text})"}
            self._notes.tried.append(f"{title}: {words[sighting.state]}")
        return self._seen[position]
