"""Write a request as the command that asks for it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from runner.reports.words import number_word, option_words
from runner.specs.base import Frozen
from runner.specs.release import Release
from runner.specs.request import RunRequest, given_fields

_OPTION_NAMES = {"settings": "--set"}
_COMMAND_LINES = ("wrap", "sbatch")


def command_of(request: RunRequest, folder: str) -> list[str]:
    """The words of the command, to be typed in `folder`."""
    if request.check:
        from runner.reports.check_commands import check_words

        words = ["dlm", "check", *check_words(request.check, folder)]
    else:
        words = ["dlm", "run"]
    for options in (request.selection, request.releases, request.mad, request.running, request.cluster):
        words += words_of(options)
    return words


def words_of(options: Frozen) -> list[str]:
    """The words of those options of a request that were given. A field is spelled as its option is."""
    return [word for name, value in given_fields(options).items() for word in _field_words(name, value)]


def _field_words(name: str, value: Any) -> Iterator[str]:
    option = _OPTION_NAMES.get(name, f"--{name.replace('_', '-')}")
    if name == "release_choices":
        for choice in value:
            is_image = isinstance(choice, Release)
            yield from option_words("--image", choice.name) if is_image else option_words("--release", choice)
    elif name == "gpus":
        yield from option_words(option, ",".join(map(str, value)))
    elif name in _COMMAND_LINES:
        yield from option_words(option, shlex.join(value))
    elif isinstance(value, bool):
        yield option if value else f"--no-{option.removeprefix('--')}"
    elif isinstance(value, float):
        yield from option_words(option, number_word(value))
    elif isinstance(value, tuple):
        for item in value:
            yield from option_words(option, item if isinstance(item, str) else "=".join(item))
    else:
        yield from option_words(option, str(value))
