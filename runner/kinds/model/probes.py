"""Variations of a model job, with which `dlm doctor --hardware` probes a GPU."""

from __future__ import annotations

from msgspec.structs import replace

from runner.kinds.model.kind import model_of
from runner.specs.job import Job
from runner.specs.model import TimingSpec

_SUSTAINED_S = 3.0
_ENDLESS_WARMUP = 10**12


def recompiling(job: Job) -> Job:
    """The job, loading no saved program, which would leave the compiler untested."""
    return replace(job, work=replace(model_of(job), recompile=True))


def with_engine(job: Job, name: str) -> Job:
    model = model_of(job)
    return replace(job, work=replace(model, engine=replace(model.engine, name=name)))


def without_offload_copy(job: Job) -> Job:
    model = model_of(job)
    return replace(job, work=replace(model, engine=replace(model.engine, offload_copy=False)))


def sustained(job: Job) -> Job:
    """The job, timed for long enough that the GPU's sensors show it."""
    return replace(job, work=replace(model_of(job), timing=TimingSpec(duration_s=_SUSTAINED_S)))


def endless(job: Job) -> Job:
    """The job, warming up until its timeout ends it."""
    return replace(job, work=replace(model_of(job), timing=TimingSpec(warmup=_ENDLESS_WARMUP)))
