"""Move values away from the midpoints of the grid that they are about to be rounded to.

A grid that follows the values is worked out a little differently by each engine, so a value near a midpoint may round
either way, and one such flip is far more than floating-point rounding. Nudged values round alike in every sound engine.
"""

from __future__ import annotations

import numpy as np

from runner.accuracy.graph.protos import tensor_message
from runner.accuracy.graph.qdq_parameters import parameter
from runner.accuracy.graph.quantizing import packed_block_size
from runner.accuracy.graph.reading import Graph, attribute
from runner.accuracy.layers.cuts import DYNAMIC_QUANTIZERS
from runner.accuracy.tensors import Array, is_whole
from runner.worker.values import Values

# What is kept of each value's distance from the grid. Some must stay, or an engine that truncates would pass.
_KEPT_SHARE = 0.3


def nudge_inputs(probe: Graph, feeds: Values) -> Values:
    """Return a probe's inputs, with those nudged that a dynamic quantizer or a product with packed weights reads."""
    nudged = dict(feeds)
    for name, value in feeds.items():
        if not (isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size and np.isfinite(value).all()):
            continue
        readers = [node for node, position in probe.consumers.get(name, ()) if position == 0]
        blocks = [size for node in readers if (size := packed_block_size(probe, node))]
        if any(node.op_type in DYNAMIC_QUANTIZERS for node in readers):
            nudged[name] = np.asarray(_for_one_range(value.astype(np.float64)), value.dtype)
        elif blocks and value.ndim:
            nudged[name] = _for_blocks(value.astype(np.float64), min(blocks)).astype(value.dtype)
    return nudged


def nudge_weights(probe: Graph) -> None:
    """Nudge the weights that the model keeps in floating point and quantizes itself, as one trained for int8 does."""
    for tensor in probe.model.graph.initializer:
        readers = probe.consumers.get(tensor.name, [])
        if len(readers) != 1 or readers[0][0].op_type != "QuantizeLinear" or readers[0][1] != 0:
            continue
        node = readers[0][0]
        weights, scale = parameter(probe, tensor.name), parameter(probe, node.input[1])
        if weights is None or scale is None or attribute(node, "block_size"):
            continue
        if is_whole(probe.types.get(node.output[0], "")) and weights.dtype.kind == "f" and scale.all():
            step = along_axis(scale, attribute(node, "axis", 1), weights.ndim)
            tensor.CopyFrom(tensor_message(np.asarray(_nudged(weights / step) * step, weights.dtype), tensor.name))


def along_axis(parameters: Array, axis: int, rank: int) -> Array:
    """Shape a quantizer's scale or zero point so that it broadcasts against the quantized tensor."""
    if parameters.size == 1:
        return parameters.reshape(()).astype(np.float64)
    return parameters.reshape(-1, *(1,) * (rank - 1 - axis % rank)).astype(np.float64)


def _nudged(steps: Array) -> Array:
    nearest = np.rint(steps)
    return np.asarray(nearest + _KEPT_SHARE * (steps - nearest))


def _for_one_range(values: Array) -> Array:
    """Nudge for DynamicQuantizeLinear. Both ends go onto the grid, so that the zero point is no tie either."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    if low == high:
        return values
    step = (high - low) / 255
    bottom = np.rint(low / step)
    steps = np.clip(_nudged(values / step), bottom, bottom + 255)
    if low < 0:
        steps = np.where(values == low, bottom, steps)
    if high > 0:
        steps = np.where(values == high, bottom + 255, steps)
    return np.asarray(steps * step)


def _for_blocks(values: Array, block_size: int) -> Array:
    """Nudge for an engine that rounds each block of a row to 127 steps of its largest value."""
    width = values.shape[-1]
    rows = np.pad(values.reshape(-1, width), ((0, 0), (0, -width % block_size)))
    blocks = rows.reshape(len(rows), -1, block_size)
    step = abs(blocks).max(-1, keepdims=True) / 127
    moved = _nudged(blocks / np.where(step > 0, step, 1)) * step
    return np.asarray(moved.reshape(len(rows), -1)[:, :width].reshape(values.shape))
