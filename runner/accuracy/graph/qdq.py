"""Read a QDQ model as MIGraphX's GPU target does: which products become int8 kernels, and which clamps it drops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from runner.accuracy.graph.editing import Editor
from runner.accuracy.graph.output_properties import PRODUCTS
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.qdq_parameters import activation_bounds, parameter, stands_for_activation, unchanged_source
from runner.accuracy.graph.reading import Graph, attribute, item
from runner.accuracy.model_info import Habit, QdqProducts

# What may lie between a DequantizeLinear and its product, and what a version must be able to take for that.
_BETWEEN = {
    "Identity": "",
    "Transpose": "moved-factors",
    "Reshape": "moved-factors",
    "Expand": "moved-factors",
    "Cast": "cast-factors",
}
_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "Clip", "Cast", "Relu", "Sigmoid", "Tanh", "Erf"}
)

_Edge = tuple[pb.NodeProto, int]
"""A node, and which of its inputs."""


@dataclass(frozen=True)
class _Factor:
    dequantizer: pb.NodeProto
    edge: _Edge
    """Where the dequantizer's result is read."""
    needs: frozenset[str]


@dataclass(frozen=True)
class _Product:
    factors: tuple[_Factor, ...]
    needs: frozenset[str]


def qdq_products(graph: Graph) -> tuple[QdqProducts, ...]:
    """The products of two dequantized integer tensors, by what an engine must be able to take for an int8 kernel."""
    counts = Counter(tuple(sorted(each.needs)) for each in _products(graph) if "float8" not in each.needs)
    return tuple(QdqProducts(needs, count) for needs, count in sorted(counts.items()))


def count_pairs(graph: Graph) -> int:
    return sum(1 for node in graph.nodes if _quantizer_of(graph, node))


def relu_quantizers(graph: Graph) -> list[pb.NodeProto]:
    """The quantizers whose clamp is a ReLU or a Clip too."""
    quantizers = (node for node in graph.nodes if node.op_type == "QuantizeLinear" and len(node.input) > 1)
    return [node for node in quantizers if node.output and stands_for_activation(graph, node)]


def drop_clamps(graph: Graph, habit: Habit) -> dict[str, str]:
    """Bypass each pair that feeds no int8 kernel. Returns the tensors that are no longer rounded, with their scales.

    An end of a range that stands for a ReLU or a Clip stays, unless the habit is to lose those too.
    """
    editor = Editor(graph)
    kept = _kept_edges(graph, habit)
    kept_names = {quantized: editor.fresh_name() for quantized in kept}
    for quantized, edges in kept.items():
        for node, position in edges:
            node.input[position] = kept_names[quantized]
    # Rewriting replaces the graph's nodes, so all is looked up first.
    bypasses = {
        node.output[0]: (quantizer.input[0], activation_bounds(graph, quantizer))
        for node in graph.nodes
        if (quantizer := _quantizer_of(graph, node))
    }
    unrounded = {}

    def visit(node: pb.NodeProto) -> None:
        result = item(node.output, 0)
        if result in bypasses:
            source, (low, high) = bypasses[result]
            type_name = editor.types.get(source) or "float32"
            for operator, bound in (("Max", low), ("Min", high)):
                if bound is not None and habit.name != "lost-relus":
                    source = editor.emit(operator, source, editor.constant(bound, type_name))
                    editor.types[source] = type_name
            editor.emit("Identity", source, to_name=result)
            unrounded[result] = node.input[1]
            return
        editor.keep(node)
        if result in kept_names:
            axis = {field.name: field.i for field in node.attribute if field.name in ("axis", "block_size")}
            editor.emit("DequantizeLinear", result, *node.input[1:], to_name=kept_names[result], **axis)

    editor.rewrite(visit)
    return unrounded


def _kept_edges(graph: Graph, habit: Habit) -> dict[str, list[_Edge]]:
    """For each quantizer's result, the places that still read it."""
    kept: dict[str, list[_Edge]] = {}
    for product in _products(graph):
        if habit.has_int8_kernels and product.needs <= set(habit.takes):
            for factor in product.factors:
                if quantizer := _quantizer_of(graph, factor.dequantizer):
                    kept.setdefault(quantizer.output[0], []).append(factor.edge)
    if habit.reuses_quantized:
        for quantized, edges in kept.items():
            if len(edges) == 1:
                edges += _reusing_edges(graph, graph.producers[quantized], edges[0][0])
    return kept


