"""What a comparison found."""

from __future__ import annotations

from typing import Literal, get_args

from runner.records import Status
from runner.specs.base import Better, Frozen, RunInfo, Variant
from runner.specs.baseline import BaselineSource

ChangeVerdict = Literal[
    "new-failure", "fixed", "regressed", "improved", "missing", "added", "still-failing", "inconclusive", "unchanged"
]
VERDICT_ORDER: tuple[ChangeVerdict, ...] = get_args(ChangeVerdict)

OpenKind = Literal["change", "missing", "moved", "uncompared"]
"""A change that was seen too few times, a result that went missing, a metric with no direction that moved, or a
result that could not be compared."""


class Change(Frozen, frozen=True):
    """The verdict on one job's status, one of its tests or one of its metrics."""

    model: str
    variant: Variant
    release: str
    """The candidate's, or the baseline's for a job that the candidate lacks."""
    kind: Literal["status", "test", "metric"]
    metric: str
    """`status`, or the name of the test or metric."""
    verdict: ChangeVerdict
    reason: str = ""
    ratio: float | None = None
    """`candidate` over `baseline`, whichever way is better."""
    interval: tuple[float, float] | None = None
    """Of the ratio. Each end is a 95% bound."""
    baseline: float | None = None
    candidate: float | None = None
    """None where it has no value, or one that cannot be given in `unit`."""
    unit: str = ""
    better: Better | None = None
    headline: bool = False
    """Whether a short report should show this metric even where it did not change."""
    comparable: bool = True
    launches: tuple[int, int] = (0, 0)
    rounds_needed: int | None = None
    """About how many rounds in all would settle an inconclusive timing."""
    baseline_status: Status | None = None
    candidate_status: Status | None = None
    baseline_job: str | None = None
    candidate_job: str | None = None
    owner: str = ""
    baseline_run: str = ""
    """The run that the baseline's result comes from."""
    open: OpenKind | None = None
    """Why it keeps the report from being clear, where it does so without failing the gate."""
    accepted: bool = False
    """Whether it is a failure that was accepted, or a difference between two releases that was."""
    since: RunInfo | None = None
    """For a regression or new failure against the accepted results: when it began."""
    cause: str = ""
    """Where both sides were profiled: the operators that account for a change of speed."""
    needs_compiling: bool = False
    """Whether launches lack this metric because they loaded a saved program, so that more rounds need `--recompile`."""

    @property
    def fails_gate(self) -> bool:
        return self.verdict in ("new-failure", "regressed") and not self.accepted


class Difference(Frozen, frozen=True):
    """One thing that differs between two environments. An absent value is empty."""

    name: str
    """Such as `image`, `driver`, `software onnxruntime`, `package numpy` or `env OMP_NUM_THREADS`."""
    before: str
    after: str
    models: tuple[str, ...] = ()
    """The models that it holds for, where those are not all."""


class Side(Frozen, frozen=True):
    name: str
    """What to call it: the release within one run, else the run."""
    run: str
    releases: tuple[str, ...]
    folder: str = ""
    """Where that run is stored."""


class Comparison(Frozen, frozen=True):
    baseline: Side
    candidate: Side
    paired: bool
    changes: tuple[Change, ...]
    """In `VERDICT_ORDER`. A job or test that passes on both sides has no entry for its status."""
    differences: tuple[Difference, ...] = ()
    notes: tuple[str, ...] = ()
    """What every report of it must say, such as that the runs are unpaired."""
    jobs_in_common: int = 0
    baseline_lost: bool = False
    """Whether the baseline could not be read, or a part of it."""
    choice: str = ""
    """How the baseline was chosen, unless it is one run or release: `latest`, `accepted` or a label."""
    sources: tuple[BaselineSource, ...] = ()
    """The runs that such a baseline's results come from."""
    wrapped: tuple[str, ...] = ()
    """The titles of the jobs whose timings were left out, since they ran under a wrapper."""

    @property
    def fails_gate(self) -> bool:
        return self.baseline_lost or any(change.fails_gate for change in self.changes)
