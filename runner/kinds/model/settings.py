"""What the keys of a matrix and of `--set` mean for a model: a setting of the engine, the seed, or a dimension."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from runner.errors import suggest
from runner.kinds.model.keys import AXIS_SIZE, MODEL_KEYS
from runner.kinds.model.kind import model_of
from runner.kinds.model.mode_settings import LENGTHS, MODES, OF_A_SERVER, mode_type, with_modes_of, with_setting
from runner.specs.base import Setting
from runner.specs.job import Job, Toggles
from runner.specs.model import ModelSpec, SizeRange
from runner.suite.common_keys import COMMON_KEYS
from runner.suite.document import Node
from runner.suite.matrix_rules import MatrixRules
from runner.suite.settings import FAST_MATH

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
_KEYS_THAT_CANNOT_VARY = {key.name for key in (*COMMON_KEYS, *MODEL_KEYS)} - {*_BUILT_IN, *MODES}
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
        if key not in MODES and mode_type(spec, key, _dimension_names(spec)):
            return key in LENGTHS or bool(spec.scenario and spec.scenario.kind == "server")
        if key in (BATCH, *_dimension_names(spec)):
            return not _has_stored_inputs(spec)
        return key in _BUILT_IN or (key == "scenario" and spec.scenario is not None)

    def fixed_keys(self, job: Job) -> Mapping[str, str]:
        return {BATCH: "the entry's dynamic batch"} if has_dynamic_batch(model_of(job)) else {}

    def read(
        self, job: Job, key: str, nodes: Sequence[Node], toggles: Toggles, like: Sequence[Setting]
    ) -> Sequence[Setting]:
        spec = model_of(job)
        shape = mode_type(spec, key, _dimension_names(spec))
        if not shape and key in OF_A_SERVER and not all(map(_is_size, nodes)):  # the matrix may turn the server on
            shape = OF_A_SERVER[key]
        if shape:
            return [shape.read(node) for node in nodes]
        _check_model_key(spec, key, nodes, toggles)
        return [_MODEL_SETTINGS.get(key, AXIS_SIZE).read(node) for node in nodes]

    def within(self, job: Job, matrix: Mapping[str, Sequence[Setting]]) -> Job:
        dimensions = _dimension_names(model_of(job))
        spec = with_modes_of(model_of(job), job.model, matrix, dimensions)
        sizes = [key for key in matrix if key == BATCH or not (key in _BUILT_IN or mode_type(spec, key, dimensions))]
        varied = {key: matrix[key] for key in sizes}
        ends = {key: (min(map(int, values)), max(map(int, values))) for key, values in varied.items() if values[1:]}
        return replace(job, work=replace(spec, matrix_dims=ends))

    def applied(self, job: Job, key: str, value: Setting) -> Job:
        spec = model_of(job)
        if key in _ENGINE_SETTINGS:
            field = "name" if key == "engine" else key
            return replace(job, work=replace(spec, engine=replace(spec.engine, **{field: value})))
        if mode_type(spec, key, _dimension_names(spec)):
            return replace(job, work=with_setting(spec, key, value))
        if key == "seed":
            return replace(job, work=replace(spec, seed=value))
        if key == BATCH:
            spec = _with_fixed_batch(spec)
        return replace(job, work=replace(spec, dims={**spec.dims, key: value}))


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
            hint = suggest(key, (*known, *MODES, *(LENGTHS if work.generate else ())), most_listed=30)
            remedy = f"{hint} Declare a dimension under `dims`, or variables to switch under `toggles`."
            raise node.error(f"'{key}' can have no effect on a model", remedy)
    if _has_stored_inputs(work):
        raise node.error(f"'{key}' has no effect on stored inputs", "Remove it, or let dlm make the inputs.")


def _is_size(node: Node) -> bool:
    return bool(re.fullmatch(r"0|[1-9]\d*", node.text or ""))
