"""Choose the jobs of a run that need explaining, and the releases that each is to be tried on."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runner.analysis.changes import Change
from runner.errors import UsageError, suggest
from runner.explain.records import Case
from runner.explain.rules import rules_of
from runner.records import Row, Run, Status
from runner.reports.repeat import repeat_commands
from runner.specs.job import Job
from runner.specs.release import Release
from runner.suite.jobs import on_release


def cases_of(
    run: Run, model: str | None, releases: Sequence[Release], changes: Sequence[Change], baseline: Run | None
) -> list[Case]:
    """Return a case for each job that failed or regressed.

    A model that is named and has no such job is tested for a slowdown between its first and last release.
    """
    rows = _named_rows(run, model) if model else list(run.rows)
    regressions = _regressions_by_job(changes)
    commands = repeat_commands(run)
    counterparts = _Counterparts(run, baseline)
    cases = []
    for row in rows:
        is_failure = _is_failure(row, is_named=bool(model))
        if not is_failure and row.job.id not in regressions:
            continue
        if releases:
            earlier, later = _split(releases, row.job.release)
        else:
            earlier, _ = _split(counterparts.releases(row.job), row.job.release)
            later = ()  # the run's own later releases have rows of their own
        case = Case(row, row.job, earlier, later, repeat_command=commands[row.job.id])
        if not is_failure:
            change = regressions[row.job.id]
            case = dataclasses.replace(case, baselines=counterparts.baselines(change), metric=change.metric)
        cases.append(case)
    if model and not cases:
        return _slowdown_cases(rows, releases, counterparts, commands)
    return cases


def _is_failure(row: Row, *, is_named: bool) -> bool:
    """Whether the row is explained as a failure. A flaky job or a known failure is only where the user names it."""
    if row.status.is_red:
        return True
    return is_named and (row.flaky or row.status is Status.XFAIL)


def _regressions_by_job(changes: Sequence[Change]) -> dict[str | None, Change]:
    """Return one regressed metric for each job that has any, a main metric where there is one."""
    main_last = sorted(changes, key=lambda change: change.headline)
    return {
        change.candidate_job: change
        for change in main_last
        if change.verdict == "regressed" and change.kind == "metric"
    }


def _slowdown_cases(
    rows: Sequence[Row], releases: Sequence[Release], counterparts: _Counterparts, commands: Mapping[str, str]
) -> list[Case]:
    """Return a case for each model and variant, which holds its last release against the earlier ones."""
    ran = [row for row in rows if row.launches and row.status is not Status.SKIPPED]
    last_rows = {_model_and_variant(row.job): row for row in ran}
    cases = []
    for row in last_rows.values():
        *earlier, last = releases or counterparts.releases(row.job)
        if not earlier:
            continue
        if last == row.job.release:
            job, command = row.job, commands[row.job.id]
        else:
            job, command = on_release(row.job, last), ""
        baselines = tuple(on_release(job, release) for release in earlier)
        cases.append(Case(row, job, tuple(earlier), baselines=baselines, repeat_command=command))
    return cases


class _Counterparts:
    """The jobs that are the same but for their release: the baseline run's, then this one's."""

    def __init__(self, run: Run, baseline: Run | None) -> None:
        self._own = {row.job.id: row.job for row in run.rows}
        images = {row.job.id: row.shown.image_digest for row in run.rows if row.shown}
        self._before: dict[str, Job] = {}
        if baseline:
            self._before = {row.job.id: _pinned(row, images.get(row.job.id)) for row in baseline.rows}
        self._releases: dict[str, dict[str, Release]] = {}
        for job in (*self._before.values(), *self._own.values()):
            self._releases.setdefault(_model_and_variant(job), {})[job.release.name] = job.release

    def releases(self, job: Job) -> list[Release]:
        return list(self._releases[_model_and_variant(job)].values())

    def baselines(self, change: Change) -> tuple[Job, ...]:
        name = change.baseline_job or ""
        is_within_run = name in self._own and name != change.candidate_job
        found = self._own[name] if is_within_run else self._before.get(name)
        return (found,) if found else ()


def _pinned(row: Row, image_now: str | None) -> Job:
    """Return the baseline's job with its image named by digest, where the image has since changed under its name."""
    image = row.shown.image_digest if row.shown else None
    if not (image and image_now and image != image_now):
        return row.job
    old = row.job.release
    name = f"{old.name}@{image.rpartition(':')[2][:12]}"
    release = Release(
        name, image, gpu=old.gpu, provides=old.provides, env=old.env, engine=old.engine, target=old.target
    )
    return replace(row.job, release=release)


def _split(releases: Sequence[Release], own: Release) -> tuple[tuple[Release, ...], tuple[Release, ...]]:
    """Return the releases before and after a job's own. Where they do not include it, it comes last."""
    names = [release.name for release in releases]
    position = names.index(own.name) if own.name in names else len(names)
    return tuple(releases[:position]), tuple(releases[position + 1 :])


def _model_and_variant(job: Job) -> str:
    return repr((job.model, sorted(job.variant.items())))


def _named_rows(run: Run, name: str) -> list[Row]:
    exact = [
        row for row in run.rows if name in (row.job.model, row.job.id) or rules_of(row.job).is_named_by(row.job, name)
    ]
    if rows := exact or [row for row in run.rows if fnmatchcase(row.job.model, name)]:
        return rows
    raise UsageError(f"run {run.plan.run} has no model '{name}'", suggest(name, (row.job.model for row in run.rows)))
