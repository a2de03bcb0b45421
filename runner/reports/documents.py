"""The documents of the JSON reports, as types. Their names and their order are those of the JSON.

Those that come by the thousand have `gc=False`: they form no cycle, so the garbage collector need not visit them.
"""

from __future__ import annotations

from typing import Any

from runner.analysis.changes import Change, Difference, Side
from runner.analysis.series import ChangePoint
from runner.records import CaseResult, Finding, Gpu, Host, Metric, OutputResult, Rerun, Status
from runner.reports.sign_off import OpenItem, State
from runner.specs.base import Better, ExecutorName, Frozen, RunInfo, Variant
from runner.specs.baseline import BaselineSource
from runner.specs.job import Job


class AttemptDocument(Frozen, frozen=True, gc=False):
    """One launch of a job, or the reason why there was none."""

    round: int
    number: int
    """Counts the tries within a round, from 1."""
    status: Status
    reason: str
    phase: str
    """Where the job was when it went wrong, such as `compile`."""
    started: str
    """UTC, in ISO 8601."""
    seconds: float
    build_seconds: float
    """The time that it took to build the release."""
    exit_code: int | None
    host: str
    """The machine's name."""
    gpus: tuple[int, ...]
    """The indexes of its GPUs."""
    cores: tuple[int, ...]
    """The cores that it was pinned to."""
    command: tuple[str, ...]
    log: str
    """The path of its log. Empty where it has none."""


class RoundDocument(Frozen, frozen=True, gc=False):
    """The last try of one round of a job."""

    round: int
    status: Status
    metrics: dict[str, float]
    """The value of each metric in this round. The job's `metrics` give the units."""
    samples_ms: tuple[float, ...]
    """The raw latencies."""


class JobDocument(Frozen, frozen=True, gc=False):
    """The result of one model on one release with one variant, over all its rounds."""

    id: str
    """Unique within a run, and the same in every run."""
    model: str
    release: str
    variant: Variant
    status: Status
    """Equal to its name as text: `job.status == "pass"`."""
    reason: str
    seconds: float
    """The time of all its launches."""
    gpus: tuple[Gpu, ...]
    log: str
    """The path of the log of the launch that decided the status."""
    metrics: dict[str, Metric]
    """Each value is the median over the rounds."""
    tests: tuple[CaseResult, ...]
    """Each test of a test program, or each size of a dynamic batch."""
    outputs: tuple[OutputResult, ...]
    """How each output of a model agrees with its reference."""
    notes: tuple[str, ...]
    """Facts that qualify the result."""
    warnings: tuple[str, ...]
    """Reasons to doubt the result or its timing."""
    flaky: bool
    """Whether its launches disagreed."""
    phase: str
    """Where the job was when it went wrong, such as `compile`."""
    tags: tuple[str, ...]
    owner: str
    executor: ExecutorName
    ran_on: str
    """What did the work, such as `CPU` or `MIGraphX gpu0`."""
    image: str | None
    image_digest: str | None
    software: dict[str, str]
    """The versions and the provider that were really loaded."""
    packages: dict[str, str]
    """The version of each package of the release."""
    workload: dict[str, str]
    """What must be equal for two launches to be comparable, such as the model's hash and its shapes."""
    details: dict[str, Any]
    """Whatever else it takes to repeat the launch, such as the seed and the engine's options."""
    host: Host | None
    """The machine that it ran on. None where it has no record yet."""
    repeat: str
    """The command that runs this job again."""
    spec: Job
    """The job as it was planned."""
    rounds: tuple[RoundDocument, ...]
    attempts: tuple[AttemptDocument, ...]
    """Every launch, retries included."""
    rerun: Rerun | None
    """In a merged report, the rerun that this result is from, and what it replaces."""


class ChangeDocument(Change, frozen=True):
    """The verdict on one job's status, one of its tests or one of its metrics."""

    comparison: int = 0
    """The position in `comparisons` of the comparison that found it."""


class ComparisonDocument(Frozen, frozen=True):
    """What was compared with what. Its verdicts are in the `changes` beside it."""

    baseline: Side
    candidate: Side
    paired: bool
    """Whether the two sides took turns within one run."""
    jobs_in_common: int
    fails_gate: bool
    """Whether there is a new failure or a regression, or the baseline could not be read."""
    differences: tuple[Difference, ...]
    """How the environments of the two sides differ."""
    notes: tuple[str, ...]
    """Facts that qualify the comparison, such as that the runs are unpaired."""
    choice: str
    """`latest`, `accepted` or a label. Empty where the baseline is one run or release."""
    sources: tuple[BaselineSource, ...]
    """The runs that such a baseline's results come from, and who accepted them."""


class ComparisonsDocument(Frozen, frozen=True):
    """The JSON report of `dlm compare`."""

    schema: int
    """The version of the format."""
    changes: tuple[ChangeDocument, ...]
    comparisons: tuple[ComparisonDocument, ...]
    verdict: State
    open: tuple[OpenItem, ...]
    """What is undecided, the largest first."""


class RunDocument(Frozen, frozen=True):
    """The JSON report of a run."""

    schema: int
    """The version of the format."""
    run: str
    """The run's id."""
    started: str
    """UTC, in ISO 8601."""
    live: bool
    """Whether it is still running."""
    folder: str
    """Where the run is stored."""
    command: tuple[str, ...]
    suite: str | None
    """The path of the suite's file."""
    labels: dict[str, str]
    host: Host
    """The machine that started it."""
    dlm_version: str
    counts: dict[str, int]
    """The number of jobs with each status that occurs, worst first."""
    jobs: tuple[JobDocument, ...]
    """One for each planned job, in the plan's order."""
    changes: tuple[ChangeDocument, ...]
    """What changed between its releases, and since its baseline."""
    comparisons: tuple[ComparisonDocument, ...]
    findings: tuple[Finding, ...]
    """What `dlm explain` found."""
    problems: tuple[str, ...]
    """The records that could not be read, and why."""
    verdict: State
    open: tuple[OpenItem, ...]
    """What is undecided, the largest first."""
    parent: str | None
    """For a rerun, the id of the run whose jobs it repeats."""
    reruns: tuple[str, ...]
    """For a merged report, the ids of the reruns that are laid over the run."""


class PointDocument(Frozen, frozen=True, gc=False):
    """One run's value in a series."""

    run: str
    """The run's id."""
    value: float
    """The median over the run's launches."""


class SeriesDocument(Frozen, frozen=True):
    """One metric of one job on one machine and kind of GPU."""

    model: str
    release: str
    variant: Variant
    metric: str
    unit: str
    better: Better | None
    """None where the metric has no direction. Its changes are then neither regressions nor improvements."""
    machine: str
    gpu: str
    """Empty on the CPU."""
    changes: tuple[ChangePoint, ...]
    """The lasting steps in its values."""
    points: tuple[PointDocument, ...]
    """Oldest first."""


class HistoryDocument(Frozen, frozen=True):
    """The JSON report of `dlm history`."""

    schema: int
    """The version of the format."""
    series: tuple[SeriesDocument, ...]
    runs: tuple[RunInfo, ...]
    """Every run that a series has a point of, oldest first."""
