"""`dlm history`: trends and change points over a results folder, and its upkeep."""

from __future__ import annotations

import argparse
import gc
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.summaries import SUMMARY_FORMAT, JobKey, RunSummary, in_order, moment, summarize, unpack_layout
from runner.cli import values
from runner.cli.output import ANALYSIS_FORMATS, add_output_options, check_output, print_history
from runner.errors import ExitStatus, UsageError, suggest
from runner.results.index import Index
from runner.results.prune import prune
from runner.results.store import read_plan, read_run, run_folders
from runner.support import progress
from runner.support.units import count_text, size_text

_FILTERS = ("model", "release", "metric", "machine")
_MAX_PROBLEMS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    values.add_results_option(parser.add_argument)
    parser.add_argument("--reindex", action="store_true", help="read every record again")
    filters = parser.add_argument_group("filters", "Names may be glob patterns, and each option may be repeated.")
    for name in _FILTERS:
        filters.add_argument(f"--{name}", action="append", default=[], metavar="NAME", help=f"only this {name}")
    filters.add_argument(
        "--label", action="append", default=[], type=values.assignment, metavar="K=V", help="only runs with this label"
    )
    filters.add_argument("--last", type=values.at_least(1), metavar="N", help="only the newest N of those runs")
    filters.add_argument("--changed", action="store_true", help="only series with a change point")
    add_output_options(parser, ANALYSIS_FORMATS)

    actions = parser.add_subparsers(dest="action", metavar="[ACTION]", title="actions")
    pruning = _add_action(actions.add_parser("prune", help="remove old runs' logs and tensors, and keep their records"))
    pruning.add_argument("--older-than", type=_age, metavar="AGE", help="such as 30d or 8w")
    pruning.add_argument("--keep", type=values.at_least(0), metavar="N", help="leave the newest N runs whole")
    pruning.add_argument("--keep-failed", action="store_true", help="leave the files of failed and flaky jobs")
    pruning.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")
    importing = _add_action(actions.add_parser("import", help="bring in the results of madengine's perf.csv"))
    importing.add_argument("files", nargs="+", type=Path, metavar="FILE")


