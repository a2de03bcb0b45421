"""Find a stored run, which may still be going on a cluster."""

from __future__ import annotations

from pathlib import Path

from runner.clusters.registry import catch_up
from runner.records import Run
from runner.results.lookup import find_run
from runner.results.store import read_run
from runner.support import progress


def find_current_run(results: Path, name: str) -> Path:
    """The folder of the run that an id, a folder or `latest` names. A detached run is brought up to date first."""
    folder = find_run(results, name)
    catch_up(folder)
    return folder


def read_and_warn(results: Path, name: str) -> Run:
    """Read that run, with a warning for each of its files that cannot be read."""
    run = read_run(find_current_run(results, name))
    for problem in run.problems:
        progress.warn(problem)
    return run
