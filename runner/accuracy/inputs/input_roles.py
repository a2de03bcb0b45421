"""What each input is for, from the operators that it reaches: an index, a mask, a shape or plain data."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from runner.accuracy.graph.output_properties import MOVERS
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, attribute, item, node_text
from runner.accuracy.inputs.picked_columns import picked_columns
from runner.accuracy.model_info import Port
from runner.accuracy.tensors import is_real, is_whole, whole_limits

Kind = Literal["data", "positive", "count", "mask", "index", "setting"]

# Weakest first: of several uses, the last in this order decides.
_KINDS: tuple[Kind, ...] = ("data", "positive", "mask", "count", "index", "setting")
_SETTINGS = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Squeeze", "Unsqueeze", "Split", "CumSum", "Upsample"), (1,)),
    **dict.fromkeys(("CenterCropPad", "AffineGrid", "SplitToSequence", "OneHot", "SequenceAt"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
_POSITIVE = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (1,)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 4, 6)),
    "BatchNormalization": (4,),
}
_MASKS = {"Where": 0, "Attention": 3, "QAttention": 5, "MultiHeadAttention": 4, "EmbedLayerNormalization": 7}
_COUNTS = {"Loop": 0, "LSTM": 4, "GRU": 4, "RNN": 4, "ReverseSequence": 1, "NonMaxSuppression": 2}
_GATHERS = frozenset(
    {"Gather", "GatherElements", "GatherBlockQuantized", "Scatter", "ScatterElements", "GatherND", "ScatterND"}
)
_MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Role:
    kind: Kind = "data"
    low: int = 0
    high: int | None = None
    """The largest index, where the tables' sizes are known."""
    column_highs: tuple[int, ...] = ()
    """The largest index in each column of the last axis, where they reach tables of different sizes."""
    tables: tuple[tuple[str, int], ...] = ()
    """Tables that are inputs themselves, with the axis whose size bounds the index, or that a length counts."""
    span: tuple[float, float] | None = None
    """For data that is quantized at once, the values that the quantizer does not clip."""
    use: str = ""
    """For a setting, the node that takes it."""


def role_of(graph: Graph, port: Port) -> Role:
    uses = list(_uses(graph, port.name))
    if is_named_mask(port.name):
        # Exporters index with a mask, too. Zeros and ones are valid there.
        uses = [Role("mask"), *(use for use in uses if use.kind != "index" or "pos" in port.name.lower())]
    if is_named_mask(port.name) and len(port.dims or ()) > 1:
        # No setting has two axes. In a merged decoder, the other branch has such a tensor of the same name.
        uses = [use for use in uses if use.kind != "setting"]
    kind = _KINDS[max((_KINDS.index(use.kind) for use in uses), default=0)]
    alike = [use for use in uses if use.kind == kind]
    is_bounded = kind == "index" and all(use.high is not None for use in alike)
    return Role(
        kind,
        low=max((use.low for use in alike), default=0),
        high=_lowest_high(alike),
        column_highs=_column_highs(graph, port) if is_bounded else (),
        tables=tuple(table for use in alike for table in use.tables),
        span=next((use.span for use in alike if use.span), None),
        use=alike[0].use if alike else "",
    )


def is_named_mask(name: str) -> bool:
    return bool(re.search(r"mask(?!ed)", name, re.IGNORECASE))


def axis_sizes(graph: Graph, port: Port) -> dict[int, int]:
    """The sizes that weights demand of an input's axes, such as a convolution's channels."""
    sizes: dict[int, int] = {}
    names = [port.name]
    for name in names:
        for node, position in graph.consumers.get(name, ()):
            weights = graph.dims_of(item(node.input, 1)) or ()
            if position or not port.dims:
                continue
            if node.op_type in ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear", "Relu"):
                names += [output for output in node.output[:1] if output not in names]
            elif node.op_type == "Conv" and len(weights) > 2 and isinstance(weights[1], int):
                sizes[1] = weights[1] * attribute(node, "group", 1)
            elif node.op_type in ("MatMul", "Gemm") and len(weights) == 2 and not attribute(node, "transA"):
                width = weights[bool(attribute(node, "transB"))]
                if isinstance(width, int):
                    sizes[len(port.dims) - 1] = width
    return sizes


