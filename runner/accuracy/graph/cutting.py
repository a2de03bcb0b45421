"""Cut parts out of an ONNX graph, as models of their own."""

from __future__ import annotations

import os
import shutil
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.accuracy.graph.model_files import weight_paths
from runner.accuracy.graph.protos import TYPE_CODES, pb, tensor_message
from runner.accuracy.graph.reading import SHAPE_READERS, Graph, item, read_graph, subgraphs
from runner.accuracy.tensors import type_of
from runner.worker.values import Bits, Value, Values

MAX_INLINED_BYTES = 1 << 30

_FIRST_IR_WITH_PLAIN_WEIGHTS = 4


class CannotCut(Exception):
    """This part of the model cannot be run on its own."""


@dataclass(frozen=True)
class Cut:
    nodes: frozenset[int]
    """Positions in `CuttableGraph.nodes`."""
    outputs: tuple[str, ...]


class CuttableGraph:
    """A model's top graph. A node with branches or a body counts as one."""

    def __init__(self, path: Path, whole: Graph | None = None) -> None:
        """Read the model at `path`, or take an edited form of it, whose external weights still lie there."""
        self._path = path
        self.whole = graph = whole or read_graph(path)
        top = graph.model.graph
        stated = [node.output[0] for node in top.node if node.op_type == "Constant" and node.output]
        self._weights = {tensor.name: tensor for tensor in top.initializer}
        self._weights |= {name: graph.constants[name] for name in stated if name in graph.constants}
        self._sparse = {sparse.values.name: sparse for sparse in top.sparse_initializer}
        self.nodes = [node for node in top.node if item(node.output, 0) not in self._weights]
        self.producers = {name: position for position, node in enumerate(self.nodes) for name in node.output if name}
        self.inputs = tuple(port.name for port in graph.inputs)
        self.outputs = tuple(port.name for port in graph.outputs)
        known = {*self.producers, *self.inputs, *self._weights, *self._sparse}
        self.reads = [tuple(dict.fromkeys(name for name in _reads(node) if name in known)) for node in self.nodes]
        self._varying = set(self.inputs)
        for position in self.in_order(self.outputs):
            node = self.nodes[position]
            if node.op_type not in SHAPE_READERS and not self._varying.isdisjoint(self.reads[position]):
                self._varying.update(node.output)

    def varies(self, name: str) -> bool:
        """Whether a tensor depends on the inputs' values. A shape does not."""
        return name in self._varying

    def in_order(self, outputs: Iterable[str], *, within: Collection[int] | None = None) -> list[int]:
        """Return the nodes that these outputs need, each just before its first reader."""
        order: list[int] = []
        entered: set[int] = set()
        pending = [(position, False) for position in reversed(self._producers_of(outputs, within))]
        while pending:
            position, is_ready = pending.pop()
            if is_ready:
                order.append(position)
            elif position not in entered:
                entered.add(position)
                pending.append((position, True))
                pending += [
                    (producer, False) for producer in reversed(self._producers_of(self.reads[position], within))
                ]
        return order

    def nearest_first(self, cut: Cut) -> list[int]:
        """Return a cut's nodes, by their distance from its outputs."""
        found = dict.fromkeys(sorted(self._producers_of(cut.outputs, cut.nodes), reverse=True))
        pending = deque(found)
        while pending:
            for producer in self._producers_of(self.reads[pending.popleft()], cut.nodes):
                if producer not in found:
                    found[producer] = None
                    pending.append(producer)
        return list(found)

    def cut(self, outputs: Iterable[str], within: Collection[int] | None = None) -> Cut:
        """Return the part of these nodes that makes these outputs."""
        made = tuple(name for name in outputs if self._producers_of([name], within))
        return Cut(frozenset(self.in_order(made, within=within)), made)

    def start(self, order: Sequence[int], length: int, outputs: Sequence[str]) -> Cut:
        """Return the first nodes, with only the outputs that the rest would read: another could undo a fusion."""
        wanted = dict.fromkeys((*(name for later in order[length:] for name in self.reads[later]), *outputs))
        return self.cut(filter(self.varies, wanted), set(order[:length]))

    def needs(self, cut: Cut) -> list[str]:
        """Return the tensors that a cut reads, and that are neither weights nor made by it."""
        read = dict.fromkeys(name for position in sorted(cut.nodes) for name in self.reads[position])
        is_fixed = {*self._weights, *self._sparse}
        return [name for name in read if name not in is_fixed and self.producers.get(name) not in cut.nodes]

    def matching(self, cut_inputs: Collection[str], outputs: Sequence[str]) -> Cut:
        """Return the part between the tensors of these names."""
        if missing := [name for name in outputs if name not in self.producers]:
            raise CannotCut(f"the reference model has no tensor '{missing[0]}'")
        given = {self.producers[name] for name in cut_inputs if name in self.producers}
        cut = self.cut(outputs, set(range(len(self.nodes))) - given)
        if missing := [name for name in self.needs(cut) if name not in cut_inputs]:
            raise CannotCut(f"the reference model also needs '{missing[0]}'")
        return cut

    def model_of(self, cut: Cut, values: Values, outputs: Mapping[str, Value] | None = None) -> pb.ModelProto:
        """Make a model of a cut, from the `values` that it `needs`.

        Those that do not vary become weights, since compilers count on that.
        """
        original = self.whole.model
        model = pb.ModelProto(ir_version=original.ir_version, producer_name="dlm explain")
        model.opset_import.extend(original.opset_import)
        model.functions.extend(original.functions)
        graph = model.graph
        graph.name = "cut"
        graph.node.extend(self.nodes[position] for position in self.in_order(cut.outputs, within=cut.nodes))
        declared = {value.name: value for value in (*original.graph.value_info, *original.graph.output)}
        declared_inputs = {value.name: value for value in original.graph.input}
        for name, value in values.items():
            if isinstance(value, (np.ndarray, Bits)) and name in self.producers and not self.varies(name):
                graph.initializer.append(tensor_message(value, name))
            else:
                graph.input.append(declared_inputs.get(name) or declaration(name, value, declared))
        for name in dict.fromkeys(name for position in sorted(cut.nodes) for name in self.reads[position]):
            if name in self._sparse:
                graph.sparse_initializer.append(self._sparse[name])
            elif name in self._weights:
                graph.initializer.append(self._weights[name])
                graph.initializer[-1].name = name
        for weight in graph.initializer:
            if weight.name in declared_inputs or model.ir_version < _FIRST_IR_WITH_PLAIN_WEIGHTS:
                graph.input.append(_tensor_declaration(weight.name, weight.data_type, weight.dims))
        graph.output.extend(declaration(name, (outputs or {}).get(name), declared) for name in cut.outputs)
        inner = [name for node in graph.node for name in node.output if name not in cut.outputs]
        graph.value_info.extend(declared[name] for name in inner if name in declared)
        return model

    def save(self, model: pb.ModelProto, path: Path) -> None:
        """Write a model. External weights go into the file where they fit, and else beside it."""
        files = weight_paths(self._path, self.whole.weight_files())
        _inline_weights(model, files)
        path.parent.mkdir(parents=True, exist_ok=True)
        for name in Graph(model).weight_files():
            (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(files[name], path.parent / name)
            except OSError:
                shutil.copyfile(files[name], path.parent / name)
        path.write_bytes(model.SerializeToString())

    def _producers_of(self, names: Iterable[str], within: Collection[int] | None) -> list[int]:
        found = (self.producers.get(name) for name in names)
        return [position for position in found if position is not None and (within is None or position in within)]


def node_label(node: pb.NodeProto) -> str:
    return f"{node.op_type} '{node.name or item(node.output, 0)}'"


def _inline_weights(model: pb.ModelProto, files: Mapping[str, Path]) -> None:
    """Read the external weights into the model, unless they are too large for that."""
    places = [
        (weight, {entry.key: entry.value for entry in weight.external_data})
        for weight in model.graph.initializer
        if weight.data_location == pb.TensorProto.EXTERNAL
    ]
    lengths = [int(place.get("length") or files[place["location"]].stat().st_size) for _, place in places]
    if sum(lengths) > MAX_INLINED_BYTES:
        return
    for (weight, place), length in zip(places, lengths, strict=True):
        with files[place["location"]].open("rb") as file:
            file.seek(int(place.get("offset") or 0))
            weight.raw_data = file.read(length)
        weight.ClearField("external_data")
        weight.ClearField("data_location")


def _reads(node: pb.NodeProto) -> Iterator[str]:
    """Yield the tensors that a node reads. A branch or body may read any tensor of the graph around it."""
    yield from node.input
    for graph in subgraphs(node):
        yield from (name for inner in graph.node for name in _reads(inner))
        yield from (output.name for output in graph.output)


def declaration(name: str, value: Value, declared: Mapping[str, pb.ValueInfoProto]) -> pb.ValueInfoProto:
    if isinstance(value, (np.ndarray, Bits)):
        return _tensor_declaration(name, TYPE_CODES[type_of(value)], value.shape)
    if name not in declared and isinstance(value, list) and value and isinstance(value[0], (np.ndarray, Bits)):
        sequence = pb.ValueInfoProto(name=name)
        sequence.type.sequence_type.elem_type.tensor_type.elem_type = TYPE_CODES[type_of(value[0])]
        return sequence
    return declared.get(name) or pb.ValueInfoProto(name=name)


def _tensor_declaration(name: str, element_type: int, shape: Iterable[int]) -> pb.ValueInfoProto:
    declaration = pb.ValueInfoProto(name=name)
    declaration.type.tensor_type.elem_type = element_type
    declaration.type.tensor_type.shape.SetInParent()
    for size in shape:
        declaration.type.tensor_type.shape.dim.add(dim_value=size)
    return declaration
