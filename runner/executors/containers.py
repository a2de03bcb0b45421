"""Run a job in a container that cannot outlive dlm."""

from __future__ import annotations

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from docker.errors import APIError, DockerException
from requests import ConnectionError as ConnectionLost

from runner.errors import MachineError, SetupError
from runner.executors.container_options import ContainerOptions
from runner.executors.container_output import ContainerOutput
from runner.executors.engine import EngineTraits
from runner.executors.launch import Launch, Limit, with_shell_signal
from runner.specs.job import ContainerSpec
from runner.support import progress, stopping
from runner.support.container_labels import GPUS_LABEL, KEPT_LABEL, OwnedContainer, owned_containers, remove_containers
from runner.support.container_owner import ContainerOwner
from runner.support.docker_client import connect
from runner.support.processes import Ending, follow

# The container ends its job within half a second of being asked. This is for one that does not.
_KILL_AFTER_S = 1.2
_ENGINE_RESTART_S = 60
_HAND_BACK_TIMEOUT_S = 600

_T = TypeVar("_T")


class Containers:
    """The containers of one run. When it closes, or dlm dies, none is left but those that `keep_alive` keeps."""

    def __init__(self, run_id: str, *, keep_alive: bool = False) -> None:
        self._run_id = run_id
        self._keep_alive = keep_alive
        self._stack = ExitStack()

    def __enter__(self) -> Containers:
        with ExitStack() as stack:
            self._client = stack.enter_context(closing(connect()))
            # requests would otherwise search the environment for proxies on each call to the local socket.
            self._client.api.trust_env = not self._client.api.base_url.startswith("http+docker://")
            self.traits = EngineTraits.from_client(self._client)
            self._owner = stack.enter_context(ContainerOwner(self._client))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with stopping.deferred():
            self._stack.close()

    def gpu_holders(self) -> dict[str, OwnedContainer]:
        """Map each GPU's key to the live container of any dlm that is using it."""
        with _engine_errors("listing containers"):
            found = _with_reconnect(lambda: owned_containers(self._client))
        return {key: container for container in found if container.is_live for key in container.gpu_keys}

    def has_bridge(self) -> bool:
        with _engine_errors("listing networks"):
            networks = _with_reconnect(self._client.api.networks)
        return any(network["Name"] == "bridge" and not network.get("Internal") for network in networks)

    def run(
        self, launch: Launch, on_output: Callable[[bytes], None], on_dropped: Callable[[Limit], None] = lambda _: None
    ) -> Ending:
        """Run a launch in a new container. `on_dropped` is told of each limit that the engine ignored."""
        options = self._options(launch)
        if launch.options.user not in (None, "root", "0", "0:0"):
            for mount in options.folders_to_hand_back:
                os.chmod(mount.source, 0o777)
        with stopping.deferred():
            try:
                return self._run(options, on_output, on_dropped, keep=self._keep_alive)
            finally:
                self._hand_back(options)

    def _options(self, launch: Launch) -> ContainerOptions:
        return ContainerOptions(launch, self.traits.is_rootless, bool(self.traits.podman_version))

    def _run(
        self,
        options: ContainerOptions,
        on_output: Callable[[bytes], None],
        on_dropped: Callable[[Limit], None],
        *,
        keep: bool,
    ) -> Ending:
        launch, api, stream = options.launch, self._client.api, ContainerOutput(on_output)
        name = f"dlm-{re.sub(r'[^A-Za-z0-9_.-]', '-', launch.job_id)[:80]}-{os.urandom(3).hex()}"
        container_labels = {
            GPUS_LABEL: "\n".join(launch.gpu_keys),
            "dlm.run": self._run_id,
            "dlm.job": launch.job_id,
        }
        if keep:
            container_labels[KEPT_LABEL] = str(os.getuid())

        def discard_unless_ended() -> None:
            if not stream.report:
                with suppress(DockerException, OSError):  # the owner tries again
                    remove_containers(self._client, {name})

        with ExitStack() as stack:
            stack.callback(discard_unless_ended)
            with _engine_errors("starting the container"):
                _with_reconnect(partial(self._owner.create, options.for_api(container_labels, keep=keep), name))
                for limit in self._dropped_limits(name, launch):
                    on_dropped(limit)
                lease = stack.enter_context(self._attached(name))
                api.start(name)
            started = time.monotonic()
            killer = threading.Timer(_KILL_AFTER_S, discard_unless_ended)
            stack.callback(_cancel, killer)

            def end() -> None:
                with suppress(OSError):
                    if stream.report:  # a kept container never closes its output
                        lease.shutdown(socket.SHUT_RDWR)
                    else:
                        lease.sendall(b"\n")
                        killer.start()

            def feed(chunk: bytes) -> None:
                stream.feed(chunk)
                if stream.is_complete:  # the engine takes the container down while the next one is made
                    end()

            deadline = stopping.Deadline(launch.timeout_s)
            has_reported = (lambda: stream.report is not None) if keep else None
            pauses: list[float] = []
            receive = partial(_receive, lease)
            timed_out = follow(lease.fileno(), feed, deadline, end, has_reported, receive, pauses.append)
            stream.flush()
            seconds = time.monotonic() - started
        if keep and stream.report:
            progress.say(f"kept the container: `docker exec -it {name} sh` enters it, and `dlm clean` removes it")
        ending = self._ending_of(name, stream.report, timed_out=timed_out, seconds=seconds)
        return replace(ending, held_up_s=sum(pauses))

    def _ending_of(self, name: str, report: re.Match[bytes] | None, *, timed_out: bool, seconds: float) -> Ending:
        """Work out how a container ended. One that was killed has sent no report."""
        if not report or timed_out or int(report[1]) > 128:
            stopping.check()
        if report:
            exit_code, oom_kills, *supervised = map(int, report.groups())
            return with_shell_signal(Ending(exit_code, None, timed_out, oom_kills > 0).as_supervised(*supervised))
        if timed_out or self._ran_out_of_memory(name, seconds):
            return Ending(timed_out=timed_out, out_of_memory=not timed_out, seconds=seconds)
        cause = "the container was ended from outside, by a restart of the engine or a `docker kill`"
        raise SetupError(cause, "Run the job again; --retries does so by itself.")

    def _dropped_limits(self, name: str, launch: Launch) -> list[Limit]:
        """List the limits that the engine cleared because it lacks their control group.

        See `verifyPlatformContainerResources` in https://github.com/moby/moby/blob/0092f12aa4d2/daemon/daemon_unix.go
        """
        if not (launch.cores or launch.options.memory_bytes):
            return []
        applied = self._client.api.inspect_container(name)["HostConfig"]
        dropped: list[Limit] = []
        if launch.cores and not applied.get("CpusetCpus"):
            dropped.append("cpus")
        if launch.options.memory_bytes and not applied.get("Memory"):
            dropped.append("memory")
        return dropped

    @contextmanager
    def _attached(self, name: str) -> Iterator[socket.socket]:
        attachment: Any = self._client.api.attach_socket(
            name, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        )
        # The SDK returns a read-only wrapper, and closing that leaves the connection open:
        # https://github.com/docker/docker-py/issues/1507
        connection: socket.socket = getattr(attachment, "_sock", attachment)
        try:
            yield connection
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            attachment._response.close()
            connection.close()

    def _ran_out_of_memory(self, name: str, seconds: float) -> bool:
        """Ask the engine's events, for a container whose first process was killed before it could report."""
        now = int(time.time())
        with suppress(DockerException, OSError):
            filters = {"container": name, "event": "oom"}
            events = self._client.api.events(since=now - int(seconds) - 5, until=now + 1, filters=filters, decode=True)
            return any(event.get("Action") == "oom" for event in events)
        return False

    def _hand_back(self, options: ContainerOptions) -> None:
        """Give the job's files to the caller, if its container was killed or lacked the right to do so itself."""
        folders = options.folders_to_hand_back
        if not any(_has_foreign_files(mount.source) for mount in folders):
            return
        as_root = ContainerSpec(user="0", network="none")
        launch = replace(options.launch, argv=("true",), env={}, options=as_root, timeout_s=_HAND_BACK_TIMEOUT_S)
        try:
            self._run(self._options(launch), lambda _: None, lambda _: None, keep=False)
        except SetupError as error:
            progress.warn(f"the files in {folders[0].source} still belong to the container's user: {error.cause}")


