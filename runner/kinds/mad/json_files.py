"""Read the JSON of a MAD project, keeping the text of its numbers and the line of each model."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.errors import SuiteError
from runner.suite.document import Node, Origin, read_text

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_SPACE = re.compile(r"[ \t\r\n]*")
_BETWEEN_ELEMENTS = re.compile(r"[ \t\r\n,]*")


def read_json(path: Path, origin: Origin) -> Node:
    return Node.from_data(parse_json(read_text(path, origin.name), origin.name), origin)


def parse_json(text: str, name: str) -> Any:
    with _as_suite_errors(name):
        return _DECODER.decode(text)


def array_elements(text: str, name: str) -> list[tuple[Any, int]]:
    """List each element of an array, with the line that it starts on."""
    if not isinstance(parse_json(text, name), list):
        raise SuiteError("it does not hold a list of models", 'Write [{"name": ...}, ...].', file=name, line=1)
    elements, line, counted = [], 1, 0
    position = _end_of(_SPACE, text, 0) + 1
    while text[position := _end_of(_BETWEEN_ELEMENTS, text, position)] != "]":
        line, counted = line + text.count("\n", counted, position), position
        element, position = _DECODER.raw_decode(text, position)
        elements.append((element, line))
    return elements


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


@contextmanager
def _as_suite_errors(name: str) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        remedy = "JSON takes double quotes, no comments, and no comma after the last item."
        raise SuiteError(f"this is not valid JSON: {error.msg}", remedy, file=name, line=error.lineno) from error
    except RecursionError as error:
        raise SuiteError("it is nested too deeply", "Check the brackets.", file=name) from error
