"""What `dlm run` and `dlm check` share: the options that say how jobs run, and printing the outcome."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from runner.cli import values
from runner.cli.output import add_output_options, print_run
from runner.errors import ExitStatus, Interrupted
from runner.records import Plan, Run
from runner.runs.comparing import comparisons_of
from runner.runs.gate import gate_status
from runner.specs.request import MAX_ROUNDS
from runner.support import outlet, stopping

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison


def add_running_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the jobs run").add_argument
    add("--gpus", type=values.indexes, metavar="0,2-3", help="the GPUs that may be used, as `dlm doctor` numbers them")
    add("-j", "--jobs", type=values.at_least(1), metavar="N", help="jobs at once (default: one per GPU, or 1)")
    add("--rounds", type=_rounds, metavar="N|auto", help="launches per job; `auto` goes on until timings are decided")
    add("--rounds-budget", type=values.duration, metavar="TIME", help="how long `auto` may go on (default: 30m)")
    add("--retries", type=values.at_least(0), metavar="N", help="further tries after a failure")
    add("--build-timeout", type=values.duration, metavar="TIME", help="the limit for making a release (default: 4h)")
    add(
        "--baseline",
        metavar="RUN",
        help="exit 1 on a new failure or a regression against `accepted`, each job's `latest` result, K=V or one run",
    )
    values.add_strict_option(add)
    add("--label", type=values.assignment, action="append", default=[], metavar="K=V", help="stored with the run")
    values.add_results_option(add)
    add("--dry-run", action="store_true", help="show the jobs, images, devices and commands, and run nothing")
    add("-l", "--live-output", "--live_output", "--liveOutput", action="store_true", help="stream the jobs' logs")
    add("--keep-alive", "--keep_alive", "--keepAlive", action="store_true", help="keep each container, to debug in")
    add_output_options(parser)


def finish(run: Run | None, options: argparse.Namespace) -> int:
    """Print the run, and give its exit status."""
    if run is None:
        return ExitStatus.OK
    comparisons: list[Comparison] = []
    # A signal may have come, but the rows that did finish are still to be shown.
    with stopping.deferred():
        try:
            with suppress(Interrupted):
                comparisons = comparisons_of(run)
        finally:
            print_run(run, options, comparisons)
    detached, strict = (getattr(options, name, False) for name in ("detach", "strict"))
    return gate_status(run, comparisons, detached=detached, strict=strict)


def print_dry_run(plan: Plan, options: argparse.Namespace) -> None:
    from runner.scheduling.dry_run import dry_run_lines, plan_launches

    launches = plan_launches(plan.jobs, plan.schedule, Path(options.results), on_cluster=plan.cluster is not None)
    if options.format == "json":
        outlet.show(msgspec.json.format(msgspec.json.encode({"schema": plan.schema, "jobs": launches})).decode())
    else:
        outlet.show("\n".join(dry_run_lines(plan.jobs, launches)))


def _rounds(text: str) -> int | Literal["auto"]:
    if text == "auto":
        return "auto"
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_ROUNDS):
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number from 1 to {MAX_ROUNDS} nor `auto`")
    return int(text)
