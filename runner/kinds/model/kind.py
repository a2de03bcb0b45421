"""A model file. Its work is imported late, so that a run of scripts never pays for numpy."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from runner.kinds.interface import Kind
from runner.kinds.work import Command, LaunchContext, Work
from runner.records import Metric, Verdict
from runner.specs.base import setting_text
from runner.specs.job import Job
from runner.specs.load import ALL_METRICS, METRICS
from runner.specs.model import ModelSpec
from runner.specs.release import Runtime
from runner.specs.sources import PathSource, Source
from runner.support.cache import is_known

# A call from Python into an engine takes some microseconds by itself.
_MIN_LATENCY_DIFFERENCE_MS = 0.002
_ONE_OFF_TIMES = ("load_time", "compile_time", "first_run")
_MIN_ONE_OFF_DIFFERENCE_MS = 10.0
_TAILS_UNDER_LOAD = tuple(name for name in ALL_METRICS if name != METRICS["offline"])


class ModelKind(Kind):
    default_network = "none"
    unsteady_metrics = (*_ONE_OFF_TIMES, "latency_p99", "time_per_token_p99", *_TAILS_UNDER_LOAD)
    descriptive_metrics = (
        "max_diff",
        "rms_error",
        "cosine",
        "top1_agreement",
        "cpu_share",
        "kl_divergence",
        "kl_divergence_max",
    )

    def prepare(self, job: Job, runtime: Runtime) -> Work:
        from runner.support.cached_child import start_server

        source = model_of(job).source
        if isinstance(source, PathSource) and not is_known(Path(source.path)):
            start_server()  # a new model needs a reference
        if generate := model_of(job).generate:
            from runner.kinds.model.generation.work import prepare

            return prepare(job, runtime, generate)
        from runner.kinds.model import work
        from runner.kinds.model.opinions import ask_ahead

        prepared = work.prepare(job, runtime)
        ask_ahead(job, prepared.opinions())
        return prepared

    def preview(self, job: Job, context: LaunchContext) -> Command:
        from runner.kinds.model import work

        return work.preview(job, context)

    def fetch(self, job: Job) -> None:
        from runner.kinds.model import work

        work.fetch(job)

    def sources(self, job: Job) -> list[Source]:
        spec = model_of(job)
        sources: list[Source | None] = [*model_sources(spec)]
        if spec.task and spec.task.data:
            sources += [spec.task.tokenizer, spec.task.labels_file, spec.task.baseline]
        return [source for source in sources if source]

    def min_difference(self, name: str, metrics: Mapping[str, Metric]) -> float:
        base, at, size = name.partition("@")
        if base.startswith(("latency_", "ttft", "time_per_token")):
            return _MIN_LATENCY_DIFFERENCE_MS
        mean = metrics.get(f"latency_mean{at}{size}")
        if base == "throughput" and mean and mean.value > 0:
            # What it gains when its latency falls by that much. Rounded up, it is the same from night to night.
            gain = metrics[name].value * _MIN_LATENCY_DIFFERENCE_MS / mean.value
            return math.ldexp(1, math.frexp(gain)[1]) if 0 < gain < 1e300 else 0.0
        return _MIN_ONE_OFF_DIFFERENCE_MS if base in _ONE_OFF_TIMES else 0.0

    def account_for(self, metric: str, slowdown: float, before: Sequence[Verdict], after: Sequence[Verdict]) -> str:
        from runner.kinds.model.profile_changes import account_for

        return account_for(metric, slowdown, before, after)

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


def model_sources(spec: ModelSpec) -> list[Source]:
    """List the files that running a model needs, apart from its task's."""
    sources = [spec.source, spec.reference_model, spec.engine.calibration_table, *spec.custom_ops]
    if spec.generate:
        sources += [spec.generate.with_past, spec.generate.tokenizer]
    return [source for source in sources if source]


KIND = ModelKind()
