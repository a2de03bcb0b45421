"""Measure how far an engine's output is from its reference."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from runner.accuracy.tensors import Array
from runner.accuracy.tolerance.pairs import Pair

_NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Distances:
    """How far an output is from its reference. All but `top1_agreement` are the worst of any one tensor."""

    max_diff: float
    max_diff_at: str
    rms_error: float
    cosine: float
    top1_agreement: float | None
    passing_tolerance: float


class Top1(NamedTuple):
    agreement: float
    first_miss: str
    """As in "row 2 of sample 1"."""


class _Sums(NamedTuple):
    """Sums over a tensor or a block, of values that were divided by `largest` so that no square overflows."""

    largest: float
    length: int
    size: float
    products: Array
    """Of the actual values with themselves, the expected ones likewise, both together, and their differences."""

    @classmethod
    def of(cls, pair: Pair) -> _Sums:
        largest = max(float(abs(side).max()) for side in pair.numbers)
        actual, expected = (side.reshape(-1) / (largest or 1.0) for side in pair.numbers)
        factors = ((actual, actual), (expected, expected), (actual, expected), (actual - expected,) * 2)
        products = np.array([(one * other.conj()).real.sum() for one, other in factors])
        return cls(largest, expected.size, float(abs(expected).sum()), products)

    @classmethod
    def joined(cls, parts: Sequence[_Sums]) -> _Sums:
        largest = max(part.largest for part in parts)
        shares = [(part.largest / (largest or 1.0), part) for part in parts]
        size = sum(share * part.size for share, part in shares)
        products = np.sum([share**2 * part.products for share, part in shares], axis=0)
        return cls(largest, sum(part.length for part in parts), size, products)

    @property
    def normalised_rms(self) -> float:
        """The RMS error over the largest size on either side, as MIGraphX reports it."""
        return math.sqrt(self.products[3] / self.length)

    @property
    def cosine(self) -> float:
        actual, expected, both, _ = self.products.tolist()
        if not (norms := math.sqrt(actual * expected)):
            return 0.0 if self.largest else 1.0
        return max(-1.0, min(1.0, float(both) / norms))


def distances(pairs: Sequence[Pair]) -> Distances:
    """Measure how far numeric tensors are from their references. Strings are left out."""
    max_diff, max_diff_at, needed = 0.0, "", 0.0
    for pair in _numeric(pairs):
        if (largest := float(pair.distance.max())) > max_diff:
            max_diff, max_diff_at = largest, pair.where(int(pair.distance.argmax()))
        needed = max(needed, float((pair.distance / (1 + abs(pair.numbers[1]))).max()))
    sums, choices = _sums_by_tensor(pairs), top1(pairs)
    return Distances(
        max_diff=min(max_diff, np.finfo(np.float64).max.item()),
        max_diff_at=max_diff_at,
        rms_error=max(each.normalised_rms for each in sums),
        cosine=min(each.cosine for each in sums),
        top1_agreement=choices.agreement if choices else None,
        passing_tolerance=_rounded_up(min(needed, 1e300)),
    )


def lowest_relevant_cosine(pairs: Sequence[Pair]) -> float:
    """Return the lowest cosine of any tensor that matters.

    A tensor that is tiny beside the others may point anywhere, and is left out.
    """
    sized = [(each.size / each.length * each.largest, each) for each in _sums_by_tensor(pairs)]
    negligible = _NEGLIGIBLE_SHARE * max(size for size, _ in sized)
    return min((each.cosine for size, each in sized if size > negligible), default=1)


def top1(pairs: Sequence[Pair]) -> Top1 | None:
    """Say how often the engine's largest value in a row is the reference's. It is None where no row has a choice."""
    agreeing, count, first_miss = 0, 0, ""
    choosing = (pair for pair in pairs if _row_width(pair))
    for (_, first_row), blocks in groupby(choosing, lambda pair: (pair.origin.tensor, _first_row(pair))):
        pair = next(blocks)
        best, chosen, largest = _choices(pair)
        for more_best, more_chosen, more_largest in map(_choices, blocks):  # the rest of one very long row
            chosen = np.where(more_best > best, more_chosen, chosen)
            best, largest = np.maximum(best, more_best), np.maximum(largest, more_largest)
        rows = chosen == largest
        agreeing, count = agreeing + int(rows.sum()), count + len(rows)
        if not (first_miss or rows.all()):
            sample = "" if pair.sample is None else f" of sample {pair.sample}"
            first_miss = f"row {first_row + rows.argmin()}{sample}"
    return Top1(agreeing / count, first_miss) if count else None


def top1_rows(pair: Pair) -> Array | None:
    """For each row along the last axis that has a choice, whether the engine's largest value is the reference's."""
    if not _row_width(pair):
        return None
    _, chosen, largest = _choices(pair)
    return np.asarray(chosen == largest)


def _row_width(pair: Pair) -> int:
    shape = pair.origin.shape
    width = next((size for size in reversed(shape[min(1, len(shape) - 1) :]) if size > 1), 0)
    return width if pair.expected.dtype.kind == "f" else 0


def _first_row(pair: Pair) -> int:
    return pair.origin.start // _row_width(pair)


def _choices(pair: Pair) -> tuple[Array, Array, Array]:
    """For each row: the engine's largest value, the reference's value in that place, and the reference's largest."""
    width = min(_row_width(pair), pair.expected.size)
    actual, expected = (np.nan_to_num(side, nan=-np.inf).reshape(-1, width) for side in (pair.actual, pair.expected))
    return actual.max(1), np.take_along_axis(expected, actual.argmax(1)[:, None], 1)[:, 0], expected.max(1)


def _numeric(pairs: Iterable[Pair]) -> Iterator[Pair]:
    return (pair for pair in pairs if pair.expected.dtype != object)


def _sums_by_tensor(pairs: Iterable[Pair]) -> list[_Sums]:
    tensors = groupby(_numeric(pairs), lambda pair: pair.origin.tensor)
    return [_Sums.joined(list(map(_Sums.of, blocks))) for _, blocks in tensors]


def _rounded_up(number: float) -> float:
    if number < 1e-300:
        return 0.0 if number == 0 else 1e-300
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{(math.floor(number / unit) + 1) * unit:.2g}")
