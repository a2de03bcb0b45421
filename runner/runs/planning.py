"""From a request to the plan of a run: a new one, a rerun of what failed, or the rest of one that was cut short."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from runner import __version__
from runner.errors import UsageError
from runner.machine.host import describe_host
from runner.records import Plan, Schedule
from runner.results.lookup import find_run
from runner.results.store import new_run_id, read_plan, read_run, timestamp
from runner.runs import reselection
from runner.runs.comparing import baseline_for
from runner.runs.finding import find_current_run
from runner.runs.given_secrets import provide_secrets, without_secrets
from runner.runs.selection import SelectedJobs, select_jobs
from runner.specs.job import ClusterSpec, Job
from runner.specs.request import RunOptions, RunRequest
from runner.suite.selecting import shared_names
from runner.support import progress, secrets
from runner.support.secret_references import revealed, watch_within

_NOT_ON_A_CLUSTER = {
    "gpus": "Slurm chooses the GPUs",
    "keep_alive": "a kept container would hold a GPU that Slurm hands out again",
    "live_output": "the logs grow in the results folder, where `tail -f` shows them",
}


@dataclass(frozen=True)
class PlannedRun:
    plan: Plan
    request: RunRequest
    """What this call asked for, with its secrets. A resumed plan holds the request that started it."""
    resumed: Path | None = None
    """The folder of the run that is to be completed. None for a new run."""


def plan_run(request: RunRequest, command: Sequence[str]) -> PlannedRun | None:
    """Plan what the request asks for, and store nothing yet. None means that a rerun has no job to run.

    `command` is kept in the plan for people to read.
    """
    provide_secrets(request.releases, None)
    watch_within({secrets.OF_OPTIONS: request})
    request = revealed(request)  # a repeat command holds the references of the run that printed it
    if request.running.resume is not None:
        return _plan_resume(request, request.running.resume)
    if request.running.rerun_failed is not None or request.running.rerun_undecided is not None:
        return _plan_rerun(request, command)
    return plan_new_run(request, command)


def plan_new_run(request: RunRequest, command: Sequence[str]) -> PlannedRun:
    if request.check:
        from runner.runs.checking import check_jobs

        selected = SelectedJobs(check_jobs(request.check, request.releases), request, request)
    else:
        selected = select_jobs(request)
    plan = new_plan(selected, command)
    cluster = chosen_cluster(selected.adjusted, selected.suite.cluster if selected.suite else None)
    return PlannedRun(replace(plan, cluster=cluster), selected.adjusted)


def jobs_to_launch(planned: PlannedRun) -> tuple[Job, ...]:
    if planned.resumed is None:
        return planned.plan.jobs
    return tuple(row.job for row in read_run(planned.resumed).rows if row.status.is_unfinished)


def _plan_rerun(request: RunRequest, command: Sequence[str]) -> PlannedRun | None:
    from runner.runs import reruns

    repeat = reruns.what_to_repeat(request.running)
    if repeat is None:
        return None
    earlier = repeat.run.plan
    selected = reselection.select_failed(earlier, repeat.jobs, request)
    configured = revealed(earlier.cluster) if earlier.cluster and request.cluster.cluster else None
    configured = configured or (selected.suite.cluster if selected.suite else None)
    plan = replace(
        _plan_without_baseline(selected, command, repeat.schedule),
        earlier_commands=(*earlier.earlier_commands, earlier.command),
        cluster=chosen_cluster(selected.adjusted, configured),
    )
    return PlannedRun(_with_baseline(reruns.as_rerun(plan, repeat), selected.adjusted.running), selected.adjusted)


def _plan_resume(request: RunRequest, name: str) -> PlannedRun:
    folder = find_current_run(Path(request.running.results), name)
    stored = read_plan(folder)
    if request.running.rounds not in (None, stored.schedule.rounds):
        raise UsageError(f"run {stored.run} was planned with --rounds {stored.schedule.rounds}", "Leave it out.")
    reselection.warn_of_ignored_options(stored, request)
    reselection.recover_secrets(stored, request)
    stored = replace(stored, jobs=revealed(stored.jobs), cluster=revealed(stored.cluster))

    if stored.cluster and not request.cluster.cluster:
        request = replace(request, cluster=replace(request.cluster, cluster=stored.cluster.name))
    plan = replace(
        stored,
        schedule=schedule_with(request.running, stored.schedule),
        cluster=chosen_cluster(request, stored.cluster),
    )
    return PlannedRun(_with_baseline(plan, request.running), request, resumed=folder)


def new_plan(selected: SelectedJobs, command: Sequence[str]) -> Plan:
    return _with_baseline(_plan_without_baseline(selected, command, Schedule()), selected.adjusted.running)


def _plan_without_baseline(selected: SelectedJobs, command: Sequence[str], defaults: Schedule) -> Plan:
    jobs, request, suite = selected.jobs, selected.adjusted, selected.suite
    schedule = schedule_with(request.running, replace(defaults, seed=int.from_bytes(os.urandom(4), "big")))
    if request.running.rounds == "auto" and len({job.release.name for job in jobs}) < 2:
        raise UsageError("--rounds auto decides between releases, and this run has one", "Add one, or give a number.")
    for name in {name for job in jobs for name in job.secrets if secrets.is_known(name)}:
        secrets.value_of(name)  # from here on it is masked

    return Plan(
        run=new_run_id(),
        started=timestamp(),
        jobs=tuple(jobs),
        schedule=schedule,
        command=tuple(progress.printable(secrets.masked(word)) for word in command),
        folder=progress.printable(os.getcwd()),
        suite=str(suite.path) if suite else None,
        toggles=suite.toggles if suite else {},
        releases=dict(suite.releases) if suite else {},
        labels={secrets.masked_long(name): secrets.masked(value) for name, value in request.running.label},
        default_tags=tuple(suite.default_tags) if suite else (),
        host=describe_host(),
        dlm_version=__version__,
        # A rerun reads the project's files again, so what they added must not count as asked for.
        request=without_secrets(selected.request),
        notes_exports=True,
        secret_names=selected.secret_names,
        shared_names=shared_names(suite.entries, {job.model for job in jobs}) if suite else (),
    )


def schedule_with(options: RunOptions, defaults: Schedule) -> Schedule:
    """The defaults, with the options that were given in their place."""
    given = {
        "rounds": options.rounds,
        "rounds_budget_s": options.rounds_budget,
        "retries": options.retries,
        "parallel": options.jobs,
        "gpu_indexes": options.gpus,
        "build_timeout_s": options.build_timeout,
    }
    return replace(defaults, **{name: value for name, value in given.items() if value is not None})


def chosen_cluster(request: RunRequest, configured: ClusterSpec | None) -> ClusterSpec | None:
    """The suite's or the stored settings, with the request's on top. None is for a run on this machine."""
    options = request.cluster
    if not options.cluster:
        for name, value in asdict(options).items():
            if value and name != "registry":
                raise UsageError(f"--{name} is for a run on a cluster", "Add --cluster slurm.")
        return None

    for name, why in _NOT_ON_A_CLUSTER.items():
        if getattr(request.running, name):
            raise UsageError(f"--{name.replace('_', '-')} does not go with --cluster: {why}", "Leave it out.")
    if options.detach and request.running.baseline:
        raise UsageError("a detached run has no results to gate yet", "Use `dlm compare` when it has ended.")

    configured = configured or ClusterSpec()
    return ClusterSpec(
        name=options.cluster,
        partition=options.partition or configured.partition,
        constraint=options.constraint or configured.constraint,
        account=options.account or configured.account,
        options=(*configured.options, *options.sbatch),
        registry=options.registry or configured.registry,
    )


def _with_baseline(plan: Plan, options: RunOptions) -> Plan:
    if options.baseline == "":
        if options.strict:
            raise UsageError("--baseline names nothing", "Is a variable unset?")
        progress.warn("--baseline names nothing, so nothing will be compared")
    if not options.baseline:
        return plan
    from runner.runs.baseline_choice import is_choice

    results = Path(options.results)
    if not is_choice(results, options.baseline):
        folder = find_run(results, options.baseline).absolute()
        read_plan(folder)  # one that cannot be read is refused before hours of work
        return replace(plan, baseline=str(folder), chosen_baseline=None)

    baseline = baseline_for(plan, results, options.baseline)
    for problem in baseline.problems:
        progress.warn(f"ignored: {problem}")
    if not baseline.sources:
        progress.warn(
            f"--baseline {options.baseline} finds no result of these jobs in {results}, so nothing will be compared"
        )
    return replace(plan, baseline=baseline.sources[0].folder if baseline.sources else None, chosen_baseline=baseline)
