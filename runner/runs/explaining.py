"""Explain the failing jobs of a stored run, and keep the findings with it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.baselines import pairs_with
from runner.analysis.changes import Comparison
from runner.analysis.pairings import Result
from runner.errors import UsageError
from runner.explain.between_runs import between_runs
from runner.explain.cases import cases_of
from runner.explain.experiments import ExperimentRunner
from runner.explain.investigation import Investigation, carry_out
from runner.explain.records import Case, Explanation
from runner.records import Plan, Run, Schedule
from runner.releases.table import find_release
from runner.reports.repeat import repeat_commands
from runner.results.store import read_run, write_findings
from runner.runs.comparing import baseline_folder, comparisons_of, read_sources
from runner.runs.reselection import recover_secrets
from runner.runs.standing import around_beginning
from runner.scheduling.launcher import Launcher
from runner.specs.release import Release
from runner.specs.request import ExplainRequest, ReleaseOptions, RunRequest
from runner.suite.loading import load_suite
from runner.support import progress
from runner.support.files import locked, remove_tree


@dataclass(frozen=True)
class ExplainedRun:
    explanations: list[Explanation]
    could_run: bool
    """False where this machine could run none of the jobs."""


def explain_run(run: Run, request: ExplainRequest) -> ExplainedRun:
    comparisons = comparisons_of(run)
    baseline = _baseline_results(run)
    cases = _cases(run, request, comparisons, baseline)
    if not cases:
        return ExplainedRun([], could_run=True)

    recover_secrets(run.plan, RunRequest(releases=ReleaseOptions(secret=request.secret)))
    folder = Path(request.reproducers or Path(run.folder, "explain")).absolute()
    gpus_of_run = None if run.plan.cluster else run.plan.schedule.gpu_indexes
    schedule = Schedule(gpu_indexes=request.gpus or gpus_of_run)
    with _scratch_in(folder) as scratch, Launcher(schedule) as launcher, progress.live_display():
        experiments = ExperimentRunner(launcher, scratch, request.budget)
        investigations = [Investigation(experiments, case, run.plan.toggles, folder) for case in cases]
        try:
            carry_out(investigations, experiments)
        finally:  # what was found before a signal is kept
            explanations = [each.explanation for each in investigations]
            _store(run, explanations)
    if baseline:
        explanations = _with_what_changed(explanations, run, comparisons[-1], baseline)
    return ExplainedRun(explanations, could_run=not all(each.obstacle for each in investigations))


def _cases(
    run: Run, request: ExplainRequest, comparisons: Sequence[Comparison], baseline: Sequence[Result]
) -> list[Case]:
    names = [name.strip() for text in request.releases for name in text.split(",") if name.strip()]
    if request.releases and not names:
        raise UsageError("--releases names no release", "Write --releases OLD,NEWER,NEWEST.")
    releases = {release.name: release for release in (_release(name, run.plan) for name in names)}

    changes = [change for comparison in comparisons for change in comparison.changes if not change.accepted]
    as_one_run = Run(baseline[0].plan, "", tuple(result.row for result in baseline)) if baseline else None
    return cases_of(run, request.model, list(releases.values()), changes, as_one_run)


def _baseline_results(run: Run) -> list[Result]:
    """Return what the run's jobs are measured against, as far as it can be read."""
    if chosen := run.plan.chosen_baseline:
        pairs = pairs_with(run, chosen, read_sources(run, chosen, []))
        return [result for pair in pairs if (result := pair.measured_against)]
    if folder := baseline_folder(run):
        with suppress(UsageError):
            baseline = read_run(folder)
            return [Result(row, baseline.plan) for row in baseline.rows]
    return []


def _with_what_changed(
    explanations: Sequence[Explanation], run: Run, comparison: Comparison, baseline: Sequence[Result]
) -> list[Explanation]:
    """Add, for each job that got worse since the baseline, how the runs on either side of that differ."""
    worse = [change for change in comparison.changes if change.fails_gate]
    worse.sort(key=lambda change: (change.kind == "status", change.headline))
    changes = {change.candidate_job: change for change in worse}
    results, rows = {result.row.job.id: result for result in baseline}, {row.job.id: row for row in run.rows}
    repeats = repeat_commands(run)
    completed = []
    for explanation in explanations:
        job = explanation.job.id
        change = changes.get(job)
        if change is None or change.baseline_job not in results:
            completed.append(explanation)
            continue
        good, bad = around_beginning(
            change, results[change.baseline_job], Result(rows[job], run.plan), Path(run.folder)
        )
        between = between_runs(run, change, good, bad, repeats[job])
        completed.append(dataclasses.replace(explanation, between_runs=between))
    return completed


def _release(name: str, plan: Plan) -> Release:
    """Find a release as the run had it, with its build options; else as the suite has it, then or now."""
    used = {job.release.name: job.release for job in plan.jobs}
    if name[0].isdigit() and name not in (*used, *plan.releases):
        name = f"{'ort' if name.startswith('1.') else 'rocm'}-{name}"
    try:
        return used.get(name) or find_release(name, plan.releases)
    except UsageError:
        if not (plan.suite and os.path.isfile(plan.suite)):
            raise
    return find_release(name, load_suite(plan.suite).releases)


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    scratch = folder / ".experiments"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".lock").touch()
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}", "Give --reproducers another folder.") from error
    with locked(folder / ".lock", on_wait=lambda: progress.say(f"waiting for another dlm explain in {folder}")):
        remove_tree(scratch)
        try:
            yield scratch
        finally:
            remove_tree(scratch)


def _store(run: Run, explanations: Sequence[Explanation]) -> None:
    """Keep each job's findings with the run that its row comes from."""
    folders = {row.job.id: row.rerun.folder for row in run.rows if row.rerun}
    by_folder: dict[str, list[Explanation]] = {}
    for each in explanations:
        by_folder.setdefault(folders.get(each.job.id, run.folder), []).append(each)
    for folder, own in by_folder.items():
        _store_in(Path(folder), own)


def _store_in(folder: Path, explanations: Sequence[Explanation]) -> None:
    """Replace earlier findings on the same jobs, unless there was no time or way to look again."""
    earlier = read_run(folder).findings
    known = {finding.job for finding in earlier}
    fresh = [each for each in explanations if each.outcome != "unconfirmed" or each.job.id not in known]
    replaced = {each.job.id for each in fresh}
    kept = [finding for finding in earlier if finding.job not in replaced]
    try:
        write_findings(folder, [*kept, *(finding for each in fresh for finding in each.findings)])
    except OSError as error:
        progress.warn(f"the findings cannot be kept in {folder}: {error.strerror}")