def _add_action(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.allow_abbrev = False
    parser.add_argument("--results", type=Path, default=argparse.SUPPRESS, metavar="DIR", help="default: dlm-results")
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
    for name in (*_FILTERS, "label", "last", "changed", "reindex", "format", "output"):
        if getattr(options, name):
            raise UsageError(f"`dlm history {options.action}` does not take --{name}")
    return _prune(options) if options.action == "prune" else _import(options)


def _show(options: argparse.Namespace) -> int:
    from runner.analysis.trends import trends

    check_output(options)
    # A year makes millions of objects and no cycle. Searching them for cycles would take a third of the time.
    gc.disable()
    folders = _run_folders(options.results)
    index = Index(options.results, summarize, RunSummary, SUMMARY_FORMAT)
    summaries = in_order(index.digests(folders, afresh=options.reindex))
    index.keep_only(folders)
    _report([*index.problems, *(problem for summary in summaries for problem in summary.problems)])
    if not summaries:
        raise UsageError(f"no run in {options.results} can be read")
    summaries = _labelled(summaries, options.label)[-(options.last or 0) :]
    _check_filters(summaries, options)

    @cache
    def passes(kind: str, name: str) -> bool:
        patterns = getattr(options, kind)
        return not patterns or any(_matches(kind, name, pattern) for pattern in patterns)

    series = trends(summaries, lambda job, metric: all(passes(*fact) for fact in _facts(job, metric)))
    if not series and any(getattr(options, kind) for kind in _FILTERS):
        raise UsageError("no series passes all of these filters together", "Leave one out.")
    if options.metric:  # What was asked for by name is shown even where it did not change.
        series = [replace(one, headline=True) for one in series]
    print_history([one for one in series if one.changes or not options.changed], options)
    return ExitStatus.OK


def _run_folders(results: Path) -> list[Path]:
    if not (folders := run_folders(results)):
        raise UsageError(f"{results} holds no run", "Start one with `dlm run`, or give --results DIR.")
    return folders


def _report(problems: Sequence[str]) -> None:
    for problem in problems[:_MAX_PROBLEMS_SHOWN]:
        progress.warn(f"passed over: {problem}")
    if more := len(problems[_MAX_PROBLEMS_SHOWN:]):
        progress.warn(f"passed over: {count_text(more, 'more file')}")


def _labelled(summaries: list[RunSummary], labels: Sequence[tuple[str, str]]) -> list[RunSummary]:
    """The runs that have each of these labels, with any of the values given for it."""
    for name in dict(labels):
        patterns = [pattern for other, pattern in labels if other == name]
        known = {f"{key}={value}" for summary in summaries for key, value in summary.info.labels.items()}
        summaries = [
            summary
            for summary in summaries
            if name in summary.info.labels
            and any(_matches("label", summary.info.labels[name], pattern) for pattern in patterns)
        ]
        if not summaries:
            label = f"{name}={patterns[0]}"
            raise UsageError(
                f"no run has the label {label}", suggest(label, known) or "Set one with `dlm run --label`."
            )
    return summaries


def _check_filters(summaries: Sequence[RunSummary], options: argparse.Namespace) -> None:
    if not (given := [(kind, pattern) for kind in _FILTERS for pattern in getattr(options, kind)]):
        return
    layouts = map(unpack_layout, {packed for summary in summaries for packed in summary.layouts})
    facts = {fact for layout in layouts for metric in layout.metrics for fact in _facts(layout.key, metric.name)}
    for kind, pattern in given:
        known = [name for other, name in facts if other == kind]
        for part in [pattern] if pattern in known else pattern.split(","):
            if not any(_matches(kind, name, part) for name in known):
                raise UsageError(f"the history has no {kind} '{part}'", suggest(part, known))


def _facts(job: JobKey, metric: str) -> Iterable[tuple[str, str]]:
    return zip(_FILTERS, (job.model, job.release, metric, job.machine), strict=True)


def _matches(kind: str, name: str, pattern: str) -> bool:
    names = (name, name.removeprefix("rocm-")) if kind == "release" else (name,)
    return name == pattern or any(fnmatchcase(one, part.strip()) for one in names for part in pattern.split(","))


def _prune(options: argparse.Namespace) -> int:
    if options.older_than is None and options.keep is None:
        raise UsageError("it is not said which runs to prune", "Give --older-than 30d, --keep 10, or both.")
    started: dict[Path, float] = {}
    unread = []
    for folder in _run_folders(options.results):
        try:
            started[folder] = moment(read_plan(folder).started)
        except UsageError as error:
            unread.append(str(error))
    _report(unread)
    newest_first = sorted(started, key=lambda folder: (started[folder], folder.name), reverse=True)
    cutoff = time.time() - (options.older_than or 0)
    runs = map(read_run, (folder for folder in newest_first[options.keep or 0 :] if started[folder] <= cutoff))
    pruned = [prune(run, keep_failed=options.keep_failed, dry_run=options.dry_run) for run in runs if not run.live]
    problems = [problem for one in pruned for problem in one.problems]
    _report(problems)
    files, size = sum(one.files for one in pruned), size_text(sum(one.size_bytes for one in pruned))
    touched = count_text(sum(bool(one.files) for one in pruned), "run")
    print(f"{'Would remove' if options.dry_run else 'Removed'} {count_text(files, 'file')} ({size}) from {touched}.")
    return ExitStatus.FAILED if problems else ExitStatus.OK


def _import(options: argparse.Namespace) -> int:
    from runner.kinds.mad.perf_csv.importing import import_perf_csv

    for path in options.files:
        if runs := import_perf_csv(path, options.results):
            print(progress.printable(f"Imported {count_text(len(runs), 'run')} from {path} into {options.results}."))
        else:
            print(progress.printable(f"{path} holds no row that is not in {options.results} already."))
    return ExitStatus.OK
