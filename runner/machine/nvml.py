"""NVIDIA's GPUs, as the driver's management library reports them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from runner.machine.sysfs import host_root
from runner.records import Gpu


def nvidia_gpus() -> list[Gpu]:
    with library() as nvml:
        if nvml is None:
            return []
        handles = (ask(nvml.nvmlDeviceGetHandleByIndex, index) for index in range(ask(nvml.nvmlDeviceGetCount) or 0))
        gpus = [_describe(nvml, index, handle) for index, handle in enumerate(handles) if handle is not None]
    return [gpu for gpu in gpus if gpu.uuid]


def device_minors() -> dict[str, int]:
    """Map each GPU's UUID to the N of its /dev/nvidiaN, which need not be its index."""
    minors = {}
    with library() as nvml:
        for gpu in nvidia_gpus():
            handle = ask(nvml.nvmlDeviceGetHandleByUUID, gpu.uuid)
            if handle and (minor := ask(nvml.nvmlDeviceGetMinorNumber, handle)) is not None:
                minors[gpu.uuid] = minor
    return minors


def driver_problem() -> str:
    """Say why a driver that is loaded does not answer: most often it was upgraded without a restart."""
    if not (host_root() / "sys/module/nvidia").exists():
        return ""
    import pynvml

    try:
        pynvml.nvmlInit()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return str(error)
    return ""


@contextmanager
def library() -> Iterator[Any]:
    """Start the library for the block. Yields None if there is no driver."""
    # The library knows nothing of DLM_HOST_ROOT, so another root has to show the driver's device.
    if host_root() != Path("/") and not (host_root() / "dev/nvidiactl").exists():
        yield None
        return
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        yield pynvml
    finally:
        ask(pynvml.nvmlShutdown)


def ask(query: Callable[..., Any], *arguments: object) -> Any:
    """Run a query, or return None if it fails: which queries work depends on the GPU, the driver and the user."""
    import pynvml

    with suppress(pynvml.NVMLError):
        return query(*arguments)
    return None


def _describe(nvml: Any, index: int, handle: object) -> Gpu:
    pci = ask(nvml.nvmlDeviceGetPciInfo, handle)
    memory = ask(nvml.nvmlDeviceGetMemoryInfo, handle)
    capability = ask(nvml.nvmlDeviceGetCudaComputeCapability, handle)
    return Gpu(
        index=index,
        vendor="nvidia",
        pci=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else "",
        arch=f"sm_{capability[0]}{capability[1]}" if capability else "",
        name=ask(nvml.nvmlDeviceGetName, handle) or "",
        uuid=ask(nvml.nvmlDeviceGetUUID, handle) or "",
        memory_bytes=memory.total if memory else None,
    )
