"""Choose the tensors at which a model is cut into layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from runner.accuracy.graph.cutting import Cut, CuttableGraph
from runner.accuracy.graph.output_properties import HALF_TYPES, MOVERS, requantizes
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.quantizing import INTEGER_PRODUCTS, is_quantized, packed_block_size, rounds_to_grid
from runner.accuracy.graph.reading import SHAPE_READERS, Graph, attribute, item, node_text
from runner.accuracy.layers.info import Layer
from runner.accuracy.model_info import coarsest
from runner.accuracy.tensors import is_real

DYNAMIC_QUANTIZERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")

_GRID_TYPES = ("int8", "uint8", "int16", "uint16")
_PRODUCTS = INTEGER_PRODUCTS | {
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "FusedConv", "FusedMatMul", "FusedGemm"),
    *("LSTM", "GRU", "RNN", "Attention", "MultiHeadAttention", "GroupQueryAttention"),
    *("QLinearConv", "QLinearMatMul", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulNBits", "MatMulBnb4"),
}
_WITHOUT_WEIGHTS = ("MultiHeadAttention", "GroupQueryAttention")
_SELECTING = ("TopK", "NonMaxSuppression")
# They would hide a wrong scale or offset in the product before them. One that is written out starts with a mean.
_NORMALISATIONS = {
    *("InstanceNormalization", "GroupNormalization", "LayerNormalization", "RMSNormalization", "ReduceMean"),
    *("SkipLayerNormalization", "SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"),
}
_CONVERTING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def needs_layer_check(graph: Graph) -> bool:
    """Whether a model's rounding can hide a fault: it quantizes, or has several products in 16 bits."""
    products = [node for node in graph.nodes if node.op_type in _PRODUCTS]
    in_16_bits = sum(graph.types.get(item(node.output, 0)) in HALF_TYPES for node in products)
    return in_16_bits > 1 or is_quantized(graph)


