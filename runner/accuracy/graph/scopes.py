"""Give each tensor of a model one name. ONNX lets two branches use the same for different ones."""

from __future__ import annotations

from collections.abc import Mapping

from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, subgraphs


def with_distinct_names(graph: Graph) -> Graph:
    """Rename, in place, what a branch or body makes under a name that an earlier one has. A merged decoder has many."""
    if len(graph.graphs) == 1:
        return graph
    seen: set[str] = set()
    for number, inner in enumerate(graph.graphs):
        made = {name for node in inner.node for name in node.output if name}
        made |= {value.name for value in inner.input} | {tensor.name for tensor in inner.initializer}
        if twins := made & seen:
            rename(inner, {name: f"{name}/dlm/{number}" for name in twins})
        seen |= made
    return Graph(graph.model, graph.path)


def rename(graph: pb.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in subgraphs(node):
            rename(inner, names)
