"""How far one set of launches lies from another, and how likely that is by chance. Values are logarithms."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from runner.analysis.distributions import rank_sum_chances, signed_rank_chances, t_bound, t_tail
from runner.specs.base import Frozen

MIN_LAUNCHES = 3
_TRIMMED_SHARE = 0.2
# Four tests split a comparison's chance of a false alarm. Student's t with pooled noise is the most sensitive,
# and can pass levels that ten ranks never reach. Plain t serves a job far quieter than the rest; the others
# survive outliers.
_POOLED_SHARE, _PLAIN_SHARE, _TRIMMED_T_SHARE, _RANK_SHARE = 0.8, 0.05, 0.1, 0.05


class Noise(Frozen, frozen=True):
    """The variance of a difference between two launches, and the degrees of freedom that it is known with."""

    variance: float
    df: float


@dataclass(frozen=True)
class Estimate:
    """A shift between two sets of launches, with its bounds."""

    shift: float
    low: float
    high: float
    p_value: float
    """One-sided, in the direction of the shift. It may be overstated where the bounds hold zero."""


@dataclass(frozen=True)
class TwoSamples:
    """The values of both sides, at least `MIN_LAUNCHES` each."""

    before: Sequence[float]
    after: Sequence[float]
    paired: bool
    min_noise: float
    """A floor under the standard deviation, as a few equal readings do not prove that there is none."""

    @property
    def rounds(self) -> float:
        return 2 / (1 / len(self.before) + 1 / len(self.after))

    @property
    def differences(self) -> list[float]:
        return [after - before for before, after in zip(self.before, self.after, strict=True)]


def noise_of(sample: TwoSamples) -> Noise:
    return _mean_shift(sample, trimmed=False)[1]


def estimate_by_ranks(sample: TwoSamples, pooled: Noise, tail: float) -> Estimate:
    """Hodges and Lehmann's estimate, with the bounds of Wilcoxon's or Mann and Whitney's test at `tail` each."""
    if sample.paired:
        pairs = sample.differences
        shifts = sorted((one + other) / 2 for place, one in enumerate(pairs) for other in pairs[place:])
        rank_p_values = signed_rank_chances(len(pairs))
    else:
        shifts = sorted(after - before for before in sample.before for after in sample.after)
        rank_p_values = rank_sum_chances(len(sample.before), len(sample.after))
    shift = median(shifts)
    mean, noise = _mean_shift(sample, trimmed=False)
    outer = bisect_right(rank_p_values, tail * (1 + 1e-9)) - 1
    if outer >= 0:
        low, high = shifts[outer], shifts[-1 - outer]
    else:  # Too few ranks for this confidence: even their extremes fall short of it.
        reach = t_bound(tail, noise.df) * math.sqrt(noise.variance / sample.rounds)
        low, high = min(shifts[0], mean - reach), max(shifts[-1], mean + reach)
    if low <= 0 <= high:
        return Estimate(shift, low, high, 1.0)

    def t_p_value(center: float, noise: Noise) -> float:
        return t_tail((center if shift > 0 else -center) / math.sqrt(noise.variance / sample.rounds), noise.df)

    against = bisect_right(shifts, 0) if shift > 0 else len(shifts) - bisect_left(shifts, 0)
    p_value = min(
        t_p_value(mean, pooled) / _POOLED_SHARE,
        t_p_value(mean, noise) / _PLAIN_SHARE,
        t_p_value(*_mean_shift(sample, trimmed=True)) / _TRIMMED_T_SHARE,
        rank_p_values[against] / _RANK_SHARE,
    )
    return Estimate(shift, low, high, min(p_value, 1.0))


def estimate_by_spread(shift: float, spread: Noise, tail: float) -> Estimate:
    """Estimate from one difference, whose noise is known from elsewhere."""
    error = math.sqrt(spread.variance)
    reach = t_bound(tail, spread.df) * error
    return Estimate(shift, shift - reach, shift + reach, t_tail(abs(shift) / error, spread.df))


def widest(one: Estimate, other: Estimate) -> Estimate:
    return Estimate(one.shift, min(one.low, other.low), max(one.high, other.high), max(one.p_value, other.p_value))


def rounds_to_resolve(size: float, variance: float, tail: float) -> int:
    """Return the rounds with which a test at `tail` finds a shift of `size` nine times in ten."""

    def suffice(rounds: int) -> bool:
        return (t_bound(tail, min(rounds - 1, 200)) + 1.28) ** 2 * variance <= size * size * rounds

    rounds = max(MIN_LAUNCHES, math.ceil((t_bound(tail, 200) + 1.28) ** 2 * variance / (size * size)))
    while not suffice(rounds):
        rounds += 1 + rounds // 20
    return rounds


def _mean_shift(sample: TwoSamples, *, trimmed: bool) -> tuple[float, Noise]:
    """Return the parts of Student's or Welch's t, or with `trimmed` of Yuen's."""
    if sample.paired:
        shift, variance, df = _mean(sample.differences, trimmed)
    else:
        before, before_variance, before_df = _mean(sample.before, trimmed)
        after, after_variance, after_df = _mean(sample.after, trimmed)
        shift, variance = after - before, before_variance + after_variance
        share = before_variance / variance if variance else 0.5
        df = 1 / (share**2 / before_df + (1 - share) ** 2 / after_df)
    return shift, Noise(max(variance * sample.rounds, sample.min_noise**2), df)


def _mean(values: Sequence[float], trimmed: bool) -> tuple[float, float, float]:
    """Return the mean, its variance, and the degrees of freedom."""
    cut = int(len(values) * _TRIMMED_SHARE) if trimmed else 0
    kept = sorted(values)[cut : len(values) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    center = fmean(winsorized)
    squares = sum((value - center) ** 2 for value in winsorized)
    return fmean(kept), squares / (len(kept) * (len(kept) - 1)), len(kept) - 1
