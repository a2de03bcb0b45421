"""Put nodes into a copy of a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from runner.accuracy.graph.protos import TYPE_CODES, pb, tensor_message
from runner.accuracy.graph.reading import Graph


class Editor:
    """Emits nodes before and after the one that is being visited. It changes the graph that it is given."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.types = graph.types
        self.changed = False
        self._taken = {*graph.producers, *graph.declared, *graph.constants}
        self._numbers = count()
        self._emitted: list[pb.NodeProto] = []
        self._is_changed_here = False

    def rewrite(self, visit: Callable[[pb.NodeProto], None]) -> None:
        """Replace the graph's nodes with those that `visit` emits.

        `visit` gets a copy of each node, and must `keep` it among whatever it emits, or emit its result.
        """
        for graph in reversed(self.graph.graphs):  # inner ones first, since copying a node copies its branches
            self._emitted, self._is_changed_here = [], False
            for node in graph.node:
                copy = pb.NodeProto()
                copy.CopyFrom(node)
                visit(copy)
            if self._is_changed_here:
                del graph.node[:]
                graph.node.extend(self._emitted)

    def keep(self, node: pb.NodeProto) -> None:
        self._emitted.append(node)

    def fresh_name(self) -> str:
        return next(name for number in self._numbers if (name := f"dlm/{number}") not in self._taken)

    def emit(self, operator: str, *inputs: str, to_name: str = "", **attributes: int | float) -> str:
        node = pb.NodeProto(op_type=operator, input=inputs, output=[to_name or self.fresh_name()])
        for name, value in attributes.items():
            if isinstance(value, int):
                node.attribute.add(name=name, type=pb.AttributeProto.INT, i=value)
            else:
                node.attribute.add(name=name, type=pb.AttributeProto.FLOAT, f=value)
        self._emitted.append(node)
        self.changed = self._is_changed_here = True
        return node.output[0]

    def constant(self, value: float | Sequence[int], type_name: str = "float32") -> str:
        name = self.emit("Constant")
        tensor = tensor_message(np.array(value, type_name))
        self._emitted[-1].attribute.add(name="value", type=pb.AttributeProto.TENSOR, t=tensor)
        return name

    def cast(self, name: str, type_name: str, *, to_name: str = "") -> str:
        return self.emit("Cast", name, to_name=to_name, to=TYPE_CODES[type_name])

    def divert(self, node: pb.NodeProto) -> tuple[str, str]:
        """Keep a node under a new name for its first output. Returns that, and the old name that must be made again."""
        old, node.output[0] = node.output[0], self.fresh_name()
        self.keep(node)
        return node.output[0], old
