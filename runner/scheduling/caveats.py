"""Mismatches between a job and this machine that do not keep the job from running.

A caveat is shown before anything is pulled, and again on the job's row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.executors.engine import FIRST_PODMAN_WITH_CDI_REQUESTS, EngineTraits
from runner.executors.launch import Limit
from runner.executors.registry import executor_class
from runner.machine.device_files import needs_a_further_group
from runner.machine.drivers import amdgpu_driver, version_text
from runner.machine.gpus import device_nodes
from runner.records import Gpu
from runner.scheduling.gpu_choice import gpus_text
from runner.scheduling.gpu_pool import GpuPool, needs_gpus
from runner.scheduling.launching import gpu_access_of
from runner.specs.job import Job
from runner.specs.release import Release

_DROPPED_LIMITS: dict[Limit, str] = {
    "cpus": "the engine cannot pin a container to cores, so the job ran on all of them",
    "memory": "the engine cannot limit a container's memory, so the entry's `memory` did not apply",
}


@dataclass(frozen=True)
class Caveat:
    cause: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause


def job_caveats(job: Job, pool: GpuPool, engine: EngineTraits | None = None) -> list[Caveat]:
    """List the caveats of a job that can run here. Those of the container engine need `engine`."""
    caveats = []
    if job.in_container and (paths := gpu_access_of(job.container)):
        cause = f"not passed to the container, since a job sees only the GPUs that it has leased: {', '.join(paths)}"
        caveats.append(Caveat(cause, "Ask for GPUs with the entry's `gpus`, and --device gpu if the release has none."))
    if not needs_gpus(job):
        return caveats
    if assumption := pool.assumption_for(job):
        caveats.append(Caveat(assumption, "If that is wrong, the job is on somebody else's GPU."))
    if job.vendor == "amd":
        caveats += driver_caveats(job.release)
    if engine:
        caveats += engine_caveats(engine, pool.usable_by(job))
    return caveats


def launch_notes(job: Job, gpus: Sequence[Gpu]) -> list[str]:
    """List what the job's row should say about how it was launched."""
    notes = [f"GPU {gpu.index} is integrated graphics" for gpu in gpus if gpu.integrated]
    notes += executor_class(job.executor).notes(job.container)
    if job.wrapper:
        notes.append(f"ran under {_program_of(job.wrapper)}, so its timings are left out of comparisons")
    return notes


def _program_of(command: Sequence[str]) -> str:
    runs_script = len(command) > 1 and command[1].endswith((".sh", ".py"))
    return Path(command[1] if runs_script else command[0]).name


def dropped_limit_warnings(limits: Sequence[Limit]) -> list[str]:
    return [_DROPPED_LIMITS[limit] for limit in limits]


def left_out_warnings(jobs: Sequence[Job], pool: GpuPool) -> list[str]:
    """Warn of the GPUs that a release cannot use. An idle integrated one is mentioned only if a job gets no GPU."""
    warnings = []
    for job in jobs:
        choice = pool.choice_for(job)
        if choice.usable and choice.unfit:
            warnings.append(f"{choice.cause}. Its jobs run on {gpus_text(choice.usable)}.")
        elif choice.left_out and not choice.usable:
            warnings.append(str(choice.error))
    return list(dict.fromkeys(warnings))


def driver_caveats(release: Release) -> list[Caveat]:
    driver = amdgpu_driver()
    if driver.oldest_rocm and driver.is_too_new_for(release.rocm):
        limit = f"ROCm {version_text(driver.oldest_rocm)} or later"
    elif driver.newest_rocm and driver.is_too_old_for(release.rocm):
        limit = f"ROCm {version_text(driver.newest_rocm)} or earlier"
    else:
        return []
    cause = f"AMD supports the driver amdgpu {driver.version} with {limit}, and {release.name} has ROCm {release.rocm}"
    return [Caveat(cause, "If jobs crash or find no GPU, choose a nearer release or driver.")]


def engine_caveats(engine: EngineTraits, gpus: Sequence[Gpu]) -> list[Caveat]:
    caveats = []
    if engine.is_rootless and (closed := [path for path, _ in device_nodes(gpus) if needs_a_further_group(path)]):
        cause = f"the engine is rootless, so a container lacks the group that may open {closed[0]}"
        remedy = "Allow it to yourself: `sudo setfacl -m u:$USER:rw /dev/kfd /dev/dri/renderD*`."
        caveats.append(Caveat(cause, remedy))
    if engine.ignores_gpu_requests and any(gpu.vendor == "nvidia" for gpu in gpus):
        cause = f"Podman {version_text(engine.podman_version)} ignores the request for an NVIDIA GPU"
        remedy = f"Use Docker or Podman {version_text(FIRST_PODMAN_WITH_CDI_REQUESTS)}, or install NVIDIA's OCI hook."
        caveats.append(Caveat(cause, remedy))
    return caveats
