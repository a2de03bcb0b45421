"""Which versions of ROCm go with the amdgpu driver that is loaded."""

from __future__ import annotations

import re
from dataclasses import dataclass

from runner.machine.sysfs import host_root, read_text

Version = tuple[int, ...]

# By the module's version, the oldest and the newest ROCm that AMD supports on it; None where no end is known yet.
# The ranges are those of docs/compatibility/compatibility-matrix.rst in ROCm/amdgpu-docs, for driver 31.50. That page
# names a driver by its release, so the module's version comes from that release's amdgpu-dkms package.
_SUPPORTED_ROCM: dict[Version, tuple[Version, Version | None]] = {
    (6, 2): ((5, 5), (6, 1)),  # 6.2.4, with ROCm 5.7
    (6, 3): ((5, 6), (6, 2)),  # 6.3.6, with ROCm 6.0
    (6, 7): ((5, 7), (6, 4)),  # 6.7.0, with ROCm 6.1
    (6, 8): ((6, 0), (7, 0)),  # 6.8.5, with ROCm 6.2
    (6, 10): ((6, 1), (7, 0)),  # 6.10.5, with ROCm 6.3
    (6, 12): ((6, 1), (7, 2)),  # 6.12.12, with ROCm 6.4
    (6, 14): ((6, 2), None),  # 6.14.14 is driver 30.10, with ROCm 7.0
    (6, 16): ((6, 3), None),  # 6.16.6 and 6.16.13 are drivers 30.20 and 30.30, with ROCm 7.1 and 7.2
    (6, 19): ((7, 0), None),  # 6.19.14 is driver 31.40, with ROCm 7.14
}


@dataclass(frozen=True)
class Driver:
    version: str
    oldest_rocm: Version | None = None
    newest_rocm: Version | None = None

    def is_too_new_for(self, rocm: str) -> bool:
        series = version_numbers(rocm)[:2]
        return bool(series and self.oldest_rocm and series < self.oldest_rocm)

    def is_too_old_for(self, rocm: str) -> bool:
        series = version_numbers(rocm)[:2]
        return bool(series and self.newest_rocm and series > self.newest_rocm)

    def supports(self, rocm: str) -> bool:
        return not (self.is_too_new_for(rocm) or self.is_too_old_for(rocm))


def amdgpu_driver() -> Driver:
    """Describe the loaded driver. One that came with the kernel has no version, and so no known limits."""
    version = read_text(host_root() / "sys/module/amdgpu/version")
    series = version_numbers(version)[:2]
    if len(series) < 2:
        return Driver(version)
    # A version that the table lacks gets the wider range of its two neighbours.
    older = [oldest for known, (oldest, _) in _SUPPORTED_ROCM.items() if known <= series]
    newer = [newest for known, (_, newest) in _SUPPORTED_ROCM.items() if known >= series]
    return Driver(version, older[-1] if older else None, newer[0] if newer else None)


def version_numbers(text: str) -> Version:
    """Parse `7.14.0-1` as (7, 14, 0), so that versions compare as numbers. Other text gives an empty tuple."""
    match = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def version_text(version: Version) -> str:
    return ".".join(map(str, version))
