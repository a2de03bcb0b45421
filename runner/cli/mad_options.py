"""The run flags of MAD and madengine, in the spellings of all their versions."""

from __future__ import annotations

import argparse
from typing import Any

from runner.errors import UsageError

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
    "--data-config": ("FILE", "madengine's data providers (default: data.json)"),
    "--tools-config": ("FILE", "madengine's tools (default: scripts/common/tools.json)"),
    "--force-mirror-local": ("DIR", "keep what custom data providers fetch in this folder"),
    "--manifest-file": ("FILE", "take the models, and the image of each, from this build manifest"),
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
    "--manifest-output": "`dlm build` writes one.",
    "--summary-output": "Use -o summary.json.",
}


def add_mad_options(parser: argparse.ArgumentParser, *, builds: bool = False) -> None:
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
        if builds and option == "--manifest-output":
            group.add_argument(option, dest="manifest", metavar="FILE", help="write a build manifest of the models")
        else:
            group.add_argument(option, help=argparse.SUPPRESS)


def refuse_unsupported_flags(options: argparse.Namespace) -> None:
    for option, remedy in _REFUSED.items():
        if getattr(options, option.removeprefix("--").replace("-", "_"), None):
            raise UsageError(f"dlm does not support {option}", remedy)
