"""Find the kinds of job. Each folder beside this file is one, so a new kind needs no line here."""

from __future__ import annotations

import importlib
import importlib.util
from functools import cache
from pathlib import Path
from types import ModuleType

from runner import kinds
from runner.errors import UsageError
from runner.kinds.interface import Kind
from runner.specs.job import CustomSpec, Job


@cache
def kind_names() -> tuple[str, ...]:
    files = [file for folder in kinds.__path__ for file in Path(folder).glob("*/kind.py")]
    return tuple(sorted({file.parent.name for file in files}))


def kind_name(job: Job) -> str:
    if isinstance(job.work, CustomSpec):
        return job.work.kind
    return str(job.work.__struct_config__.tag)


def kind_of(job: Job) -> Kind:
    name = kind_name(job)
    module = module_of(name, "kind")
    if module is None:
        raise UsageError(f"{job.model} is a job of the kind '{name}', which this dlm lacks", "Upgrade dlm.")
    kind: Kind = module.KIND
    return kind


@cache
def module_of(kind: str, part: str) -> ModuleType | None:
    """The module `runner.kinds.<kind>.<part>`, or None where the kind has none. It is imported on first use."""
    name = f"{kinds.__name__}.{kind}.{part}"
    if kind not in kind_names() or importlib.util.find_spec(name) is None:
        return None
    return importlib.import_module(name)
