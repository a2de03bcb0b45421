"""The options that choose a suite, its entries and releases, and the jobs that they add up to."""

from __future__ import annotations

import argparse
import dataclasses
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from runner.cli import mad_options, values
from runner.errors import UsageError
from runner.records import Gpu
from runner.releases.table import BASE_IMAGE, WHEEL_URL, find_release, with_arguments
from runner.specs.base import Vendor
from runner.specs.job import Job
from runner.specs.mad import SECRET_MARK, MadSpec
from runner.specs.model import ModelSpec
from runner.specs.release import Release
from runner.specs.script import ScriptSpec
from runner.suite import settings
from runner.suite.contents import UNPLACED, Entry, Suite
from runner.suite.document import Node
from runner.suite.jobs import Target, placed
from runner.suite.loading import load_suite
from runner.suite.planning import Overrides, overridden, plan_jobs
from runner.suite.selecting import EVERYTHING, select
from runner.suite.value_types import elements_of, variable_name
from runner.support import progress, secrets

# Where there is no GPU any vendor will do: the run then refuses to start, and a dry run still works.
_USUAL_VENDOR: Vendor = "amd"


def add_selection_options(parser: argparse.ArgumentParser) -> None:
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
    add_release_options(parser)
    mad_options.add_mad_options(parser)


def add_release_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run it on")
    # One list, so that releases keep their order whichever option names them.
    for option, metavar, make, summary in (
        ("--rocm", "X.Y", _rocm_names, "short for --release rocm-X.Y"),
        ("--release", "NAME", _names, "a release; repeatable (default: the suite's defaults.release, else local)"),
        ("--image", "REF", _image, "an image as a release; repeatable"),
    ):
        group.add_argument(option, dest="release_choices", action="extend", type=make, metavar=metavar, help=summary)
    group.add_argument("--executor", choices=("docker", "local"), help="where jobs run (default: by release)")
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


def selected_jobs(options: argparse.Namespace) -> tuple[Suite, list[Job]]:
    suite = chosen_suite(options)
    return suite, jobs_of(suite, _selected_entries(suite, options), options)


def chosen_suite(options: argparse.Namespace) -> Suite:
    return load_suite(options.models)


def _selected_entries(suite: Suite, options: argparse.Namespace) -> list[Entry]:
    entries = select(suite.entries, options.tags or suite.default_tags or [EVERYTHING], options.exclude)
    if not options.tags and suite.default_tags:
        progress.say(
            f"selected {len(entries)} of {len(suite.entries)} entries by the suite's default_tags: "
            f"{', '.join(suite.default_tags)} (--tags all selects every one)"
        )
    return entries


def jobs_of(suite: Suite, entries: list[Entry], options: argparse.Namespace) -> list[Job]:
    mad_options.refuse_unusable_flags(options, entries)
    if mad_options.has_mad_models(entries):
        entries = _with_mad_context(suite, entries, options)
    overrides = dataclasses.replace(
        _job_overrides(options, suite, entries), matrix=_matrix(options), data=_data(options.data), seed=options.seed
    )
    jobs = plan_jobs(suite, entries, _targets(options, suite), overrides)
    refusals = (
        f"{job.model}: {work.refusal}" for job in jobs if isinstance(work := job.work, MadSpec) and work.refusal
    )
    for warning in dict.fromkeys((*(text for entry in entries for text in entry.warnings), *refusals)):
        progress.warn(warning)
    return jobs


def _with_mad_context(suite: Suite, entries: list[Entry], options: argparse.Namespace) -> list[Entry]:
    from runner.kinds.mad import planning, reading

    context = mad_options.context_of(options)
    releases, gpus = chosen_releases(options, suite), _gpus_here()
    vendors = (context.values.get("gpu_vendor"), *(release.gpu for release in releases), *(gpu.vendor for gpu in gpus))
    vendor = next(filter(None, vendors), _USUAL_VENDOR)
    context = dataclasses.replace(
        context,
        vendor=vendor,
        architecture=next((gpu.arch for gpu in gpus if gpu.vendor == vendor), ""),
        secret_names=tuple(_provide_secrets(options, suite)),
        uses_images=all(release.image for release in releases),
    )
    return planning.completed(reading.updated(entries), suite.entries, context)


def chosen_releases(options: argparse.Namespace, suite: Suite | None = None) -> list[Release]:
    """In the order given, with `--device gpu` and the build options applied."""
    own = suite.releases if suite else {}
    if options.release_choices:
        found = [one if isinstance(one, Release) else find_release(one, own) for one in options.release_choices]
    elif suite and suite.default_releases:
        found = [_default_release(name, node, own) for name, node in suite.default_releases]
    else:
        found = [find_release("local", own)]
    releases = list({release.name: release for release in found}.values())
    if options.device == "gpu" and not all(release.gpu for release in releases):
        vendor = next((gpu.vendor for gpu in _gpus_here()), _USUAL_VENDOR)
        releases = [replace(release, gpu=release.gpu or vendor) for release in releases]
    return _with_build_options(releases, options, suite)


def lone_jobs(
    name: str, work: ModelSpec | ScriptSpec | MadSpec, options: argparse.Namespace, *, fast_math: bool
) -> list[Job]:
    """The jobs of something that is in no suite, one for each chosen release."""
    job = Job(id="", model=name, release=UNPLACED, work=work, gpus=1, fast_math=fast_math)
    job = overridden(job, _job_overrides(options, None), {})
    return [placed(job, target) for target in _targets(options, None)]


