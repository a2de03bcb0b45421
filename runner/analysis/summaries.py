"""The little that the history needs of each run, packed so that a year of runs loads at once."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from statistics import fmean, median

import msgspec

from runner.analysis.environments import Environment, environment_of, gpu_of, machine_of
from runner.analysis.metrics import Readings, headlines, min_change, min_difference, watched_readings
from runner.kinds.registry import known_kind
from runner.records import Plan, Row, Run
from runner.specs.base import Better, Frozen, RunInfo, Variant
from runner.specs.baseline import job_name

SUMMARY_FORMAT = 5
"""Raise this when a summary's layout or meaning changes. Stored ones are then made again."""


class JobKey(Frozen, frozen=True, array_like=True):
    """What keeps series apart. A release counts by its name, whatever image that stood for on the night."""

    model: str
    variant: str
    release: str
    machine: str
    gpu: str


class MetricKey(Frozen, frozen=True, array_like=True):
    name: str
    unit: str
    better: Better | None


class JobLayout(Frozen, frozen=True, array_like=True):
    key: JobKey
    variant: Variant
    metrics: tuple[MetricKey, ...]
    min_changes: tuple[float, ...]
    headlines: tuple[str, ...]
    min_differences: tuple[float, ...] = ()


class RunSummary(Frozen, frozen=True):
    info: RunInfo
    layouts: list[bytes]
    """A packed `JobLayout` for each job with metrics. Most nights repeat them, so few need unpacking."""
    values: bytes
    """A double for each metric of each of those jobs: the median over its launches."""
    hidden_variances: bytes
    """For each value, the relative variance that one launch has on top of that median's."""
    environments: bytes
    problems: tuple[str, ...]


class _Environments(Frozen, frozen=True):
    groups: list[tuple[str, msgspec.Raw]]
    """Jobs share most groups, such as their packages, so each is kept once."""
    of_jobs: list[list[int]]


def job_key(row: Row, plan: Plan) -> JobKey:
    return JobKey(*job_name(row.job.model, row.job.variant, row.job.release.name), machine_of(row, plan), gpu_of(row))


def summarize(run: Run) -> RunSummary:
    layouts, environments, values, hidden_variances = [], [], array("d"), array("d")
    for row in run.rows:
        if kind := known_kind(row.job):
            row = kind.current(row)
        readings = watched_readings(row)
        if not readings:
            continue
        layouts.append(msgspec.msgpack.encode(_layout(row, run.plan, readings)))
        environments.append(environment_of(row, run.plan))
        for found in readings.values():
            values.append(median(found.by_round.values()))
            hidden_variances.append(_hidden_variance(list(found.by_round.values())))
    info = RunInfo(run.plan.run, run.plan.started, run.plan.labels)
    return RunSummary(info, layouts, values.tobytes(), hidden_variances.tobytes(), _pack(environments), run.problems)


def _layout(row: Row, plan: Plan, readings: dict[str, Readings]) -> JobLayout:
    return JobLayout(
        key=job_key(row, plan),
        variant=row.job.variant,
        metrics=tuple(MetricKey(name, found.unit, found.better) for name, found in readings.items()),
        min_changes=tuple(min_change(row.job, name) for name in readings),
        headlines=tuple(sorted(headlines(readings))),
        min_differences=tuple(min_difference(row, name) for name in readings),
    )


def unpack_layout(packed: bytes) -> JobLayout:
    return msgspec.msgpack.decode(packed, type=JobLayout)


class StoredEnvironments:
    """The environments of a summary's jobs, unpacked as they are asked for."""

    def __init__(self, summary: RunSummary) -> None:
        self._stored = msgspec.msgpack.decode(summary.environments, type=_Environments)
        self._groups: dict[int, tuple[str, dict[str, str]]] = {}

    def of_job(self, place: int) -> Environment:
        for number in self._stored.of_jobs[place]:
            if number not in self._groups:
                name, packed = self._stored.groups[number]
                self._groups[number] = (name, msgspec.msgpack.decode(packed))
        return dict(self._groups[number] for number in self._stored.of_jobs[place])


def in_order(summaries: Iterable[RunSummary]) -> list[RunSummary]:
    """Sort summaries, oldest first. A run that was copied twice stands once."""
    fullest_last = sorted(summaries, key=lambda summary: len(summary.values))
    unique = {summary.info.run: summary for summary in fullest_last}
    return sorted(unique.values(), key=lambda summary: (moment(summary.info.started), summary.info.run))


def moment(started: str) -> float:
    """Convert a start time to seconds since 1970. A time that cannot be read counts as the earliest."""
    try:
        parsed = datetime.fromisoformat(started.replace("Z", "+00:00"))
        return parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return -math.inf


def _hidden_variance(values: list[float]) -> float:
    if len(values) < 2 or min(values) <= 0:
        return 0.0
    logs = [math.log(value) for value in values]
    center = fmean(logs)
    return fmean((value - center) ** 2 for value in logs)


def _pack(environments: Iterable[Environment]) -> bytes:
    numbers: dict[tuple[str, bytes], int] = {}

    def numbered(environment: Environment) -> Iterator[int]:
        for name, facts in environment.items():
            yield numbers.setdefault((name, msgspec.msgpack.encode(facts)), len(numbers))

    of_jobs = [list(numbered(environment)) for environment in environments]
    return msgspec.msgpack.encode(_Environments([(name, msgspec.Raw(facts)) for name, facts in numbers], of_jobs))
