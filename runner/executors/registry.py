"""The executors, by name. Each is imported when it is first used."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.executors.interface import Executor
    from runner.specs.base import ExecutorName

_EXECUTORS: dict[ExecutorName, str] = {
    "docker": "runner.executors.docker:DockerExecutor",
    "local": "runner.executors.local:LocalExecutor",
    "apptainer": "runner.executors.apptainer:ApptainerExecutor",
}


def executor_names() -> tuple[ExecutorName, ...]:
    return tuple(_EXECUTORS)


def executor_class(name: ExecutorName) -> type[Executor]:
    module, _, class_name = _EXECUTORS[name].partition(":")
    found: type[Executor] = getattr(importlib.import_module(module), class_name)
    return found
