"""Compare the GPUs that ROCm or CUDA itself reports inside a job with those that the job was given."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from runner.records import Gpu
from runner.specs.base import Vendor


def listing_script(vendor: Vendor) -> Path:
    return Path(__file__).with_name("list_rocm_gpus.sh" if vendor == "amd" else "list_cuda_gpus.py")


def gpus_listed(output: str, vendor: Vendor) -> list[tuple[str, str]]:
    """Read the architecture and the PCI bus and device of each GPU in the output of the listing script."""
    if vendor == "nvidia":
        return re.findall(r"^CUDA GPU: (\S+) at (\S+)$", output, flags=re.MULTILINE)
    agents = re.split(r"^Agent \d+\s*$", output, flags=re.MULTILINE)[1:]
    listed = []
    for agent in agents:
        if _field(agent, "Device Type") != "GPU":
            continue
        location = re.match(r"[0-9]{1,10}", _field(agent, "BDFID"))
        address = f"{int(location[0]) >> 8 & 0xFF:02x}:{int(location[0]) >> 3 & 0x1F:02x}" if location else "?"
        listed.append((_field(agent, "Name"), address))
    return listed


def mismatch(output: str, vendor: Vendor, given: Sequence[Gpu]) -> str:
    """Say how the GPUs that the job sees differ from those that it was given. Empty if they agree."""
    listed = gpus_listed(output, vendor)
    # rocminfo leaves out the PCI domain, and old drivers do not tell dlm the architecture.
    agrees = len(listed) == len(given) and all(
        gpu.arch in (arch, "") and gpu.pci[-7:-2] == address for (arch, address), gpu in zip(listed, given, strict=True)
    )
    if agrees:
        return ""
    seen = ", ".join(f"{arch} at {address}" for arch, address in listed) or "no GPU"
    expected = ", ".join(f"{gpu.arch} at {gpu.pci}" for gpu in given) or "none"
    return f"{'ROCm' if vendor == 'amd' else 'CUDA'} sees {seen}, and the job was given {expected}"


def _field(agent: str, name: str) -> str:
    match = re.search(rf"^ +{name}: +(\S+)", agent, re.MULTILINE)
    return match[1] if match else ""
