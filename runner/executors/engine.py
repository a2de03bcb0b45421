"""The ways in which container engines differ."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from docker import DockerClient

FIRST_PODMAN_WITH_CDI_REQUESTS = (5, 4)
"""Before it, Podman's Docker API silently ignores every device request:
https://github.com/podman-container-tools/podman/issues/19338
"""


@dataclass(frozen=True)
class EngineTraits:
    is_rootless: bool = False
    """In a rootless engine the container's root is the caller, and the host's groups do not exist."""
    podman_version: tuple[int, ...] = ()
    """Empty for Docker."""

    @classmethod
    def from_client(cls, client: DockerClient) -> EngineTraits:
        is_rootless = os.getuid() != 0 and "name=rootless" in (client.info().get("SecurityOptions") or ())
        version = client.version()
        if "Podman" not in str(version.get("Components")):
            return cls(is_rootless)
        numbers = re.findall(r"[0-9]+", str(version.get("Version")))[:2]
        return cls(is_rootless, tuple(map(int, numbers)) or (0,))

    @property
    def ignores_gpu_requests(self) -> bool:
        return bool(self.podman_version) and self.podman_version < FIRST_PODMAN_WITH_CDI_REQUESTS
