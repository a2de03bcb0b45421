"""The suites that `dlm init` writes."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from runner.errors import UsageError
from runner.kinds.mad.keys import MODEL_FIELDS
from runner.kinds.mad.project import MadModel, find_models, generated_models
from runner.kinds.mad.reading import read_project
from runner.suite.document import read_text
from runner.suite.keys import ENTRY
from runner.suite.loading import find_suite
from runner.support import progress

SCRIPT_PATH = "scripts/example.sh"
EXAMPLE_SCRIPT = """\
#!/bin/sh
# A script starts in an empty folder, $DLM_OUT, and what it leaves there is kept. The suite's folder is $DLM_SUITE.
# It fails by exiting with another status than 0. Each key of its matrix arrives as DLM_<KEY>.
set -eu
seq "$DLM_COUNT" >numbers.txt
echo "performance: $(wc -c <numbers.txt) size_bytes"
"""

_MAX_MODELS_FOUND = 50
_HEADING = """\
# The models and scripts that `dlm run` runs. Paths are relative to this file, and `dlm schema` lists every key.
defaults:
  timeout: 10m

# releases:                    # run on one with --release NAME; rocm-X.Y and ort-X.Y.Z are built in
#   candidate: {image: registry.example/ort:rc1, gpu: amd}

models:
"""
_EXAMPLE_MODEL = """\
  - name: example-model
    tags: [example]
    onnx: {prepare: dlm:prepare/generate.py, output: conv.onnx}    # put the path of your own model here
    matrix: {batch: [1, 4]}
"""
_SCRIPT_ENTRY = f"""
  - name: example-script
    tags: [example]
    script: {SCRIPT_PATH}
    matrix: {{count: [10, 1000]}}
"""


def starter_suite(folder: Path) -> str:
    """An entry for each model file in the folder and those just below it, else for a generated one."""
    paths = (path.relative_to(folder) for pattern in ("*.onnx", "*/*.onnx") for path in sorted(folder.glob(pattern)))
    found = [path for path in paths if str(path).isprintable() and not path.parts[0].startswith(".")]
    entries = [
        f"  - name: {_scalar(str(path.with_suffix('')))}\n    onnx: {_scalar(f'./{path}')}\n"
        for path in found[:_MAX_MODELS_FOUND]
    ]
    if len(found) > len(entries):
        progress.warn(f"only the first {_MAX_MODELS_FOUND} of {len(found)} model files are listed")
    return _HEADING + ("\n".join(entries) or _EXAMPLE_MODEL) + _SCRIPT_ENTRY


def _scalar(text: str) -> str:
    return (
        text
        if re.fullmatch(r"[\w./-]+", text) and text.lower() not in ("null", "-")
        else json.dumps(text, ensure_ascii=False)
    )


def converted_project(name: str, folder: Path) -> str:
    """A models.yaml, to lie in `folder`, with the same jobs as a MAD project."""
    path = find_suite(os.path.join(name, "models.json") if os.path.isdir(name) else name)
    if path.suffix.lower() != ".json":
        raise UsageError(f"--from takes a MAD project's models.json, not {name}")
    text = read_text(path, str(path))
    for warning in (warning for entry in read_project(path, text).entries for warning in entry.warnings):
        progress.warn(f"{warning.rstrip('.')}. It is left out.")
    entries = [_entry(model, folder) for model in _updated(find_models(path, text))]
    body = yaml.dump({"models": entries}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    return f"# Made from {path.name} by `dlm init --from`. The keys under `mad:` keep madengine's meaning.\n{body}"


def _updated(models: list[MadModel]) -> list[MadModel]:
    final: dict[str, MadModel] = {}
    for generator in filter(None, dict.fromkeys(model.generator for model in models)):
        names = [model.entry["name"] for model in models if model.generator == generator]
        final |= {model.entry["name"]: model for model in generated_models(generator, names)}
    return [final.get(model.entry["name"], model) for model in models]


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
