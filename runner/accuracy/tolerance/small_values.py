"""Find the values of an output that far larger ones would hide, as a mask of -1e9 does logits, or boxes do scores."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from runner.accuracy.tensors import Array

_EMPTY_OCTAVES = 6
# Fewer values than this lie far below the others by chance now and then.
_MIN_VALUES = 3
_MAX_BANDS = 4
_LOWEST_EXPONENT, _EXPONENTS = -1074, 2100


@dataclass(frozen=True)
class Band:
    """The values below a wide gap in their own sizes, or in the sizes of the last axis's columns.

    Zeros are in no band, since they say nothing of the scale that they were clipped from.
    """

    limit: float
    column_sizes: Array | None = None

    def marks(self, tensor: Array) -> Array:
        sizes = np.atleast_1d(abs(tensor))
        scales = sizes if self.column_sizes is None else self.column_sizes
        return np.asarray((sizes > 0) & (scales < self.limit)).reshape(tensor.shape)


def bands_in(tensors: Iterable[Array], *, has_columns: bool) -> list[Band]:
    """`has_columns` says that the tensors' last axes are alike, so that a column's size is its mean over them all."""
    octaves = np.zeros(_EXPONENTS)
    sums, counts = np.zeros(()), np.zeros(())
    for tensor in tensors:
        sizes = np.atleast_1d(abs(tensor))
        octaves += _by_octave(sizes[sizes > 0])
        if has_columns:
            rows = sizes.reshape(-1, sizes.shape[-1])
            sums, counts = sums + rows.sum(axis=0), counts + np.count_nonzero(rows, axis=0)
    bands = [Band(limit) for limit in _gaps(octaves)]
    if has_columns:
        means = sums / np.maximum(counts, 1)
        bands += [Band(limit, means) for limit in _gaps(_by_octave(means[means > 0], counts[means > 0]))]
    return bands


def _by_octave(sizes: Array, counts: Array | None = None) -> Array:
    return np.bincount(np.frexp(sizes)[1] - _LOWEST_EXPONENT, counts, minlength=_EXPONENTS)


def _gaps(counts: Array) -> list[float]:
    """A size within each gap, the largest first."""
    octaves, below = np.flatnonzero(counts), np.cumsum(counts)
    tops = octaves[:-1][np.diff(octaves) > _EMPTY_OCTAVES]
    return [2.0 ** int(top + _LOWEST_EXPONENT) for top in tops[::-1] if below[top] >= _MIN_VALUES][:_MAX_BANDS]
