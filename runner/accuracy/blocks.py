"""Work on large tensors a block at a time, from files that are mapped and not read, so that memory stays small."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar, overload

import numpy as np

from runner.accuracy.tensors import Array, Tensor, leaves, numbers_of
from runner.support.cache import cache_root
from runner.worker.values import Bits, Values, load_values, save_values

BLOCK_VALUES = 1 << 19
_SMALLEST_MAPPED_BYTES = 4 << 20
# Jobs are judged in several threads, and a plain set can be copied while others change it.
_maps: set[weakref.ref[mmap.mmap]] = set()
_Item = TypeVar("_Item")
_Other = TypeVar("_Other")


class Block(NamedTuple):
    """A run of a tensor's values, which keeps as many of the last axes whole as fit."""

    place: tuple[int | slice, ...]
    start: int
    """The position of its first value among all the tensor's."""

    def numbers(self, tensor: Tensor) -> Array:
        if not self.place:
            return numbers_of(tensor)
        if isinstance(tensor, Bits):
            numbers = numbers_of(Bits(tensor.type, tensor.bits[self.place].copy()))
        else:
            numbers = tensor[self.place].copy()
        release_pages()
        return numbers


def blocks_of(shape: tuple[int, ...]) -> list[Block]:
    """Split a shape into blocks of about equal size. Each has the tensor's rank."""
    if math.prod(shape) <= BLOCK_VALUES:
        return [Block((), 0)]
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= BLOCK_VALUES)
    length, inner = shape[axis], math.prod(shape[axis + 1 :])
    count = math.ceil(length / (BLOCK_VALUES // inner))
    edges = [length * number // count for number in range(count + 1)]
    return [
        Block((*(slice(each, each + 1) for each in outer), slice(low, high)), (number * length + low) * inner)
        for number, outer in enumerate(np.ndindex(shape[:axis]))
        for low, high in pairwise(edges)
    ]


def pieces_of(tensor: Tensor) -> Iterator[Array]:
    return (block.numbers(tensor) for block in blocks_of(tensor.shape))


class Computed(Sequence[_Item]):
    """A sequence whose items are made when they are asked for, and not kept."""

    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._length = length
        self._make = make

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[_Item]:
        return map(self._make, range(self._length))

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Item]: ...
    def __getitem__(self, index: int | slice) -> _Item | Sequence[_Item]:
        places = range(self._length)[index]
        return self._make(places) if isinstance(places, int) else list(map(self._make, places))


def each_of(items: Sequence[_Item], make: Callable[[_Item], _Other]) -> Sequence[_Other]:
    """Map a sequence. The result keeps its items only where that sequence does."""
    if isinstance(items, Computed):
        return Computed(len(items), lambda index: make(items[index]))
    return [make(item) for item in items]


def map_values(file: BinaryIO) -> Values:
    """Like `load_values`, but the tensors of a large file stay in it, and are read-only."""
    if os.fstat(file.fileno()).st_size < _SMALLEST_MAPPED_BYTES:
        return load_values(file)
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _maps.add(weakref.ref(mapped, _maps.discard))
    return load_values(file, memoryview(mapped))


def map_file(path: str | os.PathLike[str]) -> Values:
    with open(path, "rb") as file:
        return map_values(file)


def spilled(values: Values) -> Values:
    """Return the same values, from a nameless file in the cache where they are large."""
    release_pages()
    tensors = (tensor for value in values.values() for tensor in leaves(value).values())
    if sum((each.bits if isinstance(each, Bits) else each).nbytes for each in tensors) < _SMALLEST_MAPPED_BYTES:
        return values
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_root()) as scratch:  # /tmp may be memory
        save_values(Path(scratch, "values"), values)
        return map_file(Path(scratch, "values"))


def release_pages() -> None:
    """Take what has been read of mapped files out of this process's memory. Reading it again brings it back."""
    for reference in _maps.copy():
        if mapped := reference():
            mapped.madvise(mmap.MADV_DONTNEED)
