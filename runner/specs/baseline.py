"""The earlier results that a run is compared with. They are chosen when it is planned, and stored in its plan."""

from __future__ import annotations

from runner.specs.base import Frozen, RunInfo, Variant, variant_text

LATEST = "latest"
ACCEPTED = "accepted"

JobName = tuple[str, str, str]
"""A job's model, variant and release."""


def job_name(model: str, variant: Variant, release: str) -> JobName:
    return model, variant_text(dict(sorted(variant.items()))), release


class Signature(Frozen, frozen=True):
    """Who accepted some results, when and why."""

    by: str
    when: str
    """UTC, in ISO 8601."""
    reason: str = ""


class BaselineSource(Frozen, frozen=True):
    """A run that a baseline takes results from."""

    run: str
    folder: str
    started: str
    labels: dict[str, str] = {}
    accepted: Signature | None = None
    jobs: tuple[str, ...] = ()
    """The ids of those results."""
    models: tuple[str, ...] = ()


class Counterpart(Frozen, frozen=True):
    """What one job is compared with."""

    job: str
    """Its id. A job that the plan lacks has gone missing."""
    baseline_job: str
    source: int
    """A position in the baseline's `sources`."""
    timed_source: int | None = None
    """Where that result has no timings, as a failure has none: the newest source whose result does."""


class StandingRegression(Frozen, frozen=True):
    """A metric that had regressed against the same accepted result when its job was last timed."""

    job: str
    metric: str
    value: float
    since: RunInfo


class Baseline(Frozen, frozen=True):
    choice: str
    """`latest`, `accepted`, or a label as `KEY=VALUE`."""
    sources: tuple[BaselineSource, ...] = ()
    """Newest first."""
    counterparts: tuple[Counterpart, ...] = ()
    standing: tuple[StandingRegression, ...] = ()
    problems: tuple[str, ...] = ()
    """The runs that were skipped because they could not be read."""
