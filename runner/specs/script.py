"""A script or test program to run."""

from __future__ import annotations

from runner.specs.base import Better, Frozen
from runner.specs.sources import Source


class MetricSpec(Frozen, frozen=True):
    """What a suite says about one metric."""

    unit: str | None = None
    better: Better | None = None
    min: float | None = None
    max: float | None = None
    min_change: float | None = None
    """The smallest relative change that matters: 0.05 is 5%."""
    min_difference: float | None = None
    """The smallest absolute change that matters, in the metric's unit."""
    compare: bool = True

    @property
    def has_limit(self) -> bool:
        return self.min is not None or self.max is not None


class ScriptSpec(Frozen, frozen=True, tag="script"):
    path: str
    suite_folder: str
    args: tuple[str, ...] = ()
    exit_code_only: bool = False
    exclude_tests: tuple[str, ...] = ()
    """Patterns of test names to leave out."""
    files: dict[str, Source] = {}
    """Files that the script needs, by the environment variable that gets each one's path."""
