"""A suite of scripts whose output a test sets from night to night."""

import json
import shlex
import sys
from pathlib import Path

import dlm

_SCRIPT = 'cd "$DLM_SUITE"; if [ -e "$1.$RELEASE" ]; then . "./$1.$RELEASE"; else . "./$1.any"; fi\n'


def latency(milliseconds):
    return f"echo 'performance: {milliseconds} ms latency'"


def accuracy(score):
    return f"echo 'performance: {score} accuracy'"


def found(report):
    """The verdict on each model's status or metric, but for those that did not change."""
    return {(one.model, one.metric): one.verdict for one in report.changes if one.verdict != "unchanged"}


class Lab:
    """Runs go through the Python API, which is far quicker to start than the command."""

    def __init__(self, command):
        self.command = command
        self.folder = command.folder
        self.results = self.folder / "dlm-results"
        self.entries = {}
        command.write("job.sh", _SCRIPT)

    def set(self, model, script, *, on="any", **keys):
        self.command.write(f"{model}.{on}", script)
        self.entries.setdefault(model, {"name": model, "script": "job.sh", "args": [model]}).update(keys)
        self._write_suite()

    def remove(self, model):
        entry = self.entries.pop(model)
        self._write_suite()
        return entry

    def run(self, **keywords):
        return dlm.run(**keywords)

    def killed_run(self, **keywords):
        """A run that died with none of its jobs finished."""
        folder = Path(self.run(**keywords).folder)
        for path in (*folder.glob("jobs/*/*/record.json"), folder / "ended.json"):
            path.unlink()
        return folder

    def paste(self, command):
        """Run a command that a report printed."""
        program, *words = shlex.split(command)
        assert program == "dlm"
        return self.command(*words)

    def _write_suite(self):
        releases = {name: {"python": sys.executable, "env": {"RELEASE": name}} for name in ("old", "mid", "new")}
        releases["old"]["provides"] = ["legacy"]
        self.command.write("models.yaml", json.dumps({"releases": releases, "models": list(self.entries.values())}))
