"""What is wrong with a job, in a form that an experiment can look for."""

from __future__ import annotations

import math
import random
import re
import statistics

from msgspec.structs import replace

from runner.analysis.changes import Change
from runner.analysis.comparison import compare_rows
from runner.explain.experiments import Experiment, ExperimentRunner
from runner.explain.records import Observation
from runner.explain.rules import rules_of
from runner.records import Phase, Row, Status, Verdict
from runner.results.rows import row_of
from runner.specs.job import Job
from runner.support.cache import content_key

_SET_UP_PHASES = (Phase.RELEASE, Phase.PREPARE)
_NAMES_AND_NUMBERS = re.compile(r"'[^']*'|\"[^\"]*\"|\d+")
_COMPARED_WORDS = 6
_ROUNDS_TO_PLACE = 3
_ROUNDS_TO_CONFIRM = (5, 10, 20)


class FailureSymptom:
    """A job that goes wrong in one particular way."""

    def __init__(self, experiments: ExperimentRunner, verdict: Verdict) -> None:
        self._experiments = experiments
        self.verdict = verdict
        self._failed_tests = {test.name for test in verdict.tests if test.status.is_red}

    def look(self, job: Job, title: str, repeat: int = 0) -> Observation:
        experiment = self._experiments.run(job, title, repeat)
        verdict = experiment.verdict
        if verdict.status.is_green and verdict.status is not Status.SKIPPED:
            return Observation("absent", experiment.outcome, experiment, "Passes")
        # A test program may have other failures on every release.
        if rules_of(job).has_independent_tests and self._failed_tests_pass(verdict):
            return Observation("absent", experiment.outcome, experiment, "Though others fail, the failed tests pass")
        if self._is_alike(verdict):
            return Observation("present", experiment.outcome, experiment)
        return Observation("unclear", experiment.outcome, experiment)

    def separates(self, good: Job, bad: Job, title: str) -> str | None:
        # Repeats below 3 confirmed the failure before any change was tried.
        plan = ((bad, "present", 3, "the failing side"), (good, "absent", 1, title), (good, "absent", 2, title))
        for job, expected, repeat, side in plan:
            if self.look(job, f"{side}, again", repeat).state != expected:
                return None
        return "That held in 3 of 3 launches, and between them the failing side failed again"

    def _failed_tests_pass(self, verdict: Verdict) -> bool:
        statuses = {test.name: test.status for test in verdict.tests}
        return bool(self._failed_tests) and all(statuses.get(name) is Status.PASS for name in self._failed_tests)

    def _is_alike(self, verdict: Verdict) -> bool:
        original = self.verdict
        if verdict.status is not original.status or is_set_up_error(verdict) != is_set_up_error(original):
            return False
        if original.status in (Status.UNSUPPORTED, Status.ERROR):
            return _first_words(verdict.bare_reason or verdict.reason) == _first_words(
                original.bare_reason or original.reason
            )
        return has_wrong_output(verdict) == has_wrong_output(original)


class SlowdownSymptom:
    """A metric that is worse than on a baseline. Jobs are launched in pairs, since a machine's speed drifts."""

    def __init__(self, experiments: ExperimentRunner, baseline: Job, change: Change) -> None:
        self._experiments = experiments
        self.baseline = baseline
        self.change = change

    def look(self, job: Job, title: str) -> Observation:
        """Whether the job lies nearer to the regressed value than to the baseline's."""
        if job == self.baseline:
            return Observation("absent", "it is the baseline", self._experiments.run(job, title))
        name, pairs = self.change.metric, []
        for number in range(_ROUNDS_TO_PLACE):
            old, new = _pair(self._experiments, self.baseline, job, number, title)
            before, after = (each.verdict.metrics.get(name) for each in (old, new))
            if new.verdict.status.is_red or not (before and after):
                return Observation("unclear", new.outcome, new)
            pairs.append((before.value, after.value))
        whole_ratio = self.change.ratio or 0
        if whole_ratio > 0 and min(map(min, pairs)) > 0:
            ratio = statistics.median(after / before for before, after in pairs)
            is_worse = math.log(ratio) / math.log(whole_ratio) > 0.5
            text = f"{name} is {ratio:.2f} times the baseline's"
        else:  # zero and below have no ratio
            move = statistics.median(after - before for before, after in pairs)
            whole_move = (self.change.candidate or 0) - (self.change.baseline or 0)
            is_worse = move * whole_move > whole_move**2 / 2
            text = f"{name} is {move:+.4g} from the baseline's"
        return Observation("present" if is_worse else "absent", text, new, f"{name} recovers")

    def separates(self, good: Job, bad: Job, title: str) -> str | None:
        change = regression(self._experiments, good, bad, self.change.metric, title)
        return change_text(change) if change else None


def regression(experiments: ExperimentRunner, good: Job, bad: Job, metric: str | None, title: str) -> Change | None:
    """Return the change where paired rounds show this metric, or else a main one, to be worse.

    Rounds are added while that is undecided.
    """
    for rounds in _ROUNDS_TO_CONFIRM:
        pairs = [_pair(experiments, good, bad, number, title) for number in range(rounds)]
        old = _row_of_rounds(good, [pair[0] for pair in pairs])
        new = _row_of_rounds(bad, [pair[1] for pair in pairs])
        if metric:
            changes = [change for change in compare_rows(old, new) if change.metric == metric]
        else:
            changes = [change for change in compare_rows(old, new) if change.headline]
        if worse := [change for change in changes if change.verdict == "regressed"]:
            return worse[0]
        if not any(change.verdict == "inconclusive" and change.comparable for change in changes):
            break
    return None


def change_text(change: Change) -> str:
    interval = " ({:.2f} to {:.2f})".format(*change.interval) if change.interval else ""
    values = f"{change.baseline:.4g} to {change.candidate:.4g} {change.unit}".rstrip()
    ratio = "" if change.ratio is None else f", {change.ratio:.2f} times{interval}"
    return f"{change.metric} goes from {values}{ratio}, over {change.launches[1]} pairs"


def has_wrong_output(verdict: Verdict) -> bool:
    return any(output.status is Status.FAIL for output in verdict.outputs)


def is_set_up_error(verdict: Verdict) -> bool:
    """Whether the job was never launched."""
    return verdict.status is Status.ERROR and verdict.phase in _SET_UP_PHASES


def _first_words(reason: str) -> list[str]:
    """Return the start of a reason without its names and numbers, which differ between failures of one cause."""
    return re.findall(r"[A-Za-z]+", _NAMES_AND_NUMBERS.sub("", reason))[:_COMPARED_WORDS]


def _row_of_rounds(job: Job, rounds: list[Experiment]) -> Row:
    return row_of(job, [replace(each.attempt, round=number) for number, each in enumerate(rounds, start=1)])


def _pair(
    experiments: ExperimentRunner, first: Job, second: Job, number: int, title: str
) -> tuple[Experiment, Experiment]:
    """Launch two jobs in a random order."""
    key, jobs = content_key(first, second), (first, second)
    launched = {
        side: experiments.run(jobs[side], f"{title}, pair {number + 1}, {'AB'[side]}", (key, number, side))
        for side in random.sample((0, 1), 2)
    }
    return launched[0], launched[1]
