"""The forms that a suite's values take. Each knows how to read itself, and its JSON Schema."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from runner.errors import did_you_mean, suggest
from runner.specs.base import Frozen
from runner.suite.document import Node
from runner.support import secrets, units
from runner.support.bundled import bundled

_T = TypeVar("_T")
_U = TypeVar("_U")
_Spec = TypeVar("_Spec", bound=Frozen)

Schema = dict[str, Any]

SWITCH_WORDS = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
SHIPPED_PREFIX = "dlm:"
_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_LARGEST_WHOLE_NUMBER = 2**63 - 1
_LONGEST_SHOWN = 60
# An editor's YAML parser has already turned 6.10 and `no` into a number and a boolean.
_SCALAR: Schema = {"type": ["string", "number", "boolean"]}


@dataclass(frozen=True)
class ValueType(Generic[_T]):
    read: Callable[[Node], _T]
    schema: Schema

    def then(self, convert: Callable[[_T], _U]) -> ValueType[_U]:
        """The same form, with a further step that may raise `ValueError`."""

        def read(node: Node) -> _U:
            value = self.read(node)
            try:
                return convert(value)
            except ValueError as error:
                raise node.error(str(error)) from error

        return ValueType(read, self.schema)


@dataclass(frozen=True)
class Key:
    name: str
    shape: ValueType[Any]
    help: str
    also: tuple[str, ...] = ()
    """Other spellings. A hyphen may always stand for an underscore."""
    field: str = ""
    """The name of the spec's field, where it is not the key's."""
    required: bool = False


class Values(dict[str, Any]):
    """A mapping that has been read, by field name, with the place of each value."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = node
        self.nodes: dict[str, Node] = {}
        self.left_empty: set[str] = set()
        """The fields whose keys stand with no value."""

    def put(self, name: str, value: Any, node: Node) -> None:
        self[name] = value
        self.nodes[name] = node

    def make(self, spec: type[_Spec], /, **resolved: Any) -> _Spec:
        """A spec from the values that have its fields' names, and from those that took more work."""
        return spec(**{name: self[name] for name in spec.__struct_fields__ if name in self} | resolved)


def shown(node: Node) -> str:
    if node.text is None:
        return "a list" if node.is_list else "a mapping"
    whole = secrets.masked(node.text)  # a secret that was cut could not be found later
    text = whole[:_LONGEST_SHOWN].replace("\N{NO-BREAK SPACE}", "<no-break space>")
    if len(whole) > _LONGEST_SHOWN:
        text += "..."
    return f"'{text}'" if text else "nothing"


def _read_typed(node: Node) -> str:
    if node.text is None:
        raise node.error(
            f"one value belongs here, not {shown(node)}", "Quote text that holds ': ', brackets or braces."
        )
    if "\0" in node.text:
        raise node.error("text cannot hold a NUL character", "Remove it.")
    return node.text


def _read_text(node: Node) -> str:
    if not (text := _read_typed(node).strip()):
        raise node.error("the value is empty", "Give one, or remove it.")
    return text


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and math.isfinite(float(text))


def _read_number(node: Node) -> float:
    if not is_number(text := _read_typed(node).strip()):
        raise node.error(f"{shown(node)} is not a number", "Write one such as 0.5 or 1e-3.")
    return float(text)


def _read_share(node: Node) -> float:
    text = _read_typed(node).strip()
    return _read_number(node.part(text[:-1])) / 100 if text.endswith("%") else _read_number(node)


def _read_switch(node: Node) -> bool:
    position = {**SWITCH_WORDS, "1": True, "0": False}.get(_read_typed(node).strip().lower())
    if position is None:
        raise node.error(f"{shown(node)} is not a switch", "Write on or off.")
    return position


def _read_path(node: Node) -> str:
    text = _read_text(node)
    if not text.startswith(SHIPPED_PREFIX):
        return os.path.abspath(os.path.join(node.origin.folder, os.path.expanduser(text)))
    root = bundled("scripts")
    shipped = {f"{SHIPPED_PREFIX}{path.relative_to(root)}": path for path in root.rglob("*") if path.suffix != ".pyc"}
    if text not in shipped:
        raise node.error(f"dlm ships no {text}", suggest(text, shipped))
    return str(shipped[text])


