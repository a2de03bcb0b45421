"""What happened: a run's plan, the record of each attempt, and the rows that are derived from them."""

from __future__ import annotations

import re
from enum import Enum
from typing import Any, Literal

from runner.specs.base import Better, Frozen, Variant, Vendor, variant_text
from runner.specs.baseline import Baseline
from runner.specs.job import ClusterSpec, Job, Toggles
from runner.specs.release import Release
from runner.specs.request import RunRequest

SCHEMA = 1

SENSOR_METRICS = ("gpu_use", "gpu_memory", "gpu_power", "gpu_temperature")
"""The metrics that dlm's own sensors add to those that a job reports."""

# The names of the faults that dlm lists among a job's tests. Only an xfail that spells one out covers it.
OUTSIDE_ANY_TEST = "outside any test"
UNREAD_OUTPUT = "unread output"
LIMIT_ON = "limit on "

FILE_CHECKSUMS = "files_sha256"
"""The key in `Verdict.details` for the checksums of the files that a script was given, by name."""


def without_point(metric: str) -> str:
    """The name that a metric such as `llm: ttft@bs=8 tp=2` shares with the other points of its sweep."""
    return re.split(r"@\w+=", metric, maxsplit=1)[0]


class Status(str, Enum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    UNSUPPORTED = "unsupported"
    TIMEOUT = "timeout"
    OOM = "oom"
    CRASH = "crash"
    ERROR = "error"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PENDING = "pending"
    RUNNING = "running"
    XFAIL = "xfail"
    XPASS = "xpass"

    def __str__(self) -> str:
        return self.value

    @property
    def is_green(self) -> bool:
        return self in (Status.PASS, Status.SKIPPED, Status.XFAIL, Status.XPASS)

    @property
    def is_red(self) -> bool:
        return self in (Status.FAIL, Status.UNSUPPORTED, Status.TIMEOUT, Status.OOM, Status.CRASH, Status.ERROR)

    @property
    def is_unfinished(self) -> bool:
        return self in (Status.CANCELLED, Status.PENDING, Status.RUNNING)

    @property
    def severity(self) -> int:
        """Higher is worse."""
        return len(WORST_FIRST) - WORST_FIRST.index(self)

    def overrules(self, earlier: Status) -> bool:
        """Whether this replaces an earlier status of the same job or test. The first failure always stands."""
        return self.severity > earlier.severity and not earlier.is_red


WORST_FIRST = (
    Status.FAIL,
    Status.CRASH,
    Status.TIMEOUT,
    Status.OOM,
    Status.UNSUPPORTED,
    Status.ERROR,
    Status.INCONCLUSIVE,
    Status.CANCELLED,
    Status.PENDING,
    Status.RUNNING,
    Status.XFAIL,
    Status.XPASS,
    Status.PASS,
    Status.SKIPPED,
)
"""The one ranking of statuses."""


class Metric(Frozen, frozen=True):
    value: float
    unit: str = ""
    better: Better | None = None
    """None where that is not known. Such a metric can move, but not regress."""


class CaseResult(Frozen, frozen=True):
    """One test of a test program, or one size of a dynamic batch."""

    name: str
    status: Status
    message: str = ""
    seconds: float | None = None


class OutputResult(Frozen, frozen=True):
    """How one output of a model agrees with its reference, at the worst sample."""

    name: str
    status: Status
    reason: str = ""
    case: str = ""
    """The `CaseResult` that it belongs to, where a job has several."""
    max_diff: float | None = None
    max_diff_at: str = ""
    mismatch_share: float | None = None
    rms_error: float | None = None
    cosine: float | None = None
    top1_agreement: float | None = None
    tolerance: str = ""
    passing_tolerance: float | None = None


class Gpu(Frozen, frozen=True):
    index: int
    vendor: Vendor
    pci: str = ""
    arch: str = ""
    name: str = ""
    uuid: str = ""
    render_minor: int | None = None
    memory_bytes: int | None = None
    compute_units: int | None = None
    integrated: bool = False
    """The graphics of a desktop or laptop processor. An MI300A does not count."""


class Host(Frozen, frozen=True):
    name: str = ""
    os: str = ""
    kernel: str = ""
    cpu: str = ""
    cores: int = 0
    memory_bytes: int = 0
    driver: str = ""
    """The GPU driver's version."""


class Phase:
    """The values of `Verdict.phase` that dlm acts on. They are stored, so they never change. Others are only shown."""

    RELEASE = "release"
    PREPARE = "prepare"
    START = "start"
    REFERENCE = "reference"
    TASK = "task"


class Verdict(Frozen, frozen=True):
    """What one launch showed."""

    status: Status
    reason: str = ""
    phase: str = ""
    """Where the job was when it went wrong: `compile`, `test Suite.Case`."""
    metrics: dict[str, Metric] = {}
    tests: tuple[CaseResult, ...] = ()
    outputs: tuple[OutputResult, ...] = ()
    samples_ms: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    """Facts that qualify the row, such as "the reference is the same build"."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the result or its timing, such as "the GPU was already busy"."""
    software: dict[str, str] = {}
    """The versions and provider that were really loaded."""
    workload: dict[str, str] = {}
    """What must be equal for two launches to be comparable: `model_sha256`, `shapes`, `script_sha256`."""
    details: dict[str, Any] = {}
    """Whatever else it takes to repeat the launch: seed, options, reference."""
    faults: tuple[str, ...] = ()
    """Where `reason` joins failures that have nothing to do with each other, each of them."""
    doubts: tuple[str, ...] = ()
    """Those of the `notes` that a reader must not miss, such as that the task was not scored."""
    bare_reason: str = ""
    """Where `reason` also names the part of the job that failed, such as a batch size, the reason without that."""


class Attempt(Frozen, frozen=True):
    """The record of one launch, or of why there was none. It is written once."""

    job: str
    verdict: Verdict
    round: int = 1
    number: int = 1
    """Counts the tries within a round."""
    started: str = ""
    seconds: float = 0.0
    exit_code: int | None = None
    gpus: tuple[Gpu, ...] = ()
    cores: tuple[int, ...] = ()
    host: Host = Host()
    image: str | None = None
    image_digest: str | None = None
    packages: dict[str, str] = {}
    build_seconds: float = 0.0
    command: tuple[str, ...] = ()
    log: str = ""
    """Relative to the run's folder."""
    schema: int = SCHEMA


class Schedule(Frozen, frozen=True):
    """How a run launches its jobs."""

    rounds: int | Literal["auto"] = 1
    rounds_budget_s: float = 1800.0
    retries: int = 0
    parallel: int | None = None
    gpu_indexes: tuple[int, ...] | None = None
    build_timeout_s: float = 4 * 3600.0
    seed: int = 0
    """Decides the order within each pair of launches."""


class Plan(Frozen, frozen=True):
    """Everything that a run set out to do. It is written before any job starts."""

    run: str
    started: str
    """UTC, in ISO 8601."""
    jobs: tuple[Job, ...]
    schedule: Schedule = Schedule()
    command: tuple[str, ...] = ()
    folder: str = ""
    """Where the command was typed."""
    earlier_commands: tuple[tuple[str, ...], ...] = ()
    """The commands of the runs whose failures this one repeats, oldest first."""
    suite: str | None = None
    toggles: Toggles = {}
    releases: dict[str, Release] = {}
    """The suite's own releases, used or not."""
    labels: dict[str, str] = {}
    baseline: str | None = None
    """The folder of the run that it is compared with, or of the newest of several."""
    cluster: ClusterSpec | None = None
    host: Host = Host()
    dlm_version: str = ""
    schema: int = SCHEMA
    request: RunRequest | None = None
    """What was asked for, with secrets masked. A plan of dlm 1.0 has only the words of its commands."""
    chosen_baseline: Baseline | None = None
    """Where the baseline is not one named run: the result that each job is compared with."""
    default_tags: tuple[str, ...] = ()
    """The suite's, which select the jobs where the request has no tags."""
    parent: str | None = None
    """For a rerun, the folder of the run whose jobs it repeats."""
    release_order: tuple[str, ...] = ()
    """For a rerun, the releases in the first run's order, whether or not it has jobs on them."""
    secret_names: tuple[str, ...] = ()
    """All that the suite and the request declare, also where no job of this run gets them."""
    shared_names: tuple[str, ...] = ()
    """The names of its models that, as a word of `--tags`, select other entries too."""
    notes_exports: bool = False
    """Whether its folder tells which lines it has added to a perf.csv. That of an earlier dlm does not."""

    @property
    def has_baseline(self) -> bool:
        return bool(self.baseline or self.chosen_baseline)

    @property
    def is_check(self) -> bool:
        """Whether the jobs come from `dlm check`, and so from no suite."""
        if self.request and self.request.check:
            return True
        first_command = self.earlier_commands[0] if self.earlier_commands else self.command
        return first_command[1:2] == ("check",)


class Rerun(Frozen, frozen=True):
    """Where a row of a merged report comes from, and what it replaces."""

    run: str
    folder: str
    earlier_status: Status | None = None
    """In the first run. None for a job that only a rerun has."""
    earlier_reason: str = ""


class Row(Frozen, frozen=True):
    """The result of one job, over all its rounds and tries, with known failures applied."""

    job: Job
    status: Status
    reason: str = ""
    metrics: dict[str, Metric] = {}
    """The median over the rounds."""
    tests: tuple[CaseResult, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    flaky: bool = False
    seconds: float = 0.0
    log: str = ""
    """An absolute path."""
    shown: Attempt | None = None
    """The attempt that decided the status."""
    launches: tuple[Attempt, ...] = ()
    """The last try of each round: the units of evidence for a comparison."""
    attempts: tuple[Attempt, ...] = ()
    doubts: tuple[str, ...] = ()
    """Those of the `notes` that a reader must not miss."""
    rerun: Rerun | None = None

    @property
    def variant_text(self) -> str:
        return variant_text(self.job.variant)


class Finding(Frozen, frozen=True):
    """A cause that an experiment of `dlm explain` showed."""

    model: str
    kind: Literal["toggle", "release", "node", "operator", "log"]
    subject: str
    summary: str
    job: str = ""
    release: str = ""
    variant: Variant = {}
    evidence: tuple[str, ...] = ()
    reproducer: str | None = None


class Run(Frozen, frozen=True):
    """A run folder, read."""

    plan: Plan
    folder: str
    rows: tuple[Row, ...]
    """One for each planned job, in the plan's order."""
    live: bool = False
    findings: tuple[Finding, ...] = ()
    problems: tuple[str, ...] = ()
    """Files that could not be read, and why."""
    reruns: tuple[str, ...] = ()
    """For a merged report, the ids of the reruns that are laid over the run, oldest first."""

    @property
    def release_names(self) -> tuple[str, ...]:
        """The releases that it has rows on, in the order that was asked for."""
        present = dict.fromkeys(row.job.release.name for row in self.rows)
        return tuple(name for name in dict.fromkeys((*self.plan.release_order, *present)) if name in present)

    @property
    def first_release(self) -> str | None:
        """The release that the others are compared with. A rerun may have no row on it."""
        return next(iter(self.plan.release_order or self.release_names), None)
