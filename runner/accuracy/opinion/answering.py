"""Run a model on `onnx.reference` node by node, so that one operator that it lacks does not cost the whole opinion."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from runner.accuracy.graph.model_files import loadable
from runner.accuracy.graph.protos import pb, tensor_value
from runner.accuracy.graph.reading import Graph, node_text, read_graph
from runner.accuracy.opinion.disputes import Discredited, dispute_at, in_types_of
from runner.accuracy.opinion.importing import import_onnx_for
from runner.accuracy.opinion.known_limits import is_unreliable
from runner.accuracy.opinion.records import Answer, Dispute, Question, Sample, strongest
from runner.accuracy.opinion.single_node import CannotRun, SingleNode, names_read_by
from runner.accuracy.tolerance.compare import compare_outputs
from runner.errors import SetupError
from runner.records import Status
from runner.specs.model import ModelSpec
from runner.specs.sources import PathSource
from runner.worker.values import Values, load_file, save_values

_LONGEST_ERROR = 200


@dataclass
class _Run:
    """One pass through the graph."""

    values: Values
    causes: dict[str, Dispute] = field(default_factory=dict)
    """For a tensor, the strongest dispute on the way to it."""
    unchecked: dict[str, None] = field(default_factory=dict)
    checked: int = 0


class Answerer:
    """Answers the samples of one question. Making it raises `SetupError`."""

    def __init__(self, question: Question, folder: Path, on_difference: Callable[[], None]) -> None:
        self._on_difference = on_difference
        self._question = question
        self._scratch = folder / "node.onnx"
        self._graph = graph = _with_weights(Path(question.model))
        self._names = list(question.outputs) or [port.name for port in graph.outputs]
        self._nodes = _nodes_for(graph, self._names)
        self._last_readers = {name: place for place, node in enumerate(self._nodes) for name in names_read_by(node)}
        if graph.model.graph.sparse_initializer:
            raise SetupError("it does not take sparse weights")
        try:
            self._weights: Values = {tensor.name: tensor_value(tensor) for tensor in graph.model.graph.initializer}
        except ValueError as error:
            raise SetupError(f"it cannot read a weight, since {error}") from error

    def answer(self, sample: Sample, outputs_file: Path) -> Answer:
        """Save the outputs of `onnx.reference`, and say how they stand to the reference's."""
        feeds = load_file(sample.inputs)
        try:
            run = self._run_alone(feeds, sample)
            if run is None:
                self._on_difference()
                run = self._run(feeds, both_ways=True)
        except CannotRun as error:
            return Answer(str(error)[:_LONGEST_ERROR])
        except MemoryError:
            return Answer("it needs too much memory")
        if run.unchecked and not run.checked:
            return Answer(f"it lacks {', '.join(run.unchecked)}, or is known to get that wrong")
        outputs = {name: run.values[name] for name in self._names}
        save_values(outputs_file, outputs)
        differing = self._differing(outputs, sample) if sample.expected else [n for n in outputs if n in run.causes]
        return Answer("", {name: run.causes.get(name) for name in differing}, tuple(run.unchecked))

    def _run_alone(self, feeds: Values, sample: Sample) -> _Run | None:
        """Return a run whose outputs match the reference's, so that no node needs a closer look."""
        if not sample.expected:
            return None
        try:
            run = self._run(feeds, both_ways=False)
        except CannotRun:  # an earlier node may have given the wrong type or shape
            return None
        return None if self._differing(run.values, sample) else run

    def _differing(self, values: Values, sample: Sample) -> list[str]:
        spread = load_file(sample.spread) if sample.spread else {}
        sides = ([values], [load_file(sample.expected)], [spread])
        results = compare_outputs(*sides, self._question.outputs, ModelSpec(PathSource("")))
        return [result.name for result in results if result.status is Status.FAIL]

    def _run(self, feeds: Values, *, both_ways: bool) -> _Run:
        run = _Run(self._weights | feeds)
        for place, node in enumerate(self._nodes):
            single = SingleNode(self._graph, node, run.values)
            causes = [run.causes[name] for name in single.inputs if name in run.causes]
            try:
                outputs, dispute = self._second_result(single, both_ways=both_ways)
            except (CannotRun, Discredited):
                outputs, dispute = self._reference_result(single), None
                run.unchecked[node.op_type] = None
            else:
                run.checked += node.op_type != "Constant"
            run.values.update(outputs)
            if dispute:
                causes.append(dispute)
            if cause := strongest(causes):
                run.causes.update(dict.fromkeys(outputs, cause))
            for name in single.inputs:
                if self._last_readers[name] == place and name not in self._names:
                    del run.values[name]
        return run

    def _second_result(self, single: SingleNode, *, both_ways: bool) -> tuple[Values, Dispute | None]:
        """Run a node on `onnx.reference`. Raises `CannotRun` and `Discredited`."""
        if is_unreliable(single):
            raise Discredited
        second = single.on_onnx()
        if not both_ways:
            return second, None
        try:
            reference = single.on_reference(self._scratch, self._question.custom_ops)
        except CannotRun:
            return second, None
        second = {name: in_types_of(reference[name], value) for name, value in second.items()}
        return second, dispute_at(single, reference, second)

    def _reference_result(self, single: SingleNode) -> Values:
        try:
            return single.on_reference(self._scratch, self._question.custom_ops)
        except CannotRun as error:
            raise CannotRun(f"it cannot run the {node_text(single.node)}") from error


def _with_weights(path: Path) -> Graph:
    """Read a model with its external weights, and import onnx as that model needs it."""
    graph = read_graph(path)
    import_onnx_for(graph)
    if files := graph.weight_files():
        from onnx.external_data_helper import load_external_data_for_model

        load_external_data_for_model(graph.model, str(loadable(path, files).parent))
    with_domains: list[pb.OperatorSetIdProto | pb.NodeProto] = [*graph.model.opset_import, *graph.nodes]
    for named in with_domains:
        if named.domain == "ai.onnx":  # onnx.reference knows the default domain only by its empty name
            named.domain = ""
    return graph


def _nodes_for(graph: Graph, outputs: list[str]) -> list[pb.NodeProto]:
    """Return the nodes of the main graph that these outputs need, in order."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.model.graph.node):
        if needed.intersection(node.output):
            needed.update(names_read_by(node))
            nodes.append(node)
    return nodes[::-1]
