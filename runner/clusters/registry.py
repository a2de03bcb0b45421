"""Find the clusters. Each folder beside this file is one, so a new cluster needs no line here."""

from __future__ import annotations

import importlib
from pathlib import Path

from runner import clusters
from runner.clusters.interface import Cluster
from runner.errors import DlmError, UsageError, suggest
from runner.results.store import is_detached, submitted_to
from runner.specs.job import ClusterSpec
from runner.support import progress


def cluster_names() -> tuple[str, ...]:
    """List the clusters, without importing any."""
    files = [file for folder in clusters.__path__ for file in Path(folder).glob("*/cluster.py")]
    return tuple(sorted({file.parent.name for file in files}))


def cluster_class(name: str) -> type[Cluster]:
    names = cluster_names()
    if name not in names:
        raise UsageError(f"this dlm has no cluster '{name}'", suggest(name, names))
    found: type[Cluster] = importlib.import_module(f"{clusters.__name__}.{name}.cluster").CLUSTER
    return found


def open_cluster(spec: ClusterSpec) -> Cluster:
    """Connect to a cluster. Raises `MachineError` if it cannot be reached from here."""
    return cluster_class(spec.name)(spec)


def catch_up(run_folder: Path) -> None:
    """Bring a detached run up to date with what its cluster says. Any other run is left alone."""
    name = submitted_to(run_folder)
    if name is None or not is_detached(run_folder):
        return
    try:
        summary = cluster_class(name).catch_up(run_folder)
    except (DlmError, OSError) as error:
        progress.warn(f"the run is on a cluster, and its unfinished rows may be out of date: {error}")
        return
    if summary:
        progress.say(f"on the cluster: {summary}")
