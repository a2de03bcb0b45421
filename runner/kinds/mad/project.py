"""Find a project's models, and put each in the form of a models.yaml entry."""

from __future__ import annotations

import json
import os
import posixpath
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.errors import SuiteError
from runner.kinds.mad.json_files import array_elements
from runner.kinds.mad.keys import MAD_KEYS, MODEL_FIELDS
from runner.suite.document import Node, Origin, read_text

GENERATOR = "get_models_json.py"
GENERATOR_TIMEOUT_S = 300

_GPU_FIELDS = ("gpus_per_node", "gpu_count", "n_gpus", "num_gpus", "ngpus")
_NATIVE_NAMES = {"tags": "tags", "owner": "owner", "skip_gpu_arch": "skip_archs", "env_vars": "env"}
_MAD_FIELDS = {name for key in MAD_KEYS for name in (key.name, *key.also)} - {"folder", "script"}
KNOWN_FIELDS = frozenset(("name", "description", "timeout", *_GPU_FIELDS, *_NATIVE_NAMES, *_MAD_FIELDS))


@dataclass(frozen=True)
class MadModel:
    entry: dict[str, Any]
    """As models.yaml would hold it."""
    origin: Origin
    line: int | None
    unknown_fields: tuple[str, ...]
    generator: Path | None = None

    @property
    def node(self) -> Node:
        return Node.from_data(self.entry, self.origin, self.line, key=str(self.entry["name"])[:80])


def find_models(path: Path, text: str) -> list[MadModel]:
    """List the models of the project's own file, then those of each folder under scripts/."""
    project = Path(os.path.abspath(path)).parent
    models = _listed(text, Origin(str(path), project), "")
    for folder in sorted(filter(Path.is_dir, (path.parent / "scripts").glob("*"))):
        listing, generator = folder / "models.json", folder / GENERATOR
        if listing.exists() and generator.exists():
            raise SuiteError(f"it holds both models.json and {GENERATOR}", "Keep one.", file=str(folder))
        if listing.exists():
            models += _listed(read_text(listing, str(listing)), Origin(str(listing), project), folder.name)
        elif generator.exists():
            models += generated_models(generator, ())
    return models


def generated_models(generator: Path, selected: Collection[str]) -> list[MadModel]:
    """Run a generator for its models. It is the user's program, so it gets a process of its own and a deadline."""
    from runner.support.processes import run_process

    program, folder = Path(os.path.abspath(generator)), generator.parent.name
    origin = Origin(str(generator), program.parents[2])
    with tempfile.TemporaryDirectory(prefix="dlm-") as scratch:
        answer, wanted = Path(scratch, "models.json"), Path(scratch, "selected.json")
        wanted.write_text(json.dumps([name.removeprefix(f"{folder}/") for name in selected]))
        argv = (sys.executable, "-B", Path(__file__).with_name("list_models.py"), program, answer, wanted)
        ending = run_process(argv, timeout_s=GENERATOR_TIMEOUT_S, cwd=origin.folder)
        if not (ending.succeeded and answer.exists()):
            last_line = ending.output.strip().rpartition("\n")[2]
            remedy = "It runs on dlm's Python, and of madengine it can import only CustomModel."
            raise SuiteError(f"it {ending} and listed no models: {last_line}", remedy, file=origin.name)
        listed = array_elements(read_text(answer, origin.name), origin.name)
    return [_model(fields, origin, None, folder, generator) for fields, _ in listed]


def _listed(text: str, origin: Origin, folder: str) -> list[MadModel]:
    return [_model(fields, origin, line, folder) for fields, line in array_elements(text, origin.name)]


def _model(fields: Any, origin: Origin, line: int | None, folder: str, generator: Path | None = None) -> MadModel:
    if not (isinstance(fields, dict) and isinstance(fields.get("name"), str) and fields["name"].strip()):
        raise SuiteError("this model has no name", 'Write {"name": ..., "scripts": ...}.', file=origin.name, line=line)
    given = {key: value for key, value in fields.items() if value not in ("", None)}
    mad = {key: value for key, value in given.items() if key in _MAD_FIELDS}
    if folder:
        mad.setdefault("scripts", ".")
        for key in ("dockerfile", "scripts"):
            if isinstance(mad.get(key), str):
                mad[key] = posixpath.normpath(posixpath.join("scripts", folder, mad[key]))
    entry: dict[str, Any] = {"name": f"{folder}/{fields['name']}" if folder else fields["name"]}
    if isinstance(given.get("description"), str):
        entry["description"] = given["description"]
    for key, native in _NATIVE_NAMES.items():
        if given.get(key):
            entry[native] = given[key]
    entry["gpus"] = _gpus(next((fields[key] for key in _GPU_FIELDS if key in fields), ""))
    if "timeout" in given and not str(given["timeout"]).startswith("-"):
        entry["timeout"] = given["timeout"]
    entry[MODEL_FIELDS] = mad
    return MadModel(entry, origin, line, tuple(key for key in fields if key not in KNOWN_FIELDS), generator)


def _gpus(count: Any) -> str:
    """Read a count of GPUs. To madengine, -1 is all of them and whatever is not a number is one."""
    text = str(count).strip()
    if text in ("-1", "all"):
        return "all"
    return text if text.isdecimal() else "1"
