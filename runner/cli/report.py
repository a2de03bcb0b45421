"""`dlm report`: print a stored run."""

from __future__ import annotations

import argparse

from runner.cli import values
from runner.cli.output import add_output_options, check_output, print_run
from runner.results.store import read_run
from runner.runs.comparing import comparisons_of
from runner.runs.finding import find_current_run
from runner.runs.gate import gate_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="latest", metavar="RUN", help="an id, a folder or latest (default)")
    values.add_results_option(parser.add_argument)
    add_output_options(parser)


def main(options: argparse.Namespace) -> int:
    check_output(options)
    run = read_run(find_current_run(options.results, options.run))
    comparisons = comparisons_of(run)
    print_run(run, options, comparisons)
    return gate_status(run, comparisons)
