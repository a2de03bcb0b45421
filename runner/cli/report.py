"""`dlm report`: print a stored run."""

from __future__ import annotations

import argparse

from runner.cli import values
from runner.cli.output import add_output_options, check_output, print_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="latest", metavar="RUN", help="an id, a folder or latest (default)")
    values.add_results_option(parser.add_argument)
    add_output_options(parser)


def main(options: argparse.Namespace) -> int:
    from runner.cli.cluster import find_current_run
    from runner.cli.compare import comparisons_of
    from runner.results.store import read_run
    from runner.runs.gate import gate_status

    check_output(options)
    run = read_run(find_current_run(options.results, options.run))
    comparisons = comparisons_of(run)
    print_run(run, options, comparisons)
    return gate_status(run, comparisons)
