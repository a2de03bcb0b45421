"""For a slowdown, show which operators' time changed."""

from __future__ import annotations

from statistics import median

import msgspec
from msgspec.structs import replace

from runner.explain.records import ConfirmedCase, Notes
from runner.explain.symptoms import SlowdownSymptom
from runner.kinds.model.kind import model_of
from runner.records import Verdict
from runner.specs.job import Job
from runner.specs.model import TimingSpec

_PROFILES = 3
_MAX_LISTED = 10
_SHARE_THAT_MATTERS = 0.25


def compare_operators(confirmed: ConfirmedCase, notes: Notes) -> None:
    """Profile the baseline and the slow job in turns, and name the operator whose time clearly grew."""
    assert isinstance(confirmed.symptom, SlowdownSymptom)
    sides = [_profiled(job) for job in (confirmed.symptom.baseline, confirmed.job)]
    old: list[dict[str, float]] = []
    new: list[dict[str, float]] = []
    for number in range(_PROFILES):
        for job, profiles in zip(sides, (old, new), strict=True):
            experiment = confirmed.experiments.run(job, f"profiling on {job.release.name}", number)
            profiles.append(operator_times(experiment.verdict))
            if not profiles[-1]:
                notes.tried.append(f"profiling: on {job.release.name} the engine gives no operator's time")
                return
    names = {name for profile in (*old, *new) for name in profile}
    before, after = ({name: [profile.get(name, 0.0) for profile in side] for name in names} for side in (old, new))
    rises = {name: median(after[name]) - median(before[name]) for name in names}
    lines = {name: f"{name}: {median(before[name]):.3g} -> {median(after[name]):.3g} ms" for name in names}
    listed = [lines[name] for name in sorted(names, key=lambda name: -abs(rises[name]))[:_MAX_LISTED]]
    worst, total = max(names, key=rises.__getitem__), sum(rises.values())
    is_large = total > 0 and rises[worst] >= _SHARE_THAT_MATTERS * total
    is_steady = min(after[worst]) > max(before[worst])
    if not (is_large and is_steady):
        notes.tried.append(f"profiling: no operator stands out ({'; '.join(listed[:3])})")
        return
    summary = (
        f"{worst} takes {median(after[worst]):.3g} ms a run, and took {median(before[worst]):.3g} ms on "
        f"{sides[0].release.name}. All operators together take {total:.3g} ms more."
    )
    notes.found("operator", worst, summary, *listed)


def operator_times(verdict: Verdict) -> dict[str, float]:
    """Return the milliseconds that each operator type takes in a run. It is empty where the engine gave none."""
    return msgspec.convert(verdict.details.get("operator_ms", {}), dict[str, float])


def _profiled(job: Job) -> Job:
    return replace(
        job, metrics={}, work=replace(model_of(job), profile_operators=True, timing=TimingSpec(0, 1), scenario=None)
    )
