"""Read an ONNX graph: its ports, its nodes at every depth, its constants and the types of its tensors."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from msgspec.structs import replace
from numpy.typing import NDArray

from runner.accuracy.graph.ort_format import as_onnx, is_ort_format
from runner.accuracy.graph.protos import TYPE_NAMES, pb, tensor_value, type_text
from runner.accuracy.model_info import Operator, Port
from runner.errors import SetupError

SHAPE_READERS = frozenset({"Shape", "Size"})
_LARGEST_PROTOBUF_BYTES = 1 << 31
_LFS_POINTER = b"version https://git-lfs"
_FIXED_TYPES = {
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "SequenceLength"), "int64"),
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"), "bool"),
    **dict.fromkeys(("MatMulInteger", "ConvInteger", "Multinomial"), "int32"),
    **dict.fromkeys(("MatMulIntegerToFloat", "QAttention", "TfIdfVectorizer"), "float32"),
    "DynamicQuantizeLinear": "uint8",
}
# The input whose type the first output has, where that is not the first, and the type where that input is absent.
_TYPE_SOURCES = {
    "Where": (1, ""),
    "CastLike": (1, ""),
    "OneHot": (2, ""),
    "QuantizeLinear": (2, "uint8"),
    "DequantizeLinear": (1, ""),
    "QLinearConv": (7, ""),
    "QLinearMatMul": (7, ""),
    "QGemm": (8, "float32"),
    "QLinearConcat": (1, ""),
    "QLinearWhere": (1, ""),
    "EmbedLayerNormalization": (2, ""),
    "GatherBlockQuantized": (2, ""),
}
_UNTYPED_OPERATORS = frozenset({"If", "Loop", "Scan", "SplitToSequence", "SequenceConstruct", "Optional"})


class Graph:
    def __init__(self, model: pb.ModelProto, path: Path | None = None) -> None:
        self.model = model
        self.path = path
        self.graphs = tuple(_graphs_in(model.graph))
        self.nodes = tuple(node for graph in self.graphs for node in graph.node)
        self.functions = {(function.domain, function.name): function for function in model.functions}
        self.constants = {tensor.name: tensor for graph in self.graphs for tensor in graph.initializer}
        fixed = {*self.constants, *(sparse.values.name for sparse in model.graph.sparse_initializer)}
        self.inputs = tuple(_port(value) for value in model.graph.input if value.name not in fixed)
        self.outputs = tuple(_port(value) for value in model.graph.output)
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.declared = {
            value.name: _port(value)
            for graph in self.graphs
            for value in (*graph.value_info, *graph.output, *graph.input)
        }
        for node in self.nodes:
            if node.op_type == "Constant" and node.output and (tensor := _constant_of(node)) is not None:
                self.constants[node.output[0]] = tensor

    @cached_property
    def consumers(self) -> dict[str, list[tuple[pb.NodeProto, int]]]:
        """For each tensor, the nodes that read it, and as which of their inputs."""
        found = defaultdict(list)
        for node in self.nodes:
            for position, name in enumerate(node.input):
                found[name].append((node, position))
        return dict(found)

    @cached_property
    def types(self) -> dict[str, str]:
        """The element types, declared or worked out here, since onnx's inference stops at a vendor's node."""
        known = {name: port.type for name, port in self.declared.items() if port.type}
        known.update({name: TYPE_NAMES.get(tensor.data_type, "") for name, tensor in self.constants.items()})
        for node in self.nodes:
            first = "" if (node.domain, node.op_type) in self.functions else _first_output_type(node, known)
            of_that_type = node.output if node.op_type == "Split" else node.output[:1]
            for name in of_that_type:
                known.setdefault(name, first)
            if node.op_type == "DynamicQuantizeLinear":
                known.update(zip(node.output[1:], ("float32", "uint8"), strict=False))
        return known

    def constant(self, name: str) -> NDArray[Any] | None:
        """A numeric constant that the model file itself holds."""
        try:
            value = tensor_value(self.constants[name])
        except (KeyError, ValueError):
            return None
        return value if isinstance(value, np.ndarray) and value.dtype != object else None

    def dims_of(self, name: str) -> tuple[int | str | None, ...] | None:
        """A tensor's dimensions, where it is a constant, a conversion of one, or has them declared."""
        for _ in self.nodes:
            node = self.producers.get(name)
            if not (node and node.input and node.op_type in ("DequantizeLinear", "QuantizeLinear", "Cast", "Identity")):
                break
            name = node.input[0]
        if name in self.constants:
            return tuple(self.constants[name].dims)
        return self.declared[name].dims if name in self.declared else None

    def inner_nodes(self, node: pb.NodeProto) -> list[pb.NodeProto]:
        """The nodes of a node's branches or body, or of the function that it calls, at every depth."""
        found: list[pb.NodeProto] = []
        pending, called = [node], set()
        while pending:
            outer = pending.pop()
            inner = [each for graph in subgraphs(outer) for each in graph.node]
            if (key := (outer.domain, outer.op_type)) in self.functions and key not in called:
                called.add(key)
                inner += self.functions[key].node
            found += inner
            pending += inner
        return found

    def operators(self) -> tuple[Operator, ...]:
        first: dict[tuple[str, str], Operator] = {}
        for node in (*self.nodes, *(node for function in self.model.functions for node in function.node)):
            domain, output = "" if node.domain == "ai.onnx" else node.domain, item(node.output, 0)
            if known := first.get((domain, node.op_type)):
                first[domain, node.op_type] = replace(known, count=known.count + 1)
            elif (node.domain, node.op_type) not in self.functions:
                has_rank = output in self.declared and self.declared[output].dims is not None
                first[domain, node.op_type] = Operator(node.op_type, domain, node.name, output, has_rank)
        return tuple(first.values())

    def weight_files(self) -> dict[str, int]:
        """The files of external weights, and how many bytes each must have at least."""
        nodes = (*self.nodes, *(node for function in self.model.functions for node in function.node))
        tensors = [*self.constants.values(), *(field.t for node in nodes for field in node.attribute)]
        sizes: dict[str, int] = {}
        for tensor in tensors:
            if tensor.data_location == pb.TensorProto.EXTERNAL:
                entries = {entry.key: entry.value for entry in tensor.external_data}
                end = sum(int(text) for key in ("offset", "length") if (text := entries.get(key, "")).isdecimal())
                name = entries.get("location", "")
                sizes[name] = max(sizes.get(name, 0), end)
        return sizes


