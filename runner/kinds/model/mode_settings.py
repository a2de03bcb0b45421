"""The keys of a matrix and of `--set` that turn on generation or a scenario, or that set one of their values.

They are not among the `built_in` ones, since a suite may have a toggle, a script's key or a dimension of such a name.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from runner.errors import UsageError
from runner.kinds.model.mode_keys import LATENCY_BOUND, NEW_TOKENS, PROMPT_TOKENS, RATE, SCENARIO_NAME
from runner.specs.base import Setting, setting_text
from runner.specs.generation import GenerateSpec
from runner.specs.load import ScenarioSpec
from runner.specs.model import ModelSpec
from runner.suite.document import Node
from runner.suite.value_types import SWITCH, ValueType
from runner.support.units import parse_duration

MODES: dict[str, ValueType[Any]] = {"generate": SWITCH, "scenario": SCENARIO_NAME}
LENGTHS: dict[str, ValueType[Any]] = {"prompt_tokens": PROMPT_TOKENS, "new_tokens": NEW_TOKENS}
OF_A_SERVER: dict[str, ValueType[Any]] = {
    "rate": RATE.then(lambda rate: int(rate) if rate.is_integer() else rate),
    "latency_bound": LATENCY_BOUND.then(lambda seconds: f"{seconds * 1e3:g}ms"),
}


def mode_type(spec: ModelSpec, key: str, dimensions: Collection[str]) -> ValueType[Any] | None:
    """Return how a key is read, or None where it is no such key for this job."""
    if key in LENGTHS:
        return LENGTHS[key] if spec.generate else None
    if key in dimensions:
        return None
    return OF_A_SERVER.get(key) if spec.scenario and key in OF_A_SERVER else MODES.get(key)


def with_setting(spec: ModelSpec, key: str, value: Any) -> ModelSpec:
    """Carry out a value of a key that has a `mode_type`."""
    if key == "generate":
        return replace(spec, generate=(spec.generate or GenerateSpec()) if value else None)
    if key == "scenario":
        return replace(spec, scenario=replace(spec.scenario, kind=value) if spec.scenario else ScenarioSpec(value))
    if spec.generate and key in LENGTHS:
        return replace(spec, generate=replace(spec.generate, **{key: value}))
    assert spec.scenario is not None
    if key == "rate":
        return replace(spec, scenario=replace(spec.scenario, rate=value))
    return replace(spec, scenario=replace(spec.scenario, latency_bound_s=parse_duration(value)))


def with_modes_of(
    spec: ModelSpec, name: str, matrix: Mapping[str, Sequence[Setting]], dimensions: Collection[str]
) -> ModelSpec:
    """Turn on what the matrix does, so that the order of its keys does not matter.

    Raises `UsageError` where a variant would be labelled with a value that it does not have.
    """
    varied = {key: matrix[key] for key in MODES if key in matrix and key not in dimensions}
    for key, values in varied.items():
        spec = with_setting(spec, key, next(filter(None, values), values[0]))
    scenarios = set(varied.get("scenario", [spec.scenario.kind if spec.scenario else ""]))
    for key, values in matrix.items():
        shape = mode_type(spec, key, dimensions)
        is_sizes = all(isinstance(value, int) for value in values)
        if key in OF_A_SERVER and (shape or not is_sizes) and scenarios != {"server"}:
            raise UsageError(f"{name}: only the scenario server has a '{key}'", "Give the server an entry of its own.")
        if key in LENGTHS and shape and not all(varied.get("generate", ())):
            raise UsageError(f"{name}: '{key}' has no effect with generate=off", "Give that an entry of its own.")
        if shape and key not in MODES:  # they may have been read as a dimension's sizes
            for text in map(setting_text, values):
                shape.read(Node.from_option(f"{name}: {key}", text))
    return spec
