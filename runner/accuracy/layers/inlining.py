"""Bring the layers that lie in functions and in the branches of an If up into the top graph, where they can be cut."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from runner.accuracy.graph.cutting import Cut, CuttableGraph
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.quantizing import has_packed_weights, rounds_to_grid
from runner.accuracy.graph.reading import Graph, read_graph
from runner.accuracy.graph.scopes import rename
from runner.worker.values import Values

Evaluate = Callable[[CuttableGraph, Cut], Values]
"""Runs a part of a model on the reference, for one sample."""


def flattened(path: Path, evaluate: Evaluate) -> CuttableGraph:
    """Read a model, with its functions inlined and each If that quantizes replaced by the branch that is taken."""
    whole = read_graph(path)
    if whole.functions:
        whole = Graph(_without_functions(whole.model), path)
    while True:
        graph = CuttableGraph(path, whole)
        node = next((node for node in graph.nodes if node.op_type == "If" and _quantizes_inside(whole, node)), None)
        if node is None:
            return graph
        condition = whole.constant(node.input[0])
        if condition is None:
            condition = np.asarray(evaluate(graph, Cut(graph.cut(node.input).nodes, (node.input[0],)))[node.input[0]])
        _replace_by_branch(whole.model.graph, node, "then_branch" if condition.all() else "else_branch")
        whole = Graph(whole.model, path)


def _without_functions(model: pb.ModelProto) -> pb.ModelProto:
    import onnx.inliner  # slow to import, and few models have functions

    try:
        inlined = onnx.inliner.inline_local_functions(onnx.load_model_from_string(model.SerializeToString()))
    except RuntimeError:  # a function of another opset; its layers are then reported as loose
        return model
    return pb.ModelProto.FromString(inlined.SerializeToString())


def _quantizes_inside(graph: Graph, node: pb.NodeProto) -> bool:
    return any(rounds_to_grid(each) or has_packed_weights(graph, each) for each in graph.inner_nodes(node))


def _replace_by_branch(top: pb.GraphProto, node: pb.NodeProto, which: str) -> None:
    branch = next(field.g for field in node.attribute if field.name == which)
    taken = {name for each in top.node for name in each.output}
    taken |= {value.name for value in top.input} | {tensor.name for tensor in top.initializer}
    own = [*(name for each in branch.node for name in each.output), *(tensor.name for tensor in branch.initializer)]
    rename(branch, {name: f"{name}/{node.output[0]}/{which}" for name in own if name and name in taken})
    results = [
        pb.NodeProto(op_type="Identity", input=[inner.name], output=[outer])
        for inner, outer in zip(branch.output, node.output, strict=True)
        if outer
    ]
    top.initializer.extend(branch.initializer)
    top.value_info.extend(branch.value_info)
    place = next(place for place, each in enumerate(top.node) if each.output == node.output)
    nodes = [*top.node[:place], *branch.node, *results, *top.node[place + 1 :]]
    top.ClearField("node")
    top.node.extend(nodes)
