"""`dlm run`: run the selected jobs, complete a run, or repeat its failures."""

from __future__ import annotations

import argparse
import os

from msgspec.structs import replace

from runner.cli import running
from runner.cli.cluster import add_cluster_options
from runner.cli.output import check_output
from runner.cli.requests import run_request
from runner.cli.selection import add_selection_options
from runner.errors import ExitStatus
from runner.kinds.registry import known_kind
from runner.reports.formats import PERF_CSV
from runner.runs.execution import execute
from runner.runs.planning import jobs_to_launch, plan_run
from runner.suite.rules import project_rules, rules_of
from runner.support import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    running.add_running_options(parser)
    again = parser.add_argument_group("after an earlier run (RUN: an id, a folder, a label as K=V, or `latest`)")
    either = again.add_mutually_exclusive_group().add_argument
    either("--resume", nargs="?", const="latest", metavar="RUN", help="launch what that run left unfinished")
    either("--rerun-failed", nargs="?", const="latest", metavar="RUN", help="a new run of the jobs that went wrong")
    either(
        "--rerun-undecided",
        nargs="?",
        const="latest",
        metavar="RUN",
        help="a new run of the jobs that leave its verdict undecided, against the same baseline",
    )
    add_cluster_options(parser)


def main(options: argparse.Namespace) -> int:
    planned = plan_run(run_request(options), options.argv)
    if planned is None:
        return ExitStatus.OK
    check_output(options)
    if options.dry_run:
        running.print_dry_run(replace(planned.plan, jobs=jobs_to_launch(planned)), options)
        return ExitStatus.OK
    run = execute(planned)
    status = running.finish(run, options)
    if not options.output and options.format != PERF_CSV:
        for rules in project_rules():
            if any(rules_of(job) is rules for job in run.plan.jobs if known_kind(job)):
                progress.say(rules.closing_hint(os.path.relpath(run.folder)))
    return status
