"""Which of a job's figures count as evidence, and what part each plays."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from functools import lru_cache

from runner.kinds.registry import known_kind
from runner.records import SENSOR_METRICS, Attempt, Metric, Row, Status, without_point
from runner.specs.base import Better, Frozen
from runner.specs.job import Job
from runner.specs.model import BUILD_METRICS, has_loaded_program
from runner.specs.script import MetricSpec
from runner.support.metric_units import converted, usual_spelling

DEFAULT_MIN_CHANGE = 0.03
SCORE_MIN_CHANGE = 0.005
UNSTEADY_MIN_CHANGE = 0.10

_SCORE_WORDS = re.compile(r"accuracy|acc|top[15]|f1|exact|spearman|pearson|bleu|rouge[12l]?|auc|perplexity|wer")
_TIMING_WORDS = re.compile(r"time|latency|throughput|per|[mun]?s|sec(?:onds)?")
_FROM_THE_SAME_SAMPLES = re.compile(r"latency_(?:p9\d+|mean)|throughput")
_FROM_THE_SAME_TOKENS = ("time_per_token_p50", "time_per_token_p90", "time_per_token_p99", "tokens_per_second")

_JUDGED = (Status.PASS, Status.INCONCLUSIVE, Status.FAIL)

_MEMORY_WORDS = {"memory", "mem", "rss", "vram", "ram", "heap"}
_MIN_MEMORY_DIFFERENCE_BYTES = 10 * 2**20
_MIN_PERCENTAGE_POINTS = 0.05
_DISTANCE_WORDS = {"diff", "difference", "error", "err", "mae", "rmse"}
_FP32_ROUNDING = 1e-6


class Readings(Frozen, frozen=True):
    """One metric over a job's launches."""

    unit: str
    better: Better | None
    by_round: dict[int, float]


def readings_of(row: Row) -> dict[str, Readings]:
    """Return the metrics that can regress, which are those with a direction."""
    return {name: readings for name, readings in watched_readings(row).items() if readings.better}


def is_timed(row: Row) -> bool:
    """Whether the row's timings count. Those of a failed job, or under a profiler, say nothing."""
    return not (row.job.wrapper or row.status.is_red or row.status in (Status.XFAIL, Status.SKIPPED))


def ran_to_its_end(row: Row) -> bool:
    """Whether the row may have timings at all, if those of a failure are let count."""
    return not row.job.wrapper and row.status in (*_JUDGED, Status.XFAIL, Status.XPASS)


def watched_readings(row: Row, *, despite_failure: bool = False) -> dict[str, Readings]:
    """Return the metrics that are compared and have a history, with or without a direction."""
    timed = ran_to_its_end(row) if despite_failure else is_timed(row)
    found: dict[str, Readings] = {}
    ignored: set[str] = set()
    for launch in row.launches:
        status = launch.verdict.status
        scores_count = status in _JUDGED
        all_count = timed and scores_count and (despite_failure or status is not Status.FAIL)
        for name, metric in launch.verdict.metrics.items():
            counts = all_count or (scores_count and is_score(name))
            if name in ignored or not (counts and math.isfinite(metric.value)):
                continue
            if name not in found:
                if not is_watched(row.job, name, metric):
                    ignored.add(name)
                    continue
                found[name] = Readings(usual_spelling(metric.unit), _direction(row.job, name, metric), {})
            # A tool may print 990 ms in one round and 1.1 s in the next. What measures something else is no evidence.
            value = converted(metric.value, usual_spelling(metric.unit), found[name].unit)
            if value is not None:
                found[name].by_round[launch.round] = value
    return found


def compared_readings(row: Row, *, despite_failure: bool = False) -> dict[str, Readings]:
    """Like `watched_readings`, with one value of each figure that the row has from an earlier run's compiling.

    A history leaves those out, or it would take one measurement for many that agree.
    """
    found = watched_readings(row, despite_failure=despite_failure)
    if ran_to_its_end(row) if despite_failure else is_timed(row):
        for name in BUILD_METRICS:
            metric = row.metrics.get(name)
            if metric and is_from_earlier_run(row, name) and is_watched(row.job, name, metric):
                found[name] = Readings(
                    usual_spelling(metric.unit), _direction(row.job, name, metric), {0: metric.value}
                )
    return found


