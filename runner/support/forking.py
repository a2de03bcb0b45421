"""Start dlm's own Python children from a fork server, which spares each of them the same imports."""

from __future__ import annotations

import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.support import stopping
from runner.support.telemetry import telemetry_env

_SERVE = (
    "import sys; sys.path[:] = filter(None, sys.path); from runner.support.fork_server import serve;"
    "serve(int(sys.argv[1]), sys.argv[2:])"
)
_READY_WITHIN_S = 60.0


class Forked:
    """The first process of a forked tree, with as much of `subprocess.Popen` as `run_process` needs."""

    def __init__(self, status: int) -> None:
        self._status = status
        self.returncode: int | None = None
        self.pid = int(os.read(status, 32) or 0)

    def wait(self, timeout: float) -> None:
        if _is_readable(self._status, timeout):  # it holds the pipe's other end, and writes no more
            self.returncode = 0
        os.close(self._status)


class ForkServer:
    """Several threads may use it at once."""

    def __init__(self, modules: Sequence[str], env: Mapping[str, str]) -> None:
        import socket  # a run of scripts starts no server

        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._is_ready: bool | None = None
        self._lock = threading.Lock()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(theirs.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**telemetry_env(), **env, "OPENBLAS_NUM_THREADS": "1"},
                cwd="/",
                pass_fds=(theirs.fileno(),),
                start_new_session=True,
            )

    def wait_until_ready(self) -> bool:
        """Whether it can fork. If its imports failed, a child that is started in the usual way shows why."""
        with self._lock:
            deadline = stopping.Deadline(_READY_WITHIN_S)
            while self._is_ready is None:
                if _is_readable(self._connection.fileno(), 0.1):
                    self._is_ready = bool(self._connection.recv(32))
                elif deadline.passed:
                    self._process.kill()
                stopping.check()
            return self._is_ready

    def fork(
        self, argv: Sequence[str | Path], cwd: Path | None, deadline_s: float, descriptors: Sequence[int]
    ) -> Forked | None:
        """Start a Python command under a supervisor. None says that the server has died, and nothing was started.

        The descriptors are those of the output, the lease, the report and the environment.
        """
        import socket

        order = {
            "argv": list(map(str, argv)),
            "cwd": os.path.abspath(cwd or "."),
            "cores": list(os.sched_getaffinity(0)),
            "deadline_s": deadline_s,
        }
        status, status_writer = os.pipe()
        with suppress(OSError):
            socket.send_fds(self._connection, [json.dumps(order).encode()], [status_writer, *descriptors])
        os.close(status_writer)
        if (forked := Forked(status)).pid:
            return forked
        os.close(status)
        return None

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


class _Servers:
    lock = threading.Lock()
    users = 0
    started: dict[object, ForkServer] = {}


@contextmanager
def servers_allowed() -> Iterator[None]:
    """Let servers be started within this block, and end them after it."""
    with _Servers.lock:
        _Servers.users += 1
    try:
        yield
    finally:
        with stopping.deferred(), _Servers.lock:
            _Servers.users -= 1
            while _Servers.started and not _Servers.users:
                _Servers.started.popitem()[1].close()


def server_for(modules: Sequence[str], env: Mapping[str, str]) -> ForkServer | None:
    """Return the server that imports these modules in this environment, and start it if need be."""
    key = (tuple(modules), *sorted(env.items()))
    with stopping.deferred(), _Servers.lock:
        if _Servers.users and key not in _Servers.started:
            _Servers.started[key] = ForkServer(modules, env)
        return _Servers.started.get(key)


def wait_until_idle() -> None:
    """Wait for the imports of a server that was started ahead of need, so that they disturb no timing."""
    for server in list(_Servers.started.values()):
        server.wait_until_ready()


def _is_readable(descriptor: int, timeout_s: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(timeout_s * 1000))
