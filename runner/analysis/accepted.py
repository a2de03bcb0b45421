"""The rules that hold against the accepted results only, since those stay the baseline night after night."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from runner.analysis.changes import Change, Comparison
from runner.analysis.metrics import DEFAULT_MIN_CHANGE, min_change
from runner.analysis.pairings import Pair
from runner.analysis.statuses import case_fails_alike, fails_alike
from runner.records import Status
from runner.specs.baseline import Baseline, StandingRegression


def against_accepted(changes: Sequence[Change], pairs: Sequence[Pair], baseline: Baseline) -> Iterator[Change]:
    by_job = {pair.new.job.id: pair for pair in pairs if pair.new}
    standing = {(regression.job, regression.metric): regression for regression in baseline.standing}
    for change in changes:
        pair = by_job.get(change.candidate_job or "")
        if pair is None or pair.new is None:
            yield change
        elif change.kind == "metric":
            judged = _beyond_luck(change, min_change(pair.new.job, change.metric))
            yield _still_regressed(judged, standing.get((pair.new.job.id, change.metric)))
        else:
            yield _status_change(change, pair)


def without_accepted_differences(between_releases: Comparison, to_accepted: Comparison, own: set[str]) -> Comparison:
    """Let two releases differ as their accepted results do. `own` has the jobs with one on their own release."""
    unsettled = {change.candidate_job for change in to_accepted.changes if change.fails_gate or change.open}
    settled = own - unsettled
    values = {(one.candidate_job, one.metric): one.baseline for one in to_accepted.changes if one.kind == "metric"}

    def is_accepted(change: Change) -> bool:
        if not {change.baseline_job, change.candidate_job} <= settled:
            return False
        if change.verdict != "regressed":
            return change.verdict == "new-failure" or change.open in ("missing", "moved", "uncompared")
        before, after = (values.get((job, change.metric)) for job in (change.baseline_job, change.candidate_job))
        if not (before and after and change.interval and min(before, after) > 0):
            return (before, after) == (change.baseline, change.candidate)
        if change.better == "lower":
            return after > before and change.interval[0] <= after / before * (1 + DEFAULT_MIN_CHANGE)
        return after < before and change.interval[1] >= after / before * (1 - DEFAULT_MIN_CHANGE)

    changes = (replace(one, accepted=True, open=None) if is_accepted(one) else one for one in between_releases.changes)
    return replace(between_releases, changes=tuple(changes))


def _status_change(change: Change, pair: Pair) -> Change:
    assert pair.new
    if pair.old is None:
        if change.verdict != "added":
            return change
        return replace(change, open="uncompared", reason="it has no accepted result")
    if change.verdict != "still-failing" or not (change.candidate_status and change.candidate_status.is_red):
        return change
    old, new = pair.old.row, pair.new
    if new.status is Status.XFAIL:  # the suite's own entry says which failures it covers
        return change
    is_alike = case_fails_alike(old, new, change.metric) if change.kind == "test" else fails_alike(old, new)
    if is_alike:
        return replace(change, accepted=True)
    return replace(change, verdict="new-failure", reason=f"not the failure that was accepted: {change.reason}")


def _beyond_luck(change: Change, smallest: float) -> Change:
    """Ask a regression's whole interval to pass the smallest change: a lucky accepted result is met every night."""
    if change.verdict != "regressed" or change.interval is None:
        return change
    if min(abs(bound - 1) for bound in change.interval) >= smallest - 1e-9:
        return change
    reason = "may be the luck of the run that was accepted"
    return replace(change, verdict="inconclusive", reason=reason, open="change")


def _still_regressed(change: Change, standing: StandingRegression | None) -> Change:
    """Keep a regression until its value is nearer to the accepted one than to the regressed one.

    Otherwise one that is hard to tell from the noise would come and go, with nothing fixed.
    """
    if standing is None:
        return change
    if change.verdict == "regressed":
        return replace(change, since=standing.since)
    if change.verdict != "inconclusive" or not change.comparable or change.baseline is None or change.candidate is None:
        return change
    if abs(change.candidate - change.baseline) < abs(change.candidate - standing.value):
        return change
    reason = "it regressed in an earlier run, and has not come back"
    return replace(change, verdict="regressed", reason=reason, rounds_needed=None, open=None, since=standing.since)
