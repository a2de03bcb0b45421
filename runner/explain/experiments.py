"""Run experiments: outside any run, each only once, and within a budget of time."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.records import Attempt, Status, Verdict
from runner.results.known_failures import with_known_failures
from runner.scheduling.launcher import Launcher
from runner.specs.job import Job
from runner.support import progress
from runner.support.cache import content_key
from runner.support.files import remove_tree
from runner.support.stopping import Deadline


class OutOfTime(Exception):
    """The budget, or this search's share of it, is used up."""


@dataclass(frozen=True)
class Experiment:
    job: Job
    attempt: Attempt
    log: Path

    @property
    def verdict(self) -> Verdict:
        return self.attempt.verdict

    @property
    def outcome(self) -> str:
        return f"{self.verdict.status}: {self.verdict.reason}" if self.verdict.reason else str(self.verdict.status)


class ExperimentRunner:
    """Launches jobs and remembers the results, so a search that ran out of its turn can start over at no cost."""

    def __init__(self, launcher: Launcher, scratch: Path, budget_s: float) -> None:
        self.launcher = launcher
        self.scratch = scratch
        self.launches = 0
        self._budget = self._turn = Deadline(budget_s)
        self._known: dict[Hashable, Experiment] = {}

    @property
    def remaining_s(self) -> float:
        return self._budget.remaining_s(math.inf)

    def begin_turn(self, share: float) -> None:
        """Start no experiment after this share of the remaining time. One that is running may use the rest."""
        seconds = self.remaining_s * share
        self._turn = Deadline(seconds) if 0 < seconds < math.inf else self._budget

    def limited(self, job: Job) -> Job:
        """Return the job with a timeout that ends with the budget. Raises `OutOfTime` where the turn is over."""
        remaining_s = self.remaining_s
        if self._turn.passed or not remaining_s:
            raise OutOfTime
        if remaining_s < math.inf:
            self.launcher.schedule = replace(self.launcher.schedule, build_timeout_s=remaining_s)
        return replace(job, timeout_s=remaining_s) if remaining_s < (job.timeout_s or math.inf) else job

    def run(self, job: Job, title: str, repeat: Hashable = 0) -> Experiment:
        """Launch the job, unless it has been launched with this `repeat` already. Raises `OutOfTime`."""
        key = (content_key(job), repeat)
        if key not in self._known:
            self._known[key] = self._launch(job, title)
        return self._known[key]

    def _launch(self, job: Job, title: str) -> Experiment:
        limited = self.limited(job)
        self.launches += 1
        folder = self.scratch / f"launch-{self.launches}"
        with progress.activity(title, announce=False):
            attempt = self.launcher.run_once(limited, folder)
        remove_tree(folder / "out")
        attempt = replace(attempt, verdict=with_known_failures(job, attempt))
        if not self.remaining_s and attempt.verdict.status in (Status.TIMEOUT, Status.ERROR):
            raise OutOfTime  # the budget may have cut it short, which shows nothing
        progress.say(f"  {title}: {attempt.verdict.status}")
        return Experiment(job, attempt, folder / (attempt.log or "none"))
