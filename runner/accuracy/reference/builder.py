"""Write a job's inputs and reference into a cache folder, with the `ModelInfo` that describes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runner.accuracy.blocks import release_pages
from runner.accuracy.inputs.patterns import with_inputs_by_name
from runner.accuracy.inputs.shapes import batch_size
from runner.accuracy.model_info import (
    COARSENESS,
    FACTS_FILE,
    InputGroup,
    OutputProperties,
    Part,
    ReferenceRequest,
    batch_case_name,
    coarsest,
    sample_file,
)
from runner.accuracy.reference.runners import ReferenceRunner, runner_for
from runner.accuracy.reference.tensorflow_runner import TensorFlowRunner
from runner.accuracy.tensors import shapes_of
from runner.accuracy.tolerance.rounding import measure_spread, probe_names
from runner.errors import SetupError, suggest
from runner.specs.model import Precision
from runner.support.files import write_atomically
from runner.worker.failures import EngineFailure
from runner.worker.values import Values, save_values

ORT_FORMAT_NOTE = (
    "the reference ran the same .ort file, with the optimisations that are saved in it. "
    "To check those too, give the ONNX model as --reference-model"
)
_PROBE_RUNS = {"fp32": 2, "tf32": 3, "fp16": 3, "bf16": 3, "int8": 4}


class ReferenceBuilder:
    """Fills one cache folder, step by step.

    The folder is usable after each step, so a reference that hangs or crashes leaves inputs to time the model with.
    """

    def __init__(self, request: ReferenceRequest, folder: Path) -> None:
        self.folder = folder
        self.request = request
        self.spec = request.spec
        self.runner: ReferenceRunner
        if request.tensorflow_python:
            self.runner = TensorFlowRunner(Path(request.model), Path(request.tensorflow_python), request.spec.outputs)
            self.spec = self.runner.in_own_terms(request.spec)
        else:
            self.runner = runner_for(Path(request.model), request.custom_ops)
        self.reference = self.runner
        self.facts = self.runner.facts
        self.ports = self.facts.inputs
        self.spec = with_inputs_by_name(self.spec, self.ports)
        is_own_ort_file = request.model.endswith(".ort") and not (request.reference_model or request.stored)
        self.notes = (ORT_FORMAT_NOTE,) if is_own_ort_file else ()
        self.names = self.spec.outputs or self.facts.all_outputs
        self._check_names()
        if request.reference_model:
            self.reference = runner_for(Path(request.reference_model), request.custom_ops)
            other = self.reference.facts
            self.facts = replace(self.facts, reference_weights=other.weights, declared_outputs=other.declared_outputs)
            self._check_reference_model()

    def update(self, **info: Any) -> None:
        self.facts = replace(self.facts, **info)
        write_atomically(self.folder / FACTS_FILE, msgspec.json.encode(self.facts))

    def add_inputs(self, number: int, step: int | None, samples: Sequence[Values]) -> InputGroup:
        """Save a group's inputs, and return the group, which has no reference yet."""
        self.save("inputs", number, samples)
        shapes = shapes_of(samples[0])
        name = "" if step is None else batch_case_name(step)
        return InputGroup(len(samples), shapes, batch_size(self.ports, shapes), name, problem="it did not finish")

    def read_output_properties(self, feeds: Values) -> None:
        own, trusted = self.runner.traits(feeds), self.reference.traits(feeds)
        own_outputs = {name: _coarsened(own[name], self.spec.engine.precision) for name in self.names}
        outputs = {
            name: replace(
                _coarsened(_coarsened(trusted[name], properties.precision), properties.half),
                can_saturate=properties.can_saturate,
            )
            for name, properties in own_outputs.items()
        }
        is_coarser = any(_rank(own[name].precision) > _rank(trusted[name].precision) for name in self.names)
        self.facts = replace(
            self.facts,
            outputs=outputs,
            own_outputs=own_outputs if is_coarser else {},
            own_precision=coarsest(*(own[name].precision for name in self.names)),
        )

    def run_reference(self, number: int, samples: Sequence[Values]) -> list[Values] | None:
        """Return the reference's outputs. Where it fails, record why in the group and return None."""
        try:
            return self.reference.run(samples, self.names)
        except EngineFailure as failure:
            self.mark(number, f"it cannot run the model: {failure}", rejected=failure.kind in ("fail", "error"))
            return None

    def add_reference(self, number: int, samples: Sequence[Values], expected: Sequence[Values]) -> None:
        self.add_expected(number, expected)
        self.add_spread(number, samples, expected)
        if self.facts.own_outputs:
            try:
                own = self.runner.run(samples, self.names)
            except EngineFailure:
                return
            self.save("own-expected", number, own)
            spreads = self._spreads(self.runner, samples, own, self.facts.own_outputs, self.spec.engine.precision)
            self.save("own-spread", number, spreads)

    def add_expected(self, number: int, expected: Sequence[Values]) -> None:
        self.save("expected", number, expected)
        ranks = {name: len(shape) for name, shape in shapes_of(expected[0]).items()}
        self.facts = replace(self.facts, output_ranks=self.facts.output_ranks | ranks)
        self.mark(number, "")

    def add_spread(self, number: int, samples: Sequence[Values], expected: Sequence[Values]) -> None:
        """Measure and save how far rounding moves each expected value.

        Where another model is the reference, that one is measured: a fault in the tested one could widen its own limit.
        """
        outputs = self.facts.outputs
        converted_to = _precision_of(outputs) if self.facts.own_outputs else self.spec.engine.precision
        self.save("spread", number, self._spreads(self.reference, samples, expected, outputs, converted_to))

    def mark(self, number: int, problem: str, *, rejected: bool = False) -> None:
        """Record why a group has no reference. An empty `problem` means that it has one."""
        groups = list(self.facts.groups)
        groups[number] = replace(groups[number], problem=problem, rejected=rejected)
        self.update(groups=tuple(groups))

    def save(self, part: Part, group: int, samples: Iterable[Values]) -> None:
        (self.folder / part).mkdir(exist_ok=True)
        for number, values in enumerate(samples):
            save_values(self.folder / sample_file(part, group, number), values)
            del values  # before the next is made
            release_pages()

    def _spreads(
        self,
        runner: ReferenceRunner,
        samples: Sequence[Values],
        expected: Sequence[Values],
        properties: dict[str, OutputProperties],
        converted_to: Precision | None,
    ) -> Iterator[Values]:
        runs = _PROBE_RUNS[_precision_of(properties)]
        return (
            measure_spread(outputs, runner.probe(feeds, probe_names(properties), converted_to, runs), properties)
            for feeds, outputs in zip(samples, expected, strict=True)
        )

    def _check_names(self) -> None:
        inputs = [port.name for port in self.ports]
        for name in self.spec.inputs:
            if name in self.runner.initializers:
                raise SetupError(f"'{name}' is a weight of the model, not an input", suggest(name, inputs))
            if name not in inputs:
                raise SetupError(f"the model has no input '{name}'", suggest(name, inputs))
        for name in (*self.names, *self.spec.output_tolerances):
            if name not in self.facts.all_outputs:
                raise SetupError(f"the model has no output '{name}'", suggest(name, self.facts.all_outputs))

    def _check_reference_model(self) -> None:
        other = self.reference.facts
        mine, theirs = ({port.name: port.type for port in info.inputs} for info in (self.facts, other))
        if mine != theirs:
            listed = [", ".join(f"'{name}' ({kind})" for name, kind in each.items()) for each in (theirs, mine)]
            raise SetupError(f"the reference model takes {listed[0]}, and the model takes {listed[1]}")
        remedy = "Choose the outputs that both have with --output-name, or `outputs` in a suite."
        if missing := [name for name in self.names if name not in other.all_outputs]:
            raise SetupError(f"the reference model has no output '{missing[0]}'", remedy)
        if not self.spec.outputs and (lost := [name for name in other.all_outputs if name not in self.names]):
            raise SetupError(f"the model lacks the reference model's output '{lost[0]}'", remedy)


def _precision_of(outputs: dict[str, OutputProperties]) -> Precision:
    return coarsest(*(properties.precision for properties in outputs.values()))


def _coarsened(properties: OutputProperties, precision: Precision | None) -> OutputProperties:
    half = properties.half if precision == "int8" else coarsest(properties.half, precision)
    return replace(properties, precision=coarsest(properties.precision, precision), half=half)


def _rank(precision: Precision) -> int:
    return COARSENESS.index(precision)
