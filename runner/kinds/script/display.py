"""How reports show a script."""

from __future__ import annotations

from runner.kinds.script.kind import script_of
from runner.reports.display import Display
from runner.specs.job import Job


class ScriptDisplay(Display):
    def arguments(self, job: Job) -> tuple[str, ...]:
        return script_of(job).args


DISPLAY = ScriptDisplay()
