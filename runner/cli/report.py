"""`dlm report`: print a stored run."""

from __future__ import annotations

import argparse

from runner.cli import values
from runner.cli.output import add_output_options, check_output, print_run
from runner.results.store import read_run
from runner.runs.comparing import comparisons_of
from runner.runs.finding import find_current_run
from runner.runs.gate import gate_status
from runner.runs.merging import read_merged


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", nargs="?", default="latest", metavar="RUN", help="an id, a folder, a label as K=V, or latest (default)")
    add("--merged", action="store_true", help="the first run that RUN leads back to, with all its reruns laid over it")
    values.add_strict_option(add)
    values.add_results_option(add)
    add_output_options(parser)


def main(options: argparse.Namespace) -> int:
    check_output(options)
    if getattr(options, "merged", False):
        run = read_merged(options.results, options.run)
    else:
        run = read_run(find_current_run(options.results, options.run))
    comparisons = comparisons_of(run)
    print_run(run, options, comparisons)
    return gate_status(run, comparisons, strict=getattr(options, "strict", False))
