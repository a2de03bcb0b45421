"""How long a regression or a failure has stood against the accepted results."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.changes import Change, Comparison
from runner.analysis.metrics import is_score, is_timed, min_change, ran_to_its_end
from runner.analysis.pairings import Result, in_verdict_order
from runner.analysis.statuses import case_fails_alike, fails_alike
from runner.errors import UsageError
from runner.records import Plan, Row, Run, Status
from runner.results.acceptances import Scope
from runner.results.lookup import newest_first, start_of
from runner.results.store import read_run, run_folders
from runner.specs.base import RunInfo
from runner.specs.baseline import ACCEPTED, Baseline, StandingRegression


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
        failed = {row.job.id for row in run.rows if row.status is Status.FAIL}
        jobs = {job for job in measured | failed if accepted_then.get(job) == accepted[job]}
        changes = compare(read_run(Path(run.folder)), chosen).changes if jobs else ()
        # A failure's timings count only where that failure is accepted, and they are then among the changes.
        measured |= failed & {one.candidate_job for one in changes if one.kind == "metric" and not is_score(one.metric)}
        jobs &= measured
        pending -= measured
        for change in changes:
            job, value = change.candidate_job or "", change.candidate
            if change.verdict == "regressed" and job in jobs and value is not None:
                standing.append(StandingRegression(job, change.metric, value, change.since or _since(run.plan)))
    return tuple(standing)


def without_lapsed_failures(comparison: Comparison, run: Run) -> Comparison:
    """Make a new failure of each accepted one that has passed since, or a fix could be lost unseen."""
    accepted_at = {
        job: source.accepted.when for source in comparison.sources[::-1] if source.accepted for job in source.jobs
    }
    watched = {
        change.candidate_job: accepted_at.get(change.baseline_job or "", "")
        for change in comparison.changes
        if change.accepted and change.candidate_job
    }
    names = {(change.candidate_job, change.kind, change.metric) for change in comparison.changes if change.accepted}
    passed_in: dict[tuple[str | None, str, str], str] = {}
    for earlier in earlier_runs(run.plan, Path(run.folder).parent, watched, after=min(watched.values(), default="")):
        for row in earlier.rows:
            if earlier.plan.started < watched[row.job.id]:
                continue
            passed = {(row.job.id, "test", test.name) for test in row.tests if test.status is Status.PASS}
            if row.status is Status.PASS or passed & names:
                for key in (*passed & names, (row.job.id, "status", "status")):
                    passed_in.setdefault(key, earlier.plan.run)

    def judged(change: Change) -> Change:
        fixed_in = passed_in.get((change.candidate_job, change.kind, change.metric))
        if not (change.accepted and fixed_in):
            return change
        reason = f"it was accepted, and then fixed in run {fixed_in}: {change.reason}"
        return replace(change, verdict="new-failure", accepted=False, reason=reason)

    return replace(comparison, changes=tuple(in_verdict_order(map(judged, comparison.changes))))


def with_beginnings(comparison: Comparison, run: Run) -> Comparison:
    """Say, of each regression and new failure, since which run it has shown without a break."""
    rows = {row.job.id: row for row in run.rows}
    started = {source.run: source.started for source in comparison.sources}
    changes = list(comparison.changes)
    searched = set()
    for position, change in enumerate(changes):
        if change.fails_gate and not change.since:
            changes[position] = replace(change, since=_since(run.plan))
            searched.add(position)

    jobs = {job for position in searched for job in _job_ids(changes[position])}
    for earlier in earlier_runs(run.plan, Path(run.folder).parent, jobs, after=min(started.values(), default="")):
        earlier_rows = {row.job.id: row for row in earlier.rows}
        for position in list(searched):
            change = changes[position]
            row = _row_of(change, earlier_rows)
            if row is None:
                continue
            is_after_baseline = earlier.plan.started > started.get(change.baseline_run, "")
            shows = is_after_baseline and _shows(change, row, rows[change.candidate_job or ""])
            if shows:
                changes[position] = replace(change, since=_since(earlier.plan))
            elif shows is not None:
                searched.remove(position)
        if not searched:
            break
    return replace(comparison, changes=tuple(changes))


def around_beginning(change: Change, baseline: Result, now: Result, folder: Path) -> tuple[Result, Result]:
    """Return the last result without a change and the first with it. `folder` is that of the run that shows it."""
    if change.since is None:
        return baseline, now
    first = now
    for run in earlier_runs(now.plan, folder.parent, _job_ids(change), after=baseline.plan.started):
        row = _row_of(change, {row.job.id: row for row in run.rows})
        if row and run.plan.run == change.since.run:
            first = Result(row, run.plan)
        elif row and run.plan.started < change.since.started and _shows(change, row, now.row) is not None:
            return Result(row, run.plan), first
    return baseline, first


def _job_ids(change: Change) -> list[str]:
    """After a change of release, the job's earlier rows have the id of its accepted result."""
    return [job for job in (change.candidate_job, change.baseline_job) if job]


def _row_of(change: Change, rows: Mapping[str, Row]) -> Row | None:
    return next((rows[job] for job in _job_ids(change) if job in rows), None)


def earlier_runs(plan: Plan, results: Path, jobs: Collection[str], *, after: str = "") -> Iterator[Run]:
    """Yield the earlier runs of this suite and machine, newest first, with the rows of `jobs` while that holds any."""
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
            other = Scope.from_plan(run.plan)
            if run.rows and scope.shares_machine(other) and scope.suite == other.suite:
                yield run


def _accepted_runs(baseline: Baseline) -> dict[str, str]:
    """For each job, the run that its timings are compared with."""
    return {
        one.job: baseline.sources[one.source if one.timed_source is None else one.timed_source].run
        for one in baseline.counterparts
    }


def _is_measured(row: Row) -> bool:
    return (is_timed(row) or row.status is Status.XFAIL) and not row.status.is_unfinished


def _since(plan: Plan) -> RunInfo:
    return RunInfo(plan.run, plan.started, plan.labels)


def _shows(change: Change, earlier: Row, now: Row) -> bool | None:
    """Whether an earlier row shows the change too. It is None where that row says nothing of it."""
    if earlier.status.is_unfinished or earlier.status is Status.SKIPPED:
        return None
    # Where one failure was accepted, only the new one counts.
    had_failed = bool(change.baseline_status and change.baseline_status.is_red)
    if change.kind == "status":
        if earlier.status is Status.ERROR and now.status is not Status.ERROR:
            return None
        return earlier.status.is_red and (not had_failed or fails_alike(earlier, now))
    if change.kind == "test":
        statuses = [test.status for test in earlier.tests if test.name == change.metric]
        if not statuses:
            return None
        return any(one.is_red for one in statuses) and (not had_failed or case_fails_alike(earlier, now, change.metric))
    metric = earlier.metrics.get(change.metric)
    is_like_now = earlier.status is now.status and ran_to_its_end(earlier)
    if metric is None or not (is_timed(earlier) or is_like_now or is_score(change.metric)):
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
