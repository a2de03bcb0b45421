"""A model file. Its work is imported late, so that a run of scripts never pays for numpy."""

from __future__ import annotations

import shlex

import msgspec

from runner.kinds.interface import Kind
from runner.kinds.work import Command, LaunchContext, Work
from runner.specs.base import setting_text
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.specs.release import Runtime
from runner.specs.sources import Source


class ModelKind(Kind):
    default_network = "none"
    unsteady_metrics = ("load_time", "compile_time", "first_run", "latency_p99")

    def prepare(self, job: Job, runtime: Runtime) -> Work:
        from runner.kinds.model import work

        return work.prepare(job, runtime)

    def preview(self, job: Job, context: LaunchContext) -> Command:
        from runner.kinds.model import work

        return work.preview(job, context)

    def fetch(self, job: Job) -> None:
        from runner.kinds.model import work

        work.fetch(job)

    def sources(self, job: Job) -> list[Source]:
        spec = model_of(job)
        sources = [spec.source, spec.reference_model, spec.engine.calibration_table, *spec.custom_ops]
        if spec.task and spec.task.data:
            sources += [spec.task.tokenizer, spec.task.labels_file, spec.task.baseline]
        return [source for source in sources if source]

    def compared_settings(self, job: Job) -> dict[str, str]:
        settings = {}
        for name, value in msgspec.structs.asdict(model_of(job).engine).items():
            if isinstance(value, dict):
                settings.update({f"{name}.{key}": text for key, text in value.items()})
            elif isinstance(value, tuple):
                settings[name] = shlex.join(value)
            elif isinstance(value, bool | int | float | str):
                settings["engine" if name == "name" else name] = setting_text(value)
        return settings


def model_of(job: Job) -> ModelSpec:
    assert isinstance(job.work, ModelSpec)
    return job.work


KIND = ModelKind()
