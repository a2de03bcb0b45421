"""A prepared job and one launch of it, as the launcher sees them whatever their kind."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from runner.records import Gpu, Verdict
from runner.specs.job import Mount
from runner.specs.release import Runtime
from runner.support.processes import Ending


@dataclass(frozen=True)
class Command:
    """A command line, with its paths as the job's process sees them."""

    argv: tuple[str, ...]
    workdir: str
    env: dict[str, str] = field(default_factory=dict)
    holds_wrapper: bool = False
    """Whether the command itself puts the job's wrapper around the part that is to be wrapped."""


@dataclass(frozen=True)
class Nodes:
    """The nodes of a job that has several, as one of them sees them."""

    addresses: tuple[str, ...]
    rank: int
    port: int
    """Where the first one may listen for the others."""


@dataclass
class LaunchContext:
    """Where one launch happens."""

    folder: Path
    """The attempt's folder, which only the host writes."""
    runtime: Runtime
    gpus: tuple[Gpu, ...] = ()
    cores: tuple[int, ...] = ()
    mounts: list[Mount] = field(default_factory=list)
    tidying: ExitStack = field(default_factory=ExitStack)
    """What to do once the launch has been judged, or could not be made."""
    part: int = 1
    """Counts the commands of a launch that goes on after its first."""
    nodes: Nodes | None = None
    """With these, the launch is one node's share. It may then pass with no evidence, which `Kind.joined` asks for."""

    @property
    def out(self) -> Path:
        """The job's own folder: empty at first, and untrusted afterwards."""
        return self.folder / ("out" if self.part == 1 else f"out-{self.part}")

    def mount(self, path: Path, *, at: str, writable: bool = False) -> str:
        """Let the job see a file or folder, and return its path for the job: `at` in a container, else its own."""
        if not self.runtime.in_container:
            return str(path)
        self.mounts.append(Mount(source=str(path.resolve()), target=at, writable=writable))
        return at


class JobLaunch(Protocol):
    """One launch of a job."""

    @property
    def command(self) -> Command: ...

    def read(self, lines: bytes) -> None:
        """Take the next whole lines of output, also those that a full log leaves out. Secrets are already masked."""

    def judge(self, ending: Ending, /) -> Verdict:
        """Say what the launch showed.

        Where it died, keep what had finished and give the `phase`, and any useful detail as the `reason`. The
        launcher then sets the status and says how it died.
        """


@runtime_checkable
class KnowsItsTiming(Protocol):
    """A `JobLaunch` may offer this too, so that the GPU's mean use and power leave out loading and compiling."""

    def is_timing(self) -> bool:
        """Whether the job is in its timed part now. It is asked from another thread while the job runs."""


@dataclass(frozen=True)
class Part:
    """A further command of one launch."""

    command: Command
    timeout_s: float
    purpose: str
    """For the log."""


@runtime_checkable
class GoesOn(Protocol):
    """A `JobLaunch` may offer this too, to run what a crash has left undone. `judge` gets the first part's ending."""

    def next_part(self, ending: Ending, context: LaunchContext) -> Part | None:
        """Take the ending of the last part, and give the next if there is one. It would run in `context`."""


class Work(Protocol):
    """A job whose files, inputs and reference are ready. It serves every round and try, so it holds no tensors."""

    def begin(self, context: LaunchContext) -> JobLaunch: ...
