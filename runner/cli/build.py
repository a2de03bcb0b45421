"""`dlm build`: make the releases' images and environments ahead of a run."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.cli import values
from runner.cli.requests import run_request
from runner.cli.selection import add_selection_options
from runner.errors import ExitStatus, SetupError, UsageError
from runner.records import SCHEMA, Schedule, Status
from runner.releases.runtime import check_executor, describe_release, prepare_release
from runner.results.log_causes import telling_lines
from runner.runs.selection import select_jobs
from runner.specs.base import ExecutorName, Frozen
from runner.specs.release import Release
from runner.support import progress
from runner.support.cache import cache_in_use, cache_root, content_key
from runner.support.files import write_atomically
from runner.support.secrets import masked
from runner.support.units import duration_text


class BuildResult(Frozen, frozen=True):
    release: str
    executor: ExecutorName
    status: Status
    reason: str = ""
    description: str = ""
    seconds: float = 0.0
    image: str | None = None
    image_id: str | None = None
    python: str | None = None
    pushed: str | None = None
    packages: dict[str, str] = {}
    log: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    add = parser.add_argument_group("how to build").add_argument
    add(
        "--push",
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
    add("--format", choices=("table", "json"), default="table", help="how to print the outcome")


def main(options: argparse.Namespace) -> int:
    selected = select_jobs(run_request(options))
    suite, jobs = selected.suite, selected.jobs
    wanted = list({content_key(job.release, job.executor): (job.release, job.executor) for job in jobs}.values())
    for release, executor in wanted:
        check_executor(release, executor)
    registry = _registry(options.push, suite.cluster.registry if suite else None, [one for _, one in wanted])
    with cache_in_use(), progress.live_display():
        outcomes = [_make(release, executor, registry, options) for release, executor in wanted]
    if options.format == "json":
        print(masked(msgspec.json.format(msgspec.json.encode({"schema": SCHEMA, "releases": outcomes})).decode()))
    else:
        print(progress.printable(masked("\n".join(map(_as_text, outcomes)))))
    return ExitStatus.FAILED if any(outcome.status.is_red for outcome in outcomes) else ExitStatus.OK


def _registry(typed: str | None, in_suite: str | None, executors: list[ExecutorName]) -> str | None:
    if typed is None:
        return None
    if "docker" not in executors:
        raise UsageError("--push has nothing to push, since no chosen release is an image", "Add --executor docker.")
    if not (registry := typed or in_suite):
        raise UsageError("--push needs a registry", "Name one after it, or as `cluster: {registry: ...}` in the suite.")
    return registry


def _make(release: Release, executor: ExecutorName, registry: str | None, options: argparse.Namespace) -> BuildResult:
    outcome = BuildResult(release.name, executor, Status.PENDING)
    if options.dry_run:
        return replace(outcome, description=describe_release(release, executor))
    if options.no_cache:
        release = replace(release, rebuild=os.urandom(8).hex())
    try:
        runtime = prepare_release(release, executor, timeout_s=options.build_timeout, refresh=options.pull)
        outcome = replace(
            outcome,
            status=Status.PASS,
            seconds=round(runtime.build_seconds, 3),
            image=runtime.image,
            image_id=runtime.image_id,
            python=runtime.python[-1] if executor == "local" else None,
            packages=runtime.packages,
        )
        if registry and executor == "docker":
            from runner.releases.images import push_release

            outcome = replace(outcome, pushed=push_release(release, runtime, registry, timeout_s=options.build_timeout))
    except SetupError as error:
        reason = "\n".join([str(error), *(f"| {line}" for line in telling_lines(error.log) if line not in str(error))])
        return replace(outcome, status=Status.ERROR, reason=reason, log=_keep_log(release, error.log))
    return outcome


def _keep_log(release: Release, log: str) -> str | None:
    """There is no run folder, so the cache keeps each release's last failure."""
    path = Path(cache_root(), "build-logs", f"{content_key(release.name, release.dockerfile)}.txt")
    if not log:
        return None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, masked(log).encode(errors="replace"))
    except OSError:
        progress.say(log)
        return None
    return str(path)


def _as_text(outcome: BuildResult) -> str:
    if outcome.status is Status.PENDING:
        return f"{outcome.release}: {outcome.description}"
    if outcome.status is Status.ERROR:
        lines = [f"{outcome.release}: error", *outcome.reason.splitlines()]
        return "\n  ".join([*lines, *([f"log: {outcome.log}"] if outcome.log else [])])
    how = f"made in {duration_text(outcome.seconds)}" if outcome.seconds else "already there"
    pushed = f"\n  pushed to {outcome.pushed}" if outcome.pushed else ""
    return f"{outcome.release}: {outcome.image or outcome.python} ({how}){pushed}"
