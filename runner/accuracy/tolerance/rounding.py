"""How far rounding moves each expected value, on the scale that the value is compared on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from runner.accuracy.blocks import blocks_of, pieces_of
from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tensors import Array, Tensor, leaves, numbers_of, type_of
from runner.accuracy.tolerance.row_sets import STORED_AS, sharing_a_ranking
from runner.accuracy.tolerance.ties import measure_leeway
from runner.worker.values import Scalar, Value, Values

# Added before taking the logarithm of a probability. Below these a type keeps too few digits for a ratio to mean much.
_SMALLEST_PROBABILITY = {"fp32": 1e-6, "tf32": 1e-6, "bf16": 1e-6, "fp16": 2.0**-14}
_NOTHING = np.zeros(0)
# Likeness matters only where it is large, and a corner of the tensor shows that.
_KEPT_ITEMS, _KEPT_VALUES = 8, 1024


class Rounding(NamedTuple):
    """What the probes showed of one tensor."""

    noise: Array
    gains: Array
    likeness: Array = _NOTHING
    """How strongly the values' rounding errors move together, which makes them count as fewer values.

    Each item is the squared cosine between two draws of the noise, minus what independent values give by chance.
    Errors that behave like only n independent values give about 1/n.
    """


def rounding_at(spread: Value, place: str) -> Rounding | None:
    """Read back one tensor's part of what `measure_spread` gave for an output."""
    stored = spread.get(place) if isinstance(spread, dict) else None
    return Rounding(*map(np.asarray, stored)) if isinstance(stored, list) else None


def on_scale(tensor: Tensor, properties: OutputProperties) -> Array:
    """Return the numbers to compare. For probabilities those are logarithms, so that small ones count too."""
    numbers = numbers_of(tensor)
    wide = numbers.astype(np.complex128 if numbers.dtype.kind == "c" else np.float64)
    if not properties.is_probability:
        return wide
    return np.asarray(np.log(np.maximum(wide, 0) + _SMALLEST_PROBABILITY[properties.half]))


def by_item(array: Array) -> Array:
    """Reshape to a matrix with a row for each item of the batch."""
    return array.reshape(array.shape[0] if array.ndim > 1 else 1, -1)


def gain_sums(difference: Array, expected: Array) -> Array:
    """Return the two sums of a gain, which add up over blocks."""
    return np.array([(difference * expected.conj()).real.sum(), (abs(expected) ** 2).sum()])


def gain_from(sums: Array) -> float:
    along, energy = map(float, sums)
    return along / energy if 0 < energy < math.inf else 0.0


def probe_names(properties: Mapping[str, OutputProperties]) -> list[str]:
    """Return the outputs to ask a probe for: those that are compared, and the scores that their rows are ranked by."""
    rankings = [next(iter(group.values())) for group in sharing_a_ranking(properties)]
    return [*properties, *(name for ranking in rankings for name in (ranking.scores, ranking.chosen))]


def measure_spread(expected: Values, probes: Iterable[Values], properties: Mapping[str, OutputProperties]) -> Values:
    """For each tensor of each output: the root mean square of the probes' distance from it, and more of `Rounding`.

    Where the probes have all of `probe_names`, rows that change places are matched first, and their leeway is added.
    """
    groups = sharing_a_ranking({name: properties[name] for name in expected})
    ranked = {name for group in groups for name in group}
    tallies: dict[str, dict[str, _Tally]] = {name: {} for name in expected}
    kept: list[Values] = []
    for outputs in probes:
        for name in expected.keys() - ranked:
            _add_to(tallies[name], outputs[name], expected[name], properties[name])
        kept.append({name: value for name, value in outputs.items() if name in ranked or name not in expected})
        del outputs  # before the next probe runs
    leeways: Values = {}
    for group in groups:
        if found := measure_leeway(group, expected, kept, properties):
            row_set, leeway = found
            leeways |= {name: leeway.stored(layout) for name, layout in row_set.layouts.items()}
            for outputs in kept:
                if matched := row_set.match(outputs, leeway):
                    outputs.update(matched.outputs)
    for outputs in kept:
        for name in ranked:
            _add_to(tallies[name], outputs[name], expected[name], properties[name])
    spread: Values = {}
    for name, own in tallies.items():
        stored: dict[int | str, Value | Scalar] = {place: tally.result() for place, tally in own.items()}
        if name in leeways:
            stored[STORED_AS] = leeways[name]
        if stored:
            spread[name] = stored
    return spread


