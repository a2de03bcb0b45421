"""The GPUs that a run may use, and getting them to itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase

from runner.errors import MachineError, SetupError
from runner.executors.labels import OwnedContainer
from runner.machine.gpus import VENDOR_NAMES, discover_gpus
from runner.machine.leases import Lease, gpu_key, try_lease
from runner.machine.slurm_grant import Grant, read_grant
from runner.records import Gpu
from runner.scheduling.gpu_choice import GpuChoice, choose_gpus, may_take_integrated, rocm_env
from runner.specs.base import Vendor
from runner.specs.job import Job
from runner.support import progress, stopping
from runner.support.units import count_text

_RETRY_S = 0.02
_SLOW_RETRY_S = 0.25
_ANNOUNCE_AFTER_S = 2.0


def needs_gpus(job: Job) -> bool:
    return job.vendor is not None and job.gpus != 0


class GpuPool:
    def __init__(self, indexes: Sequence[int] | None = None) -> None:
        self._indexes = indexes
        self._allowed: dict[Vendor, Grant] = {}
        self._choices: dict[tuple[object, ...], GpuChoice] = {}

    def usable_by(self, job: Job) -> list[Gpu]:
        """Raises `MachineError` where the job's kind of GPU is missing."""
        return list(self.choice_for(job).usable)

    def choice_for(self, job: Job) -> GpuChoice:
        """Of the GPUs that the job does not skip, those that its release can use, and those that it cannot."""
        if not needs_gpus(job):
            return GpuChoice()
        release, env = job.release, rocm_env(job.release, job.executor, job.env)
        key = (job.vendor, job.skip_archs, release.name, release.archs, *env.items())
        if key not in self._choices:
            allowed = self._allowed_for(job).gpus
            wanted = [gpu for gpu in allowed if not _skips(job, gpu.arch)]
            takes_integrated = self._indexes is not None or (
                any(gpu.integrated for gpu in wanted) and may_take_integrated(discover_gpus())
            )
            # A job that skips every GPU it could be given is skipped, whatever integrated one there is besides.
            if not takes_integrated and all(gpu.integrated for gpu in wanted) and len(wanted) < len(allowed):
                wanted = []
            self._choices[key] = choose_gpus(release, env, wanted, takes_integrated=takes_integrated)
        return self._choices[key]

    def shared_by(self, jobs: Sequence[Job]) -> list[Gpu]:
        """The GPUs that suit every one of these jobs that needs any."""
        usable = [self.usable_by(job) for job in jobs if needs_gpus(job)]
        return [gpu for gpu in usable[0] if all(gpu in gpus for gpus in usable)] if usable else []

    def assumption_for(self, job: Job) -> str:
        """What dlm could not verify about Slurm's grant; nothing where it is sure."""
        return self._allowed_for(job).assumption

    def count_for(self, job: Job) -> int:
        if not needs_gpus(job):
            return 0
        return len(self.usable_by(job)) if job.gpus == "all" else job.gpus

    def reason_to_skip(self, job: Job) -> str:
        if job.skip_reason or not needs_gpus(job) or self.usable_by(job) or self.choice_for(job).left_out:
            return job.skip_reason
        skipped = {gpu.arch for gpu in self._allowed_for(job).gpus if _skips(job, gpu.arch)}
        return f"it is not run on {', '.join(sorted(skipped))}"

    def misfit(self, job: Job) -> SetupError | None:
        """The error of a job that lacks GPUs because some of them do not suit it."""
        choice = self.choice_for(job)
        if not choice.left_out:
            return None
        if not choice.usable:
            return choice.error
        if shortage := self._too_few(job):
            return SetupError(f"{shortage}: {choice.cause}", choice.remedy)
        return None

    def shortage(self, job: Job) -> str:
        """Why the job can never get its GPUs here; nothing if it can."""
        misfit = self.misfit(job)
        return misfit.cause if misfit else self._too_few(job)

    def _too_few(self, job: Job) -> str:
        wanted, usable = self.count_for(job), len(self.usable_by(job))
        return f"it needs {count_text(wanted, 'GPU')}, and this run may use {usable}" if wanted > usable else ""

    def lease(
        self,
        job: Job,
        holders: Callable[[], Mapping[str, OwnedContainer]],
        *,
        same_as: Sequence[Gpu] = (),
        is_ours: Callable[[], bool] = lambda: False,
        shared_with: Sequence[Job] = (),
    ) -> Lease:
        """Wait for the job's GPUs: those of its earlier rounds, where this run has them.

        The wait is announced unless `is_ours` says that the run's own jobs cause it. The GPUs also suit the jobs of
        `shared_with`, which take turns on them.
        """
        count, candidates = self.count_for(job), self.shared_by([job, *shared_with])
        if len(same_as) == count and all(gpu in candidates for gpu in same_as):
            candidates = list(same_as)
        quiet = stopping.Deadline(_ANNOUNCE_AFTER_S)
        with ExitStack() as stack:
            waiting = None
            while not (lease := _try_lease_any(candidates, count, holders)):
                if is_ours():
                    quiet = stopping.Deadline(_ANNOUNCE_AFTER_S)
                elif quiet.passed and waiting is None:
                    waiting = stack.enter_context(progress.activity(_waiting_text(job, candidates, holders())))
                stopping.sleep(_SLOW_RETRY_S if waiting else _RETRY_S)
        return lease

    def _allowed_for(self, job: Job) -> Grant:
        if job.vendor is None or job.gpus == 0:
            return Grant(())
        if job.vendor not in self._allowed:
            self._allowed[job.vendor] = self._choose(job, VENDOR_NAMES[job.vendor], discover_gpus(job.vendor))
        return self._allowed[job.vendor]

    def _choose(self, job: Job, vendor_name: str, found: list[Gpu]) -> Grant:
        if not found:
            # With no GPU to go by, `--device gpu` only guessed the vendor of a release that dlm does not build.
            wanted = f"an {vendor_name} GPU" if job.release.dockerfile or discover_gpus() else "a GPU"
            raise MachineError(
                f"release {job.release.name} needs {wanted}, and this machine has none",
                "Run it on the CPU with --device cpu, see the plan with --dry-run, or ask `dlm doctor`.",
            )
        grant = read_grant(found)
        # In the order of their numbers, which is how a job with several counts them.
        granted = sorted(grant.gpus, key=lambda gpu: gpu.index)
        if self._indexes is None:
            return Grant(tuple(granted), grant.assumption)
        if absent := sorted(set(self._indexes) - {gpu.index for gpu in granted}):
            present = ", ".join(f"{gpu.index} ({gpu.pci})" for gpu in granted)
            raise MachineError(f"--gpus names GPU {absent[0]}, which is not to be had here", f"Choose from {present}.")
        return Grant(tuple(gpu for gpu in granted if gpu.index in self._indexes), grant.assumption)


