"""`dlm explain`: find the cause of a run's failing jobs by experiment."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from runner.cli import values
from runner.cli.output import add_output_options, check_output, deliver
from runner.errors import ExitStatus, UsageError
from runner.records import Plan, Run, Schedule
from runner.releases.table import find_release
from runner.results.store import find_run, read_run, write_findings
from runner.runs.finding import find_current_run
from runner.specs.release import Release
from runner.support import progress
from runner.support.files import locked, remove_tree

if TYPE_CHECKING:
    from runner.explain.inquiry import Case, Explanation

DEFAULT_BUDGET_S = 1800.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a model's name or pattern, or a job's id (default: all that failed)")
    add("--run", default="latest", metavar="RUN", help="a run's id or folder (default: latest)")
    values.add_results_option(add)
    add(
        "--releases",
        action="extend",
        nargs="+",
        default=[],
        metavar="A,B,C",
        help="releases to bisect, oldest first (default: those of the run)",
    )
    add("--budget", type=values.duration, default=DEFAULT_BUDGET_S, metavar="TIME", help="default: 30m; 0 is no limit")
    add("--gpus", type=values.indexes, metavar="0,2-3", help="which GPUs may be used (default: as in the run)")
    add("--secret", action="append", default=[], metavar="NAME[=VALUE]", help="a secret that the jobs need again")
    add("--reproducers", type=Path, metavar="DIR", help="where each job's folder goes (default: RUN/explain)")
    add_output_options(parser, ("table", "json", "markdown"))


def main(options: argparse.Namespace) -> int:
    from runner.explain.rendering import render

    check_output(options)
    run = read_run(find_current_run(options.results, options.run))
    for problem in run.problems:
        progress.warn(problem)
    cases = _cases(run, options)
    explanations, could_run = _explain(run, cases, options) if cases else ([], True)
    deliver(options, lambda format_name: render(format_name, run.plan.run, explanations))
    return ExitStatus.OK if could_run else ExitStatus.MACHINE


def _cases(run: Run, options: argparse.Namespace) -> list[Case]:
    from runner.explain.cases import cases_of
    from runner.runs.comparing import comparisons_of

    names = [name.strip() for text in options.releases for name in text.split(",") if name.strip()]
    if options.releases and not names:
        raise UsageError("--releases names no release", "Write --releases OLD,NEWER,NEWEST.")
    releases = list({release.name: release for release in (_release(name, run.plan) for name in names)}.values())
    comparisons = comparisons_of(run)
    changes = [change for comparison in comparisons for change in comparison.changes]
    baseline = None
    if run.plan.baseline and not any(comparison.baseline_lost for comparison in comparisons):
        place = run.plan.baseline if os.path.isdir(run.plan.baseline) else os.path.basename(run.plan.baseline)
        baseline = read_run(find_run(Path(run.folder).parent, place))
    return cases_of(run, options.model, releases, changes, baseline)


def _release(name: str, plan: Plan) -> Release:
    """As the run had it, with its build options; else as the suite has it, then or now."""
    used = {job.release.name: job.release for job in plan.jobs}
    if name[0].isdigit() and name not in (*used, *plan.releases):
        name = f"{'ort' if name.startswith('1.') else 'rocm'}-{name}"
    try:
        return used.get(name) or find_release(name, plan.releases)
    except UsageError:
        if not (plan.suite and os.path.isfile(plan.suite)):
            raise
    from runner.suite.loading import load_suite

    return find_release(name, load_suite(plan.suite).releases)


def _explain(run: Run, cases: Sequence[Case], options: argparse.Namespace) -> tuple[list[Explanation], bool]:
    """Also whether this machine could run any of them."""
    from runner.explain.experiments import ExperimentRunner
    from runner.explain.investigation import Investigation, carry_out
    from runner.scheduling.launcher import Launcher

    _recover_secrets(run.plan, options)
    folder = (options.reproducers or Path(run.folder, "explain")).absolute()
    schedule = Schedule(gpu_indexes=options.gpus or (None if run.plan.cluster else run.plan.schedule.gpu_indexes))
    with _scratch_in(folder) as scratch, Launcher(schedule) as launcher, progress.live_display():
        lab = ExperimentRunner(launcher, scratch, options.budget)
        investigations = [Investigation(lab, case, run.plan.toggles, folder) for case in cases]
        try:
            carry_out(investigations, lab)
        finally:  # what was found before a signal is kept
            explanations = [each.explanation for each in investigations]
            _store(run, explanations)
    return explanations, not all(each.obstacle for each in investigations)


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
    """They replace earlier findings on the same jobs, unless there was no time or way to look again."""
    earlier = read_run(Path(run.folder)).findings
    known = {finding.job for finding in earlier}
    fresh = [each for each in explanations if each.outcome != "unconfirmed" or each.job.id not in known]
    replaced = {each.job.id for each in fresh}
    kept = [finding for finding in earlier if finding.job not in replaced]
    try:
        write_findings(Path(run.folder), [*kept, *(finding for each in fresh for finding in each.findings)])
    except OSError as error:
        progress.warn(f"the findings cannot be kept in {run.folder}: {error.strerror}")


def _recover_secrets(plan: Plan, options: argparse.Namespace) -> None:
    from runner.runs.reselection import recover_secrets
    from runner.specs.request import ReleaseOptions, RunRequest

    recover_secrets(plan, RunRequest(releases=ReleaseOptions(secret=tuple(options.secret))))
