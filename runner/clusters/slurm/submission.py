"""What was handed to Slurm, as files in the run's folder that the submitter and the nodes share."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from runner.errors import UsageError
from runner.records import Schedule
from runner.results.rows import next_round
from runner.results.store import SUBMISSION, RunFolder
from runner.scheduling.launcher import Launcher, Refusal
from runner.specs.base import Frozen
from runner.specs.job import Job
from runner.support.files import write_atomically

FIRST_MISSING_PATH_STATUS = 80


class Array(Frozen, frozen=True):
    kind: Literal["prepare", "run"]
    tasks: tuple[tuple[str, ...], ...]
    """The ids of each task's jobs."""
    gpus: int = 0
    minutes: int | None = None
    slurm_id: str | None = None
    cpus: int | None = None
    """For each task. Default: Slurm's own, which is one."""


class SharedPath(Frozen, frozen=True):
    path: str
    what: str
    remedy: str


class Submission(Frozen, frozen=True):
    name: str
    """The Slurm job name of every array, and the name of the folder that holds the tasks' logs and marks."""
    schedule: Schedule
    arrays: tuple[Array, ...] = ()
    shared_paths: tuple[SharedPath, ...] = ()
    registry: str | None = None

    @classmethod
    def from_run(cls, run_folder: Path) -> Submission:
        try:
            return msgspec.json.decode((run_folder / SUBMISSION).read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise UsageError(f"{run_folder / SUBMISSION} is damaged: {error}") from error

    def store(self, run_folder: Path) -> None:
        self.folder(run_folder).mkdir(parents=True, exist_ok=True)
        write_atomically(run_folder / SUBMISSION, msgspec.json.encode(self), durable=True)

    def folder(self, run_folder: Path) -> Path:
        return (run_folder / SUBMISSION).with_name(self.name)


class TaskFiles:
    def __init__(self, submission_folder: Path, array: int, index: int) -> None:
        self.log = submission_folder / f"{array}-{index}.log"
        self.settled = submission_folder / f"{array}-{index}.settled"
        """Made by the task when it is done, or by the submitter, and then a task that still runs must stop."""
        self.stopped = submission_folder / f"{array}-{index}.stopped"
        self.revoked = submission_folder / "revoked"


def give_up(folder: RunFolder, launcher: Launcher, job: Job, refusal: Refusal) -> None:
    """Give a job that still lacks a launch a record of why it gets none."""
    round_number = next_round(job, folder.attempts(job.id), launcher.schedule)
    if round_number is None:
        return
    round_number, number = folder.unrecorded_attempt(job.id) or (round_number, folder.next_number(job.id, round_number))
    attempt = launcher.refuse(job, refusal, folder.attempt_folder(job.id, round_number, number))
    with suppress(FileExistsError):  # the task got there first
        folder.record(msgspec.structs.replace(attempt, round=round_number, number=number))
