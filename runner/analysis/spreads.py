"""Each job's recent values, which show how much it varies from run to run."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from statistics import fmean, median

from runner.analysis.summaries import JobKey, MetricKey, RunSummary, in_order, moment, unpack_layout
from runner.records import Plan
from runner.specs.base import Frozen

RECENT_RUNS = 30
_ENOUGH_RUNS = 10
_NEAR, _CALM = 1.2, 0.05


class Spread(Frozen, frozen=True):
    values: tuple[float, ...]
    """One for each run, oldest first."""
    hidden_variance: float = 0.0
    """The relative variance that one launch has on top of those values', where they are medians of several."""
    has_many_steps: bool = False
    """Whether every far-out jump is a real change, however many there are."""


Spreads = Mapping[tuple[JobKey, MetricKey], Spread]


def spreads_before(candidate: Plan, summaries: Iterable[RunSummary]) -> Spreads:
    """Collect each metric's values in the runs before the candidate.

    Later runs count only where there are few earlier ones, so an old comparison keeps its verdicts.
    """
    started = moment(candidate.started)
    unpack = cache(unpack_layout)
    points: dict[tuple[JobKey, MetricKey], list[tuple[float, float]]] = {}
    for summary in in_order(summaries):
        if summary.info.run == candidate.run:
            continue
        is_later = moment(summary.info.started) > started
        keys = [(layout.key, metric) for layout in map(unpack, summary.layouts) for metric in layout.metrics]
        values, hidden_variances = array("d", summary.values), array("d", summary.hidden_variances)
        for key, value, hidden in zip(keys, values, hidden_variances, strict=True):
            known = points.setdefault(key, [])
            if not is_later or len(known) < _ENOUGH_RUNS:
                known.append((value, hidden))
    return {key: _spread(known[-RECENT_RUNS:]) for key, known in points.items()}


def around_level(spread: Spread, level: float) -> Spread:
    """Leave out the runs that lay at other levels, so that earlier regressions do not pass for noise.

    They are told from noise by the calm of the runs that lie near this level.
    """
    near = [value for value in spread.values if level > 0 and 1 / _NEAR <= value / level <= _NEAR]
    moves = [math.log(later / earlier) for earlier, later in pairwise(near)]
    is_calm = len(moves) >= 2 and math.sqrt(fmean(move * move for move in moves)) <= _CALM
    return Spread(tuple(near) if is_calm else spread.values, spread.hidden_variance, has_many_steps=True)


def _spread(points: list[tuple[float, float]]) -> Spread:
    return Spread(tuple(value for value, _ in points), median(hidden for _, hidden in points))
