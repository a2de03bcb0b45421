"""Tell at little cost which layers are plainly right. The others get a closer look, which measures their rounding."""

from __future__ import annotations

import numpy as np

from runner.accuracy.layers.info import Layer
from runner.accuracy.model_info import coarsest
from runner.accuracy.tensors import Array, leaves, numbers_of
from runner.accuracy.tolerance.floors import RELATIVE_FLOOR
from runner.accuracy.tolerance.pairs import form_fault
from runner.specs.model import Precision
from runner.worker.values import Value

FLIPPED_SHARE = 1e-4
"""How many integers may be one step out unexamined. Rounding in fp32 flips about a tenth as many."""
_SAMPLED_VALUES = 4096


def half_of(layer: Layer, converted_to: Precision | None) -> Precision:
    """Return the coarsest floating-point type that the engine computes a layer in."""
    return layer.precision if converted_to == "int8" else coarsest(layer.precision, converted_to)


def is_plainly_right(layer: Layer, actual: Value, expected: Value, converted_to: Precision | None = None) -> bool:
    if form_fault(actual, expected):
        return False
    found = leaves(actual)
    for place, tensor in leaves(expected).items():
        ours, theirs = numbers_of(tensor).reshape(-1), numbers_of(found[place]).reshape(-1)
        unequal = ours != theirs
        if not unequal.any():
            continue
        if layer.is_on_grid:
            steps = abs(ours[unequal].astype(np.int32) - theirs[unequal])
            if steps.max() > 1 or steps.size > FLIPPED_SHARE * ours.size:
                return False
        elif ours.dtype.kind != "f" or not _is_close(theirs, ours, RELATIVE_FLOOR[half_of(layer, converted_to)] / 2):
            return False
    return True


def _is_close(actual: Array, expected: Array, share: float) -> bool:
    sizes = abs(expected[:: max(expected.size // _SAMPLED_VALUES, 1) | 1])
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    # A mean would follow the large numbers of a mask.
    small = float(np.quantile(sizes.astype(np.float64), 0.25)) if sizes.size else 0.0
    wide = np.result_type(expected, np.float32)
    with np.errstate(all="ignore"):
        return bool(np.isclose(actual.astype(wide), expected.astype(wide), share, share * small, equal_nan=True).all())
