"""Lay each entry over the suite's defaults, and make the job that its variants start from."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from runner.kinds.mad.keys import mad_spec
from runner.kinds.model.entries import model_spec
from runner.kinds.model.keys import MODEL_KEYS
from runner.specs.base import Setting
from runner.specs.job import ContainerSpec, Job, KnownFailure, Toggles
from runner.specs.mad import MadSpec
from runner.specs.model import ModelSpec
from runner.specs.script import MetricSpec, ScriptSpec
from runner.suite import settings
from runner.suite.contents import UNPLACED, Entry
from runner.suite.document import Node
from runner.suite.keys import COMMON_KEYS, MAD_KEY, SCRIPT_KEYS
from runner.suite.source_keys import SourceResolver
from runner.suite.value_types import Key, Values

MAX_VARIANTS = 100_000


def _fields(keys: Iterable[Key]) -> frozenset[str]:
    return frozenset(key.field or key.name for key in (*COMMON_KEYS, *keys)) | {"name"}


_FIELDS_BY_KIND = {
    "onnx": _fields(MODEL_KEYS) - {"tf"},
    "tf": _fields(MODEL_KEYS) - {"onnx"},
    "script": _fields(SCRIPT_KEYS),
    MAD_KEY.name: _fields([MAD_KEY]),
}
_ACCUMULATED = ("tags", "requires", "secrets", "xfail", "skip_on", "skip_archs", "cap_add", "devices", "mounts")
# An entry that gives one of a pair drops the default of the other.
_EXCLUSIVE = (("batch", "dynamic_batch"), ("inputs_file", "test_data"), ("golden", "reference_model"))


def with_defaults(entry: Values, defaults: Values) -> Values:
    """Mappings are merged and some lists are joined. A default that does not fit the entry's kind is left out."""
    kind = _kind(entry, defaults)
    fields = _FIELDS_BY_KIND[kind]
    for field in entry:
        if field not in fields:
            raise entry.nodes[field].error(f"it has no meaning in an entry with '{kind}'", "Remove it.")
    overruled: set[str] = set()
    for pair in _EXCLUSIVE:
        if all(field in entry for field in pair):
            raise entry.nodes[pair[1]].error(f"it contradicts '{pair[0]}'", "Keep one.")
        if any(field in entry for field in pair):
            overruled.update(pair)
    merged = Values(entry.node)
    for field in defaults.keys() & fields - overruled - {"matrix"}:
        merged.put(field, defaults[field], defaults.nodes[field])
    for field, value in entry.items():
        if field in merged and field in _ACCUMULATED:
            value = (*merged[field], *value)
        elif field in merged and type(value) is dict:
            value = merged[field] | value
        merged.put(field, value, entry.nodes[field])
    return merged


def _kind(entry: Values, defaults: Values) -> str:
    kinds = [kind for kind in _FIELDS_BY_KIND if kind in entry] or [k for k in _FIELDS_BY_KIND if k in defaults]
    if len(kinds) > 1:
        raise entry.node.error(f"it has both '{kinds[0]}' and '{kinds[1]}'", "Make two entries of it.")
    if not kinds:
        raise entry.node.error("it does not say what to run", "Add `onnx: model.onnx` or `script: run.sh`.")
    return kinds[0]


@dataclass(frozen=True)
class Surroundings:
    """What an entry may refer to in the rest of its suite."""

    sources: SourceResolver
    toggles: Toggles
    data_names: Collection[str]
    default_matrix: Mapping[str, tuple[Node, ...]]


