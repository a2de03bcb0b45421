"""What the keys of a matrix and of `--set` mean for a model: a setting of the engine, the seed, or a dimension."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from runner.errors import suggest
from runner.kinds.model.keys import AXIS_SIZE, MODEL_KEYS
from runner.kinds.model.kind import model_of
from runner.kinds.model.mode_keys import LATENCY_BOUND, NEW_TOKENS, PROMPT_TOKENS, RATE, SCENARIO_NAME
from runner.specs.base import Setting
from runner.specs.generation import GenerateSpec
from runner.specs.job import Job, Toggles
from runner.specs.load import ScenarioSpec
from runner.specs.model import ModelSpec, SizeRange
from runner.suite.common_keys import COMMON_KEYS
from runner.suite.document import Node
from runner.suite.matrix_rules import MatrixRules
from runner.suite.settings import FAST_MATH
from runner.suite.value_types import SWITCH, ValueType
from runner.support.units import parse_duration

BATCH = "batch"
_ENGINE_SETTINGS = (
    "engine",
    "provider",
    "target",
    "precision",
    "optimization",
    "threads",
    "offload_copy",
    "exhaustive_tune",
)
_MODEL_SETTINGS = {key.name: key.shape for key in MODEL_KEYS if key.name in (*_ENGINE_SETTINGS, BATCH, "seed")}
_BUILT_IN = (FAST_MATH, *_MODEL_SETTINGS)
_LENGTHS = {"prompt_tokens": PROMPT_TOKENS, "new_tokens": NEW_TOKENS}
_OF_A_SERVER: dict[str, ValueType[Any]] = {
    "rate": RATE.then(lambda rate: int(rate) if rate.is_integer() else rate),
    "latency_bound": LATENCY_BOUND.then(lambda seconds: f"{seconds * 1e3:g}ms"),
}
_MODES: dict[str, ValueType[Any]] = {"generate": SWITCH, "scenario": SCENARIO_NAME}
"""Not `built_in`, since a suite may have a toggle or a script's key of such a name."""
_KEYS_THAT_CANNOT_VARY = {key.name for key in (*COMMON_KEYS, *MODEL_KEYS)} - {*_BUILT_IN, *_MODES}
_IGNORED_BY_ENGINE = {
    "ort": ("target", "offload_copy"),
    "migraphx": ("provider", "optimization", "threads"),
    "onnx-mlir": ("provider", "offload_copy", "exhaustive_tune"),
}
_LIKELY_TYPO = 0.75


class ModelMatrix(MatrixRules):
    built_in = tuple(_MODEL_SETTINGS)
    takes_any_key = False

    def takes(self, job: Job, key: str) -> bool:
        spec = model_of(job)
        if key in _IGNORED_BY_ENGINE.get(spec.engine.name or "", ()):
            return False
        if key in _LENGTHS and spec.generate:
            return True
        if key in _OF_A_SERVER and spec.scenario:
            return spec.scenario.kind == "server"
        if key in (BATCH, *_dimension_names(spec)):
            return not _has_stored_inputs(spec)
        return key in _BUILT_IN or (key == "scenario" and spec.scenario is not None)

    def fixed_keys(self, job: Job) -> Mapping[str, str]:
        return {BATCH: "the entry's dynamic batch"} if has_dynamic_batch(model_of(job)) else {}

    def read(
        self, job: Job, key: str, nodes: Sequence[Node], toggles: Toggles, like: Sequence[Setting]
    ) -> Sequence[Setting]:
        spec = model_of(job)
        if key in _OF_A_SERVER and spec.scenario and spec.scenario.kind != "server":
            raise nodes[0].error(f"only the scenario server has a '{key}'", "Remove it.")
        if shape := _mode_type(spec, key):
            return [shape.read(node) for node in nodes]
        _check_model_key(spec, key, nodes, toggles)
        return [_MODEL_SETTINGS.get(key, AXIS_SIZE).read(node) for node in nodes]

    def within(self, job: Job, matrix: Mapping[str, Sequence[Setting]]) -> Job:
        spec = model_of(job)
        sizes = [key for key in matrix if key == BATCH or not (key in _BUILT_IN or _mode_type(spec, key))]
        varied = {key: matrix[key] for key in sizes}
        ends = {key: (min(map(int, values)), max(map(int, values))) for key, values in varied.items() if values[1:]}
        return replace(job, work=replace(spec, matrix_dims=ends))

    def applied(self, job: Job, key: str, value: Setting) -> Job:
        spec = model_of(job)
        if key in _ENGINE_SETTINGS:
            field = "name" if key == "engine" else key
            return replace(job, work=replace(spec, engine=replace(spec.engine, **{field: value})))
        if _mode_type(spec, key):
            return replace(job, work=_in_mode(spec, key, value))
        if key == "seed":
            return replace(job, work=replace(spec, seed=value))
        if key == BATCH:
            spec = _with_fixed_batch(spec)
        return replace(job, work=replace(spec, dims={**spec.dims, key: value}))


