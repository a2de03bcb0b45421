"""The verdict on one metric of one job. It takes both evidence and size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median, stdev

from msgspec.structs import replace

from runner.analysis.changes import ChangeVerdict
from runner.analysis.estimates import (
    MIN_LAUNCHES,
    Estimate,
    Noise,
    TwoSamples,
    estimate_by_ranks,
    estimate_by_spread,
    noise_of,
    rounds_to_resolve,
    widest,
)
from runner.analysis.noise import between_runs
from runner.analysis.spreads import Spread
from runner.specs.base import Better, Frozen

ADVISED_ROUNDS = 5
MIN_RUNS = 3
MIN_RUNS_TO_WIDEN = 5
"""In a shorter history, an experiment or two would pass for noise and overrule what the launches show."""
_MAX_ADVISED_ROUNDS = 1000
_MIN_NOISE_OVER_MIN_CHANGE = 0.1
_MIN_NOISE = 1e-12
# Decimal values that differ by exactly the smallest change must count as that, whichever way they were rounded.
_ROUNDING = 1e-9
_LARGEST_LOG = 700.0


class Judgement(Frozen, frozen=True):
    verdict: ChangeVerdict
    reason: str = ""
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    rounds_needed: int | None = None
    suspect: bool = False
    """Whether it would be a change if it stood alone, but may be chance in a report of this size."""
    size: float = 0.0
    """For an inconclusive one, the relative change that was seen: above zero for the worse, and zero if too small."""
    worst_size: float = 0.0
    """The same for the worse end of its interval."""


class MetricSamples:
    """The values of one metric on both sides, on a scale where a shift is a relative change."""

    def __init__(
        self,
        before: list[float],
        after: list[float],
        *,
        paired: bool,
        better: Better,
        min_change: float,
        is_score: bool = False,
        spread: Spread | None = None,
        min_difference: float = 0.0,
    ) -> None:
        self.before, self.after, self.paired = before, after, paired
        self._better, self._min_change, self._min_difference = better, min_change, min_difference
        enough = min(len(before), len(after)) >= MIN_LAUNCHES
        # A baseline's launches cannot be added to, so the candidate's may stand for the noise of both.
        self._lends_noise = not enough and len(after) >= ADVISED_ROUNDS
        past = _usable_history(spread, paired=paired, has_enough_launches=enough or self._lends_noise)
        everything = (*before, *after, *past)
        self._logarithmic = min(everything) > 0
        self._largest = max(map(abs, everything)) or 1.0
        self._origin = median(value / self._largest for value in before)
        self._min_noise = max(min_change * _MIN_NOISE_OVER_MIN_CHANGE, _MIN_NOISE)
        self._sample = TwoSamples(self._scaled(before), self._scaled(after), paired, self._min_noise)
        has_many_steps = bool(spread and spread.has_many_steps)
        self._history = between_runs(self._scaled(past), has_many_steps=has_many_steps) if past else None
        self._hidden_variance = spread.hidden_variance if spread else 0.0
        self._exact = is_score and len(set(before)) == len(set(after)) == 1 and _mostly_repeats(past)
        self.noise = noise_of(self._sample) if enough and not self._exact else None
        """The noise that the launches themselves show, where there are enough."""

    @property
    def is_tested(self) -> bool:
        """Whether its verdict could be a false alarm."""
        return not self._exact and bool(self.noise or self._history or self._lends_noise)

    def judge(self, *, level: float, tail: float, pooled: Noise | None = None) -> Judgement:
        """Decide whether the metric changed.

        `level` is the chance of a false alarm that this metric may take, and `tail` lies beyond each bound.
        """
        shift = median(self._sample.after) - median(self._sample.before)
        if self._exact:
            return self._decide(Estimate(shift, shift, shift, 0.0), level)
        if self.noise:
            return self._judge_launches(self.noise, pooled or self.noise, level, tail)
        if self._history:
            hidden = self._hidden_variance * (1 / len(self.before) + 1 / len(self.after))
            between = Noise(max(self._history.variance + hidden, self._min_noise**2), self._history.df)
            return self._decide(estimate_by_spread(shift, between, tail), level, between.variance, tail)
        if self._lends_noise:
            count = len(self.after)
            variance = max(stdev(self._sample.after), self._min_noise) ** 2
            lent = Noise(variance * (1 / len(self.before) + 1 / count), count - 1)
            return self._decide(estimate_by_spread(shift, lent, tail), level)
        launches = "one launch" if min(len(self.before), len(self.after)) == 1 else "two launches"
        reason = f"{launches} and no history to show the noise; use --rounds {ADVISED_ROUNDS} or more"
        return Judgement(
            "inconclusive", reason, self._ratio(shift), rounds_needed=ADVISED_ROUNDS, size=self._size(shift)
        )

    def _judge_launches(self, noise: Noise, pooled: Noise, level: float, tail: float) -> Judgement:
        estimate = estimate_by_ranks(self._sample, pooled, tail)
        own = self._decide(estimate, level, noise.variance, tail)
        if not self._history:
            return own
        between = Noise(max(self._history.variance, _MIN_NOISE**2), max(self._history.df, noise.df))
        widened = self._decide(widest(estimate, estimate_by_spread(estimate.shift, between, tail)), level)
        if widened.verdict != "inconclusive":
            return widened
        if own.verdict == "inconclusive":
            return replace(own, interval=widened.interval)
        varies = f"this job varies by {math.sqrt(between.variance / 2):.1%} from run to run"
        return replace(widened, reason=f"{varies}, which more rounds do not reduce; compare the two within one run")

    def _decide(self, estimate: Estimate, level: float, variance: float = 0.0, tail: float = 0.0) -> Judgement:
        ratio, low, high = (self._ratio(shift) for shift in (estimate.shift, estimate.low, estimate.high))
        interval = None if low is None or high is None else (low, high)
        suspect = (estimate.low > 0 or estimate.high < 0) and self._matters(estimate.shift)
        if suspect and estimate.p_value <= level:
            worse = (estimate.shift > 0) == (self._better == "lower")
            return Judgement("regressed" if worse else "improved", "", ratio, interval)
        if not (self._matters(estimate.low) or self._matters(estimate.high)):
            return Judgement("unchanged", "", ratio, interval)
        worst = max(self._size(estimate.low), self._size(estimate.high))
        found = Judgement("inconclusive", "", ratio, interval, None, suspect, self._size(estimate.shift), worst)
        if suspect:
            reason, size, strictness = "may be chance in a report of this size", abs(estimate.shift), level
        else:
            size, strictness = self._min_change, tail
            reason = f"a change of {self._min_change * 100:g}% is neither shown nor ruled out"
        if not (variance and size > _ROUNDING):
            return replace(found, reason=reason)
        rounds = max(rounds_to_resolve(size, variance, strictness), math.ceil(self._sample.rounds * 1.5))
        if rounds > _MAX_ADVISED_ROUNDS:
            advice = f"it would take over {_MAX_ADVISED_ROUNDS:,} rounds, so use a quieter machine or raise min_change"
        else:
            # Separate runs stay as uncertain as their history, however many rounds they have.
            advice = f"about {rounds} {'paired ' if self._history else ''}rounds would settle it"
        return replace(found, reason=f"{reason}; {advice}", rounds_needed=rounds)

    def _scaled(self, values: Iterable[float]) -> list[float]:
        if self._logarithmic:
            return [math.log(value) for value in values]
        return [value / self._largest / self._unit for value in values]

    @property
    def _unit(self) -> float:
        """Zero and below have no logarithm, so differences count, as a share of the baseline or else of the largest."""
        return abs(self._origin) if abs(self._origin) > _ROUNDING else 1.0

    def _relative(self, shift: float) -> float:
        return math.expm1(min(shift, _LARGEST_LOG)) if self._logarithmic else shift

    def _matters(self, shift: float) -> bool:
        size = abs(self._relative(shift))
        difference = size * (self._origin if self._logarithmic else self._unit) * self._largest
        if difference < self._min_difference * (1 - _ROUNDING):
            return False
        return size > _ROUNDING and size >= self._min_change - _ROUNDING

    def _size(self, shift: float) -> float:
        if not self._matters(shift):
            return 0.0
        return self._relative(shift) if self._better == "lower" else -self._relative(shift)

    def _ratio(self, shift: float) -> float | None:
        if self._logarithmic:
            return math.exp(min(shift, _LARGEST_LOG))
        return 1 + shift if self._origin > _ROUNDING else None


def _usable_history(spread: Spread | None, *, paired: bool, has_enough_launches: bool) -> tuple[float, ...]:
    """Return the values of earlier runs, where they can add to what the launches show."""
    if spread is None:
        return ()
    if has_enough_launches and paired:  # pairs cancel whatever differs between runs, so it would only blunt them
        return ()
    min_runs = MIN_RUNS_TO_WIDEN if has_enough_launches else MIN_RUNS
    return spread.values if len(spread.values) >= min_runs else ()


def _mostly_repeats(values: Sequence[float]) -> bool:
    return 2 * sum(earlier != later for earlier, later in pairwise(values)) <= len(values)
