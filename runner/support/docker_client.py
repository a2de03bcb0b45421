"""Connect to the container engine that the `docker` command would use."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from runner.errors import MachineError

if TYPE_CHECKING:
    from docker import DockerClient

_REQUEST_TIMEOUT_S = 120
_MAX_CONNECTIONS = 128


def connect() -> DockerClient:
    """Connect to `DOCKER_HOST`, else `DOCKER_CONTEXT`, else the current context. The caller closes the client."""
    import docker
    from docker.context import ContextAPI
    from docker.context.config import get_current_context_name

    where = os.environ.get("DOCKER_HOST")
    try:
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if where or name == "default":
            return docker.from_env(timeout=_REQUEST_TIMEOUT_S, max_pool_size=_MAX_CONNECTIONS)
        context = ContextAPI.get_context(name)
        if context is None:
            raise MachineError(f"there is no Docker context '{name}'", "See `docker context ls`.")
        where = context.Host
        return docker.DockerClient(
            base_url=where, tls=context.TLSConfig or False, timeout=_REQUEST_TIMEOUT_S, max_pool_size=_MAX_CONNECTIONS
        )
    except (docker.errors.DockerException, OSError) as error:
        where = where or "unix:///var/run/docker.sock"
        if "PermissionError" in str(error):
            remedy = "Join the socket's group (`sudo usermod -aG docker $USER`) and log in again."
            raise MachineError(f"you may not use the container engine at {where}", remedy) from error
        remedy = "Start Docker or set DOCKER_HOST; `local`, `python` and `pip` releases run without it."
        raise MachineError(f"no container engine answers at {where}", remedy) from error
