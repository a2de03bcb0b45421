"""Turn parsed options into the frozen request that everything below `cli/` takes."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TypeVar

from runner.cli.mad_options import refuse_unsupported_flags
from runner.specs.base import Frozen
from runner.specs.request import ClusterOptions, MadOptions, ReleaseOptions, RunOptions, RunRequest, Selection

_Options = TypeVar("_Options", bound=Frozen)


def run_request(options: argparse.Namespace) -> RunRequest:
    """The request of a command that selects jobs from a suite."""
    refuse_unsupported_flags(options)
    return RunRequest(
        selection=options_of(Selection, options),
        releases=options_of(ReleaseOptions, options),
        mad=options_of(MadOptions, options),
        running=options_of(RunOptions, options),
        cluster=options_of(ClusterOptions, options),
    )


def options_of(group: type[_Options], options: argparse.Namespace) -> _Options:
    """Fill each field from the option of its name. One that was not given, or that the command lacks, is left out."""
    fields: dict[str, object] = {}
    for name in group.__struct_fields__:
        value = getattr(options, name, None)
        if isinstance(value, list):
            fields[name] = tuple(value)
        elif isinstance(value, Path):
            fields[name] = str(value)
        elif value is not None:
            fields[name] = value
    return group(**fields)
