"""The functions of `runner.cli` that took parsed options, and whose work now takes a request."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from runner.cli import mad_options
from runner.cli.check_options import check_options_of, options_for_any_model
from runner.cli.output import check_output
from runner.cli.requests import options_of, run_request
from runner.cli.running import print_dry_run
from runner.kinds.mad import options as mad_flags
from runner.kinds.mad.context import Context
from runner.kinds.mad.suite_rules import has_mad_models
from runner.kinds.model.check import spec_on
from runner.records import Plan, Run, Schedule
from runner.results.store import RunFolder
from runner.runs import checking, execution, planning, release_choice, reselection, selection
from runner.specs.job import ClusterSpec, Job, WorkSpec
from runner.specs.model import ModelSpec
from runner.specs.release import Release
from runner.specs.request import MadOptions, ReleaseOptions, RunOptions, RunRequest
from runner.suite.contents import Entry, Suite
from runner.suite.loading import load_suite


def chosen_suite(options: argparse.Namespace) -> Suite:
    return load_suite(options.models)


def chosen_releases(options: argparse.Namespace, suite: Suite | None = None) -> list[Release]:
    return release_choice.chosen_releases(options_of(ReleaseOptions, options), suite)


def selected_jobs(options: argparse.Namespace) -> tuple[Suite | None, list[Job]]:
    selected = selection.select_jobs(run_request(options))
    _write_back(selected.adjusted, options)
    return selected.suite, selected.jobs


def jobs_of(suite: Suite, entries: list[Entry], options: argparse.Namespace) -> list[Job]:
    selected = selection.jobs_of_entries(suite, entries, run_request(options))
    _write_back(selected.adjusted, options)
    return selected.jobs


def lone_jobs(name: str, work: WorkSpec, options: argparse.Namespace, *, fast_math: bool) -> list[Job]:
    return selection.jobs_without_suite(name, work, options_of(ReleaseOptions, options), fast_math=fast_math)


def context_of(options: argparse.Namespace) -> Context:
    request = mad_flags.with_context_options(run_request(options))
    _write_back(request, options)
    return mad_flags.context_of(request)


def refuse_unusable_flags(options: argparse.Namespace, entries: Sequence[Entry]) -> None:
    mad_options.refuse_unsupported_flags(options)
    if not has_mad_models(entries):
        mad_flags.refuse_flags(options_of(MadOptions, options))


def check_jobs(options: argparse.Namespace) -> list[Job]:
    return checking.check_jobs(check_options_of(options), options_of(ReleaseOptions, options))


def fast_math_of(options: argparse.Namespace) -> bool:
    return options_for_any_model(options).fast_math


def spec_of(options: argparse.Namespace, release: Release) -> ModelSpec:
    return spec_on(release, options_for_any_model(options), on_cpu=getattr(options, "device", None) == "cpu")


def cluster_of(options: argparse.Namespace, configured: ClusterSpec | None) -> ClusterSpec | None:
    return planning.chosen_cluster(run_request(options), configured)


def schedule_of(options: argparse.Namespace, defaults: Schedule) -> Schedule:
    return planning.schedule_with(options_of(RunOptions, options), defaults)


def plan_of(jobs: Sequence[Job], options: argparse.Namespace, suite: Suite | None = None) -> Plan:
    check_output(options)
    request = run_request(options)
    return planning.new_plan(selection.SelectedJobs(list(jobs), request, request, suite), options.argv)


def see_through(plan: Plan, options: argparse.Namespace, own: Callable[[], AbstractContextManager[RunFolder]]) -> Run:
    return execution.execute_plan(plan, run_request(options), own)


def run_jobs(jobs: Sequence[Job], options: argparse.Namespace, suite: Suite | None = None) -> Run | None:
    plan = plan_of(jobs, options, suite)
    if options.dry_run:
        print_dry_run(plan, options)
        return None
    return execution.execute(planning.PlannedRun(plan, run_request(options)))


def jobs_to_rerun(plan: Plan, failed: Sequence[Job], options: argparse.Namespace) -> tuple[Suite | None, list[Job]]:
    selected = reselection.select_failed(plan, failed, run_request(options))
    return selected.suite, selected.jobs


def recover_secrets(plan: Plan, options: argparse.Namespace) -> None:
    reselection.recover_secrets(plan, run_request(options))


def warn_of_unused_selection(plan: Plan, options: argparse.Namespace) -> None:
    reselection.warn_of_ignored_options(plan, run_request(options))


def _write_back(request: RunRequest, options: argparse.Namespace) -> None:
    """Callers relied on finding a MAD context's image and GPUs in their options afterwards."""
    if request.releases.release_choices:
        options.release_choices = list(request.releases.release_choices)
    if request.running.gpus is not None:
        options.gpus = request.running.gpus
