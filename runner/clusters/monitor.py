"""Follow a run's tasks, and give every job that its task leaves unfinished a row with the reason."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from runner.clusters.jobs import give_up
from runner.clusters.tasks import Task
from runner.errors import SetupError
from runner.records import Verdict
from runner.results.rows import row_of
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.scheduling.refusals import Refusal
from runner.support import progress, stopping
from runner.support.files import read_tail

_MIN_POLL_S = 0.5
_MAX_POLL_S = 15.0
_STOP_TIMEOUT_S = 10.0

State = TypeVar("State")


class TaskMonitor(ABC, Generic[State]):
    """A cluster subclasses this to say how its tasks are doing."""

    def __init__(self, folder: RunFolder, launcher: Launcher, tasks: Sequence[Task]) -> None:
        self._folder = folder
        self._launcher = launcher
        self._jobs = {job.id: job for job in folder.plan.jobs}
        self._open = {task.id: task for task in tasks}

    @abstractmethod
    def task_states(self) -> Mapping[str, State]:
        """Ask the cluster for the state of each task, by id. Raises `SetupError` if it does not answer."""

    @abstractmethod
    def assess(self, task: Task, state: State | None) -> str | Verdict:
        """Say what an unfinished task is doing, such as "running", or give the verdict on one that will never finish.

        `state` is None for a task that the cluster no longer knows.
        """

    def end_run(self) -> None:
        self._folder.mark_ended()

    def wait(self) -> None:
        """Poll, less often as time passes, until every task has ended."""
        started = time.monotonic()
        shown = ""
        has_warned = False
        with progress.activity("on the cluster", announce=False) as activity:
            while self._open:
                minutes = (time.monotonic() - started) / 60
                stopping.sleep(min(_MAX_POLL_S, _MIN_POLL_S + minutes))
                try:
                    summary = self.settle(announce=True)
                except SetupError as error:  # a controller that restarts keeps its jobs
                    if not has_warned:
                        progress.warn(f"{error}. dlm keeps trying.")
                    has_warned = True
                    continue
                if summary and summary != shown:
                    activity.update(summary)
                    shown = summary

    def settle(self, *, announce: bool = False) -> str:
        """Close the tasks that have ended, and the run after the last. Returns what the others are doing."""
        try:
            states = self.task_states()
        finally:
            # After asking the cluster, so that a task which it shows as ended has already left its mark.
            for task in list(self._open.values()):
                if task.files.settled.exists():
                    self._close(task, announce)
        activities: Counter[str] = Counter()
        for task in list(self._open.values()):
            outcome = self.assess(task, states.get(task.id))
            if isinstance(outcome, Verdict):
                self._abandon(task, outcome)
                self._close(task, announce)
            else:
                activities[outcome] += 1
        if not self._open:
            self.end_run()
        return ", ".join(f"{count} {activity}" for activity, count in sorted(activities.items()))

    def revoke(self) -> None:
        """Stop every task, even one whose node the cluster cannot reach, and wait for its container to go."""
        tasks = list(self._open.values())
        if tasks:
            with suppress(OSError):
                tasks[0].files.revoked.touch()  # they all watch this one file
        deadline = stopping.Deadline(_STOP_TIMEOUT_S)
        while not deadline.passed and any(task.files.is_running for task in tasks):
            time.sleep(0.05)
        self.end_run()

    def _close(self, task: Task, announce: bool) -> None:
        del self._open[task.id]
        if not announce:
            return
        for job_id in task.job_ids:
            row = row_of(self._jobs[job_id], self._folder.attempts(job_id), schedule=self._launcher.schedule)
            progress.say(f"{row.status}: {row.job.title}")

    def _abandon(self, task: Task, verdict: Verdict) -> None:
        refusal = Refusal(verdict, read_tail(task.files.log))
        for job_id in task.job_ids:
            give_up(self._folder, self._launcher, self._jobs[job_id], refusal)
        task.files.settled.touch()
