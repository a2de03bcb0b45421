"""Which jobs a rerun repeats, and what it keeps of its parent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.changes import Comparison
from runner.errors import UsageError
from runner.records import Plan, Run, Schedule, Status
from runner.reports.settling import decided_models, model_of, rounds_to_settle
from runner.results.store import read_run
from runner.runs.comparing import compare_named, comparisons_of
from runner.runs.finding import find_current_run
from runner.runs.merging import read_merged
from runner.specs.baseline import job_name
from runner.specs.job import Job
from runner.specs.release import Release
from runner.specs.request import RunOptions
from runner.support import progress


@dataclass(frozen=True)
class Repeat:
    run: Run
    jobs: list[Job]
    schedule: Schedule
    """What the rerun gets where its own options say nothing."""
    keeps_baseline: bool = False


def what_to_repeat(options: RunOptions) -> Repeat | None:
    """Read the run that `rerun_failed` or `rerun_undecided` names. It is None where there is nothing to run again."""
    results = Path(options.results)
    if options.rerun_undecided is None:
        run = read_run(find_current_run(results, options.rerun_failed or ""))
    else:
        run = read_merged(results, options.rerun_undecided)
    if run.live:
        raise UsageError(f"run {run.plan.run} is still going", "See how far it is with `dlm report`.")
    schedule = Schedule(rounds=run.plan.schedule.rounds, rounds_budget_s=run.plan.schedule.rounds_budget_s)

    if options.rerun_undecided is None:
        if jobs := [row.job for row in run.rows if row.status.is_red or row.status.is_unfinished]:
            return Repeat(run, jobs, schedule)
        progress.say(f"no job of run {run.plan.run} went wrong, so there is nothing to run again")
        return None

    comparisons = comparisons_of(run)
    if options.baseline:
        comparisons += compare_named(results, [options.baseline, run.folder], None)
    if jobs := _undecided_jobs(run, comparisons):
        rounds = rounds_to_settle(comparisons, schedule.rounds) or schedule.rounds
        return Repeat(run, jobs, replace(schedule, rounds=rounds), keeps_baseline=True)
    progress.say(f"no job of run {run.plan.run} is undecided, so there is nothing to run again")
    return None


def as_rerun(plan: Plan, repeat: Repeat) -> Plan:
    parent = repeat.run.plan
    plan = replace(
        plan,
        parent=repeat.run.folder,
        labels=parent.labels | plan.labels,
        release_order=parent.release_order or repeat.run.release_names,
    )
    if not repeat.keeps_baseline:
        return plan
    return replace(plan, baseline=parent.baseline, chosen_baseline=parent.chosen_baseline)


def _undecided_jobs(run: Run, comparisons: Sequence[Comparison]) -> list[Job]:
    """Return the jobs that leave the run undecided. Where releases are compared, all of a model's take turns again.

    A model that has regressed is left out, since a luckier launch must not replace that result.
    """
    decided = decided_models(comparisons)
    wanted: dict[str, Job] = {}
    by_model: dict[tuple[str, str], list[Job]] = {}
    for row in run.rows:
        model = job_name(row.job.model, row.job.variant, "")[:2]
        by_model.setdefault(model, []).append(row.job)
        if row.status.is_unfinished or (row.status is Status.INCONCLUSIVE and model not in decided):
            wanted[row.job.id] = row.job
    for change in (change for comparison in comparisons for change in comparison.changes):
        if change.open in (None, "uncompared") or model_of(change) in decided:
            continue
        for job in by_model.get(model_of(change), []):
            wanted[job.id] = job
        if change.candidate_job is None and run.plan.suite and change.baseline_job:
            # Only its name counts: it is selected from the suite, where it may be back by now.
            absent = replace(
                run.rows[0].job, model=change.model, variant=change.variant, release=Release(change.release)
            )
            wanted.setdefault(change.baseline_job, absent)
    return list(wanted.values())