def _with_reconnect(request: Callable[[], _T]) -> _T:
    """Retry a request while the engine restarts, so that a restart costs only the jobs that were running."""
    deadline = stopping.Deadline(_ENGINE_RESTART_S)
    while True:
        try:
            return request()
        except ConnectionLost as error:
            if deadline.passed:
                raise MachineError("the container engine has stopped answering", "Start it again.") from error
            stopping.sleep(0.5)


def _cancel(timer: threading.Timer) -> None:
    timer.cancel()
    if timer.is_alive():
        timer.join()


def _receive(connection: socket.socket) -> bytes:
    try:
        return connection.recv(1 << 18)
    except OSError:
        return b""


def _has_foreign_files(folder: str) -> bool:
    entries = (os.path.join(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    try:
        return any(os.lstat(entry).st_uid != os.getuid() for entry in entries)
    except OSError:
        return True


@contextmanager
def _engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        explanation = str(error.explanation)
        remedies = {
            "could not select device driver": "Install the NVIDIA Container Toolkit.",
            "/bin/sh": "dlm needs a shell at /bin/sh in the image.",
            "bind source path does not exist": "The engine must run on this machine and see the same files.",
        }
        remedy = next((remedy for sign, remedy in remedies.items() if sign in explanation), "")
        raise SetupError(f"the engine refused {doing}: {explanation}", remedy) from error
    except (DockerException, OSError) as error:
        raise SetupError(f"the engine did not answer when {doing}: {error}") from error
