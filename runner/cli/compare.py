"""`dlm compare`: what changed between two runs, or between the releases of one."""

from __future__ import annotations

import argparse

from runner.cli import values
from runner.cli.output import add_output_options, check_output, print_comparisons
from runner.reports.formats import ANALYSIS_FORMATS
from runner.runs.comparing import compare_named
from runner.runs.gate import comparison_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", nargs="?", metavar="A", help="the baseline: a run, `accepted`, or a label as K=V")
    parser.add_argument(
        "candidate",
        nargs="?",
        metavar="B",
        help="the run to judge against it: an id, a folder, a label as K=V, or `latest`",
    )
    parser.add_argument(
        "--run",
        metavar="RUN",
        help="A and B are releases of this run (default: as in its report)",
    )
    values.add_strict_option(parser.add_argument)
    values.add_results_option(parser.add_argument)
    add_output_options(parser, ANALYSIS_FORMATS)


def main(options: argparse.Namespace) -> int:
    check_output(options)
    names = [name for name in (options.baseline, options.candidate) if name is not None]
    comparisons = compare_named(options.results, names, options.run)
    print_comparisons(comparisons, options)
    return comparison_status(comparisons, strict=getattr(options, "strict", False))
