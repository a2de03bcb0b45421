"""The executors of one run, each opened when a job first needs it."""

from __future__ import annotations

import threading
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from runner.errors import MachineError
from runner.executors.interface import EngineUnavailable, Executor
from runner.executors.registry import executor_class, executor_names
from runner.specs.base import ExecutorName
from runner.support import stopping

if TYPE_CHECKING:
    from runner.support.container_labels import OwnedContainer


class ExecutorPool:
    """Several threads may use it at once. The caller closes it."""

    def __init__(self, run_id: str = "", *, keep_alive: bool = False) -> None:
        self._run_id = run_id
        self._keep_alive = keep_alive
        self._opened: dict[ExecutorName, Executor | EngineUnavailable] = {}
        self._lock = threading.Lock()
        self._stack = ExitStack()

    def get(self, name: ExecutorName) -> Executor:
        """Return the open executor. Raises `EngineUnavailable` for one that cannot be opened, and tries only once."""
        with self._lock:
            if name not in self._opened:
                self._opened[name] = self._open(name)
            executor = self._opened[name]
        if isinstance(executor, EngineUnavailable):
            raise executor
        return executor

    def gpu_holders(self) -> dict[str, OwnedContainer]:
        """Ask every executor, even one that this run does not use: another run's container may be on the GPU."""
        return {key: holder for executor in self.available() for key, holder in executor.gpu_holders().items()}

    def available(self) -> list[Executor]:
        """Open every executor that this machine has."""
        executors = []
        for name in executor_names():
            with suppress(EngineUnavailable):
                executors.append(self.get(name))
        return executors

    def close(self) -> None:
        self._opened.clear()
        self._stack.close()

    def _open(self, name: ExecutorName) -> Executor | EngineUnavailable:
        executor = executor_class(name)(self._run_id, keep_alive=self._keep_alive)
        try:
            with stopping.deferred():
                executor.open()
                self._stack.callback(executor.close)
        except MachineError as error:
            return EngineUnavailable(error.cause, error.remedy)
        return executor
