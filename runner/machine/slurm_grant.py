"""The GPUs that Slurm granted to this process. A container is outside Slurm's control group, so dlm keeps to them.

Slurm names a GPU by its position in the node's list of devices. That list is gres.conf's, or, with autodetection, is
sorted by PCI address, from 21.08 on. See `_merge_system_gres_conf` in
https://github.com/SchedMD/slurm/blob/284c3b95f08a/src/plugins/gres/gpu/gres_gpu.c
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from runner.errors import MachineError
from runner.machine.gpus import VENDOR_NAMES
from runner.machine.nvml import device_minors
from runner.machine.slurm_configuration import GresDevice, NodeConfiguration, read_configuration
from runner.machine.sysfs import host_root
from runner.records import Gpu
from runner.specs.base import Vendor
from runner.support.units import count_text, parse_indexes

_VENDOR_OF_AUTODETECT: dict[str, Vendor] = {"rsmi": "amd", "nvml": "nvidia", "nvidia": "nvidia"}
_COMPARE = "Compare gres.conf with what `dlm doctor` finds there."
_MAKE_CERTAIN = "Have gres.conf name the device file of each GPU that Slurm manages."

_DeviceFile = tuple[Vendor, int]
"""/dev/dri/renderD128 is ("amd", 128), and /dev/nvidia0 is ("nvidia", 0)."""


@dataclass(frozen=True)
class Grant:
    gpus: tuple[Gpu, ...]
    assumption: str = ""
    """What dlm had to assume to arrive at them."""


def granted_numbers() -> str:
    """Return Slurm's numbers of this job's GPUs, such as "0,2". Empty outside a Slurm job with GPUs."""
    # These hold node-wide numbers, while the *_VISIBLE_DEVICES variables may restart at 0.
    return os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS") or ""


def granted_gpus(found: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs that Slurm granted, or all of them outside a Slurm job with GPUs."""
    return list(read_grant(found).gpus)


def read_grant(found: Sequence[Gpu]) -> Grant:
    """Work out which of one vendor's GPUs are this job's. Raises `MachineError` if that is ambiguous."""
    text = granted_numbers()
    if not text or not found:
        return Grant(tuple(found))
    try:
        numbers = parse_indexes(text)
    except ValueError as error:
        raise MachineError(f"cannot read which GPUs Slurm granted: {error}") from error
    if found[0].vendor == "nvidia" and "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
        raise MachineError("Slurm granted a MIG instance, and dlm can pin a job only to a whole GPU", "Ask for one.")
    name = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    return _Node(found, numbers, read_configuration(name)).grant()


