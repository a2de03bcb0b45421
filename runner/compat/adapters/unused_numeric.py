"""Functions of dlm 1.0 that nothing uses any more, and that need numpy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from runner.accuracy.tensors import Array
from runner.accuracy.tolerance.rounding import gain_from, gain_sums
from runner.accuracy.tolerance.small_values import bands_in


def gain_of(difference: Array, expected: Array) -> float:
    """By what share a tensor is larger than the expected one, as far as its difference follows that."""
    return gain_from(gain_sums(difference, expected))


def small_bands(tensors: Sequence[Array]) -> Iterator[list[Array]]:
    """For each band, its marks in each tensor."""
    has_columns = len({np.atleast_1d(tensor).shape[-1] for tensor in tensors}) == 1
    for band in bands_in(tensors, has_columns=has_columns):
        yield [band.marks(tensor) for tensor in tensors]
