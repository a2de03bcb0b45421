"""The options that hand a run to a cluster, and finding a run that may be on one."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from msgspec.structs import replace

from runner.cli import values
from runner.errors import UsageError
from runner.results.store import find_run, is_detached
from runner.specs.job import ClusterSpec

_NAMED_SETTINGS = ("partition", "constraint", "account", "registry")


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a cluster").add_argument
    add("--cluster", choices=["slurm"], help="hand the jobs to Slurm")
    add("--partition", metavar="NAME", help="Slurm's partition")
    add("--constraint", metavar="FEATURES", help="the features that a node must have")
    add("--account", metavar="NAME", help="the account to charge")
    add(
        "--sbatch",
        "--sbatch-option",
        type=values.option_type(shlex.split),
        action="extend",
        default=[],
        metavar="OPTIONS",
        help="further sbatch options, as in --sbatch='--qos=high --exclusive'",
    )
    add("--registry", metavar="HOST/PATH", help="where `dlm build --push` put the images")
    add("--detach", action="store_true", help="submit and return; `dlm report` shows how far the run is")


def cluster_of(options: argparse.Namespace, configured: ClusterSpec | None) -> ClusterSpec | None:
    """The suite's or the stored settings, with the command line's on top; None for a run on this machine."""
    if not options.cluster:
        if given := [name for name in (*_NAMED_SETTINGS, "sbatch", "detach") if getattr(options, name)]:
            raise UsageError(f"--{given[0]} is for a run on a cluster", "Add --cluster slurm.")
        return None
    for name, why in (
        ("gpus", "Slurm chooses the GPUs"),
        ("keep_alive", "a kept container would hold a GPU that Slurm hands out again"),
        ("live_output", "the logs grow in the results folder, where `tail -f` shows them"),
    ):
        if getattr(options, name):
            raise UsageError(f"--{name.replace('_', '-')} does not go with --cluster: {why}", "Leave it out.")
    if options.detach and options.baseline:
        raise UsageError("a detached run has no results to gate yet", "Use `dlm compare` when it has ended.")
    cluster = configured or ClusterSpec()
    named = {name: value for name in _NAMED_SETTINGS if (value := getattr(options, name))}
    return replace(cluster, options=(*cluster.options, *options.sbatch), **named)


def find_current_run(results: Path, name: str) -> Path:
    """As `find_run`, with a detached run brought up to date first."""
    folder = find_run(results, name)
    if is_detached(folder):
        from runner.clusters.slurm.monitor import catch_up

        catch_up(folder)
    return folder
