"""Decide which engine and provider run a model."""

from __future__ import annotations

from runner.kinds.model.kind import model_of
from runner.specs.job import Job
from runner.specs.model import EngineSpec
from runner.specs.release import Release
from runner.worker.protocol import CPU_PROVIDER

_PROVIDERS = {"amd": "MIGraphXExecutionProvider", "nvidia": "CUDAExecutionProvider", None: CPU_PROVIDER}


def chosen_engine(engine: EngineSpec, model_format: str, release: Release | None = None) -> str:
    """Return the engine that the entry names, else the release's, else the one that the model's settings need."""
    if engine.name:
        return engine.name
    if release and release.engine:
        return release.engine
    if model_format == "tf" or engine.target:
        return "migraphx"
    return "ort"


def engine_name(job: Job) -> str:
    """Return the engine that runs a model's job."""
    spec = model_of(job)
    return chosen_engine(spec.engine, spec.format, job.release)


def provider_of(job: Job) -> str:
    """Return the provider that the entry names, else the usual one for the job's device."""
    return model_of(job).engine.provider or _PROVIDERS[job.vendor]
