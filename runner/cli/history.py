"""`dlm history`: trends and change points over a results folder, and its upkeep."""

from __future__ import annotations

import argparse
from pathlib import Path

from runner.cli import values
from runner.cli.output import add_output_options, check_output, print_history
from runner.cli.requests import options_of
from runner.errors import ExitStatus, UsageError
from runner.reports.formats import ANALYSIS_FORMATS
from runner.runs.history import FILTERS, prune_runs, read_history, without_cycle_collection
from runner.specs.request import DEFAULT_RESULTS, HistoryRequest
from runner.support import outlet, progress
from runner.support.units import count_text, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    values.add_results_option(parser.add_argument)
    parser.add_argument("--reindex", action="store_true", help="read every record again")
    filters = parser.add_argument_group("filters", "Names may be glob patterns, and each option may be repeated.")
    for name in FILTERS:
        filters.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=f"only this {name}")
    filters.add_argument(
        "--label", action="append", default=[], type=values.assignment, metavar="K=V", help="only runs with this label"
    )
    filters.add_argument("--last", type=values.at_least(1), metavar="N", help="only the newest N of those runs")
    filters.add_argument("--changed", action="store_true", help="only series with a change point")
    add_output_options(parser, ANALYSIS_FORMATS)

    actions = parser.add_subparsers(dest="action", metavar="[ACTION]", title="actions")
    pruning = _add_action(actions.add_parser("prune", help="remove old runs' logs and tensors, and keep their records"))
    pruning.add_argument("--older-than", type=_age, metavar="AGE", help="only runs that are older, such as 30d or 8w")
    pruning.add_argument("--keep", type=values.at_least(0), metavar="N", help="leave the newest N runs whole")
    pruning.add_argument("--keep-failed", action="store_true", help="leave the files of failed and flaky jobs")
    pruning.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    importing = _add_action(actions.add_parser("import", help="bring in the results of madengine's perf.csv"))
    importing.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a perf.csv of madengine")


def _add_action(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.allow_abbrev = False
    parser.add_argument(
        "--results", type=Path, default=argparse.SUPPRESS, metavar="DIR", help=f"default: {DEFAULT_RESULTS}"
    )
    parser.set_defaults(parser=parser)
    return parser


def _age(text: str) -> float:
    # Elsewhere a bare number is seconds. Here 30 would be meant as days, and would prune everything.
    if not text.strip()[-1:].isalpha():
        raise argparse.ArgumentTypeError(f"'{text}' has no unit; write an age such as 30d or 8w")
    return values.duration(text)


def main(options: argparse.Namespace) -> int:
    if options.action is None:
        return _show(options)
    for name in (*FILTERS, "label", "last", "changed", "reindex", "format", "output"):
        if getattr(options, name):
            raise UsageError(f"`dlm history {options.action}` does not take --{name}")
    return _prune(options) if options.action == "prune" else _import(options)


def _show(options: argparse.Namespace) -> int:
    check_output(options)
    with without_cycle_collection():
        print_history(read_history(options_of(HistoryRequest, options)), options)
    return ExitStatus.OK


def _prune(options: argparse.Namespace) -> int:
    pruned = prune_runs(
        options.results,
        older_than_s=options.older_than,
        keep=options.keep,
        keep_failed=options.keep_failed,
        dry_run=options.dry_run,
    )
    files = count_text(sum(one.files for one in pruned), "file")
    size = size_text(sum(one.size_bytes for one in pruned))
    runs = count_text(sum(bool(one.files) for one in pruned), "run")
    outlet.show(f"{'Would remove' if options.dry_run else 'Removed'} {files} ({size}) from {runs}.")
    return ExitStatus.FAILED if any(one.problems for one in pruned) else ExitStatus.OK


def _import(options: argparse.Namespace) -> int:
    from runner.kinds.mad.perf_csv.importing import import_perf_csv

    for path in options.files:
        if runs := import_perf_csv(path, options.results):
            outlet.show(
                progress.printable(f"Imported {count_text(len(runs), 'run')} from {path} into {options.results}.")
            )
        else:
            outlet.show(progress.printable(f"{path} holds no row that is not in {options.results} already."))
    return ExitStatus.OK
