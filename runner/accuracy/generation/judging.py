"""Hold a generation that was fed the reference's tokens against that reference. docs/methods/generation.md says why."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from runner.accuracy.generation.info import MISREAD_BY, Rounding
from runner.accuracy.generation.patterns import Fit, fit, logit_errors
from runner.accuracy.model_info import shape_text
from runner.accuracy.tensors import Array
from runner.records import Status
from runner.worker.generation.losses import log_softmax
from runner.worker.generation.messages import CACHE_PREFIX, LOGITS

Recorded = Mapping[str, Array]
"""The logits by step and row, and the newest entries of each tensor of the cache."""

_MIN_KL_LIMIT, _KL_MARGIN = 1e-7, 10.0
# The mean of many steps is steadier than any one, so its margin falls towards this.
_MEAN_KL_MARGIN = 3.0
# However coarse a model's rounding, more than this is no agreement.
_LARGEST_PASSING_KL = 0.1
_MIN_CACHE_LIMIT, _TIGHT_MARGIN, _WIDE_MARGIN = 1e-4, 2.0, 6.0
# An error below this share of what a misread cache does shows that there was no such misreading.
_CLEARLY_LESS = 1 / 3
_FAR_LESS = 0.01
# How much larger than rounding's own the errors may be, for a pass and for anything but a failure.
_USUAL_EXCESS, _LARGEST_EXCESS = 1.2, 1.4


@dataclass(frozen=True)
class Agreement:
    """How near one generation's logits are to another's."""

    by_step: Array
    """The KL divergence in nats, for each step and row."""
    top1: float
    max_diff: float

    @property
    def mean_kl(self) -> float:
        return float(self.by_step.mean())

    @property
    def max_kl(self) -> float:
        return float(self.by_step.max())


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str = ""
    agreement: Agreement | None = None
    pattern: str = ""
    """The end of `reason`, where that says which misreading the errors look like."""


def agreement_of(logits: Array, expected: Array) -> Agreement:
    by_step, largest = [], 0.0
    for own, theirs in zip(logits, expected, strict=True):
        log_own, log_theirs = log_softmax(own), log_softmax(theirs)
        with np.errstate(all="ignore"):
            shares = np.exp(log_theirs)
            divergence = np.where(shares > 0, shares * (log_theirs - log_own), 0).sum(-1)
            largest = max(largest, float(np.abs(np.where(own == theirs, 0, own - theirs)).max()))
        by_step.append(np.nan_to_num(np.maximum(divergence, 0), nan=math.inf, posinf=math.inf))
    return Agreement(np.array(by_step), float((logits.argmax(-1) == expected.argmax(-1)).mean()), largest)


def cache_errors(actual: Recorded, expected: Recorded) -> dict[str, float]:
    """Return the error of each tensor of the cache, relative to its size."""
    errors = {}
    for name in expected:
        if name != LOGITS and name in actual:
            wanted = expected[name].astype(np.float64)
            with np.errstate(all="ignore"):
                error = float(np.linalg.norm(actual[name] - wanted) / max(float(np.linalg.norm(wanted)), 1e-30))
            errors[name] = error if math.isfinite(error) else math.inf
    return errors


def kl_limit(rounding: Rounding) -> float:
    return max(_kl_floor(rounding), _KL_MARGIN * rounding.kl)


def _kl_floor(rounding: Rounding) -> float:
    """fp32 rounds so little that a generous floor costs nothing, unless a model's logits hardly move at all."""
    return min(_MIN_KL_LIMIT, max(_KL_MARGIN**2 * rounding.kl, _CLEARLY_LESS**2 * rounding.last_misread_kl, 1e-14))


