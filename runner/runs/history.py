"""The series that a results folder holds, and the pruning of its old runs."""

from __future__ import annotations

import gc
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.series import Series
from runner.analysis.summaries import SUMMARY_FORMAT, JobKey, RunSummary, in_order, moment, summarize, unpack_layout
from runner.errors import UsageError, suggest
from runner.results.acceptances import read_acceptances, results_in_force
from runner.results.index import Index
from runner.results.prune import Pruned, prune
from runner.results.store import read_plan, read_run, run_folders
from runner.specs.request import HistoryRequest
from runner.support import progress
from runner.support.units import count_text

FILTERS = ("model", "release", "metric", "machine")
_MAX_PROBLEMS_SHOWN = 20


def read_history(request: HistoryRequest) -> list[Series]:
    """The series that pass the request's filters, each with its change points."""
    from runner.analysis.trends import trends

    @cache
    def passes(kind: str, name: str) -> bool:
        patterns = getattr(request, kind)
        return not patterns or any(_matches(kind, name, pattern) for pattern in patterns)

    with without_cycle_collection():
        summaries = _labelled(_summaries(Path(request.results), afresh=request.reindex), request.label)
        if request.last:
            summaries = summaries[-request.last :]
        _check_filters(summaries, request)
        series = trends(summaries, lambda job, metric: all(passes(*fact) for fact in _facts(job, metric)))

    if not series and any(getattr(request, kind) for kind in FILTERS):
        raise UsageError("no series passes all of these filters together", "Leave one out.")
    if request.metric:  # What was asked for by name is shown even where it did not change.
        series = [replace(one, headline=True) for one in series]
    return [one for one in series if one.changes or not request.changed]


def prune_runs(
    results: Path, *, older_than_s: float | None, keep: int | None, keep_failed: bool, dry_run: bool
) -> list[Pruned]:
    """Remove the logs and tensors of the finished runs that are neither recent nor among the newest `keep`.

    Accepted results stay whole.
    """
    if older_than_s is None and keep is None:
        raise UsageError("no option says which runs to prune", "Give --older-than 30d, --keep 10, or both.")
    started: dict[Path, float] = {}
    unread = []
    for folder in _run_folders(results):
        try:
            started[folder] = moment(read_plan(folder).started)
        except UsageError as error:
            unread.append(str(error))
    _report(unread)

    newest_first = sorted(started, key=lambda folder: (started[folder], folder.name), reverse=True)
    cutoff = time.time() - (older_than_s or 0)
    old_runs = (read_run(folder) for folder in newest_first[keep or 0 :] if started[folder] <= cutoff)
    accepted: defaultdict[str, set[str]] = defaultdict(set)
    for acceptance, job in results_in_force(read_acceptances(results)):
        accepted[acceptance.source.run].add(job.id)
    pruned = [
        prune(run, keep_failed=keep_failed, dry_run=dry_run, kept_jobs=accepted[run.plan.run])
        for run in old_runs
        if not run.live
    ]
    _report([problem for one in pruned for problem in one.problems])
    return pruned


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Pause Python's collector, which would take a third of the time. A year has millions of objects and no cycle."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _summaries(results: Path, *, afresh: bool) -> list[RunSummary]:
    folders = _run_folders(results)
    index = Index(results, summarize, RunSummary, SUMMARY_FORMAT)
    summaries = in_order(index.digests(folders, afresh=afresh))
    index.keep_only(folders)
    _report([*index.problems, *(problem for summary in summaries for problem in summary.problems)])
    if not summaries:
        raise UsageError(f"no run in {results} can be read")
    return summaries


def _run_folders(results: Path) -> list[Path]:
    if not (folders := run_folders(results)):
        raise UsageError(f"{results} holds no run", "Start one with `dlm run`, or give --results DIR.")
    return folders


def _report(problems: Sequence[str]) -> None:
    for problem in problems[:_MAX_PROBLEMS_SHOWN]:
        progress.warn(f"ignored: {problem}")
    if more := len(problems[_MAX_PROBLEMS_SHOWN:]):
        progress.warn(f"ignored: {count_text(more, 'more file')}")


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


def _check_filters(summaries: Sequence[RunSummary], request: HistoryRequest) -> None:
    if not (given := [(kind, pattern) for kind in FILTERS for pattern in getattr(request, kind)]):
        return
    layouts = map(unpack_layout, {packed for summary in summaries for packed in summary.layouts})
    facts = {fact for layout in layouts for metric in layout.metrics for fact in _facts(layout.key, metric.name)}
    for kind, pattern in given:
        known = [name for other, name in facts if other == kind]
        if pattern in known:
            continue
        for part in pattern.split(","):
            if not any(_matches(kind, name, part) for name in known):
                within = f" in its last {count_text(request.last, 'run')}" if request.last else ""
                raise UsageError(f"the history has no {kind} '{part}'{within}", suggest(part, known))


def _facts(job: JobKey, metric: str) -> Iterable[tuple[str, str]]:
    return zip(FILTERS, (job.model, job.release, metric, job.machine), strict=True)


def _matches(kind: str, name: str, pattern: str) -> bool:
    names = (name, name.removeprefix("rocm-")) if kind == "release" else (name,)
    return name == pattern or any(fnmatchcase(one, part.strip()) for one in names for part in pattern.split(","))
