"""Turn a job's settings and its model's inputs into a search for inputs that the model accepts."""

from __future__ import annotations

from pathlib import Path

from runner.accuracy.inputs.drawing import InputMaker
from runner.accuracy.inputs.shapes import ShapePlan
from runner.accuracy.inputs.stored import read_inputs
from runner.accuracy.reference.builder import ReferenceBuilder, shapes_of
from runner.accuracy.reference.input_search import Search
from runner.errors import SetupError

DEFAULT_SAMPLES = 3
MAX_SAMPLES = 1000


def search_for(builder: ReferenceBuilder) -> Search:
    spec, ports, reference = builder.spec, builder.ports, builder.reference
    given = read_inputs(Path(spec.inputs_file), ports, builder.runner.initializers) if spec.inputs_file else {}
    listed = {name: each.values for name, each in spec.inputs.items() if each.values}
    vectors = {port.name for port in ports if port.dims is None or len(port.dims) == 1}
    shapes = {name: (len(values),) for name, values in listed.items() if name in vectors}
    plan = ShapePlan(ports, spec, {**shapes, **shapes_of(given)}, reference.axis_sizes)
    maker = InputMaker(ports, reference.roles, spec, given)
    count = DEFAULT_SAMPLES if spec.samples is None else spec.samples
    if not 1 <= count <= MAX_SAMPLES:
        raise SetupError(f"{count} is not a number of samples from 1 to {MAX_SAMPLES}")
    return Search(reference, plan, maker, builder.names, count if maker.drawn else 1)
