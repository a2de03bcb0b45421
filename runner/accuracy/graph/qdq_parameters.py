"""The scales and zero points of a QDQ model, however its file spells them."""

from __future__ import annotations

import math

import numpy as np

from runner.accuracy.graph.model_files import weight_paths
from runner.accuracy.graph.protos import pb, tensor_value
from runner.accuracy.graph.reading import Graph, item
from runner.accuracy.tensors import Array, is_whole, whole_limits

_MAX_EXTERNAL_VALUES = 1 << 20
# The widths of Clip(0, 1), Clip(-1, 1) and ReLU6. A range that was measured has one only where it met such bounds.
_ACTIVATION_WIDTHS = (1.0, 2.0, 6.0)
_BOUNDED_ALREADY = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Clip", "DequantizeLinear")

Bounds = tuple[float | None, float | None]


def parameter(graph: Graph, name: str) -> Array | None:
    """A constant's values, also behind Identity and Cast nodes or in a file of weights. None where it is computed."""
    for _ in graph.nodes:
        node = graph.producers.get(name)
        if node is None or node.op_type not in ("Identity", "Cast") or not node.input:
            break
        name = node.input[0]
    tensor = graph.constants.get(name)
    if tensor is not None and tensor.external_data:
        return _external_values(graph, tensor)
    return graph.constant(name)


def unchanged_source(graph: Graph, name: str) -> pb.NodeProto | None:
    """The node that makes a tensor, past any that only pass it on."""
    for _ in graph.nodes:
        node = graph.producers.get(name)
        if node is None or not node.input:
            return node
        keeps_type = node.op_type == "Cast" and graph.types.get(node.input[0]) == graph.types.get(name)
        if node.op_type != "Identity" and not keeps_type:
            return node
        name = node.input[0]
    return None


def activation_bounds(graph: Graph, quantizer: pb.NodeProto) -> Bounds:
    """The ends of a quantizer's range that stand for a ReLU or a usual Clip, which was folded into it."""
    if unchanged_source(graph, quantizer.input[0]) is None:  # an input or a weight, such as an image from 0 to 1
        return None, None
    type_name, zero_name = graph.types.get(quantizer.output[0], ""), item(quantizer.input, 2)
    scale = parameter(graph, quantizer.input[1])
    zero = parameter(graph, zero_name) if zero_name else np.zeros(())
    if scale is None or zero is None or not is_whole(type_name):
        return None, None
    lowest, highest = whole_limits(type_name)
    if scale.size == zero.size == 1:
        step, offset = float(scale.item()), int(zero.item())
        if any(math.isclose((highest - lowest) * step, width, rel_tol=1e-5) for width in _ACTIVATION_WIDTHS):
            return (lowest - offset) * step, (highest - offset) * step
    # A range that ends at zero from below is that of scores beside a mask, and no activation's.
    return (0.0 if (zero == lowest).all() else None), None


def stands_for_activation(graph: Graph, quantizer: pb.NodeProto) -> bool:
    """Whether its input can lie beyond such an end, so that its clamp does work."""
    bounds = activation_bounds(graph, quantizer)
    source = unchanged_source(graph, quantizer.input[0])
    operator = source.op_type if source else ""
    if operator in _BOUNDED_ALREADY or (operator == "Relu" and bounds == (0.0, None)):
        return False
    return bounds != (None, None)


def _external_values(graph: Graph, tensor: pb.TensorProto) -> Array | None:
    count = math.prod(tensor.dims)
    place = {entry.key: entry.value for entry in tensor.external_data}
    if graph.path is None or count > _MAX_EXTERNAL_VALUES or not place.get("length", "").isdecimal():
        return None
    (path,) = weight_paths(graph.path, [place.get("location", "")]).values()
    try:
        with path.open("rb") as file:
            file.seek(int(place.get("offset", "0")))
            content = file.read(min(int(place["length"]), 8 * count))
        values = tensor_value(pb.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content))
    except ValueError:  # the engine will refuse the model
        return None
    return values if isinstance(values, np.ndarray) else None
