"""Fill a cache folder from `test_data_set_N` folders."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from runner.accuracy.inputs.shapes import ShapePlan, check_fit
from runner.accuracy.inputs.stored import as_input, read_set
from runner.accuracy.inputs.stored_layout import set_folders
from runner.accuracy.model_info import STORED_OUTPUTS, Port
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.input_search import differ
from runner.accuracy.reference.randomness import settle_randomness
from runner.accuracy.tensors import shapes_of
from runner.accuracy.tolerance.rounding import spread_of_decimals
from runner.errors import SetupError
from runner.specs.model import InputSpec, ModelSpec
from runner.worker.failures import EngineFailure
from runner.worker.values import Bits, Values


@dataclass(frozen=True)
class _Group:
    inputs: list[Values] = field(default_factory=list)
    outputs: list[Values] = field(default_factory=list)


def fill_stored(builder: ReferenceBuilder, folder: Path, *, may_run: bool = True) -> bool:
    """Save stored inputs and outputs, and return whether that is finished.

    Without `may_run`, it stops where it would need onnxruntime.
    """
    for number, group in enumerate(_read_groups(builder, folder)):
        has_outputs = builder.reference is builder.runner and any(group.outputs)
        is_coarse = any(properties.precision != "fp32" for properties in builder.facts.outputs.values())
        is_random = any(properties.random_node for properties in builder.facts.outputs.values())
        if not may_run and (is_coarse or is_random or not has_outputs):
            return False
        if not has_outputs:
            if expected := builder.run_reference(number, group.inputs):
                builder.add_reference(number, group.inputs, expected)
            continue
        builder.update(reference=STORED_OUTPUTS)
        expected = [{name: each[name] for name in builder.names if name in each} for each in group.outputs]
        builder.add_expected(number, expected)
        if any(differ(feeds, group.inputs[0]) for feeds in group.inputs[1:]):
            builder.update(is_constant=not any(differ(outputs, expected[0]) for outputs in expected[1:]))
        if is_coarse:  # measured around the reference's own outputs, so that stored ones that it disputes widen nothing
            with suppress(EngineFailure):
                builder.add_spread(number, group.inputs, builder.reference.run(group.inputs, builder.names))
        else:
            builder.save("spread", number, [spread_of_decimals(each, builder.facts.outputs) for each in expected])
    settle_randomness(builder)
    return True


def _read_groups(builder: ReferenceBuilder, folder: Path) -> list[_Group]:
    spec, samples = builder.spec, [_inputs_in(builder, each) for each in set_folders(folder)]
    builder.read_output_properties(samples[0])
    outputs = [Port(name, properties.type) for name, properties in builder.runner.traits(samples[0]).items()]
    is_shaped = spec.dynamic_batch or any(each.shape for each in spec.inputs.values())
    plan = ShapePlan(builder.ports, spec, shapes_of(samples[0]), {}) if is_shaped else None
    by_step: dict[int | None, _Group] = {}
    for each, feeds in zip(set_folders(folder), samples, strict=True):
        group = by_step.setdefault(plan.step_of(shapes_of(feeds)) if plan else None, _Group())
        group.inputs.append(feeds)
        group.outputs.append(read_set(each, "output", outputs))
    steps = sorted(by_step, key=lambda step: step or 0)
    builder.update(
        groups=tuple(builder.add_inputs(number, step, by_step[step].inputs) for number, step in enumerate(steps)),
        dynamic_inputs=plan.dynamic_inputs(shapes_of(samples[0])) if plan else {},
        recipes=dict.fromkeys(samples[0], "stored"),
        notes=(*builder.notes, *_unused_settings(spec)),
    )
    return [by_step[step] for step in steps]


def _inputs_in(builder: ReferenceBuilder, folder: Path) -> Values:
    feeds = read_set(folder, "input", builder.ports, builder.runner.initializers)
    for port in builder.ports:
        if port.name not in feeds:
            raise SetupError(f"{folder} has no file for the input '{port.name}'")
        if isinstance(value := feeds[port.name], (np.ndarray, Bits)):
            check_fit(port, value.shape)
            feeds[port.name] = as_input(value, port, folder)
    return feeds


def _unused_settings(spec: ModelSpec) -> tuple[str, ...]:
    is_drawn = any(replace(each, shape=None) != InputSpec() for each in spec.inputs.values())
    is_set = is_drawn or spec.dims or spec.fill is not None or spec.samples or spec.inputs_file
    return ("the inputs are the stored ones, so the settings for drawing inputs have no effect",) if is_set else ()
