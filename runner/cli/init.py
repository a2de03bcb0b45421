"""`dlm init`: start a suite, from nothing, from the models that lie here, or from a MAD project."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from runner.errors import UsageError
from runner.kinds.mad.converting import converted_project
from runner.suite.starters import EXAMPLE_SCRIPT, SCRIPT_PATH, starter_suite
from runner.support import outlet, progress
from runner.support.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="project", metavar="models.json", help="write the same suite as this project")
    parser.add_argument(
        "-o",
        "--output",
        default="models.yaml",
        metavar="FILE",
        help="the file to write (default: models.yaml; - prints)",
    )
    parser.add_argument("--force", action="store_true", help="replace the file where it exists")


def main(options: argparse.Namespace) -> int:
    is_printed = options.output == "-"
    path = Path("models.yaml" if is_printed else options.output).expanduser()
    if not is_printed:
        _check_free(path, options)
    text = converted_project(options.project, path.parent) if options.project else starter_suite(path.parent)
    if is_printed:
        outlet.show(text, end="")
        return 0
    path.parent.mkdir(parents=True, exist_ok=True)
    script = path.parent / SCRIPT_PATH
    if not options.project and not os.path.lexists(script):
        script.parent.mkdir(exist_ok=True)
        write_atomically(script, EXAMPLE_SCRIPT.encode())
        progress.say(f"Wrote {script}")
    write_atomically(path, text.encode())
    option = "" if path == Path("models.yaml") else f" --models {path}"
    progress.say(f"Wrote {path}. See it with `dlm list{option}`, and run it with `dlm run{option}`.")
    return 0


def _check_free(path: Path, options: argparse.Namespace) -> None:
    if path.is_dir() or path.suffix == ".json":
        raise UsageError(f"{path} cannot hold a suite in YAML", "Give -o a file's name that ends in .yaml.")
    if os.path.lexists(path) and not options.force:
        raise UsageError(f"{path} exists", "Give -o another name, or replace it with --force.")
    project = path.with_name("models.json")
    if project.exists() and path.name == "models.yaml" and not (options.project or options.force):
        cause = f"a new models.yaml would hide {project} from `dlm run`"
        raise UsageError(cause, f"Convert that with `dlm init --from {project}`, or give --force.")
