"""The command that runs one job of a run again, in the folder where the run was started.

It is the run's request, narrowed to the job. Options that only say how a run is scheduled or stored are left out.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from runner.records import Plan, Run
from runner.reports.commands import command_of, words_of
from runner.reports.words import option_words, release_words, selecting_words, setting_word
from runner.specs.job import Job
from runner.specs.request import NAME_ONLY, CheckOptions, ReleaseOptions, RunOptions, RunRequest
from runner.support.secrets import MASK, masked, without_masked


def repeat_commands(run: Run) -> dict[str, str]:
    """A shell command for each job, by its id."""
    plan, request = run.plan, run.plan.request
    # A rerun of a check from 1.0 has a request, but its models are only in the earlier command.
    if request is None or (request.check is None and plan.suite is None):
        from runner.reports.old_repeat import repeat_typed_commands

        return repeat_typed_commands(run)

    has_choice = bool(request.releases.release_choices) or len({job.release.name for job in plan.jobs}) > 1
    request = replace(request, running=RunOptions(), cluster=replace(request.cluster, detach=False))
    starts = _check_starts(plan, request.check) if request.check else _suite_starts(plan)
    endings = {is_built: shlex.join(_shared_words(request, is_built=is_built)) for is_built in (True, False)}

    commands = {}
    for job in plan.jobs:
        own = shlex.join((*starts[job.model], *release_words(job, has_choice=has_choice), *_variant_words(job)))
        shared = endings[job.release.is_built(in_container=job.in_container)]
        commands[job.id] = masked(f"{own} {shared}" if shared else own)
    return commands


def _suite_starts(plan: Plan) -> Mapping[str, list[str]]:
    exact = {name: ["dlm", "run", "--tags", NAME_ONLY + name] for name in plan.shared_names}
    return {**selecting_words(plan.jobs), **exact}


def _check_starts(plan: Plan, check: CheckOptions) -> Mapping[str, list[str]]:
    # Repeating a check must not replace the golden files that it saved.
    check = replace(check, spec=replace(check.spec, save_golden=None))
    return {
        model.name: command_of(RunRequest(check=replace(check, models=(model,))), plan.folder) for model in check.models
    }


def _variant_words(job: Job) -> Iterator[str]:
    for key, value in job.variant.items():
        yield from option_words("--set", f"{key}={setting_word(value)}")


def _shared_words(request: RunRequest, *, is_built: bool) -> list[str]:
    selection = replace(request.selection, tags=(), exclude=(), settings=(), fast_math=None)
    releases = replace(_with_secrets_by_name(request.releases), release_choices=())
    if not is_built:
        releases = replace(releases, base_image=None, wheel_url=None, build_arg=())
    return [word for options in (selection, releases, request.mad, request.cluster) for word in words_of(options)]


def _with_secrets_by_name(options: ReleaseOptions) -> ReleaseOptions:
    """The stored request has a mask for a secret's value. With the name alone, dlm takes it from its environment."""
    hidden = [name for name, value in (*options.env, *options.build_arg) if value == MASK]
    return replace(
        options,
        secret=tuple(dict.fromkeys((*options.secret, *hidden))),
        env=without_masked(options.env),
        build_arg=without_masked(options.build_arg),
    )
