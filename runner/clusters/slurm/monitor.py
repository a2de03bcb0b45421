"""Read Slurm's state of each task, and say why one ended without a result."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from runner.clusters.monitor import TaskMonitor
from runner.clusters.slurm import commands
from runner.clusters.slurm.commands import TaskState
from runner.clusters.slurm.submission import FIRST_MISSING_PATH_STATUS, Submission
from runner.clusters.tasks import Task, TaskFiles
from runner.errors import SetupError
from runner.records import Status, Verdict
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.support.cache import cache_root

# Slurm leaves a task pending for ever for these reasons.
_NEVER_STARTS = (
    "AssocMaxWallDurationPerJobLimit",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "InvalidAccount",
    "InvalidQOS",
    "PartitionConfig",
    "PartitionNodeLimit",
    "PartitionTimeLimit",
    "QOSMaxWallDurationPerJobLimit",
)
_ENDINGS = {
    "NODE_FAIL": "the node was lost",
    "BOOT_FAIL": "the node did not boot",
    "PREEMPTED": "Slurm pre-empted the task",
    "TIMEOUT": "the task reached Slurm's time limit",
    "DEADLINE": "the task missed its Slurm deadline",
    "OUT_OF_MEMORY": "the task went over Slurm's memory limit",
}


class Monitor(TaskMonitor[TaskState]):
    def __init__(self, folder: RunFolder, launcher: Launcher, submission: Submission) -> None:
        super().__init__(folder, launcher, _submitted_tasks(submission, folder.path))
        self._submission = submission

    def task_states(self) -> dict[str, TaskState]:
        states = commands.task_states(self._submission.name)
        return {f"{array_id}_{index}": state for (array_id, index), state in states.items()}

    def assess(self, task: Task, state: TaskState | None) -> str | Verdict:
        if state and state.state == "PENDING":
            if state.reason not in _NEVER_STARTS:
                return f"pending ({state.reason})"
            array_id, _, index = task.id.partition("_")
            commands.cancel_task(array_id, int(index))
        elif state and not state.is_final:
            return state.state.lower()
        status, reason = self._explain(state, has_started=task.files.log.exists())
        if state and state.state == "PENDING" and (count := self._node_count(task)) > 1:
            reason += f" It asks for {count} nodes."
        node = f" on {_blamed_nodes(state)}" if state and state.node else ""
        return Verdict(status, f"Slurm task {task.id}{node}: {reason}", "cluster")

    def _node_count(self, task: Task) -> int:
        return max((self._jobs[job_id].nodes for job_id in task.job_ids), default=1)

    def end_run(self) -> None:
        (cache_root() / "marks" / self._submission.name).unlink(missing_ok=True)
        super().end_run()

    def _explain(self, state: TaskState | None, *, has_started: bool) -> tuple[Status, str]:
        if state is None and has_started:
            return Status.ERROR, "it ended without a result, and Slurm no longer says why"
        if state is None:
            return Status.CANCELLED, "it left the queue unstarted (cancelled, or its node cannot see the run's files)"
        if state.state == "PENDING":
            return Status.ERROR, f"Slurm can never start it ({state.reason}). Change the partition or its options."
        if state.state == "CANCELLED":
            return Status.CANCELLED, "the task was cancelled in Slurm"
        if state.state in _ENDINGS:
            return Status.ERROR, _ENDINGS[state.state]
        position = state.exit_code - FIRST_MISSING_PATH_STATUS
        if 0 <= position < len(self._submission.shared_paths):
            missing = self._submission.shared_paths[position]
            return Status.ERROR, f"the node cannot see {missing.what}. {missing.remedy}"
        return Status.ERROR, f"it ended as {state.state}, with exit status {state.exit_code} and no result"


def _blamed_nodes(state: TaskState) -> str:
    """Of a task's several nodes, name those that were lost, while Slurm still shows them so."""
    if state.state in ("NODE_FAIL", "BOOT_FAIL") and re.search(r"[\[,]", state.node):
        with suppress(SetupError):
            return ",".join(commands.lost_nodes(state.node)) or state.node
    return state.node


def _submitted_tasks(submission: Submission, run_folder: Path) -> list[Task]:
    tasks = []
    for number, array in enumerate(submission.arrays):
        if not array.slurm_id:
            continue
        for index, job_ids in enumerate(array.tasks):
            files = TaskFiles(submission.folder(run_folder), number, index)
            tasks.append(Task(f"{array.slurm_id}_{index}", job_ids if array.kind == "run" else (), files))
    return tasks