@dataclass(frozen=True)
class GenerationJudge:
    expected: Recorded
    misread: Mapping[str, Recorded]
    """What the reference gave with its past keys, or its past values, scaled."""
    rounding: Rounding
    steps: tuple[int, ...]
    rounded: Recorded | None = None
    """What it gave with 8-bit activations, where an engine may use those by design."""
    misread_last: Mapping[str, Array] | None = None
    """The `logit_errors` where only the last layer misreads, which changes no entry of the cache."""

    def judge(self, actual: Recorded, *, max_kl: float | None = None, with_cache: bool = True) -> Finding:
        """A `max_kl` of the user's is a limit on the mean, and takes the place of every other."""
        if fault := self._form_fault(actual, with_cache):
            return Finding(Status.FAIL, fault)
        agreement = agreement_of(actual[LOGITS], self.expected[LOGITS])
        if max_kl is not None:
            reason = over_users_limit(agreement, max_kl)
            return Finding(Status.FAIL if reason else Status.PASS, reason, agreement)
        errors = cache_errors(actual, self.expected) if with_cache else {}
        wrong = (
            self._wrong_logits(agreement) or self._wrong_cache(errors) or self._beyond_known_rounding(actual, errors)
        )
        is_prompt_right = agreement.by_step[0].max() <= kl_limit(self.rounding)
        pattern = self._pattern(actual, errors) if errors and is_prompt_right else ""
        if wrong or pattern:
            return Finding(Status.FAIL, ". ".join(filter(None, (wrong, pattern))), agreement, pattern)
        # A decoder of one layer has no cache entry that its reading would change. KL grows as an error's square.
        is_near = agreement.mean_kl < _CLEARLY_LESS**2 * self.rounding.misread_kl
        is_decided = is_near or not with_cache or self._rules_out_misreading(actual, errors)
        if agreement.mean_kl > _LARGEST_PASSING_KL or not is_decided:
            reason = (
                f"rounding moves this model as far as a cache that is misread by {MISREAD_BY:.0%} would, so a KL "
                f"divergence of {agreement.mean_kl:.2g} decides nothing. Set `max_kl` to judge by a limit of your own"
            )
            return Finding(Status.INCONCLUSIVE, reason, agreement)
        return Finding(Status.PASS, "", agreement)

    def _form_fault(self, actual: Recorded, with_cache: bool) -> str:
        for name in self.expected if with_cache else (LOGITS,):
            shape, title = getattr(actual.get(name), "shape", None), name.removeprefix(CACHE_PREFIX)
            if shape != self.expected[name].shape or actual[name].dtype != np.float32:
                shapes = f"{shape_text(shape or ())}, and the reference's {shape_text(self.expected[name].shape)}"
                return f"the checked part of '{title}' has the shape {shapes}"
        is_broken = ~np.isfinite(actual[LOGITS]) & (actual[LOGITS] != self.expected[LOGITS])
        if is_broken.any():
            return f"the logits hold NaN or infinity, first at {self._token_text(is_broken.any(axis=(1, 2)))}"
        return ""

    def _wrong_logits(self, agreement: Agreement) -> str:
        limit = kl_limit(self.rounding)
        is_over = agreement.by_step.max(axis=1) > limit
        if not is_over.any():
            margin = _MEAN_KL_MARGIN + _KL_MARGIN / math.sqrt(agreement.by_step.size)
            limit = max(_kl_floor(self.rounding), margin * self.rounding.mean_kl)
            if agreement.mean_kl <= limit:
                return ""
            mean = f"their mean KL divergence is {agreement.mean_kl:.2g}"
            return f"the logits are wrong: {mean}, and rounding allows {limit:.2g}"
        reason = (
            f"the logits are wrong at {is_over.sum()} of {len(is_over)} steps, first at {self._token_text(is_over)}: "
            f"their KL divergence reaches {agreement.max_kl:.2g}, and rounding allows {limit:.2g}"
        )
        is_cache_to_blame = not is_over[0] and agreement.by_step[0].max() < _FAR_LESS * agreement.max_kl
        return f"{reason}. The first token, which reads no cache, is right" if is_cache_to_blame else reason

    def _wrong_cache(self, errors: Mapping[str, float]) -> str:
        for name, error in errors.items():
            noise, effect = self.rounding.cache[name], self._effects[name]
            roomy = min(_WIDE_MARGIN * noise, _CLEARLY_LESS * effect) if effect else _WIDE_MARGIN * noise
            limit = max(_MIN_CACHE_LIMIT, _TIGHT_MARGIN * noise, roomy)
            if error > limit:
                where = f"the cache first goes wrong in '{name.removeprefix(CACHE_PREFIX)}'"
                return f"{where}: its newest entries are off by {error:.2g} of their size, and {limit:.2g} is allowed"
        return ""

    def _beyond_known_rounding(self, actual: Recorded, errors: Mapping[str, float]) -> str:
        """An engine that rounds the first layer just as the reference can has errors of a known size in all."""
        if not (self.rounded and errors) or self._is_clearly_right(actual, errors):
            return ""
        first = next(iter(errors))
        rounds_alike = cache_errors(actual, self.rounded)[first] < _CLEARLY_LESS * errors[first]
        excess = self._excess(errors)
        if rounds_alike and excess > _LARGEST_EXCESS:
            return f"the cache's newest entries are {excess:.1f} times as far off as its 8-bit activations explain"
        return ""

    def _pattern(self, actual: Recorded, errors: Mapping[str, float]) -> str:
        if self.rounding.rounds_activations or not all(map(math.isfinite, errors.values())):
            return ""
        if (found := self._cache_fit(actual, errors).found_text()) or not self.misread_last:
            return found
        pieces = [(logit_errors(actual[LOGITS], self.expected[LOGITS]), self.misread_last)]
        return fit(pieces, self._independent_values(errors)).found_text(" in the last layer")

    def _cache_fit(self, actual: Recorded, errors: Mapping[str, float]) -> Fit:
        def piece(name: str) -> tuple[Array, dict[str, Array]]:
            expected = self.expected[name].astype(np.float64)
            # Each tensor counts by how quiet it is.
            weight = 1 / max(float(np.linalg.norm(expected)) * max(self.rounding.cache[name], 1e-9), 1e-30)
            patterns = {part: (misread[name] - expected) * weight for part, misread in self.misread.items()}
            return (actual[name] - expected) * weight, patterns

        return fit(map(piece, errors), self._independent_values(errors))

    def _independent_values(self, errors: Mapping[str, float]) -> int:
        """An error travels on through the layers, so only one tensor's values count."""
        return max(self.expected[name].size for name in errors)

    def _rules_out_misreading(self, actual: Recorded, errors: Mapping[str, float]) -> bool:
        if self._is_clearly_right(actual, errors):
            return True
        if self.rounding.rounds_activations or self._excess(errors) > _USUAL_EXCESS:
            return False
        return self._cache_fit(actual, errors).rules_out_misreading

    def _is_clearly_right(self, actual: Recorded, errors: Mapping[str, float]) -> bool:
        """Whether a tensor that a misreading would move is far nearer than that to either reference."""
        tables = [errors, cache_errors(actual, self.rounded)] if self.rounded else [errors]
        return any(table[name] < _CLEARLY_LESS * self._effects[name] for table in tables for name in errors)

    def _excess(self, errors: Mapping[str, float]) -> float:
        """Return how many times larger than rounding's the errors are, where a misreading would show."""
        usual = cache_errors(self.rounded, self.expected) if self.rounded else self.rounding.cache
        ratios = [error / max(usual[name], 1e-30) for name, error in errors.items() if self._effects[name]]
        return median(ratios) if ratios else math.inf

    @cached_property
    def _effects(self) -> dict[str, float]:
        """How far each tensor is moved by the misreading that moves it less."""
        tables = [cache_errors(misread, self.expected) for misread in self.misread.values()]
        return {name: min(table[name] for table in tables) for name in tables[0]}

    def _token_text(self, is_wrong: Array) -> str:
        return f"token {self.steps[int(is_wrong.argmax())] + 1}"


def over_users_limit(agreement: Agreement, max_kl: float) -> str:
    if agreement.mean_kl <= max_kl:
        return ""
    return f"the mean KL divergence is {agreement.mean_kl:.2g}, over the `max_kl` of {max_kl:g}"