def _skips(job: Job, arch: str) -> bool:
    return any(fnmatchcase(arch, pattern) for pattern in job.skip_archs)


def _try_lease_any(
    candidates: Sequence[Gpu], count: int, holders: Callable[[], Mapping[str, OwnedContainer]]
) -> Lease | None:
    free = []
    for gpu in candidates:
        if trial := try_lease([gpu]):
            trial.release()
            free.append(gpu)
    if len(free) < count:
        return None
    # Containers are listed only under the lease. Before it, one whose dlm has just died could yet be starting.
    taken: set[str] = set()
    while len(chosen := [gpu for gpu in free if gpu_key(gpu) not in taken][:count]) == count:
        if not (lease := try_lease(chosen)):
            return None
        with ExitStack() as stack:
            stack.callback(lease.release)
            taken |= set(holders())
            if taken.isdisjoint(map(gpu_key, chosen)):
                stack.pop_all()
                return lease
    return None


def _waiting_text(job: Job, candidates: Sequence[Gpu], holders: Mapping[str, OwnedContainer]) -> str:
    kept = [holder.name for gpu in candidates if (holder := holders.get(gpu_key(gpu))) and holder.is_kept]
    if kept:
        return f"{job.title} waits for a GPU that the kept container {kept[0]} holds; `dlm clean` frees it"
    return f"{job.title} waits for a GPU that another run holds"
