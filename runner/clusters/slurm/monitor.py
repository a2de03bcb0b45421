"""Follow a submission, and give every job that its task leaves unfinished a row with the reason."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from runner.clusters.slurm import commands
from runner.clusters.slurm.commands import TaskState
from runner.clusters.slurm.submission import FIRST_MISSING_PATH_STATUS, Submission, TaskFiles, give_up
from runner.errors import DlmError, SetupError
from runner.records import Status, Verdict
from runner.results.rows import row_of
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher, Refusal
from runner.support import progress, stopping
from runner.support.cache import cache_root
from runner.support.files import read_tail

_LONGEST_POLL_S = 15.0
_STOP_PATIENCE_S = 10.0
_HOPELESS_REASONS = (
    *("BadConstraints", "DependencyNeverSatisfied", "InvalidAccount", "InvalidQOS", "PartitionConfig"),
    *("PartitionNodeLimit", "PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit"),
)
_ENDINGS = {
    "NODE_FAIL": "the node was lost",
    "BOOT_FAIL": "the node did not boot",
    "PREEMPTED": "Slurm pre-empted the task",
    "TIMEOUT": "the task reached Slurm's time limit",
    "DEADLINE": "the task missed its Slurm deadline",
    "OUT_OF_MEMORY": "the task went over Slurm's memory limit",
    "CANCELLED": "the task was cancelled in Slurm",
}


class Monitor:
    def __init__(self, folder: RunFolder, launcher: Launcher, submission: Submission) -> None:
        self._folder = folder
        self._launcher = launcher
        self._submission = submission
        self._jobs = {job.id: job for job in folder.plan.jobs}
        self._open = {
            (number, index): TaskFiles(submission.folder(folder.path), number, index)
            for number, array in enumerate(submission.arrays)
            for index in range(len(array.tasks))
            if array.slurm_id
        }

    def wait(self) -> None:
        started, shown, warned = time.monotonic(), "", False
        with progress.activity("on the cluster", announce=False) as activity:
            while self._open:
                stopping.sleep(min(_LONGEST_POLL_S, 0.5 + (time.monotonic() - started) / 60))
                try:
                    summary = self.settle(announce=True)
                except SetupError as error:  # a controller that restarts keeps its jobs
                    if not warned:
                        progress.warn(f"{error}. dlm goes on asking.")
                    warned = True
                    continue
                if summary and summary != shown:
                    activity.update(shown := summary)

    def settle(self, *, announce: bool = False) -> str:
        """Close the tasks that have ended, and the run after the last. Says what the others are doing."""
        try:
            states = commands.task_states(self._submission.name)
        finally:
            # After the question to Slurm, so that a task which it shows as ended has left its mark.
            for key in [key for key, files in self._open.items() if files.settled.exists()]:
                self._close(key, announce)
        going: Counter[str] = Counter()
        for key in list(self._open):
            slurm_id = self._submission.arrays[key[0]].slurm_id or ""
            state = states.get((slurm_id, key[1]))
            if state and state.state == "PENDING" and state.reason in _HOPELESS_REASONS:
                commands.cancel_task(slurm_id, key[1])
            elif state and not state.is_final:
                going[f"pending ({state.reason})" if state.state == "PENDING" else state.state.lower()] += 1
                continue
            self._abandon(key, state)
            self._close(key, announce)
        if not self._open:
            self._end()
        return ", ".join(f"{count} {doing}" for doing, count in sorted(going.items()))

    def revoke(self) -> None:
        """Stop every task, even one whose node Slurm cannot reach, and wait for its container to go."""
        with suppress(OSError):
            for files in list(self._open.values())[:1]:
                files.revoked.touch()
        patience = stopping.Deadline(_STOP_PATIENCE_S)
        while not patience.passed and any(f.log.exists() and not f.stopped.exists() for f in self._open.values()):
            time.sleep(0.05)
        self._end()

    def _end(self) -> None:
        (cache_root() / "marks" / self._submission.name).unlink(missing_ok=True)
        self._folder.mark_ended()

    def _close(self, key: tuple[int, int], announce: bool) -> None:
        del self._open[key]
        array = self._submission.arrays[key[0]]
        for job_id in array.tasks[key[1]] if announce and array.kind == "run" else ():
            row = row_of(self._jobs[job_id], self._folder.attempts(job_id), schedule=self._submission.schedule)
            progress.say(f"{row.status}: {row.job.title}")

    def _abandon(self, key: tuple[int, int], state: TaskState | None) -> None:
        array, files = self._submission.arrays[key[0]], self._open[key]
        if array.kind == "run":
            status, reason = self._explain(state, has_started=files.log.exists())
            task = f"Slurm task {array.slurm_id}_{key[1]}" + (f" on {state.node}" if state and state.node else "")
            refusal = Refusal(Verdict(status, f"{task}: {reason}", "cluster"), read_tail(files.log))
            for job_id in array.tasks[key[1]]:
                give_up(self._folder, self._launcher, self._jobs[job_id], refusal)
        files.settled.touch()

    def _explain(self, state: TaskState | None, *, has_started: bool) -> tuple[Status, str]:
        if state is None and has_started:
            return Status.ERROR, "it ended without a result, and Slurm no longer says why"
        if state is None:
            return Status.CANCELLED, "it left the queue unstarted (cancelled, or its node cannot see the run's files)"
        if state.state == "PENDING":
            return Status.ERROR, f"Slurm can never start it ({state.reason}). Change the partition or its options."
        if state.state in _ENDINGS:
            return Status.CANCELLED if state.state == "CANCELLED" else Status.ERROR, _ENDINGS[state.state]
        position = state.exit_code - FIRST_MISSING_PATH_STATUS
        if 0 <= position < len(self._submission.shared_paths):
            missing = self._submission.shared_paths[position]
            return Status.ERROR, f"the node cannot see {missing.what}. {missing.remedy}"
        return Status.ERROR, f"it ended as {state.state}, with exit status {state.exit_code} and no result"


def catch_up(run_folder: Path) -> None:
    """Bring a detached run up to date with what Slurm says of it."""
    try:
        submission = Submission.from_run(run_folder)
        if summary := Monitor(RunFolder(run_folder), Launcher(submission.schedule), submission).settle():
            progress.say(f"on the cluster: {summary}")
    except (DlmError, OSError) as error:
        progress.warn(f"the run is on a cluster, and its unfinished rows may be out of date: {error}")
