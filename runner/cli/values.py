"""Types for the values of command-line options, and the options that most commands take."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from runner.specs.request import DEFAULT_RESULTS
from runner.support import units

_T = TypeVar("_T")


def option_type(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    """Make argparse show the message of a parser's `ValueError`."""

    def parse_option(text: str) -> _T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return parse_option


duration = option_type(units.parse_duration)
indexes = option_type(units.parse_indexes)


def at_least(smallest: int) -> Callable[[str], int]:
    def parse_count(text: str) -> int:
        if not (text.isdecimal() and len(text) < 19 and int(text) >= smallest):
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from {smallest} up")
        return int(text)

    return parse_count


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=VALUE")
    return name, value


def add_strict_option(add_argument: Callable[..., object]) -> None:
    add_argument("--strict", action="store_true", help="exit 4 where the verdict is undecided, and show that in JUnit")


def add_results_option(add_argument: Callable[..., object]) -> None:
    about = f"the folder of runs (default: ./{DEFAULT_RESULTS})"
    add_argument("--results", type=Path, default=Path(DEFAULT_RESULTS), metavar="DIR", help=about)
