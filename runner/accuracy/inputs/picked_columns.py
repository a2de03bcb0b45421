"""Which columns of an input's last axis a node picks, as a recommender does to send each to a table of its own."""

from __future__ import annotations

from itertools import accumulate, pairwise

from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, attribute, item


def picked_columns(graph: Graph, node: pb.NodeProto, rank: int, width: int) -> dict[str, list[int]]:
    """For each output, the columns of the first input that it holds. Nothing where that is not plain."""
    columns, last = list(range(width)), (-1, rank - 1)
    first, second, axes, steps = (_numbers(graph, item(node.input, position)) for position in range(1, 5))
    if node.op_type == "Gather" and attribute(node, "axis") in last and first:
        return {node.output[0]: [index % width for index in first]}
    if node.op_type == "Slice" and first and second and len(first) == len(second):
        axes, steps = axes or list(range(len(first))), steps or [1] * len(first)
        for start, end, axis, step in zip(first, second, axes, steps, strict=False):
            if axis in last and step > 0:
                return {node.output[0]: columns[start:end:step]}
    if node.op_type == "Split" and attribute(node, "axis") in last:
        listed = next((list(field.ints) for field in node.attribute if field.name == "split"), first)
        edges = accumulate(listed or [-(-width // len(node.output))] * len(node.output), initial=0)
        return {name: columns[start:end] for name, (start, end) in zip(node.output, pairwise(edges), strict=False)}
    return {}


def _numbers(graph: Graph, name: str) -> list[int]:
    constant = graph.constant(name)
    return [] if constant is None or constant.dtype.kind != "i" else constant.reshape(-1).tolist()
