"""Compare stored runs, or the releases of one. The statistics are imported only where there is something to compare."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runner.errors import UsageError, suggest
from runner.records import Plan, Run
from runner.results.lookup import present_place
from runner.results.store import read_run, run_folders
from runner.runs.finding import read_and_warn
from runner.specs.baseline import ACCEPTED, LATEST, Baseline
from runner.support import progress
from runner.support.units import count_text

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison
    from runner.analysis.spreads import Spreads

MAX_RUNS_FOR_SPREADS = 150
"""How many of a results folder's runs are searched for each job's recent values."""

_USAGE = "Give two runs, as in `dlm compare RUN latest`, or two releases, as in `dlm compare --run RUN A B`."


def compare_named(results: Path, names: Sequence[str], run: str | None) -> list[Comparison]:
    """Compare two runs or, where `run` is given, two of its releases. With no names, each is held against its first."""
    if len(names) == 1:
        raise UsageError("there is nothing to compare with", _USAGE)
    if run is not None:
        return _compare_named_releases(read_and_warn(results, run), names)
    if not names:
        raise UsageError("there is nothing to compare", _USAGE)

    from runner.runs.baseline_choice import is_choice

    if names[0] != LATEST and is_choice(results, names[0]):
        candidate = read_and_warn(results, names[1])
        return [_compare_with_chosen(candidate, baseline_for(candidate.plan, results, names[0]))]

    baseline, candidate = (read_and_warn(results, name) for name in names)
    if baseline.folder == candidate.folder:
        progress.warn(f"both names stand for run {baseline.plan.run}")
    return [_compare_runs(baseline, candidate)]


def comparisons_of(run: Run) -> list[Comparison]:
    """All that a run's report shows: its releases side by side, and the run against its baseline."""
    comparisons = []
    if len({row.job.release.name for row in run.rows}) > 1:
        comparisons += _compare_releases(run, [])
    if run.plan.chosen_baseline:
        comparisons = _with_chosen(comparisons, run, run.plan.chosen_baseline)
    elif folder := baseline_folder(run):
        try:
            comparisons.append(_compare_runs(read_run(folder), run))
        except UsageError as error:
            comparisons.append(_without_baseline(run, folder, error))
    return comparisons


def baseline_folder(run: Run) -> Path | None:
    """Where the run's baseline is now. The two folders may have been moved together since."""
    if not run.plan.baseline:
        return None
    stored = Path(run.plan.baseline)
    return stored if stored.is_dir() else present_place(run.plan.baseline, Path(run.folder))


def baseline_for(plan: Plan, results: Path, choice: str) -> Baseline:
    """Choose each job's earlier result by `latest`, `accepted` or a label."""
    from runner.runs.baseline_choice import choose_baseline
    from runner.runs.standing import standing_regressions

    baseline = choose_baseline(plan, results, choice)
    if choice == ACCEPTED:
        return replace(baseline, standing=standing_regressions(plan, baseline, results, _compare_with_chosen))
    return baseline


def read_sources(run: Run, baseline: Baseline, problems: list[str]) -> dict[int, Run]:
    """Read the baseline's results, by the position of their source. Those that cannot be read are problems."""
    from runner.analysis.metrics import is_timed

    timed = {row.job.id for row in run.rows if is_timed(row)}
    needed = {one.source for one in baseline.counterparts}
    needed.update(
        one.timed_source for one in baseline.counterparts if one.job in timed and one.timed_source is not None
    )
    runs = {}
    for position in sorted(needed):
        source = baseline.sources[position]
        try:
            runs[position] = read_run(present_place(source.folder, Path(run.folder)), only=set(source.jobs))
        except UsageError as error:
            remedy = "Restore that run" + (", or accept a later one." if source.accepted else ".")
            problems.append(
                f"Not compared: {count_text(len(source.jobs), 'job')} of run {source.run}: {error}. {remedy}"
            )
    return runs


def _with_chosen(between_releases: list[Comparison], run: Run, baseline: Baseline) -> list[Comparison]:
    from runner.analysis.accepted import without_accepted_differences

    comparison = _compare_with_chosen(run, baseline)
    if baseline.choice == ACCEPTED and not comparison.baseline_lost:
        own = {one.job for one in baseline.counterparts if one.job == one.baseline_job}
        between_releases = [without_accepted_differences(each, comparison, own) for each in between_releases]
    return [*between_releases, comparison]


def _compare_with_chosen(run: Run, baseline: Baseline) -> Comparison:
    from runner.analysis.baselines import compare_with_baseline
    from runner.runs.standing import with_beginnings, without_lapsed_failures

    lost: list[str] = []
    runs = read_sources(run, baseline, lost)
    lost += [f"Not compared: {problem}" for source in runs.values() for problem in source.problems]
    comparison = compare_with_baseline(run, baseline, runs, _spreads(run, *runs.values()) if runs else {})
    skipped = [f"The search for the baseline skipped a run: {problem}" for problem in baseline.problems]
    comparison = replace(comparison, notes=(*lost, *skipped, *comparison.notes), baseline_lost=bool(lost))
    if baseline.choice == ACCEPTED:
        return with_beginnings(without_lapsed_failures(comparison, run), run)
    return comparison


def _compare_runs(baseline: Run, candidate: Run) -> Comparison:
    from runner.analysis.comparison import compare_runs

    return compare_runs(baseline, candidate, _spreads(candidate, baseline))


def _without_baseline(run: Run, folder: Path, error: UsageError) -> Comparison:
    """A comparison that fails the gate and says why, so that the run's report can still be made."""
    from runner.analysis.changes import Comparison, Side
    from runner.analysis.comparison import side_of

    sides = Side(folder.name, folder.name, ()), side_of(run)
    return Comparison(*sides, paired=False, changes=(), notes=(f"Nothing was compared: {error}",), baseline_lost=True)


def _compare_named_releases(run: Run, names: Sequence[str]) -> list[Comparison]:
    known = run.release_names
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
    from runner.analysis.comparison import compare_releases, release_pairs
    from runner.analysis.estimates import MIN_LAUNCHES

    too_few = any(row.metrics and len(row.launches) < MIN_LAUNCHES for row in run.rows)
    return compare_releases(run, _spreads(run) if too_few or run.reruns else {}, pairs or release_pairs(run))


def _spreads(candidate: Run, *others: Run) -> Spreads:
    """Each job's recent values, from the results folders that hold these runs."""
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
