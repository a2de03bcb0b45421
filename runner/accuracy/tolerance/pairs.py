"""Line an engine's output up with its reference, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from runner.accuracy.blocks import BLOCK_VALUES, Block, Computed, blocks_of
from runner.accuracy.model_info import shape_text
from runner.accuracy.tensors import Array, Tensor, leaves, sorted_keys, type_of
from runner.accuracy.tolerance.rounding import Rounding, rounding_at
from runner.support.units import count_text
from runner.worker.values import Bits, Scalar, Value

_Map = dict[int | str, "Value | Scalar"]


@dataclass(frozen=True)
class OutputSample:
    """One output of one run."""

    actual: Value
    expected: Value
    spread: Value = None
    """How far rounding moves each tensor of `expected`, by its place."""


class Origin(NamedTuple):
    """Where a block lies."""

    tensor: object
    """It is the same for all the blocks of one tensor, and for no other."""
    shape: tuple[int, ...]
    start: int = 0


@dataclass(frozen=True)
class Pair:
    """Two tensors of one type and shape that is not empty, or the same block of each."""

    sample: int | None
    place: str
    keys: Sequence[int | str]
    """Where the tensor stands for the items of a map, their keys."""
    actual: Array
    expected: Array
    rounding: Rounding | None
    within: Origin | None = None

    @property
    def origin(self) -> Origin:
        return self.within or Origin(id(self), self.expected.shape)

    @property
    def is_exact(self) -> bool:
        return self.expected.dtype.kind not in "fc"

    @cached_property
    def finite(self) -> Array:
        return (
            np.ones(self.expected.shape, bool)
            if self.is_exact
            else np.isfinite(self.expected) & np.isfinite(self.actual)
        )

    @cached_property
    def unequal(self) -> Array:
        return np.asarray(self.actual != self.expected)

    @cached_property
    def numbers(self) -> tuple[Array, Array]:
        """The actual and the expected values, widened, with zeros where either is not finite."""
        wide = np.complex128 if self.expected.dtype.kind == "c" else np.float64
        return np.where(self.finite, self.actual, 0).astype(wide), np.where(self.finite, self.expected, 0).astype(wide)

    @cached_property
    def distance(self) -> Array:
        actual, expected = self.numbers
        distance = abs(actual - expected)
        # Doubles cannot tell large neighbouring integers apart.
        return np.asarray(np.maximum(distance, self.unequal) if self.is_exact else distance)

    def where(self, flat_index: int) -> str:
        flat_index += self.origin.start
        index = tuple(int(each) for each in np.unravel_index(flat_index, self.origin.shape))
        within = f"[{self.keys[flat_index]!r}]" if self.keys else shape_text(index)
        return self.place.removesuffix("{}") + within + ("" if self.sample is None else f" of sample {self.sample}")

    def describe(self, flat_index: int) -> str:
        actual, expected = (_shown(array.reshape(-1)[flat_index]) for array in (self.actual, self.expected))
        return f"{actual} against {expected} at {self.where(flat_index)}"


def form_fault(actual: Value, expected: Value, place: str = "") -> str:
    """How the two differ in kind, length, keys, type or shape; nothing where they do not."""
    at = f" at {place}" if place else ""
    if _kind(actual) != _kind(expected):
        return f"is {_kind(actual)}{at}, and the reference is {_kind(expected)}"
    if isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            return f"has {count_text(len(actual), 'item')}{at}, and the reference has {len(expected):,}"
        inner = (
            form_fault(*both, f"{place}[{index}]") for index, both in enumerate(zip(actual, expected, strict=True))
        )
        return next(filter(None, inner), "")
    if isinstance(actual, dict) and isinstance(expected, dict):
        return _map_fault(actual, expected, place)
    if isinstance(actual, (np.ndarray, Bits)) and isinstance(expected, (np.ndarray, Bits)):
        if type_of(actual) != type_of(expected):
            return f"has the type {type_of(actual)}{at}, and the reference has {type_of(expected)}"
        if actual.shape != expected.shape:
            return f"has the shape {shape_text(actual.shape)}{at}, and the reference has {shape_text(expected.shape)}"
    return ""


def pairs_of(samples: Sequence[OutputSample]) -> Iterator[Pair]:
    return iter(lined_up(samples))


def lined_up(samples: Sequence[OutputSample]) -> Sequence[Pair]:
    """Return each block of each tensor that is not empty, with its reference. The samples have no `form_fault`."""
    makers: list[Callable[[], Pair]] = []
    size = 0
    for number, sample in enumerate(samples):
        actual, keys = leaves(sample.actual), dict(_map_keys(sample.expected, ""))
        for place, tensor in leaves(sample.expected).items():
            if 0 in tensor.shape:
                continue
            size += math.prod(tensor.shape)
            where = (number if len(samples) > 1 else None, place, keys.get(place, ()))
            sides = (actual[place], tensor, rounding_at(sample.spread, place))
            makers += [partial(_pair, *where, *sides, block) for block in blocks_of(tensor.shape)]
    if size <= BLOCK_VALUES:
        return [make() for make in makers]
    return Computed(len(makers), lambda index: makers[index]())


def _pair(
    sample: int | None,
    place: str,
    keys: Sequence[int | str],
    actual: Tensor,
    expected: Tensor,
    rounding: Rounding | None,
    block: Block,
) -> Pair:
    is_measured = rounding is not None and rounding.noise.shape == expected.shape
    rounding = rounding._replace(noise=block.numbers(rounding.noise)) if rounding and is_measured else None
    origin = Origin((sample, place), expected.shape, block.start)
    return Pair(sample, place, keys, block.numbers(actual), block.numbers(expected), rounding, origin)


def _map_fault(actual: _Map, expected: _Map, place: str) -> str:
    at = f" at {place}" if place else ""
    if odd := sorted_keys(dict.fromkeys(actual.keys() ^ expected.keys())):
        return f"{'has' if odd[0] in actual else 'lacks'} the key {_shown(odd[0])}{at}, unlike the reference"
    for key, wanted in expected.items():
        found = actual[key]
        if isinstance(found, (int, float, str)) or isinstance(wanted, (int, float, str)):
            if type(found) is not type(wanted) or (isinstance(found, int) and abs(found) >= 1 << 63):
                return f"holds another type than the reference under the key {_shown(key)}{at}"
        elif fault := form_fault(found, wanted, f"{place}[{key!r}]"):
            return fault
    return ""


def _map_keys(value: Value | Scalar, place: str) -> Iterator[tuple[str, list[int | str]]]:
    if isinstance(value, list):
        for index, member in enumerate(value):
            yield from _map_keys(member, f"{place}[{index}]")
    elif isinstance(value, dict):
        yield f"{place}{{}}", [key for key in sorted_keys(value) if isinstance(value[key], (int, float, str))]


def _kind(value: Value) -> str:
    return {list: "a sequence", dict: "a map", type(None): "absent"}.get(type(value), "a tensor")


def _shown(item: object) -> str:
    if isinstance(item, str):
        return repr(item[:40])
    return f"{item:.6g}" if isinstance(item, (float, np.floating, np.complexfloating)) else str(item)
