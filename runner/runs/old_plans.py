"""Recover the request of a plan that dlm 1.0 stored, which has only the words of its commands.

The options here are those of 1.0 that select or change jobs. They never change.
"""

from __future__ import annotations

import argparse
import os
import shlex
from typing import Any

from runner.errors import UsageError
from runner.records import Plan
from runner.specs.release import Release
from runner.specs.request import MadOptions, ReleaseOptions, RunRequest, Selection
from runner.support.units import parse_duration

_TEXT_OPTIONS = (
    ("--models",),
    ("--executor",),
    ("--device",),
    ("--base-image",),
    ("--wheel-url",),
    ("--additional-context", "-c", "--additionalContext"),
    ("--additional-context-file", "-f", "--additionalContextFile"),
    ("--data-config", "--data-config-file-name"),
    ("--tools-config", "--tools-json-file-name"),
    ("--force-mirror-local",),
)
_SWITCHES = (
    ("--keep-model-dir", "--keep_model_dir", "--keepModelDir"),
    ("--clean-docker-cache", "--clean_docker_cache"),
    ("--skip-model-run",),
    ("--disable-skip-gpu-arch",),
    ("--ignore-deprecated", "--ignore-deprecated-flag"),
)
_ASSIGNMENTS = {"--set": "settings", "--data": "data", "--env": "env", "--build-arg": "build_arg"}


def request_from_commands(plan: Plan) -> RunRequest:
    """What the plan's `dlm run` commands selected, each later one over the earlier. Empty for any other command."""
    commands = (*plan.earlier_commands, plan.command)
    if commands[0][1:2] != ("run",):
        return RunRequest()

    given: dict[str, Any] = {}
    for command in commands:
        try:
            given |= vars(_parser().parse_known_args(command[2:])[0])
        except argparse.ArgumentError as error:
            raise UsageError(f"the command of run {plan.run} cannot be read: {error}", "Start a new run.") from error
    given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    if "wheel_url" in given and "://" not in given["wheel_url"]:
        given["wheel_url"] = os.path.join(plan.folder, os.path.expanduser(given["wheel_url"]))

    def fields_of(group: type[Selection | ReleaseOptions | MadOptions]) -> dict[str, Any]:
        return {name: given[name] for name in group.__struct_fields__ if name in given}

    return RunRequest(
        Selection(**fields_of(Selection)),
        ReleaseOptions(**fields_of(ReleaseOptions)),
        MadOptions(**fields_of(MadOptions)),
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS, exit_on_error=False
    )
    add = parser.add_argument
    for spellings in _TEXT_OPTIONS:
        add(*spellings)
    for spellings in _SWITCHES:
        add(*spellings, action="store_true")
    for option, field in _ASSIGNMENTS.items():
        add(option, dest=field, action="append", type=lambda text: text.partition("=")[::2])
    add("--tags", "--tag", "-t", action="extend", nargs="+")
    add("--model_name", dest="tags", action="append")
    add("--exclude", action="extend", nargs="+")
    add("--fast-math", action=argparse.BooleanOptionalAction)
    add("--seed", type=int)
    add("--release", dest="release_choices", action="extend", type=_names)
    add("--rocm", dest="release_choices", action="extend", type=_rocm_names)
    add("--image", dest="release_choices", action="append", type=lambda text: Release(text, image=text))
    add("--timeout", type=lambda text: None if text == "-1" else parse_duration(text))
    add("--secret", action="append", type=lambda text: text.partition("=")[0])
    add("--wrap", type=shlex.split)
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _rocm_names(text: str) -> list[str]:
    return [f"rocm-{name.removeprefix('rocm-')}" for name in _names(text)]
