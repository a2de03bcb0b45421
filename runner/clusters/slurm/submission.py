"""What was handed to Slurm, as files in the run's folder that the submitter and the nodes share."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import msgspec

from runner.errors import UsageError
from runner.records import Schedule
from runner.results.store import submission_file
from runner.specs.base import Frozen
from runner.support.files import write_atomically
from runner.support.secret_references import concealed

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
    nodes: int = 1
    """For each task. `gpus` and `cpus` are then each node's."""
    options: tuple[str, ...] = ()
    """Its jobs' own sbatch options."""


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
            return msgspec.json.decode(_file(run_folder).read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise UsageError(f"{_file(run_folder)} is damaged: {error}") from error

    def store(self, run_folder: Path) -> None:
        self.folder(run_folder).mkdir(parents=True, exist_ok=True)
        write_atomically(_file(run_folder), msgspec.json.encode(concealed(self)), durable=True)

    def folder(self, run_folder: Path) -> Path:
        return _file(run_folder).with_name(self.name)


def _file(run_folder: Path) -> Path:
    return submission_file(run_folder, "slurm")
