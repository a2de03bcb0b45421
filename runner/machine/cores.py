"""Give each GPU's job cores of its own, near that GPU."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.machine.gpus import discover_gpus
from runner.machine.sysfs import host_root, pci_folder, read_cpus
from runner.records import Gpu

# A GPU runtime has threads of its own, so one core would slow the job more than sharing does.
_MIN_CORES_PER_GPU = 2
_AMPLE_CORES_PER_GPU = 4
_CORES_PER_SPARE_CORE = 16

_Core = tuple[int, ...]
"""The CPUs that are threads of one physical core. Two jobs never split one."""


@dataclass(frozen=True)
class CorePlan:
    shares: dict[Gpu, tuple[int, ...]] = field(default_factory=dict)
    spare: tuple[int, ...] = ()
    """CPUs that no job gets: the place for dlm's own work."""

    def of(self, gpus: Sequence[Gpu]) -> tuple[int, ...]:
        """The CPUs of a job on these GPUs. Empty means any."""
        return tuple(sorted(cpu for gpu in gpus for cpu in self.shares.get(gpu, ())))


def share_cores(gpus_in_use: Sequence[Gpu]) -> CorePlan:
    """Share the cores that this process may use equally among the GPUs. With too few, the plan is empty."""
    if not gpus_in_use:
        return CorePlan()
    allowed = os.sched_getaffinity(0)
    cores = _physical_cores(allowed)
    # Shares over all of the machine's GPUs are the same in every run, and two runs' shares never overlap.
    all_gpus = [gpu for gpu in discover_gpus(gpus_in_use[0].vendor) if not gpu.integrated or gpu in gpus_in_use]
    has_whole_machine = len(allowed) == os.cpu_count() and set(gpus_in_use) <= set(all_gpus)
    if has_whole_machine:
        plan = _share(cores, all_gpus, _AMPLE_CORES_PER_GPU)
        if plan.shares:
            return plan
    return _share(cores, gpus_in_use, _MIN_CORES_PER_GPU)


def _physical_cores(allowed: set[int]) -> list[_Core]:
    cores: list[_Core] = []
    left = set(allowed)
    for cpu in sorted(allowed):
        if cpu in left:
            siblings = read_cpus(host_root() / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
            cores.append(tuple(sorted(left & {cpu, *siblings})))
            left -= set(cores[-1])
    return cores


def _share(cores: list[_Core], gpus: Sequence[Gpu], min_cores: int) -> CorePlan:
    each = (len(cores) - max(1, len(cores) // _CORES_PER_SPARE_CORE)) // len(gpus)
    if each < min_cores:
        return CorePlan()
    near = {gpu: set(read_cpus(pci_folder(gpu.pci) / "local_cpulist")) for gpu in gpus}
    # The lowest cores serve most interrupts, so they are handed out last.
    free = cores[::-1]
    taken: dict[Gpu, list[_Core]] = {gpu: [] for gpu in gpus}
    for _ in range(each):
        for gpu in gpus:
            if core := next((core for core in free if core[0] in near[gpu]), None):
                free.remove(core)
                taken[gpu].append(core)
    for share in taken.values():
        # Fewer cores on the GPU's own socket serve a job better than more on two.
        if len(share) < min_cores:
            missing = each - len(share)
            share += free[:missing]
            del free[:missing]
    return CorePlan({gpu: _cpus(share) for gpu, share in taken.items()}, _cpus(free))


def _cpus(cores: list[_Core]) -> tuple[int, ...]:
    return tuple(sorted(cpu for core in cores for cpu in core))