def _add_to(tallies: dict[str, _Tally], probed: Value, expected: Value, properties: OutputProperties) -> None:
    found = leaves(probed)
    for place, tensor in leaves(expected).items():
        if place in found and found[place].shape == tensor.shape and type_of(tensor) != "string":
            with np.errstate(all="ignore"):
                tallies.setdefault(place, _Tally()).add(found[place], tensor, properties)


def spread_of_decimals(expected: Values, properties: Mapping[str, OutputProperties]) -> Values:
    """Return the rounding of stored outputs that were written with only four or five decimals."""
    spread: Values = {}
    for name, value in expected.items():
        if not isinstance(value, np.ndarray) or value.dtype != np.float32 or properties[name].is_probability:
            continue
        if _has_decimals(value, 5) and not _has_decimals(value, 3):
            step = 1e-4 if _has_decimals(value, 4) else 1e-5
            spread[name] = {"": [np.full(value.shape, step / math.sqrt(12), np.float32), np.zeros(0)]}
    return spread


def _has_decimals(tensor: Array, count: int) -> bool:
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(each, each.astype(np.float64).round(count).astype(np.float32)) for each in pieces_of(tensor)
        )


class _Tally:
    def __init__(self) -> None:
        self._norms: Array | None = None
        """For each value, the root of the sum of its squared differences."""
        self._gains: list[float] = []
        self._corners: list[Array] = []

    def add(self, probed: Tensor, expected: Tensor, properties: OutputProperties) -> None:
        shape = expected.shape
        if self._norms is None:
            self._norms = np.zeros(shape, np.float32)
        places, sums = _corner_places(shape), np.zeros(2)
        corner = np.zeros(places.shape)
        for block in blocks_of(shape):
            ours, theirs = (on_scale(block.numbers(side), properties) for side in (expected, probed))
            finite = np.isfinite(theirs) & np.isfinite(ours)
            difference = np.where(finite, theirs - ours, 0)
            self._norms[block.place] = np.hypot(self._norms[block.place], abs(difference))
            sums += gain_sums(difference, np.where(finite, ours, 0))
            is_here = (places >= block.start) & (places < block.start + difference.size)
            corner[is_here] = difference.real.reshape(-1)[places[is_here] - block.start]
        self._gains.append(gain_from(sums))
        if corner.size:
            self._corners.append(corner)

    def result(self) -> Value:
        assert self._norms is not None
        self._norms /= math.sqrt(len(self._gains))
        with np.errstate(all="ignore"):
            return [self._norms, np.array(self._gains), self._likeness()]

    def _likeness(self) -> Array:
        """Measure `Rounding.likeness`, on differences of two probes, which cancel the reference's own rounding."""
        if len(self._corners) < 4:
            return _NOTHING
        a, b, c, d = self._corners[:4]
        draws = ((a - b, c - d), (a - c, b - d), (a - d, b - c))
        cosines = np.concatenate([(x * y).sum(1) ** 2 / ((x**2).sum(1) * (y**2).sum(1)) for x, y in draws])
        return np.asarray(cosines[np.isfinite(cosines)] - 1 / a.shape[1])


def _corner_places(shape: tuple[int, ...]) -> Array:
    """Return the positions of some values in each of the first items of a batch."""
    items, width = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, math.prod(shape))
    within = np.arange(0, width, max(math.ceil(width / _KEPT_VALUES), 1))
    return np.arange(min(items, _KEPT_ITEMS))[:, None] * width + within
