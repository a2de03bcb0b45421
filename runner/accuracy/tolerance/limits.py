"""The default tolerance: a floor by precision and scale, plus a multiple of the reference's own rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tensors import Array
from runner.accuracy.tolerance.floors import ABSOLUTE_FLOOR, RELATIVE_FLOOR
from runner.accuracy.tolerance.rounding import Rounding, by_item, gain_of

NOISE_MULTIPLE = 6.0
ASSUMED_NOISE = {"fp32": 1e-6, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2, "int8": 3e-2}
"""A share of the output's root mean square, where no rounding could be measured."""

_SHORTEST_ROW = 16
_SMALLEST_ROW_SHARE = 1e-3
# One flipped step among a value's four probes measures as half a step.
_PEAK_MULTIPLE = 3.0
_RMS_MULTIPLE, _RMS_MULTIPLE_OF_ONE = 1.3, 6.0
_GAIN_FLOOR, _MIN_GAINS = 5e-3, 8
_SHIFT_MULTIPLE, _MIN_SHIFTED, _SHIFTED_SHARE = 1.25, 12, 0.95
_DROWNING_SHARE, _DROWNING_LOG_NOISE = 0.5, 2.0
# Chosen rows that move by more than this have changed places in a way that was not matched.
_DROWNING_SHARE_OF_ROWS = 0.05


@dataclass(frozen=True)
class Scaled:
    """One tensor of one sample, on the scale that it is compared on. It holds zeros where either side is not finite."""

    expected: Array
    difference: Array
    rounding: Rounding | None
    is_whole: bool = False

    def part(self, marks: Array) -> Scaled:
        """The marked values, as one row."""
        rounding = self.rounding and Rounding(self.rounding.noise[marks], np.zeros(0))
        return Scaled(self.expected[marks], self.difference[marks], rounding, self.is_whole)


