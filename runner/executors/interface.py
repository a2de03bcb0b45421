"""What dlm asks of an executor: the thing that starts a job's command, on the host or in a container.

To add one, subclass `Executor` in a module beside this file, and name it in `registry.py` and in `ExecutorName`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from runner.errors import MachineError
from runner.executors.engine import EngineTraits

if TYPE_CHECKING:
    from runner.executors.launch import Launch, Limit
    from runner.specs.job import ContainerSpec
    from runner.specs.release import Release, Runtime
    from runner.support.container_labels import OwnedContainer
    from runner.support.processes import Ending


class EngineUnavailable(MachineError):
    """An executor cannot be opened: no container engine answers, or the user may not use it."""


class Executor(ABC):
    """One run's executor. Its static methods work on any machine; the others need it to be open."""

    def __init__(self, run_id: str = "", *, keep_alive: bool = False) -> None:
        self.run_id = run_id
        self.keep_alive = keep_alive

    @abstractmethod
    def open(self) -> None:
        """Get ready to run jobs. Raises `MachineError` if this machine cannot."""

    @abstractmethod
    def close(self) -> None:
        """Remove whatever the run has left. It is called only if `open` succeeded."""

    @abstractmethod
    def run(self, launch: Launch, on_output: Callable[[bytes], None], on_dropped: Callable[[Limit], None]) -> Ending:
        """Run a command to its end or its timeout. Several threads may call this at once.

        The command must not outlive dlm. `on_dropped` is told of each limit that could not be applied.
        """

    @staticmethod
    @abstractmethod
    def command_line(launch: Launch) -> list[str]:
        """A command that does what `run` would, for a dry run to show."""

    @staticmethod
    def own_runtime(release: Release, *, timeout_s: float, registry: str | None) -> Runtime | None:
        """Make a release ready, for an executor that has an image format of its own. Raises `SetupError`.

        None leaves it to `runner.releases`, which makes Python environments and Docker images.
        """
        return None

    @staticmethod
    def notes(options: ContainerSpec) -> list[str]:
        """Notes for the job's row, on the container options that this executor ignores."""
        return []

    def has_own_networks(self) -> bool:
        """Whether the network `bridge` gives a job ports of its own, and still a way out."""
        return False

    @property
    def traits(self) -> EngineTraits:
        """The quirks of its container engine that affect GPUs."""
        return EngineTraits()

    def gpu_holders(self) -> Mapping[str, OwnedContainer]:
        """By GPU key, the containers of any dlm that are using a GPU, whether or not they still hold its lease."""
        return {}
