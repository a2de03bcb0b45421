"""Give each tensor of a model one name. ONNX lets two branches use the same for different ones."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, subgraphs


def with_distinct_names(graph: Graph) -> Graph:
    """Rename, in place, what a branch or body makes under a name that an earlier one has. A merged decoder has many."""
    if len(graph.graphs) == 1:
        return graph
    seen: set[str] = set()
    numbers = count()

    def rename(inner: pb.GraphProto, around: Mapping[str, str]) -> None:
        made = [*(name for node in inner.node for name in node.output), *(each.name for each in inner.initializer)]
        made += [value.name for value in inner.input]
        own = {name: f"{name}/dlm/{next(numbers)}" for name in dict.fromkeys(made) if name and name in seen}
        names = {**around, **own}
        seen.update(made)
        for value in (*inner.input, *inner.output, *inner.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in inner.initializer:
            tensor.name = names.get(tensor.name, tensor.name)
        for node in inner.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
            for nested in subgraphs(node):
                rename(nested, names)

    rename(graph.model.graph, {})
    return Graph(graph.model, graph.path)