class Layering:
    """A model's cuts, and the layer that ends in each.

    A layer holds the nodes that an engine may make one kernel of: a product with its dequantizers, its activation and
    its quantizer, or a whole attention.
    """

    def __init__(self, graph: CuttableGraph, outputs: Sequence[str]) -> None:
        self._graph = graph
        self._types = graph.whole.types
        self._order = graph.in_order(outputs)
        self._nodes = {position: graph.nodes[position] for position in self._order}
        self._data_nodes = {position: node for position, node in self._nodes.items() if self._is_on_data(node)}
        self._cuts = {name for name in outputs if graph.varies(name) and name in graph.producers}
        self._cut_at_rounding()
        self._cut_at_forks(self._cut_between_products())
        self.ends = [name for node in self._nodes.values() for name in node.output if name in self._cuts]
        self.shapes = [node.output[0] for node in self._nodes.values() if node.op_type in SHAPE_READERS]
        self.kept = {position for position, node in self._nodes.items() if node.op_type not in SHAPE_READERS}
        """The nodes of the probe. It gets each shape as a constant, so that no layer reaches back for one."""

    def cut_of(self, end: str) -> Cut:
        """Return the nodes of the layer that ends in a tensor."""
        found: set[int] = set()
        pending = [self._graph.producers[end]]
        while pending:
            if (position := pending.pop()) in self.kept and position not in found:
                found.add(position)
                names = (name for name in self._graph.reads[position] if name not in self._cuts)
                pending += [self._graph.producers[name] for name in names if name in self._graph.producers]
        return Cut(frozenset(found), (end,))

    def layer(self, end: str) -> Layer:
        nodes = self.data_nodes(end)
        inner = [each for node in nodes for each in self._graph.whole.inner_nodes(node)]
        uncut = [node for node in nodes if not (self._ends_on_grid(node) or node.op_type in DYNAMIC_QUANTIZERS)]
        names = [name for node in (*nodes, *inner) for name in (*node.input, *node.output)]
        return Layer(
            tensor=end,
            output=end,
            title=_title(nodes),
            precision=coarsest(*(HALF_TYPES.get(self._types.get(name, "")) for name in names)),
            is_on_grid=self._ends_on_grid(nodes[-1]),
            is_loose=any(rounds_to_grid(node) and not _only_multiplies(node) for node in (*uncut, *inner)),
            may_reorder=any(node.op_type in _SELECTING for node in (*nodes, *inner)),
        )

    def data_nodes(self, end: str) -> list[pb.NodeProto]:
        """Return those of a layer's nodes that work on data, and not on weights alone."""
        positions = self.cut_of(end).nodes
        return [node for position, node in self._data_nodes.items() if position in positions]

    def _is_on_data(self, node: pb.NodeProto) -> bool:
        return any(map(self._graph.varies, node.output))

    def _ends_on_grid(self, node: pb.NodeProto) -> bool:
        is_quantizer = node.op_type == "QuantizeLinear" and not attribute(node, "block_size")
        return (is_quantizer or requantizes(node)) and self._types.get(node.output[0]) in _GRID_TYPES

    def _cut_at_rounding(self) -> None:
        """Cut after each rounding to a fixed grid, and before each whose grid follows the values."""
        for node in self._data_nodes.values():
            if self._ends_on_grid(node):
                self._cuts.add(node.output[0])
            elif node.op_type in DYNAMIC_QUANTIZERS or packed_block_size(self._graph.whole, node):
                self._cuts.add(node.input[0])

    def _cut_between_products(self) -> set[str]:
        """Leave no two sets of weights in a row. Returns the tensors that a product of their own layer leads to."""
        after_product: set[str] = set()
        after_weights: set[str] = set()
        for position, node in self._data_nodes.items():
            is_product = node.op_type in _PRODUCTS or self._holds_product(node)
            has_weights = is_product and self._has_weights(node)
            if has_weights or node.op_type in _SELECTING or self._starts_normalisation(node):
                self._cuts.update(filter(self._may_be_real, after_product.intersection(node.input)))
            elif is_product:
                self._cuts.update(filter(self._may_be_real, after_weights.intersection(node.input)))
            reads = set(self._graph.reads[position]) - self._cuts
            if is_product or self._is_quantized_lookup(node) or reads & after_product:
                after_product.update(node.output)
            if has_weights or reads & after_weights:
                after_weights.update(node.output)
        return after_product

    def _cut_at_forks(self, after_product: set[str]) -> None:
        """Cut where several layers would each repeat a product, as along a residual stream."""
        ends: dict[str, set[str]] = defaultdict(set)
        for position, node in reversed(self._data_nodes.items()):
            for name in node.output:
                if len(ends[name]) > 1 and name in after_product and is_real(self._types.get(name, "")):
                    self._cuts.add(name)
                if name in self._cuts:
                    ends[name] = {name}
            reached = {end for name in node.output for end in ends[name]}
            for name in self._graph.reads[position]:
                ends[name] |= reached

    def _starts_normalisation(self, node: pb.NodeProto) -> bool:
        """Whether a node is a normalisation, or the sum with a skip connection that engines fuse into one."""
        if node.op_type != "Add" or not all(map(self._graph.varies, node.input)):
            return node.op_type in _NORMALISATIONS
        readers = self._graph.whole.consumers.get(node.output[0], ())
        return any(reader.op_type in _NORMALISATIONS for reader, _ in readers)

    def _is_quantized_lookup(self, node: pb.NodeProto) -> bool:
        """Whether a node gives real rows of a quantized table. Like a product, it has a scale and an offset."""
        if node.op_type == "GatherBlockQuantized":
            return True
        source = self._graph.whole.producers.get(item(node.input, 0))
        if source is None or {node.op_type, source.op_type} != {"Gather", "DequantizeLinear"}:
            return False
        return not self._graph.varies(source.input[0])

    def _holds_product(self, node: pb.NodeProto) -> bool:
        return any(each.op_type in _PRODUCTS for each in self._graph.whole.inner_nodes(node))

    def _has_weights(self, product: pb.NodeProto) -> bool:
        if product.op_type in ("MatMul", "FusedMatMul", "Einsum", "Attention"):
            return not all(map(self._graph.varies, product.input[:2]))
        return product.op_type not in _WITHOUT_WEIGHTS

    def _may_be_real(self, name: str) -> bool:
        return name in self._graph.whole.producers and is_real(self._types.get(name) or "float32")


def _only_multiplies(node: pb.NodeProto) -> bool:
    return node.op_type in INTEGER_PRODUCTS and not requantizes(node)


def computing_nodes(nodes: Sequence[pb.NodeProto]) -> list[pb.NodeProto]:
    """Return the nodes that do more than move or convert values."""
    return [node for node in nodes if node.op_type not in MOVERS and node.op_type not in _CONVERTING]


def _title(nodes: Sequence[pb.NodeProto]) -> str:
    """Name a layer by its products, or else by its first and last steps."""
    moving = [node for node in nodes if node.op_type not in _CONVERTING]
    steps = computing_nodes(nodes) or moving or nodes[-1:]
    leading = [node for node in steps if node.op_type in _PRODUCTS] or steps[:1]
    title = " with ".join(map(node_text, leading[:3]))
    if item(steps[-1].output, 0) == item(leading[-1].output, 0):
        return title
    return f"{title} through {node_text(steps[-1])}"
