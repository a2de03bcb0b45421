"""Carry out one launch of a job: prepare it, lease its GPUs, execute it and judge it."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from runner.errors import Interrupted, MachineError, SetupError, UsageError
from runner.executors.launch import Launch, Limit
from runner.executors.logs import Log, log_limit_bytes
from runner.executors.pool import ExecutorPool
from runner.executors.registry import executor_class
from runner.kinds.registry import kind_of
from runner.kinds.work import GoesOn, JobLaunch, KnowsItsTiming, LaunchContext, Nodes, Work
from runner.machine.gpus import check_access
from runner.machine.host import describe_host
from runner.machine.sensors import Sampler
from runner.records import Attempt, Gpu, Phase, Schedule, Status, Verdict
from runner.releases.runtime import check_executor, prepare_release
from runner.results.store import LOG, timestamp
from runner.scheduling import verdicts
from runner.scheduling.caveats import Caveat, dropped_limit_warnings, job_caveats, launch_notes, left_out_warnings
from runner.scheduling.gpu_pool import GpuPool, needs_gpus
from runner.scheduling.host_network import OWN_NETWORK, on_a_free_network
from runner.scheduling.launching import launch_of
from runner.scheduling.refusals import Refusal, log_refusal, refusal_for
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.support import capacity, forking, progress, secrets
from runner.support.cache import cache_in_use, content_key
from runner.support.outlet import mask_files
from runner.support.processes import Ending, on_cores
from runner.support.secret_references import revealed

_FOLDER_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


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
    nodes: Nodes | None = None
    """Given on each node of a job that has several."""
    while_judging: Callable[[], AbstractContextManager[None]] = nullcontext
    """Entered once the job's processes have ended, when its GPUs may go to the next."""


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
        in_allocation: bool = False,
    ) -> None:
        self.schedule = schedule
        self.pool = GpuPool(schedule.gpu_indexes)
        self.host = describe_host()
        self.keep_alive = keep_alive
        self._live_output = live_output
        self._registry = registry
        self._in_allocation = in_allocation
        self._runtimes: dict[str, Runtime | SetupError] = {}
        self._executors = ExecutorPool(run_id, keep_alive=keep_alive)
        self._stack = ExitStack()

    def __enter__(self) -> Launcher:
        self._stack.enter_context(cache_in_use())
        self._stack.enter_context(forking.servers_allowed())
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self._executors.close()

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse a request that this machine cannot run, before anything is pulled or built."""
        check_usage(jobs)
        runnable = [job for job in jobs if not self._lacks_nodes(job) and not self.pool.reason_to_skip(job)]
        if runnable and all(map(self.pool.shortage, runnable)):
            if misfit := self.pool.misfit(runnable[0]):
                raise MachineError(misfit.cause, misfit.remedy)
            cause = f"{runnable[0].title} cannot run: {self.pool.shortage(runnable[0])}"
            raise MachineError(cause, "Allow more with --gpus, use --device cpu, or see the plan with --dry-run.")
        fitting = [job for job in runnable if not self.pool.shortage(job)]
        for executor, gpus in {(job.executor, tuple(self.pool.usable_by(job))) for job in fitting}:
            check_access(gpus, executor)
        for executor in dict.fromkeys(job.executor for job in fitting):
            self._executors.get(executor)
        caveats = [str(caveat) for job in fitting for caveat in self._caveats(job)]
        for warning in dict.fromkeys([*left_out_warnings(runnable, self.pool), *caveats]):
            progress.warn(warning)

    def prepare(self, job: Job) -> PreparedJob | Refusal:
        """Make the job's release, files and reference. None of that counts against its timeout."""
        if refusal := self.prepare_release(job):
            return refusal
        try:
            runtime = self.runtime(job)
            return PreparedJob(runtime, kind_of(job).prepare(job, runtime))
        except Interrupted:
            raise
        except Exception as error:
            return refusal_for(error, Phase.PREPARE)

    def prepare_release(self, job: Job) -> Refusal | None:
        """Do the first part of `prepare`. Once that is done for a job, any thread may do the rest."""
        try:
            if self._lacks_nodes(job):
                raise without_cluster(job)
            if reason := self.pool.reason_to_skip(job):
                return Refusal(Verdict(Status.SKIPPED, reason))
            if misfit := self.pool.misfit(job):
                raise misfit
            if shortage := self.pool.shortage(job):
                raise SetupError(shortage, "Run it on a larger machine, or lower its `gpus`.")
            self.runtime(job)
        except Interrupted:
            raise
        except Exception as error:
            return refusal_for(error, Phase.RELEASE)
        return None

    def runtime(self, job: Job) -> Runtime:
        """Return the job's release, made once however many jobs use it."""
        key = content_key(job.release, job.executor)
        if key not in self._runtimes:
            try:
                self._runtimes[key] = self._make_runtime(job)
            except SetupError as error:
                self._runtimes[key] = error
        runtime = self._runtimes[key]
        if isinstance(runtime, SetupError):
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
        rather_not: Sequence[Gpu] = (),
    ) -> Iterator[Allocation]:
        """Wait for the job's GPUs, and hold them for the block. The keywords are those of `GpuPool.lease`."""
        forking.wait_until_idle()
        if not needs_gpus(job):
            yield Allocation()
            return
        self._executors.available()  # opening one takes long enough to be done before the GPU is taken
        holders = self._executors.gpu_holders
        lease = self.pool.lease(
            job, holders, same_as=same_as, is_ours=is_ours, shared_with=shared_with, rather_not=rather_not
        )
        try:
            yield Allocation(tuple(lease.gpus), tuple(lease.fds))
        finally:
            lease.release()

    def launch(self, job: Job, ready: PreparedJob, allocation: Allocation, folder: Path) -> Attempt:
        """Run a prepared job once, and judge it.

        Raises `OSError` when the folder cannot be written, and `MachineError` when the engine is gone for good.
        """
        started, began = timestamp(), time.monotonic()
        runtime = ready.runtime
        gpus = allocation.gpus[: self.pool.count_for(job)]
        context = LaunchContext(folder, runtime, gpus, job.container.cpus or allocation.cores, nodes=allocation.nodes)
        context.out.mkdir(parents=True)
        argv: tuple[str, ...] = ()
        ending = None
        dropped: list[Limit] = []
        try:
            job_launch = ready.work.begin(context)
            # One node of several cannot wait: the others would run into their timeout.
            with on_a_free_network(job, self._executors.get(job.executor), may_wait=not context.nodes) as placed:
                launch = launch_of(placed, job_launch.command, context, lease_fds=allocation.lease_fds)
                argv = launch.argv
                with _sampler_for(job_launch, gpus) as sampler:
                    ending = self._execute(placed, launch, job_launch, context, dropped.append)
            with allocation.while_judging(), on_cores(allocation.spare_cores), context.tidying:
                verdict = verdicts.with_death(job, job_launch.judge(ending), ending)
            verdict = verdicts.with_unread_output(job, verdict, ending)
            notes = [*launch_notes(job, gpus), *(caveat.cause for caveat in self._caveats(job))]
            verdict = verdicts.with_observations(
                verdict,
                metrics=sampler.metrics,
                notes=notes if placed is job else [*notes, OWN_NETWORK],
                warnings=[*sampler.warnings, *dropped_limit_warnings(dropped)],
            )
            verdict = verdicts.with_missing_wrapper(job, verdict, ending, folder / LOG)
            if context.nodes is None:
                verdict = verdicts.with_limits(job, verdict)
        except (Interrupted, MachineError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _FOLDER_IS_FULL:
                raise
            refusal = refusal_for(error, "run" if argv else Phase.START)
            log_refusal(refusal, folder)
            verdict = refusal.verdict
        finally:
            context.tidying.close()
            masked_files = list(mask_files(folder, apart_from=(LOG,)))
        verdict = verdicts.with_masked_files(verdict, masked_files)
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
        """Make the record of a job that was not launched."""
        if refusal.verdict.status.is_red:
            log_refusal(refusal, folder)
        log = LOG if (folder / LOG).exists() else ""
        return Attempt(job.id, verdicts.fit_to_store(refusal.verdict), started=timestamp(), host=self.host, log=log)

    def run_once(self, job: Job, folder: Path) -> Attempt:
        """Launch a job outside any run, in a new folder that the attempt's `log` is relative to."""
        job, folder = revealed(job), folder.absolute()
        folder.mkdir(parents=True, exist_ok=True)
        ready = self.prepare(job)
        if isinstance(ready, Refusal):
            return self.refuse(job, ready, folder)
        with self.allocate(job) as allocation:
            return self.launch(job, ready, allocation, folder)

    def _lacks_nodes(self, job: Job) -> bool:
        return job.needs_cluster and not (self._in_allocation or job.skip_reason)

    def _make_runtime(self, job: Job) -> Runtime:
        timeout_s, registry = self.schedule.build_timeout_s, self._registry
        own = executor_class(job.executor).own_runtime(job.release, timeout_s=timeout_s, registry=registry)
        return own or prepare_release(job.release, job.executor, timeout_s=timeout_s, registry=registry)

    def _caveats(self, job: Job) -> list[Caveat]:
        return job_caveats(job, self.pool, self._executors.get(job.executor).traits)

    def _execute(
        self,
        job: Job,
        launch: Launch,
        job_launch: JobLaunch,
        context: LaunchContext,
        on_dropped: Callable[[Limit], None],
    ) -> Ending:
        def on_lines(lines: bytes) -> None:
            job_launch.read(lines)
            if self._live_output:
                text = lines.decode(errors="replace").splitlines()
                progress.say("\n".join(f"{job.model} | {line}" for line in text))

        executor = self._executors.get(job.executor)
        with Log(context.folder / LOG, on_lines) as log:
            endings = [executor.run(launch, log.write, on_dropped)]
            # A kept container still has the GPU.
            while isinstance(job_launch, GoesOn) and not self.keep_alive:
                log.end_line()
                context = replace(context, part=context.part + 1, mounts=[])
                if (part := job_launch.next_part(endings[-1], context)) is None:
                    break
                context.out.mkdir()
                log.remark(part.purpose)
                further = launch_of(job, part.command, context, lease_fds=launch.lease_fds)
                endings.append(executor.run(replace(further, timeout_s=part.timeout_s), log.write, on_dropped))
        return replace(
            endings[0],
            seconds=sum(ending.seconds for ending in endings),
            output_end=max(ending.output_end for ending in endings),
            held_up_s=sum(ending.held_up_s for ending in endings),
        )


def without_cluster(job: Job) -> SetupError:
    if job.starts_own_tasks:
        return SetupError("its script calls srun, so it runs only on Slurm", "Add --cluster slurm.")
    return SetupError(f"it needs {job.nodes} nodes, and this run has one machine", "Add --cluster slurm.")


def check_usage(jobs: Sequence[Job]) -> None:
    """Refuse a request that no machine could run."""
    log_limit_bytes()
    capacity.width()
    jobs = [job for job in jobs if not job.skip_reason]
    for job in jobs:
        check_executor(job.release, job.executor)
    for name in {name for job in jobs for name in (*job.secrets, *job.release.secret_args)}:
        try:
            secrets.value_of(name)
        except SetupError as error:
            raise UsageError(error.cause, error.remedy) from error


def _sampler_for(job_launch: JobLaunch, gpus: Sequence[Gpu]) -> Sampler:
    if isinstance(job_launch, KnowsItsTiming):
        return Sampler(gpus, is_timing=job_launch.is_timing)
    return Sampler(gpus)
