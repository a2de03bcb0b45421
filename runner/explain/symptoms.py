"""What is wrong with a job, in a form that an experiment can look for."""

from __future__ import annotations

import math
import random
import re
import statistics
from dataclasses import dataclass
from typing import Literal, Protocol

from msgspec.structs import replace

from runner.analysis.changes import Change
from runner.analysis.comparison import compare_rows
from runner.explain.experiments import Experiment, ExperimentRunner
from runner.records import Status, Verdict
from runner.results.rows import row_of
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.support.cache import content_key

_SET_UP_PHASES = ("release", "prepare")
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|\d+")
_AT_A_SIZE = re.compile(r"^(?:at|for) batch=[^:]*: ")
_WORDS_THAT_TELL = 6
_ROUNDS_TO_PLACE = 3
_ROUNDS_TO_CONFIRM = (5, 10, 20)


@dataclass(frozen=True)
class Observation:
    state: Literal["present", "absent", "unclear"]
    """Unclear where the job went wrong in another way, or could not be judged."""
    text: str
    experiment: Experiment
    claim: str = ""
    """Where it is absent, how a sentence on the cure starts."""


class Symptom(Protocol):
    """Each method may raise `OutOfTime`."""

    def look(self, job: Job, title: str) -> Observation: ...

    def separates(self, good: Job, bad: Job, title: str) -> str | None:
        """Evidence, from further launches, that chance did not make the difference between two jobs."""


class FailureSymptom:
    def __init__(self, lab: ExperimentRunner, verdict: Verdict) -> None:
        self._lab = lab
        self.verdict = verdict
        self._failed_tests = {test.name for test in verdict.tests if test.status.is_red}

    def look(self, job: Job, title: str, repeat: int = 0) -> Observation:
        experiment = self._lab.run(job, title, repeat)
        verdict = experiment.verdict
        if verdict.status.is_green and verdict.status is not Status.SKIPPED:
            return Observation("absent", experiment.outcome, experiment, "Passes")
        # A test program may have other failures on every release.
        statuses = {test.name: test.status for test in verdict.tests if not isinstance(job.work, ModelSpec)}
        if self._failed_tests and all(statuses.get(name) is Status.PASS for name in self._failed_tests):
            return Observation("absent", experiment.outcome, experiment, "Though others fail, the failed tests pass")
        return Observation("present" if self._is_alike(verdict) else "unclear", experiment.outcome, experiment)

    def separates(self, good: Job, bad: Job, title: str) -> str | None:
        # Repeats below 3 confirmed the failure before any change was tried.
        plan = ((bad, "present", 3, "the failing side"), (good, "absent", 1, title), (good, "absent", 2, title))
        if all(self.look(job, f"{side}, again", repeat).state == state for job, state, repeat, side in plan):
            return "That held in 3 of 3 launches, and between them the failing side failed again"
        return None

    def _is_alike(self, verdict: Verdict) -> bool:
        original = self.verdict
        if verdict.status is not original.status or is_set_up_error(verdict) != is_set_up_error(original):
            return False
        if original.status in (Status.UNSUPPORTED, Status.ERROR):
            return _gist(verdict) == _gist(original)
        return has_wrong_output(verdict) == has_wrong_output(original)


class SlowdownSymptom:
    """A metric that is worse than on a baseline. Jobs are launched in pairs, since a machine's speed drifts."""

    def __init__(self, lab: ExperimentRunner, baseline: Job, change: Change) -> None:
        self._lab = lab
        self.baseline = baseline
        self.change = change

    def look(self, job: Job, title: str) -> Observation:
        """Whether the job lies nearer to the regressed value than to the baseline's."""
        if job == self.baseline:
            return Observation("absent", "it is the baseline", self._lab.run(job, title))
        name, pairs = self.change.metric, []
        for number in range(_ROUNDS_TO_PLACE):
            old, new = _pair(self._lab, self.baseline, job, number, title)
            before, after = (each.verdict.metrics.get(name) for each in (old, new))
            if new.verdict.status.is_red or not (before and after):
                return Observation("unclear", new.outcome, new)
            pairs.append((before.value, after.value))
        if (whole_ratio := self.change.ratio or 0) > 0 and min(map(min, pairs)) > 0:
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
        change = regression(self._lab, good, bad, self.change.metric, title)
        return change_text(change) if change else None


def regression(lab: ExperimentRunner, good: Job, bad: Job, metric: str | None, title: str) -> Change | None:
    """A metric, or else a main one, that paired rounds show to be worse. Rounds are added while that is undecided."""
    for rounds in _ROUNDS_TO_CONFIRM:
        pairs = [_pair(lab, good, bad, number, title) for number in range(rounds)]
        old, new = (
            row_of(job, [replace(each.attempt, round=number) for number, each in enumerate(side, start=1)])
            for job, side in zip((good, bad), zip(*pairs, strict=True), strict=True)
        )
        changes = [each for each in compare_rows(old, new) if (each.metric == metric if metric else each.headline)]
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


def _gist(verdict: Verdict) -> list[str]:
    return re.findall(r"[A-Za-z]+", _PARTICULARS.sub("", _AT_A_SIZE.sub("", verdict.reason)))[:_WORDS_THAT_TELL]


def _pair(lab: ExperimentRunner, first: Job, second: Job, number: int, title: str) -> tuple[Experiment, Experiment]:
    key, jobs = content_key(first, second), (first, second)
    launched = {
        side: lab.run(jobs[side], f"{title}, pair {number + 1}, {'AB'[side]}", (key, number, side))
        for side in random.sample((0, 1), 2)
    }
    return launched[0], launched[1]
