"""Open data files in the encodings that people save them in, and read JSON piece by piece."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from runner.errors import SetupError
from runner.support.units import size_text

LARGEST_RECORD_CHARS = 16 << 20

_BLOCK = 1 << 16
_MARKS = ((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_OTHER_FORMATS = {
    b"PK\x03\x04": ("a spreadsheet or a zip archive", "Save it as CSV, or unpack it."),
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", "Save it as CSV."),
    b"PAR1": ("a Parquet file", "Convert it to CSV or JSON Lines."),
    b"\x1f\x8b": ("compressed", "Unpack it with gunzip."),
    b"version https://git-lfs": ("a Git LFS pointer", "Fetch it with `git lfs pull`."),
}
_SPACE = re.compile(r"\s*")


def encoding_of(path: Path) -> str:
    """UTF-8, or what a byte order mark says, or else Windows-1252, as Excel saves CSV."""
    with path.open("rb") as file:
        start = file.read(_BLOCK)
        for signature, (what, remedy) in _OTHER_FORMATS.items():
            if start.startswith(signature):
                raise SetupError(f"{path} is {what}, not a text file", remedy)
    marked = next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)
    if marked is None and b"\0" in start:
        raise SetupError(f"{path} is not a text file, or it is UTF-16 without a byte order mark", "Save it as UTF-8.")
    for encoding in (marked,) if marked else ("utf-8-sig", "cp1252"):
        try:
            with path.open(encoding=encoding) as text:
                while text.read(_BLOCK):
                    pass
            return encoding
        except UnicodeError:
            continue
    raise SetupError(f"{path} is neither UTF-8, UTF-16 nor Windows-1252 text", "Save it as UTF-8.")


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding) as file:
        while line := file.readline(LARGEST_RECORD_CHARS):
            if len(line) == LARGEST_RECORD_CHARS:
                raise SetupError(f"{path} has a line longer than {size_text(LARGEST_RECORD_CHARS)}")
            yield line.replace("\0", " ")


def read_json(path: Path) -> Any:
    """A small file of settings."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}") from error


def starts_like_json(path: Path, encoding: str) -> bool:
    with path.open(encoding=encoding) as file:
        return re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', file.read(_BLOCK)) is not None


def json_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object and its line: of JSON Lines, of a list, or of the list under a `data` key. One is held at a time."""
    with path.open(encoding=encoding) as file:
        stream = _JsonStream(path, file)
        while opening := stream.peek():
            for line, record in stream.items() if opening == "[" else stream.records():
                if not isinstance(record, dict):
                    raise SetupError(f"{path}:{line}: this is not a JSON object", "Give each sample as an object.")
                yield line, record


class _JsonStream:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path = path
        self._file = file
        self._text = ""
        self._position = 0
        self._line = 1
        self._decoder = json.JSONDecoder()

    def peek(self) -> str:
        while True:
            spaces = _SPACE.match(self._text, self._position)
            self._advance(spaces.end() if spaces else self._position)
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def items(self) -> Iterator[tuple[int, Any]]:
        for _ in self._members("[", "]"):
            yield self._line, self._value()

    def records(self) -> Iterator[tuple[int, Any]]:
        """An object, or instead the items of its `data` list."""
        line, members, is_wrapper = self._line, {}, False
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            if self.peek() == "[" and key == "data":
                is_wrapper = True
                yield from self.items()
            else:
                members[str(key)] = self._value()
        if not is_wrapper:
            yield line, members

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._expect(",")
        self._expect(closing)

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                line = self._line + self._text.count("\n", self._position, error.pos)
                # Only a string, or the last few characters, can look wrong for want of the rest.
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20
                if not (may_go_on and self._read_more()):
                    raise self._fault(error.msg, line) from error
            except (ValueError, RecursionError) as error:
                raise self._fault("a number is too long, or values are nested too deep", self._line) from error
            else:
                if end < len(self._text) - 3 or not self._read_more():  # a number may go on
                    self._advance(end)
                    return value

    def _expect(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            raise self._fault(f"expected '{mark}', found {repr(found) if found else 'the end of the file'}", self._line)
        self._advance(self._position + 1)

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        held = len(self._text) - self._position
        if held > LARGEST_RECORD_CHARS:
            raise self._fault(f"one record is longer than {size_text(LARGEST_RECORD_CHARS)}", self._line)
        if more := self._file.read(max(_BLOCK, held)):
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def _fault(self, cause: str, line: int) -> SetupError:
        return SetupError(f"{self._path}:{line}: this is not JSON that dlm can read ({cause})")
