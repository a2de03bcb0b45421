"""Read a task's JSON: its settings, and its samples."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.errors import SetupError
from runner.support.text import TextFile

_START_CHARS = 1 << 16
_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class JsonRecord:
    line: int
    """The line of the object, or of the list that holds it."""
    place: str
    """`file:line`, and the position in a list, for messages."""
    members: dict[str, Any]


def read_json(path: Path) -> Any:
    """Read a small file of settings."""
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8, as JSON must be", "Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}") from error


def holds_json(file: TextFile) -> bool:
    """Tell from its start whether a file holds JSON objects."""
    with file.open() as text:
        return re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', text.read(_START_CHARS)) is not None


class JsonRecords:
    """The objects of JSON Lines, of a list, or of the list under a `data` key.

    JSON Lines are read again at each pass, one at a time. A list is parsed once, and kept.
    """

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._kept: list[tuple[int, Any]] | None = None

    def __iter__(self) -> Iterator[JsonRecord]:
        for line, value in self._kept_or_read():
            place = f"{self._file.path}:{line}"
            items = _items_in(value)
            if items is None:
                yield _record(line, place, value)
                continue
            for number, item in enumerate(items, start=1):
                yield _record(line, f"{place}, item {number}", item)

    def _kept_or_read(self) -> Iterator[tuple[int, Any]]:
        if self._kept is not None:
            yield from self._kept
            return
        values = self._read()
        first = next(values, None)
        if first is None:
            return
        if _items_in(first[1]) is None:
            yield first
            yield from values
        else:
            self._kept = [first, *values]
            yield from self._kept

    def _read(self) -> Iterator[tuple[int, Any]]:
        """Yield each value at the top of the file, with its line."""
        with self._file.open() as text:
            for number, line in enumerate(text, start=1):
                if line.isspace():
                    continue
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError):
                    yield from self._read_rest(line + text.read(), number)
                else:
                    yield number, value

    def _read_rest(self, text: str, line: int) -> Iterator[tuple[int, Any]]:
        """Parse text that is not one value a line: an indented document, or several in a row, as jq prints them."""
        first_line, start, end = line, 0, 0
        while following := _NOT_SPACE.search(text, end):
            line += text.count("\n", start, following.start())
            start = following.start()
            try:
                value, end = json.JSONDecoder().raw_decode(text, start)
            except json.JSONDecodeError as error:
                raise self._fault(error.msg, first_line + error.lineno - 1) from error
            except (ValueError, RecursionError) as error:
                raise self._fault("a number is too long, or values are nested too deep", line) from error
            yield line, value

    def _fault(self, cause: str, line: int) -> SetupError:
        remedy = "JSON takes double quotes, no comments, and no comma after the last item."
        return SetupError(f"{self._file.path}:{line}: this is not JSON that dlm can read ({cause})", remedy)


def _items_in(value: Any) -> list[Any] | None:
    """Return the list that a value is, or has under `data`."""
    if isinstance(value, dict):
        value = value.get("data")
    return value if isinstance(value, list) else None


def _record(line: int, place: str, value: Any) -> JsonRecord:
    if not isinstance(value, dict):
        raise SetupError(f"{place}: this is not a JSON object", "Give each sample as an object.")
    return JsonRecord(line, place, value)
