"""What a history holds."""

from __future__ import annotations

from runner.analysis.changes import Difference
from runner.specs.base import Better, Frozen, RunInfo, Variant


class ChangePoint(Frozen, frozen=True):
    """A lasting step in a series."""

    run: str
    """The first run at the new level."""
    position: int
    """That run's place in the series."""
    ratio: float | None
    """After over before. None where the level before was not above zero."""
    before: float
    after: float
    regressed: bool
    """False for a metric with no direction."""
    differences: tuple[Difference, ...] = ()
    """How that run's environment differs from the one before it."""


class Series(Frozen, frozen=True):
    """One metric of one job on one machine and kind of GPU, oldest first."""

    model: str
    release: str
    variant: Variant
    metric: str
    unit: str
    better: Better | None
    machine: str
    gpu: str
    """Empty on the CPU."""
    headline: bool
    """Whether a short report should show this metric even where it did not change."""
    runs: tuple[RunInfo, ...]
    """Series that cover the same runs share one tuple."""
    values: list[float]
    """For each of those runs, the median over its launches."""
    changes: tuple[ChangePoint, ...] = ()
