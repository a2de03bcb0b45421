"""Find dlm's containers by their labels."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from docker import DockerClient

OWNER_LABEL = "dlm.owner"
GPUS_LABEL = "dlm.gpus"
KEPT_LABEL = "dlm.kept"
_LIVE_STATES = ("running", "paused", "restarting", "stopping")
_STARTS_WITHIN_S = 300
_REMOVAL_TIMEOUT_S = 15


@dataclass(frozen=True)
class OwnedContainer:
    id: str
    name: str
    owner: str
    gpu_keys: tuple[str, ...]
    is_live: bool
    kept_by: str | None
    age_s: float

    @classmethod
    def from_listing(cls, entry: dict[str, Any]) -> OwnedContainer:
        labels = entry["Labels"]
        return cls(
            id=entry["Id"],
            name=(entry["Names"] or [entry["Id"][:12]])[0].lstrip("/"),
            owner=labels[OWNER_LABEL],
            gpu_keys=tuple(labels.get(GPUS_LABEL, "").split("\n")),
            is_live=entry["State"] in _LIVE_STATES,
            kept_by=labels.get(KEPT_LABEL),
            age_s=time.time() - entry["Created"],
        )

    @property
    def is_kept(self) -> bool:
        return self.kept_by is not None and self.is_live

    @property
    def is_leftover(self) -> bool:
        """Whether the dlm that made it is certainly gone. Someone else's kept container is theirs to remove."""
        if self.is_kept and os.getuid() != 0 and self.kept_by != str(os.getuid()):
            return False
        namespace, _, process = self.owner.partition("/")
        pid, _, rest = process.partition("/")
        if namespace == _namespace() and pid.isdecimal():
            return _has_ended(int(pid), start_time=rest.partition("/")[0])
        # An owner that cannot be seen from here shows that it lives by keeping its container running.
        return not self.is_live and self.age_s > _STARTS_WITHIN_S


def new_owner_mark() -> str:
    return f"{_namespace()}/{os.getpid()}/{_start_time(os.getpid())}/{os.urandom(4).hex()}"


def owned_containers(client: DockerClient, owner: str | None = None) -> list[OwnedContainer]:
    label = f"{OWNER_LABEL}={owner}" if owner else OWNER_LABEL
    return [OwnedContainer.from_listing(entry) for entry in client.api.containers(all=True, filters={"label": label})]


def remove_containers(client: DockerClient, container_ids: set[str]) -> None:
    """Remove containers, and wait for those that the engine is removing already."""
    from docker.errors import APIError, NotFound

    deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
    for container_id in container_ids:
        while True:
            try:
                client.api.remove_container(container_id, v=True, force=True)
                break
            except NotFound:
                break
            except APIError:  # "removal is already in progress": https://github.com/docker/compose/pull/10136
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _namespace() -> str:
    """Identify this boot and process namespace, outside which a process id means something else."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text()[:8]}-{Path('/proc/self/ns/pid').stat().st_ino}"


def _has_ended(pid: int, *, start_time: str) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:  # another user's process may be hidden in /proc
        return not isinstance(error, PermissionError)
    return _start_time(pid) != start_time


def _start_time(pid: int) -> str:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        if fields[0] != b"Z":
            return fields[19].decode()
    return ""
