"""The default tolerance: a floor by precision and scale, plus a multiple of the reference's own rounding."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tensors import Array
from runner.accuracy.tolerance.floors import ABSOLUTE_FLOOR, RELATIVE_FLOOR
from runner.accuracy.tolerance.pairs import Origin
from runner.accuracy.tolerance.rounding import Rounding, by_item, gain_from, gain_sums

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
    """A tensor or a block, on the scale that it is compared on. It holds zeros where either side is not finite."""

    expected: Array
    difference: Array
    rounding: Rounding | None
    is_whole: bool = False
    within: Origin | None = None

    @property
    def origin(self) -> Origin:
        return self.within or Origin(id(self), self.expected.shape)

    def part(self, marks: Array) -> Scaled:
        """The marked values, as one row."""
        rounding = self.rounding and Rounding(self.rounding.noise[marks], np.zeros(0))
        return Scaled(self.expected[marks], self.difference[marks], rounding, self.is_whole)


@dataclass
class _Totals:
    """Sums over all the blocks of an output."""

    count: int = 0
    size: float = 0.0
    signal_squares: float = 0.0
    noise_squares: float = 0.0
    difference_squares: float = 0.0
    peak_noise: float = 0.0
    row_noises: list[Array] = field(default_factory=list)
    gains: dict[object, Array] = field(default_factory=dict)
    """For each measured tensor, the sums of the difference times the expected values, and of their squares."""
    roundings: list[Rounding | None] = field(default_factory=list)
    """Of each tensor, without the noise."""
    items: int = 0


class _Items(NamedTuple):
    """The root mean squares of some items of a batch."""

    first: int
    width: int
    is_only_one: bool
    difference: Array
    noise: Array
    floor: Array


class DefaultLimits:
    """The limits for one output. Its samples are taken together, since a small tensor says little of its own noise."""

    def __init__(self, tensors: Sequence[Scaled], properties: OutputProperties) -> None:
        self._tensors = tensors
        self._properties = properties
        self._is_whole = tensors[0].is_whole

    @property
    def is_measured(self) -> bool:
        return all(self._totals.roundings)

    @property
    def text(self) -> str:
        floor = "one step" if self._is_whole else f"{RELATIVE_FLOOR[self._properties.half]:g} relative"
        how = "measured" if self.is_measured else "assumed"
        return f"{self._properties.precision} default: {floor} + {how} rounding"

    def outside(self, index: int) -> Array:
        return self.marks_in(self._tensors[index])

    def marks_in(self, tensor: Scaled) -> Array:
        """Which values of one of the tensors differ by more than they may."""
        noise = _rows(self._noise_of(tensor))
        # Probabilities near 0 and 1 hardly move, so the mean of a row says little of those between.
        of_row = noise.max(1, keepdims=True) if self._properties.is_probability else _rms(noise, axis=1)
        typical = self._pooled_noise if noise.size < _SHORTEST_ROW else self._typical_row_noise
        allowed = NOISE_MULTIPLE * np.maximum(np.maximum(noise, of_row), typical)
        if self._properties.precision == "int8":
            allowed = np.maximum(allowed, _PEAK_MULTIPLE * self._totals.peak_noise)
        allowed = np.maximum(allowed, 1) if tensor.is_whole else allowed + self._floor(tensor)
        return np.asarray(abs(tensor.difference) > allowed.reshape(tensor.difference.shape))

    def excess(self) -> str:
        """Why differences that are each small are too much together; nothing where they are not."""
        if not self._totals.difference_squares:
            return ""
        return self._shift() or self._gain() or self._excess_in_item() or self._excess_overall()

    def drowning_share(self) -> float | None:
        """Rounding as a share of the output, where it is so large that agreement within it shows nothing."""
        noise, ranking = self._pooled_noise, self._properties.ranking
        if self._properties.is_probability:
            share, is_drowned = math.expm1(min(noise, 20)), noise > _DROWNING_LOG_NOISE
        else:
            signal = self._pooled(self._totals.signal_squares)
            limit = _DROWNING_SHARE_OF_ROWS if ranking and not ranking.is_mixed else _DROWNING_SHARE
            share, is_drowned = noise / max(signal, 1e-300), noise > limit * signal
        if is_drowned and any((_rows(abs(tensor.difference)) > self._floor(tensor)).any() for tensor in self._tensors):
            return share
        return None

    def _excess_in_item(self) -> str:
        long_items = [items.noise for items in self._items() if items.width >= _SHORTEST_ROW]
        typical = _lower_median(np.concatenate(long_items)) if long_items else 0.0
        for items in self._items():
            noise = np.maximum(items.noise, self._pooled_noise if items.width < _SHORTEST_ROW else typical)
            allowed = np.maximum(
                _rms_multiple(items.width, self._likeness) * noise + items.floor, float(self._is_whole)
            )
            ratios = items.difference / allowed
            if ratios.max() > 1:
                where = "it" if items.is_only_one else f"row {items.first + ratios.argmax()}"
                return f"{where} differs throughout, by {ratios.max():,.2f} times the limit"
        return ""

    def _items(self) -> Iterator[_Items]:
        """Yield the items of each block, or one item for all the blocks that it spans."""

        def place(tensor: Scaled) -> tuple[object, int, int, bool]:
            name, shape, start = tensor.origin
            width = math.prod(shape) // _item_count(shape)
            return name, start // width, width, _item_count(shape) == 1

        for (_, first, width, is_only_one), blocks in groupby(self._tensors, place):
            squares = np.zeros(())
            for tensor in blocks:
                parts = (tensor.difference, self._noise_of(tensor), self._floor(tensor).reshape(tensor.expected.shape))
                squares = squares + np.array([(abs(by_item(part)) ** 2).sum(1) for part in parts])
            yield _Items(first, width, is_only_one, *np.sqrt(squares / width))

    def _excess_overall(self) -> str:
        totals = self._totals
        floor = self._pooled(sum(_squares(self._floor(tensor)) for tensor in self._tensors))
        allowed = _rms_multiple(totals.count, self._likeness / totals.items) * self._pooled_noise + floor
        ratio = self._pooled(totals.difference_squares) / max(allowed, float(self._is_whole) / 2)
        return f"it differs throughout, by {ratio:,.2f} times the limit" if ratio > 1 else ""

    def _gain(self) -> str:
        """Say whether all values are too large or too small, as under a scale that is a few percent out.

        Rounding moves single values by more, but not all of them one way.
        """
        probed = self._totals.gains.values()
        gains = np.array([gain for rounding in self._totals.roundings if rounding for gain in rounding.gains])
        if self._properties.precision != "int8" or len(gains) < _MIN_GAINS:
            return ""
        found = float(np.mean([gain_from(sums) for sums in probed]))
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
        if is_one_sided and self._pooled(self._totals.difference_squares) > _SHIFT_MULTIPLE * self._pooled_noise > 0:
            return f"its values are shifted {'up' if above > below else 'down'}, as by a wrong zero point"
        return ""

    def _floor(self, tensor: Scaled) -> Array:
        sizes, relative = _rows(abs(tensor.expected)), RELATIVE_FLOOR[self._properties.half]
        if tensor.is_whole:
            return np.zeros_like(sizes)
        if self._properties.is_probability:
            return np.full_like(sizes, 2 * relative)
        smallest = self._totals.size / self._totals.count * (1 if sizes.size < _SHORTEST_ROW else _SMALLEST_ROW_SHARE)
        of_row = np.maximum(sizes.mean(1, keepdims=True), smallest)
        return np.asarray(relative * (sizes + of_row) + ABSOLUTE_FLOOR[self._properties.half])

    def _noise_of(self, tensor: Scaled) -> Array:
        if tensor.rounding:
            return np.nan_to_num(tensor.rounding.noise.astype(np.float64), posinf=0)
        if tensor.is_whole:
            return np.full(tensor.expected.shape, 0.5)
        level = ASSUMED_NOISE[self._properties.precision] * self._signals[tensor.origin.tensor]
        return np.full(tensor.expected.shape, level)

    @cached_property
    def _signals(self) -> dict[object, float]:
        """The root mean square of each tensor."""
        means: dict[object, float] = defaultdict(float)
        for tensor in self._tensors:
            means[tensor.origin.tensor] += _squares(tensor.expected) / math.prod(tensor.origin.shape)
        return {name: math.sqrt(mean) for name, mean in means.items()}

    @cached_property
    def _totals(self) -> _Totals:
        totals = _Totals()
        for tensor in self._tensors:
            if not tensor.expected.size:
                continue
            noise, (name, shape, start) = self._noise_of(tensor), tensor.origin
            totals.count += noise.size
            totals.size += float(abs(tensor.expected).sum())
            totals.signal_squares += _squares(tensor.expected)
            totals.noise_squares += _squares(noise)
            totals.difference_squares += _squares(tensor.difference)
            totals.peak_noise = max(totals.peak_noise, float(noise.max()))
            totals.row_noises.append(_rms(_rows(noise), axis=1)[:, 0])
            if tensor.rounding:
                totals.gains[name] = totals.gains.get(name, 0) + gain_sums(tensor.difference, tensor.expected)
            if start == 0:
                totals.items += _item_count(shape)
                totals.roundings.append(tensor.rounding and tensor.rounding._replace(noise=np.zeros(0)))
        return totals

    def _pooled(self, squares: float) -> float:
        return math.sqrt(squares / self._totals.count)

    @property
    def _pooled_noise(self) -> float:
        return self._pooled(self._totals.noise_squares)

    @cached_property
    def _typical_row_noise(self) -> float:
        return _lower_median(np.concatenate(self._totals.row_noises))

    @cached_property
    def _likeness(self) -> float:
        found = [cosine for rounding in self._totals.roundings if rounding for cosine in rounding.likeness]
        return max(float(np.mean(found)), 0.0) if found else 0.0


def _item_count(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) > 1 else 1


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


def _squares(array: Array) -> float:
    return float((abs(array) ** 2).sum())


def _lower_median(numbers: Array) -> float:
    return float(np.sort(numbers)[(len(numbers) - 1) // 2])
