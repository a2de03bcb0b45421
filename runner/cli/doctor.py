"""`dlm doctor`: what this machine can run, and how to fix what it cannot."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from runner.cli.requests import options_of
from runner.cli.selection import add_release_options
from runner.doctor.checks import Check, check_suite, machine_checks, release_checks
from runner.errors import ExitStatus
from runner.machine.gpus import discover_gpus
from runner.machine.host import describe_host
from runner.records import SCHEMA, Gpu
from runner.runs.release_choice import chosen_releases
from runner.specs.request import ReleaseOptions
from runner.suite.contents import Suite
from runner.support import outlet, progress
from runner.support.secrets import masked
from runner.support.units import size_text

_WIDTH = 100
_STATUS_WIDTH = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a release, it also says whether that one can run here, and exits 3 if it cannot."
    summary = "run jobs that test pinning, sensors and the engines on this machine's GPUs"
    parser.add_argument("--hardware", action="store_true", help=summary)
    parser.add_argument("--models", metavar="FILE", help="the suite whose releases may be named")
    parser.add_argument("--format", choices=("table", "json"), default="table", help="how to print the findings")
    add_release_options(parser)


def main(options: argparse.Namespace) -> int:
    gpus = discover_gpus()
    suite, suite_check = check_suite(options.models)
    if options.hardware:
        with progress.live_display():
            tested = hardware_checks(options, suite)
        checks = [*machine_checks(gpus), *tested]
    else:
        named = chosen_releases(options_of(ReleaseOptions, options), suite) if options.release_choices else None
        checks = [*machine_checks(gpus), suite_check]
        checks += release_checks(
            named, suite, gpus, checks, executor=options.executor, device=options.device, env=dict(options.env)
        )
    if options.format == "json":
        report = {"schema": SCHEMA, "host": describe_host(), "gpus": gpus, "checks": checks}
        outlet.show(masked(msgspec.json.format(msgspec.json.encode(report)).decode()))
    else:
        outlet.show(progress.printable(masked(_as_text(checks, gpus))))
    if not any(check.status == "problem" for check in checks):
        return ExitStatus.OK
    return ExitStatus.FAILED if options.hardware else ExitStatus.MACHINE


def hardware_checks(options: argparse.Namespace, suite: Suite | None) -> list[Check]:
    """Run the checks of `--hardware` with the releases that the options name, or else with the host's."""
    from runner.doctor import hardware

    chosen = options_of(ReleaseOptions, options)
    gpus = hardware.gpus_to_test(chosen.device)
    if not chosen.release_choices:
        chosen = replace(chosen, release_choices=(hardware.release_of_the_host(gpus[0]),))
    return hardware.check_hardware(
        gpus, chosen_releases(chosen, suite), executor=chosen.executor, env=dict(chosen.env), timeout_s=chosen.timeout
    )


def _as_text(checks: Sequence[Check], gpus: Sequence[Gpu]) -> str:
    name_width = max(len(check.name) for check in checks) + 2
    lines = []
    for check in checks:
        start = f"{check.status:<{_STATUS_WIDTH}}{check.name:<{name_width}}"
        for text in filter(None, (check.detail, check.remedy)):
            lines += textwrap.wrap(
                text,
                _WIDTH,
                initial_indent=start,
                subsequent_indent=" " * len(start),
                break_long_words=False,
                break_on_hyphens=False,
            )
            start = " " * len(start)
    if gpus:
        lines += ["", _gpu_table(gpus)]
    return "\n".join(lines)


def _gpu_table(gpus: Sequence[Gpu]) -> str:
    from tabulate import tabulate

    rows = [
        (
            gpu.index,
            gpu.vendor,
            gpu.pci,
            gpu.arch,
            size_text(gpu.memory_bytes) if gpu.memory_bytes else "",
            f"renderD{gpu.render_minor}" if gpu.render_minor else "",
            gpu.name,
        )
        for gpu in sorted(gpus, key=lambda gpu: (gpu.vendor, gpu.index))
    ]
    return tabulate(rows, ("GPU", "vendor", "PCI address", "arch", "memory", "device", "name"), disable_numparse=True)
