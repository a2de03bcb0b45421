"""Make containers that are removed even if dlm is killed. Run with an owner's mark, it removes that owner's."""

from __future__ import annotations

import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import count
from typing import Any

from docker import DockerClient
from docker.errors import APIError, DockerException

from runner.errors import MachineError
from runner.support import progress, stopping
from runner.support.container_labels import OWNER_LABEL, new_owner_mark, owned_containers, remove_containers
from runner.support.docker_client import connect
from runner.support.processes import run_on_death

# The lease ends a running container by itself within this time, and gives root's files back on the way.
_ENDS_BY_ITSELF_S = 0.7
_LOOK_AGAIN_S = 0.1
_MADE_WITHIN_S = 30


class ContainerOwner:
    """When it closes, or dlm dies, none of its containers is left but the kept ones. Several threads may use it."""

    def __init__(self, client: DockerClient) -> None:
        self._client = client
        self._mark = new_owner_mark()
        self._being_made: set[str] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> ContainerOwner:
        self._stack = ExitStack()
        self._set_last_argument = self._stack.enter_context(run_on_death([sys.executable, "-m", __name__, self._mark]))
        self._stack.callback(self._remove_own)
        return self

    def __exit__(self, *_: object) -> None:
        with stopping.deferred():
            self._stack.close()

    def create(self, config: dict[str, Any], name: str) -> None:
        """The engine finishes a container whose caller has died, so the clean-up is told which names to wait for."""
        api: Any = self._client.api
        labels = {**config.get("Labels", {}), OWNER_LABEL: self._mark}
        with stopping.deferred():
            self._update(name, is_being_made=True)
            # After any other error there is no answer, and the container may yet come.
            try:
                api.create_container_from_config({**config, "Labels": labels}, name)
            except APIError:
                self._update(name, is_being_made=False)
                raise
            self._update(name, is_being_made=False)

    def _update(self, name: str, *, is_being_made: bool) -> None:
        with self._lock:
            self._being_made = self._being_made | {name} if is_being_made else self._being_made - {name}
            self._set_last_argument(" ".join(self._being_made))

    def _remove_own(self) -> None:
        if self._being_made:
            progress.say(f"waiting up to {_MADE_WITHIN_S} s to remove a container that the engine may still be making")
        try:
            _remove_those_of(self._client, self._mark, set(self._being_made), stopping.Deadline(_MADE_WITHIN_S))
        except (DockerException, OSError):
            progress.warn("the engine did not confirm that the run's containers are gone; `dlm clean` removes any")


def _remove_those_of(client: DockerClient, mark: str, awaited: set[str], deadline: stopping.Deadline) -> None:
    """Remove an owner's containers, and take each name out of `awaited` when it has appeared."""
    for look in count():
        found = [container for container in owned_containers(client, mark) if not container.is_kept]
        remove_containers(client, {container.id for container in found})
        awaited.difference_update(container.name for container in found)
        # While Docker fills a container's volumes it lists it, but removes nothing. So only an empty list is proof.
        if not (found or awaited) or deadline.passed:
            return
        if look:  # the second look is at once, since an ordinary close ends with it
            time.sleep(_LOOK_AGAIN_S)


def _clean_up_after(mark: str, being_made: str = "") -> None:
    awaited, deadline = set(being_made.split()), stopping.Deadline(_MADE_WITHIN_S)
    while not deadline.passed:
        time.sleep(_ENDS_BY_ITSELF_S)
        with suppress(MachineError, DockerException, OSError), closing(connect()) as client:
            _remove_those_of(client, mark, awaited, deadline)
            return


if __name__ == "__main__":
    _clean_up_after(*sys.argv[1:])