class DefaultLimits:
    """The limits for one output. Its samples are taken together, since a small tensor says little of its own noise."""

    def __init__(self, tensors: Sequence[Scaled], properties: OutputProperties) -> None:
        self._tensors = tensors
        self._properties = properties
        self._noises = [self._noise_of(tensor) for tensor in tensors]

    @property
    def text(self) -> str:
        measured = "measured" if all(tensor.rounding for tensor in self._tensors) else "assumed"
        floor = "one step" if self._tensors[0].is_whole else f"{RELATIVE_FLOOR[self._properties.half]:g} relative"
        return f"{self._properties.precision} default: {floor} + {measured} rounding"

    def outside(self, index: int) -> Array:
        """Which values of a tensor differ by more than they may."""
        tensor, noise = self._tensors[index], _rows(self._noises[index])
        # Probabilities near 0 and 1 hardly move, so the mean of a row says little of those between.
        of_row = noise.max(1, keepdims=True) if self._properties.is_probability else _rms(noise, axis=1)
        typical = self._pooled_noise if noise.size < _SHORTEST_ROW else self._typical_row_noise
        allowed = NOISE_MULTIPLE * np.maximum(np.maximum(noise, of_row), typical)
        if self._properties.precision == "int8":
            allowed = np.maximum(allowed, _PEAK_MULTIPLE * self._peak_noise)
        allowed = np.maximum(allowed, 1) if tensor.is_whole else allowed + self._floor(tensor)
        return np.asarray(abs(tensor.difference) > allowed.reshape(tensor.difference.shape))

    def excess(self) -> str:
        """Why differences that are each small are too much together; nothing where they are not."""
        return self._shift() or self._gain() or self._excess_in_item() or self._excess_overall()

    def drowning_share(self) -> float | None:
        """Rounding as a share of the output, where it is so large that agreement within it shows nothing."""
        if all((_rows(abs(tensor.difference)) <= self._floor(tensor)).all() for tensor in self._tensors):
            return None
        if self._properties.is_probability:
            return math.expm1(min(self._pooled_noise, 20)) if self._pooled_noise > _DROWNING_LOG_NOISE else None
        signal = _pooled_rms([tensor.expected for tensor in self._tensors])
        ranking = self._properties.ranking
        share = _DROWNING_SHARE_OF_ROWS if ranking and not ranking.is_mixed else _DROWNING_SHARE
        return self._pooled_noise / max(signal, 1e-300) if self._pooled_noise > share * signal else None

    def _excess_in_item(self) -> str:
        of_items = [_rms(by_item(noise), axis=1)[:, 0] for noise in self._noises]
        typical = _lower_median(np.concatenate(of_items))
        for tensor, noise in zip(self._tensors, of_items, strict=True):
            differences = by_item(tensor.difference)
            count = differences.shape[1]
            noise = np.maximum(noise, self._pooled_noise if count < _SHORTEST_ROW else typical)
            floor = _rms(self._floor(tensor).reshape(differences.shape), axis=1)[:, 0]
            allowed = np.maximum(_rms_multiple(count, self._likeness) * noise + floor, float(tensor.is_whole))
            ratios = _rms(differences, axis=1)[:, 0] / allowed
            if ratios.max() > 1:
                where = f"row {ratios.argmax()}" if len(ratios) > 1 else "it"
                return f"{where} differs throughout, by {ratios.max():,.2f} times the limit"
        return ""

    def _excess_overall(self) -> str:
        floor = _pooled_rms([self._floor(tensor) for tensor in self._tensors])
        count, items = sum(noise.size for noise in self._noises), sum(len(by_item(noise)) for noise in self._noises)
        allowed = _rms_multiple(count, self._likeness / items) * self._pooled_noise + floor
        allowed = max(allowed, float(self._tensors[0].is_whole) / 2)
        ratio = _pooled_rms([tensor.difference for tensor in self._tensors]) / allowed
        return f"it differs throughout, by {ratio:,.2f} times the limit" if ratio > 1 else ""

    def _gain(self) -> str:
        """Say whether all values are too large or too small, as under a scale that is a few percent out.

        Rounding moves single values by more, but not all of them one way.
        """
        probed = [tensor for tensor in self._tensors if tensor.rounding]
        gains = np.array([gain for tensor in probed if tensor.rounding for gain in tensor.rounding.gains])
        if self._properties.precision != "int8" or len(gains) < _MIN_GAINS:
            return ""
        found = float(np.mean([gain_of(tensor.difference, tensor.expected) for tensor in probed]))
        by_chance = NOISE_MULTIPLE * gains.std(ddof=1) / math.sqrt(len(probed))
        if abs(found) <= 2 * abs(gains.mean()) + by_chance + max(_GAIN_FLOOR, RELATIVE_FLOOR[self._properties.half]):
            return ""
        return f"its values are {abs(found):.1%} too {'large' if found > 0 else 'small'} overall, as by a wrong scale"

    def _shift(self) -> str:
        """Say whether the values are shifted one way, as by a wrong zero point. Rounding goes both ways."""
        if not self._properties.is_quantized:
            return ""
        above, below = (
            sum(int((sign * tensor.difference.real > self._pooled_noise / 2).sum()) for tensor in self._tensors)
            for sign in (1, -1)
        )
        is_one_sided = max(above, below) >= max(_MIN_SHIFTED, _SHIFTED_SHARE * (above + below))
        size = _pooled_rms([tensor.difference for tensor in self._tensors])
        if is_one_sided and size > _SHIFT_MULTIPLE * self._pooled_noise > 0:
            return f"its values are shifted {'up' if above > below else 'down'}, as by a wrong zero point"
        return ""

    def _floor(self, tensor: Scaled) -> Array:
        sizes, relative = _rows(abs(tensor.expected)), RELATIVE_FLOOR[self._properties.half]
        if tensor.is_whole:
            return np.zeros_like(sizes)
        if self._properties.is_probability:
            return np.full_like(sizes, 2 * relative)
        smallest = self._mean_size * (1 if sizes.size < _SHORTEST_ROW else _SMALLEST_ROW_SHARE)
        of_row = np.maximum(sizes.mean(1, keepdims=True), smallest)
        return np.asarray(relative * (sizes + of_row) + ABSOLUTE_FLOOR[self._properties.half])

    def _noise_of(self, tensor: Scaled) -> Array:
        if tensor.rounding:
            return np.nan_to_num(tensor.rounding.noise.astype(np.float64), posinf=0)
        share = ASSUMED_NOISE[self._properties.precision]
        level = 0.5 if tensor.is_whole else share * _pooled_rms([tensor.expected])
        return np.full(tensor.expected.shape, level)

    @cached_property
    def _mean_size(self) -> float:
        total = sum(float(abs(tensor.expected).sum()) for tensor in self._tensors)
        return total / sum(tensor.expected.size for tensor in self._tensors)

    @cached_property
    def _pooled_noise(self) -> float:
        return _pooled_rms(self._noises)

    @cached_property
    def _typical_row_noise(self) -> float:
        return _lower_median(np.concatenate([_rms(_rows(noise), axis=1)[:, 0] for noise in self._noises]))

    @cached_property
    def _likeness(self) -> float:
        found = [cosine for tensor in self._tensors if tensor.rounding for cosine in tensor.rounding.likeness]
        return max(float(np.mean(found)), 0.0) if found else 0.0

    @cached_property
    def _peak_noise(self) -> float:
        return max(float(noise.max()) for noise in self._noises)


def _rms_multiple(count: int, likeness: float) -> float:
    """Return how many times the noise a root mean square error may be.

    The fewer the values, the more it varies by chance. Values that move together count as fewer.
    """
    return _RMS_MULTIPLE + _RMS_MULTIPLE_OF_ONE * math.sqrt(1 / count + likeness)


def _rows(array: Array) -> Array:
    """Reshape to a matrix whose rows are the fewest last axes that hold enough values to have a scale of their own."""
    width = 1
    for size in reversed(array.shape):
        width *= size
        if width >= _SHORTEST_ROW:
            break
    return array.reshape(-1, width)


def _rms(array: Array, *, axis: int) -> Array:
    return np.asarray(np.sqrt((abs(array) ** 2).mean(axis, keepdims=True)))


def _pooled_rms(arrays: Sequence[Array]) -> float:
    return math.sqrt(sum(float((abs(array) ** 2).sum()) for array in arrays) / sum(array.size for array in arrays))


def _lower_median(numbers: Array) -> float:
    return float(np.sort(numbers)[(len(numbers) - 1) // 2])