def _read_arguments(node: Node) -> tuple[str, ...]:
    if node.is_list:
        return tuple(_read_typed(element) for element in node.elements())
    try:
        return tuple(shlex.split(_read_typed(node)))
    except ValueError as error:
        raise node.error("a quote is not closed, or a backslash ends the text", "Fix it, or write a list.") from error


RAW_TEXT = ValueType(_read_typed, {"type": [*_SCALAR["type"], "null"]})
"""Any scalar, exactly as it stands."""
TEXT = ValueType(_read_text, _SCALAR)
PATH = ValueType(_read_path, {"type": "string"})
NUMBER = ValueType(_read_number, {"type": ["number", "string"], "pattern": f"^{_NUMBER.pattern}$"})
SHARE = ValueType(_read_share, {"type": ["number", "string"], "pattern": f"^{_NUMBER.pattern} *%?$"})
"""0.05 or 5%."""
SWITCH = ValueType(_read_switch, {"enum": [True, False, 0, 1, *SWITCH_WORDS]})
DURATION = ValueType(_read_text, {"type": ["number", "string"]}).then(units.parse_duration)
SIZE = ValueType(_read_text, {"type": ["number", "string"]}).then(units.parse_size)
ARGUMENTS = ValueType(_read_arguments, {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})
"""A list, or one text that is split as a shell would, with nothing expanded."""


def between(shape: ValueType[float], lowest: float, highest: float = math.inf, *, remedy: str = "") -> ValueType[float]:
    def read(node: Node) -> float:
        if not lowest <= (value := shape.read(node)) <= highest:
            span = f"{lowest:g} or more" if highest == math.inf else f"from {lowest:g} to {highest:g}"
            raise node.error(f"{shown(node)} is out of range", remedy or f"Write a value {span}.")
        return value

    return ValueType(read, {**shape.schema, "minimum": lowest, **({} if highest == math.inf else {"maximum": highest})})


def whole_number(lowest: int) -> ValueType[int]:
    def read(node: Node) -> int:
        text = _read_typed(node).strip()
        if is_number(text) and float(text).is_integer():
            value = int(text) if text.isdecimal() and len(text) < 20 else int(float(text))
            if lowest <= value <= _LARGEST_WHOLE_NUMBER:
                return value
        raise node.error(f"{shown(node)} does not fit here", f"Write a whole number from {lowest} up.")

    return ValueType(read, {"type": ["integer", "string"], "minimum": lowest, "pattern": r"^-?\d+$"})


def choice(names: Iterable[str], also: Mapping[str, str] | None = None) -> ValueType[str]:
    canonical = tuple(names)
    meanings = {name: name for name in canonical} | dict(also or {})

    def read(node: Node) -> str:
        text = _read_text(node).lower()
        if (name := meanings.get(text) or meanings.get(text.replace("_", "-"))) is None:
            raise node.error(f"{shown(node)} is not one of {', '.join(canonical)}", did_you_mean(text, canonical))
        return name

    as_parsed = dict.fromkeys(SWITCH_WORDS[name] for name in meanings if name in SWITCH_WORDS)
    return ValueType(read, {"enum": [*meanings, *as_parsed]})


def elements_of(node: Node, *, split: bool) -> list[Node]:
    """A list's elements. One value stands for a list of one and, with `split`, `a, b` for a list of two."""
    if node.is_list:
        return list(node.elements())
    if split and node.text is not None:
        return [node.part(piece.strip()) for piece in node.text.split(",") if piece.strip()]
    return [node]


def list_of(shape: ValueType[_T], *, split: bool = False) -> ValueType[tuple[_T, ...]]:
    def read(node: Node) -> tuple[_T, ...]:
        return tuple(shape.read(element) for element in elements_of(node, split=split))

    forms = [{"type": "array", "items": shape.schema}, shape.schema, *([{"type": "string"}] if split else [])]
    return ValueType(read, {"anyOf": forms})


WORDS = list_of(TEXT, split=True)
INDEXES = WORDS.then(",".join).then(units.parse_indexes)


