"""Lay each entry over the suite's defaults, and make the job that its variants start from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache

from msgspec.structs import replace

from runner.specs.base import Setting
from runner.specs.job import ContainerSpec, Job, KnownFailure, Toggles
from runner.specs.script import MetricSpec
from runner.suite import settings
from runner.suite.common_keys import COMMON_KEYS
from runner.suite.contents import UNPLACED, Entry, Surroundings
from runner.suite.document import Node
from runner.suite.matrix_rules import variable_of
from runner.suite.rules import all_rules, rules_of
from runner.suite.value_types import Values

MAX_VARIANTS = 100_000


_RULES_BY_MARKER = {marker: rules for rules in all_rules() for marker in rules.markers}
_ACCUMULATED = ("tags", "requires", "secrets", "xfail", "skip_on", "skip_archs", "cap_add", "devices", "mounts")


def with_defaults(entry: Values, defaults: Values) -> Values:
    """Mappings are merged and some lists are joined. A default that does not fit the entry's kind is left out."""
    marker = marker_of(entry, defaults)
    fields = _fields_beside(marker)
    for field in entry:
        if field not in fields:
            raise entry.nodes[field].error(f"it has no meaning in an entry with '{marker}'", "Remove it.")
    overruled: set[str] = set()
    for pair in _RULES_BY_MARKER[marker].exclusive_keys:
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


def marker_of(*layers: Values) -> str:
    """The key that says what an entry runs, such as `onnx`. The first of the layers that has one decides."""
    for layer in layers:
        markers = [marker for marker in _RULES_BY_MARKER if marker in layer]
        if len(markers) > 1:
            raise layers[0].node.error(f"it has both '{markers[0]}' and '{markers[1]}'", "Make two entries of it.")
        if markers:
            return markers[0]
    raise layers[0].node.error("it does not say what to run", "Add `onnx: model.onnx` or `script: run.sh`.")


@cache
def _fields_beside(marker: str) -> frozenset[str]:
    rules = _RULES_BY_MARKER[marker]
    fields = {"name", *(key.field or key.name for key in (*COMMON_KEYS, *rules.keys))}
    return frozenset(fields.difference(rules.markers) | {marker})


def offered_source(values: Values) -> Values | None:
    """The file that other entries get by this entry's name."""
    return _RULES_BY_MARKER[marker_of(values)].offered_source(values)


def make_entry(values: Values, around: Surroundings) -> Entry:
    rules = _RULES_BY_MARKER[marker_of(values)]
    job = values.make(
        Job,
        id="",
        model=values["name"],
        release=UNPLACED,
        work=rules.make_spec(values, around),
        gpus=values.get("gpus", 1),
        tags=tuple(dict.fromkeys(values.get("tags", ()))),
        container=_container(values),
        metrics=_metrics(values),
        xfail=(),
    )
    data_name = rules.data_name(job)
    if data_name and data_name not in job.tags:
        job = replace(job, tags=(*job.tags, data_name))

    matrix = _matrix(job, values, around)
    failures = [one for one in values.get("xfail", ()) if _can_apply(one, job, values, around.toggles)]
    warnings = tuple(filter(None, map(_warning_of_empty_condition, failures)))
    failures = [one for one in failures if not _warning_of_empty_condition(one)]
    if failures:
        job = replace(job, xfail=tuple(_known_failure(job, one, matrix, around.toggles) for one in failures))
    return Entry(job, matrix, " ".join(values.get("description", "").split()), warnings)


def _warning_of_empty_condition(failure: Values) -> str:
    """A list from which the last name has been taken names nothing. It must not come to mean everything."""
    for field in ("tests", "releases", "archs"):
        if failure.get(field) == () or (field == "tests" and field in failure.left_empty):
            return str(failure.node.error(f"it lists no {field}, so it covers nothing", "Remove this xfail."))
    return ""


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
    fixed = {key for key in settings.built_in_settings() if key in values and _is_own(values.nodes[key], values)}
    rules = rules_of(job).matrix
    for key, obstacle in rules.fixed_keys(job).items():
        if key in own:
            raise own[key][0].error(f"it contradicts {obstacle}", "Keep one.")
        fixed.add(key)
    inherited = {
        key: nodes
        for key, nodes in around.default_matrix.items()
        if key not in fixed and settings.is_declared(job, key, around.toggles)
    }
    typed = inherited | own
    if math.prod(len(nodes) for nodes in typed.values()) > MAX_VARIANTS:
        node = values.nodes.get("matrix", values.node)
        raise node.error(f"the matrix passes the limit of {MAX_VARIANTS:,} variants", "List fewer values.")
    if rules.takes_any_key and len({variable_of(key) for key in typed}) < len(typed):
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
