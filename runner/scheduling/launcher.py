"""Carry out one launch of a job: prepare it, lease its GPUs, execute it and judge it."""

from __future__ import annotations

import errno
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runner.errors import DlmError, Interrupted, MachineError, SetupError, UsageError
from runner.executors.labels import OwnedContainer
from runner.executors.launch import Launch, Limit
from runner.executors.local import run_locally, unapplied_options
from runner.executors.logs import Log, log_limit_bytes
from runner.kinds.registry import kind_of
from runner.kinds.work import JobLaunch, KnowsItsTiming, LaunchContext, Work
from runner.machine.gpus import check_access
from runner.machine.host import describe_host
from runner.machine.sensors import Sampler
from runner.records import Attempt, Gpu, Schedule, Status, Verdict
from runner.releases.runtime import check_executor, prepare_release
from runner.results.store import LOG, timestamp
from runner.scheduling import verdicts
from runner.scheduling.caveats import Caveat, job_caveats, left_out_warnings
from runner.scheduling.gpu_pool import GpuPool, needs_gpus
from runner.scheduling.launching import launch_of
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.support import progress, secrets, stopping
from runner.support.cache import cache_in_use, content_key
from runner.support.processes import Ending, on_cores

if TYPE_CHECKING:
    from runner.executors.containers import Containers

_FOLDER_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
_DROPPED_LIMITS: dict[Limit, str] = {
    "cpus": "the engine cannot pin a container to cores, so the job ran on all of them",
    "memory": "the engine cannot limit a container's memory, so the entry's `memory` did not apply",
}


class EngineUnavailable(MachineError):
    """No container engine answers, or the user may not use it."""


@dataclass(frozen=True)
class PreparedJob:
    runtime: Runtime
    work: Work


@dataclass(frozen=True)
class Allocation:
    """The part of the machine that a job has to itself."""

    gpus: tuple[Gpu, ...] = ()
    lease_fds: tuple[int, ...] = ()
    cores: tuple[int, ...] = ()
    spare_cores: tuple[int, ...] = ()
    """Where dlm does its own work while other jobs are being timed."""


@dataclass(frozen=True)
class Refusal:
    """Why a job is not launched."""

    verdict: Verdict
    log: str = ""


