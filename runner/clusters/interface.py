"""What dlm asks of a cluster.

A cluster is a folder beside this file, whose `cluster.py` sets `CLUSTER` to a subclass of `Cluster`. Its nodes share
the run's folder with the submitter and write their jobs' records there. `jobs.py`, `tasks.py` and `monitor.py` hold
the parts that every cluster needs.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.results.store import RunFolder
    from runner.scheduling.launcher import Launcher
    from runner.specs.job import ClusterSpec


class Cluster(ABC):
    def __init__(self, spec: ClusterSpec) -> None:
        """A subclass checks here that the cluster can be reached, and raises `MachineError` if not."""
        self.spec = spec

    @abstractmethod
    def run(self, folder: RunFolder, launcher: Launcher, *, detach: bool) -> None:
        """Submit the run's unfinished jobs and, unless `detach` is set, wait until each has a result.

        Write `store.submission_file(folder.path, spec.name)` before submitting anything. From then on the run counts
        as live, with or without a dlm that follows it, until `folder.mark_ended()` is called.
        """

    @staticmethod
    @abstractmethod
    def catch_up(run_folder: Path) -> str:
        """Record the tasks of a detached run that have died, and end the run after its last task.

        Returns what the other tasks are doing, such as "2 running".
        """

    @staticmethod
    @abstractmethod
    def find_client() -> str:
        """Say what this host would submit with, for `dlm doctor`. Raises `MachineError` if that is not installed."""
