"""An edge case with a large mean before a normalisation, which shows a variance or a softmax that is done naively."""

from __future__ import annotations

from numpy.random import Generator

from runner.accuracy.edge_cases.candidates import Candidate, Drawer, names_text
from runner.accuracy.edge_cases.reach import CASTS, moves_values, other_constant, readers_of
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import SHAPE_READERS, Graph, item
from runner.accuracy.tensors import Array

OFFSET = 3000
"""Its square has a step of 1 in fp32, so a variance of 1 is lost in `mean(x*x) - mean(x)**2`."""
# A sound engine's mean of n such values is off by about sqrt(n) half-steps of fp32, and the result moves with it.
_JITTER = 2.0**-16
_FLOATS = ("float32", "float64")
_NORMALISATIONS = frozenset(
    {"LayerNormalization", "InstanceNormalization", "GroupNormalization", "Softmax", "LogSoftmax"}
)


def large_offset(drawer: Drawer, graph: Graph) -> Candidate | None:
    changes = {port.name: _shifted for port in drawer.data_ports(*_FLOATS) if _is_only_normalised(graph, port.name)}
    if not changes:
        return None
    purpose = f"an offset of {OFFSET} in {names_text(changes)}"
    return Candidate("offset", purpose, drawer.changed(changes), jitter=dict.fromkeys(changes, _JITTER))


def _is_only_normalised(graph: Graph, name: str) -> bool:
    """Whether an offset reaches a normalisation, and nothing that was not made for values of that size."""

    def keeps_offset(node: pb.NodeProto, position: int) -> bool:
        if node.op_type in CASTS:
            return graph.types.get(item(node.output, 0)) in _FLOATS
        is_shift = node.op_type in ("Add", "Sub") and bool(other_constant(graph, node, position))
        return is_shift or moves_values(node, position)

    ends = [
        (node, position)
        for node, position in readers_of(graph, name, keeps_offset)
        if not keeps_offset(node, position) and node.op_type not in SHAPE_READERS
    ]
    return bool(ends) and all(position == 0 and _normalises(graph, node) for node, position in ends)


def _normalises(graph: Graph, node: pb.NodeProto) -> bool:
    """Whether it is a normalisation, or a part of `x - ReduceMean(x)`, with which one starts when it is written out."""
    if node.op_type == "ReduceMean":
        readers = graph.consumers.get(item(node.output, 0), ())
        return bool(readers) and all(_subtracts_mean(graph, reader) for reader, _ in readers)
    return node.op_type in _NORMALISATIONS or _subtracts_mean(graph, node)


def _subtracts_mean(graph: Graph, node: pb.NodeProto) -> bool:
    mean = graph.producers.get(item(node.input, 1)) if node.op_type == "Sub" else None
    return mean is not None and mean.op_type == "ReduceMean" and item(mean.input, 0) == node.input[0]


def _shifted(values: Array, _: Generator) -> Array:
    return values + OFFSET
