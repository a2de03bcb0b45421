"""The commands that repeat the jobs of a plan from dlm 1.0, which stored its command's words and no request.

Each is the command that was typed, narrowed to the job. The options named here are those of 1.0, and never change.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePath

from runner.kinds.registry import kind_of
from runner.records import Plan, Run
from runner.reports.words import option_words, release_words, selecting_words, setting_word
from runner.specs.job import Job
from runner.specs.sources import PathSource
from runner.support.secrets import MASK, masked

_Option = tuple[str, ...]
"""An option's name, and the words that follow it."""

_RELEASE_OPTIONS = {"--release", "--rocm", "--image"}
_BUILD_OPTIONS = {"--base-image", "--wheel-url", "--build-arg"}
_SELECTING = {"-t", "--tags", "--tag", "--exclude", "--model_name", "--set", "--fast-math", "--no-fast-math"}
# How a run is scheduled, stored and reported.
_WITH_ONE_VALUE = {
    *("--format", "-o", "--output", "--results", "--label", "--baseline", "--save-golden", "--rerun-failed"),
    *("--rounds", "--rounds-budget", "--retries", "-j", "--jobs", "--gpus"),
}
_WITH_NO_VALUE = {
    *("--detach", "-l", "--live-output", "--live_output", "--liveOutput"),
    *("--keep-alive", "--keep_alive", "--keepAlive"),
}
_NAMING_THE_MODEL = {"--onnx", "--tf"}
_TAKING_PATHS = {"--reference-model", "--golden", "--test-data"}
_SPLIT_AT_EQUALS = {
    *_NAMING_THE_MODEL,
    *_RELEASE_OPTIONS,
    *_BUILD_OPTIONS,
    *_SELECTING,
    *_WITH_ONE_VALUE,
    "--secret",
    "--env",
}


def repeat_typed_commands(run: Run) -> dict[str, str]:
    """A shell command for each job, by its id."""
    commands = (*run.plan.earlier_commands, run.plan.command)
    launching = [command[2:] for command in commands if command[1:2] in (("run",), ("check",))]
    options = [_unmasked(option) for words in launching for option in _grouped(words)]
    if len({job.release.name for job in run.plan.jobs}) > 1:
        options.append(("--release",))  # as if typed, where the suite's defaults name several
    if commands[0][1:2] == ("check",):
        return _check_commands(run.plan, options)
    starts = selecting_words(run.plan.jobs)
    return {job.id: _command((*starts[job.model], *_run_words(job, options))) for job in run.plan.jobs}


def _command(words: Iterable[str]) -> str:
    return masked(shlex.join(words))


def _run_words(job: Job, options: Sequence[_Option]) -> Iterator[str]:
    yield from _release_words(job, options)
    for key, value in job.variant.items():
        yield from option_words("--set", f"{key}={setting_word(value)}")
    for option in options:
        if option[0] not in _SELECTING:
            yield from _kept_words(option, job)


def _check_commands(plan: Plan, options: Sequence[_Option]) -> dict[str, str]:
    """Where the command named several models, or a folder of them, each job gets its own model in their place."""
    paths = {job.id: _model_path(job) for job in plan.jobs}
    is_one_of_many = len(set(paths.values())) > 1
    implying = [option[0] for option in options if option[0] in _NAMING_THE_MODEL][:1]
    if is_one_of_many:
        covering = {str(each) for job in plan.jobs for each in _paths_that_name(job)}

        def is_model(word: str) -> bool:
            return os.path.normpath(os.path.join(plan.folder, os.path.expanduser(word))) in covering

        options = [_without(option, is_model) for option in options]

    def words(job: Job) -> Iterator[str]:
        yield from ("dlm", "check")
        if is_one_of_many:
            yield from implying
            path = PurePath(paths[job.id])
            is_below = path.is_relative_to(plan.folder) and path != PurePath(plan.folder)
            yield f"./{path.relative_to(plan.folder)}" if is_below else str(path)
        for option in options:
            yield from _kept_words(option, job)
        yield from _release_words(job, options)

    return {job.id: _command(words(job)) for job in plan.jobs}


def _model_path(job: Job) -> str:
    """The model's file, or its folder where that holds its test data."""
    file = _paths_that_name(job)[0]
    return str(file.parent if getattr(job.work, "test_data", None) == str(file.parent) else file)


def _paths_that_name(job: Job) -> list[PurePath]:
    paths = [source.path for source in kind_of(job).sources(job) if isinstance(source, PathSource)]
    file = PurePath(paths[0] if paths else job.model)
    return [file, *file.parents]


def _without(option: _Option, is_model: Callable[[str], bool]) -> _Option:
    own = 2 if option[0] in _TAKING_PATHS or option[0] in _WITH_ONE_VALUE else 1
    rest = tuple(word for word in option[own:] if not is_model(word))
    return ("", *rest) if option[0] in _NAMING_THE_MODEL else option[:own] + rest


def _grouped(words: Sequence[str]) -> list[_Option]:
    """Words before the first option make up an option with no name."""
    options: list[list[str]] = [[""]]
    for word in words:
        if word.startswith("--") and word.partition("=")[0] in _SPLIT_AT_EQUALS:
            options.append(word.split("=", 1))
        elif word[:2] in ("-o", "-t", "-j") and len(word) > 2:
            options.append([word[:2], word[2:]])
        elif word.startswith("-") and word != "-":
            options.append([word])
        else:
            options[-1].append(word)
    return [tuple(option) for option in options]


def _unmasked(option: _Option) -> _Option:
    """The stored command has a mask for a secret's value. With the name alone, dlm takes it from its environment."""
    name, _, value = "".join(option[1:2]).partition("=")
    is_secret = option[0] == "--secret" or (option[0] in ("--env", "--build-arg") and value == MASK)
    return ("--secret", name, *option[2:]) if is_secret else option


def _kept_words(option: _Option, job: Job) -> _Option:
    """What follows an option's own value is the model of `dlm check`."""
    name = option[0]
    is_built = job.release.is_built(in_container=job.in_container)
    if name == "--rerun-failed":
        return ()
    if name in _WITH_ONE_VALUE or name in _RELEASE_OPTIONS or (name in _BUILD_OPTIONS and not is_built):
        return option[2:]
    return option[1:] if not name or name in _WITH_NO_VALUE else option


def _release_words(job: Job, options: Sequence[_Option]) -> _Option:
    return release_words(job, has_choice=any(option[0] in _RELEASE_OPTIONS for option in options))
