"""Find a project's models, and put each in the form of a models.yaml entry."""

from __future__ import annotations

import json
import os
import posixpath
import re
import sys
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.errors import SuiteError
from runner.kinds.mad.distributed import GPU_FIELDS
from runner.kinds.mad.json_files import array_elements
from runner.kinds.mad.keys import MAD_KEYS, MODEL_FIELDS
from runner.suite.document import Node, Origin, read_text
from runner.support import run_memory

GENERATOR = "get_models_json.py"
GENERATOR_TIMEOUT_S = 300

_RUNNABLE = ("scripts", "dockerfile")
_NO_MODELS = re.compile(r"\..*|node_modules|__pycache__|(models|datasets)--.*")
_NATIVE_NAMES = {"tags": "tags", "owner": "owner", "skip_gpu_arch": "skip_archs", "env_vars": "env"}
_MAD_FIELDS = {name for key in MAD_KEYS for name in (key.name, *key.also)} - {"folder", "script"}
KNOWN_FIELDS = frozenset(("name", "description", "timeout", *GPU_FIELDS, *_NATIVE_NAMES, *_MAD_FIELDS))


@dataclass(frozen=True)
class MadModel:
    entry: dict[str, Any]
    """As models.yaml would hold it."""
    origin: Origin
    line: int | None
    unknown_fields: tuple[str, ...]
    generator: Path | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """As models.json holds them."""

    @property
    def node(self) -> Node:
        return Node.from_data(self.entry, self.origin, self.line, key=str(self.entry["name"])[:80])


def find_models(path: Path, text: str) -> list[MadModel]:
    """List the models of the project's own file, then those of each folder under scripts/."""
    project = Path(os.path.abspath(path)).parent
    models = _listed(text, Origin(str(path), project), "")
    for folder in _model_folders(path.parent / "scripts"):
        place = folder.relative_to(path.parent).as_posix()
        try:
            found = _models_in(folder, project, place)
        except SuiteError as error:
            if folder.parent == path.parent / "scripts":
                raise
            run_memory.warn_once(f"{folder} gives no models: {error}")  # that deep, the file may be another tool's
            continue
        if folder.parent == path.parent / "scripts" or any(one.fields.keys() & _RUNNABLE for one in found):
            models += found
        elif found:
            run_memory.warn_once(f"{folder} gives no models: none of its entries names `scripts` or a `dockerfile`")
    return models


def final_models(path: Path, selected: Collection[str] | None = None) -> list[MadModel]:
    """List the models with the fields that a generator gives them once they are selected. Default: all are."""
    models = find_models(path, read_text(path, str(path)))
    names = [model.entry["name"] for model in models] if selected is None else selected
    final: dict[str, MadModel] = {}
    for generator, project in {model.generator: model.origin.folder for model in models if model.generator}.items():
        final |= {model.entry["name"]: model for model in generated_models(generator, names, project=project)}
    return [final.get(model.entry["name"], model) for model in models]


def _model_folders(scripts: Path) -> Iterator[Path]:
    """Yield every folder below that lists models, by name. A link is followed only at the first level."""
    for top in sorted(filter(Path.is_dir, scripts.glob("*"))):
        for parent, folders, files in os.walk(top):
            is_environment = "pyvenv.cfg" in files
            folders[:] = sorted(name for name in folders if not (is_environment or _NO_MODELS.fullmatch(name)))
            if "models.json" in files or GENERATOR in files:
                yield Path(parent)


def _models_in(folder: Path, project: Path, place: str) -> list[MadModel]:
    listing, generator = folder / "models.json", folder / GENERATOR
    if listing.exists() and generator.exists():
        raise SuiteError(f"it holds both models.json and {GENERATOR}", "Keep one.", file=str(folder))
    if generator.exists():
        return generated_models(generator, (), project=project)
    return _listed(read_text(listing, str(listing)), Origin(str(listing), project), place)


