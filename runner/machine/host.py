"""The facts about this machine that a result depends on."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from runner.machine.sysfs import host_root, read_text
from runner.records import Host


def describe_host() -> Host:
    system = os.uname()
    return Host(
        name=system.nodename,
        os=_operating_system(),
        kernel=system.release,
        cpu=_processor() or system.machine,
        cores=os.cpu_count() or 0,
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        driver=_drivers(system.release),
    )


def _operating_system() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.system()


def _processor() -> str:
    match = re.search(r"^model name\s*: (.+)$", read_text(Path("/proc/cpuinfo")), re.MULTILINE)
    return " ".join(match[1].split()) if match else ""


def _drivers(kernel: str) -> str:
    """Name the loaded GPU drivers. One that came with the kernel has no version of its own."""
    modules = [host_root() / "sys/module" / name for name in ("amdgpu", "nvidia")]
    return ", ".join(
        f"{module.name} {read_text(module / 'version') or f'of kernel {kernel}'}"
        for module in modules
        if module.is_dir()
    )
