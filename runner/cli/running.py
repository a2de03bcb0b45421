"""What `dlm run` and `dlm check` share: the options that say how jobs run, and seeing a run through."""

from __future__ import annotations

import argparse
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from runner import __version__
from runner.cli import values
from runner.cli.output import add_output_options, check_output, print_run
from runner.errors import DlmError, ExitStatus, Interrupted, UsageError
from runner.machine.host import describe_host
from runner.records import Plan, Run, Schedule
from runner.results.rows import planned_rounds
from runner.results.store import RunFolder, find_run, new_run_id, read_plan, read_run, timestamp
from runner.runs.gate import gate_status
from runner.scheduling.gpu_pool import needs_gpus
from runner.scheduling.launcher import Launcher, check_usage
from runner.scheduling.scheduler import Scheduler
from runner.specs.job import ClusterSpec, Job
from runner.support import progress, secrets, stopping
from runner.support.units import count_text

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison
    from runner.suite.contents import Suite

MAX_ROUNDS = 1000


def add_running_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the jobs run").add_argument
    add("--gpus", type=values.indexes, metavar="0,2-3", help="the GPUs that may be used, as `dlm doctor` numbers them")
    add("-j", "--jobs", type=values.at_least(1), metavar="N", help="jobs at once (default: one per GPU, or 1)")
    add("--rounds", type=_rounds, metavar="N|auto", help="launches per job; `auto` goes on until timings are decided")
    add("--rounds-budget", type=values.duration, metavar="TIME", help="how long `auto` may go on (default: 30m)")
    add("--retries", type=values.at_least(0), metavar="N", help="further tries after a failure")
    add("--build-timeout", type=values.duration, metavar="TIME", help="the limit for making a release (default: 4h)")
    add("--baseline", metavar="RUN", help="exit 1 on a new failure or a regression since that run")
    add("--label", type=values.assignment, action="append", default=[], metavar="K=V", help="stored with the run")
    values.add_results_option(add)
    add("--dry-run", action="store_true", help="show the jobs, images, devices and commands, and run nothing")
    add("-l", "--live-output", "--live_output", "--liveOutput", action="store_true", help="stream the jobs' logs")
    add("--keep-alive", "--keep_alive", "--keepAlive", action="store_true", help="keep each container, to debug in")
    add_output_options(parser)


def run_jobs(jobs: Sequence[Job], options: argparse.Namespace, suite: Suite | None = None) -> Run | None:
    """Run the jobs on this machine. After a dry run there is nothing to return."""
    plan = plan_of(jobs, options, suite)
    if options.dry_run:
        print_rehearsal(plan, options)
        return None
    return see_through(plan, options, lambda: RunFolder.create(options.results, plan))


def plan_of(jobs: Sequence[Job], options: argparse.Namespace, suite: Suite | None = None) -> Plan:
    check_output(options)
    schedule = schedule_of(options, Schedule(seed=int.from_bytes(os.urandom(4), "big")))
    if schedule.rounds == "auto" and len({job.release.name for job in jobs}) < 2:
        raise UsageError("--rounds auto decides between releases, and this run has one", "Add one, or give a number.")
    baseline = find_run(options.results, options.baseline).absolute() if options.baseline else None
    if baseline:
        read_plan(baseline)
    for name in {name for job in jobs for name in job.secrets if secrets.is_known(name)}:
        secrets.value_of(name)  # from here on it is masked
    return Plan(
        run=new_run_id(),
        started=timestamp(),
        jobs=tuple(jobs),
        schedule=schedule,
        command=tuple(progress.printable(secrets.masked(word)) for word in options.argv),
        folder=progress.printable(os.getcwd()),
        suite=str(suite.path) if suite else None,
        toggles=suite.toggles if suite else {},
        releases=dict(suite.releases) if suite else {},
        labels={name: secrets.masked(value) for name, value in options.label},
        baseline=str(baseline) if baseline else None,
        host=describe_host(),
        dlm_version=__version__,
    )


def schedule_of(options: argparse.Namespace, defaults: Schedule) -> Schedule:
    given = {
        "rounds": options.rounds,
        "rounds_budget_s": options.rounds_budget,
        "retries": options.retries,
        "parallel": options.jobs,
        "gpu_indexes": options.gpus,
        "build_timeout_s": options.build_timeout,
    }
    return msgspec.structs.replace(defaults, **{name: value for name, value in given.items() if value is not None})