def _lowest_high(uses: Iterable[Role]) -> int | None:
    return min((use.high for use in uses if use.high is not None), default=None)


def _column_highs(graph: Graph, port: Port) -> tuple[int, ...]:
    if not port.dims or not isinstance(width := port.dims[-1], int) or not 1 < width <= _MAX_COLUMNS:
        return ()
    highs: dict[int, int] = {}
    names = [port.name]
    for name in names:
        for node, position in graph.consumers.get(name, ()):
            picked = {} if position else picked_columns(graph, node, len(port.dims), width)
            if node.op_type in ("Cast", "Identity"):
                names += [output for output in node.output if output not in names]
            elif not picked and (_use_by(graph, node, position, 0) or _onward(graph, node, position, 0)):
                return ()
            for output, columns in picked.items():
                if (high := _lowest_high(_uses(graph, output))) is not None:
                    highs.update({column: min(high, highs.get(column, high)) for column in columns})
    if len(set(highs.values())) < 2:
        return ()
    return tuple(highs.get(column, min(highs.values())) for column in range(width))


def _uses(graph: Graph, start: str) -> Iterator[Role]:
    """Follow a tensor's values through every node that only moves, converts, bounds or shifts them."""
    pending, seen = [(graph, start, 0)], {("", start)}
    while pending:
        scope, name, shift = pending.pop()
        for node, position in scope.consumers.get(name, ()):
            if role := _use_by(scope, node, position, shift):
                yield role
            for onward in _onward(scope, node, position, shift):
                if (key := (onward[0].model.graph.name if onward[0] is not graph else "", onward[1])) not in seen:
                    seen.add(key)
                    pending.append(onward)


def _onward(graph: Graph, node: pb.NodeProto, position: int, shift: int) -> list[tuple[Graph, str, int]]:
    if (function := graph.functions.get((node.domain, node.op_type))) is not None:
        body = pb.GraphProto(name=f"{function.domain}.{function.name}({','.join(node.input)})", node=function.node)
        for outer, inner in zip(node.input, function.input, strict=False):
            if outer in graph.constants:
                body.initializer.add(name=inner, dims=graph.constants[outer].dims)
        scope = Graph(pb.ModelProto(graph=body, functions=[each for each in graph.model.functions if each != function]))
        return [(scope, item(function.input, position), shift)]
    moves = (node.op_type in MOVERS and position == 0) or node.op_type == "Concat"
    bounds = node.op_type in ("Min", "Max") or (node.op_type in ("Mod", "Clip", "Abs") and position == 0)
    if bounds and is_whole(graph.types.get(node.input[position], "")):
        # The model keeps these in range itself, so the table says only how far they should spread.
        return [(graph, item(node.output, 0), shift)]
    if moves or (node.op_type == "Where" and position > 0):
        return [(graph, output, shift) for output in node.output]
    if node.op_type == "Add" or (node.op_type == "Sub" and position == 0):
        offset = graph.constant(item(node.input, 1 - position))
        if offset is not None and offset.size == 1 and float(offset.real.item()).is_integer():
            step = int(offset.real.item()) * (1 if node.op_type == "Add" else -1)
            return [(graph, item(node.output, 0), shift + step)]
    return []


