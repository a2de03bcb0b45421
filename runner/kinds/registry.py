"""The module that knows each kind of work. It is imported late, so that scripts never pay for numpy."""

from __future__ import annotations

import importlib
from typing import Protocol, cast

from runner.kinds.work import Command, LaunchContext, Work
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.specs.model import ModelSpec
from runner.specs.release import Runtime
from runner.specs.script import ScriptSpec

_MODULES = {ModelSpec: "model.work", ScriptSpec: "script.work", MadSpec: "mad.work"}


class Kind(Protocol):
    def fetch(self, job: Job) -> None:
        """Do the downloads only, for cluster nodes that are offline."""

    def prepare(self, job: Job, runtime: Runtime) -> Work:
        """Make all that the job needs. Raises `SetupError`."""

    def preview(self, job: Job, context: LaunchContext) -> Command:
        """The command for a dry run, with nothing prepared."""


def kind_of(job: Job) -> Kind:
    return cast(Kind, importlib.import_module(f"runner.kinds.{_MODULES[type(job.work)]}"))
