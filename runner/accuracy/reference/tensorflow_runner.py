"""A frozen TensorFlow graph, with TensorFlow itself as its reference."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.accuracy.graph.output_properties import HALF_TYPES
from runner.accuracy.graph.reading import Graph
from runner.accuracy.inputs.input_roles import Role, is_named_mask
from runner.accuracy.inputs.patterns import with_inputs_by_name
from runner.accuracy.inputs.shapes import fits
from runner.accuracy.model_info import ModelInfo, Operator, OutputProperties, Port, coarsest
from runner.errors import SetupError, suggest
from runner.specs.model import ModelSpec, Precision
from runner.support.processes import run_process
from runner.worker.failures import EngineFailure
from runner.worker.values import Values, load_file, save_values

_SCRIPT = Path(__file__).with_name("tensorflow_script.py")
# oneDNN would fuse and reorder, which a reference should not.
_QUIET_AND_PLAIN = {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": ""}


class TensorFlowRunner:
    most_guesses = 4  # each one starts TensorFlow again
    initializers: frozenset[str] = frozenset()
    graph: Graph | None = None

    def __init__(self, path: Path, python: Path, outputs: Sequence[str]) -> None:
        self._path, self._python, self._channels_first = path, python, False
        try:
            answer = self._ask({"names": list(outputs)})
        except EngineFailure as failure:
            raise SetupError(f"TensorFlow cannot read {path} as a frozen graph: {failure}") from failure
        for name in outputs:
            if name.partition(":")[0] not in answer["nodes"]:
                raise SetupError(f"the graph has no node '{name}'", suggest(name, answer["nodes"]))
        if "outputs" not in answer:
            raise SetupError(f"{path} is not a frozen TensorFlow graph with an output")
        self._channels_first = answer["channels_first"]
        self._properties = {name: _properties_of(told) for name, told in answer["outputs"].items()}
        self.roles: Mapping[str, Role] = {told["name"]: _role(told) for told in answer["inputs"]}
        self.axis_sizes: Mapping[str, Mapping[int, int]] = {}
        self.facts = ModelInfo(
            inputs=tuple(
                Port(told["name"], told["type"], None if told["dims"] is None else tuple(told["dims"]))
                for told in answer["inputs"]
            ),
            all_outputs=tuple(answer["outputs"]),
            outputs={},
            reference=f"TensorFlow {answer['version']} on the CPU, optimisations off",
            operators=tuple(
                Operator(kind, "", node, node, has_rank=True) for kind, node in answer["operators"].items()
            ),
            channels_first=self._channels_first,
        )

    def in_own_terms(self, spec: ModelSpec) -> ModelSpec:
        """Return a spec with TensorFlow's input names and layout.

        Inputs may be named with `:0`, and an image's shape may be given in NCHW order, as MIGraphX takes it.
        """
        inputs = {name.removesuffix(":0"): each for name, each in spec.inputs.items()}
        inputs = with_inputs_by_name(replace(spec, inputs=inputs), self.facts.inputs).inputs
        for port in self.facts.inputs:
            shape = inputs[port.name].shape if port.name in inputs else None
            if shape and len(shape) == 4 and not fits(port, shape):
                turned = (shape[0], *shape[2:], shape[1])
                inputs[port.name] = replace(inputs[port.name], shape=turned if fits(port, turned) else shape)
        return replace(spec, inputs=inputs)

    def traits(self, feeds: Values) -> dict[str, OutputProperties]:
        return self._properties

    def load(self) -> None:
        """Describing the graph has loaded it."""

    def run(self, samples: Sequence[Values], names: Sequence[str]) -> list[Values]:
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            inputs, outputs = ([f"{scratch}/{side}{number}" for number in range(len(samples))] for side in "io")
            for path, feeds in zip(inputs, samples, strict=True):
                save_values(path, feeds)
            self._ask({"names": list(names), "inputs": inputs, "outputs": outputs})
            return list(map(load_file, outputs))

    def probe(self, feeds: Values, names: Sequence[str], converted_to: Precision | None, runs: int) -> Iterator[Values]:
        return iter(())

    def _ask(self, request: dict[str, Any]) -> Any:
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | _QUIET_AND_PLAIN
        if self._channels_first:  # only oneDNN has such convolutions on the CPU
            env["TF_ENABLE_ONEDNN_OPTS"] = "1"
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            request_file, answer_file = Path(scratch, "request.json"), Path(scratch, "answer.json")
            request_file.write_text(json.dumps({"model": str(self._path), **request}))
            ending = run_process([self._python, "-I", _SCRIPT, request_file, answer_file], timeout_s=0, env=env)
            if not answer_file.exists():
                print(ending.output)
                raise EngineFailure("unsupported", f"TensorFlow {ending}: {ending.output[-300:]}")
            answer = json.loads(answer_file.read_text())
        if "error" in answer:
            raise EngineFailure("fail", answer["error"])
        return answer


def _role(told: dict[str, Any]) -> Role:
    if told["table_rows"] is not None:
        return Role("index", high=told["table_rows"] - 1)
    return Role("mask" if is_named_mask(told["name"]) else "data")


def _properties_of(told: dict[str, Any]) -> OutputProperties:
    half = coarsest(*map(HALF_TYPES.get, told["types"]))
    return OutputProperties(
        type=told["type"],
        precision="int8" if told["quantizes"] else half,
        half=half,
        random_node=told["random"] and f"node '{told['random']}'",
        is_probability=told["source"] == "Softmax",
    )
