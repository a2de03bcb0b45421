"""What a run would do: each job's image, devices and command, with nothing made or started."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.errors import MachineError, SetupError
from runner.executors.registry import executor_class
from runner.kinds.registry import kind_of
from runner.kinds.work import LaunchContext, Nodes
from runner.records import Gpu, Schedule
from runner.releases.runtime import describe_release, planned_image
from runner.scheduling.batches import Batch, batches_of, split_by_gpus
from runner.scheduling.caveats import job_caveats, left_out_warnings
from runner.scheduling.gpu_pool import GpuPool, needs_gpus
from runner.scheduling.launcher import without_cluster
from runner.scheduling.launching import launch_of, on_its_host
from runner.specs.base import Frozen, Variant
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.support import secrets
from runner.support.cache import content_key
from runner.support.progress import printable
from runner.support.units import count_text, duration_text

_MAX_SHOWN_NODES = 4096
_SHOWN_PORT = 29500


class PlannedLaunch(Frozen, frozen=True):
    id: str
    model: str
    release: str
    variant: Variant
    executor: str
    timeout_s: float
    release_from: str
    image: str | None = None
    skipped: str = ""
    devices: str = ""
    gpus: tuple[Gpu, ...] = ()
    command: tuple[str, ...] = ()
    refused: str = ""
    """Why it would get an `error` row without a launch."""
    warnings: tuple[str, ...] = ()


def plan_launches(
    jobs: Sequence[Job], schedule: Schedule, results: Path, *, on_cluster: bool = False
) -> list[PlannedLaunch]:
    """Work out each job's launch, in the order of `jobs`."""
    pool = GpuPool(schedule.gpu_indexes)
    releases: dict[str, tuple[str, Runtime]] = {}
    launches = {}
    for turn, batch in enumerate(_batches(jobs, schedule, pool)):
        for job in batch:
            key = content_key(job.release, job.executor)
            if key not in releases:
                releases[key] = secrets.masked(describe_release(job.release, job.executor)), _planned_runtime(job)
            release_from, runtime = releases[key]
            gpus, devices, skipped = _likely_gpus(pool, job, batch, turn)
            refused, warnings = _fit(pool, job)
            if job.needs_cluster and not (on_cluster or skipped):
                refused = str(without_cluster(job))
            if job.nodes > 1:
                devices = f"on each of {job.nodes} nodes, {devices}"
            command: tuple[str, ...] = ()
            if not skipped and not refused:
                folder = results.absolute() / "RUN" / "jobs" / job.id / "1-1"
                try:
                    command = _command(job, LaunchContext(folder, runtime, gpus, job.container.cpus))
                except SetupError as error:
                    refused = secrets.masked(str(error))
            launches[job.id] = PlannedLaunch(
                id=job.id,
                model=job.model,
                release=job.release.name,
                variant=job.variant,
                executor=job.executor,
                timeout_s=job.timeout_s,
                release_from=release_from,
                image=runtime.image,
                skipped=skipped,
                devices=devices,
                gpus=gpus,
                command=command,
                refused=refused,
                warnings=tuple(map(secrets.masked, warnings)),
            )
    return [launches[job.id] for job in jobs]


def dry_run_lines(jobs: Sequence[Job], launches: Sequence[PlannedLaunch]) -> Iterator[str]:
    """Describe the planned launches as text."""
    releases = [(launch.release, launch.release_from) for launch in launches if not launch.refused]
    for release, release_from in dict.fromkeys(releases):
        yield printable(f"release {release}: {release_from}")
    warnings = [warning for launch in launches for warning in launch.warnings]
    for warning in dict.fromkeys(warnings):
        yield printable(f"warning: {warning}")
    for job, launch in zip(jobs, launches, strict=True):
        yield printable(f"\n{job.title}")
        if launch.skipped:
            yield printable(f"  skipped: {launch.skipped}")
        elif launch.refused:
            yield printable(f"  error: {launch.refused}")
        else:
            yield f"  devices: {launch.devices}"
            yield f"  timeout: {duration_text(launch.timeout_s) if launch.timeout_s else 'none'}"
            yield printable(f"  command: {shlex.join(launch.command)}")
    yield f"\n{count_text(len(jobs), 'job')} planned; nothing was run."


def _planned_runtime(job: Job) -> Runtime:
    release = job.release
    if job.in_container:
        return Runtime(job.executor, env=release.env, image=planned_image(release))
    if release.python:
        python = release.python
    elif release.pip:
        python = f"<{release.name}>/bin/python"
    else:
        python = sys.executable
    return Runtime(job.executor, python=(python,), env=release.env)


def _batches(jobs: Sequence[Job], schedule: Schedule, pool: GpuPool) -> Iterator[Batch]:
    for batch in batches_of(jobs, schedule):
        yield from ((job,) for job in batch if not _can_run(pool, job))
        yield from split_by_gpus(tuple(job for job in batch if _can_run(pool, job)), pool)


def _can_run(pool: GpuPool, job: Job) -> bool:
    try:
        return not (pool.reason_to_skip(job) or pool.shortage(job))
    except MachineError:  # a dry run needs no GPU
        return False


def _fit(pool: GpuPool, job: Job) -> tuple[str, list[str]]:
    """Return why the GPUs here do not suit the job, if they do not, and the warnings that a run would give."""
    try:
        if pool.reason_to_skip(job):
            return "", []
        if misfit := pool.misfit(job):
            return secrets.masked(str(misfit)), []
        return "", [*left_out_warnings([job], pool), *map(str, job_caveats(job, pool))]
    except MachineError:  # `_likely_gpus` says so
        return "", []


def _likely_gpus(pool: GpuPool, job: Job, batch: Batch, turn: int) -> tuple[tuple[Gpu, ...], str, str]:
    """Return the GPUs that the job would get on an idle machine, their description, and any reason to skip it."""
    if job.skip_reason or not needs_gpus(job):
        return (), "the CPU", job.skip_reason
    try:
        usable, count = pool.shared_by(batch), pool.count_for(job)
    except MachineError as error:
        wanted = "all GPUs" if job.gpus == "all" else count_text(job.gpus, "GPU")
        return (), f"{wanted}, but {error.cause}", ""
    if problem := pool.shortage(job):
        return (), f"none: {problem}", pool.reason_to_skip(job)
    gpus = tuple(usable[(turn * count + offset) % len(usable)] for offset in range(count))
    return gpus, ", ".join(f"GPU {gpu.index} ({gpu.arch} at {gpu.pci})" for gpu in gpus), pool.reason_to_skip(job)


def _command(job: Job, context: LaunchContext) -> tuple[str, ...]:
    if job.starts_own_tasks:
        job, context.runtime = on_its_host(job, context.runtime.image)
    elif job.nodes > 1:
        addresses = tuple(f"<node {rank}>" for rank in range(min(job.nodes, _MAX_SHOWN_NODES)))
        context.nodes = Nodes(addresses, rank=0, port=_SHOWN_PORT)
    launch = launch_of(job, kind_of(job).preview(job, context), context, dry_run=True)
    words = executor_class(job.executor).command_line(launch)
    return tuple(map(secrets.masked, words))
