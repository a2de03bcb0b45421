"""Files of named values: tensors of every ONNX type, sequences, maps and absent optionals.

A file is a signature, the length of a JSON header, that header, and then the bytes of each tensor in the header's
order. It holds no offsets and no pickles, so reading one takes memory in proportion to its size and runs no code.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, Union

import numpy as np
from numpy.typing import NDArray

MAX_HEADER_BYTES = 64 << 20
MAX_DEPTH = 16
MAX_RANK = 32

_SIGNATURE = b"dlmval1\n"
_NUMPY_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
BIT_WIDTHS = {
    "bfloat16": 16,
    "float8_e4m3fn": 8,
    "float8_e4m3fnuz": 8,
    "float8_e5m2": 8,
    "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8,
    "float4_e2m1fn": 4,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}
"""The types that numpy lacks, under the names that `ml_dtypes` gives them."""


class BadValues(ValueError):
    """A file is not a whole file of values, or a value is of a kind that none can hold."""


@dataclass(frozen=True, eq=False)
class Bits:
    """A tensor of a type that numpy lacks: one unsigned integer for each element, also where that takes 4 bits."""

    type: str
    bits: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.bits.shape)


Scalar = Union[int, float, str]
Value = Union[NDArray[Any], Bits, "list[Value]", "dict[int | str, Value | Scalar]", None]
"""A tensor of strings is an array of objects."""
Values = dict[str, Value]


def storage_type(type_name: str) -> np.dtype[Any]:
    """The numpy type that holds the elements of a numeric type."""
    if type_name in BIT_WIDTHS:
        return np.dtype(np.uint16 if BIT_WIDTHS[type_name] == 16 else np.uint8)
    if type_name not in _NUMPY_TYPES:
        raise BadValues(f"{type_name[:40]!r} is not a tensor type")
    return np.dtype(type_name)


def tensor_of(type_name: str, stored: NDArray[Any]) -> NDArray[Any] | Bits:
    return Bits(type_name, stored) if type_name in BIT_WIDTHS else stored


def type_and_storage(tensor: NDArray[Any] | Bits) -> tuple[str, NDArray[Any]]:
    """A numeric tensor's type, and its elements in C order. Arrays of `ml_dtypes` are taken too."""
    name, array = (tensor.type, tensor.bits) if isinstance(tensor, Bits) else (tensor.dtype.name, tensor)
    storage = storage_type(name)
    return name, np.asarray(array.view(storage) if name in BIT_WIDTHS else array, dtype=storage, order="C")


def save_values(path: str | os.PathLike[str], values: Mapping[str, Value]) -> None:
    """Write a file whole or not at all."""
    tensors: list[NDArray[Any]] = []
    header = json.dumps({name: _describe(value, tensors) for name, value in values.items()}).encode()
    header += b" " * (-len(header) % 16)  # so that the first tensor is aligned where the file is mapped
    partial = f"{os.fspath(path)}.partial"
    with open(partial, "wb") as file:
        file.write(_SIGNATURE + len(header).to_bytes(8, "little") + header)
        for tensor in tensors:
            file.write(tensor.reshape(-1).view(np.uint8).data)
    os.replace(partial, path)


def check_storable(value: Value) -> None:
    """Raise `BadValues` for a value that `save_values` cannot write."""
    _describe(value, [])


def load_values(file: BinaryIO, mapped: memoryview | None = None) -> Values:
    """Read a file, which may come from anyone. Tensors are views of `mapped`, if given. Raises `BadValues`."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(len(_SIGNATURE) + 8)
    if not start.startswith(_SIGNATURE):
        raise BadValues("it is not a file of values")
    header_bytes = int.from_bytes(start[len(_SIGNATURE) :], "little")
    if header_bytes > min(MAX_HEADER_BYTES, size):
        raise BadValues(f"its header claims {header_bytes} bytes, more than the file or the limit")
    try:
        header = json.loads(file.read(header_bytes))
        values = {name: _read(entry, file, size, 0, mapped) for name, entry in header.items()}
    except BadValues:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise BadValues(f"its header is damaged ({type(error).__name__})") from error
    if file.tell() != size:
        raise BadValues("it is longer than its header says")
    return values


def load_file(path: str | os.PathLike[str]) -> Values:
    with open(path, "rb") as file:
        return load_values(file)


def _describe(value: Value, tensors: list[NDArray[Any]]) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return {"sequence": [_describe(item, tensors) for item in value]}
    if isinstance(value, dict):
        return {"map": [[_plain(key), _describe_item(item, tensors)] for key, item in value.items()]}
    tensor = value if isinstance(value, Bits) else np.asarray(value)
    if not isinstance(tensor, Bits) and tensor.dtype.kind in "OSU":
        return {"strings": [_text(item) for item in tensor.flat], "shape": tensor.shape}
    type_name, stored = type_and_storage(tensor)
    tensors.append(stored)
    return {"type": type_name, "shape": stored.shape}


def _describe_item(item: Value | Scalar, tensors: list[NDArray[Any]]) -> Any:
    return _plain(item) if isinstance(item, (int, float, str, np.generic)) else _describe(item, tensors)


def _plain(scalar: object) -> object:
    return scalar.item() if isinstance(scalar, np.generic) else scalar


def _text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if not isinstance(item, str):
        raise BadValues(f"a tensor of strings holds a {type(item).__name__}")
    return str(item)


def _read(entry: Any, file: BinaryIO, size: int, depth: int, mapped: memoryview | None) -> Value:
    if depth > MAX_DEPTH:
        raise BadValues(f"its values are nested more than {MAX_DEPTH} deep")
    if entry is None:
        return None
    if "sequence" in entry:
        return [_read(item, file, size, depth + 1, mapped) for item in entry["sequence"]]
    if "map" in entry:
        if not all(isinstance(key, (int, str)) for key, _ in entry["map"]):
            raise BadValues("a map has a key that is neither a whole number nor a string")
        return {
            key: item if isinstance(item, (int, float, str)) else _read(item, file, size, depth + 1, mapped)
            for key, item in entry["map"]
        }
    shape = entry["shape"]
    if len(shape) > MAX_RANK or not all(type(length) is int and 0 <= length < 1 << 63 for length in shape):
        raise BadValues("a tensor has an impossible shape")
    if "strings" in entry:
        return np.array([_text(item) for item in entry["strings"]], dtype=object).reshape(shape)
    return _read_tensor(entry["type"], shape, file, size, mapped)


def _read_tensor(
    type_name: str, shape: list[int], file: BinaryIO, size: int, mapped: memoryview | None
) -> NDArray[Any] | Bits:
    storage = storage_type(type_name)
    length = math.prod(shape) * storage.itemsize
    if length > size - file.tell():
        raise BadValues("it is cut short")
    if mapped is not None:
        content = np.frombuffer(mapped, np.uint8, length, file.tell())
        file.seek(length, os.SEEK_CUR)
    else:
        content = np.empty(length, np.uint8)
        if file.readinto(content.data) != length:  # type: ignore[attr-defined]
            raise BadValues("it is cut short")
    return tensor_of(type_name, (content != 0 if type_name == "bool" else content.view(storage)).reshape(shape))
