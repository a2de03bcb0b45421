"""Turn the bytes of a file that someone wrote or saved into text. No other module chooses an encoding for one.

JUnit XML, result.json and a task's JSON settings do not come here: their parsers take bytes, by their formats' rules.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

from runner.errors import SetupError
from runner.support import run_memory
from runner.support.units import size_text

LONGEST_LINE = 16 << 20

_ENCODINGS = ("utf_8", "utf_16", "utf_32", "cp1252")
_SINGLE_BYTE_NAMES = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}
_MISREAD_UTF8_MARK = "ï»¿"
_MISREAD_UTF16_MARKS = ("ÿþ", "þÿ")
_PIECE_BYTES = 1 << 16
_WIDEST_CHARACTER_BYTES = 4
_SAVE_AS_UTF8 = "Save it as UTF-8."
_OTHER_FORMATS = {
    b"PK\x03\x04": ("a spreadsheet or a zip archive", "Save it as CSV, or unpack it."),
    b"\xd0\xcf\x11\xe0": ("a spreadsheet", "Save it as CSV."),
    b"PAR1": ("a Parquet file", "Convert it to CSV or JSON Lines."),
    b"\x1f\x8b": ("compressed", "Unpack it with gunzip."),
    b"version https://git-lfs": ("a Git LFS pointer", "Fetch it with `git lfs pull`."),
}


class NotText(SetupError):
    """A file is binary, or in an encoding that dlm does not read."""


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str
    """The codec that writes the text back, with its byte order mark if it had one."""


def decode(content: bytes, name: str, *, lenient: bool = False) -> Decoded:
    """Read bytes as their byte order mark says, else as UTF-8, else as Windows-1252. Raises `NotText`.

    `lenient` also accepts NUL and any other code page. It is for files whose syntax is ASCII, where a comment in
    another encoding must not stop a job.
    """
    _refuse_other_formats(content, name)
    decoded = _decode(content, name, lenient)
    if lenient:
        return Decoded(decoded.text.removeprefix(_MISREAD_UTF8_MARK), decoded.encoding)
    refuse_binary(decoded.text[:_PIECE_BYTES], name)
    return decoded


def refuse_binary(text: str, name: str) -> None:
    """Raise `NotText` for what only a binary file, or UTF-16 that was not read as such, holds."""
    if "\0" in text or text.startswith(_MISREAD_UTF16_MARKS):
        cause = f"{name} is not a text file, or it is UTF-16 that is cut short or has no byte order mark"
        raise NotText(cause, _SAVE_AS_UTF8)


def read_leniently(path: Path, name: str) -> str:
    """Read a small file as `decode` does with `lenient`, and warn if its encoding was a guess. Raises `OSError`."""
    decoded = decode(path.read_bytes(), name, lenient=True)
    if note := encoding_note(name, decoded.encoding):
        run_memory.warn_once(note)
    return decoded.text


def read_start(path: Path) -> str:
    """Read the first lines of a file of any size, leniently. Raises `NotText` and `OSError`."""
    with path.open("rb") as file:
        return decode(_read_piece(file), str(path), lenient=True).text


def encodable(text: str) -> str:
    """Replace what UTF-8 cannot hold: the odd bytes of a file's name, or half of a surrogate pair from JSON."""
    return text.encode(errors="replace").decode()


def encoding_note(subject: str, encoding: str) -> str:
    """Say that an encoding was a guess. The result is empty for Unicode, which cannot be mistaken."""
    if encoding not in _SINGLE_BYTE_NAMES:
        return ""
    return f"{subject} is not UTF-8, and is read as {_SINGLE_BYTE_NAMES[encoding]}"


@dataclass(frozen=True)
class TextFile:
    """A file that may be too large to hold. Its encoding is found once, and it can then be read many times."""

    path: Path
    encoding: str

    @classmethod
    def from_path(cls, path: Path) -> TextFile:
        """Find the encoding that `decode` would, holding one piece at a time. Raises `NotText` and `OSError`."""
        with path.open("rb") as file:
            encoding = decode(_read_piece(file), str(path)).encoding
            while encoding == "utf_8" and (piece := _read_piece(file)):
                encoding = _decode(piece, str(path), lenient=False).encoding
        return cls(path, encoding)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding) as file:
                yield file
        except UnicodeError as error:
            raise NotText(f"{self.path} is damaged, or mixes two encodings", _SAVE_AS_UTF8) from error

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            while line := file.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise SetupError(f"{self.path} has a line longer than {size_text(LONGEST_LINE)}")
                yield line.replace("\0", " ")


def _decode(content: bytes, name: str, lenient: bool) -> Decoded:
    from charset_normalizer import from_bytes

    encodings = [*_ENCODINGS, "latin_1"] if lenient else list(_ENCODINGS)
    # An empty sample turns off the library's scoring of how natural a text looks, which takes some valid UTF-8 for
    # Windows-1252. The first encoding that fits every byte then wins.
    match = from_bytes(content, steps=1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False).best()
    if match is None:
        raise NotText(f"{name} is neither UTF-8, UTF-16 nor Windows-1252 text", _SAVE_AS_UTF8)
    if match.encoding == "utf_8" and match.bom:
        return Decoded(str(match), "utf_8_sig")
    return Decoded(str(match), match.encoding)


def _read_piece(file: BinaryIO) -> bytes:
    """Read about `_PIECE_BYTES`. No encoding is in the middle of a character after two ASCII bytes."""
    piece = bytearray(file.read(_PIECE_BYTES))
    while not piece[-2:].isascii() and (more := file.read(_WIDEST_CHARACTER_BYTES)):
        piece += more
    return bytes(piece)


def _refuse_other_formats(content: bytes, name: str) -> None:
    for signature, (what, remedy) in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise NotText(f"{name} is {what}, not a text file", remedy)
