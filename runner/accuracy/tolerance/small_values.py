"""Find the values of an output that far larger ones would hide, as a mask of -1e9 does logits, or boxes do scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from runner.accuracy.tensors import Array

_EMPTY_OCTAVES = 6
# Fewer values than this lie far below the others by chance now and then.
_MIN_VALUES = 3
_MAX_BANDS = 4
_LOWEST_EXPONENT, _EXPONENTS = -1074, 2100


def small_bands(tensors: Sequence[Array]) -> Iterator[list[Array]]:
    """For each wide gap in the sizes of the values, or of their columns, the marks of those below it in each tensor.

    Zeros are in no band, since they say nothing of the scale that they were clipped from.
    """
    sizes = [np.atleast_1d(abs(tensor)) for tensor in tensors]
    for scales in (sizes, _column_sizes(sizes)):
        for limit in _gaps(scales)[:_MAX_BANDS]:
            yield [
                ((size > 0) & (scale < limit)).reshape(tensor.shape)
                for tensor, size, scale in zip(tensors, sizes, scales, strict=True)
            ]


def _column_sizes(sizes: Sequence[Array]) -> list[Array]:
    """In each value's place, the mean of the last axis's column that it stands in, over all the tensors."""
    if len({size.shape[-1] for size in sizes}) > 1:
        return []
    rows = [size.reshape(-1, size.shape[-1]) for size in sizes]
    counts = sum(np.count_nonzero(each, axis=0) for each in rows)
    means = sum(each.sum(axis=0) for each in rows) / np.maximum(counts, 1)
    return [np.where(size > 0, means, 0) for size in sizes]


def _gaps(scales: Sequence[Array]) -> list[float]:
    """A size within each gap, the largest first."""
    counts = np.zeros(_EXPONENTS, np.int64)
    for scale in scales:
        counts += np.bincount(np.frexp(scale[scale > 0])[1] - _LOWEST_EXPONENT, minlength=_EXPONENTS)
    octaves, below = np.flatnonzero(counts), np.cumsum(counts)
    tops = octaves[:-1][np.diff(octaves) > _EMPTY_OCTAVES]
    return [2.0 ** int(top + _LOWEST_EXPONENT) for top in tops[::-1] if below[top] >= _MIN_VALUES]
