"""The options that choose a suite, its entries and releases."""

from __future__ import annotations

import argparse
import os
import shlex
from typing import Any, get_args

from runner.cli import mad_options, values
from runner.executors.registry import executor_names
from runner.specs.images import image_file
from runner.specs.load import Scenario
from runner.specs.release import Release


def add_selection_options(parser: argparse.ArgumentParser, *, builds: bool = False) -> None:
    group = parser.add_argument_group("what to run")
    group.add_argument(
        "--models", metavar="FILE", help="the suite, or zoo (default: ./models.yaml, ./models.json, else the built-in)"
    )
    words: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "TAG"}
    group.add_argument("-t", "--tags", "--tag", **words, help="entries with any of these tags or names; a+b needs both")
    group.add_argument("--exclude", **words, default=[], help="leave out entries with any of these tags or names")
    group.add_argument(
        "--set", **_assignments("KEY=V1,V2"), dest="settings", help="the values of a matrix key, such as batch=1,4"
    )
    group.add_argument(
        "--fast-math", action=argparse.BooleanOptionalAction, help="short for --set fast_math=on, or =off"
    )
    group.add_argument("--data", **_assignments("NAME=PATH"), help="where a task's named data lies, such as imagenet")
    group.add_argument("--seed", type=values.at_least(0), metavar="N", help="the seed of inputs and of task subsets")
    group.add_argument("--generate", action="store_true", help="run the models as generators, through their caches")
    group.add_argument("--scenario", choices=get_args(Scenario), help="put the models under MLPerf LoadGen's load")
    group.add_argument("--profile", action="store_true", help="record the time of each operator, from an untimed run")
    group.add_argument("--recompile", action="store_true", help="compile in every launch, and load no saved program")
    add_release_options(parser)
    mad_options.add_mad_options(parser, builds=builds)


def add_release_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run it on")
    # One list, so that releases keep their order whichever option names them.
    for option, metavar, make, summary in (
        ("--rocm", "X.Y", _rocm_names, "short for --release rocm-X.Y"),
        ("--release", "NAME", _names, "a release; repeatable (default: the suite's defaults.release, else local)"),
        ("--image", "REF", _image, "an image, or a .sif file or archive, as a release; repeatable"),
    ):
        group.add_argument(option, dest="release_choices", action="extend", type=make, metavar=metavar, help=summary)
    group.add_argument("--executor", choices=executor_names(), help="where jobs run (default: by release)")
    group.add_argument(
        "--device", choices=("cpu", "gpu"), help="run a GPU release on its CPU, or give any other this machine's GPUs"
    )
    group.add_argument("--timeout", type=_timeout, metavar="TIME", help="a job's limit, such as 90 or 10m; 0 is none")
    group.add_argument("--env", **_assignments("NAME=VALUE"), help="an environment variable of every job")
    group.add_argument(
        "--secret", action="append", default=[], metavar="NAME[=VALUE]", help="a variable that no log or record shows"
    )
    group.add_argument("--wrap", type=_command, metavar="COMMAND", help="run each job under this, such as a profiler")
    group.add_argument("--base-image", metavar="REF", help="build releases on this image")
    group.add_argument("--wheel-url", type=_wheel, metavar="URL", help="build releases with this onnxruntime wheel")
    group.add_argument("--build-arg", **_assignments("NAME=VALUE"), help="a build argument of the releases")


def _assignments(metavar: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "type": values.assignment, "metavar": metavar}


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("the name is empty")
    return names


def _rocm_names(text: str) -> list[str]:
    return [f"rocm-{version.removeprefix('rocm-')}" for version in _names(text)]


def _image(text: str) -> list[Release]:
    if text.split() != [text] and not image_file(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not the name of an image")
    return [Release(name=text, image=text)]


def _wheel(text: str) -> str:
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def _timeout(text: str) -> float | None:
    """madengine's -1 leaves the limit to the suite."""
    return None if text == "-1" else values.duration(text)


_command = values.option_type(lambda text: tuple(shlex.split(text)))
