"""Select an earlier run's jobs again, from the suite as it is now."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as with_fields
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from runner.errors import DlmError, UsageError
from runner.records import Plan
from runner.runs.given_secrets import provide_secrets, without_secrets
from runner.runs.release_choice import located
from runner.runs.selection import SelectedJobs, select_jobs
from runner.specs.base import Frozen, setting_text
from runner.specs.job import Job
from runner.specs.release import Release
from runner.specs.request import Assignments, RunRequest, Selection, given_fields
from runner.suite.contents import Entry
from runner.suite.loading import load_suite
from runner.suite.rules import rules_of
from runner.suite.settings import canonical_key
from runner.support import progress, secrets
from runner.support.secret_references import concealed, has_references, revealed
from runner.support.units import count_text

_Options = TypeVar("_Options", bound=Frozen)

_ADDED_UP_OPTIONS = ("env", "secret", "data", "build_arg")
_MAD_FILES = ("additional_context_file", "data_config", "tools_config", "manifest_file")


def select_failed(plan: Plan, failed: Sequence[Job], request: RunRequest) -> SelectedJobs:
    """The failed jobs with any fix to the suite, and with this request's options over the earlier ones."""
    if not _came_from_suite(plan):
        recover_secrets(plan, request)
        earlier = stored_request(plan)
        request = replace(request, releases=earlier.releases, check=earlier.check)
        if request.selection.recompile:
            failed = list(map(_recompiling, failed))
        return SelectedJobs(revealed(list(failed)), request, request, secret_names=plan.secret_names)

    _read_declared_secrets(plan, request)
    selected = select_jobs(revealed(_over_earlier_request(plan, request)))
    earlier_releases = {job.release.name for job in plan.jobs}
    failed_on = {(_point(job), job.release.name) for job in failed}
    failed_anywhere = {_point(job) for job in failed}

    def is_wanted(job: Job) -> bool:
        if job.release.name in earlier_releases:
            return (_point(job), job.release.name) in failed_on
        return _point(job) in failed_anywhere

    chosen = [job for job in selected.jobs if is_wanted(job)]
    if not chosen:
        cause = f"none of the jobs to repeat of run {plan.run}, such as {failed[0].title}, is selected now"
        raise UsageError(cause, "Put them back in the suite, with the tags that they had.")
    if gone := failed_anywhere - {_point(job) for job in chosen}:
        progress.warn(
            f"no longer selected: {count_text(len(gone), 'job to repeat', 'jobs to repeat')}, such as {min(gone)[0]}"
        )
    return with_fields(selected, jobs=chosen)


def recover_secrets(plan: Plan, request: RunRequest) -> None:
    """Read the secrets that the suite or this request gives again, since a plan holds none of their values."""
    names = {name for job in plan.jobs for name in (*job.secrets, *job.release.secret_args)}
    provide_secrets(request.releases, None, also=names)
    _read_declared_secrets(plan, request)
    if _came_from_suite(plan) and (has_references(plan.jobs) or not all(map(secrets.is_known, names))):
        with suppress(DlmError):  # a value that stays missing is named before anything runs
            select_jobs(_over_earlier_request(plan, request))


def _read_declared_secrets(plan: Plan, request: RunRequest) -> None:
    """Mask what the run's first launch did, also where only an entry that it left out declares it."""
    secrets.watch_environment(plan.secret_names)
    if plan.suite:
        with suppress(DlmError), progress.listening(progress.Listener(prints=False)):
            provide_secrets(request.releases, load_suite(plan.suite))


def warn_of_ignored_options(plan: Plan, request: RunRequest) -> None:
    earlier = _job_options(stored_request(plan))
    for name, value in _job_options(without_secrets(request)).items():
        if name != "secret" and value != earlier.get(name):
            progress.warn("--resume completes the stored plan, so options that select or change jobs have no effect")
            return


def stored_request(plan: Plan) -> RunRequest:
    if plan.request:
        return plan.request
    from runner.runs.old_plans import request_from_commands

    return request_from_commands(plan)


def _recompiling(job: Job) -> Job:
    entry = rules_of(job).in_modes(Entry(job), Selection(recompile=True))
    return entry.job if entry else job


def _came_from_suite(plan: Plan) -> bool:
    return plan.suite is not None


def _point(job: Job) -> tuple[str, str]:
    job = concealed(job)
    return job.model, repr(job.variant)


def _job_options(request: RunRequest) -> dict[str, Any]:
    return given_fields(request.selection) | given_fields(request.releases) | given_fields(request.mad)


def _over_earlier_request(plan: Plan, request: RunRequest) -> RunRequest:
    earlier = _usable_here(stored_request(plan), plan)
    return replace(
        request,
        selection=_laid_over(earlier.selection, request.selection),
        releases=_laid_over(earlier.releases, request.releases),
        mad=_laid_over(earlier.mad, request.mad),
    )


def _laid_over(earlier: _Options, now: _Options) -> _Options:
    fields = given_fields(now)
    for name in _ADDED_UP_OPTIONS:
        if name in fields:
            fields[name] = (*getattr(earlier, name), *fields[name])
    for name in fields.keys() & {"env", "build_arg"}:
        fields[name] = tuple(dict(fields[name]).items())  # a secret in a value that is replaced is not needed
    return replace(earlier, **fields)


def _usable_here(earlier: RunRequest, plan: Plan) -> RunRequest:
    """The earlier request without its masks, and with paths that hold in this folder."""
    selection = replace(earlier.selection, models=plan.suite)
    releases = replace(
        earlier.releases,
        env=secrets.without_masked(earlier.releases.env),
        build_arg=secrets.without_masked(earlier.releases.build_arg),
    )
    if plan.folder == os.getcwd():
        return replace(earlier, selection=selection, releases=releases)

    def from_its_folder(path: str) -> str:
        whole = os.path.join(plan.folder, os.path.expanduser(path))
        # The results may have been moved together with these files. madengine's defaults need not exist.
        return whole if os.path.exists(whole) else path

    choices = (located(one, plan.folder) if isinstance(one, Release) else one for one in releases.release_choices)
    releases = replace(releases, release_choices=tuple(choices))
    data = tuple((name, from_its_folder(path)) for name, path in selection.data)
    selection = replace(selection, data=data, settings=_with_whole_paths(selection.settings, plan))
    files = {name: from_its_folder(path) for name, path in asdict(earlier.mad).items() if name in _MAD_FILES and path}
    mad = replace(earlier.mad, **files)
    if mad.force_mirror_local and os.path.isdir(plan.folder):  # it is made on first use
        mad = replace(mad, force_mirror_local=os.path.join(plan.folder, os.path.expanduser(mad.force_mirror_local)))
    return replace(earlier, selection=selection, releases=releases, mad=mad)


def _with_whole_paths(typed: Assignments, plan: Plan) -> Assignments:
    """Give a key of `--set` whose values name files, as an engine's may, the values that the earlier jobs got."""
    settings: list[tuple[str, str]] = []
    for spelling, text in typed:
        key = canonical_key(spelling)
        resolved = [setting_text(job.variant[key]) for job in plan.jobs if key in job.variant]
        if any(map(os.path.isabs, resolved)):
            settings += [(key, value) for value in resolved]
        else:
            settings.append((spelling, text))
    return tuple(dict.fromkeys(settings))
