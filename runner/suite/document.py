"""Read YAML into nodes that keep each scalar's text and line, within limits on size, nesting and aliases."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from runner.errors import SuiteError
from runner.support import run_memory
from runner.support.text import NotText, decode, encodable, encoding_note
from runner.support.units import size_text

LARGEST_SUITE_BYTES = 16 << 20
DEEPEST_NESTING = 64
MAX_VALUES = 2_000_000
"""With every alias written out. A long text counts once for each `_CHARACTERS_PER_VALUE`."""

_CHARACTERS_PER_VALUE = 64
_MERGE_KEY = "<<"
_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAG = "tag:yaml.org,2002:"
_ACCEPTED_TAGS = (None, "!", *(_STANDARD_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")))
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Value(NamedTuple):
    """A scalar, list or mapping as it was read. Aliases share one."""

    content: str | list[_Value] | dict[str, tuple[int | None, _Value]]
    line: int | None
    plain: bool = False
    size: int = 1
    depth: int = 0


class Origin(NamedTuple):
    name: str
    """The file or option, as messages show it."""
    folder: Path
    """What paths are relative to."""


@dataclass(frozen=True, slots=True)
class Node:
    """A value, and the place where it stands."""

    _value: _Value
    origin: Origin
    key: str = ""
    line: int | None = None

    @classmethod
    def from_option(cls, option: str, text: str) -> Node:
        """Wrap a value from the command line, so that it is read as a suite's would be."""
        return cls(_Value(text, None, plain=True), Origin(option, Path.cwd()))

    @classmethod
    def from_data(cls, data: object, origin: Origin, line: int | None = None, key: str = "") -> Node:
        """Wrap a value that was read from JSON, all of which counts as standing on one line."""

        def converted(data: object, depth: int) -> _Value:
            if depth > DEEPEST_NESTING:
                raise SuiteError(
                    f"the nesting passes the limit of {DEEPEST_NESTING} levels", file=origin.name, line=line
                )
            if isinstance(data, dict):
                return _Value(
                    {encodable(str(name)): (line, converted(item, depth + 1)) for name, item in data.items()}, line
                )
            if isinstance(data, (list, tuple)):
                return _Value([converted(item, depth + 1) for item in data], line)
            return _Value("" if data is None else encodable(str(data)), line, plain=not isinstance(data, str))

        return cls(converted(data, 0), origin, key, line)

    @property
    def text(self) -> str | None:
        """A scalar, as typed."""
        return self._value.content if isinstance(self._value.content, str) else None

    @property
    def is_quoted(self) -> bool:
        return not self._value.plain

    @property
    def is_null(self) -> bool:
        return self._value.plain and self._value.content in _NULLS

    @property
    def is_list(self) -> bool:
        return isinstance(self._value.content, list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._value.content, dict)

    def elements(self) -> Iterator[Node]:
        assert isinstance(self._value.content, list)
        for index, value in enumerate(self._value.content):
            label = _name_of(value)[:80] or index
            yield Node(value, self.origin, f"{self.key}[{label}]", value.line)

    def items(self) -> Iterator[tuple[str, Node]]:
        assert isinstance(self._value.content, dict)
        for key, (line, value) in self._value.content.items():
            yield key, Node(value, self.origin, f"{self.key}.{key}" if self.key else key, line)

    def part(self, text: str) -> Node:
        """A piece of this scalar, such as one of `a, b`."""
        return Node(_Value(text, self.line, plain=not self.is_quoted), self.origin, self.key, self.line)

    def error(self, cause: str, remedy: str = "") -> SuiteError:
        return SuiteError(cause, remedy, file=self.origin.name, line=self.line, key=self.key)


def _name_of(value: _Value) -> str:
    """Return the `name` of a mapping, by which messages call an element of a list."""
    if not isinstance(value.content, dict) or "name" not in value.content:
        return ""
    name = value.content["name"][1].content
    return name if isinstance(name, str) else ""


