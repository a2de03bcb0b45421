"""Everything that an executor needs to run one command."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from runner.specs.job import ContainerSpec, Mount
from runner.support.processes import Ending

_SHELL_SIGNAL_BASE = 128

Limit = Literal["cpus", "memory"]


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    workdir: str
    env: dict[str, str]
    timeout_s: float
    options: ContainerSpec = field(default_factory=ContainerSpec)
    cores: tuple[int, ...] = ()
    image: str = ""
    mounts: tuple[Mount, ...] = ()
    """dlm's own, beside the user's in `options`."""
    devices: tuple[tuple[Path, str], ...] = ()
    nvidia_uuids: tuple[str, ...] = ()
    gpu_keys: tuple[str, ...] = ()
    lease_fds: tuple[int, ...] = ()
    job_id: str = ""
    image_digest: str = ""
    grace_s: float = 0.0
    """How long its processes get between TERM and KILL, on the host. Default: half a second."""


def device_paths(device: str) -> tuple[str, str]:
    """Split `HOST[:INSIDE][:PERMISSIONS]` into the paths on the host and in the container."""
    source, _, rest = device.partition(":")
    inside = rest.partition(":")[0] if rest.startswith("/") else source
    return source, inside


def with_shell_signal(ending: Ending) -> Ending:
    """Read exit status 128+n as death by signal n, which is how a shell reports it."""
    if ending.exit_code is not None and 0 < ending.exit_code - _SHELL_SIGNAL_BASE <= signal.SIGSYS:
        return replace(ending, exit_code=None, signal_number=ending.exit_code - _SHELL_SIGNAL_BASE)
    return ending
