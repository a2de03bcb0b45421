"""A task is what a cluster schedules: some jobs on one node. It talks to the submitter through shared files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

SECRETS_VARIABLE = "DLM_TASK_SECRETS"
"""Gives a task what its submitter knows of secrets, since the plan holds none of their values."""


class TaskFiles:
    def __init__(self, submission_folder: Path, array: int, index: int) -> None:
        self.log = submission_folder / f"{array}-{index}.log"
        self.settled = submission_folder / f"{array}-{index}.settled"
        """Made by the task when it is done. If the submitter makes it, a task that still runs must stop."""
        self.stopped = submission_folder / f"{array}-{index}.stopped"
        """Made by the task as it exits, once its container is gone."""
        self.revoked = submission_folder / "revoked"
        """Made by the submitter to stop every task of the submission."""

    @property
    def is_running(self) -> bool:
        return self.log.exists() and not self.stopped.exists()


@dataclass(frozen=True)
class Task:
    id: str
    """The cluster's own name for it."""
    job_ids: tuple[str, ...]
    """The jobs whose results it owes. A task that only fills the cache has none."""
    files: TaskFiles
