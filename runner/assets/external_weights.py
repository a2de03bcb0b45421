"""Find the files that hold an ONNX model's weights, without importing onnx or reading the tensors."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# For each message of onnx.proto that can lead to a tensor, the messages that its fields hold.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
}
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT_BYTES = 10
_LONGEST_NAME_BYTES = 4096


def weight_files(model: Path) -> list[str]:
    """List the weight files, relative to the model's folder. A file that is no ONNX model has none."""
    if model.suffix.lower() != ".onnx" or not model.stat().st_size:
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            return sorted(set(_locations(content)))
        except ValueError:
            return []


def with_weights(*models: str | Path | None) -> list[Path]:
    """List these models and their weight files, for an estimate of their size. It raises nothing."""
    files = []
    for model in (Path(name) for name in models if name):
        files.append(model)
        with suppress(OSError):
            files += [model.parent / name for name in weight_files(model)]
    return files


def _locations(content: mmap.mmap) -> Iterator[str]:
    pending = [("model", slice(0, len(content)))]
    while pending:
        message, span = pending.pop()
        fields = _fields(content, span)
        if message != "entry":
            pending += [(_CHILDREN[message][number], inner) for number, inner in fields if number in _CHILDREN[message]]
            continue
        entry = {number: content[inner] for number, inner in fields if inner.stop - inner.start <= _LONGEST_NAME_BYTES}
        if entry.get(_ENTRY_KEY) == b"location" and _ENTRY_VALUE in entry:
            yield os.fsdecode(entry[_ENTRY_VALUE])


def _fields(content: mmap.mmap, span: slice) -> Iterator[tuple[int, slice]]:
    """Yield the number and place of each length-delimited field of a protobuf message."""
    position = span.start
    while position < span.stop:
        tag, position = _varint(content, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _varint(content, position)
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        elif wire_type == _LENGTH_DELIMITED:
            length, start = _varint(content, position)
            position = start + length
            if position > span.stop:
                raise ValueError("a field runs past the end of its message")
            yield number, slice(start, position)
        else:
            raise ValueError("an unknown wire type")


def _varint(content: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(content[position : position + _LONGEST_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a number has no end")
