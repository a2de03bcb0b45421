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
    kind = known_kind(job)
    if kind is None:
        raise UsageError(
            f"{job.model} is a job of the kind '{kind_name(job)}', which this dlm lacks",
            f"Its kinds are {', '.join(kind_names())}.",
        )
    return kind


def known_kind(job: Job) -> Kind | None:
    """The job's kind, or None where this dlm lacks it. The stored results of such a job can still be read."""
    module = module_of(kind_name(job), "kind")
    return module.KIND if module else None


@cache
def module_of(kind: str, part: str) -> ModuleType | None:
    """The module `runner.kinds.<kind>.<part>`, or None where the kind has none. It is imported on first use."""
    name = f"{kinds.__name__}.{kind}.{part}"
    if kind not in kind_names() or importlib.util.find_spec(name) is None:
        return None
    return importlib.import_module(name)
