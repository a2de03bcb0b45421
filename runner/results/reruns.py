"""A run with its reruns laid over it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.errors import UsageError
from runner.records import Rerun, Row, Run, Status
from runner.results.lookup import heading_of, newest_first, present_place, start_of
from runner.results.store import PLAN, read_plan, run_folders


def family_of(folder: Path, results: Path) -> list[Path]:
    """List the first run that this one leads back to, and then all that run's reruns and theirs, oldest first."""
    line = [folder.absolute()]
    while (stored := read_plan(line[0]).parent) and (parent := present_place(stored, line[0])) not in line:
        if not (parent / PLAN).is_file():
            remedy = "Put it back beside the rerun, or report the rerun alone."
            raise UsageError(f"run {line[0].name} repeats jobs of {parent}, which is gone", remedy)
        line.insert(0, parent)

    family = {each.name: each for each in line}
    first, started = line[0], start_of(line[0])
    places = dict.fromkeys((results.absolute(), *(each.parent for each in line)))
    for other in reversed(newest_first([run for place in places for run in run_folders(place)])):
        parent_folder = heading_of(other).parent if start_of(other) >= started else None
        if parent_folder and Path(parent_folder).name in family:
            family.setdefault(other.name, other)
    return [first, *reversed(newest_first([each for each in family.values() if each != first]))]


def merged(family: Sequence[Run]) -> Run:
    """Give each job of the first run the row of the last run that finished it and did not skip it."""
    first, *reruns = family
    if not reruns:
        return first
    originals = {row.job.id: row for row in first.rows}
    rows = dict(originals)
    for rerun in reruns:
        for row in rerun.rows:
            known = rows.get(row.job.id)
            says_nothing = row.status.is_unfinished or row.status is Status.SKIPPED
            if known is None or known.status.is_unfinished or not says_nothing:
                rows[row.job.id] = _marked(row, rerun, originals.get(row.job.id))

    plan = replace(first.plan, jobs=tuple(row.job for row in rows.values()))
    # A cause that was found for a row does not hold for the one that replaces it.
    owners = {job: row.rerun.run if row.rerun else first.plan.run for job, row in rows.items()}
    findings = [one for run in family for one in run.findings if owners.get(one.job, first.plan.run) == run.plan.run]
    return Run(
        plan,
        first.folder,
        tuple(rows.values()),
        live=any(run.live for run in family),
        findings=tuple(findings),
        problems=tuple(problem for run in family for problem in run.problems),
        reruns=tuple(run.plan.run for run in reruns),
    )


def _marked(row: Row, rerun: Run, original: Row | None) -> Row:
    note = f"rerun: this is the result of run {rerun.plan.run}"
    if original is None:
        origin = Rerun(rerun.plan.run, rerun.folder)
        note += "; the first run did not have the job"
    else:
        origin = Rerun(rerun.plan.run, rerun.folder, original.status, original.reason)
        note += f"; the first run had {original.status}" + (f" ({original.reason})" if original.reason else "")
    return replace(row, rerun=origin, notes=(note, *row.notes), doubts=(note, *row.doubts))