def _use_by(graph: Graph, node: pb.NodeProto, position: int, shift: int) -> Role | None:
    operator, type_name = node.op_type, graph.types.get(node.input[position], "")
    if position in _SETTINGS.get(operator, ()) or (operator.startswith("Reduce") and position == 1):
        return Role("setting", use=node_text(node))
    if table := _table_of(node, position):
        return _index_into(graph, *table, shift)
    if operator == "OneHot" and position == 0:
        depth = graph.constant(item(node.input, 1))
        return Role(
            "index", max(0, -shift), None if depth is None or depth.size != 1 else int(depth.item()) - 1 - shift
        )
    if _MASKS.get(operator) == position and not is_real(type_name) and type_name != "bool":
        return Role("mask")
    if operator == "QuantizeLinear" and position == 0:
        return Role(span=_unclipped(graph, node, shift))
    if _COUNTS.get(operator) == position:
        return Role("count", tables=_counted_axis(graph, node))
    divides = operator in ("Div", "Mod", "BitShift") and position == 1 and is_whole(type_name)
    if divides or position in _POSITIVE.get(operator, ()):
        return Role("positive")
    return Role("mask") if _is_inverted_mask(graph, node, position) else None


def _counted_axis(graph: Graph, node: pb.NodeProto) -> tuple[tuple[str, int], ...]:
    """Return the input and axis whose steps a node's lengths count, where it reads that input directly."""
    if not any(port.name == node.input[0] and len(port.dims or ()) > 1 for port in graph.inputs):
        return ()
    if node.op_type in ("LSTM", "GRU", "RNN"):
        return ((node.input[0], attribute(node, "layout")),)
    return ((node.input[0], attribute(node, "time_axis")),) if node.op_type == "ReverseSequence" else ()


def _table_of(node: pb.NodeProto, position: int) -> tuple[str, int | None] | None:
    """The tensor and axis that this input of the node indexes. No axis: any of the leading ones."""
    if node.op_type in _GATHERS and position == 1:
        return node.input[0], None if node.op_type.endswith("ND") else attribute(node, "axis")
    if node.op_type in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") and position == 1:
        return node.input[0], 1
    if node.op_type == "RoiAlign" and position == 2:
        return node.input[0], 0
    if node.op_type in ("EmbedLayerNormalization", "QEmbedLayerNormalization"):
        tables = {0: 2, 1: 4, 8: 3} if node.op_type == "EmbedLayerNormalization" else {0: 2, 1: 4}
        return (item(node.input, tables[position]), 0) if position in tables else None
    return None


def _index_into(graph: Graph, table: str, axis: int | None, shift: int) -> Role:
    dims = graph.dims_of(table) or ()
    size = dims[axis] if axis is not None and -len(dims) <= axis < len(dims) else None
    if axis is None and dims:
        size = min((length for length in dims if isinstance(length, int)), default=None)
    if isinstance(size, int):
        return Role("index", max(0, -shift), size - 1 - shift)
    is_input = any(port.name == table for port in graph.inputs)
    return Role("index", max(0, -shift), tables=((table, axis or 0),) if is_input else ())


def _unclipped(graph: Graph, quantizer: pb.NodeProto, shift: int) -> tuple[float, float] | None:
    scale, zero = (graph.constant(item(quantizer.input, position)) for position in (1, 2))
    if scale is None or zero is None or scale.size != 1 or zero.size != 1 or zero.dtype.kind not in "iu":
        return None
    low, high = sorted((limit - zero.item()) * float(scale.real.item()) for limit in whole_limits(zero.dtype.name))
    return (low - shift, high - shift) if 0 < high - low < math.inf else None


def _is_inverted_mask(graph: Graph, node: pb.NodeProto, position: int) -> bool:
    """`(1 - x) * -10000`, as attention turns its mask into a bias."""
    one = graph.constant(item(node.input, 0)) if node.op_type == "Sub" and position == 1 else None
    if one is None or one.size != 1 or one.item() != 1:
        return False
    for reader, place in graph.consumers.get(item(node.output, 0), ()):
        factor = graph.constant(item(reader.input, 1 - place)) if reader.op_type == "Mul" else None
        if factor is not None and factor.size == 1 and factor.real.item() <= -1000:
            return True
        if reader.op_type == "Cast" and attribute(reader, "to") == pb.TensorProto.BOOL:
            return True
    return False
