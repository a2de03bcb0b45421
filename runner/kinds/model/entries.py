"""Make the spec of an `onnx` or `tf` entry from its keys."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from runner.kinds.model.keys import COLUMN_KEYS
from runner.kinds.model.settings import BATCH
from runner.specs.generation import GenerateSpec
from runner.specs.model import EngineSpec, ModelSpec, TimingSpec, Tolerance
from runner.specs.sources import Source
from runner.specs.task import TaskSpec, fault_of
from runner.suite.contents import BUILT_IN_DATA
from runner.suite.source_keys import SourceResolver
from runner.suite.value_types import Values


def model_spec(values: Values, sources: SourceResolver, data_names: Collection[str]) -> ModelSpec:
    kind = "tf" if "tf" in values else "onnx"
    engine = values.get("engine", "migraphx" if kind == "tf" else None)
    if kind == "tf" and engine != "migraphx":
        raise values.nodes["engine"].error("only migraphx reads TensorFlow graphs", "Remove the key.")
    tolerance, output_tolerances = values.get("tolerance", (Tolerance(), {}))
    return values.make(
        ModelSpec,
        source=sources.resolve(values[kind]),
        format=kind,
        engine=values.make(EngineSpec, name=engine, **_resolved(values, sources, "calibration_table")),
        timing=values.make(TimingSpec),
        dims=values.get("dims", {}) | ({BATCH: values[BATCH]} if BATCH in values else {}),
        tolerance=tolerance,
        output_tolerances=output_tolerances,
        task=_task_spec(values["task"], sources, data_names) if "task" in values else None,
        custom_ops=tuple(map(sources.resolve, values.get("custom_ops", ()))),
        generate=_generate_spec(values.get("generate"), sources),
        **_resolved(values, sources, "reference_model"),
    )


def _generate_spec(values: Values | None, sources: SourceResolver) -> GenerateSpec | None:
    if values is None:
        return None
    return values.make(GenerateSpec, **_resolved(values, sources, "tokenizer", "with_past"))


def _resolved(values: Values, sources: SourceResolver, *keys: str) -> dict[str, Source]:
    return {key: sources.resolve(values[key]) for key in keys if key in values}


def _task_spec(values: Values, sources: SourceResolver, data_names: Collection[str]) -> TaskSpec:
    columns = values.get("columns", {}) | {role: values[key] for key, role in COLUMN_KEYS.items() if key in values}
    resolved: dict[str, Any] = {"columns": columns, **_resolved(values, sources, "tokenizer", "labels_file")}
    if isinstance(values.get("labels"), Values):
        if "labels_file" in values:
            raise values.nodes["labels"].error("labels and labels_file both name a file", "Keep one.")
        resolved |= {"labels": (), "labels_file": sources.resolve(values["labels"])}
    # `data: imagenet` is a path, and one that `--data imagenet=...` replaces.
    if "data" in values and (name := values.nodes["data"].text) in (*BUILT_IN_DATA, *data_names):
        resolved["dataset"] = values.get("dataset", name)
    if "baseline" in values:
        baseline = _baseline(values, sources)
        resolved |= {"baseline": sources.resolve(baseline), "baseline_name": baseline.get("model", "")}
    task = values.make(TaskSpec, **resolved)
    if fault := fault_of(task):
        key, cause, remedy = fault
        raise values.nodes.get(key, values.node).error(cause, remedy)
    if task.data is None and task.dataset is None:
        raise values.node.error("the task has no data", "Add `data: PATH`, or `dataset: NAME` for --data NAME=PATH.")
    return task


def _baseline(task: Values, sources: SourceResolver) -> Values:
    """A bare word is an entry's name, unless it looks like a file and no entry has it."""
    node = task.nodes["baseline"]
    if "min_relative" not in task:
        raise node.error("a baseline gates nothing without min_relative", "Add one, such as min_relative: 0.99.")
    name = (node.text or "").strip()
    source: Values = task["baseline"]
    if not name or (not sources.has_model(name) and (os.sep in name or name.endswith((".onnx", ".pb")))):
        return source
    reference = Values(node)
    reference.put("model", name, node)
    return reference
