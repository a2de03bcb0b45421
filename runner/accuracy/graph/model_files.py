"""A model file with its external weights."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from runner.errors import SetupError
from runner.support.cache import cached_folder, content_key, file_sha256
from runner.support.units import size_text


def weight_paths(model: Path, names: Iterable[str]) -> dict[str, Path]:
    """Where each file of weights really lies: beside the model as it was named, else beside what its link leads to."""
    paths = {}
    for name in names:
        if not name or name.startswith("/") or ".." in PurePosixPath(name).parts or "\0" in name:
            raise SetupError(f"{model} names the weights file {name!r}, which lies outside the model's folder")
        found = [path for folder in (model.parent, model.resolve().parent) if (path := folder / name).is_file()]
        if not found:
            cause = f"the weights file {model.parent / name} is missing"
            raise SetupError(cause, f"{model.name} keeps its weights there, so copy the two together.")
        paths[name] = found[0].resolve()
    return paths


def weight_checksums(model: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: file_sha256(path) for name, path in weight_paths(model, names).items()}


def check_weight_sizes(model: Path, least_bytes: Mapping[str, int]) -> None:
    for name, path in weight_paths(model, least_bytes).items():
        if (size := path.stat().st_size) < least_bytes[name]:
            needed = size_text(least_bytes[name])
            raise SetupError(f"the weights file {path} is cut short: it has {size_text(size)} of {needed}")


def loadable(model: Path, names: Iterable[str]) -> Path:
    """Return a path of the model with its weights beside it as plain files.

    onnxruntime refuses a link out of the model's folder: https://github.com/microsoft/onnxruntime/issues/27353
    """
    weights, real = weight_paths(model, names), model.resolve()
    if all(path == real.parent / name for name, path in weights.items()):
        return real
    return gathered({model.name: real, **weights}) / model.name


def gathered(files: Mapping[str, Path]) -> Path:
    """Return a cached folder that holds these files side by side as plain files, each under the name given."""

    def gather(folder: Path) -> None:
        for name, path in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(path.resolve(), folder / name)
            except OSError:
                shutil.copyfile(path, folder / name)

    key = content_key({name: file_sha256(path) for name, path in files.items()})
    return cached_folder("linked-models", key, gather)
