"""How a suite describes a model."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from runner.kinds.model.entries import model_spec
from runner.kinds.model.keys import MODEL_KEYS
from runner.kinds.model.kind import model_of
from runner.kinds.model.settings import ModelMatrix
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.suite.contents import Surroundings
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


RULES = ModelRules()
