"""The models that the paths after `dlm check` stand for."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.accuracy.inputs.stored_layout import set_folders
from runner.errors import UsageError, did_you_mean
from runner.specs.request import NamedModel
from runner.support.progress import printable

DEEPEST_SEARCH = 3
"""How many levels of folders may lie between a given folder and its models."""


def models_named(paths: Sequence[str]) -> list[NamedModel]:
    if not paths:
        raise UsageError("no model is named", "Write `dlm check MODEL.onnx`, or give a folder of test data.")
    models = {model.path: model for typed in paths for model in _models_of(typed)}
    uses = Counter(model.name for model in models.values())
    common = os.path.commonpath(models)
    return [
        replace(model, name=os.path.relpath(model.path, common)) if uses[model.name] > 1 else model
        for model in models.values()
    ]


def _models_of(typed: str) -> list[NamedModel]:
    path = Path(os.path.abspath(os.path.expanduser(typed)))
    if printable(str(path)) != str(path):
        raise UsageError(f"the path {printable(typed)} holds a control character or is not UTF-8", "Rename it.")
    if not (typed and path.exists()):
        fault = f"is a link to {os.readlink(path)}, which does not exist" if path.is_symlink() else "does not exist"
        hint = did_you_mean(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""
        raise UsageError(f"the model '{typed}' {fault}", hint)
    if not path.is_dir():
        return [NamedModel(_name_of(path), str(path))]
    if not (models := list(_models_in(path, DEEPEST_SEARCH))):
        raise UsageError(
            f"the folder {typed} holds no .onnx file and no .ort file", "Name a model, or a folder that has one."
        )
    return models


def _models_in(folder: Path, levels: int) -> Iterator[NamedModel]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    plain = [entry for entry in entries if not entry.is_dir()]
    files = [file for file in plain if file.suffix.lower() == ".onnx"] or [
        file for file in plain if file.suffix == ".ort"
    ]
    if files and set_folders(folder):
        chosen = [file for file in files if file.name == "model.onnx"] or files
        if len(chosen) > 1:
            cause = f"{folder} holds test data and {len(files)} models"
            raise UsageError(cause, f"Name the one that it belongs to: dlm check MODEL --test-data {folder}")
        yield NamedModel(printable(folder.name), str(chosen[0]), str(folder))
        return
    yield from (NamedModel(_name_of(file), str(file)) for file in files)
    if levels > 0:
        for inner in filter(Path.is_dir, entries):
            yield from _models_in(inner, levels - 1)


def _name_of(file: Path) -> str:
    """The file's name, or its folder's where the file is just model.onnx, as very many are."""
    return printable(file.parent.name if file.stem == "model" and file.parent.name else file.stem)
