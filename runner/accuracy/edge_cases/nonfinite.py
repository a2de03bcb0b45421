"""An edge case with NaN or infinity, for inputs that the graph tests for them."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from runner.accuracy.edge_cases.candidates import Candidate, Change, Drawer, names_text
from runner.accuracy.edge_cases.reach import CASTS, COMPARISONS, moves_values, readers_of, sources_of
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import SHAPE_READERS, Graph, item
from runner.accuracy.tensors import Array, is_real

_FLOATS = ("float32", "float64", "float16")
# Engines agree on what these make of NaN. They do not on Relu, Clip, a pool or a cast to an integer.
_PROPAGATE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Exp", "Log", "Min", "Max", "Sum", "Floor", "Ceil", "Scaler"}
)


def nonfinite_values(drawer: Drawer, graph: Graph) -> Candidate | None:
    if not any(_tested_values(node) for node in graph.nodes):
        return None
    found = {port.name: _tested_in(graph, port.name) for port in drawer.data_ports(*_FLOATS)}
    changes: dict[str, Change] = {name: partial(_sprinkled, special=own) for name, own in found.items() if own}
    if not changes:
        return None
    kinds = sorted({"NaN" if math.isnan(value) else "infinity" for own in found.values() for value in own})
    purpose = f"{' and '.join(kinds)} in {names_text(changes)}"
    return Candidate("not-finite", purpose, drawer.changed(changes), has_nonfinite=True)


def _tested_in(graph: Graph, name: str) -> tuple[float, ...]:
    """Return the values that an input is tested for, or none if they also get where ONNX gives them no meaning."""

    def replaces(node: pb.NodeProto) -> bool:
        conditions = sources_of(graph, node.input[0]) if node.op_type == "Where" else ()
        return any(_tested_values(graph.producers[each]) for each in conditions if each in graph.producers)

    def passes_on(node: pb.NodeProto, position: int) -> bool:
        if node.op_type in CASTS:
            return is_real(graph.types.get(item(node.output, 0), ""))
        return node.op_type in _PROPAGATE or (moves_values(node, position) and not replaces(node))

    tested: dict[str, float] = {}
    for node, position in readers_of(graph, name, passes_on):
        values = _tested_values(node)
        tested.update({str(value): value for value in values})
        if not (values or passes_on(node, position) or replaces(node) or node.op_type in COMPARISONS | SHAPE_READERS):
            return ()
    return tuple(tested.values())


def _tested_values(node: pb.NodeProto) -> tuple[float, ...]:
    fields = {field.name: field for field in node.attribute}
    if node.op_type == "IsInf":
        return (math.inf, -math.inf)
    if node.op_type == "Imputer":
        is_test = "replaced_value_float" in fields and math.isnan(fields["replaced_value_float"].f)
    elif node.op_type.startswith("TreeEnsemble"):
        is_test = "nodes_missing_value_tracks_true" in fields and any(fields["nodes_missing_value_tracks_true"].ints)
    else:
        is_test = node.op_type == "IsNaN" or (node.op_type == "Equal" and len(set(node.input)) == 1)
    return (math.nan,) if is_test else ()


def _sprinkled(values: Array, random: Generator, *, special: tuple[float, ...]) -> Array:
    flat = values.flatten()
    places = random.permutation(flat.size)[: math.ceil(flat.size / 3)]
    flat[places] = np.resize(special, places.size)
    return flat
