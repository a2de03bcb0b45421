"""Decide which GPUs a run may use, and lease them to its jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase

from runner.errors import MachineError, SetupError
from runner.machine.gpus import VENDOR_NAMES, discover_gpus
from runner.machine.leases import Lease, gpu_key, try_lease
from runner.machine.slurm_grant import Grant, read_grant
from runner.records import Gpu
from runner.scheduling.gpu_choice import GpuChoice, choose_gpus, may_take_integrated, rocm_env
from runner.specs.base import Vendor
from runner.specs.job import Job
from runner.support import progress, stopping
from runner.support.container_labels import OwnedContainer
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
        """List the GPUs that the job can run on. Raises `MachineError` if its vendor's are missing."""
        return list(self.choice_for(job).usable)

    def choice_for(self, job: Job) -> GpuChoice:
        """Split the GPUs that the job does not skip into those that its release can use and those that it cannot."""
        if not needs_gpus(job):
            return GpuChoice()
        release, env = job.release, rocm_env(job.release, job.executor, job.env)
        key = (job.vendor, job.skip_archs, release.name, release.archs, *env.items())
        if key not in self._choices:
            self._choices[key] = self._make_choice(job, env)
        return self._choices[key]

    def _make_choice(self, job: Job, env: Mapping[str, str]) -> GpuChoice:
        allowed = self._allowed_for(job).gpus
        wanted = [gpu for gpu in allowed if not _skips(job, gpu.arch)]
        if self._indexes is not None:
            takes_integrated = True
        else:
            takes_integrated = any(gpu.integrated for gpu in wanted) and may_take_integrated(discover_gpus())
        # A job that skips every GPU it could be given is skipped, even if there is an integrated one too.
        if not takes_integrated and all(gpu.integrated for gpu in wanted) and len(wanted) < len(allowed):
            wanted = []
        return choose_gpus(job.release, env, wanted, takes_integrated=takes_integrated)

    def shared_by(self, jobs: Sequence[Job]) -> list[Gpu]:
        """List the GPUs that suit every one of these jobs that needs any."""
        usable = [self.usable_by(job) for job in jobs if needs_gpus(job)]
        if not usable:
            return []
        return [gpu for gpu in usable[0] if all(gpu in gpus for gpus in usable)]

    def assumption_for(self, job: Job) -> str:
        """Say what dlm could not verify about Slurm's grant. Empty if it is sure."""
        return self._allowed_for(job).assumption

    def count_for(self, job: Job) -> int:
        if not needs_gpus(job):
            return 0
        return len(self.usable_by(job)) if job.gpus == "all" else job.gpus

    def reason_to_skip(self, job: Job) -> str:
        """Say why the job is skipped here. Empty if it is not."""
        if job.skip_reason or not needs_gpus(job):
            return job.skip_reason
        choice = self.choice_for(job)
        if choice.usable or choice.left_out:
            return ""
        skipped = {gpu.arch for gpu in self._allowed_for(job).gpus if _skips(job, gpu.arch)}
        return f"it is not run on {', '.join(sorted(skipped))}"

    def misfit(self, job: Job) -> SetupError | None:
        """Return the error of a job that lacks GPUs because some of them do not suit it."""
        choice = self.choice_for(job)
        if not choice.left_out:
            return None
        if not choice.usable:
            return choice.error
        if shortage := self._too_few(job):
            return SetupError(f"{shortage}: {choice.cause}", choice.remedy)
        return None

    def shortage(self, job: Job) -> str:
        """Say why the job can never get its GPUs here. Empty if it can."""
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
        rather_not: Sequence[Gpu] = (),
    ) -> Lease:
        """Wait for the job's GPUs: those of its earlier rounds, where this run has them.

        The wait is announced unless `is_ours` says that the run's own jobs cause it. The GPUs also suit the jobs of
        `shared_with`, which take turns on them. Those of `rather_not` are taken only where no other is free.
        """
        count, candidates = self.count_for(job), self.shared_by([job, *shared_with])
        candidates.sort(key=lambda gpu: gpu in rather_not)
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
            self._allowed[job.vendor] = self._read_allowed(job, VENDOR_NAMES[job.vendor], discover_gpus(job.vendor))
        return self._allowed[job.vendor]

    def _read_allowed(self, job: Job, vendor_name: str, found: list[Gpu]) -> Grant:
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
            raise MachineError(f"--gpus names GPU {absent[0]}, which was not found", f"Choose from {present}.")
        return Grant(tuple(gpu for gpu in granted if gpu.index in self._indexes), grant.assumption)


def _skips(job: Job, arch: str) -> bool:
    return any(fnmatchcase(arch, pattern) for pattern in job.skip_archs)


def _try_lease_any(
    candidates: Sequence[Gpu], count: int, holders: Callable[[], Mapping[str, OwnedContainer]]
) -> Lease | None:
    free = []
    for gpu in candidates:
        if probe := try_lease([gpu]):
            probe.release()
            free.append(gpu)
    if len(free) < count:
        return None
    # Containers are listed only under the lease. Before it, one whose dlm has just died could still be starting.
    taken: set[str] = set()
    while True:
        chosen = sorted([gpu for gpu in free if gpu_key(gpu) not in taken][:count], key=lambda gpu: gpu.index)
        if len(chosen) < count:
            return None
        lease = try_lease(chosen)
        if lease is None:
            return None
        with ExitStack() as stack:
            stack.callback(lease.release)
            taken |= set(holders())
            if taken.isdisjoint(map(gpu_key, chosen)):
                stack.pop_all()
                return lease


def _waiting_text(job: Job, candidates: Sequence[Gpu], holders: Mapping[str, OwnedContainer]) -> str:
    for gpu in candidates:
        holder = holders.get(gpu_key(gpu))
        if holder and holder.is_kept:
            return f"{job.title} waits for a GPU that the kept container {holder.name} holds; `dlm clean` frees it"
    return f"{job.title} waits for a GPU that another run holds"
