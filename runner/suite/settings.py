"""Read and apply the keys of a matrix and of `--set`: toggles and `fast_math` here, the rest by the job's kind."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

from msgspec.structs import replace

from runner.errors import suggest
from runner.specs.base import Setting, setting_text
from runner.specs.job import Job, Toggles
from runner.suite.document import Node
from runner.suite.rules import all_rules, rules_of
from runner.suite.value_types import RAW_TEXT, SWITCH, SWITCH_WORDS, shown

FAST_MATH = "fast_math"


@cache
def built_in_settings() -> tuple[str, ...]:
    """The keys that have a meaning of dlm's own, for some kind of job."""
    return (FAST_MATH, *(key for rules in all_rules() for key in rules.matrix.built_in))


def canonical_key(key: str) -> str:
    spelled = key.replace("-", "_").replace("optimisation", "optimization")
    return spelled if spelled in built_in_settings() else key


def position_name(text: str) -> str:
    """A toggle's position: `on` and `off` in all their spellings, or a name of the suite's."""
    switch = {**SWITCH_WORDS, "1": True, "0": False}.get(text.lower())
    return text if switch is None else setting_text(switch)


def is_declared(job: Job, key: str, toggles: Toggles) -> bool:
    """Whether the suite alone shows that the key reaches this job."""
    return key in toggles or rules_of(job).matrix.takes(job, key)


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
    else:
        values = rules_of(job).matrix.read(job, key, nodes, toggles, like)

    seen = set()
    for node, value in zip(nodes, values, strict=True):
        if setting_text(value) in seen:
            raise node.error(f"{shown(node)} is given twice", "Remove one; --rounds repeats a job.")
        seen.add(setting_text(value))
    return tuple(values)


def applied(job: Job, key: str, value: Setting, toggles: Toggles) -> Job:
    """The job with a value from `read_values` carried out. Its variant and id are the caller's to set."""
    is_toggle = setting_text(value) in toggles.get(key, ())
    if is_toggle:
        switched = {pair for variables in toggles[key].values() for pair in variables.items()}
        kept = {name: text for name, text in job.env.items() if (name, text) not in switched}
        job = replace(job, env=kept | toggles[key][setting_text(value)])
    if key == FAST_MATH and isinstance(value, bool):
        return replace(job, fast_math=value)
    if is_toggle:
        return job
    return rules_of(job).matrix.applied(job, key, value)


def _read_position(node: Node, toggle: str, positions: Iterable[str]) -> Setting:
    if (name := position_name(RAW_TEXT.read(node))) not in positions:
        raise node.error(f"the toggle '{toggle}' has no position {shown(node)}", suggest(name, positions))
    return SWITCH_WORDS.get(name, name)
