"""Find this machine's GPUs, and say what pins a job to some of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from runner.errors import MachineError
from runner.machine.kfd import amd_gpus
from runner.machine.nvml import nvidia_gpus
from runner.machine.sysfs import host_root
from runner.records import Gpu
from runner.specs.base import ExecutorName, Vendor, runs_in_container

VISIBILITY_VARIABLES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "NVIDIA_VISIBLE_DEVICES",
    "AMD_VISIBLE_DEVICES",
)
"""Each filters what the one before left and counts from 0 again, so a job inherits none of them."""

VENDOR_NAMES: dict[Vendor, str] = {"amd": "AMD", "nvidia": "NVIDIA"}


def discover_gpus(vendor: Vendor | None = None) -> list[Gpu]:
    """Find the GPUs of one vendor or of both. Each vendor's are numbered from 0.

    Integrated ones come last, so the first tells what kind of machine this is.
    """
    gpus = []
    if vendor != "nvidia":
        gpus += amd_gpus()
    if vendor != "amd":
        gpus += nvidia_gpus()
    return sorted(gpus, key=lambda gpu: gpu.integrated)


def device_nodes(gpus: Sequence[Gpu]) -> list[tuple[Path, str]]:
    """What a container needs for these GPUs: each node's path on the host, and its path inside.

    A render node keeps its name, because ROCm opens it by its minor number. NVIDIA's GPUs have no entry here: the
    engine is asked for them by UUID.
    """
    render_nodes = [_render_node(gpu) for gpu in gpus if gpu.vendor == "amd"]
    return [(host_root() / name, f"/{name}") for name in ("dev/kfd", *render_nodes)] if render_nodes else []


def visibility_env(gpus: Sequence[Gpu], executor: ExecutorName) -> dict[str, str]:
    """The variables that show a job these GPUs and no others."""
    uuids = ",".join(gpu.uuid for gpu in gpus if gpu.vendor == "nvidia")
    if runs_in_container(executor):
        # CUDA images ask for every GPU unless told otherwise. AMD's are chosen by their device nodes alone.
        if uuids:
            return {"NVIDIA_VISIBLE_DEVICES": uuids}
        return {} if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    if not gpus:
        return {"ROCR_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}
    if uuids:
        return {"CUDA_VISIBLE_DEVICES": uuids}
    # ROCm counts only the GPUs that it can open. UUIDs will not do, since the partitions of a card share one.
    present = {gpu.index for gpu in amd_gpus() if (host_root() / _render_node(gpu)).exists()}
    order = sorted(present | {gpu.index for gpu in gpus})
    return {"ROCR_VISIBLE_DEVICES": ",".join(str(order.index(gpu.index)) for gpu in gpus)}


def check_access(gpus: Sequence[Gpu], executor: ExecutorName) -> None:
    """Raise `MachineError` where a job could not open these GPUs. Docker's containers are given their groups."""
    for path, _ in device_nodes(gpus):
        if not path.exists():
            remedy = "Load the amdgpu driver; if dlm itself runs in a container, give that container the device."
            raise MachineError(f"the driver lists a GPU, but {path} is missing", remedy)
        if executor != "docker" and not os.access(path, os.R_OK | os.W_OK):
            remedy = f"Join its group (`sudo usermod -aG {_group_of(path)} $USER`) and log in again."
            raise MachineError(f"you may not open {path}", remedy)


def _render_node(gpu: Gpu) -> str:
    return f"dev/dri/renderD{gpu.render_minor}"


def _group_of(path: Path) -> str:
    try:
        return path.group()
    except KeyError:
        return str(path.stat().st_gid)