def _targets(options: argparse.Namespace, suite: Suite | None) -> list[Target]:
    return [
        Target(release, options.executor, on_cpu=options.device == "cpu") for release in chosen_releases(options, suite)
    ]


def _default_release(name: str, node: Node, own: Mapping[str, Release]) -> Release:
    try:
        return find_release(f"rocm-{name}" if name[0].isdigit() and name not in own else name, own)
    except UsageError as error:
        raise node.error(error.cause, error.remedy) from error


def _gpus_here() -> list[Gpu]:
    from runner.machine.gpus import discover_gpus

    return discover_gpus()


def _with_build_options(releases: list[Release], options: argparse.Namespace, suite: Suite | None) -> list[Release]:
    secret = _provide_secrets(options, suite)
    named = {BASE_IMAGE: options.base_image, WHEEL_URL: options.wheel_url}
    args = dict(options.build_arg) | {name: value for name, value in named.items() if value}

    def is_built(release: Release) -> bool:
        return bool(release.dockerfile) or (options.executor == "docker" and not release.image)

    builds_own = suite and mad_options.has_mad_models(suite.entries) and not all(one.image for one in releases)
    if args and not (builds_own or any(map(is_built, releases))):
        cause = f"{', '.join(args)} would have no effect, since no chosen release is built"
        raise UsageError(cause, "Choose one with --rocm or --release, or add --executor docker.")
    built = []
    for release in releases:
        if is_built(release):
            release = with_arguments(release, args)
            held = (*release.secret_args, *(name for name in release.args if name in secret))
            public = {name: value for name, value in release.args.items() if name not in held}
            release = replace(release, args=public, secret_args=tuple(dict.fromkeys(held)))
        built.append(release)
    return built


def _provide_secrets(options: argparse.Namespace, suite: Suite | None, also: Iterable[str] = ()) -> set[str]:
    """Hand the values to `support.secrets`, the command line's last, and return the names."""
    typed = [text.partition("=") for text in options.secret]
    names = {variable_name(name, Node.from_option("--secret", name)) for name, _, _ in typed}
    for release in suite.releases.values() if suite else ():
        for name in names.intersection((*release.args, *release.env)):
            cause = f"--secret {name}: the suite's release {release.name} holds its value, and each run stores that"
            raise UsageError(cause, "Name it in that release's secret_args, or remove it there.")
    names.update(also, (name for name, _ in options.env if SECRET_MARK in name))
    given: dict[str, str] = {}
    if suite:
        names.update(name for entry in suite.entries for name in entry.job.secrets)
        names.update(name for release in suite.releases.values() for name in release.secret_args)
        given = {name: value for entry in suite.entries for name, value in entry.job.env.items() if name in names}
        given |= suite.secret_values
    for name, value in (*given.items(), *options.build_arg, *options.env, *((n, v) for n, sign, v in typed if sign)):
        if name in names:
            secrets.provide(name, value)
    for name in filter(secrets.is_known, names):
        secrets.value_of(name)  # masks a value from dlm's environment before anything is printed
    return names


def _job_overrides(options: argparse.Namespace, suite: Suite | None, entries: Sequence[Entry] = ()) -> Overrides:
    secret = _provide_secrets(options, suite, also=(name for entry in entries for name in entry.job.secrets))
    env = {variable_name(name, Node.from_option("--env", name)): value for name, value in options.env}
    marked = (*(text.partition("=")[0] for text in options.secret), *(name for name in env if name in secret))
    return Overrides(timeout_s=options.timeout, env=env, secrets=marked, wrapper=options.wrap)


def _matrix(options: argparse.Namespace) -> dict[str, tuple[Node, ...]]:
    matrix: dict[str, tuple[Node, ...]] = {}
    for spelling, text in options.settings:
        key, node = settings.canonical_key(spelling), Node.from_option(f"--set {spelling}", text)
        matrix[key] = (*matrix.get(key, ()), *(elements_of(node, split=True) or [node.part("")]))
    if options.fast_math is not None:
        if settings.FAST_MATH in matrix:
            raise UsageError("--set fast_math says the same as --fast-math or --no-fast-math", "Give one of them.")
        matrix[settings.FAST_MATH] = (Node.from_option("--fast-math", str(options.fast_math)),)
    return matrix


def _data(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    data = {}
    for name, typed in given:
        data[name] = os.path.abspath(os.path.expanduser(typed))
        if not (typed and os.path.exists(data[name])):
            raise UsageError(f"--data {name}: there is no file or folder '{typed}'", "Give the path of the data.")
    return data


def _assignments(metavar: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "type": values.assignment, "metavar": metavar}


def _names(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise argparse.ArgumentTypeError("the name is empty")
    return names


def _rocm_names(text: str) -> list[str]:
    return [f"rocm-{version.removeprefix('rocm-')}" for version in _names(text)]


def _image(text: str) -> list[Release]:
    if text.split() != [text]:
        raise argparse.ArgumentTypeError(f"'{text}' is not the name of an image")
    return [Release(name=text, image=text)]


def _wheel(text: str) -> str:
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def _timeout(text: str) -> float | None:
    """madengine's -1 leaves the limit to the suite."""
    return None if text == "-1" else values.duration(text)


_command = values.option_type(lambda text: tuple(shlex.split(text)))
