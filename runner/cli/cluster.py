"""The options that hand a run to a cluster."""

from __future__ import annotations

import argparse
import shlex

from runner.cli import values
from runner.clusters.registry import cluster_names


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a cluster").add_argument
    add("--cluster", choices=cluster_names(), help="hand the jobs to this kind of cluster")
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
    add("--registry", metavar="HOST/PATH", help="where `dlm build --push` put the images; also without --cluster")
    add("--detach", action="store_true", help="submit and return; `dlm report` shows how far the run is")