def read_graph(path: Path) -> Graph:
    """Read a model without its external weights, with each node after those that it reads. Raises `SetupError`."""
    if path.stat().st_size >= _LARGEST_PROTOBUF_BYTES:
        raise SetupError(f"{path} is larger than the 2 GiB that an ONNX file can be", "Save it with external weights.")
    content = path.read_bytes()
    if content.startswith(_LFS_POINTER):
        raise SetupError(f"{path} is a Git LFS pointer, not the model", "Fetch it with `git lfs pull`.")
    if is_ort_format(content):
        content = as_onnx(path)
    try:
        model = pb.ModelProto.FromString(content)
    except (DecodeError, UnicodeError):
        model = pb.ModelProto()
    if not model.graph.output:
        remedy = "For a frozen TensorFlow graph, use `--tf` or `tf:`." if path.suffix == ".pb" else ""
        raise SetupError(f"{path} is not an ONNX model with an output, or it is cut short", remedy)
    for graph in reversed(list(_graphs_in(model.graph))):  # inner ones first, since moving a node copies its branches
        if garbled := next((name for name in _names_in(graph) if isinstance(name, bytes)), None):
            raise SetupError(f"{path} is damaged: the name {garbled[:60]!r} in it is not UTF-8", "Export it again.")
        _sort_nodes(graph)
    return Graph(model, path)


def attribute(node: pb.NodeProto, name: str, default: int = 0) -> int:
    return next((field.i for field in node.attribute if field.name == name), default)


def item(names: Sequence[str], position: int) -> str:
    """An optional input or output of a node; nothing where it is left out."""
    return names[position] if position < len(names) else ""


def node_text(node: pb.NodeProto) -> str:
    return f"{node.op_type} node '{node.name or item(node.output, 0)}'"


def subgraphs(node: pb.NodeProto) -> Iterator[pb.GraphProto]:
    for field in node.attribute:
        yield from (field.g,) if field.HasField("g") else field.graphs


def _graphs_in(graph: pb.GraphProto) -> Iterator[pb.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs_in(inner)


def _names_in(graph: pb.GraphProto) -> Iterator[str | bytes]:
    """Yield the names in a graph. protobuf gives bytes for a string that it cannot decode."""
    for node in graph.node:
        yield from (node.op_type, node.domain, *node.input, *node.output)
    for port in (*graph.input, *graph.output):
        yield from (port.name, *(axis.dim_param for axis in port.type.tensor_type.shape.dim))


def _sort_nodes(graph: pb.GraphProto) -> None:
    """Put each node after those that it reads.

    ONNX demands this order, but engines do not, and onnxruntime's own fp16 converter puts its casts last.
    """
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    needs = {}
    for place, node in enumerate(graph.node):
        inner = (each for branch in subgraphs(node) for nested in _graphs_in(branch) for each in nested.node)
        needs[place] = sorted({makers[name] for each in (node, *inner) for name in each.input if name in makers})
    if all(need < place for place, own in needs.items() for need in own):
        return
    with suppress(CycleError):  # the engine will refuse it
        ordered = [copy.deepcopy(graph.node[place]) for place in TopologicalSorter(needs).static_order()]
        del graph.node[:]
        graph.node.extend(ordered)


def _port(value: pb.ValueInfoProto) -> Port:
    declared = value.type
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    if not declared.tensor_type.HasField("shape"):
        return Port(value.name, type_text(value.type))
    return Port(value.name, type_text(value.type), tuple(map(_dimension, declared.tensor_type.shape.dim)))


def _dimension(axis: pb.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value"):
        return axis.dim_value if axis.dim_value >= 0 else None
    return None if axis.dim_param in ("", "?", "-1", "None") else axis.dim_param


def _constant_of(node: pb.NodeProto) -> pb.TensorProto | None:
    for field in node.attribute:
        if field.name == "value":
            return field.t
        if field.name == "value_int":
            return pb.TensorProto(data_type=pb.TensorProto.INT64, int64_data=[field.i])
        if field.name == "value_ints":
            return pb.TensorProto(data_type=pb.TensorProto.INT64, dims=[len(field.ints)], int64_data=field.ints)
        if field.name == "value_float":
            return pb.TensorProto(data_type=pb.TensorProto.FLOAT, float_data=[field.f])
    return None


def _first_output_type(node: pb.NodeProto, known: dict[str, str]) -> str:
    if node.op_type in _UNTYPED_OPERATORS or node.domain == "ai.onnx.ml":
        return ""
    if stated := attribute(node, "to") or attribute(node, "dtype") or attribute(node, "output_dtype"):
        return TYPE_NAMES.get(stated, "")
    if node.op_type == "ConstantOfShape":
        return TYPE_NAMES.get(node.attribute[0].t.data_type, "") if node.attribute else "float32"
    if node.op_type in _FIXED_TYPES:
        return _FIXED_TYPES[node.op_type]
    position, default = _TYPE_SOURCES.get(node.op_type, (0, ""))
    source = item(node.input, position)
    inherited = known.get(source, "") if source else default
    return "" if "(" in inherited else inherited
