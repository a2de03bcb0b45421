"""Tell which nodes of a graph quantize, and which hold weights of fewer than 8 bits."""

from __future__ import annotations

from runner.accuracy.graph.output_properties import QUANTIZING_INSIDE, requantizes
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, item
from runner.worker.values import BIT_WIDTHS

INTEGER_PRODUCTS = frozenset({"MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "QGemm", "QAttention"})
_WITH_PACKED_WEIGHTS = frozenset({"MatMulNBits", "MatMulBnb4", "MatMulFpQ4", "GatherBlockQuantized"})


def is_quantized(graph: Graph) -> bool:
    """Whether a model quantizes, in any form: QDQ, operators, dynamically, or only its weights to under 8 bits."""
    nodes = (*graph.nodes, *(node for function in graph.model.functions for node in function.node))
    return any(rounds_to_grid(node) or has_packed_weights(graph, node) for node in nodes)


def rounds_to_grid(node: pb.NodeProto) -> bool:
    if node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear"):
        return True
    return requantizes(node) or node.op_type in QUANTIZING_INSIDE or node.op_type in INTEGER_PRODUCTS


def has_packed_weights(graph: Graph, node: pb.NodeProto) -> bool:
    if node.op_type == "DequantizeLinear":
        return BIT_WIDTHS.get(graph.types.get(item(node.input, 0), ""), 8) < 8
    return node.op_type in _WITH_PACKED_WEIGHTS
