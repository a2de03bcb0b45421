"""Write a MAD project as a models.yaml, for `dlm init --from`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import yaml

from runner.errors import UsageError
from runner.kinds.mad.keys import MODEL_FIELDS
from runner.kinds.mad.project import MadModel, final_models
from runner.kinds.mad.reading import read_project
from runner.suite.document import read_text
from runner.suite.keys import ENTRY
from runner.suite.loading import find_suite
from runner.support import progress


def converted_project(name: str, folder: Path) -> str:
    """A models.yaml, to lie in `folder`, with the same jobs as a MAD project."""
    path = find_suite(os.path.join(name, "models.json") if os.path.isdir(name) else name)
    if path.suffix.lower() != ".json":
        raise UsageError(f"--from takes a MAD project's models.json, not {name}")
    text = read_text(path, str(path))
    for warning in (warning for entry in read_project(path, text).entries for warning in entry.warnings):
        progress.warn(f"{warning.rstrip('.')}. It is left out.")
    entries = [_entry(model, folder) for model in final_models(path)]
    body = yaml.dump({"models": entries}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    return f"# Made from {path.name} by `dlm init --from`. The keys under `mad:` keep madengine's meaning.\n{body}"


def _entry(model: MadModel, folder: Path) -> dict[str, Any]:
    """A model that would make the whole file unreadable is refused, with its place in models.json."""
    values = ENTRY.read(model.node)
    entry: dict[str, Any] = model.entry | {key: list(values[key]) for key in ("tags", "skip_archs") if key in values}
    project = os.path.relpath(model.origin.folder, os.path.abspath(folder))
    return entry if project == "." else entry | {MODEL_FIELDS: entry[MODEL_FIELDS] | {"folder": project}}


class _Dumper(yaml.SafeDumper):
    """Writes whole numbers without quotes, since a suite's scalars keep their text, and lists of words on one line."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_number = re.fullmatch("0|[1-9][0-9]{0,17}", data)
        return self.represent_scalar(f"tag:yaml.org,2002:{'int' if is_number else 'str'}", data)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        words = all(isinstance(item, str) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=words)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)
