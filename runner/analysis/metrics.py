"""Which of a job's figures count as evidence, and what part each plays."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from functools import lru_cache

from runner.kinds.registry import known_kind
from runner.records import Attempt, Row, Status
from runner.specs.base import Better, Frozen
from runner.specs.job import Job

DEFAULT_MIN_CHANGE = 0.03
SCORE_MIN_CHANGE = 0.005
UNSTEADY_MIN_CHANGE = 0.10

_SCORE_WORDS = re.compile(r"accuracy|acc|top[15]|f1|exact|spearman|pearson|bleu|rouge[12l]?|auc|perplexity|wer")
_TIMING_WORDS = re.compile(r"time|latency|throughput|per|[mun]?s|sec(?:onds)?")
_FROM_THE_SAME_SAMPLES = re.compile(r"latency_(?:p9\d+|mean)|throughput")
_COSTS = ("load_time", "compile_time", "first_run", "peak_memory")


class Readings(Frozen, frozen=True):
    """One metric over a job's launches."""

    unit: str
    better: Better
    by_round: dict[int, float]


def readings_of(row: Row) -> dict[str, Readings]:
    """Return the metrics that can be compared. Timings of a failed job, or under a profiler, say nothing."""
    timed = not (row.job.wrapper or row.status.is_red or row.status is Status.XFAIL)
    found: dict[str, Readings] = {}
    for launch in row.launches:
        status = launch.verdict.status
        all_count = timed and status in (Status.PASS, Status.INCONCLUSIVE)
        scores_count = status in (Status.PASS, Status.INCONCLUSIVE, Status.FAIL)
        for name, metric in launch.verdict.metrics.items():
            counts = all_count or (scores_count and is_score(name))
            spec = row.job.metrics.get(name)
            better = (spec and spec.better) or metric.better
            if counts and better and math.isfinite(metric.value):
                if name not in found:
                    found[name] = Readings(metric.unit, better, {})
                found[name].by_round[launch.round] = metric.value
    return found


@lru_cache(maxsize=4096)
def is_score(name: str) -> bool:
    """Whether the metric measures quality, which a second launch is expected to repeat exactly."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return any(map(_SCORE_WORDS.fullmatch, words)) and not any(map(_TIMING_WORDS.fullmatch, words))


def leader_of(name: str, names: Collection[str]) -> str | None:
    """Return the name of the median latency that comes from the same samples as this metric."""
    base, at, size = name.partition("@")
    leader = f"latency_p50{at}{size}"
    return leader if leader in names and _FROM_THE_SAME_SAMPLES.fullmatch(base) else None


def headlines(names: Collection[str]) -> set[str]:
    """Return the metrics that a job is run for."""
    leading = {name for name in names if not leader_of(name, names)}
    main = leading.difference(_COSTS)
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


def launch_of(row: Row) -> Attempt | None:
    """Return an attempt that shows where and on what the job ran, if it did."""
    attempt = row.shown or (row.launches[0] if row.launches else None)
    if attempt is None or attempt.verdict.status in (Status.ERROR, Status.SKIPPED, Status.CANCELLED):
        ran = (launch for launch in row.launches if launch.verdict.metrics)
        return next(ran, None)
    return attempt
