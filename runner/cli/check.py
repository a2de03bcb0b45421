"""`dlm check`: the accuracy and latency of model files, with no suite."""

from __future__ import annotations

import argparse

from runner.cli import running
from runner.cli.check_options import add_check_options, check_options_of
from runner.cli.output import check_output
from runner.cli.requests import options_of
from runner.cli.selection import add_release_options
from runner.errors import ExitStatus
from runner.runs.execution import execute
from runner.runs.planning import plan_new_run
from runner.specs.request import ReleaseOptions, RunOptions, RunRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_check_options(parser)
    add_release_options(parser)
    running.add_running_options(parser)


def main(options: argparse.Namespace) -> int:
    planned = plan_new_run(check_request(options), options.argv)
    check_output(options)
    if options.dry_run:
        running.print_dry_run(planned.plan, options)
        return ExitStatus.OK

    run = execute(planned)
    if options.verbose or options.show_test_data:
        from runner.kinds.model.option_values import show_values

        show_values(run, everything=options.show_test_data)
    return running.finish(run, options)


def check_request(options: argparse.Namespace) -> RunRequest:
    return RunRequest(
        releases=options_of(ReleaseOptions, options),
        running=options_of(RunOptions, options),
        check=check_options_of(options),
    )
