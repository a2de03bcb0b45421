"""Follow a tensor's values through a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from runner.accuracy.graph.output_properties import MOVERS
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import SHAPE_READERS, Graph, subgraphs

COMPARISONS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
CASTS = frozenset({"Cast", "CastLike"})
BODY_OUTPUT = -1
"""The position at which an If, a Loop or a Scan reads a tensor that one of its subgraphs returns."""

Reader = tuple[pb.NodeProto, int]
"""A node, and which of its inputs the tensor is."""


def readers_of(graph: Graph, start: str, passes_on: Callable[[pb.NodeProto, int], bool]) -> Iterator[Reader]:
    """Yield the nodes that read a tensor, and those that read the outputs of each node that `passes_on` its values."""
    returned: dict[str, list[Reader]] = {}
    for node in graph.nodes:
        for output in (output for body in subgraphs(node) for output in body.output):
            returned.setdefault(output.name, []).append((node, BODY_OUTPUT))
    pending, seen = [start], {start, ""}
    while pending:
        name = pending.pop()
        for node, position in (*graph.consumers.get(name, ()), *returned.get(name, ())):
            yield node, position
            if passes_on(node, position):
                pending += [output for output in node.output if output not in seen]
                seen.update(node.output)


def moves_values(node: pb.NodeProto, position: int) -> bool:
    """Whether the node's outputs hold this input's values, in the same type."""
    if node.op_type == "If":
        return position == BODY_OUTPUT
    if node.op_type == "Where":
        return position > 0
    return node.op_type == "Concat" or (node.op_type in MOVERS - CASTS and position == 0)


def sources_of(graph: Graph, name: str) -> set[str]:
    """Return the tensors whose values decide a tensor's, itself included. A shape is no value."""
    pending, seen = [name], {name}
    while pending:
        node = graph.producers.get(pending.pop())
        if node is None or node.op_type in SHAPE_READERS:
            continue
        read = {source for each in (node, *graph.inner_nodes(node)) for source in each.input if source}
        pending += read - seen
        seen |= read
    return seen


def other_constant(graph: Graph, node: pb.NodeProto, position: int) -> str:
    """Return the constant that a node of two inputs has beside this one, or nothing."""
    name = node.input[1 - position] if len(node.input) == 2 and position in (0, 1) else ""
    for _ in graph.nodes:
        source = graph.producers.get(name)
        if name in graph.constants or not (source and source.input and source.op_type in MOVERS):
            break
        name = source.input[0]
    return name if name in graph.constants else ""
