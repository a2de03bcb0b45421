"""`dlm compare`: what changed between two runs, or between the releases of one."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli import values
from runner.cli.cluster import find_current_run
from runner.cli.output import ANALYSIS_FORMATS, add_output_options, check_output, print_comparisons
from runner.errors import ExitStatus, UsageError, suggest
from runner.records import Run
from runner.results.store import read_run, run_folders
from runner.support import progress

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison
    from runner.analysis.spreads import Spreads

MAX_RUNS_FOR_SPREADS = 150
"""How many of a results folder's runs are searched for each job's recent values."""

_USAGE = "Give two runs, as in `dlm compare RUN latest`, or two releases, as in `dlm compare --run RUN A B`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", nargs="?", metavar="A", help="the baseline: a run's id, its folder or `latest`")
    parser.add_argument("candidate", nargs="?", metavar="B", help="the run to judge against it")
    parser.add_argument(
        "--run", metavar="RUN", help="A and B are releases of this run (default: each against the first)"
    )
    values.add_results_option(parser.add_argument)
    add_output_options(parser, ANALYSIS_FORMATS)


def main(options: argparse.Namespace) -> int:
    check_output(options)
    names = [name for name in (options.baseline, options.candidate) if name is not None]
    if len(names) == 1 or not (names or options.run is not None):
        raise UsageError("there is nothing to compare with" if names else "there is nothing to compare", _USAGE)
    if options.run is None:
        baseline, candidate = (_read(options.results, name) for name in names)
        if baseline.folder == candidate.folder:
            progress.warn(f"both names stand for run {baseline.plan.run}")
        comparisons = [_compare_runs(baseline, candidate)]
    else:
        comparisons = _compare_named_releases(_read(options.results, options.run), names)
    print_comparisons(comparisons, options)
    if any(comparison.fails_gate for comparison in comparisons):
        return ExitStatus.FAILED
    return ExitStatus.OK if all(comparison.jobs_in_common for comparison in comparisons) else ExitStatus.INCONCLUSIVE


def comparisons_of(run: Run) -> list[Comparison]:
    """All that a run's report shows: its releases side by side, and the run against its baseline."""
    comparisons = _compare_releases(run, []) if len({row.job.release.name for row in run.rows}) > 1 else []
    if run.plan.baseline:
        # The two folders may have been moved together since.
        moved = Path(run.folder).with_name(Path(run.plan.baseline).name)
        folder = Path(run.plan.baseline) if Path(run.plan.baseline).is_dir() or not moved.is_dir() else moved
        try:
            comparisons.append(_compare_runs(read_run(folder), run))
        except UsageError as error:
            comparisons.append(_without_baseline(run, folder, error))
    return comparisons


def _read(results: Path, name: str) -> Run:
    run = read_run(find_current_run(results, name))
    for problem in run.problems:
        progress.warn(problem)
    return run


def _compare_runs(baseline: Run, candidate: Run) -> Comparison:
    from runner.analysis.comparison import compare_runs

    return compare_runs(baseline, candidate, _spreads(candidate, baseline))


def _without_baseline(run: Run, folder: Path, error: UsageError) -> Comparison:
    """A report of the run is still wanted, and a gate that could not be applied must not pass."""
    from runner.analysis.changes import Comparison, Side
    from runner.analysis.comparison import release_names

    sides = Side(folder.name, folder.name, ()), Side(run.plan.run, run.plan.run, release_names(run))
    return Comparison(*sides, paired=False, changes=(), notes=(f"Nothing was compared: {error}",), baseline_lost=True)


def _compare_named_releases(run: Run, names: list[str]) -> list[Comparison]:
    from runner.analysis.comparison import release_names

    known = release_names(run)
    chosen = [f"rocm-{name}" if name not in known and f"rocm-{name}" in known else name for name in names]
    for name in chosen:
        if name not in known:
            raise UsageError(f"run {run.plan.run} has no release '{name}'", suggest(name, known))
    if chosen and chosen[0] == chosen[1]:
        raise UsageError(f"both sides are the release '{chosen[0]}'", f"The run has {', '.join(known)}.")
    if not (comparisons := _compare_releases(run, [(chosen[0], chosen[1])] if chosen else [])):
        raise UsageError(f"run {run.plan.run} has no job on two releases", _USAGE)
    return comparisons


def _compare_releases(run: Run, pairs: list[tuple[str, str]]) -> list[Comparison]:
    from runner.analysis.comparison import compare_releases
    from runner.analysis.estimates import MIN_LAUNCHES

    too_few = any(row.metrics and len(row.launches) < MIN_LAUNCHES for row in run.rows)
    return compare_releases(run, _spreads(run) if too_few else {}, pairs)


def _spreads(candidate: Run, *others: Run) -> Spreads:
    """From the results folders that hold these runs."""
    from runner.analysis.spreads import spreads_before
    from runner.analysis.summaries import SUMMARY_FORMAT, RunSummary, summarize
    from runner.results.index import Index

    summaries: list[RunSummary] = []
    own = Path(candidate.folder).resolve()
    for results in dict.fromkeys(Path(run.folder).resolve().parent for run in (candidate, *others)):
        folders = run_folders(results)
        end = folders.index(own) if own in folders else len(folders)
        start = max(0, end - MAX_RUNS_FOR_SPREADS)
        nearest = [folder for folder in folders[start:] if folder != own][:MAX_RUNS_FOR_SPREADS]
        summaries += Index(results, summarize, RunSummary, SUMMARY_FORMAT).digests(nearest)
    return spreads_before(candidate.plan, summaries)