def see_through(plan: Plan, options: argparse.Namespace, own: Callable[[], AbstractContextManager[RunFolder]]) -> Run:
    """Carry out what the plan lacks, in the folder that `own` opens once the request is known to be possible.

    Whatever cuts the run short, the rows that have finished are kept and returned.
    """
    with Launcher(
        plan.schedule, run_id=plan.run, live_output=options.live_output, keep_alive=options.keep_alive
    ) as launcher:
        carry_out = (
            _on_cluster(plan.cluster, plan, launcher, options) if plan.cluster else _on_this_machine(plan, launcher)
        )
        with own() as folder:
            try:
                progress.say(f"run {plan.run}: {count_text(len(plan.jobs), 'job')}")
                with progress.live_display():
                    carry_out(folder)
            except Interrupted:
                folder.cause_of_end = f"dlm got {signal.Signals(stopping.received_signal() or signal.SIGINT).name}"
            except (DlmError, OSError) as error:
                cause = error.cause if isinstance(error, DlmError) else f"storing results failed ({error.strerror})"
                folder.cause_of_end = progress.printable(cause)
                progress.say(f"dlm: error: {cause}. Mend that, and `dlm run --resume {folder.path}` completes the run.")
    with stopping.deferred():
        return read_run(folder.path)


def _on_this_machine(plan: Plan, launcher: Launcher) -> Callable[[RunFolder], None]:
    launcher.check(plan.jobs)
    if launcher.keep_alive:
        _check_keep_alive(launcher, plan.jobs)
    return lambda folder: Scheduler(folder, launcher, plan.jobs).run()


def _on_cluster(
    cluster: ClusterSpec, plan: Plan, launcher: Launcher, options: argparse.Namespace
) -> Callable[[RunFolder], None]:
    from runner.clusters.slurm.commands import read_limits
    from runner.clusters.slurm.submitter import run_on_slurm

    check_usage(plan.jobs)
    limits = read_limits(cluster)
    return lambda folder: run_on_slurm(folder, launcher, cluster, limits, detach=options.detach)


def _check_keep_alive(launcher: Launcher, jobs: Sequence[Job]) -> None:
    kept = [job for job in jobs if job.in_container and not launcher.pool.reason_to_skip(job)]
    if not kept:
        raise UsageError("--keep-alive keeps containers, and these jobs run in none", "Add --executor docker.")
    kept = [job for job in kept if needs_gpus(job) and not launcher.pool.shortage(job)]
    schedule = launcher.schedule
    wanted = sum(map(launcher.pool.count_for, kept))
    repeats = schedule.retries or schedule.rounds == "auto" or planned_rounds(schedule) > 1
    # Any job may take a GPU that a choosier one needs, so all must fit on those of the choosiest.
    if wanted and (repeats or wanted > min(len(launcher.pool.usable_by(job)) for job in kept)):
        cause = "a kept container holds its GPU, so with --keep-alive the later launches would wait for ever"
        raise UsageError(cause, "Select no more jobs than there are GPUs, with one round and no retries.")


def finish(run: Run | None, options: argparse.Namespace) -> int:
    """Print the run, and give its exit status."""
    if run is None:
        return ExitStatus.OK
    comparisons: list[Comparison] = []
    # A signal may have come, but the rows that did finish are still to be shown.
    with stopping.deferred():
        try:
            if run.plan.baseline or len({job.release.name for job in run.plan.jobs}) > 1:
                from runner.cli.compare import comparisons_of

                with suppress(Interrupted):
                    comparisons = comparisons_of(run)
        finally:
            print_run(run, options, comparisons)
    return gate_status(run, comparisons)


def print_rehearsal(plan: Plan, options: argparse.Namespace) -> None:
    from runner.scheduling.dry_run import dry_run_lines, plan_launches

    rehearsals = plan_launches(plan.jobs, plan.schedule, Path(options.results))
    if options.format == "json":
        print(msgspec.json.format(msgspec.json.encode({"schema": plan.schema, "jobs": rehearsals})).decode())
    else:
        print(*dry_run_lines(plan.jobs, rehearsals), sep="\n")


def _rounds(text: str) -> int | Literal["auto"]:
    if text == "auto":
        return "auto"
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_ROUNDS):
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number from 1 to {MAX_ROUNDS} nor `auto`")
    return int(text)
