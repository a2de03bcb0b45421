"""What dlm was asked for, on the command line or from Python. A run's plan stores its `RunRequest`.

A field is named as its option is, and its default stands for an option that was not given.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import asdict

from runner.specs.base import ExecutorName, Frozen
from runner.specs.load import Scenario
from runner.specs.model import ModelSpec
from runner.specs.release import Release

DEFAULT_RESULTS = "dlm-results"
DEFAULT_BUDGET_S = 1800.0
MAX_ROUNDS = 1000
NAME_ONLY = "name="
"""Before a name in `--tags`, it selects that entry alone, and not those that have the name as a tag."""

Assignments = tuple[tuple[str, str], ...]
"""The names and values of a repeatable `NAME=VALUE` option, in the order given."""


class Selection(Frozen, frozen=True):
    """Which entries of which suite, and which of their variants."""

    models: str | None = None
    tags: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    settings: Assignments = ()
    """From `--set`."""
    fast_math: bool | None = None
    data: Assignments = ()
    seed: int | None = None
    generate: bool = False
    scenario: Scenario | None = None
    profile: bool = False
    recompile: bool = False


class ReleaseOptions(Frozen, frozen=True):
    """What the jobs run on, and what they are given there."""

    release_choices: tuple[str | Release, ...] = ()
    """The names from `--rocm` and `--release`, and a release for each `--image`."""
    executor: ExecutorName | None = None
    device: Literal["cpu", "gpu"] | None = None
    timeout: float | None = None
    env: Assignments = ()
    secret: tuple[str, ...] = ()
    """Each is `NAME` or `NAME=VALUE`."""
    wrap: tuple[str, ...] | None = None
    base_image: str | None = None
    wheel_url: str | None = None
    build_arg: Assignments = ()


class MadOptions(Frozen, frozen=True):
    """The run flags of MAD and madengine."""

    additional_context: str | None = None
    additional_context_file: str | None = None
    data_config: str | None = None
    tools_config: str | None = None
    force_mirror_local: str | None = None
    keep_model_dir: bool = False
    clean_docker_cache: bool = False
    skip_model_run: bool = False
    disable_skip_gpu_arch: bool = False
    ignore_deprecated: bool = False
    manifest_file: str | None = None


class RunOptions(Frozen, frozen=True):
    """How a run is scheduled and stored. None of these changes what a job does."""

    gpus: tuple[int, ...] | None = None
    jobs: int | None = None
    rounds: int | Literal["auto"] | None = None
    rounds_budget: float | None = None
    retries: int | None = None
    build_timeout: float | None = None
    baseline: str | None = None
    label: Assignments = ()
    results: str = DEFAULT_RESULTS
    live_output: bool = False
    keep_alive: bool = False
    resume: str | None = None
    rerun_failed: str | None = None
    rerun_undecided: str | None = None
    strict: bool = False


class ClusterOptions(Frozen, frozen=True):
    cluster: str | None = None
    partition: str | None = None
    constraint: str | None = None
    account: str | None = None
    sbatch: tuple[str, ...] = ()
    registry: str | None = None
    detach: bool = False


@dataclass(frozen=True)
class NamedModel:
    name: str
    path: str
    test_data: str | None = None
    """Its own folder, where that holds test data."""


class CheckOptions(Frozen, frozen=True):
    """The models of `dlm check`, and how each is to be checked."""

    models: tuple[NamedModel, ...]
    spec: ModelSpec
    """What the options say about every model. Its source is empty."""
    fast_math: bool = False
    prefers_gpu: bool = False
    """Whether MIGraphX's target is `gpu` where nothing else decides, as in its accuracy_checker.py."""


class RunRequest(Frozen, frozen=True):
    selection: Selection = Selection()
    releases: ReleaseOptions = ReleaseOptions()
    mad: MadOptions = MadOptions()
    running: RunOptions = RunOptions()
    cluster: ClusterOptions = ClusterOptions()
    check: CheckOptions | None = None
    """Given by `dlm check`, which reads no suite."""


class BuildOptions(Frozen, frozen=True):
    """How `dlm build` is to make the releases."""

    build_timeout: float
    push: str | None = None
    """The registry to push to. An empty text stands for the suite's."""
    pull: bool = False
    no_cache: bool = False
    dry_run: bool = False
    manifest: str | None = None
    """The file to write a build manifest to."""


class HistoryRequest(Frozen, frozen=True):
    """What `dlm history` is to show. The four filters hold glob patterns."""

    results: str = DEFAULT_RESULTS
    model: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    metric: tuple[str, ...] = ()
    machine: tuple[str, ...] = ()
    label: Assignments = ()
    last: int | None = None
    changed: bool = False
    reindex: bool = False


class AcceptRequest(Frozen, frozen=True):
    """Which results `dlm accept` is to make the accepted ones."""

    run: str = "latest"
    results: str = DEFAULT_RESULTS
    tags: tuple[str, ...] = ()
    reason: str = ""
    by: str | None = None
    new: bool = False
    merged: bool = False


class ExplainRequest(Frozen, frozen=True):
    """Which jobs of a run `dlm explain` is to look into, and with what."""

    model: str | None = None
    releases: tuple[str, ...] = ()
    budget: float = DEFAULT_BUDGET_S
    gpus: tuple[int, ...] | None = None
    secret: tuple[str, ...] = ()
    reproducers: str | None = None


def given_fields(options: Frozen) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    defaults = asdict(type(options)())
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}
