"""Compare a run with a baseline whose results come from several runs, such as the accepted ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from runner.analysis.changes import Change, Comparison, Side
from runner.analysis.comparison import share_of_baseline, side_of
from runner.analysis.metrics import headlines, watched_readings
from runner.analysis.pairings import Pair, Pairing, Result, compare_pairings, in_verdict_order
from runner.analysis.spreads import Spreads
from runner.analysis.statuses import fails_alike
from runner.records import Run, Status
from runner.specs.baseline import ACCEPTED, LATEST, Baseline, StandingRegression


def compare_with_baseline(candidate: Run, baseline: Baseline, runs: Mapping[int, Run], spreads: Spreads) -> Comparison:
    """`runs` holds each of the baseline's sources that can be read, by its position."""
    pairs = pairs_with(candidate, baseline, runs)
    sides = (_side(baseline, pairs), side_of(candidate))
    if not baseline.sources:
        return Comparison(*sides, paired=False, changes=(), notes=(_why_empty(baseline),), choice=baseline.choice)

    (found,) = compare_pairings([Pairing(candidate, sides, False, pairs)], spreads, share_of_baseline(candidate))
    if baseline.choice == ACCEPTED:
        found = replace(found, changes=tuple(in_verdict_order(_against_accepted(found.changes, pairs, baseline))))
    return replace(found, choice=baseline.choice, sources=baseline.sources)


def pairs_with(candidate: Run, baseline: Baseline, runs: Mapping[int, Run]) -> list[Pair]:
    """Put each row beside its counterpart. One whose counterpart cannot be read is left out."""
    results = {(source, row.job.id): Result(row, run.plan) for source, run in runs.items() for row in run.rows}
    rows = {row.job.id: row for row in candidate.rows}
    pairs = []
    for counterpart in baseline.counterparts:
        row = rows.pop(counterpart.job, None)
        if old := results.get((counterpart.source, counterpart.baseline_job)):
            source = counterpart.timed_source
            pairs.append(Pair(old, row, None if source is None else results.get((source, counterpart.baseline_job))))
    return [*pairs, *(Pair(None, row) for row in rows.values())]


def _side(baseline: Baseline, pairs: Sequence[Pair]) -> Side:
    releases = tuple(dict.fromkeys(pair.old.row.job.release.name for pair in pairs if pair.old))
    if not baseline.sources:
        return Side(baseline.choice, "", releases)
    newest = baseline.sources[0]
    is_one_run = baseline.choice == LATEST and len(baseline.sources) == 1
    return Side(newest.run if is_one_run else baseline.choice, newest.run, releases, newest.folder)


def _why_empty(baseline: Baseline) -> str:
    causes = {
        LATEST: "no earlier run has finished any of these jobs",
        ACCEPTED: "no result of these jobs has been accepted",
    }
    cause = causes.get(baseline.choice, f"no run with the label {baseline.choice} has finished any of these jobs")
    return f"Nothing was compared: {cause}."


def _against_accepted(changes: Sequence[Change], pairs: Sequence[Pair], baseline: Baseline) -> Iterator[Change]:
    by_job = {pair.new.job.id: pair for pair in pairs if pair.new}
    standing = {(regression.job, regression.metric): regression for regression in baseline.standing}
    for change in changes:
        pair = by_job.get(change.candidate_job or "")
        if pair is None:
            yield change
        elif change.kind == "metric":
            yield _still_regressed(change, standing.get((change.candidate_job or "", change.metric)))
        else:
            yield _status_against_accepted(change, pair)
    for pair in by_job.values():
        yield from _metrics_never_accepted(pair)


def _status_against_accepted(change: Change, pair: Pair) -> Change:
    assert pair.new
    if pair.old is None:
        if change.verdict != "added":
            return change
        return replace(change, open="uncompared", reason="it has no accepted result")
    if change.verdict != "still-failing" or not (change.candidate_status and change.candidate_status.is_red):
        return change
    if change.kind == "test" or fails_alike(pair.old.row, pair.new):
        return replace(change, accepted=True)
    return replace(change, verdict="new-failure", reason=f"not the failure that was accepted: {change.reason}")


def _still_regressed(change: Change, standing: StandingRegression | None) -> Change:
    """Keep a regression until its value is nearer to the accepted one than to the regressed one.

    Otherwise one that is hard to tell from the noise would come and go, with nothing fixed.
    """
    if standing is None:
        return change
    if change.verdict == "regressed":
        return replace(change, since=standing.since)
    if change.verdict != "inconclusive" or not (change.ratio and change.ratio > 0):
        return change
    if math.log(change.ratio) / math.log(standing.ratio) < 0.5:
        return change
    reason = "it regressed in an earlier run, and has not come back"
    return replace(change, verdict="regressed", reason=reason, rounds_needed=None, open=None, since=standing.since)


def _metrics_never_accepted(pair: Pair) -> Iterator[Change]:
    """Nothing would ever gate these, as the accepted results do not move on by themselves."""
    old, new = pair.measured_against, pair.new
    if old is None or new is None or new.status not in (Status.PASS, Status.XPASS) or old.row.job.wrapper:
        return
    accepted, readings = watched_readings(old.row), watched_readings(new)
    main = headlines(readings)
    for name, found in readings.items():
        if name not in accepted:
            yield Change(
                model=new.job.model,
                variant=new.job.variant,
                release=new.job.release.name,
                kind="metric",
                metric=name,
                verdict="added",
                reason="it has no accepted value",
                candidate=new.metrics[name].value if name in new.metrics else None,
                unit=found.unit,
                better=found.better,
                headline=name in main,
                launches=(0, len(found.by_round)),
                baseline_status=old.row.status,
                candidate_status=new.status,
                baseline_job=old.row.job.id,
                candidate_job=new.job.id,
                owner=new.job.owner,
                baseline_run=old.plan.run,
                open="uncompared",
            )
