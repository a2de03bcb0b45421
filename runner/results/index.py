"""A stored digest of each run, so that a question about many runs need not read every record.

An entry is one file, written whole, and used only while it is intact and its run is unchanged. So the index needs no
lock and no repair, and may be deleted at any time.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from runner import __version__
from runner.errors import UsageError
from runner.records import Run
from runner.results.store import read_run, run_stamp
from runner.support import progress
from runner.support.cache import cache_root, content_key
from runner.support.files import write_atomically

INDEX = ".index"
_SUFFIX = ".run"
_LARGEST_ENTRY_BYTES = 1 << 30
_READ_QUIETLY = 20

_Digest = TypeVar("_Digest")


class Index(Generic[_Digest]):
    def __init__(self, results: Path, make: Callable[[Run], _Digest], kind: type[_Digest], version: int) -> None:
        """Index the runs of a results folder. `version` names the meaning of what `make` returns."""
        self._make = make
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._version = f"{__version__} {version}"
        # The cache stands in for a results folder that is read-only, or whose index is another user's.
        self._index_folders = (
            results / INDEX,
            cache_root() / "history" / content_key(os.fsencode(results.resolve()).hex()),
        )
        self.problems: list[str] = []
        """The runs that could not be read, and why."""

    def digests(self, folders: Sequence[Path], *, afresh: bool = False) -> Iterator[_Digest]:
        with ExitStack() as stack:
            read = 0
            activity = None
            for place, folder in enumerate(folders, start=1):
                # Taken before the run is read: if it changes meanwhile, the entry is out of date and not wrong.
                stamp = run_stamp(folder)
                heading = f"{self._version} {stamp}\n".encode()
                if stamp and not afresh and (known := self._load(folder, heading)) is not None:
                    yield known
                    continue
                read += 1
                if read > _READ_QUIETLY:
                    activity = activity or stack.enter_context(progress.activity("Indexing runs"))
                    activity.update(f"{place:,} of {len(folders):,}")
                try:
                    digest = self._make(read_run(folder))
                except (UsageError, OSError) as error:
                    self.problems.append(str(error))
                    continue
                if stamp:
                    self._store(folder, zlib.compress(heading + msgspec.msgpack.encode(digest), 1))
                yield digest

    def keep_only(self, folders: Sequence[Path]) -> None:
        """Drop the entries of runs that are gone."""
        wanted = {folder.name + _SUFFIX for folder in folders}
        for index_folder in self._index_folders:
            with suppress(OSError):
                for name in os.listdir(index_folder):
                    if name.endswith(_SUFFIX) and name not in wanted:
                        (index_folder / name).unlink(missing_ok=True)

    def _load(self, folder: Path, heading: bytes) -> _Digest | None:
        for index_folder in self._index_folders:
            with suppress(OSError, zlib.error, msgspec.DecodeError):
                unpacker = zlib.decompressobj()
                content = unpacker.decompress(
                    (index_folder / (folder.name + _SUFFIX)).read_bytes(), _LARGEST_ENTRY_BYTES
                )
                if unpacker.eof and content.startswith(heading):  # the end of the stream holds its checksum
                    return self._decoder.decode(memoryview(content)[len(heading) :])
        return None

    def _store(self, folder: Path, entry: bytes) -> None:
        for index_folder in self._index_folders:
            with suppress(OSError):  # an index that cannot be written costs only time
                index_folder.mkdir(parents=True, exist_ok=True)
                write_atomically(index_folder / (folder.name + _SUFFIX), entry)
                return
