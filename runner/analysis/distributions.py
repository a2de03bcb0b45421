"""The distributions of the test statistics, where nothing has changed."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import accumulate
from statistics import NormalDist

# Past this many values the rank statistics are close to normal, and counting their outcomes gets slow.
_MAX_COUNTED = 100
_TINY = 1e-300


def t_tail(t: float, df: float) -> float:
    """The chance that Student's t exceeds `t`."""
    if t < 0:
        return 1 - t_tail(-t, df)
    return _incomplete_beta(df / 2, 0.5, df / (df + t * t)) / 2


def t_bound(tail: float, df: float) -> float:
    """The value that Student's t exceeds with the chance `tail`, which is under one half."""
    # Rounding down errs on the wide side, and lets most calls share an answer.
    return _t_bound(tail, max(math.floor(df * 10), 1) / 10 if df < 30 else math.floor(df))


@lru_cache(maxsize=4096)
def _t_bound(tail: float, df: float) -> float:
    low, high = 0.0, 2.0
    while t_tail(high, df) > tail:
        low, high = high, high * 2
    while high - low > high * 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, df) > tail else (low, middle)
    return high


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """The regularized function, by its continued fraction (DLMF 8.17.22) and Lentz's method."""
    if x <= 0 or x >= 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, 1 - x)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 2000):
        m = step // 2
        factor = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term = factor * x / ((a + step - 1) * (a + step))
        lower = 1 / (1 + term * lower or _TINY)
        upper = 1 + term / upper or _TINY
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-11:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


@lru_cache(maxsize=64)
def signed_rank_chances(pairs: int) -> tuple[float, ...]:
    """At each place, the chance that Wilcoxon's signed-rank statistic is at most that."""
    largest = pairs * (pairs + 1) // 2
    if pairs > _MAX_COUNTED:
        return _normal_chances(largest, largest * (2 * pairs + 1) / 12)
    ways = [1] + [0] * largest
    for rank in range(1, pairs + 1):
        for total in range(largest, rank - 1, -1):
            ways[total] += ways[total - rank]
    return _chances(ways)


@lru_cache(maxsize=64)
def rank_sum_chances(first: int, second: int) -> tuple[float, ...]:
    """At each place, the chance that Mann and Whitney's U is at most that."""
    largest = first * second
    if first + second > _MAX_COUNTED:
        return _normal_chances(largest, largest * (first + second + 1) / 12)
    # The counts are the coefficients of a Gaussian binomial, built one factor at a time.
    ways = [1] + [0] * largest
    for factor in range(1, first + 1):
        for total in range(largest, second + factor - 1, -1):
            ways[total] -= ways[total - second - factor]
        for total in range(factor, largest + 1):
            ways[total] += ways[total - factor]
    return _chances(ways)


def _chances(ways: list[int]) -> tuple[float, ...]:
    total = sum(ways)
    return tuple(count / total for count in accumulate(ways))


def _normal_chances(largest: int, variance: float) -> tuple[float, ...]:
    normal = NormalDist(largest / 2, math.sqrt(variance))
    return tuple(normal.cdf(value + 0.5) for value in range(largest + 1))
