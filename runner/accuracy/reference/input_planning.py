"""Turn a job's settings and its model's inputs into a search for inputs that the model accepts."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from runner.accuracy.inputs.drawing import InputMaker
from runner.accuracy.inputs.shapes import ShapePlan
from runner.accuracy.inputs.stored import read_inputs
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.input_search import Search
from runner.accuracy.tensors import shapes_of
from runner.errors import SetupError
from runner.specs.model import ModelSpec

DEFAULT_SAMPLES = 3
MAX_SAMPLES = 1000


def matrix_searches(builder: ReferenceBuilder, own: Search) -> list[Search]:
    """Return searches for the smallest and the largest variant of the job's matrix, where dlm chooses any size."""
    spec = builder.spec
    if not (spec.matrix_dims and own.plan.open_inputs):
        return []
    corners = [spec.dims | {name: ends[side] for name, ends in spec.matrix_dims.items()} for side in (0, 1)]
    if "batch" in spec.matrix_dims:  # a model that takes two takes any number, and two cost less
        corners[1]["batch"] = min(corners[1]["batch"], max(corners[0]["batch"], 2))
    return [search_for(builder, replace(spec, dims=dims, samples=1)) for dims in corners if dims != spec.dims]


def search_for(builder: ReferenceBuilder, spec: ModelSpec | None = None) -> Search:
    spec, ports, reference = spec or builder.spec, builder.ports, builder.reference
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