def items_of(node: Node, example: str = "{key: value}") -> Iterator[tuple[str, Node]]:
    if not node.is_mapping:
        raise node.error(f"keys and values belong here, not {shown(node)}", f"Write {example}.")
    for key, value in node.items():
        if not key.strip() or "\0" in key:
            raise value.error("the key is empty or holds a NUL character", "Give it a name.")
        if value.text == "" and value.is_null and ":" in key.rstrip(":"):  # {min:1} is one key to YAML
            key, _, text = key.rpartition(":")
            value = value.part(text)
        yield key, value


def mapping_of(shape: ValueType[_T], name: Callable[[str, Node], str] = lambda key, _: key) -> ValueType[dict[str, _T]]:
    def read(node: Node) -> dict[str, _T]:
        return {name(key, value): shape.read(value) for key, value in items_of(node, "{name: value}")}

    return ValueType(read, {"type": "object", "additionalProperties": shape.schema})


def either(*, scalar: ValueType[_T], mapping: ValueType[_T]) -> ValueType[_T]:
    """A short form, which may also be a list, and a long one."""

    def read(node: Node) -> _T:
        return (mapping if node.is_mapping else scalar).read(node)

    return ValueType(read, {"anyOf": [scalar.schema, mapping.schema]})


def variable_name(name: str, node: Node) -> str:
    if not name or re.search(r"[=\s\0]", name):
        raise node.error("this is not the name of a variable", "Write NAME: value, with no space or = in the name.")
    return name


def _read_assignments(node: Node) -> dict[str, str]:
    """`[A=1, B=2]` or `A=1 B=2`, as Docker Compose and a shell take them."""
    variables = {}
    for assignment in ARGUMENTS.read(node):
        name, equals, value = assignment.partition("=")
        if not equals:
            raise node.error("a variable has no value", "Write {NAME: value}.")
        variables[variable_name(name, node)] = value
    return variables


ENV = either(scalar=ValueType(_read_assignments, ARGUMENTS.schema), mapping=mapping_of(RAW_TEXT, variable_name))


def record(*keys: Key, free_prefixes: tuple[str, ...] = ()) -> ValueType[Values]:
    """A mapping with known keys. One that is left empty counts as not given."""
    by_spelling = {spelling: key for key in keys for spelling in (key.name, *key.also)}
    example = f"{{{keys[0].name}: ...}}"

    def read(node: Node) -> Values:
        values = Values(node)
        for spelling, value in items_of(node, example):
            if (key := by_spelling.get(spelling.replace("-", "_"))) is None:
                if spelling.startswith(free_prefixes):
                    continue
                raise value.error(f"there is no key '{spelling}' here", _suggest_key(spelling, by_spelling))
            field = key.field or key.name
            if field in values:
                cause = f"it is a spelling of '{key.name}', which line {values.nodes[field].line} already gives"
                raise value.error(cause, "Remove one.")
            if not value.is_null:
                values.put(field, key.shape.read(value), value)
            else:
                values.left_empty.add(field)
        for key in keys:
            if key.required and (key.field or key.name) not in values:
                raise node.error(f"'{key.name}' is missing", f"Add it: {key.help[0].lower()}{key.help[1:]}")
        return values

    return ValueType(read, _record_schema(keys, free_prefixes))


def _suggest_key(spelling: str, by_spelling: Mapping[str, Key]) -> str:
    if hint := did_you_mean(spelling, by_spelling):
        return hint
    names = {key.name for key in by_spelling.values()}
    if len(names) > 20:
        return "docs/suites.md and `dlm schema` list the keys."
    return suggest(spelling, names, most_listed=20)


def _record_schema(keys: tuple[Key, ...], free_prefixes: tuple[str, ...]) -> Schema:
    # Other spellings are patterns, so that an editor accepts them and offers only the main one.
    patterns: Schema = {f"^{prefix.replace('.', '[.]')}": {} for prefix in free_prefixes}
    for key in keys:
        if key.also or "_" in key.name:
            spellings = "|".join((key.name, *key.also)).replace("_", "[_-]")
            patterns[f"^(?!{key.name}$)({spellings})$"] = key.shape.schema
    return {
        "type": "object",
        "properties": {key.name: {"description": key.help, **key.shape.schema} for key in keys},
        "patternProperties": patterns,
        "additionalProperties": False,
        "required": [key.name for key in keys if key.required and not key.also],
    }
