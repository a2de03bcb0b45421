"""Find the TopK or NonMaxSuppression that decides the order of an output's rows."""

from __future__ import annotations

from msgspec.structs import replace

from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph, attribute, item, node_text
from runner.accuracy.model_info import Ranking

_RANKING = ("TopK", "NonMaxSuppression")
_MIXING = ("Reduce", "MatMul", "Gemm", "Conv", "Einsum", "Pool", "Attention", "Scatter")
"""Parts of the names of operators that may make one value of several rows."""


def rankings(graph: Graph) -> dict[str, Ranking]:
    """For each output that depends on which rows a node chose, the last such node."""
    known: dict[str, tuple[int, Ranking]] = {}
    for place, node in enumerate(graph.model.graph.node):
        nodes = (node, *graph.inner_nodes(node))
        read = [known[name] for each in nodes for name in each.input if name in known]
        if ranking_node := next((each for each in nodes if each.op_type in _RANKING), None):
            own = _ranking_of(node) if ranking_node is node else Ranking(node_text(ranking_node))
            # The values of a sorted TopK hardly move when rows change places.
            moved = node.output[1:] if node.op_type == "TopK" and own.is_sorted else node.output
            known.update(dict.fromkeys(filter(None, moved), (place, replace(own, follows_another=bool(read)))))
        elif read and node.op_type not in ("Shape", "Size"):
            last_place, last = max(read, key=lambda each: (each[0], each[1].is_mixed))
            if any(part in each.op_type for each in nodes for part in _MIXING):
                last = replace(last, is_mixed=True)
            known.update(dict.fromkeys(filter(None, node.output), (last_place, last)))
    return {port.name: known[port.name][1] for port in graph.outputs if port.name in known}


def expose_scores(graph: Graph) -> None:
    """Make further outputs of what each of `rankings` sorts by, and of what it chose."""
    wanted = {ranking.scores for ranking in rankings(graph).values() if ranking.scores}
    main = graph.model.graph
    for node in list(main.node):
        if node.op_type in _RANKING and (ranking := _ranking_of(node)).scores in wanted:
            scores = node.input[0 if node.op_type == "TopK" else 1]
            for source, name in ((scores, ranking.scores), (node.output[-1], ranking.chosen)):
                main.node.add(op_type="Identity", input=[source], output=[name])
                main.output.add(name=name)


def _ranking_of(node: pb.NodeProto) -> Ranking:
    chosen = item(node.output, 1 if node.op_type == "TopK" else 0)
    return Ranking(
        node_text(node),
        scores=chosen and f"dlm/scores/{chosen}",
        chosen=chosen and f"dlm/chosen/{chosen}",
        suppresses=node.op_type != "TopK",
        axis=attribute(node, "axis", -1),
        is_descending=bool(attribute(node, "largest", 1)),
        is_sorted=bool(attribute(node, "sorted", 1)),
    )
