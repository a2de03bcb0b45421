"""Compare a run with a baseline whose results come from several runs, such as the accepted ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from runner.analysis.accepted import against_accepted
from runner.analysis.changes import Change, Comparison, Side
from runner.analysis.comparison import share_of_baseline, side_of
from runner.analysis.metrics import headlines, is_timed, needs_compiling, watched_readings
from runner.analysis.pairings import Pair, Pairing, Result, compare_pairings, in_verdict_order
from runner.analysis.spreads import Spreads
from runner.analysis.statuses import is_tolerated_failure
from runner.records import Run, Status
from runner.specs.baseline import ACCEPTED, LATEST, Baseline, BaselineSource


def compare_with_baseline(candidate: Run, baseline: Baseline, runs: Mapping[int, Run], spreads: Spreads) -> Comparison:
    """`runs` holds each of the baseline's sources that can be read, by its position."""
    pairs = pairs_with(candidate, baseline, runs)
    sides = (_side(baseline, pairs), side_of(candidate))
    if not baseline.sources:
        return Comparison(*sides, paired=False, changes=(), notes=(_why_empty(baseline),), choice=baseline.choice)

    is_accepted = baseline.choice == ACCEPTED
    pairing = Pairing(candidate, sides, paired=False, pairs=pairs, against_accepted=is_accepted)
    (found,) = compare_pairings([pairing], spreads, share_of_baseline(candidate))
    changes = list(against_accepted(found.changes, pairs, baseline) if is_accepted else found.changes)
    for pair in pairs:
        changes += _metrics_with_no_baseline(pair, is_accepted=is_accepted)
    sources = _used_sources(baseline, pairs) if candidate.plan.parent else baseline.sources
    return replace(found, changes=tuple(in_verdict_order(changes)), choice=baseline.choice, sources=sources)


def pairs_with(candidate: Run, baseline: Baseline, runs: Mapping[int, Run]) -> list[Pair]:
    """Put each row beside its counterpart. One whose counterpart cannot be read is left out."""
    results = {(source, row.job.id): Result(row, run.plan) for source, run in runs.items() for row in run.rows}
    rows = {row.job.id: row for row in candidate.rows}
    pairs = []
    for counterpart in baseline.counterparts:
        row = rows.pop(counterpart.job, None)
        if row is None and candidate.plan.parent:  # a rerun has only some of the jobs
            continue
        if old := results.get((counterpart.source, counterpart.baseline_job)):
            source = counterpart.timed_source
            timed = None if source is None else results.get((source, counterpart.baseline_job))
            pairs.append(Pair.from_results(old, row, timed))
    return [*pairs, *(Pair(None, row) for row in rows.values())]


def _used_sources(baseline: Baseline, pairs: Sequence[Pair]) -> tuple[BaselineSource, ...]:
    used = {pair.old.row.job.id: pair.old.row.job.model for pair in pairs if pair.old}
    sources = []
    for source in baseline.sources:
        if jobs := tuple(job for job in source.jobs if job in used):
            sources.append(replace(source, jobs=jobs, models=tuple(dict.fromkeys(used[job] for job in jobs))))
    return tuple(sources)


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


def _metrics_with_no_baseline(pair: Pair, *, is_accepted: bool) -> Iterator[Change]:
    """Yield the metrics that the baseline's result lacks. One may be back after a night without it, and worse."""
    old, new = pair.measured_against, pair.new
    if old is None or new is None or old.row.job.wrapper or not (is_accepted or is_timed(old.row)):
        return
    is_tolerated = is_accepted and is_tolerated_failure(old.row, new)
    if not (is_tolerated or new.status in (Status.PASS, Status.XPASS)):
        return
    known, readings = (watched_readings(row, despite_failure=is_accepted) for row in (old.row, new))
    main = headlines(readings)
    for name, found in readings.items():
        if name not in known and not needs_compiling(old.row, name):
            yield Change(
                model=new.job.model,
                variant=new.job.variant,
                release=new.job.release.name,
                kind="metric",
                metric=name,
                verdict="added",
                reason="the baseline has no value of it",
                candidate=median(found.by_round.values()),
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
