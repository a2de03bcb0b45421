"""The run flags of MAD and madengine, in the spellings of all their versions."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.errors import UsageError
from runner.kinds.mad.context import Context, read_context
from runner.kinds.mad.dockerfiles import BASE_DOCKER
from runner.specs.mad import SECRET_MARK, MadSpec
from runner.specs.release import Release
from runner.suite.contents import Entry
from runner.suite.document import read_text
from runner.support import secrets

_SWITCHES = {
    "--keep-model-dir": "keep each job's copy of the workspace",
    "--clean-docker-cache": "build the images again, without Docker's cache",
    "--skip-model-run": "build and set up, and leave out the models' scripts",
    "--disable-skip-gpu-arch": "run models also on the architectures that they skip",
    "--ignore-deprecated": "run deprecated models too",
}
_WITH_VALUE = {
    "--additional-context": ("JSON", "madengine's context, as JSON or a Python literal"),
    "--additional-context-file": ("FILE", "the same from a file; --additional-context is laid over it"),
    "--data-config": ("FILE", "default: data.json"),
    "--tools-config": ("FILE", "default: scripts/common/tools.json"),
    "--force-mirror-local": ("DIR", "keep what custom data providers fetch in this folder"),
}
_OTHER_SPELLINGS = {
    "--keep-model-dir": ("--keep_model_dir", "--keepModelDir"),
    "--clean-docker-cache": ("--clean_docker_cache",),
    "--ignore-deprecated": ("--ignore-deprecated-flag",),
    "--additional-context": ("-c", "--additionalContext"),
    "--additional-context-file": ("-f", "--additionalContextFile"),
    "--data-config": ("--data-config-file-name",),
    "--tools-config": ("--tools-json-file-name",),
}
# Each record holds the host's details, each job its whole log, and dlm leaves no perf_entry files to clean up.
_ALWAYS_SO = ("--sys-env-details", "--generate-sys-env-details", "--verbose", "--log_level", "--cleanup-perf")
_REFUSED = {
    "--manifest-file": "dlm finds a built image by the content of its inputs; `dlm build` makes them ahead.",
    "--manifest-output": "Each run's plan.json and records name its images.",
    "--summary-output": "Use -o summary.json.",
}


def add_mad_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for MAD and madengine suites")

    def add(option: str, summary: str, **form: Any) -> None:
        action = group.add_argument(option, help=summary, **form)
        if option in _OTHER_SPELLINGS:
            group.add_argument(*_OTHER_SPELLINGS[option], dest=action.dest, help=argparse.SUPPRESS, **form)

    for option, (metavar, summary) in _WITH_VALUE.items():
        add(option, summary, metavar=metavar)
    for option, summary in _SWITCHES.items():
        add(option, summary, action="store_true")
    group.add_argument("--model_name", dest="tags", action="append", help=argparse.SUPPRESS)
    group.add_argument(*_ALWAYS_SO, nargs="?", dest="always_so", help=argparse.SUPPRESS)
    for option in _REFUSED:
        group.add_argument(option, help=argparse.SUPPRESS)


def has_mad_models(entries: Sequence[Entry]) -> bool:
    return any(isinstance(entry.job.work, MadSpec) for entry in entries)


def refuse_unusable_flags(options: argparse.Namespace, entries: Sequence[Entry]) -> None:
    for option, remedy in _REFUSED.items():
        if _value(options, option):
            raise UsageError(f"dlm does not carry out {option}", remedy)
    if not has_mad_models(entries):
        for option in (*_WITH_VALUE, *_SWITCHES):
            if _value(options, option):
                raise UsageError(f"{option} is for MAD models, and none is selected", "See `dlm run --help`.")


def context_of(options: argparse.Namespace) -> Context:
    """Also carries over the context's keys that are options in dlm."""
    texts = []
    if file := options.additional_context_file:
        texts.append((file, read_text(Path(file).expanduser(), file)))
    if options.additional_context:
        texts.append(("--additional-context", options.additional_context))
    values, other = read_context(*texts)
    for variables in (values.get("docker_env_vars", {}), values.get("docker_build_arg", {}), dict(options.build_arg)):
        for name in (name for name in variables if SECRET_MARK in name):
            secrets.hide(variables[name])  # the run stores its command line, also where no job gets the value
    if image := values.get("MAD_CONTAINER_IMAGE"):
        if options.release_choices not in (None, [Release(image, image=image)]):
            raise UsageError("MAD_CONTAINER_IMAGE contradicts --rocm, --release and --image", "Give one of them.")
        options.release_choices = [Release(image, image=image)]
    if "docker_gpus" in values and getattr(options, "gpus", None) is None:
        options.gpus = values["docker_gpus"]
    if options.wheel_url:
        raise UsageError("--wheel-url has no effect on a MAD model's Dockerfile", "Use --build-arg.")
    if options.wrap and (values.get("encapsulate_script") or values.get("tools")):
        raise UsageError("--wrap would replace the context's encapsulate_script and tools", "Give one of them.")
    return Context(
        values,
        other,
        build_args=dict(options.build_arg) | ({BASE_DOCKER: options.base_image} if options.base_image else {}),
        data_file=_existing(options.data_config, "--data-config", unless="data.json"),
        tools_file=_existing(options.tools_config, "--tools-config", unless="scripts/common/tools.json"),
        mirror=options.force_mirror_local and os.path.abspath(os.path.expanduser(options.force_mirror_local)),
        rebuild=os.urandom(8).hex() if options.clean_docker_cache else "",
        keep_model_dir=options.keep_model_dir or getattr(options, "keep_alive", False),
        skip_model_run=options.skip_model_run,
        disable_skip_gpu_arch=options.disable_skip_gpu_arch,
        ignore_deprecated=options.ignore_deprecated,
    )


def _value(options: argparse.Namespace, option: str) -> object:
    return getattr(options, option.removeprefix("--").replace("-", "_"))


def _existing(name: str | None, option: str, *, unless: str) -> Path | None:
    """Command lines often spell out the default, which need not exist."""
    if name is None or os.path.normpath(name) == unless:
        return None
    if not (path := Path(name).expanduser()).is_file():
        raise UsageError(f"{option}: there is no file '{name}'")
    return path
