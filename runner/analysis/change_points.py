"""Lasting steps in a series of nightly values.

Lone outliers are clipped, binary segmentation proposes steps freely, and the weakest is then dropped until each that
remains is both large and beyond the noise. The noise is what the remaining steps leave unexplained, allowing for nights
that resemble their neighbours.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from runner.analysis.distributions import t_bound

MIN_RUNS_A_SIDE = 3
MIN_RUNS_BETWEEN = 5
"""Between two steps. Somewhere in a long series, three outliers will come together."""
_FALSE_ALARM_CHANCE = 0.002
# Neighbouring places share nearly all their data, so a long series is no more than about this many separate tests.
_MAX_SEPARATE_TESTS = 100
_PROPOSING_Z = 3.0
_CLIP_SIGMAS = 2.5
_WINDOW = 10
_MIN_NOISE_OVER_MIN_CHANGE = 0.1
_MAX_AUTOCORRELATION = 0.9

Values = NDArray[np.float64]


def find_steps(values: Values, min_change: float, min_difference: float = 0.0) -> list[int]:
    """Return the place of the first value after each step.

    A step is at least `min_change`, which is a share of the level before, and at least `min_difference`.
    """
    if len(values) < 2 * MIN_RUNS_A_SIDE:
        return []
    lowest = values.min()
    if lowest == values.max():
        return []
    if lowest > 0:
        scaled = np.log(values)
        min_noise = max(min_change * _MIN_NOISE_OVER_MIN_CHANGE, 1e-9)
        smallest = min_change / 2
    else:  # Zero and below have no logarithm. Differences then count, as a share of the largest value.
        scaled = values / np.abs(values).max()
        min_noise = 1e-9
        smallest = 0.0
    sigma = max(_rough_noise(scaled), min_noise)
    # Most series hold no step, which clipping around one median shows at a fraction of the cost.
    center, reach = _median(scaled), max(_CLIP_SIGMAS * sigma, 2 * smallest)
    if not _proposed(np.minimum(np.maximum(scaled, center - reach), center + reach), sigma, smallest):
        return []
    clipped_values = _without_outliers(scaled, sigma)
    steps = _proposed(clipped_values, sigma, smallest)
    while steps:
        doubtful = _weakest(clipped_values, steps, min_noise)
        if doubtful is None:
            steps = _relocated(scaled, steps, sigma)
            doubtful = _smallest_or_briefest(values, steps, min_change, min_difference)
        if doubtful is None:
            break
        del steps[doubtful]
    return steps


def levels(values: Values, steps: list[int]) -> list[float]:
    """Return the median of each stretch between steps."""
    return [_median(values[start:end]) for start, end in pairwise((0, *steps, len(values)))]


def _median(values: Values) -> float:
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2]) / 2 + float(ordered[len(values) // 2]) / 2


def _smallest_or_briefest(values: Values, steps: list[int], min_change: float, min_difference: float) -> int | None:
    """Choose the step to drop, unless all are large enough and last."""
    edges, heights = (0, *steps, len(values)), levels(values, steps)
    sizes = [_relative_size(before, after) for before, after in pairwise(heights)]

    def holds(stretch: int, neighbour: int) -> bool:
        own = values[edges[stretch] : edges[stretch + 1]]
        middle = heights[stretch] / 2 + heights[neighbour] / 2
        agreeing = np.count_nonzero(own > middle if heights[stretch] > middle else own < middle)
        return bool(agreeing >= (MIN_RUNS_A_SIDE if stretch in (0, len(steps)) else MIN_RUNS_BETWEEN))

    for step in sorted(range(len(steps)), key=sizes.__getitem__):
        is_small = sizes[step] < min_change - 1e-9 or abs(heights[step + 1] - heights[step]) < min_difference
        if is_small or not (holds(step, step + 1) and holds(step + 1, step)):
            return step
    return None


def _relative_size(before: float, after: float) -> float:
    if before:
        return abs(after / before - 1)
    return math.inf if after else 0.0


def _rough_noise(values: Values) -> float:
    """A standard deviation from the moves between neighbours, which steps and outliers hardly touch."""
    moves = np.abs(values[1:] - values[:-1])
    place = (len(moves) - 1) * 3 // 4
    upper_quartile = float(np.partition(moves, place)[place])
    if upper_quartile:
        return upper_quartile / 1.627  # that quartile of the moves of a standard normal series
    plateaus = np.diff(np.flatnonzero(moves), prepend=-1, append=len(moves))
    brief_moves = np.count_nonzero(np.minimum(plateaus[:-1], plateaus[1:]) < MIN_RUNS_A_SIDE)
    if brief_moves <= len(moves) / 10:
        return 0.0
    return math.sqrt(float(moves @ moves) / (2 * len(moves)))  # a coarse timer, which mostly repeats itself


def _without_outliers(values: Values, sigma: float) -> Values:
    """Keep each value near the median of those around it, which follows a step and ignores a brief excursion."""
    side, edge = MIN_RUNS_BETWEEN - 1, 2 * MIN_RUNS_A_SIDE - 1
    padded = np.concatenate(([_median(values[:edge])] * side, values, [_median(values[-edge:])] * side))
    medians = np.sort(sliding_window_view(padded, 2 * side + 1))[:, side]
    reach = _CLIP_SIGMAS * sigma
    clipped: Values = np.clip(values, medians - reach, medians + reach)
    return clipped


def _proposed(values: Values, sigma: float, smallest: float) -> list[int]:
    sums = np.zeros(len(values) + 1)
    np.cumsum(values - values[0], out=sums[1:])
    steps, stretches = [], [(0, len(values))]
    while stretches:
        start, end = stretches.pop()
        if end - start < 2 * MIN_RUNS_A_SIDE:
            continue
        if place := _best_split(sums[start : end + 1], sigma, smallest):
            steps.append(start + place)
            stretches += [(start, start + place), (start + place, end)]
    return sorted(steps)


def _best_split(sums: Values, sigma: float, smallest: float) -> int | None:
    count = len(sums) - 1
    shares, weights = _split_weights(count)
    inner = sums[MIN_RUNS_A_SIDE : count - MIN_RUNS_A_SIDE + 1]
    scores = np.abs(inner - sums[0] - shares * (sums[-1] - sums[0])) * weights
    best = int(scores.argmax())
    if scores[best] >= _PROPOSING_Z * sigma and scores[best] * weights[best] >= smallest:
        return best + MIN_RUNS_A_SIDE
    # A step that was soon undone hardly moves the two halves, but shows between neighbouring windows.
    # In a short stretch, wide windows would both hold part of it.
    windows = (_WINDOW,) if count > 4 * _WINDOW else (_WINDOW, MIN_RUNS_BETWEEN)
    for window in windows:
        if count > 2 * window:
            moves = np.abs(sums[2 * window :] + sums[: -2 * window] - 2 * sums[window:-window]) / window
            best = int(moves.argmax())
            if moves[best] >= max((_PROPOSING_Z + 1) * sigma * math.sqrt(2 / window), smallest):
                return best + window
    return None


@lru_cache(maxsize=256)
def _split_weights(count: int) -> tuple[Values, Values]:
    left = np.arange(MIN_RUNS_A_SIDE, count - MIN_RUNS_A_SIDE + 1, dtype=np.float64)
    return left / count, np.sqrt(count / (left * (count - left)))


def _weakest(values: Values, steps: list[int], min_noise: float) -> int | None:
    """Choose the step to drop, unless all are beyond the noise."""
    edges = np.array((0, *steps, len(values)))
    counts = edges[1:] - edges[:-1]
    means = np.add.reduceat(values, edges[:-1]) / counts
    residuals = values - np.repeat(means, counts)
    squares = float(residuals @ residuals)
    df = len(values) - len(counts)
    autocorrelation = float(residuals[1:] @ residuals[:-1]) / squares if squares > min_noise**2 * df else 0.0
    # Each fitted level takes away some of the autocorrelation of neighbours, which is put back here.
    autocorrelation += (1 + 3 * autocorrelation) * len(counts) / len(values)
    autocorrelation = min(max(autocorrelation, 0.0), _MAX_AUTOCORRELATION)
    variance = max(squares / df * (1 + autocorrelation) / (1 - autocorrelation), min_noise**2)
    scores = np.abs(means[1:] - means[:-1]) / np.sqrt(variance * (1 / counts[1:] + 1 / counts[:-1]))
    # A short stretch between two steps could have been picked in many more ways than one that reaches an end.
    tests = min(len(values), _MAX_SEPARATE_TESTS) * (1 if len(steps) == 1 else 10)
    weakest = int(scores.argmin())
    return weakest if scores[weakest] < t_bound(_FALSE_ALARM_CHANCE / tests, df) else None


def _relocated(values: Values, steps: list[int], sigma: float) -> list[int]:
    """Move each step to the median of where it may lie between its neighbours. Outliers count for little."""
    edges = [0, *steps, len(values)]
    for number, (before, after) in enumerate(pairwise(levels(values, steps)), start=1):
        stretch = values[edges[number - 1] : edges[number + 1]]
        # A level may hold steps too small to report. Its values must not all pass for outliers beside a large one.
        scale = max(sigma, abs(after - before) / 6)
        misfit_before, misfit_after = (np.minimum(((stretch - level) / scale) ** 2, 9) for level in (before, after))
        costs = np.cumsum(misfit_before - misfit_after)[MIN_RUNS_A_SIDE - 1 : len(stretch) - MIN_RUNS_A_SIDE]
        belief = np.cumsum(np.exp((costs.min() - costs) / 2))
        edges[number] = edges[number - 1] + MIN_RUNS_A_SIDE + int(np.searchsorted(belief, belief[-1] / 2))
    return edges[1:-1]
