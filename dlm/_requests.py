"""Turn a call's arguments into the request that the command would make. Values are read as a suite's are."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from dlm._keywords import CheckKeywords, PathName, RunKeywords
from dlm._results import RunResult
from runner.clusters.registry import cluster_names
from runner.errors import UsageError, did_you_mean
from runner.executors.registry import executor_names
from runner.kinds.model.entries import model_spec
from runner.kinds.model.keys import MODEL_KEYS
from runner.kinds.model.mode_keys import SCENARIO_NAME
from runner.specs.model import ModelSpec
from runner.specs.release import Release
from runner.specs.request import (
    MAX_ROUNDS,
    AcceptRequest,
    Assignments,
    CheckOptions,
    ClusterOptions,
    HistoryRequest,
    MadOptions,
    ReleaseOptions,
    RunOptions,
    RunRequest,
    Selection,
)
from runner.specs.sources import PathSource
from runner.suite.document import Node, Origin
from runner.suite.source_keys import SourceResolver
from runner.suite.value_types import (
    ARGUMENTS,
    DURATION,
    ENV,
    INDEXES,
    PATH,
    RAW_TEXT,
    SWITCH,
    TEXT,
    WORDS,
    Key,
    Values,
    ValueType,
    choice,
    items_of,
    list_of,
    mapping_of,
    record,
    whole_number,
)


def _not_empty(names: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse an empty list, which would otherwise select the default where the program meant nothing."""
    if not names:
        raise ValueError("the list is empty; give a name, or None for the default")
    return names


def _read_rounds(node: Node) -> int | Literal["auto"]:
    if node.text == "auto":
        return "auto"
    rounds = whole_number(1).read(node)
    if rounds > MAX_ROUNDS:
        raise node.error(f"a job has at most {MAX_ROUNDS} rounds")
    return rounds


def _read_settings(node: Node) -> Assignments:
    values = list_of(RAW_TEXT).then(_not_empty)
    return tuple((key, text) for key, typed in items_of(node) for text in values.read(typed))


def _read_secrets(node: Node) -> tuple[str, ...]:
    if node.is_mapping:
        return tuple(f"{name}={value}" for name, value in ENV.read(node).items())
    return WORDS.read(node)


def _read_wheel(node: Node) -> str:
    text = TEXT.read(node)
    return text if "://" in text else PATH.read(node)


def _pairs(mapping: Mapping[str, str]) -> Assignments:
    return tuple(mapping.items())


_NAMES = list_of(TEXT).then(_not_empty)
_VARIABLES = ENV.then(_pairs)
_TEXTS_BY_NAME = mapping_of(RAW_TEXT).then(_pairs)

_VALUE_TYPES: dict[str, ValueType[Any]] = {
    "tags": _NAMES,
    "exclude": list_of(TEXT),
    "settings": ValueType(_read_settings, {}),
    "data": _TEXTS_BY_NAME,
    "seed": whole_number(0),
    "releases": WORDS.then(_not_empty),
    "rocm": WORDS.then(_not_empty),
    "images": list_of(TEXT),
    "executor": choice(executor_names()),
    "device": choice(("cpu", "gpu")),
    "env": _VARIABLES,
    "secrets": ValueType(_read_secrets, {}),
    "wheel_url": ValueType(_read_wheel, {}),
    "build_args": _VARIABLES,
    "gpus": INDEXES,
    "jobs": whole_number(1),
    "rounds": ValueType(_read_rounds, {}),
    "retries": whole_number(0),
    "labels": _TEXTS_BY_NAME,
    "scenario": SCENARIO_NAME,
    "cluster": choice(cluster_names()),
    **dict.fromkeys(("wrap", "sbatch"), ARGUMENTS),
    **dict.fromkeys(("timeout", "rounds_budget", "build_timeout"), DURATION),
    **dict.fromkeys(("fast_math", "live_output", "keep_alive", "detach", "strict", "generate", "profile"), SWITCH),
    "recompile": SWITCH,
    **{name: SWITCH for name in MadOptions.__struct_fields__ if getattr(MadOptions(), name) is False},
}
"""How each keyword that is not plain text is read."""
_FIELD_NAMES = {"secrets": "secret", "build_args": "build_arg", "labels": "label"}
"""The keywords whose option, which is repeated, has the singular."""


