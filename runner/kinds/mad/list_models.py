"""Run a project's get_models_json.py, and write its models as JSON. This is a program, run by path.

Arguments: GET_MODELS_JSON_PY ANSWER_FILE SELECTED_FILE. The selected models get their `update_model()` called.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class CustomModel:
    """Stands in for madengine's class, with its fields in its order, so that madengine need not be installed."""

    name: str
    dockerfile: str = ""
    dockercontext: str = ""
    scripts: str = ""
    url: str = ""
    cred: str = ""
    owner: str = ""
    data: str = ""
    n_gpus: str = "-1"
    timeout: int = 7200
    training_precision: str = ""
    tags: list[str] = field(default_factory=list)
    args: str = ""
    multiple_results: str = ""
    skip_gpu_arch: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def update_model(self) -> None:
        """Subclasses put work here that only a selected model needs."""


def _stand_in_for_madengine() -> None:
    parent = None
    for name in ("madengine", "madengine.utils", "madengine.utils.discover_models"):
        module = sys.modules[name] = types.ModuleType(name)
        vars(module)["__path__"] = []
        if parent:
            setattr(parent, name.rpartition(".")[2], module)
        parent = module
    vars(parent)["CustomModel"] = CustomModel


def main(program: str, answer: str, selected_file: str) -> None:
    _stand_in_for_madengine()
    sys.path[0:1] = [os.path.dirname(program), os.getcwd()]
    selected = set(json.loads(Path(selected_file).read_text()))
    names = runpy.run_path(program, run_name="get_models_json")
    if "list_models" not in names:
        sys.exit("it defines no list_models()")
    models = []
    for model in names["list_models"]():
        if not isinstance(model, CustomModel):
            sys.exit(f"list_models() gave a {type(model).__name__}, not a CustomModel")
        listed = {"name": model.name, "tags": model.tags}
        if model.name in selected:
            model.update_model()
        models.append(model.to_dict() | listed)
    Path(answer).write_text(json.dumps(models, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