def needs_compiling(row: Row, name: str) -> bool:
    """Whether some launch lacks this metric because it loaded a saved program."""
    return name in BUILD_METRICS and any(has_loaded_program(launch.verdict.details) for launch in row.launches)


def is_from_earlier_run(row: Row, name: str) -> bool:
    return needs_compiling(row, name) and not any(name in launch.verdict.metrics for launch in row.launches)


def is_watched(job: Job, name: str, metric: Metric) -> bool:
    spec = _spec(job, name)
    if spec and not spec.compare:
        return False
    if metric.better or (spec and spec.better):
        return True
    kind = known_kind(job)
    return name not in SENSOR_METRICS and not (kind and name in kind.descriptive_metrics)


def _direction(job: Job, name: str, metric: Metric) -> Better | None:
    spec = job.metrics.get(name) or job.metrics.get(without_point(name))
    if better := (spec and spec.better) or metric.better:
        return better
    kind = known_kind(job)
    return kind.direction_of(without_point(name), metric.unit) if kind else None


def _spec(job: Job, name: str) -> MetricSpec | None:
    """Return what the suite says of a metric, or else of the one that it repeats for a size of a dynamic batch."""
    return job.metrics.get(name) or job.metrics.get(name.partition("@")[0])


@lru_cache(maxsize=4096)
def is_score(name: str) -> bool:
    """Whether the metric measures quality, which a second launch is expected to repeat exactly."""
    words = re.findall(r"[a-z0-9]+", without_point(name).lower())
    return any(map(_SCORE_WORDS.fullmatch, words)) and not any(map(_TIMING_WORDS.fullmatch, words))


def leader_of(name: str, names: Collection[str]) -> str | None:
    """Return the name of the typical time that comes from the same samples as this metric."""
    base, at, size = name.partition("@")
    # A script may report two such names that have nothing to do with each other. A generation has them all.
    if name in _FROM_THE_SAME_TOKENS and all(each in names for each in ("time_per_token", *_FROM_THE_SAME_TOKENS)):
        return "time_per_token"
    leader = f"latency_p50{at}{size}"
    return leader if leader in names and _FROM_THE_SAME_SAMPLES.fullmatch(base) else None


def headlines(names: Collection[str]) -> set[str]:
    """Return the metrics that a job is run for."""
    leading = {name for name in names if not leader_of(name, names)}
    main = leading.difference(BUILD_METRICS)
    return leading if all(map(is_score, main)) else main


def min_change(job: Job, name: str) -> float:
    """Return the smallest relative change that matters."""
    base = name.partition("@")[0]
    for key in (name, base):
        spec = job.metrics.get(key)
        if spec and spec.min_change is not None:
            return spec.min_change
    if is_score(name):
        return SCORE_MIN_CHANGE
    kind = known_kind(job)
    if kind and base in kind.unsteady_metrics:
        return max(UNSTEADY_MIN_CHANGE, job.min_change or 0)
    return DEFAULT_MIN_CHANGE if job.min_change is None else job.min_change


def min_difference(row: Row, name: str) -> float:
    """Return the smallest absolute change that matters, in the metric's unit. A change must pass both."""
    for key in (name, name.partition("@")[0]):
        spec = row.job.metrics.get(key)
        if spec and spec.min_difference is not None:
            return spec.min_difference
    if name not in row.metrics:
        return 0.0
    unit, words = row.metrics[name].unit, set(re.findall("[a-z]+", without_point(name).lower()))
    if words & _MEMORY_WORDS and (floor := converted(_MIN_MEMORY_DIFFERENCE_BYTES, "B", unit)):
        return floor
    if unit == "%":
        return _MIN_PERCENTAGE_POINTS
    if not unit and words & _DISTANCE_WORDS:
        return _FP32_ROUNDING
    kind = known_kind(row.job)
    return kind.min_difference(name, row.metrics) if kind else 0.0


def launch_of(row: Row) -> Attempt | None:
    """Return an attempt that shows where and on what the job ran, if it did."""
    attempt = row.shown or (row.launches[0] if row.launches else None)
    if attempt is None or attempt.verdict.status in (Status.ERROR, Status.SKIPPED, Status.CANCELLED):
        ran = (launch for launch in row.launches if launch.verdict.metrics)
        return next(ran, None)
    return attempt
