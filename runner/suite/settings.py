"""What the keys of a matrix and of `--set` mean for each kind of job."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from runner.errors import suggest
from runner.kinds.model.keys import DIMENSION, MODEL_KEYS
from runner.specs.base import Setting, setting_text
from runner.specs.job import Job, Toggles
from runner.specs.mad import MadSpec
from runner.specs.model import ModelSpec, SizeRange
from runner.suite.document import Node
from runner.suite.keys import COMMON_KEYS
from runner.suite.value_types import RAW_TEXT, SWITCH, SWITCH_WORDS, TEXT, is_number, shown

FAST_MATH = "fast_math"
BATCH = "batch"
DOCKERFILE = "dockerfile"
"""The key that keeps apart the jobs of a MAD model with several Dockerfiles."""
_ENGINE_SETTINGS = ("engine", "provider", "target", "precision", "optimization", "threads")
_ENGINE_SWITCHES = ("offload_copy", "exhaustive_tune")
_MODEL_SETTINGS = {
    key.name: key.shape for key in MODEL_KEYS if key.name in (*_ENGINE_SETTINGS, *_ENGINE_SWITCHES, BATCH, "seed")
}
BUILT_IN_SETTINGS = (FAST_MATH, *_MODEL_SETTINGS)
_FIXED_KEYS = {key.name for key in (*COMMON_KEYS, *MODEL_KEYS)} - {*BUILT_IN_SETTINGS}
_IGNORED_BY_ENGINE = {
    "ort": ("target", "offload_copy"),
    "migraphx": ("provider", "optimization", "threads"),
    "onnx-mlir": ("provider", "offload_copy", "exhaustive_tune"),
}
# DLM_<KEY> of these already means something else.
_RESERVED_VARIABLES = ("MODEL", "RELEASE", "GPUS", "OUT", "SUITE", "EXCLUDE_TESTS", "CACHE", "HOST_ROOT")
_LIKELY_TYPO = 0.75
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def canonical_key(key: str) -> str:
    spelled = key.replace("-", "_").replace("optimisation", "optimization")
    return spelled if spelled in BUILT_IN_SETTINGS else key


def position_name(text: str) -> str:
    """A toggle's position: `on` and `off` in all their spellings, or a name of the suite's."""
    switch = {**SWITCH_WORDS, "1": True, "0": False}.get(text.lower())
    return text if switch is None else setting_text(switch)


def is_declared(job: Job, key: str, toggles: Toggles) -> bool:
    """Whether the suite alone shows that the key reaches this job."""
    if not isinstance(job.work, ModelSpec) or key in toggles:
        return True
    if key in _IGNORED_BY_ENGINE.get(job.work.engine.name or "", ()):
        return False
    if key in (BATCH, *_dimension_names(job.work)):
        return not _has_stored_inputs(job.work)
    return key in BUILT_IN_SETTINGS


def read_values(
    job: Job, key: str, nodes: Sequence[Node], toggles: Toggles, *, like: Sequence[Setting] = ()
) -> tuple[Setting, ...]:
    """The values of one key for this job. Raises `SuiteError` for a key that can have no effect on it.

    `like` holds the values that the entry's matrix gives this key, so that `1` and `on` name the same point of it.
    """
    values: Sequence[Setting]
    if key == FAST_MATH:
        values = [SWITCH.read(node) for node in nodes]
    elif key in toggles:
        values = [_read_position(node, key, toggles[key]) for node in nodes]
    elif isinstance(job.work, ModelSpec):
        _check_model_key(job.work, key, nodes, toggles)
        values = [_MODEL_SETTINGS.get(key, DIMENSION).read(node) for node in nodes]
    elif isinstance(job.work, MadSpec):
        values = [option_value(RAW_TEXT.read(node)) for node in nodes]
    else:
        check_free_key(key, nodes[0])
        values = _free_values(nodes, like)
    seen = set()
    for node, value in zip(nodes, values, strict=True):
        if setting_text(value) in seen:
            raise node.error(f"{shown(node)} is given twice", "Remove one; --rounds repeats a job.")
        seen.add(setting_text(value))
    return tuple(values)


def option_value(text: str) -> Setting:
    """A MAD script gets its options as they were typed."""
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else text


def check_free_key(key: str, node: Node) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", key):
        raise node.error(f"'{key}' cannot become a variable DLM_<KEY>", "Use letters, digits and underscores.")
    variable = key.upper().replace("-", "_")
    if variable in (*_RESERVED_VARIABLES, FAST_MATH.upper()):
        raise node.error(f"dlm itself sets DLM_{variable}", "Give the key another name.")


def applied(job: Job, key: str, value: Setting, toggles: Toggles) -> Job:
    """The job with a value from `read_values` carried out. Its variant and id are the caller's to set."""
    is_toggle = setting_text(value) in toggles.get(key, ())
    if is_toggle:
        switched = {pair for variables in toggles[key].values() for pair in variables.items()}
        kept = {name: text for name, text in job.env.items() if (name, text) not in switched}
        job = replace(job, env=kept | toggles[key][setting_text(value)])
    if key == FAST_MATH and isinstance(value, bool):
        return replace(job, fast_math=value)
    if not is_toggle and isinstance(job.work, MadSpec):
        return replace(job, work=_with_option(job.work, key, setting_text(value)))
    if is_toggle or not isinstance(work := job.work, ModelSpec):
        return job
    if key in (*_ENGINE_SETTINGS, *_ENGINE_SWITCHES):
        return replace(
            job, work=replace(work, engine=replace(work.engine, **{"name" if key == "engine" else key: value}))
        )
    if key == "seed":
        return replace(job, work=replace(work, seed=value))
    work = _with_fixed_batch(work) if key == BATCH else work
    return replace(job, work=replace(work, dims={**work.dims, key: value}))


