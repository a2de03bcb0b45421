"""How a suite describes a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from runner.kinds.model.entries import model_spec
from runner.kinds.model.keys import MODEL_KEYS
from runner.kinds.model.kind import model_of
from runner.kinds.model.mode_settings import OF_A_SERVER, with_setting
from runner.kinds.model.settings import ModelMatrix
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.specs.request import Selection
from runner.suite.contents import Entry, Surroundings
from runner.suite.rules import SuiteRules
from runner.suite.value_types import Values


class ModelRules(SuiteRules):
    keys = MODEL_KEYS
    markers = ("onnx", "tf")
    exclusive_keys = (("batch", "dynamic_batch"), ("inputs_file", "test_data"), ("golden", "reference_model"))
    release_keys = ("engine", "target")
    matrix = ModelMatrix()

    def make_spec(self, values: Values, around: Surroundings) -> ModelSpec:
        return model_spec(values, around.sources, around.data_names)

    def label(self, job: Job) -> str:
        return model_of(job).format

    def offered_source(self, values: Values) -> Values | None:
        source: Values = values["tf" if "tf" in values else "onnx"]
        return source

    def data_name(self, job: Job) -> str | None:
        task = model_of(job).task
        return task.dataset if task else None

    def with_seed_and_data(self, job: Job, seed: int | None, data: Mapping[str, str]) -> Job:
        spec = model_of(job)
        if seed is not None:
            spec = replace(spec, seed=seed)
        if spec.task and spec.task.dataset and spec.task.dataset in data:
            spec = replace(spec, task=replace(spec.task, data=data[spec.task.dataset]))
        return replace(job, work=spec)

    def in_modes(self, entry: Entry, selection: Selection) -> Entry:
        spec, matrix = model_of(entry.job), dict(entry.matrix)
        # As a point of the matrix, a mode keeps these results apart from those of the entry's usual runs.
        if selection.generate and (not spec.generate or "generate" in matrix):
            spec, matrix["generate"] = with_setting(spec, "generate", True), (True,)
        is_own_scenario = spec.scenario and spec.scenario.kind == selection.scenario and "scenario" not in matrix
        if selection.scenario and not is_own_scenario:
            if selection.scenario != "server" and (spec.scenario or "scenario" in matrix):
                matrix = {key: values for key, values in matrix.items() if key not in OF_A_SERVER or key in spec.dims}
            spec, matrix["scenario"] = with_setting(spec, "scenario", selection.scenario), (selection.scenario,)
        spec = replace(spec, profile=spec.profile or selection.profile, recompile=spec.recompile or selection.recompile)
        return dataclasses.replace(entry, job=replace(entry.job, work=spec), matrix=matrix)


RULES = ModelRules()
