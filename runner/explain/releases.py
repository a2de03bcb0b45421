"""Bisect a list of releases to the first bad one."""

from __future__ import annotations

from collections.abc import Sequence

from runner.analysis.environments import Environment, differences, environment_of
from runner.explain.experiments import Experiment
from runner.explain.records import ConfirmedCase, Notes, Observation
from runner.records import Plan
from runner.results.rows import row_of
from runner.suite.jobs import on_release

MAX_DIFFERENCES = 200


def find_first_bad(confirmed: ConfirmedCase, notes: Notes) -> None:
    """Search for the release where the symptom began, and for one where it is fixed.

    The releases are taken to go from good to bad once before the job's own, and back at most once after it.
    """
    bisection = _Bisection(confirmed, notes)
    own = len(confirmed.case.earlier)
    if onset := bisection.edge(range(own + 1)):
        bisection.report(*onset)
    elif own:
        notes.tried.append("earlier releases: none is free of it")
    else:
        notes.tried.append("earlier releases: none is known; --releases names some")

    newest_first = range(len(bisection.jobs) - 1, own - 1, -1)
    fix = bisection.edge(newest_first)
    if fix and notes.findings:
        finding = notes.findings.pop()
        summary = f"{finding.summary} It is fixed in {bisection.jobs[fix[0]].release.name}."
        notes.found("release", finding.subject, summary, *finding.evidence)


class _Bisection:
    """One job on each release, oldest first."""

    def __init__(self, confirmed: ConfirmedCase, notes: Notes) -> None:
        self._confirmed = confirmed
        self._notes = notes
        self._seen: dict[int, Observation] = {}
        case, job = confirmed.case, confirmed.job
        earlier, later = ([on_release(job, release) for release in side] for side in (case.earlier, case.later))
        self.jobs = [*earlier, job, *later]

    def edge(self, positions: Sequence[int]) -> tuple[int, int] | None:
        """Return the last good and the first bad of these, of which the last is bad. Unclear ones are skipped."""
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
        evidence = self._confirmed.symptom.separates(before, after, f"on {old}")
        if not evidence:
            self._notes.tried.append(f"between {old} and {new}: further launches did not confirm a difference")
            return
        summary = f"{new} is the first bad release; {old} is the last good one."
        if between := ", ".join(job.release.name for job in self.jobs[good + 1 : bad]):
            summary += f" It may have begun in {between}, which could not be tested."
        changed = self._differences(good, bad)
        self._notes.found("release", new, summary, evidence, *changed[:MAX_DIFFERENCES])
        self._notes.last_good = before.release

    def _differences(self, good: int, bad: int) -> list[str]:
        """List how the two releases differ."""
        is_own = bad == len(self._confirmed.case.earlier)
        before = _release_facts(self._seen[good].experiment)
        after = _release_facts(self._confirmed.confirmation if is_own else self._seen[bad].experiment)
        # What was loaded is mostly in the list of packages too. Without the group's name, such a line stands once.
        lines = set()
        for group, facts in before.items():
            for each in differences({group: facts}, after):
                name = each.name if group == "env" else each.name.removeprefix(f"{group} ")
                lines.add((name, each.before, each.after))
        return [f"{name}: {old or 'absent'} -> {new or 'absent'}" for name, old, new in sorted(lines)]

    def _look(self, position: int) -> Observation:
        if position not in self._seen:
            title = f"on {self.jobs[position].release.name}"
            self._seen[position] = observation = self._confirmed.symptom.look(self.jobs[position], title)
            words = {"present": "bad", "absent": "good", "unclear": f"skipped ({observation.text})"}
            self._notes.tried.append(f"{title}: {words[observation.state]}")
        return self._seen[position]


def _release_facts(experiment: Experiment) -> Environment:
    """Return the part of an experiment's environment that its release decides."""
    environment = environment_of(row_of(experiment.job, [experiment.attempt]), Plan("", "", ()))
    if not environment:
        return {}
    image = {name: environment[""][name] for name in ("image", "image digest")}
    return {"": image, **{group: environment[group] for group in ("software", "package", "env")}}
