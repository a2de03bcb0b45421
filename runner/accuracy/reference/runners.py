"""Describe and run a model on the host, whatever its format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from runner.accuracy.blocks import spilled
from runner.accuracy.graph.model_files import check_weight_sizes, weight_checksums
from runner.accuracy.graph.output_properties import output_properties
from runner.accuracy.graph.qdq import count_pairs, qdq_products, relu_quantizers
from runner.accuracy.graph.reading import Graph, item, read_graph
from runner.accuracy.inputs.input_roles import Role, axis_sizes, role_of
from runner.accuracy.layers.cuts import needs_layer_check
from runner.accuracy.model_info import ModelInfo, OutputProperties
from runner.accuracy.reference.kernel_habits import possible_habits
from runner.specs.model import Precision
from runner.worker.failures import EngineFailure
from runner.worker.values import Values

if TYPE_CHECKING:
    from runner.worker.engines.ort_session import Session


class ReferenceRunner(Protocol):
    facts: ModelInfo
    """What is known of the model before it has inputs."""
    graph: Graph | None
    """None for TensorFlow."""
    roles: Mapping[str, Role]
    axis_sizes: Mapping[str, Mapping[int, int]]
    initializers: frozenset[str]
    most_guesses: int
    """How many sets of sizes it is worth trying."""

    def traits(self, feeds: Values) -> dict[str, OutputProperties]: ...

    def load(self) -> None:
        """Load the model. Raises `EngineFailure`."""

    def run(self, samples: Sequence[Values], names: Sequence[str]) -> list[Values]:
        """Return the named outputs for each sample. Raises `EngineFailure`."""

    def probe(self, feeds: Values, names: Sequence[str], converted_to: Precision | None, runs: int) -> Iterator[Values]:
        """Outputs under other rounding; none where that cannot be measured."""


class OnnxRunner:
    most_guesses = 400

    def __init__(self, path: Path, custom_ops: tuple[str, ...] = ()) -> None:
        self._path = path
        self._custom_ops = custom_ops
        self._graph = graph = read_graph(path)
        self.graph: Graph | None = graph
        self._probes: dict[Precision | None, Session | None] = {}
        check_weight_sizes(path, graph.weight_files())
        self.roles: Mapping[str, Role] = {port.name: role_of(graph, port) for port in graph.inputs}
        self.axis_sizes: Mapping[str, Mapping[int, int]] = {port.name: axis_sizes(graph, port) for port in graph.inputs}
        self.initializers = frozenset(tensor.name for tensor in graph.model.graph.initializer)
        self.facts = ModelInfo(
            inputs=graph.inputs,
            all_outputs=tuple(port.name for port in graph.outputs),
            outputs={},
            output_ranks={port.name: len(port.dims) for port in graph.outputs if port.dims is not None},
            weights=weight_checksums(path, graph.weight_files()),
            operators=graph.operators(),
            qdq_products=qdq_products(graph),
            qdq_pairs=count_pairs(graph),
            relu_quantizers=tuple(node.name or item(node.output, 0) for node in relu_quantizers(graph)),
            declared_outputs=graph.outputs,
            needs_layer_check=needs_layer_check(graph),
            possible_habits=possible_habits(graph),
            custom_ops=tuple(Path(library).name for library in custom_ops),
        )

    def traits(self, feeds: Values) -> dict[str, OutputProperties]:
        return output_properties(self._graph, feeds)

    def load(self) -> None:
        _ = self._session

    def run(self, samples: Sequence[Values], names: Sequence[str]) -> list[Values]:
        return [spilled(self._session.run(feeds, names)) for feeds in samples]

    def probe(self, feeds: Values, names: Sequence[str], converted_to: Precision | None, runs: int) -> Iterator[Values]:
        from runner.accuracy.reference.cpu_reference import open_probe

        try:
            if converted_to not in self._probes:
                self._probes[converted_to] = None
                self._probes[converted_to] = open_probe(self._path, converted_to, custom_ops=self._custom_ops)
            if session := self._probes[converted_to]:
                yield from (session.run(feeds, names) for _ in range(runs))
        except EngineFailure as failure:
            print(f"the model's sensitivity to rounding cannot be measured: {failure.message}")

    @cached_property
    def _session(self) -> Session:
        from runner.accuracy.reference.cpu_reference import open_reference  # stored outputs seldom need onnxruntime

        return open_reference(self._path, custom_ops=self._custom_ops)


def runner_for(path: Path, custom_ops: tuple[str, ...]) -> ReferenceRunner:
    """Return what runs a model file on the host's onnxruntime. Raises `SetupError`."""
    return OnnxRunner(path, custom_ops)