def run_request(models: PathName | None, keywords: Mapping[str, object]) -> RunRequest:
    _check_names("dlm.run", keywords, RunKeywords.__annotations__)
    arguments = {"models": models, **keywords}
    if isinstance(context := arguments.get("additional_context"), Mapping):
        arguments["additional_context"] = json.dumps(plain(context))
    values = _read("dlm.run", arguments, map(_option_key, arguments))
    if len(given := [name for name in ("resume", "rerun_failed", "rerun_undecided") if name in values]) > 1:
        raise UsageError(f"dlm.run: {given[0]} contradicts {given[1]}", "Give one of them.")
    return RunRequest(
        selection=values.make(Selection),
        releases=_release_options(values),
        mad=values.make(MadOptions),
        running=values.make(RunOptions),
        cluster=values.make(ClusterOptions),
    )


def check_request(paths: Iterable[PathName], keywords: Mapping[str, object]) -> RunRequest:
    from runner.kinds.model.named_models import models_named

    _check_names("dlm.check", keywords, CheckKeywords.__annotations__)
    model_keys = {key.name for key in MODEL_KEYS}
    of_model = {name: value for name, value in keywords.items() if name in model_keys}
    of_run = {name: value for name, value in keywords.items() if name not in model_keys}

    values = _read("dlm.check", of_run, map(_option_key, of_run))
    check = CheckOptions(
        models=tuple(models_named([os.fsdecode(path) for path in paths])),
        spec=_model_spec(of_model),
        fast_math=values.get("fast_math", False),
    )
    return RunRequest(releases=_release_options(values), running=values.make(RunOptions), check=check)


def history_request(**arguments: object) -> HistoryRequest:
    keys = (
        Key("results", TEXT, ""),
        *(Key(f"{name}s", _NAMES, "", field=name) for name in ("model", "release", "metric", "machine")),
        Key("labels", _TEXTS_BY_NAME, "", field="label"),
        Key("last", whole_number(1), ""),
        Key("changed", SWITCH, ""),
    )
    return _read("dlm.history", arguments, keys).make(HistoryRequest)


def accept_request(**arguments: object) -> AcceptRequest:
    keys = (
        *(Key(name, TEXT, "") for name in ("run", "results", "by")),
        *(Key(name, SWITCH, "") for name in ("new", "merged")),
        Key("tags", _NAMES, ""),
        Key("reason", RAW_TEXT, ""),
    )
    return _read("dlm.accept", arguments, keys).make(AcceptRequest)


def run_name(run: PathName | RunResult) -> str:
    return str(plain(run))


def _check_names(call: str, keywords: Iterable[str], known: Iterable[str]) -> None:
    for name in keywords:
        if name not in known:
            raise TypeError(f"{call}() has no argument '{name}'. {did_you_mean(name, known)}".rstrip())


def _option_key(name: str) -> Key:
    return Key(name, _VALUE_TYPES.get(name, TEXT), "", field=_FIELD_NAMES.get(name, ""))


def _read(call: str, arguments: Mapping[str, object], keys: Iterable[Key]) -> Values:
    """Raises `UsageError`, with the call and the argument, for a value that does not fit."""
    given = {name: plain(value) for name, value in arguments.items() if value is not None}
    for name, value in given.items():
        # Such as os.environ.get() of a variable that is not set, which would become an empty text.
        if isinstance(value, dict) and None in value.values():
            key = next(key for key, item in value.items() if item is None)
            raise UsageError(f"{call}: {name}: '{key}' is None", "Give it a value, or leave it out.")
    node = Node.from_data(given, Origin(call, Path.cwd()))
    return record(*keys).read(node) if given else Values(node)


def plain(value: object) -> object:
    """The value as JSON would hold it."""
    if isinstance(value, RunResult):
        return value.folder
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [plain(item) for item in value]
    return value


def _release_options(values: Values) -> ReleaseOptions:
    images = (Release(image, image=image) for image in values.get("images", ()))
    rocm = (f"rocm-{version.removeprefix('rocm-')}" for version in values.get("rocm", ()))
    return values.make(ReleaseOptions, release_choices=(*values.get("releases", ()), *rocm, *images))


def _model_spec(keywords: Mapping[str, object]) -> ModelSpec:
    values = _read("dlm.check", {**keywords, "onnx": "any.onnx"}, MODEL_KEYS)
    for name in ("reference_model", "calibration_table"):
        if name in values and values.nodes[name].is_mapping:
            raise values.nodes[name].error("this is not the path of a file", "Use a suite for a download.")
    return replace(model_spec(values, SourceResolver({}), data_names=()), source=PathSource(""))