def _with_option(work: MadSpec, key: str, text: str) -> MadSpec:
    if key == DOCKERFILE and work.build:
        path = os.path.join(os.path.dirname(work.build.dockerfile), text)
        return replace(work, build=replace(work.build, dockerfile=path))
    return replace(work, options=work.options | {key: text})


def has_dynamic_batch(work: ModelSpec) -> bool:
    return _with_fixed_batch(work) != work


def _with_fixed_batch(work: ModelSpec) -> ModelSpec:
    inputs = {
        name: replace(spec, shape=(BATCH, *spec.shape[1:])) if spec.shape and type(spec.shape[0]) is SizeRange else spec
        for name, spec in work.inputs.items()
    }
    return replace(work, inputs=inputs, dynamic_batch=None)


def _dimension_names(work: ModelSpec) -> list[str]:
    return [*work.dims, *(axis for spec in work.inputs.values() for axis in spec.shape or () if isinstance(axis, str))]


def _has_stored_inputs(work: ModelSpec) -> bool:
    return bool(work.inputs_file or work.test_data)


def _check_model_key(work: ModelSpec, key: str, nodes: Sequence[Node], toggles: Toggles) -> None:
    node, dimensions = nodes[0], _dimension_names(work)
    if key in _IGNORED_BY_ENGINE.get(work.engine.name or "", ()):
        raise node.error(f"'{key}' has no effect on the engine {work.engine.name}", "Remove it, or change the engine.")
    if key in _MODEL_SETTINGS and key != BATCH:
        return
    if key not in (BATCH, *dimensions):
        # Only the graph knows its dimensions, so whole numbers under a new name are left for the job to check.
        known = (*BUILT_IN_SETTINGS, *toggles, *dimensions)
        is_typo = difflib.get_close_matches(key.lower(), known, n=1, cutoff=_LIKELY_TYPO)
        if is_typo or key in _FIXED_KEYS or not all(map(_is_size, nodes)):
            hint = suggest(key, known, most_listed=30)
            remedy = f"{hint} Declare a dimension under `dims`, or variables to switch under `toggles`."
            raise node.error(f"'{key}' can have no effect on a model", remedy)
    if _has_stored_inputs(work):
        raise node.error(f"'{key}' has no effect on stored inputs", "Remove it, or let dlm make the inputs.")


def _is_size(node: Node) -> bool:
    return bool(re.fullmatch(r"[1-9]\d*", node.text or ""))


def _read_position(node: Node, toggle: str, positions: Iterable[str]) -> Setting:
    if (name := position_name(RAW_TEXT.read(node))) not in positions:
        raise node.error(f"the toggle '{toggle}' has no position {shown(node)}", suggest(name, positions))
    return SWITCH_WORDS.get(name, name)


def _free_values(nodes: Sequence[Node], like: Sequence[Setting]) -> list[Setting]:
    """Switches where all are, so that `no` in [en, no] stays a language."""
    texts = [RAW_TEXT.read(node) if node.is_quoted else TEXT.read(node) for node in nodes]
    if like and isinstance(like[0], bool):
        return [SWITCH.read(node) for node in nodes]
    if not like and all(text.lower() in SWITCH_WORDS for text in texts) and not any(node.is_quoted for node in nodes):
        return [SWITCH_WORDS[text.lower()] for text in texts]
    known = {setting_text(value): value for value in like}
    return [
        known.get(text, text if node.is_quoted else _number_or_text(text))
        for text, node in zip(texts, nodes, strict=True)
    ]


def _number_or_text(text: str) -> Setting:
    """A number only where nothing that was typed gets lost: 010 and 6.10 stay text."""
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if is_number(text) and (repr(float(text)) == text or re.fullmatch(r"-?\d(\.\d+)?[eE][+-]?\d{1,2}", text)):
        return float(text)
    return text
