"""Line an engine's output up with its reference, and measure how far apart they are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.accuracy.model_info import shape_text
from runner.accuracy.tensors import Array, leaves, numbers_of, sorted_keys, type_of
from runner.accuracy.tolerance.rounding import Rounding, rounding_at
from runner.support.units import count_text
from runner.worker.values import Bits, Scalar, Value

_Map = dict[int | str, "Value | Scalar"]
_NEGLIGIBLE_SHARE, _MIN_FOR_COSINE = 0.1, 4


@dataclass(frozen=True)
class OutputSample:
    """One output of one run."""

    actual: Value
    expected: Value
    spread: Value = None
    """How far rounding moves each tensor of `expected`, by its place."""


@dataclass(frozen=True)
class Pair:
    """Two tensors of one type and shape that is not empty."""

    sample: int | None
    place: str
    keys: Sequence[int | str]
    """Where the tensor stands for the items of a map, their keys."""
    actual: Array
    expected: Array
    rounding: Rounding | None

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
        index = tuple(int(each) for each in np.unravel_index(flat_index, self.expected.shape))
        within = f"[{self.keys[flat_index]!r}]" if self.keys else shape_text(index)
        return self.place.removesuffix("{}") + within + ("" if self.sample is None else f" of sample {self.sample}")

    def describe(self, flat_index: int) -> str:
        actual, expected = (_shown(array.reshape(-1)[flat_index]) for array in (self.actual, self.expected))
        return f"{actual} against {expected} at {self.where(flat_index)}"


@dataclass(frozen=True)
class Distances:
    """How far an output is from its reference. All but `top1_agreement` are the worst of any one tensor."""

    max_diff: float
    max_diff_at: str
    rms_error: float
    cosine: float
    top1_agreement: float | None
    passing_tolerance: float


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
    """Yield each tensor that is not empty with its reference. The samples must have no `form_fault`."""
    for number, sample in enumerate(samples):
        actual, keys = leaves(sample.actual), dict(_map_keys(sample.expected, ""))
        for place, tensor in leaves(sample.expected).items():
            rounding = rounding_at(sample.spread, place)
            if math.prod(tensor.shape):
                yield Pair(
                    number if len(samples) > 1 else None,
                    place,
                    keys.get(place, ()),
                    numbers_of(actual[place]),
                    numbers_of(tensor),
                    rounding if rounding and rounding.noise.shape == tensor.shape else None,
                )


def distances(pairs: Sequence[Pair]) -> Distances:
    """Measure how far numeric tensors are from their references."""
    worst = max(pairs, key=lambda pair: float(pair.distance.max()))
    agreeing = [rows for pair in pairs if (rows := top1_rows(pair)) is not None]
    needed = max(float((pair.distance / (1 + abs(pair.numbers[1]))).max()) for pair in pairs)
    return Distances(
        max_diff=min(float(worst.distance.max()), np.finfo(np.float64).max.item()),
        max_diff_at=worst.where(int(worst.distance.argmax())) if worst.distance.any() else "",
        rms_error=max(map(_normalised_rms, pairs)),
        cosine=min(map(_cosine, pairs)),
        top1_agreement=float(np.concatenate(agreeing).mean()) if agreeing else None,
        passing_tolerance=_rounded_up(min(needed, 1e300)),
    )


def top1_rows(pair: Pair) -> Array | None:
    """For each row along the last axis that has a choice, whether the engine's largest value is the reference's."""
    width = next((size for size in reversed(pair.expected.shape[min(1, pair.expected.ndim - 1) :]) if size > 1), 0)
    if pair.expected.dtype.kind != "f" or not width:
        return None
    actual, expected = (np.nan_to_num(side, nan=-np.inf).reshape(-1, width) for side in (pair.actual, pair.expected))
    chosen = np.take_along_axis(expected, actual.argmax(1)[:, None], 1)[:, 0]
    return np.asarray(chosen == expected.max(1))


def _normalised_rms(pair: Pair) -> float:
    """Return the RMS error over the largest size on either side, as MIGraphX reports it."""
    actual, expected = _unit_sized(pair)
    return math.sqrt(float((abs(actual - expected) ** 2).mean()))


def lowest_relevant_cosine(pairs: Sequence[Pair]) -> float:
    """Return the lowest cosine of any tensor that matters.

    A tensor that is tiny beside the others, or holds few values, may point anywhere, and is left out.
    """
    sizes = [float(abs(pair.numbers[1]).mean()) for pair in pairs]
    negligible = _NEGLIGIBLE_SHARE * max(sizes)
    relevant = [
        pair
        for pair, size in zip(pairs, sizes, strict=True)
        if size > negligible and pair.expected.size >= _MIN_FOR_COSINE
    ]
    return min(map(_cosine, relevant), default=1.0)


def _cosine(pair: Pair) -> float:
    actual, expected = _unit_sized(pair)
    norms = math.sqrt(float((abs(actual) ** 2).sum()) * float((abs(expected) ** 2).sum()))
    if not norms:
        return 0.0 if pair.distance.any() else 1.0
    return max(-1.0, min(1.0, float((actual * expected.conj()).real.sum()) / norms))


def _unit_sized(pair: Pair) -> tuple[Array, Array]:
    actual, expected = pair.numbers
    largest = max(float(abs(actual).max()), float(abs(expected).max())) or 1.0
    return actual / largest, expected / largest


def _rounded_up(number: float) -> float:
    if number < 1e-300:
        return 0.0 if number == 0 else 1e-300
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number / unit) + 1) * unit:.2g}")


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