def make_entry(values: Values, around: Surroundings) -> Entry:
    work = _work(values, around)
    dataset = work.task.dataset if isinstance(work, ModelSpec) and work.task else None
    job = values.make(
        Job,
        id="",
        model=values["name"],
        release=UNPLACED,
        work=work,
        gpus=values.get("gpus", 1),
        tags=tuple(dict.fromkeys((*values.get("tags", ()), *([dataset] if dataset else ())))),
        container=_container(values),
        metrics=_metrics(values),
        xfail=(),
    )
    matrix = _matrix(job, values, around)
    if failures := [one for one in values.get("xfail", ()) if _can_apply(one, job, values, around.toggles)]:
        job = replace(job, xfail=tuple(_known_failure(job, one, matrix, around.toggles) for one in failures))
    return Entry(job, matrix, " ".join(values.get("description", "").split()))


def _work(values: Values, around: Surroundings) -> ModelSpec | ScriptSpec | MadSpec:
    if MAD_KEY.name in values:
        return mad_spec(values[MAD_KEY.name])
    if "script" not in values:
        return model_spec(values, around.sources, around.data_names)
    files = {name: around.sources.resolve(source) for name, source in values.get("files", {}).items()}
    folder = str(values.node.origin.folder)
    return values.make(ScriptSpec, path=values["script"], suite_folder=folder, files=files)


def _container(values: Values) -> ContainerSpec:
    mounts = tuple({mount.target: mount for mount in values.get("mounts", ())}.values())
    return values.make(ContainerSpec, mounts=mounts)


def _metrics(values: Values) -> dict[str, MetricSpec]:
    described, limited = values.get("metrics", {}), values.get("limits", {})
    return {name: MetricSpec(**described.get(name, {}) | limited.get(name, {})) for name in described | limited}


def _matrix(job: Job, values: Values, around: Surroundings) -> dict[str, tuple[Setting, ...]]:
    own = {settings.canonical_key(key): nodes for key, nodes in values.get("matrix", {}).items()}
    if len(own) < len(values.get("matrix", {})):
        raise values.nodes["matrix"].error("one key is given in two spellings", "Remove one.")
    fixed = {key for key in settings.BUILT_IN_SETTINGS if key in values and _is_own(values.nodes[key], values)}
    if isinstance(job.work, ModelSpec) and settings.has_dynamic_batch(job.work):
        if settings.BATCH in own:
            raise own[settings.BATCH][0].error("it contradicts the entry's dynamic batch", "Keep one.")
        fixed.add(settings.BATCH)
    inherited = {
        key: nodes
        for key, nodes in around.default_matrix.items()
        if key not in fixed and settings.is_declared(job, key, around.toggles)
    }
    typed = inherited | own
    if math.prod(len(nodes) for nodes in typed.values()) > MAX_VARIANTS:
        node = values.nodes.get("matrix", values.node)
        raise node.error(f"the matrix passes the limit of {MAX_VARIANTS:,} variants", "List fewer values.")
    if len({key.upper().replace("-", "_") for key in typed}) < len(typed) and not isinstance(job.work, ModelSpec):
        raise values.nodes.get("matrix", values.node).error("two keys would set the same DLM_<KEY>", "Rename one.")
    return {key: settings.read_values(job, key, nodes, around.toggles) for key, nodes in typed.items()}


def _is_own(node: Node, entry: Values) -> bool:
    return node.key.startswith(entry.node.key)


def _can_apply(failure: Values, job: Job, entry: Values, toggles: Toggles) -> bool:
    """One of the defaults may name a key that only other entries have."""
    keys = map(settings.canonical_key, failure.get("variant", {}))
    return _is_own(failure.node, entry) or all(settings.is_declared(job, key, toggles) for key in keys)


def _known_failure(
    job: Job, values: Values, matrix: Mapping[str, tuple[Setting, ...]], toggles: Toggles
) -> KnownFailure:
    variant = {}
    for spelling, nodes in values.get("variant", {}).items():
        key = settings.canonical_key(spelling)
        variant[key] = settings.read_values(job, key, nodes, toggles, like=matrix.get(key, ()))
    named = values.get("releases", ())
    as_rocm = tuple(f"rocm-{name}" for name in named if name[0].isdigit())  # as in `--rocm 6.0`
    return values.make(KnownFailure, variant=variant, releases=named + as_rocm)
