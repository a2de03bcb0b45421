"""`dlm build`: make the releases' images and environments ahead of a run."""

from __future__ import annotations

import argparse

import msgspec

from runner.cli import values
from runner.cli.requests import options_of, run_request
from runner.cli.selection import add_selection_options
from runner.errors import ExitStatus
from runner.records import SCHEMA, Schedule, Status
from runner.runs.building import BuildResult, build_releases
from runner.specs.request import BuildOptions
from runner.support import outlet, progress
from runner.support.secrets import masked
from runner.support.units import duration_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser, builds=True)
    add = parser.add_argument_group("how to build").add_argument
    add(
        "--push",
        "--registry",
        nargs="?",
        const="",
        metavar="REGISTRY",
        help="push the images there, for a cluster's nodes (default: the suite's cluster.registry)",
    )
    add("--pull", action="store_true", help="pull images and bases even where they are present")
    add("--no-cache", action="store_true", help="build images again, without Docker's cache")
    limit_s = Schedule().build_timeout_s
    summary = f"the limit for making a release (default: {duration_text(limit_s)})"
    add("--build-timeout", type=values.duration, default=limit_s, metavar="TIME", help=summary)
    add("--dry-run", action="store_true", help="only show what would be made")
    add("--format", choices=("table", "json"), default="table", help="how to print the results")


def main(options: argparse.Namespace) -> int:
    results = build_releases(run_request(options), options_of(BuildOptions, options))
    if options.format == "json":
        outlet.show(masked(msgspec.json.format(msgspec.json.encode({"schema": SCHEMA, "releases": results})).decode()))
    else:
        outlet.show(progress.printable(masked("\n".join(map(_as_text, results)))))
    return ExitStatus.FAILED if any(result.status.is_red for result in results) else ExitStatus.OK


def _as_text(result: BuildResult) -> str:
    if result.status is Status.PENDING:
        return f"{result.release}: {result.description}"
    if result.status is Status.ERROR:
        lines = [f"{result.release}: error", *result.reason.splitlines()]
        return "\n  ".join([*lines, *([f"log: {result.log}"] if result.log else [])])
    how = f"made in {duration_text(result.seconds)}" if result.seconds else "already there"
    pushed = f"\n  pushed to {result.pushed}" if result.pushed else ""
    return f"{result.release}: {result.image or result.python} ({how}){pushed}"