class _Node:
    """The GPUs that this process sees, beside Slurm's configuration of them."""

    def __init__(self, found: Sequence[Gpu], numbers: Sequence[int], configuration: NodeConfiguration) -> None:
        self._found = found
        self._vendor = found[0].vendor
        self._numbers = numbers
        self._configuration = configuration
        self._granted = f"Slurm granted GPU {','.join(map(str, numbers))}"
        minors = device_minors() if self._vendor == "nvidia" else {}
        self._minors = {gpu: gpu.render_minor or minors.get(gpu.uuid, gpu.index) for gpu in found}

    def grant(self) -> Grant:
        files = [_device_file(device) for device in self._configuration.devices]
        by_file: dict[_DeviceFile | None, Gpu] = {(self._vendor, minor): gpu for gpu, minor in self._minors.items()}
        named = [by_file.get(file) for file in files] if all(files) else []
        if self._configuration.autodetect:
            return self._autodetected(named)
        if named:
            return Grant(self._pick(named))
        if len(self._found) == len(self._numbers):  # the whole node, or a control group hides the others
            return Grant(tuple(self._found))
        reason = "it found no gres.conf that names this node's GPUs or turns on AutoDetect"
        gpus = self._pick_by_either_order(self._found, reason)
        return Grant(gpus, f"{self._granted}; dlm assumed that Slurm counts by PCI address, since {reason}")

    def _autodetected(self, named: Sequence[Gpu | None]) -> Grant:
        method, count = self._configuration.autodetect, self._configuration.count
        if not any(named) and method != "full" and _VENDOR_OF_AUTODETECT.get(method) != self._vendor:
            cause = f"{self._granted} by AutoDetect={method}, which finds no {VENDOR_NAMES[self._vendor]} GPU"
            raise MachineError(cause, "Choose a release for the granted GPUs, or another partition.")
        # Autodetection fills up what gres.conf does not name.
        all_are_named = bool(named) and len(named) >= (count or 0)
        visible = [gpu for gpu in named if gpu] if all_are_named else list(self._found)
        if all_are_named:
            count = len(named)
        if len(visible) == len(self._numbers) and not self._lacks_a_number(count):
            return Grant(tuple(visible))  # the whole node, or a control group hides the others
        if not all_are_named and self._some_are_hidden():
            raise self._cannot_tell("the job is kept from some of the node's GPUs, and yet sees more than its own")
        if count is not None and count != len(visible):
            visible = self._managed(visible, count)
        if method == "nvidia":  # that plug-in records no PCI order, so Slurm's sort by file stands
            gpus = self._pick(self._by_file(visible))
        elif method == "full" and self._vendor == "nvidia":
            gpus = self._pick_by_either_order(visible, "AutoDetect=full may have used either of two orders")
        else:
            gpus = self._pick(self._by_address(visible))
        if count is None:
            reason = "slurm.conf does not say how many it has"
            return Grant(gpus, f"{self._granted}; dlm assumed that Slurm manages all the node's GPUs, since {reason}")
        return Grant(gpus)

    def _some_are_hidden(self) -> bool:
        """Look for the gap that a hidden GPU leaves in AMD's numbers and in NVIDIA's device files."""
        numbers = [gpu.index if self._vendor == "amd" else self._minors[gpu] for gpu in self._found]
        return max(numbers) >= len(numbers)

    def _lacks_a_number(self, count: int | None) -> bool:
        return count is not None and max(self._numbers) >= count

    def _managed(self, visible: Sequence[Gpu], count: int) -> list[Gpu]:
        """Pick the GPUs that Slurm manages when it counts fewer than there are: the first by file, if all alike."""
        is_uniform = len({(gpu.arch, gpu.name, gpu.compute_units) for gpu in visible}) == 1
        has_partitions = len({gpu.pci for gpu in visible}) < len(visible)
        if count > len(visible) or not is_uniform or has_partitions or self._configuration.devices:
            raise self._cannot_tell(f"Slurm counts {count_text(count, 'GPU')} here, and dlm finds {len(visible)}")
        return self._by_file(visible)[:count]

    def _pick_by_either_order(self, gpus: Sequence[Gpu], reason: str) -> tuple[Gpu, ...]:
        picked = self._pick(self._by_address(gpus))
        if set(picked) != set(self._pick(self._by_file(gpus))):
            raise self._cannot_tell(reason)
        return picked

    def _pick(self, in_slurms_order: Sequence[Gpu | None]) -> tuple[Gpu, ...]:
        picked = []
        for number in self._numbers:
            gpu = in_slurms_order[number] if number < len(in_slurms_order) else None
            if gpu is None:
                cause = f"{self._granted}, which is not among the {len(self._found)} that this node shows"
                raise MachineError(cause, _COMPARE)
            picked.append(gpu)
        return tuple(picked)

    def _by_file(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        return sorted(gpus, key=self._minors.__getitem__)

    def _by_address(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """Sort as ROCm SMI and NVML do. A card's partitions share its address."""
        return sorted(self._by_file(gpus), key=lambda gpu: (len(gpu.pci), gpu.pci))

    def _cannot_tell(self, reason: str) -> MachineError:
        return MachineError(f"{self._granted}, and dlm cannot tell which card that is: {reason}", _MAKE_CERTAIN)


def _device_file(device: GresDevice) -> _DeviceFile | None:
    """Identify a GPU of gres.conf, which may also name it by a link in /dev/dri/by-path or by its card node."""
    for file in device.files:
        for name in (os.path.basename(file), os.path.basename(os.path.realpath(file))):
            if re.fullmatch(r"card[0-9]{1,9}", name):
                siblings = (host_root() / "sys/class/drm" / name / "device/drm").glob("renderD*")
                name = next((sibling.name for sibling in siblings), name)
            if match := re.fullmatch(r"(renderD|nvidia)([0-9]{1,9})", name):
                vendor: Vendor = "amd" if match[1] == "renderD" else "nvidia"
                return vendor, int(match[2])
    return None