class Launcher:
    """This machine, set up to launch jobs. `launch` may be called from several threads."""

    def __init__(
        self,
        schedule: Schedule,
        *,
        run_id: str = "",
        live_output: bool = False,
        keep_alive: bool = False,
        registry: str | None = None,
    ) -> None:
        self.schedule = schedule
        self.pool = GpuPool(schedule.gpu_indexes)
        self.host = describe_host()
        self.keep_alive = keep_alive
        self._run_id = run_id
        self._live_output = live_output
        self._registry = registry
        self._runtimes: dict[str, Runtime | SetupError] = {}
        self._containers: Containers | MachineError | None = None
        self._connecting = threading.Lock()
        self._stack = ExitStack()

    def __enter__(self) -> Launcher:
        self._stack.enter_context(cache_in_use())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse a request that this machine cannot run, before anything is pulled or built."""
        check_usage(jobs)
        runnable = [job for job in jobs if not self.pool.reason_to_skip(job)]
        if runnable and all(map(self.pool.shortage, runnable)):
            if misfit := self.pool.misfit(runnable[0]):
                raise MachineError(misfit.cause, misfit.remedy)
            cause = f"{runnable[0].title} cannot run: {self.pool.shortage(runnable[0])}"
            raise MachineError(cause, "Allow more with --gpus, use --device cpu, or see the plan with --dry-run.")
        fitting = [job for job in runnable if not self.pool.shortage(job)]
        for executor, gpus in {(job.executor, tuple(self.pool.usable_by(job))) for job in fitting}:
            check_access(gpus, executor)
        if any(job.executor == "docker" for job in fitting):
            self._engine()
        caveats = [str(caveat) for job in fitting for caveat in self._caveats(job)]
        for warning in dict.fromkeys([*left_out_warnings(runnable, self.pool), *caveats]):
            progress.warn(warning)

    def prepare(self, job: Job) -> PreparedJob | Refusal:
        """Make the job's release, files and reference. None of that counts against its timeout."""
        phase = "release"
        try:
            if reason := self.pool.reason_to_skip(job):
                return Refusal(Verdict(Status.SKIPPED, reason))
            if misfit := self.pool.misfit(job):
                raise misfit
            if shortage := self.pool.shortage(job):
                raise SetupError(shortage, "Run it on a larger machine, or lower its `gpus`.")
            runtime = self.runtime(job)
            phase = "prepare"
            return PreparedJob(runtime, kind_of(job).prepare(job, runtime))
        except Interrupted:
            raise
        except Exception as error:
            return refusal_for(error, phase)

    def runtime(self, job: Job) -> Runtime:
        """The job's release, made once however many jobs use it."""
        key = content_key(job.release, job.executor)
        if key not in self._runtimes:
            try:
                self._runtimes[key] = prepare_release(
                    job.release, job.executor, timeout_s=self.schedule.build_timeout_s, registry=self._registry
                )
            except SetupError as error:
                self._runtimes[key] = error
        if isinstance(runtime := self._runtimes[key], SetupError):
            raise runtime
        return runtime

    @contextmanager
    def allocate(
        self,
        job: Job,
        *,
        same_as: Sequence[Gpu] = (),
        is_ours: Callable[[], bool] = lambda: False,
        shared_with: Sequence[Job] = (),
    ) -> Iterator[Allocation]:
        if not needs_gpus(job):
            yield Allocation()
            return
        lease = self.pool.lease(job, self._gpu_holders, same_as=same_as, is_ours=is_ours, shared_with=shared_with)
        try:
            yield Allocation(tuple(lease.gpus), tuple(lease.fds))
        finally:
            lease.release()

    def launch(self, job: Job, ready: PreparedJob, allocation: Allocation, folder: Path) -> Attempt:
        """Raises `OSError` when the folder cannot be written, and `MachineError` when the engine is gone for good."""
        runtime, started, began = ready.runtime, timestamp(), time.monotonic()
        context = LaunchContext(
            folder, runtime, allocation.gpus[: self.pool.count_for(job)], job.container.cpus or allocation.cores
        )
        context.out.mkdir(parents=True)
        argv: tuple[str, ...] = ()
        ending = None
        dropped: list[Limit] = []
        try:
            job_launch = ready.work.begin(context)
            launch = launch_of(job, job_launch.command, context, lease_fds=allocation.lease_fds)
            argv = launch.argv
            is_timing = job_launch.is_timing if isinstance(job_launch, KnowsItsTiming) else lambda: True
            with Sampler(context.gpus, is_timing=is_timing) as sampler:
                ending = self._execute(job, launch, job_launch, folder / LOG, dropped.append)
            with on_cores(allocation.spare_cores), context.tidying:
                verdict = verdicts.with_death(job, job_launch.judge(ending), ending)
            verdict = replace(
                verdict,
                metrics={**verdict.metrics, **{k: v for k, v in sampler.metrics.items() if k not in verdict.metrics}},
                notes=(*verdict.notes, *_launch_notes(job, context), *(one.cause for one in self._caveats(job))),
                warnings=(*verdict.warnings, *sampler.warnings, *(_DROPPED_LIMITS[limit] for limit in dropped)),
            )
            verdict = verdicts.with_limits(job, verdicts.with_missing_wrapper(job, verdict, ending, folder / LOG))
        except (Interrupted, MachineError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _FOLDER_IS_FULL:
                raise
            context.tidying.close()
            verdict = _logged(refusal_for(error, "run" if argv else "start"), folder)
        return Attempt(
            job=job.id,
            verdict=verdicts.fit_to_store(verdict),
            started=started,
            seconds=round(ending.seconds if ending else time.monotonic() - began, 3),
            exit_code=ending.exit_code if ending else None,
            gpus=context.gpus,
            cores=() if "cpus" in dropped else context.cores,
            host=self.host,
            image=runtime.image,
            image_digest=runtime.image_digest or runtime.image_id,
            packages=runtime.packages,
            build_seconds=runtime.build_seconds,
            command=tuple(progress.printable(secrets.masked(word)) for word in argv),
            log=LOG,
        )

    def refuse(self, job: Job, refusal: Refusal, folder: Path) -> Attempt:
        """The record of a job that was not launched."""
        verdict = _logged(refusal, folder) if refusal.verdict.status.is_red else refusal.verdict
        log = LOG if (folder / LOG).exists() else ""
        return Attempt(job.id, verdicts.fit_to_store(verdict), started=timestamp(), host=self.host, log=log)

    def run_once(self, job: Job, folder: Path) -> Attempt:
        """One launch outside any run, in a new folder that the attempt's `log` is relative to."""
        folder = folder.absolute()
        folder.mkdir(parents=True, exist_ok=True)
        ready = self.prepare(job)
        if isinstance(ready, Refusal):
            return self.refuse(job, ready, folder)
        with self.allocate(job) as allocation:
            return self.launch(job, ready, allocation, folder)

    def _caveats(self, job: Job) -> list[Caveat]:
        return job_caveats(job, self.pool, self._engine().traits if job.executor == "docker" else None)

    def _execute(
        self, job: Job, launch: Launch, job_launch: JobLaunch, log_path: Path, on_dropped: Callable[[Limit], None]
    ) -> Ending:
        def on_lines(lines: bytes) -> None:
            job_launch.read(lines)
            if self._live_output:
                text = lines.decode(errors="replace").splitlines()
                progress.say("\n".join(f"{job.model} | {line}" for line in text))

        engine = self._engine() if job.executor == "docker" else None
        with Log(log_path, on_lines) as log:
            return engine.run(launch, log.write, on_dropped) if engine else run_locally(launch, log.write)

    def _engine(self) -> Containers:
        from runner.executors.containers import Containers

        with self._connecting:
            if self._containers is None:
                try:
                    with stopping.deferred():
                        containers = Containers(self._run_id, keep_alive=self.keep_alive)
                        self._containers = self._stack.enter_context(containers)
                except MachineError as error:
                    self._containers = EngineUnavailable(error.cause, error.remedy)
            if isinstance(self._containers, MachineError):
                raise self._containers
            return self._containers

    def _gpu_holders(self) -> Mapping[str, OwnedContainer]:
        try:
            engine = self._engine()
        except MachineError:  # no engine, so no container
            return {}
        return engine.gpu_holders()


def check_usage(jobs: Sequence[Job]) -> None:
    """Refuse a request that no machine could run."""
    log_limit_bytes()
    jobs = [job for job in jobs if not job.skip_reason]
    for job in jobs:
        check_executor(job.release, job.executor)
    for name in {name for job in jobs for name in (*job.secrets, *job.release.secret_args)}:
        try:
            secrets.value_of(name)
        except SetupError as error:
            raise UsageError(error.cause, error.remedy) from error


def refusal_for(error: Exception, phase: str) -> Refusal:
    """No fault, not even one of dlm's own, may cost a job its row."""
    if isinstance(error, DlmError):
        failure = error if isinstance(error, SetupError) else SetupError(error.cause, error.remedy)
        return Refusal(verdicts.setup_verdict(failure, phase), failure.log)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, OSError):
        return Refusal(Verdict(Status.ERROR, str(error), phase), trace)
    reason = f"dlm itself went wrong ({type(error).__name__}: {error}). Please report this, with the log."
    return Refusal(Verdict(Status.ERROR, reason, phase), trace)


def _logged(refusal: Refusal, folder: Path) -> Verdict:
    text = secrets.masked(f"{refusal.log.rstrip()}\ndlm: {refusal.verdict.reason}\n".lstrip())
    with (folder / LOG).open("ab") as log:
        log.write(text.encode(errors="replace"))
    return refusal.verdict


def _launch_notes(job: Job, context: LaunchContext) -> list[str]:
    notes = [f"GPU {gpu.index} is integrated graphics" for gpu in context.gpus if gpu.integrated]
    if job.executor == "local" and (unapplied := unapplied_options(job.container)):
        notes.append(f"not applied without a container: {', '.join(unapplied)}")
    if job.wrapper:
        notes.append(f"ran under {Path(job.wrapper[0]).name}, so its timings are left out of comparisons")
    return notes
