"""Make a run's results, or some of them, the accepted ones."""

from __future__ import annotations

import getpass
import os
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.metrics import is_timed
from runner.errors import UsageError
from runner.records import Row, Run, Status
from runner.reports.changes import ChangeLine
from runner.results.acceptances import Acceptance, KnownJob, Scope, write_acceptance
from runner.results.store import read_plan
from runner.runs.baseline_choice import choose_baseline, missing_from
from runner.runs.baseline_offers import source_of
from runner.runs.comparing import baseline_for, comparisons_of
from runner.runs.finding import read_and_warn
from runner.runs.merging import read_merged
from runner.specs.baseline import ACCEPTED, Signature
from runner.specs.request import DEFAULT_RESULTS, AcceptRequest
from runner.suite.selecting import Catalogue, has_short_names
from runner.support import progress, secrets
from runner.support.units import count_text


def accept(request: AcceptRequest) -> list[Acceptance]:
    """Return what was recorded: one acceptance for each run that the results come from."""
    run = (read_merged if request.merged else read_and_warn)(Path(request.results), request.run)
    secrets.watch_environment(run.plan.secret_names)
    if run.live:
        raise UsageError(f"run {run.plan.run} is still going", "Accept it when it has ended.")
    results = _results_folder(request, run)
    if run.plan.parent:
        progress.warn(f"run {run.plan.run} is a rerun, with only some of the jobs; --merged accepts its parent's too")

    rows, retired = _chosen(run.rows, missing_from(run.plan, results), request.tags)
    if request.new:
        rows, retired = _never_accepted(rows, run, results), []
    unusable = [row for row in rows if row.status.is_unfinished or row.status is Status.ERROR]
    rows = [row for row in rows if not (row.status.is_unfinished or row.status is Status.ERROR)]
    if unusable:
        about = f"{count_text(len(unusable), 'job')} with no result, such as {unusable[0].job.title}"
        if not (rows or retired):
            raise UsageError(f"there is nothing to accept in run {run.plan.run}: {about}", "Run them again first.")
        progress.warn(f"not accepted: {about} ({unusable[0].status})")
    if failed := [row for row in rows if row.status.is_red]:
        progress.warn(f"accepting {count_text(len(failed), 'failure')}, such as {failed[0].job.title}")

    _warn_of_regressions(run, rows, results)

    acceptances = _acceptances(run, rows, retired, _signature(request))
    for acceptance in acceptances:
        write_acceptance(results, acceptance)
    return acceptances


def _warn_of_regressions(run: Run, rows: Sequence[Row], results: Path) -> None:
    jobs = {row.job.id for row in rows}
    against_accepted = replace(run, plan=replace(run.plan, chosen_baseline=baseline_for(run.plan, results, ACCEPTED)))
    changes = (one for each in comparisons_of(against_accepted)[::-1] for one in each.changes if one.fails_gate)
    if worse := [ChangeLine(one) for one in changes if one.verdict == "regressed" and one.candidate_job in jobs]:
        example = f"{worse[0].job_title}: {worse[0].subject} {worse[0].ratio}".rstrip()
        progress.warn(f"accepting {count_text(len(worse), 'regression')}, such as {example}")


def _results_folder(request: AcceptRequest, run: Run) -> Path:
    """An acceptance is kept beside its run, so that the two are copied, moved and pruned together."""
    homes = {
        Path(folder).parent.resolve() for folder in (run.folder, *(row.rerun.folder for row in run.rows if row.rerun))
    }
    results = Path(run.folder).parent if request.results == DEFAULT_RESULTS else Path(request.results)
    if homes != {results.resolve()}:
        raise UsageError(f"run {run.plan.run} is not all in {results}", "Copy its folders there first.")
    return results


def _chosen(rows: Sequence[Row], absent: list[KnownJob], tags: Sequence[str]) -> tuple[list[Row], list[KnownJob]]:
    if not tags:
        return list(rows), absent
    catalogue, short_names = Catalogue([]), has_short_names(row.job for row in rows)
    for position, job in enumerate((*(KnownJob.from_job(row.job) for row in rows), *absent)):
        catalogue.add(position, job.model, (*job.tags, job.id), short_names=short_names)
    positions: set[int] = set()
    for term, _ in catalogue.terms(tags):
        if not (matching := catalogue.matching(term)):
            raise UsageError(f"no job has all the tags of '{term}'", "a+b needs both, and a,b either.")
        positions |= matching
    if not positions:
        raise UsageError("--tags names nothing", "Is a variable unset? Without --tags, every result is accepted.")
    return (
        [row for position, row in enumerate(rows) if position in positions],
        [job for position, job in enumerate(absent, start=len(rows)) if position in positions],
    )


def _never_accepted(rows: Sequence[Row], run: Run, results: Path) -> list[Row]:
    """A job that has a result on another release is compared with that, so only one with none at all is new."""
    known = {counterpart.job for counterpart in choose_baseline(run.plan, results, ACCEPTED).counterparts}
    return [row for row in rows if row.job.id not in known and row.status.is_green]


def _acceptances(run: Run, rows: Sequence[Row], retired: list[KnownJob], signature: Signature) -> list[Acceptance]:
    by_folder: dict[str, list[KnownJob]] = {run.folder: []} if retired else {}
    for row in rows:
        folder = row.rerun.folder if row.rerun else run.folder
        by_folder.setdefault(folder, []).append(KnownJob.from_job(row.job, timed=is_timed(row)))
    return [
        Acceptance(
            replace(source_of(read_plan(Path(folder)), Path(folder)), accepted=signature),
            Scope.from_plan(run.plan),
            tuple(jobs),
            tuple(retired) if folder == run.folder else (),
        )
        for folder, jobs in by_folder.items()
    ]


def _signature(request: AcceptRequest) -> Signature:
    if request.by is not None and not request.by.strip():
        raise UsageError("--by names nobody", "Is a variable unset?")
    when = datetime.now(timezone.utc).isoformat(timespec="microseconds").replace("+00:00", "Z")
    return Signature(secrets.masked_long(request.by or _user_name()), when, secrets.masked(request.reason))


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
