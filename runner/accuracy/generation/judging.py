"""Hold a generation that was fed the reference's tokens against that reference. docs/methods/generation.md says why."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np

from runner.accuracy.generation.info import MISREAD_BY, Rounding
from runner.accuracy.model_info import shape_text
from runner.accuracy.tensors import Array
from runner.records import Status
from runner.worker.generation.losses import log_softmax
from runner.worker.generation.messages import CACHE_PREFIX, LOGITS

Recorded = Mapping[str, Array]
"""The logits by step and row, and the newest entries of each tensor of the cache."""

_MIN_KL_LIMIT, _KL_MARGIN = 1e-7, 10.0
_MIN_CACHE_LIMIT, _TIGHT_MARGIN, _WIDE_MARGIN = 1e-4, 2.0, 6.0
# An error below this share of what a misread cache does shows that there was no such misreading.
_CLEARLY_LESS = 1 / 3
_MISREAD_SHARE, _STANDARD_ERRORS = 0.5, 5.0
_USUAL_ROUNDING = 1.4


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
    return max(_MIN_KL_LIMIT, _KL_MARGIN * rounding.kl)


@dataclass(frozen=True)
class GenerationJudge:
    expected: Recorded
    misread: Mapping[str, Recorded]
    """What the reference gave with its past keys, or its past values, scaled."""
    rounding: Rounding
    steps: tuple[int, ...]

    def judge(self, actual: Recorded, *, max_kl: float | None = None, with_cache: bool = True) -> Finding:
        """A `max_kl` of the user's is a limit on the mean, and takes the place of every other."""
        if fault := self._form_fault(actual, with_cache):
            return Finding(Status.FAIL, fault)
        agreement = agreement_of(actual[LOGITS], self.expected[LOGITS])
        if max_kl is not None:
            reason = over_users_limit(agreement, max_kl)
            return Finding(Status.FAIL if reason else Status.PASS, reason, agreement)
        errors = cache_errors(actual, self.expected) if with_cache else {}
        wrong_logits = self._wrong_logits(agreement)
        is_prompt_right = agreement.by_step[0].max() <= kl_limit(self.rounding)
        scaling = self._scaling(actual, errors) if errors and is_prompt_right else ""
        if reasons := [reason for reason in (wrong_logits or self._wrong_cache(errors), scaling) if reason]:
            return Finding(Status.FAIL, ". ".join(reasons), agreement)
        if with_cache and not self._rules_out_misreading(errors):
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
            return ""
        reason = (
            f"the logits are wrong at {is_over.sum()} of {len(is_over)} steps, first at {self._token_text(is_over)}: "
            f"their KL divergence reaches {agreement.max_kl:.2g}, and rounding allows {limit:.2g}"
        )
        return reason if is_over[0] else f"{reason}. The first token, which reads no cache, is right"

    def _wrong_cache(self, errors: Mapping[str, float]) -> str:
        effects = [cache_errors(misread, self.expected) for misread in self.misread.values()]
        for name, error in errors.items():
            noise, effect = self.rounding.cache[name], min((each[name] for each in effects), default=0.0)
            roomy = min(_WIDE_MARGIN * noise, _CLEARLY_LESS * effect) if effect else _WIDE_MARGIN * noise
            limit = max(_MIN_CACHE_LIMIT, _TIGHT_MARGIN * noise, roomy)
            if error > limit:
                where = f"the cache first goes wrong in '{name.removeprefix(CACHE_PREFIX)}'"
                return f"{where}: its newest entries are off by {error:.2g} of their size, and {limit:.2g} is allowed"
        return ""

    def _scaling(self, actual: Recorded, errors: Mapping[str, float]) -> str:
        """Say so where the errors have the very pattern of a scaled cache, which shows through far larger rounding."""
        if self.rounding.rounds_activations or not all(map(math.isfinite, errors.values())):
            return ""
        found = []
        for part, (share, standard_error) in self._misread_shares(actual, errors).items():
            if abs(share) > max(_MISREAD_SHARE, _STANDARD_ERRORS * standard_error):
                found.append(f"{part} {abs(share) * MISREAD_BY:.1%} too {'large' if share > 0 else 'small'}")
        return f"The errors are those of reading the past {' and the past '.join(found)}" if found else ""

    def _misread_shares(self, actual: Recorded, errors: Mapping[str, float]) -> dict[str, tuple[float, float]]:
        """Fit the cache's errors as a sum of the two misreadings. Return each one's share and its standard error."""
        size = len(self.misread)
        products, matches, squares, count = np.zeros((size, size)), np.zeros(size), 0.0, 0
        for name in errors:
            expected = self.expected[name].astype(np.float64).ravel()
            # Each tensor counts by how quiet it is.
            weight = 1 / max(float(np.linalg.norm(expected)) * max(self.rounding.cache[name], 1e-9), 1e-30)
            patterns = np.stack([each[name].ravel() - expected for each in self.misread.values()]) * weight
            error = (actual[name].ravel() - expected) * weight
            products += patterns @ patterns.T
            matches += patterns @ error
            squares += float(error @ error)
            count = max(count, expected.size)
        inverse = np.linalg.pinv(products)
        shares = inverse @ matches
        # An error travels on through the layers, so only one tensor's values count as independent.
        variance = max(squares - float(shares @ matches), 0.0) / count
        spreads = np.sqrt(np.maximum(variance * np.diag(inverse), 0))
        return {part: (float(shares[index]), float(spreads[index])) for index, part in enumerate(self.misread)}

    def _rules_out_misreading(self, errors: Mapping[str, float]) -> bool:
        effects = [cache_errors(misread, self.expected) for misread in self.misread.values()]
        if all(any(errors[name] < _CLEARLY_LESS * each[name] for name in errors) for each in effects):
            return True
        if self.rounding.rounds_activations:
            return False
        ratios = [error / max(self.rounding.cache[name], 1e-30) for name, error in errors.items()]
        return median(ratios) <= _USUAL_ROUNDING

    def _token_text(self, is_wrong: Array) -> str:
        return f"token {self.steps[int(is_wrong.argmax())] + 1}"


def over_users_limit(agreement: Agreement, max_kl: float) -> str:
    if agreement.mean_kl <= max_kl:
        return ""
    return f"the mean KL divergence is {agreement.mean_kl:.2g}, over the `max_kl` of {max_kl:g}"
