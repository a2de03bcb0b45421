"""The record of which results are the accepted ones.

Each acceptance is a file of its own that is written once. So two writers need no lock, and two copies of a results
folder merge by copying their files together.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from runner.errors import UsageError
from runner.records import SCHEMA, Plan
from runner.results.store import read_stored
from runner.specs.base import Frozen, Variant
from runner.specs.baseline import BaselineSource, JobName, job_name
from runner.specs.job import Job
from runner.support.files import write_atomically

_FOLDER = "acceptances"


class Scope(Frozen, frozen=True):
    """What tells apart the runs of several machines and suites that share a results folder."""

    machine: str = ""
    """The label `machine`."""
    suite: str = ""
    """The name of the suite's file, whose folder differs from one checkout to the next."""
    settings: tuple[str, ...] = ()
    """Those of `--set`, which give a run other variants."""

    @classmethod
    def from_plan(cls, plan: Plan) -> Scope:
        settings = []
        if plan.request:
            selection = plan.request.selection
            settings = [f"{key}={value}" for key, value in selection.settings]
            if selection.fast_math is not None:
                settings.append(f"fast_math={selection.fast_math}")
        return cls(plan.labels.get("machine", ""), Path(plan.suite or "").name, tuple(sorted(settings)))

    def is_alike(self, other: Scope) -> bool:
        return (self.machine, self.suite) == (other.machine, other.suite)

    def shares_machine(self, other: Scope) -> bool:
        return self.machine == other.machine or not (self.machine and other.machine)


class KnownJob(Frozen, frozen=True):
    """What it takes to match a job with a later one, without its run."""

    id: str
    model: str
    release: str
    variant: Variant = {}
    tags: tuple[str, ...] = ()
    timed: bool = False
    """Whether its result has timings."""

    @classmethod
    def from_job(cls, job: Job, *, timed: bool = False) -> KnownJob:
        return cls(job.id, job.model, job.release.name, job.variant, job.tags, timed)

    @property
    def name(self) -> JobName:
        return job_name(self.model, self.variant, self.release)


class Acceptance(Frozen, frozen=True):
    source: BaselineSource
    """The run, and who accepted its results."""
    scope: Scope
    jobs: tuple[KnownJob, ...]
    retired: tuple[KnownJob, ...] = ()
    """Jobs that had an accepted result, and whose absence from that run was accepted."""
    schema: int = SCHEMA

    @property
    def when(self) -> str:
        return self.source.accepted.when if self.source.accepted else ""


def write_acceptance(results: Path, acceptance: Acceptance) -> None:
    folder = results / _FOLDER
    name = f"{acceptance.when.replace('-', '').replace(':', '')}-{os.urandom(4).hex()}.json"
    try:
        content = msgspec.json.format(msgspec.json.encode(acceptance))
        folder.mkdir(exist_ok=True)
        write_atomically(folder / name, content + b"\n", durable=True, replace=False)
    except UnicodeEncodeError as error:
        raise UsageError(f"{error.object!r} is not valid UTF-8", "Retype it.") from error
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}", "Accept as a user who can.") from error


def read_acceptances(results: Path) -> list[Acceptance]:
    """Newest first. One that cannot be read is an error, since an older one would silently take its place."""
    folder = results / _FOLDER
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".json") and not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    try:
        found = [read_stored(folder / name, Acceptance) for name in names]
    except UsageError as error:
        raise UsageError(error.cause, error.remedy or "Restore that file, or remove it and accept again.") from error
    return sorted(found, key=lambda acceptance: acceptance.when)[::-1]


def results_in_force(acceptances: list[Acceptance]) -> Iterator[tuple[Acceptance, KnownJob]]:
    """Yield the results that a baseline may use: each job's newest in each scope, and its newest with timings."""
    seen: set[object] = set()
    closed: set[object] = set()
    for acceptance in acceptances:
        scope = acceptance.scope.machine, acceptance.scope.suite
        closed.update((scope, job.name) for job in acceptance.retired)
        for job in acceptance.jobs:
            key = (scope, job.name)
            if key not in closed and (job.timed or key not in seen):
                yield acceptance, job
            seen.add(key)
            if job.timed:
                closed.add(key)
