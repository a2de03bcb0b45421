"""The options that choose a format and its files, and the printing of results."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from runner.errors import DlmError, UsageError
from runner.reports.formats import BY_EXTENSION, FORMATS, PERF_CSV, RUN_FORMATS
from runner.support import outlet, progress
from runner.support.files import write_atomically

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison
    from runner.analysis.series import Series
    from runner.records import Run

_SUITE_FILES = ("models.yaml", "models.json", "data.json")


@dataclass(frozen=True)
class _Target:
    path: Path
    format: str


def add_output_options(parser: argparse.ArgumentParser, formats: Sequence[str] = RUN_FORMATS) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--format", choices=formats, help="default: table, or what the extension of -o says")
    group.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="write the results to this file, and the table to standard output; repeatable",
    )
    parser.set_defaults(output_formats=tuple(formats))


def check_output(options: argparse.Namespace) -> None:
    """Refuse now what could otherwise fail only after hours of work."""
    for target in _targets(options):
        _check_writable(target, options)


def print_run(run: Run, options: argparse.Namespace, comparisons: Sequence[Comparison] = ()) -> None:
    def append(target: _Target) -> bool:
        if target.format != PERF_CSV and (options.format or not _is_expected_as_perf_csv(target, run)):
            return False
        from runner.kinds.mad.perf_csv import writing

        writing.append(target.path, run, again=bool(getattr(options, "resume", None)) and not run.plan.notes_exports)
        return True

    def render(name: str) -> str:
        keywords = {"strict": getattr(options, "strict", False)} if FORMATS[name].takes_strict else {}
        text: str = _module(name).render_run(run, comparisons, **keywords)
        return text

    deliver(options, render, append)


def print_comparisons(comparisons: Sequence[Comparison], options: argparse.Namespace) -> None:
    deliver(options, lambda name: _module(name).render_comparisons(comparisons))


def print_history(series: Sequence[Series], options: argparse.Namespace) -> None:
    deliver(options, lambda name: _module(name).render_history(series))


def deliver(
    options: argparse.Namespace, render: Callable[[str], str], append: Callable[[_Target], bool] | None = None
) -> None:
    """Send what `render` makes of a format's name to each place that the options name.

    Files come first, since standard output may be a closed pipe. One that fails does not cost the others.
    """
    targets = _targets(options)
    failures = []
    for target in targets:
        try:
            if not (append and append(target)):
                _write_file(target, render(target.format))
            progress.say(f"Wrote {target.path}")
        except (OSError, DlmError) as error:
            failures.append(f"cannot write {target.path}: {getattr(error, 'strerror', None) or error}")
    name = "table" if targets else options.format or "table"
    _write_standard_output(render(name), name)
    if failures:
        raise DlmError("; ".join(failures), "The results are stored, so the report can be made again.")


def _module(format_name: str) -> ModuleType:
    return FORMATS[format_name].module


def _targets(options: argparse.Namespace) -> list[_Target]:
    names = [name for name in dict.fromkeys(options.output) if name not in ("-", "/dev/stdout")]
    if "" in names:
        raise UsageError("-o names no file", "Is a variable unset?")
    if len(names) > 1 and options.format:
        raise UsageError("--format cannot serve several -o files", "Leave it out: each file's extension decides.")
    paths = [Path(name).expanduser() for name in names]
    return [_Target(path, options.format or _format_of(path, options.output_formats)) for path in paths]


def _format_of(path: Path, formats: Sequence[str]) -> str:
    name = BY_EXTENSION.get(path.suffix.lower())
    if name == "csv" and PERF_CSV in formats and (path.name == "perf.csv" or _is_perf_csv(path)):
        return PERF_CSV
    if name is None or name not in formats:
        extensions = ", ".join(extension for extension, name in BY_EXTENSION.items() if name in formats)
        raise UsageError(f"the name of {path} does not tell its format", f"End it in {extensions}, or give --format.")
    return name


def _is_perf_csv(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    from runner.kinds.mad.perf_csv.reading import is_perf_csv

    return is_perf_csv(path)


def _is_expected_as_perf_csv(target: _Target, run: Run) -> bool:
    """Whether it is a new CSV file, and the run has jobs whose users take that for madengine's columns."""
    from runner.kinds.registry import known_kind

    if target.format != "csv" or (target.path.exists() and target.path.stat().st_size):
        return False
    return any(kind and kind.csv_format == PERF_CSV for kind in map(known_kind, run.plan.jobs))


def _check_writable(target: _Target, options: argparse.Namespace) -> None:
    path = target.path
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir():
        raise UsageError(f"{path} is a folder", "Give -o the name of a file.")
    if path.exists() and not path.is_file():
        return
    if not folder.is_dir():
        if (results := getattr(options, "results", None)) and folder == Path(os.path.realpath(results)):
            return
        raise UsageError(f"cannot write {path}: the folder {folder} does not exist", "Create it first.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise UsageError(f"cannot write {path}: permission denied", "Give -o another file.")
    suites = (getattr(options, "models", None), *_SUITE_FILES)
    if path.exists() and any(suite and os.path.exists(suite) and path.samefile(suite) for suite in suites):
        raise UsageError(f"-o would overwrite the suite's file {path}", "Give -o another file.")
    if target.format != PERF_CSV and _is_perf_csv(path):
        raise UsageError(f"{path} holds madengine's results, which -o would overwrite", "Give -o another file.")


def _write_file(target: _Target, text: str) -> None:
    content = outlet.encoded(_module("table").without_colour(text) if target.format == "table" else text)
    if target.path.exists() and not target.path.is_file():
        target.path.write_bytes(content)
    else:
        write_atomically(Path(os.path.realpath(target.path)), content)


def _write_standard_output(text: str, format_name: str) -> None:
    """Write the table in the locale's encoding, for people, and every other format in UTF-8, for programs."""
    is_table = format_name == "table"
    if is_table and not progress.uses_colour(sys.stdout):
        text = _module("table").without_colour(text)
    outlet.show_bytes(text, sys.stdout.encoding if is_table else "utf-8")