def _reusing_edges(graph: Graph, quantizer: pb.NodeProto, product: pb.NodeProto) -> list[_Edge]:
    """One elementwise node beside one product, as in a residual block, is given the quantized tensor too."""
    dequantized = [node.output[0] for node, _ in graph.consumers.get(quantizer.output[0], ())]
    names = {quantizer.input[0], *dequantized}
    edges = [
        (node, position)
        for name in names
        for node, position in graph.consumers.get(name, ())
        if node is not quantizer and node is not product and node.op_type != "Shape"
    ]
    if len({id(node) for node, _ in edges}) != 1 or names & {port.name for port in graph.outputs}:
        return []
    order = [id(node) for node in graph.nodes]
    reader = edges[0][0]
    return edges if reader.op_type in _ELEMENTWISE and order.index(id(reader)) > order.index(id(quantizer)) else []


def _products(graph: Graph) -> Iterator[_Product]:
    for node in graph.nodes:
        if node.op_type not in PRODUCTS or len(node.input) < 2:
            continue
        first, second = (_factor(graph, node, position) for position in (0, 1))
        if first and second:
            yield _Product((first, second), first.needs | second.needs | _own_needs(graph, node))


def _factor(graph: Graph, product: pb.NodeProto, position: int) -> _Factor | None:
    needs: set[str] = set()
    edge = (product, position)
    for _ in graph.nodes:  # a damaged graph may have a cycle
        source = graph.producers.get(edge[0].input[edge[1]])
        if source is None or not source.input:
            return None
        if source.op_type == "DequantizeLinear":
            needs |= _dequantizer_needs(graph, source, is_weight=position == 1)
            return _Factor(source, edge, frozenset(needs - {""}))
        if source.op_type not in _BETWEEN:
            return None
        needs.add(_BETWEEN[source.op_type])
        edge = (source, 0)
    return None


def _dequantizer_needs(graph: Graph, node: pb.NodeProto, *, is_weight: bool) -> set[str]:
    type_name = graph.types.get(node.input[0], "")
    if type_name.startswith("float8"):
        return {"float8"}
    needs = set() if type_name == "int8" else {"other-types"}
    scale, zero = (parameter(graph, item(node.input, position)) for position in (1, 2))
    if scale is None or zero is None or attribute(node, "block_size"):
        return needs | {"other-scales"}
    if np.unique(scale).size > 1:
        needs.add("channel-scales" if is_weight else "other-scales")
    if zero.any():
        needs.add("zero-points")
    return needs


def _own_needs(graph: Graph, node: pb.NodeProto) -> frozenset[str]:
    """What MIGraphX's parser puts between a product and its factors."""
    if node.op_type == "ConvTranspose" or any(field.name == "alpha" and field.f != 1 for field in node.attribute):
        return frozenset({"other-products"})
    if node.op_type == "Gemm":
        is_moved = bool(attribute(node, "transA") or attribute(node, "transB"))
    elif node.op_type == "MatMul":
        first, second = (graph.dims_of(name) for name in node.input[:2])
        # A matrix of weights is broadcast over any further axes.
        is_moved = second is not None and len(second) == 2 and (first is None or len(first) != 2)
    else:
        is_moved = False
    return frozenset({"moved-factors"} if is_moved else ())


def _quantizer_of(graph: Graph, node: pb.NodeProto) -> pb.NodeProto | None:
    """The QuantizeLinear that this node exactly undoes.

    One whose range cannot be read does not count: its clamp might be a ReLU, so no reference may drop it.
    """
    if node.op_type != "DequantizeLinear" or len(node.input) < 2:
        return None
    quantizer = unchanged_source(graph, node.input[0])
    if quantizer is None or quantizer.op_type != "QuantizeLinear" or len(quantizer.input) != len(node.input):
        return None
    for names in zip(node.input[1:], quantizer.input[1:], strict=True):
        mine, theirs = (parameter(graph, name) for name in names)
        is_float8 = graph.types.get(names[0], "").startswith("float8") and names[0] == names[1]
        if any(names) and not is_float8 and (mine is None or theirs is None or not np.array_equal(mine, theirs)):
            return None
    return quantizer
