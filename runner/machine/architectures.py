"""Which AMD GPUs are integrated, and which architecture ROCm takes a GPU for."""

from __future__ import annotations

import re
from collections.abc import Mapping

from runner.records import Gpu

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"

# The topology has no flag for it, so these are the graphics of Ryzen processors by name: the APUs among the processors
# of LLVM's AMDGPUUsage.rst. The MI300A is an APU too, but it is a gfx942 like the MI300X, and is made for this work.
_INTEGRATED = re.compile(r"gfx(700|801|902|909|90c|1013|103[3567]|1103|11[57][0-9a-f])")


def is_integrated(arch: str) -> bool:
    return bool(_INTEGRATED.fullmatch(arch))


def arch_name(major: int, minor: int, step: int) -> str:
    """Name an architecture. 9.0.10 is gfx90a: the minor version and the step are hexadecimal."""
    return f"gfx{major}{minor:x}{step:x}"


def effective_arch(gpu: Gpu, env: Mapping[str, str]) -> str:
    """Return the architecture whose kernels ROCm loads in a job with this environment. Empty if unknown.

    Raises `ValueError` for an override that ROCm cannot read, with which it finds no GPU (libhsakmt/src/topology.c).
    """
    if gpu.vendor != "amd":
        return gpu.arch
    # These go by a node's number within the job, which depends on the GPUs that it is given.
    if any(re.fullmatch(rf"{OVERRIDE}_[0-9]+", name) for name in env):
        return ""
    if OVERRIDE not in env:
        return gpu.arch
    if not (match := re.fullmatch(r"\s*([0-9]{1,2})\.([0-9]{1,3})\.([0-9]{1,3})", env[OVERRIDE])):
        raise ValueError(f"{OVERRIDE} is '{env[OVERRIDE]}', and with that ROCm finds no GPU")
    return arch_name(*map(int, match.groups()))
