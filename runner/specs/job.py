"""One model on one release with one variant."""

from __future__ import annotations

from typing import Any, Literal

from runner.specs.base import ExecutorName, Frozen, Setting, Variant, Vendor, runs_in_container, variant_text
from runner.specs.mad import MadSpec
from runner.specs.model import ModelSpec
from runner.specs.release import Release
from runner.specs.script import MetricSpec, ScriptSpec

DEFAULT_TIMEOUT_S = 7200.0

Toggles = dict[str, dict[str, dict[str, str]]]
"""For each toggle, the environment of each position: `{"mlir": {"on": {...}, "off": {...}}}`."""


class Mount(Frozen, frozen=True):
    source: str
    target: str
    writable: bool = False


class ContainerSpec(Frozen, frozen=True):
    network: str | None = None
    """Default: none for a model, the engine's own for a script."""
    user: str | None = None
    mounts: tuple[Mount, ...] = ()
    memory_bytes: int | None = None
    shm_bytes: int | None = None
    cpus: tuple[int, ...] = ()
    ipc: str | None = None
    cap_add: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    ulimits: dict[str, tuple[int, int]] = {}
    busy_host_network: Literal["share", "wait", "leave"] = "share"
    """What a job on the host's network does while another has it. With `leave`, it gets a network of its own."""


class KnownFailure(Frozen, frozen=True):
    """An `xfail`. It applies where every condition that it states holds; names may be glob patterns."""

    reason: str
    releases: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    variant: dict[str, tuple[Setting, ...]] = {}
    tests: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ("fail",)
    match: str = ""
    """Text that the failure's reason must hold."""


class ReleaseSkip(Frozen, frozen=True):
    """Releases that cannot take an entry. Their names may be glob patterns."""

    reason: str
    releases: tuple[str, ...]
    device: Literal["cpu", "gpu"] | None = None
    """Default: either."""


class CustomSpec(Frozen, frozen=True, tag="custom"):
    """The work of a kind of job that has no stored type of its own."""

    kind: str
    """The name of its folder in `runner/kinds/`."""
    settings: dict[str, Any] = {}
    """Whatever the kind needs, as JSON values."""


WorkSpec = ModelSpec | ScriptSpec | MadSpec | CustomSpec


class Job(Frozen, frozen=True):
    id: str
    """Unique within a run, the same in every run, and safe as a folder name."""
    model: str
    release: Release
    work: WorkSpec
    variant: Variant = {}
    tags: tuple[str, ...] = ()
    owner: str = ""
    executor: ExecutorName = "local"
    vendor: Vendor | None = None
    """Whose GPUs it runs on. None on the CPU, also for a GPU release under `--device cpu`."""
    gpus: int | Literal["all"] = 0
    timeout_s: float = DEFAULT_TIMEOUT_S
    """0 is no limit."""
    fast_math: bool = False
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    """Names of environment variables whose values are kept out of the plan."""
    container: ContainerSpec = ContainerSpec()
    wrapper: tuple[str, ...] = ()
    """A command, such as a profiler, that the job's own is appended to."""
    metrics: dict[str, MetricSpec] = {}
    min_change: float | None = None
    xfail: tuple[KnownFailure, ...] = ()
    requires: tuple[str, ...] = ()
    skip_archs: tuple[str, ...] = ()
    skip_reason: str = ""
    skip_on: tuple[ReleaseSkip, ...] = ()
    nodes: int = 1
    """`gpus` counts those of each node."""
    starts_own_tasks: bool = False
    """Whether its command runs once, on the first node's host, and starts the work on the nodes itself."""
    cluster_options: tuple[str, ...] = ()
    """Its own `sbatch` options."""

    @property
    def needs_cluster(self) -> bool:
        return self.nodes > 1 or self.starts_own_tasks

    @property
    def in_container(self) -> bool:
        return runs_in_container(self.executor)

    @property
    def title(self) -> str:
        variant = f" [{variant_text(self.variant)}]" if self.variant else ""
        return f"{self.model}{variant} on {self.release.name}"


class ClusterSpec(Frozen, frozen=True):
    """Where a cluster is to run the jobs."""

    partition: str | None = None
    constraint: str | None = None
    account: str | None = None
    options: tuple[str, ...] = ()
    """Further `sbatch` options."""
    registry: str | None = None
    """Where `dlm build --push` put the images. Without one, each node builds its own."""
    name: str = "slurm"
    """The name of its folder in `runner/clusters/`."""
