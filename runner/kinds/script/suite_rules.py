"""How a suite describes a script."""

from __future__ import annotations

from runner.kinds.script.keys import SCRIPT_KEYS
from runner.specs.script import ScriptSpec
from runner.suite.contents import Surroundings
from runner.suite.rules import SuiteRules
from runner.suite.value_types import Values


class ScriptRules(SuiteRules):
    keys = SCRIPT_KEYS
    markers = ("script",)

    def make_spec(self, values: Values, around: Surroundings) -> ScriptSpec:
        files = {name: around.sources.resolve(source) for name, source in values.get("files", {}).items()}
        folder = str(values.node.origin.folder)
        return values.make(ScriptSpec, path=values["script"], suite_folder=folder, files=files)


RULES = ScriptRules()
