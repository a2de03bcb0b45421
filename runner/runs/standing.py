"""How long a regression or a failure has stood against the accepted results."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.changes import Change, Comparison
from runner.analysis.metrics import is_score, is_timed, min_change
from runner.analysis.pairings import Result
from runner.errors import UsageError
from runner.records import Plan, Row, Run, Status
from runner.results.acceptances import Scope
from runner.results.lookup import newest_first, start_of
from runner.results.store import read_run, run_folders
from runner.specs.baseline import ACCEPTED, Baseline, Since, StandingRegression


def standing_regressions(
    plan: Plan, baseline: Baseline, results: Path, compare: Callable[[Run, Baseline], Comparison]
) -> tuple[StandingRegression, ...]:
    """Find what had regressed when each job was last timed against the result that is still the accepted one.

    `compare` holds a run against its own baseline. That run's plan has what stood before it, so none earlier is read.
    """
    accepted = _accepted_runs(baseline)
    pending = {job.id for job in plan.jobs if job.id in accepted}
    first_accepted = min((source.accepted.when for source in baseline.sources if source.accepted), default="")
    standing = []
    for run in earlier_runs(plan, results, pending, after=first_accepted):
        chosen = run.plan.chosen_baseline
        if not (chosen and chosen.choice == ACCEPTED):
            continue
        accepted_then = _accepted_runs(chosen)
        measured = {row.job.id for row in run.rows if _is_measured(row)}
        jobs = {job for job in measured if accepted_then.get(job) == accepted[job]}
        pending -= measured
        if not jobs:
            continue
        for change in compare(read_run(Path(run.folder)), chosen).changes:
            job, ratio = change.candidate_job or "", change.ratio or 0.0
            if change.verdict == "regressed" and job in jobs and ratio > 0:
                standing.append(StandingRegression(job, change.metric, ratio, change.since or _since(run.plan)))
    return tuple(standing)


def with_beginnings(comparison: Comparison, run: Run) -> Comparison:
    """Say, of each regression and new failure, since which run it has shown without a break."""
    rows = {row.job.id: row for row in run.rows}
    started = {source.run: source.started for source in comparison.sources}
    changes = list(comparison.changes)
    searched: dict[str, list[int]] = {}
    for position, change in enumerate(changes):
        if change.verdict in ("regressed", "new-failure") and change.candidate_job and not change.since:
            changes[position] = replace(change, since=_since(run.plan))
            searched.setdefault(change.candidate_job, []).append(position)

    for earlier in earlier_runs(run.plan, Path(run.folder).parent, searched, after=min(started.values(), default="")):
        for row in earlier.rows:
            for position in list(searched[row.job.id]):
                change = changes[position]
                is_after_baseline = earlier.plan.started > started.get(change.baseline_run, "")
                shows = is_after_baseline and _shows(change, row, rows[row.job.id])
                if shows:
                    changes[position] = replace(change, since=_since(earlier.plan))
                elif shows is not None:
                    searched[row.job.id].remove(position)
            if not searched[row.job.id]:
                del searched[row.job.id]
    return replace(comparison, changes=tuple(changes))


def around_beginning(change: Change, baseline: Result, now: Result, folder: Path) -> tuple[Result, Result]:
    """Return the last result without a change and the first with it. `folder` is that of the run that shows it."""
    if change.since is None:
        return baseline, now
    first = now
    for run in earlier_runs(now.plan, folder.parent, {now.row.job.id}, after=baseline.plan.started):
        found = Result(run.rows[0], run.plan)
        if run.plan.run == change.since.run:
            first = found
        elif run.plan.started < change.since.started and _shows(change, found.row, now.row) is not None:
            return found, first
    return baseline, first


def earlier_runs(plan: Plan, results: Path, jobs: Collection[str], *, after: str = "") -> Iterator[Run]:
    """Yield the runs before this one on its machine, newest first, with the rows of `jobs` while it holds any."""
    scope = Scope.from_plan(plan)
    if not jobs:
        return
    for folder in newest_first(run_folders(results)):
        started = start_of(folder)
        if not jobs or started < after:
            return
        if started >= plan.started:
            continue
        with suppress(UsageError):
            run = read_run(folder, only=jobs)
            if run.rows and scope.shares_machine(Scope.from_plan(run.plan)):
                yield run


def _accepted_runs(baseline: Baseline) -> dict[str, str]:
    """For each job, the run that its timings are compared with."""
    return {
        one.job: baseline.sources[one.source if one.timed_source is None else one.timed_source].run
        for one in baseline.counterparts
    }


def _is_measured(row: Row) -> bool:
    return is_timed(row) and not row.status.is_unfinished


def _since(plan: Plan) -> Since:
    return Since(plan.run, plan.started, plan.labels)


def _shows(change: Change, earlier: Row, now: Row) -> bool | None:
    """Whether an earlier row shows the change too. It is None where that row says nothing of it."""
    if earlier.status.is_unfinished or earlier.status is Status.SKIPPED:
        return None
    if change.kind == "status":
        return None if earlier.status is Status.ERROR and now.status is not Status.ERROR else earlier.status.is_red
    if change.kind == "test":
        statuses = [test.status for test in earlier.tests if test.name == change.metric]
        return any(status.is_red for status in statuses) if statuses else None
    metric = earlier.metrics.get(change.metric)
    if metric is None or not (is_timed(earlier) or is_score(change.metric)):
        return None
    accepted = change.baseline or 0.0
    whole = (change.candidate or 0.0) - accepted
    return bool(whole) and (metric.value - accepted) / whole >= _share_that_counts(change, now)


def _share_that_counts(change: Change, row: Row) -> float:
    """How much of a regression an earlier value must show: the smallest change that matters, and more than noise."""
    if not (change.ratio and change.interval) or math.isclose(change.ratio, 1):
        return 0.5
    noise = max(abs(bound / change.ratio - 1) for bound in change.interval)
    return min(max(min_change(row.job, change.metric), 2 * noise) / abs(change.ratio - 1), 0.9)
