"""Give the settings that name inputs by a pattern, such as `past_key_values.*`, to the inputs that match."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from runner.accuracy.model_info import Port
from runner.errors import SetupError, suggest
from runner.specs.model import InputSpec, ModelSpec


def with_inputs_by_name(spec: ModelSpec, ports: Sequence[Port]) -> ModelSpec:
    """Return the spec with each pattern replaced by the inputs that it matches. Raises `SetupError`.

    An input's shape and its content are settled apart: by its own name, else by the pattern that spells out the most.
    """
    names = [port.name for port in ports]
    patterns = {text: each for text, each in spec.inputs.items() if text not in names and re.search(r"[*?]", text)}
    for pattern in patterns:
        if not any(_matches(pattern, name) for name in names):
            raise SetupError(f"no input of the model matches '{pattern}'", suggest(pattern, names))
    inputs = {name: each for name, each in spec.inputs.items() if name not in patterns}
    for name in names:
        if matching := {pattern: each for pattern, each in patterns.items() if _matches(pattern, name)}:
            inputs[name] = _merged(name, inputs.get(name, InputSpec()), matching)
    return replace(spec, inputs=inputs)


def _matches(pattern: str, name: str) -> bool:
    """Match as a shell does, but for brackets, which are part of many inputs' names."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def _merged(name: str, own: InputSpec, matching: Mapping[str, InputSpec]) -> InputSpec:
    shape, content = InputSpec(shape=own.shape), replace(own, shape=None)
    if shape == InputSpec():
        shape = _closest(name, {pattern: InputSpec(shape=each.shape) for pattern, each in matching.items()})
    if content == InputSpec():
        content = _closest(name, {pattern: replace(each, shape=None) for pattern, each in matching.items()})
    return replace(content, shape=shape.shape)


def _closest(name: str, offers: Mapping[str, InputSpec]) -> InputSpec:
    lengths = {pattern: len(re.sub(r"[*?]", "", pattern)) for pattern, each in offers.items() if each != InputSpec()}
    if not lengths:
        return InputSpec()
    first, *rivals = (pattern for pattern, length in lengths.items() if length == max(lengths.values()))
    for rival in rivals:
        if offers[rival] != offers[first]:
            cause = f"the patterns '{first}' and '{rival}' say different things of the input '{name}'"
            raise SetupError(cause, "Make one of them longer, or name that input in full.")
    return offers[first]
