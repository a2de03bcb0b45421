"""What Slurm's gres.conf and slurm.conf say of one node's GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.machine.sysfs import host_root
from runner.support.units import parse_indexes

_FOLDERS = ("etc/slurm", "etc/slurm-llnl", "run/slurm/conf")
_MAX_INCLUDE_DEPTH = 8


@dataclass(frozen=True)
class GresDevice:
    """One GPU of gres.conf. With `MultipleFiles` it has more than one file."""

    files: tuple[str, ...]
    type: str = ""


@dataclass(frozen=True)
class NodeConfiguration:
    autodetect: str = ""
    """`rsmi`, `nvml` and the like. Empty where it is off."""
    devices: tuple[GresDevice, ...] = ()
    """Those that have a number, in the order that Slurm gives them without autodetection."""
    count: int | None = None
    """How many GPUs slurm.conf gives the node. None where it does not list the node."""


def read_configuration(node: str) -> NodeConfiguration:
    """Read what Slurm's files say of a node. A file that cannot be read counts as empty."""
    if configured := os.environ.get("SLURM_CONF"):
        slurm_conf = Path(configured)
    else:
        candidates = [host_root() / folder / "slurm.conf" for folder in _FOLDERS]
        slurm_conf = next((path for path in candidates if os.path.exists(path)), candidates[0])
    gres_conf = _with_includes(slurm_conf.parent / "gres.conf")
    devices = _devices(gres_conf, node)
    counts = _gpu_counts(_with_includes(slurm_conf), node)
    if counts is None:
        return NodeConfiguration(_autodetect(gres_conf, node), tuple(devices))
    total = sum(count for _, count in counts)
    return NodeConfiguration(_autodetect(gres_conf, node), tuple(_in_order_of(counts, devices)), total)


def gpu_files(gres_conf: str, node: str) -> list[str]:
    """List the device files that the text of a gres.conf names for a node's GPUs."""
    return [file for device in _devices(gres_conf, node) for file in device.files]


def _devices(gres_conf: str, node: str) -> list[GresDevice]:
    devices = []
    for line in _settings(gres_conf):
        if line.get("name", "").lower() != "gpu" or node not in (_expand(line.get("nodename", "")) or [node]):
            continue
        kind = line.get("type", "").lower()
        if files := _expand(line.get("multiplefiles", "")):
            devices.append(GresDevice(tuple(files), kind))
        devices += [GresDevice((file,), kind) for file in _expand(line.get("file", ""))]
    return devices


def _autodetect(gres_conf: str, node: str) -> str:
    """Find a node's AutoDetect method. Its own setting beats the global one, wherever it stands.

    See `_handle_local_autodetect` in https://github.com/SchedMD/slurm/blob/284c3b95f08a/src/interfaces/gres.c
    """
    for_all = for_node = ""
    for line in _settings(gres_conf):
        if "autodetect" not in line:
            continue
        if node in _expand(line.get("nodename", "")):
            for_node = line["autodetect"]
        elif next(iter(line)) == "autodetect":  # after `Name=`, Slurm ignores it
            for_all = line["autodetect"]
    method = (for_node or for_all).lower()
    return "" if method == "off" else method


def _gpu_counts(slurm_conf: str, node: str) -> list[tuple[str, int]] | None:
    """Read a node's `Gres=gpu:mi210:2,gpu:mi100:1` as each type with its count."""
    default = ""
    for line in _settings(slurm_conf):
        names = line.get("nodename", "")
        if names.upper() == "DEFAULT":
            default = line.get("gres", default)
        elif node in _expand(names):
            return _parse_gres(line.get("gres", default)) or None
    return None


def _parse_gres(gres: str) -> list[tuple[str, int]]:
    counts = []
    for resource in gres.lower().split(","):
        parts = [part for part in resource.split(":") if part != "no_consume"]
        if parts[:1] != ["gpu"]:
            continue
        count = 1
        if re.fullmatch(r"[0-9]{1,6}", parts[-1]):
            count = int(parts.pop())
        gpu_type = parts[1] if len(parts) > 1 else ""
        counts.append((gpu_type, count))
    return counts


def _in_order_of(counts: list[tuple[str, int]], devices: list[GresDevice]) -> list[GresDevice]:
    """Order gres.conf's devices as Slurm does: type by type, and no more than it counts.

    See `_merge_gres2` in https://github.com/SchedMD/slurm/blob/284c3b95f08a/src/interfaces/gres.c
    """
    ordered: list[GresDevice] = []
    for kind, count in counts:
        ordered += [device for device in devices if kind in ("", device.type)][:count]
    return ordered


def _with_includes(path: Path, depth: int = 0) -> str:
    try:
        text = path.read_text(errors="replace")
    except (OSError, ValueError):
        return ""
    if depth == _MAX_INCLUDE_DEPTH:
        return text

    def included(match: re.Match[str]) -> str:
        return _with_includes(path.parent / match[1], depth + 1)

    return re.sub(r"^[ \t]*include[ \t]+([^\s#]+)", included, text, flags=re.IGNORECASE | re.MULTILINE)


def _settings(text: str) -> Iterator[dict[str, str]]:
    """Yield each line's `Key=value` pairs, with the keys in lower case. A backslash continues a line."""
    joined = re.sub(r"\\[ \t]*\n", "", re.sub(r"#.*", "", text))
    for line in joined.splitlines():
        pairs = re.findall(r'(\w+)\s*=\s*("[^"]*"|\S+)', line)
        yield {key.lower(): value.strip('"') for key, value in pairs}


def _expand(names: str) -> list[str]:
    """Expand `n[01-02,5],m` to n01, n02, n5 and m."""
    expanded = []
    for name in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", names):
        match = re.fullmatch(r"([^\[]*)\[([0-9,-]+)\](.*)", name)
        if not match:
            expanded.append(name)
            continue
        for span in match[2].split(","):
            with suppress(ValueError):
                width = len(span.partition("-")[0])
                for number in parse_indexes(span):
                    expanded += _expand(f"{match[1]}{number:0{width}}{match[3]}")
    return expanded
