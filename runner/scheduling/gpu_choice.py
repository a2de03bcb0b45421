"""Check a release against the GPUs that a run may use, and say why some of them are left out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from runner.errors import SetupError
from runner.machine.architectures import OVERRIDE, effective_arch
from runner.machine.drivers import amdgpu_driver, version_numbers, version_text
from runner.records import Gpu
from runner.releases.table import builtin_releases
from runner.specs.base import ExecutorName, runs_in_container
from runner.specs.release import Release


@dataclass(frozen=True)
class GpuChoice:
    usable: tuple[Gpu, ...] = ()
    left_out: tuple[Gpu, ...] = ()
    cause: str = ""
    """Why those are left out."""
    remedy: str = ""
    unfit: tuple[Gpu, ...] = ()
    """Those among them that the release has no kernels for."""

    @property
    def error(self) -> SetupError:
        return SetupError(self.cause, self.remedy)


def choose_gpus(release: Release, env: Mapping[str, str], gpus: Sequence[Gpu], *, takes_integrated: bool) -> GpuChoice:
    """Pick the GPUs that a release can use. `env` is the job's, as `rocm_env` gives it."""
    integrated = [gpu for gpu in gpus if gpu.integrated and not takes_integrated]
    candidates = [gpu for gpu in gpus if gpu not in integrated]
    try:
        archs = {gpu: effective_arch(gpu, env) for gpu in candidates}
    except ValueError as error:
        return GpuChoice((), tuple(gpus), str(error), "Write three numbers, such as 11.0.0 for gfx1100.")
    unfit = [gpu for gpu, arch in archs.items() if arch and release.archs and arch not in release.archs]
    usable = tuple(gpu for gpu in candidates if gpu not in unfit)
    causes, remedies = [], []
    if unfit:
        causes.append(f"release {release.name} has no kernels for {gpus_text(unfit)}")
        if any(archs[gpu] != gpu.arch for gpu in unfit):
            causes[-1] += f", which {OVERRIDE} makes a {archs[unfit[0]]}"
        remedies.append(_remedy_for_archs(release, {archs[gpu] for gpu in unfit}))
    if integrated and not (unfit and usable):
        causes.append(f"{gpus_text(integrated)} is integrated graphics, and this machine has another GPU")
        remedies.append(f"An integrated GPU is taken only when it is named, as in --gpus {integrated[0].index}.")
        if os.environ.get("SLURM_JOB_GPUS"):
            remedies.append("Ask Slurm for another type, as in --sbatch=--gres=gpu:TYPE:1.")
    return GpuChoice(usable, (*unfit, *integrated), "; ".join(causes), " ".join(remedies), tuple(unfit))


def may_take_integrated(machine_gpus: Sequence[Gpu]) -> bool:
    """Whether a job may use an integrated GPU that --gpus does not name: only if the machine has no other."""
    return all(gpu.integrated for gpu in machine_gpus)


def rocm_env(release: Release, executor: ExecutorName, job_env: Mapping[str, str]) -> dict[str, str]:
    """Collect the variables that change a GPU's architecture in a job. A container inherits none of dlm's."""
    inherited = {} if runs_in_container(executor) else dict(os.environ)
    env = {**inherited, **release.env, **job_env}
    return {name: value for name, value in env.items() if name.startswith(OVERRIDE)}


def suitable_releases(archs: set[str]) -> list[str]:
    """List the built-in ROCm releases for these architectures, oldest first: one name for each series that has them.

    Those that the driver does not support are listed only if no other is left.
    """
    by_series: dict[tuple[int, ...], str] = {}
    for name, release in sorted(builtin_releases().items(), key=lambda item: (len(item[0]), item[0])):
        if release.rocm and archs <= set(release.archs):
            by_series.setdefault(version_numbers(release.rocm)[:2], name)
    driver = amdgpu_driver()
    supported = [series for series in by_series if driver.supports(version_text(series))]
    return [by_series[series] for series in sorted(supported or by_series)]


def gpus_text(gpus: Sequence[Gpu]) -> str:
    """Describe GPUs, as in `GPU 1 (gfx1201 at 0000:03:00.0)`, or `GPU 0, 1 (gfx942)`."""
    if len(gpus) == 1:
        return f"GPU {gpus[0].index} ({gpus[0].arch} at {gpus[0].pci})"
    archs = ", ".join(dict.fromkeys(gpu.arch for gpu in gpus))
    return f"GPU {', '.join(str(gpu.index) for gpu in gpus)} ({archs})"


def _remedy_for_archs(release: Release, archs: set[str]) -> str:
    has = f"It has them for {', '.join(release.archs)}."
    otherwise = f"set {OVERRIDE} with --env, or the release's `archs` in the suite."
    if release.gpu != "amd":
        return f"{has} Choose another release, or change its `archs` in the suite."
    if names := suitable_releases(archs):
        return f"{has} Choose from {', '.join(names)}; or to try it anyway, {otherwise}"
    return f"{has} No built-in release has {' and '.join(sorted(archs))}. To try it anyway, {otherwise}"
