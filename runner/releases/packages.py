"""What a release has installed: the part of a record that lets two environments be compared."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

_METADATA_FOLDER = re.compile(r"([A-Za-z0-9_.]+)-([^-]+)(?:-py.*)?\.(?:dist|egg)-info")
_ROCM_VERSION = re.compile(r"\d+\.\d+\.\d+")


def python_packages(folders: Iterable[str]) -> dict[str, str]:
    """List the packages on a search path, from the names of their metadata folders."""
    names = (name for folder in folders if os.access(folder, os.R_OK | os.X_OK) for name in _listing(folder))
    return named_packages(names)


def named_packages(metadata_folders: Iterable[str]) -> dict[str, str]:
    """Map names to versions. The first of two with one name is the one that Python imports."""
    packages: dict[str, str] = {}
    for match in filter(None, map(_METADATA_FOLDER.fullmatch, metadata_folders)):
        packages.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(packages.items()))


def host_rocm() -> dict[str, str]:
    """Find the version of ROCm on this machine."""
    # From ROCm 7.13, AMD's packages fill a folder such as /opt/rocm/core-10.1, and link `core` to the one in use.
    root = Path(os.environ.get("ROCM_PATH") or "/opt/rocm")
    versioned = sorted(root.glob("core-*"), key=lambda folder: version_key(folder.name), reverse=True)
    for folder in (root, root / "core", *versioned):
        for path in (folder / ".info/version", folder / ".info/version-dev"):
            if os.access(path, os.R_OK) and (found := rocm_package(path.read_text(errors="replace"))):
                return found
    return {}


def version_key(version: str) -> tuple[int, ...]:
    """Sorts versions by their numbers: 7.2, 7.13, 10.0."""
    return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version))


def rocm_package(version_file: str) -> dict[str, str]:
    match = _ROCM_VERSION.match(version_file.strip())
    return {"rocm": match[0]} if match else {}


def _listing(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