def _mode_type(spec: ModelSpec, key: str) -> ValueType[Any] | None:
    """Return how a key of `generate` or `scenario` is read. Elsewhere, a length's name may be a dimension's."""
    if key in _LENGTHS:
        return _LENGTHS[key] if spec.generate else None
    if key in _OF_A_SERVER:
        return _OF_A_SERVER[key] if spec.scenario else None
    return None if key in _dimension_names(spec) else _MODES.get(key)


def _in_mode(spec: ModelSpec, key: str, value: Any) -> ModelSpec:
    if key == "generate":
        return replace(spec, generate=(spec.generate or GenerateSpec()) if value else None)
    if key == "scenario":
        return replace(spec, scenario=replace(spec.scenario, kind=value) if spec.scenario else ScenarioSpec(value))
    if spec.scenario and key == "rate":
        return replace(spec, scenario=replace(spec.scenario, rate=value))
    if spec.scenario and key == "latency_bound":
        return replace(spec, scenario=replace(spec.scenario, latency_bound_s=parse_duration(value)))
    assert spec.generate is not None
    return replace(spec, generate=replace(spec.generate, **{key: value}))


def has_dynamic_batch(work: ModelSpec) -> bool:
    return _with_fixed_batch(work) != work


def _with_fixed_batch(work: ModelSpec) -> ModelSpec:
    inputs = dict(work.inputs)
    for name, spec in work.inputs.items():
        if spec.shape and isinstance(spec.shape[0], SizeRange):
            inputs[name] = replace(spec, shape=(BATCH, *spec.shape[1:]))
    return replace(work, inputs=inputs, dynamic_batch=None)


def _dimension_names(work: ModelSpec) -> list[str]:
    return [*work.dims, *(axis for spec in work.inputs.values() for axis in spec.shape or () if isinstance(axis, str))]


def _has_stored_inputs(work: ModelSpec) -> bool:
    return bool(work.inputs_file or work.test_data)


def _check_model_key(work: ModelSpec, key: str, nodes: Sequence[Node], toggles: Toggles) -> None:
    node, dimensions = nodes[0], _dimension_names(work)
    if key in _IGNORED_BY_ENGINE.get(work.engine.name or "", ()):
        raise node.error(f"'{key}' has no effect on the engine {work.engine.name}", "Remove it, or change the engine.")
    if key in _MODEL_SETTINGS and key != BATCH:
        return
    if key not in (BATCH, *dimensions):
        # Only the graph knows its dimensions, so whole numbers under a new name are left for the job to check.
        known = (*_BUILT_IN, *toggles, *dimensions)
        is_typo = difflib.get_close_matches(key.lower(), known, n=1, cutoff=_LIKELY_TYPO)
        if is_typo or key in _KEYS_THAT_CANNOT_VARY or not all(map(_is_size, nodes)):
            hint = suggest(key, (*known, *_MODES, *(_LENGTHS if work.generate else ())), most_listed=30)
            remedy = f"{hint} Declare a dimension under `dims`, or variables to switch under `toggles`."
            raise node.error(f"'{key}' can have no effect on a model", remedy)
    if _has_stored_inputs(work):
        raise node.error(f"'{key}' has no effect on stored inputs", "Remove it, or let dlm make the inputs.")


def _is_size(node: Node) -> bool:
    return bool(re.fullmatch(r"0|[1-9]\d*", node.text or ""))