def read_text(path: Path, name: str, *, errors: str = "strict") -> str:
    """Read a file that someone typed. With `errors="replace"`, text in an unknown encoding is accepted silently."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_SUITE_BYTES + 1)
    except OSError as error:
        raise SuiteError(f"it cannot be read: {error.strerror}", file=name) from error
    if len(content) > LARGEST_SUITE_BYTES:
        cause = f"it is larger than the limit of {size_text(LARGEST_SUITE_BYTES)}"
        raise SuiteError(cause, "Split it into several suites.", file=name)
    is_strict = errors == "strict"
    try:
        decoded = decode(content, "it", lenient=not is_strict)
    except NotText as error:
        raise SuiteError(error.cause, error.remedy, file=name) from error
    if is_strict and (note := encoding_note(name, decoded.encoding)):
        run_memory.warn_once(note)
    return decoded.text


def parse_document(text: str, origin: Origin) -> Node:
    try:
        value = _Builder(origin.name).build(yaml.parse(text, Loader=_Loader))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin.name) from error
    except UnicodeEncodeError as error:  # from the command line, which may hold any bytes
        raise SuiteError("this is not UTF-8 text", "Retype it.", file=origin.name) from error
    except yaml.reader.ReaderError as error:
        character = chr(error.character) if isinstance(error.character, int) and error.character >= 0 else "\0"
        line = text.count("\n", 0, max(0, text.find(character))) + 1
        cause = f"YAML cannot hold the character {character!r}"
        raise SuiteError(cause, "Remove it.", file=origin.name, line=line) from error
    return Node(value, origin, line=value.line)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> SuiteError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    typed = "".join(text.split("\n")[line - 1 : line])
    cause = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        cause += f" {error.context} from line {error.context_mark.line + 1}"
    if "\t" in typed[: len(typed) - len(typed.lstrip())]:
        return SuiteError("a tab indents this line", "Indent with spaces.", file=file, line=line)
    remedy = "Check the indentation and brackets, and quote text that holds ': ' or starts with * & @ % or `."
    return SuiteError(cause, remedy, file=file, line=line)


@dataclass
class _Open:
    """A list or mapping whose end has not been read yet."""

    start: Any
    children: list[_Value]


class _Builder:
    """Builds values from YAML events, because PyYAML's own composer recurses before any limit could apply."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._anchors: dict[str, _Value] = {}
        self._open: list[_Open] = []
        self._size = 0

    def build(self, events: Iterator[Any]) -> _Value:
        root = _Value("", 1, plain=True)
        for event in events:
            if (value := self._value_ended_by(event)) is None:
                continue
            if self._open:
                self._open[-1].children.append(value)
            elif root.content == "":
                root = value
            elif value.content != "":
                raise self._error(value.line, "a second document starts here", "Remove the `---` above it.")
        return root

    def _value_ended_by(self, event: Any) -> _Value | None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in _ACCEPTED_TAGS:
            tag = event.tag.replace(_STANDARD_TAG, "!!")
            raise self._error(line, f"dlm does not read the YAML tag {tag}", "Quote text that starts with '!'.")
        if isinstance(event, yaml.ScalarEvent):
            plain = not event.style and event.tag != _STANDARD_TAG + "str"
            value = _Value(event.value, line, plain, 1 + len(event.value) // _CHARACTERS_PER_VALUE)
            self._count(value.size, 0, line)
            return self._anchored(event, value)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"the alias *{event.anchor} has no finished anchor above it"
                raise self._error(line, cause, f"Define &{event.anchor} first, or quote text that starts with '*'.")
            value = self._anchors[event.anchor]
            self._count(value.size, value.depth, line)
            return value._replace(line=line)
        if isinstance(event, yaml.CollectionStartEvent):
            self._count(1, 1, line)
            self._open.append(_Open(event, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            return self._close(self._open.pop())
        return None

    def _close(self, collection: _Open) -> _Value:
        children = collection.children
        value = _Value(
            self._mapping(children) if isinstance(collection.start, yaml.MappingStartEvent) else children,
            collection.start.start_mark.line + 1,
            size=1 + sum(child.size for child in children),
            depth=1 + max((child.depth for child in children), default=0),
        )
        return self._anchored(collection.start, value)

    def _mapping(self, children: list[_Value]) -> dict[str, tuple[int | None, _Value]]:
        own: dict[str, tuple[int | None, _Value]] = {}
        merged: dict[str, tuple[int | None, _Value]] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.content, str):
                raise self._error(key.line, "a list or mapping stands as a key", "Quote text that starts with { or [.")
            if key.plain and key.content == _MERGE_KEY:
                sources = value.content if isinstance(value.content, list) else [value]
                for source in sources:
                    if not isinstance(source.content, dict):
                        raise self._error(key.line, "<< merges mappings only", "Write `<<: *anchor`.")
                    for name, item in source.content.items():
                        merged.setdefault(name, item)
            elif key.content in own:
                cause = f"the key '{key.content}' is already given on line {own[key.content][0]}"
                raise self._error(key.line, cause, "Remove one, or start a new entry with '- '.")
            else:
                own[key.content] = (key.line, value)
        return merged | own

    def _anchored(self, event: Any, value: _Value) -> _Value:
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _count(self, size: int, depth: int, line: int) -> None:
        self._size += size
        if self._size > MAX_VALUES:
            cause = f"with its aliases written out, the suite passes the limit of {MAX_VALUES:,} values"
            raise self._error(line, cause, "Use `defaults` or a matrix in place of nested aliases.")
        if len(self._open) + depth > DEEPEST_NESTING:
            raise self._error(line, f"the nesting passes the limit of {DEEPEST_NESTING} levels", "Check the brackets.")

    def _error(self, line: int | None, cause: str, remedy: str) -> SuiteError:
        return SuiteError(cause, remedy, file=self._file, line=line)
