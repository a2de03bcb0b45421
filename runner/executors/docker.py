"""The executor for Docker and Podman."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack

from runner.executors.container_options import ContainerOptions
from runner.executors.engine import EngineTraits
from runner.executors.interface import Executor
from runner.executors.launch import Launch, Limit
from runner.support.container_labels import OwnedContainer
from runner.support.processes import Ending


class DockerExecutor(Executor):
    def open(self) -> None:
        # The Docker SDK is slow to import, and a dry run does not need it.
        from runner.executors.containers import Containers

        self._stack = ExitStack()
        self._containers = self._stack.enter_context(Containers(self.run_id, keep_alive=self.keep_alive))

    def close(self) -> None:
        self._stack.close()

    def run(self, launch: Launch, on_output: Callable[[bytes], None], on_dropped: Callable[[Limit], None]) -> Ending:
        return self._containers.run(launch, on_output, on_dropped)

    @staticmethod
    def command_line(launch: Launch) -> list[str]:
        return ContainerOptions(launch).as_docker_run()

    def has_own_networks(self) -> bool:
        return self._containers.has_bridge()

    @property
    def traits(self) -> EngineTraits:
        return self._containers.traits

    def gpu_holders(self) -> Mapping[str, OwnedContainer]:
        return self._containers.gpu_holders()
