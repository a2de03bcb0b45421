"""Tell which nodes of a graph quantize, and which hold weights of fewer than 8 bits."""

from __future__ import annotations

from runner.accuracy.graph.output_properties import QUANTIZING_INSIDE, requantizes
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, attribute, item
from runner.worker.values import BIT_WIDTHS

INTEGER_PRODUCTS = frozenset({"MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "QGemm", "QAttention"})
_WITH_PACKED_WEIGHTS = frozenset({"MatMulNBits", "MatMulBnb4", "MatMulFpQ4", "GatherBlockQuantized"})
# The blocks that onnxruntime's MatMulNBits kernels take, and the one that it gives weights that have none.
_KERNEL_BLOCKS, _DEFAULT_BLOCK = (16, 32, 64, 128, 256), 32


def is_quantized(graph: Graph) -> bool:
    """Whether a model quantizes, in any form: QDQ, operators, dynamically, or only its weights."""
    nodes = (*graph.nodes, *(node for function in graph.model.functions for node in function.node))
    return any(rounds_to_grid(node) or has_packed_weights(graph, node) for node in nodes)


def rounds_to_grid(node: pb.NodeProto) -> bool:
    if node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear"):
        return True
    return requantizes(node) or node.op_type in QUANTIZING_INSIDE or node.op_type in INTEGER_PRODUCTS


def has_packed_weights(graph: Graph, node: pb.NodeProto) -> bool:
    if node.op_type == "DequantizeLinear":
        return BIT_WIDTHS.get(graph.types.get(item(node.input, 0), ""), 8) < 8
    return node.op_type in _WITH_PACKED_WEIGHTS or packed_block_size(graph, node) > 0


def packed_block_size(graph: Graph, node: pb.NodeProto) -> int:
    """For a product of floats with integer weights, the block in which an engine may round those floats. Else 0."""
    if node.op_type == "MatMulNBits":
        return attribute(node, "block_size")
    if node.op_type not in ("MatMul", "Gemm") or attribute(node, "transA") or dequantizer_of(graph, node, 0):
        return 0
    weights = dequantizer_of(graph, node, 1)
    if weights is None or weights.input[0] not in graph.constants or len(graph.constants[weights.input[0]].dims) != 2:
        return 0
    size = attribute(weights, "block_size") or _DEFAULT_BLOCK
    return size if size in _KERNEL_BLOCKS else 0


def dequantizer_of(graph: Graph, node: pb.NodeProto, position: int) -> pb.NodeProto | None:
    """Return the DequantizeLinear that makes one of a node's inputs, if one does."""
    source = graph.producers.get(item(node.input, position))
    return source if source and source.op_type == "DequantizeLinear" and len(source.input) > 1 else None
