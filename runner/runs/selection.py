"""The jobs that a request selects from a suite."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UsageError
from runner.runs.given_secrets import provide_secrets, secret_names
from runner.runs.release_choice import chosen_releases, chosen_targets
from runner.specs.job import Job, WorkSpec
from runner.specs.request import Assignments, ReleaseOptions, RunRequest, Selection
from runner.suite import settings
from runner.suite.contents import UNPLACED, Entry, Suite
from runner.suite.document import Node, Origin
from runner.suite.jobs import placed
from runner.suite.loading import load_suite
from runner.suite.planning import Overrides, overridden, plan_jobs
from runner.suite.rules import ProjectRules, project_rules, rules_of
from runner.suite.selecting import EVERYTHING, select
from runner.suite.value_types import elements_of, variable_name
from runner.support import progress
from runner.support.secret_references import watch_within
from runner.support.units import names_text


@dataclass(frozen=True)
class SelectedJobs:
    jobs: list[Job]
    request: RunRequest
    """What was asked for, which the plan stores."""
    adjusted: RunRequest
    """The request with what the project's files add to it, such as the GPUs that a MAD context names."""
    suite: Suite | None = None
    secret_names: tuple[str, ...] = ()


def select_jobs(request: RunRequest) -> SelectedJobs:
    """Read the suite, and plan the jobs of the entries that the request selects."""
    selection = request.selection
    suite = load_suite(_suite_file(request))
    entries = select(suite.entries, selection.tags or suite.default_tags or [EVERYTHING], selection.exclude)
    if not selection.tags and suite.default_tags:
        progress.say(
            f"selected {len(entries)} of {len(suite.entries)} entries by the suite's default_tags: "
            f"{', '.join(suite.default_tags)} (--tags all selects every one)"
        )
    return jobs_of_entries(suite, entries, request)


def _suite_file(request: RunRequest) -> str | None:
    models, manifest = request.selection.models, request.mad.manifest_file
    if models and manifest and os.path.realpath(models) != os.path.realpath(manifest):
        raise UsageError("--manifest-file lists the models, and so does --models", "Give one of them.")
    return models or manifest


def jobs_of_entries(suite: Suite, entries: Sequence[Entry], asked: RunRequest) -> SelectedJobs:
    request = asked
    for rules in project_rules():
        request = rules.adjusted_request(request, entries)
        if any(rules_of(entry.job) is rules for entry in entries):
            releases = chosen_releases(request.releases, suite)
            entries = rules.completed(entries, suite, request, releases, provide_secrets(request.releases, suite))

    selection = request.selection
    entries = _in_modes(entries, selection)
    secret = provide_secrets(request.releases, suite, also=(name for entry in entries for name in entry.job.secrets))
    watch_within({entry.name: entry.job for entry in entries})  # a project's own files may have added variables
    overrides = dataclasses.replace(
        _job_overrides(request.releases, secret),
        matrix=_matrix(selection),
        data=_data(selection.data),
        seed=selection.seed,
    )
    jobs = plan_jobs(suite, entries, chosen_targets(request.releases, suite), overrides)
    _warn(entries, jobs)
    return SelectedJobs(jobs, asked, request, suite, tuple(sorted(secret)))


def jobs_without_suite(name: str, work: WorkSpec, options: ReleaseOptions, *, fast_math: bool) -> list[Job]:
    """The jobs of something that is in no suite, one for each chosen release."""
    job = Job(id="", model=name, release=UNPLACED, work=work, gpus=1, fast_math=fast_math)
    job = overridden(job, _job_overrides(options, provide_secrets(options, None)), {})
    return [placed(job, target) for target in chosen_targets(options)]


def _in_modes(entries: Sequence[Entry], selection: Selection) -> Sequence[Entry]:
    given = [f"--{name}" for name in ("generate", "scenario", "profile", "recompile") if getattr(selection, name)]
    if not given:
        return entries
    for key, text in selection.settings:
        asked = {"scenario": selection.scenario, "generate": selection.generate and "on"}.get(key)
        if asked and settings.position_name(text) != asked:
            raise UsageError(f"--set {key}={text} contradicts --{key}", "Give one of them.")
    changed = [rules_of(entry.job).in_modes(entry, selection) for entry in entries]
    if not any(changed):
        raise UsageError(f"{given[0]} is for model files, and no selected entry is one", "Leave it out.")
    if others := [entry.name for entry, new in zip(entries, changed, strict=True) if new is None]:
        progress.warn(f"{given[0]} is for model files, and has no effect on {names_text(others)}")
    return [new or entry for entry, new in zip(entries, changed, strict=True)]


def _warn(entries: Sequence[Entry], jobs: Sequence[Job]) -> None:
    warnings = [text for entry in entries for text in entry.warnings]
    for job in jobs:
        rules = rules_of(job)
        if isinstance(rules, ProjectRules):
            warnings.append(rules.warning(job))
    for warning in dict.fromkeys(filter(None, warnings)):
        progress.warn(warning)


def _job_overrides(options: ReleaseOptions, secret: set[str]) -> Overrides:
    env = {variable_name(name, Node.from_option("--env", name)): value for name, value in options.env}
    marked = (*secret_names(options), *(name for name in env if name in secret))
    return Overrides(timeout_s=options.timeout, env=env, secrets=marked, wrapper=options.wrap)


def _matrix(selection: Selection) -> dict[str, tuple[Node, ...]]:
    matrix: dict[str, tuple[Node, ...]] = {}
    for spelling, text in selection.settings:
        node = Node.from_option(f"--set {spelling}", text)
        values = _exact_value(spelling, text) or elements_of(node, split=True) or [node.part("")]
        key = settings.canonical_key(spelling)
        matrix[key] = (*matrix.get(key, ()), *values)
    if selection.fast_math is not None:
        if settings.FAST_MATH in matrix:
            raise UsageError("--set fast_math says the same as --fast-math or --no-fast-math", "Give one of them.")
        matrix[settings.FAST_MATH] = (Node.from_option("--fast-math", str(selection.fast_math)),)
    return matrix


def _exact_value(key: str, text: str) -> list[Node]:
    """Read `KEY="a,b"`. A JSON string is one value, with its commas and spaces."""
    if not (text.startswith('"') and text.endswith('"')):
        return []
    try:
        return [Node.from_data(json.loads(text), Origin(f"--set {key}", Path.cwd()))]
    except ValueError:
        return []


def _data(given: Assignments) -> dict[str, str]:
    data = {}
    for name, typed in given:
        data[name] = os.path.abspath(os.path.expanduser(typed))
        if not (typed and os.path.exists(data[name])):
            raise UsageError(f"--data {name}: there is no file or folder '{typed}'", "Give the path of the data.")
    return data
