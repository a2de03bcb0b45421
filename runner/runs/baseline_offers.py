"""The earlier results that a baseline is chosen from: those of stored runs, or the accepted ones."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from runner.analysis.metrics import is_timed
from runner.errors import UsageError
from runner.records import Plan
from runner.results.acceptances import Acceptance, KnownJob, Scope
from runner.results.store import has_ended, read_plan, read_run
from runner.specs.baseline import BaselineSource


@dataclass(frozen=True)
class Offer:
    """One run's results, or those of one acceptance."""

    source: BaselineSource
    scope: Scope
    jobs: tuple[KnownJob, ...]
    finished: Callable[[Collection[str]], Iterable[KnownJob]]
    """Returns those of the jobs with these ids that have a result."""
    retired: tuple[KnownJob, ...] = ()
    is_expected: bool = True
    """Whether its jobs have gone missing where a later run of the same selection lacks them."""
    is_whole: bool = False
    """Whether it ran that very selection to its end, and so has reported the jobs that went missing before it."""


def source_of(plan: Plan, folder: Path) -> BaselineSource:
    return BaselineSource(plan.run, str(folder.absolute()), plan.started, plan.labels)


def offers_of_runs(candidate: Plan, folders: Iterable[Path], problems: list[str]) -> Iterator[Offer]:
    for folder in folders:
        try:
            plan = read_plan(folder)
        except UsageError as error:
            problems.append(str(error))
            continue
        if plan.run != candidate.run:
            yield Offer(
                source_of(plan, folder),
                Scope.from_plan(plan),
                tuple(map(KnownJob.from_job, plan.jobs)),
                partial(_finished_in, folder),
                is_expected=not plan.parent,
                is_whole=not plan.parent and _selection(plan) == _selection(candidate) and has_ended(folder),
            )


def offers_of_acceptances(acceptances: Iterable[Acceptance], results: Path) -> Iterator[Offer]:
    for acceptance in acceptances:
        # An acceptance lies beside its run, wherever the two have been copied to.
        folder = results.absolute() / Path(acceptance.source.folder).name
        source = replace(acceptance.source, folder=str(folder))
        yield Offer(source, acceptance.scope, acceptance.jobs, partial(_among, acceptance.jobs), acceptance.retired)


def _finished_in(folder: Path, ids: Collection[str]) -> Iterator[KnownJob]:
    rows = read_run(folder, only=ids).rows
    return (KnownJob.from_job(row.job, timed=is_timed(row)) for row in rows if not row.status.is_unfinished)


def _among(jobs: Iterable[KnownJob], ids: Collection[str]) -> Iterator[KnownJob]:
    return (job for job in jobs if job.id in ids)


def _selection(plan: Plan) -> object:
    selection = plan.request.selection if plan.request else None
    words = selection and (set(selection.tags), set(selection.exclude))
    return words, Scope.from_plan(plan), {job.release.name for job in plan.jobs}
