"""AMD's GPUs, as the kernel driver's KFD topology lists them."""

from __future__ import annotations

from pathlib import Path

from runner.machine.architectures import arch_name, is_integrated
from runner.machine.sysfs import host_root, parse_properties, pci_folder, read_number, read_text
from runner.records import Gpu

_VIDEO_HEAP_TYPES = (1, 2)


def amd_gpus() -> list[Gpu]:
    """List the GPUs and partitions that this process may see, numbered in the topology's order as HIP does."""
    gpus = []
    index = 0
    for node in _nodes():
        try:
            properties = parse_properties((node / "properties").read_text(errors="replace"))
        except PermissionError:
            # A device cgroup hides this GPU. It keeps its number, so the others have the same in every Slurm job.
            index += 1
            continue
        except OSError:
            continue
        if properties.get("simd_count") and properties.get("drm_render_minor"):
            gpus.append(_describe(index, node, properties))
            index += 1
    return gpus


def _nodes() -> list[Path]:
    try:
        nodes = list((host_root() / "sys/class/kfd/kfd/topology/nodes").iterdir())
    except OSError:
        return []
    return sorted((node for node in nodes if node.name.isdecimal()), key=lambda node: int(node.name))


def _describe(index: int, node: Path, properties: dict[str, int]) -> Gpu:
    pci = _pci_address(properties)
    unique_id, simd_per_unit = properties.get("unique_id"), properties.get("simd_per_cu")
    arch = _architecture(properties.get("gfx_target_version", 0))
    return Gpu(
        index=index,
        vendor="amd",
        pci=pci,
        arch=arch,
        name=read_text(pci_folder(pci) / "product_name") if pci else "",
        uuid=f"GPU-{unique_id:016x}" if unique_id else "",
        render_minor=properties["drm_render_minor"],
        memory_bytes=_memory_bytes(node) or (read_number(pci_folder(pci) / "mem_info_vram_total") if pci else None),
        compute_units=properties["simd_count"] // simd_per_unit if simd_per_unit else None,
        integrated=is_integrated(arch),
    )


def _pci_address(properties: dict[str, int]) -> str:
    """The card's address. The bits that are left out number a partition."""
    if (location := properties.get("location_id")) is None:
        return ""
    return f"{properties.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def _architecture(version: int) -> str:
    """Name the architecture of a target version: 90010 is 9.0.10, which is gfx90a."""
    return arch_name(version // 10000 % 100, version // 100 % 100, version % 100) if version else ""


def _memory_bytes(node: Path) -> int:
    banks = (parse_properties(read_text(path)) for path in node.glob("mem_banks/*/properties"))
    return sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VIDEO_HEAP_TYPES)
