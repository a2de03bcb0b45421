"""Carry out a plan, on this machine or on a cluster."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from runner.errors import DlmError, Interrupted, UsageError
from runner.records import Plan, Run
from runner.results.rows import planned_rounds
from runner.results.store import RunFolder, read_run
from runner.runs.planning import PlannedRun
from runner.scheduling.gpu_pool import needs_gpus
from runner.scheduling.launcher import Launcher, check_usage
from runner.scheduling.scheduler import Scheduler
from runner.specs.job import Job
from runner.specs.request import RunRequest
from runner.support import progress, stopping
from runner.support.secret_references import revealed
from runner.support.units import count_text


def execute(planned: PlannedRun) -> Run:
    """Launch what the plan lacks, and return the run as it then stands."""
    plan, request = planned.plan, planned.request
    if planned.resumed is None:
        return execute_plan(plan, request, partial(RunFolder.create, Path(request.running.results), plan))
    run = execute_plan(plan, request, partial(RunFolder.reopen, planned.resumed))
    # The stored plan never changes, but this call may name another baseline.
    return replace(run, plan=replace(run.plan, baseline=plan.baseline, chosen_baseline=plan.chosen_baseline))


def execute_plan(plan: Plan, request: RunRequest, open_folder: Callable[[], AbstractContextManager[RunFolder]]) -> Run:
    """Launch what the plan lacks. The folder is opened only once the request is known to be possible.

    Whatever cuts the run short, the rows that have finished are kept and returned.
    """
    options = request.running
    with Launcher(
        plan.schedule,
        run_id=plan.run,
        live_output=options.live_output,
        keep_alive=options.keep_alive,
        registry=_registry_of(plan, request),
    ) as launcher:
        launch_jobs = _checked_way_to_launch(plan, launcher, detach=request.cluster.detach)
        with open_folder() as folder:
            folder.plan = replace(folder.plan, jobs=plan.jobs)  # the stored jobs lack their secrets
            try:
                progress.say(f"run {plan.run}: {count_text(len(plan.jobs), 'job')}")
                with progress.live_display():
                    launch_jobs(folder)
            except Interrupted:
                folder.cause_of_end = f"dlm got {signal.Signals(stopping.received_signal() or signal.SIGINT).name}"
            except (DlmError, OSError) as error:
                cause = error.cause if isinstance(error, DlmError) else f"storing results failed ({error.strerror})"
                folder.cause_of_end = progress.printable(cause)
                progress.say(f"dlm: error: {cause}. Fix that, and `dlm run --resume {folder.path}` completes the run.")
    with stopping.deferred():
        return read_run(folder.path)


def _registry_of(plan: Plan, request: RunRequest) -> str | None:
    if plan.cluster:
        return plan.cluster.registry
    return request.cluster.registry or revealed((plan.request or request).cluster.registry)


def _checked_way_to_launch(plan: Plan, launcher: Launcher, *, detach: bool) -> Callable[[RunFolder], None]:
    """Raises `UsageError` or `MachineError` where the jobs cannot be run as asked."""
    if plan.cluster:
        from runner.clusters.registry import open_cluster

        check_usage(plan.jobs)
        cluster = open_cluster(plan.cluster)
        return lambda folder: cluster.run(folder, launcher, detach=detach)

    launcher.check(plan.jobs)
    if launcher.keep_alive:
        _check_keep_alive(launcher, plan.jobs)
    return lambda folder: Scheduler(folder, launcher, plan.jobs).run()


def _check_keep_alive(launcher: Launcher, jobs: Sequence[Job]) -> None:
    kept = [job for job in jobs if job.in_container and not launcher.pool.reason_to_skip(job)]
    if not kept:
        raise UsageError("--keep-alive keeps containers, and these jobs run in none", "Add --executor docker.")
    if any(job.executor == "apptainer" for job in kept):
        remedy = "Look into the image with `apptainer shell`."
        raise UsageError("--keep-alive cannot keep an Apptainer container, which ends with its job", remedy)
    kept = [job for job in kept if needs_gpus(job) and not launcher.pool.shortage(job)]
    schedule = launcher.schedule
    wanted = sum(map(launcher.pool.count_for, kept))
    repeats = schedule.retries or schedule.rounds == "auto" or planned_rounds(schedule) > 1
    # Any job may take a GPU that a choosier one needs, so all must fit on those of the choosiest.
    if wanted and (repeats or wanted > min(len(launcher.pool.usable_by(job)) for job in kept)):
        cause = "a kept container holds its GPU, so with --keep-alive the later launches would wait for ever"
        raise UsageError(cause, "Select no more jobs than there are GPUs, with one round and no retries.")
