"""Small functions of dlm 1.0 that nothing uses any more."""

from __future__ import annotations

import ast
import os
import re
import sys
from contextlib import suppress

from runner.records import Run
from runner.support import secrets


def release_names(run: Run) -> tuple[str, ...]:
    return run.release_names


def release_name_list(run: Run) -> list[str]:
    return list(run.release_names)


def longest_bytes() -> int:
    return max((len(os.fsencode(text)) for text in secrets.hidden_texts(range(sys.maxsize))), default=0)


def major_minor(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def parse_pip_config(listing: str) -> dict[str, str]:
    """Read what `pip install` would use from the output of `pip config list`."""
    settings = {}
    for section in ("global", "install", ":env:"):
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE):
            with suppress(ValueError, SyntaxError):
                settings[name] = " ".join(str(ast.literal_eval(value)).split())
    return settings
