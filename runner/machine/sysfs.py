"""Read the host's `sys/`, where any file may be missing, denied or odd."""

from __future__ import annotations

import os
from pathlib import Path

from runner.support.units import parse_indexes

_MAX_FILE_BYTES = 64 * 1024


def host_root() -> Path:
    """The folder that holds the host's `sys/` and `dev/`."""
    return Path(os.environ.get("DLM_HOST_ROOT") or "/").expanduser().absolute()


def pci_folder(address: str) -> Path:
    return host_root() / "sys/bus/pci/devices" / address


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_FILE_BYTES).decode(errors="replace").strip()
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    return _number(read_text(path))


def read_cpus(path: Path) -> tuple[int, ...]:
    try:
        return parse_indexes(read_text(path))
    except ValueError:
        return ()


def parse_properties(text: str) -> dict[str, int]:
    """Parse the lines of the form `key number`, and ignore the others."""
    properties = {}
    for line in text.splitlines():
        words = line.split()
        if len(words) == 2 and (value := _number(words[1])) is not None:
            properties[words[0]] = value
    return properties


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 20 else None