def _name_prefix(place: str) -> str:
    """`scripts/A/scripts/b` holds the models `A/b/<name>`."""
    parts = place.split("/")[1:]
    return "".join(f"{part}/" for position, part in enumerate(parts) if position == 0 or part != "scripts")


def generated_models(generator: Path, selected: Collection[str], *, project: Path | None = None) -> list[MadModel]:
    """Run a generator for its models. It is the user's program, so it gets a process of its own and a deadline."""
    from runner.support.processes import run_process

    program = Path(os.path.abspath(generator))
    origin = Origin(str(generator), project or program.parents[2])
    place = program.parent.relative_to(origin.folder).as_posix()
    prefix = _name_prefix(place)
    with tempfile.TemporaryDirectory(prefix="dlm-") as scratch:
        answer, wanted = Path(scratch, "models.json"), Path(scratch, "selected.json")
        wanted.write_text(json.dumps([name.removeprefix(prefix) for name in selected if name.startswith(prefix)]))
        argv = (sys.executable, "-B", Path(__file__).with_name("list_models.py"), program, answer, wanted)
        ending = run_process(argv, timeout_s=GENERATOR_TIMEOUT_S, cwd=origin.folder)
        if not (ending.succeeded and answer.exists()):
            last_line = ending.output.strip().rpartition("\n")[2]
            remedy = "It runs on dlm's Python, and of madengine it can import only CustomModel."
            raise SuiteError(f"it {ending} and listed no models: {last_line}", remedy, file=origin.name)
        listed = array_elements(read_text(answer, origin.name), origin.name)
    return [model_from(fields, origin, None, place, generator) for fields, _ in listed]


def _listed(text: str, origin: Origin, place: str) -> list[MadModel]:
    elements = array_elements(text, origin.name)
    return [model_from(fields, origin, line, place) for fields, line in elements if not _is_remark(fields)]


def _is_remark(fields: Any) -> bool:
    return isinstance(fields, dict) and bool(fields) and all(key.startswith("_") for key in fields)


def model_from(fields: Any, origin: Origin, line: int | None, place: str, generator: Path | None = None) -> MadModel:
    """Read a model's fields. `place` is the folder of its file within the project."""
    if not (isinstance(fields, dict) and isinstance(fields.get("name"), str) and fields["name"].strip()):
        raise SuiteError("this model has no name", 'Write {"name": ..., "scripts": ...}.', file=origin.name, line=line)
    given = {key: value for key, value in fields.items() if value not in ("", None)}
    mad = {key: value for key, value in given.items() if key in _MAD_FIELDS}
    if place:
        mad.setdefault("scripts", ".")
        for key in ("dockerfile", "scripts"):
            if isinstance(mad.get(key), str):
                mad[key] = posixpath.normpath(posixpath.join(place, mad[key]))
    entry: dict[str, Any] = {"name": _name_prefix(place) + fields["name"]}
    if isinstance(given.get("description"), str):
        entry["description"] = given["description"]
    for key, native in _NATIVE_NAMES.items():
        if given.get(key):
            entry[native] = given[key]
    if isinstance(entry.get("env"), dict):
        entry["env"] = {name: value for name, value in entry["env"].items() if name != "_comment"}
    entry["gpus"] = _gpus(next((fields[key] for key in GPU_FIELDS if key in fields), ""))
    if "timeout" in given:
        entry["timeout"] = "0" if re.fullmatch(r"-\d+(\.\d*)?", str(given["timeout"]).strip()) else given["timeout"]
    entry[MODEL_FIELDS] = mad
    unknown = tuple(key for key in fields if key not in KNOWN_FIELDS and not key.startswith("_"))
    return MadModel(entry, origin, line, unknown, generator, fields)


def _gpus(count: Any) -> str:
    """Read a count of GPUs. To madengine, -1 is all of them and whatever is not a number is one."""
    text = str(count).strip()
    if text in ("-1", "all"):
        return "all"
    return text if text.isdecimal() else "1"
