"""What the way from the inputs says about each output: its precision, and whether it is random or a probability."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.rankings import rankings
from runner.accuracy.graph.reading import Graph, item, node_text
from runner.accuracy.model_info import OutputProperties, coarsest
from runner.specs.model import Precision
from runner.worker.values import Values

HALF_TYPES: dict[str, Precision] = {"float16": "fp16", "bfloat16": "bf16"}
MOVERS = frozenset(
    {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Tile", "Slice", "Split"}
    | {"Gather", "GatherElements", "GatherND", "Cast", "CastLike"}
)
"""Operators whose outputs hold values of their first input."""
QUANTIZING_INSIDE = frozenset({"DynamicQuantizeMatMul", "DynamicQuantizeLSTM"})
PRODUCTS = frozenset({"Conv", "ConvTranspose", "MatMul", "Gemm"})

RANDOM_OPERATORS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
)
_DECISIONS = frozenset(
    {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Not", "And", "Or", "Xor"}
    | {"ArgMax", "ArgMin", "Hardmax", "Sign"}
)
# The position of the weights in each operator that multiplies them with quantized activations.
_WEIGHTS = {
    **dict.fromkeys(("Conv", "ConvInteger", "MatMul", "MatMulInteger", "MatMulIntegerToFloat", "Gemm"), 1),
    **dict.fromkeys(("QAttention", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"), 1),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), 3),
}
# Two products of 255 and a weight of this size still fit the 16 bits in which AVX2 adds them.
_LARGEST_SAFE_WEIGHT = 64


def output_properties(graph: Graph, feeds: Values) -> dict[str, OutputProperties]:
    """Work out each output's properties from the nodes that lead to it.

    `feeds` settle whether a Dropout is training.
    """
    known = {port.name: OutputProperties() for port in graph.inputs}
    for node in graph.model.graph.node:
        inner = graph.inner_nodes(node)
        read = [known[name] for each in (node, *inner) for name in each.input if name in known]
        if node.op_type in ("Shape", "Size"):
            continue
        if read or any(each.op_type in RANDOM_OPERATORS for each in (node, *inner)):
            own = [_own_properties(graph, each, feeds, on_data=item(each.input, 0) in known) for each in (node, *inner)]
            known.update(dict.fromkeys(filter(None, node.output), _joined([*read, *own])))
    ranked = rankings(graph)
    return {
        name: _with_source(graph, name, replace(known.get(name, OutputProperties()), ranking=ranked.get(name)))
        for name in (port.name for port in graph.outputs)
    }


def requantizes(node: pb.NodeProto) -> bool:
    """Whether it takes quantized values, and rounds its result to a grid again."""
    return node.op_type.startswith("QLinear") or (node.op_type == "QGemm" and bool(item(node.input, 7)))


def _quantizes(node: pb.NodeProto) -> bool:
    return node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") or requantizes(node)


def _own_properties(graph: Graph, node: pb.NodeProto, feeds: Values, *, on_data: bool) -> OutputProperties:
    half = coarsest(*(HALF_TYPES.get(graph.types.get(name, "")) for name in node.output))
    is_int8 = _quantizes(node) or node.op_type in QUANTIZING_INSIDE
    return OutputProperties(
        precision="int8" if is_int8 else half,
        half=half,
        random_node=node_text(node) if _is_random(graph, node, feeds) else "",
        can_saturate=on_data and _has_wide_weights(graph, node),
    )


def _joined(parts: Iterable[OutputProperties]) -> OutputProperties:
    distinct = sorted(set(parts), key=lambda part: part.random_node)
    return OutputProperties(
        precision=coarsest(*(part.precision for part in distinct)),
        half=coarsest(*(part.half for part in distinct)),
        random_node=distinct[-1].random_node,
        can_saturate=any(part.can_saturate for part in distinct),
    )


def _is_random(graph: Graph, node: pb.NodeProto, feeds: Values) -> bool:
    if node.op_type != "Dropout" or not item(node.input, 2):
        return node.op_type in RANDOM_OPERATORS
    ratio, training = (feeds.get(name, graph.constant(name)) for name in node.input[1:3])
    return all(not isinstance(value, np.ndarray) or bool(value.any()) for value in (ratio, training))


def _has_wide_weights(graph: Graph, node: pb.NodeProto) -> bool:
    name = item(node.input, _WEIGHTS[node.op_type]) if node.op_type in _WEIGHTS else ""
    if (source := graph.producers.get(name)) and source.op_type == "DequantizeLinear":
        name = item(source.input, 0)
    if graph.types.get(name) != "int8":
        return False
    weights = graph.constant(name)
    return weights is None or max(int(weights.max(initial=0)), -int(weights.min(initial=0))) > _LARGEST_SAFE_WEIGHT


def _with_source(graph: Graph, name: str, properties: OutputProperties) -> OutputProperties:
    """Add what the last operator that computes the output's values says of them."""
    properties = replace(properties, type=graph.declared[name].type)
    for _ in graph.nodes:
        node = graph.producers.get(name)
        if node is None or not node.input:
            break
        if node.op_type not in MOVERS and node.op_type not in ("DequantizeLinear", "ZipMap", "MaxPool", "Relu"):
            is_probability, is_decision = node.op_type == "Softmax", node.op_type in _DECISIONS
            return replace(
                properties, is_probability=is_probability, is_decision=is_decision, is_quantized=_quantizes(node)
            )
        name = node.input[0]
    return properties
