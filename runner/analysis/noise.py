"""What other jobs and earlier runs tell about a job's noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median_low, variance

from runner.analysis.estimates import Noise

_MIN_POOLED = 10
# Few rounds cannot tell a noisier job from the rest, so they may borrow less.
_MAX_BORROWED_OVER_OWN = 6.0
_OUTSIDER_Z = 2.33
_MAX_STEPS = 3
_STEP_OVER_MEDIAN = 8.0


def pooled(noises: Sequence[Noise]) -> list[Noise]:
    """Each job's noise, drawn towards the others' as far as they agree.

    This is the moderated variance of Smyth, "Linear models and empirical Bayes methods for assessing differential
    expression in microarray experiments" (2004). A job that is plainly noisier than the rest keeps its own.
    """
    if len(noises) < _MIN_POOLED:
        return list(noises)
    logs = [math.log(noise.variance) - _log_bias(noise.df) for noise in noises]
    # A standard error is added, so that jobs which agree only by luck borrow little.
    scatter = variance(logs) * (1 + math.sqrt(2 / len(logs))) - fmean(_log_variance(noise.df) for noise in noises)
    max_df = fmean(noise.df for noise in noises) * min(_MAX_BORROWED_OVER_OWN, len(noises) / 3)
    prior_df = min(2 / scatter, max_df) if scatter > 0 else max_df
    if prior_df < 1:
        return list(noises)
    prior = math.exp(fmean(logs) + _log_bias(prior_df))

    def moderated(own: Noise) -> Noise:
        ninth = 2 / (9 * own.df)
        if own.variance > prior * (1 - ninth + _OUTSIDER_Z * math.sqrt(ninth)) ** 3:  # Wilson and Hilferty's chi-square
            return own
        return Noise((prior_df * prior + own.df * own.variance) / (prior_df + own.df), prior_df + own.df)

    return [moderated(noise) for noise in noises]


def between_runs(values: Sequence[float], *, has_many_steps: bool = False) -> Noise:
    """The noise of a difference between two runs, from at least three of them in order.

    Neighbours are compared, so a lasting step spoils one difference, and one that was undone two. A few such far-out
    differences are taken for real changes and left out. More than a few are this job's noise, unless
    `has_many_steps`.
    """
    moves = sorted(abs(later - earlier) for earlier, later in pairwise(values))
    usual = [move for move in moves if move <= _STEP_OVER_MEDIAN * median_low(moves)]
    if (has_many_steps or len(moves) - len(usual) <= _MAX_STEPS) and len(usual) > 1:
        moves = usual
    # Neighbouring differences share a run, which costs a third of their degrees of freedom.
    return Noise(fmean(move * move for move in moves), 2 * len(moves) ** 2 / (3 * len(moves) - 1))


def _log_bias(df: float) -> float:
    """The mean of the logarithm of a variance estimate, less the true one: digamma(df/2) - log(df/2)."""
    half = df / 2
    shifted = half + 3
    digamma = math.log(shifted) - 1 / (2 * shifted) - 1 / (12 * shifted**2) - sum(1 / (half + n) for n in range(3))
    return digamma - math.log(half)


def _log_variance(df: float) -> float:
    """The variance of the logarithm of a variance estimate: trigamma(df/2)."""
    half = df / 2
    shifted = half + 3
    return 1 / shifted + 1 / (2 * shifted**2) + 1 / (6 * shifted**3) + sum(1 / (half + n) ** 2 for n in range(3))
