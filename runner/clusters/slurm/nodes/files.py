"""The files in an attempt's folder by which the first node directs a launch, and each node answers."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from runner.records import Attempt, Gpu
from runner.specs.base import Frozen
from runner.support import outlet
from runner.support.files import write_atomically

ORDER = "order.json"
START, STOP, READY, HEARTBEAT, ATTEMPT = "start", "stop", "ready", "heartbeat", "attempt.json"


class Order(Frozen, frozen=True):
    run_folder: str
    job: str
    addresses: tuple[str, ...]
    port: int
    stop_files: tuple[str, ...]
    """A node stops when any of these is there."""
    only_prepare: bool = False


def node_folder(attempt_folder: Path, rank: int) -> Path:
    return attempt_folder / f"node-{rank}"


def is_there(path: Path) -> bool:
    """Ask by listing the folder: NFS goes on saying for a while that a name which was missing still is."""
    try:
        return path.name in os.listdir(path.parent)
    except OSError:
        return False


def mark_ready(folder: Path, gpus: tuple[Gpu, ...]) -> None:
    write_atomically(folder / READY, msgspec.json.encode(gpus))


def leased_gpus(folder: Path) -> tuple[Gpu, ...]:
    """Those of a node that got ready, even if it was stopped before it could leave an attempt."""
    try:
        return msgspec.json.decode((folder / READY).read_bytes(), type=tuple[Gpu, ...])
    except (OSError, msgspec.DecodeError):
        return ()


def store_attempt(folder: Path, attempt: Attempt) -> None:
    write_atomically(folder / ATTEMPT, outlet.as_json(attempt), durable=True)


def read_attempt(folder: Path) -> Attempt | None:
    with suppress(OSError, msgspec.DecodeError):
        if is_there(folder / ATTEMPT):
            return msgspec.json.decode((folder / ATTEMPT).read_bytes(), type=Attempt)
    return None
