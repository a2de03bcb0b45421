"""`dlm explain`: find the cause of a run's failing jobs by experiment."""

from __future__ import annotations

import argparse
from pathlib import Path

from runner.cli import values
from runner.cli.output import add_output_options, check_output, deliver
from runner.cli.requests import options_of
from runner.errors import ExitStatus
from runner.runs.finding import read_and_warn
from runner.runs.merging import read_merged
from runner.specs.request import DEFAULT_BUDGET_S, ExplainRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a model's name or pattern, or a job's id (default: all that failed)")
    add("--run", default="latest", metavar="RUN", help="an id, a folder, a label as K=V, or latest (default)")
    add("--merged", action="store_true", help="that run with its reruns laid over it")
    values.add_results_option(add)
    add(
        "--releases",
        action="extend",
        nargs="+",
        default=[],
        metavar="A,B,C",
        help="releases to bisect, oldest first (default: those of the run)",
    )
    add(
        "--budget",
        type=values.duration,
        default=DEFAULT_BUDGET_S,
        metavar="TIME",
        help="the time for the whole command, builds included (default: 30m; 0 is no limit)",
    )
    add("--gpus", type=values.indexes, metavar="0,2-3", help="which GPUs may be used (default: as in the run)")
    add("--secret", action="append", default=[], metavar="NAME[=VALUE]", help="a secret that the jobs need again")
    add("--reproducers", type=Path, metavar="DIR", help="where each job's folder goes (default: RUN/explain)")
    add_output_options(parser, ("table", "json", "markdown"))


def main(options: argparse.Namespace) -> int:
    from runner.explain.rendering import render
    from runner.runs.explaining import explain_run

    check_output(options)
    read = read_merged if getattr(options, "merged", False) else read_and_warn
    run = read(options.results, options.run)
    explained = explain_run(run, options_of(ExplainRequest, options))
    deliver(options, lambda format_name: render(format_name, run.plan.run, explained.explanations))
    return ExitStatus.OK if explained.could_run else ExitStatus.MACHINE
