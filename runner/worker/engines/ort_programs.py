"""Use the MIGraphX provider's cache of compiled programs without relying on its key.

That key leaves out the precision, the weights and the first shapes. Of later shapes it tells only the first axis apart:
with its cache on, the provider of onnxruntime 1.23 and 1.27 runs the program for [1, 5] on an input of [1, 6]. So it is
given a folder that holds the programs of the build at hand, and is empty at all other times.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.worker.engines.ort_config import ProviderConfig
from runner.worker.engines.programs import ProgramStore, made_by, migraphx_files, own_name, store_for
from runner.worker.journal import Journal
from runner.worker.protocol import Programs, Request


class ProviderCache:
    def __init__(self, store: ProgramStore, journal: Journal) -> None:
        self._store = store
        self.folder = Path(tempfile.mkdtemp(prefix="provider-", dir=journal.scratch))
        self.was_stale = False
        """Whether the last build was offered the program of another MIGraphX, and so must be made again."""

    @contextmanager
    def building(self, build: object) -> Iterator[None]:
        """Offer the provider what was saved for this build, and keep what it compiles within the block."""
        self.empty()
        saved = [] if self.was_stale else self._store.find(build)
        if compiler := migraphx_files():  # it is not loaded before the first session
            saved = made_by(compiler, saved)
        offered = self._offer(saved)
        if offered:
            self._store.record(build, is_loaded=True)
        try:
            yield
            compiler = migraphx_files()
            self.was_stale = bool(saved) and not made_by(compiler, saved)
            written = [file for file in self.folder.iterdir() if file.is_file() and file.stat().st_mtime]
            # Where a program does not load, the provider compiles and saves it again without a word.
            refused = offered.intersection(written)
            if refused:
                self._store.record_refusal()
            if offered or written:
                self._store.record(build, is_loaded=refused < offered and not self.was_stale)
            if self._store.has_room and not self.was_stale:
                for file in written:
                    self._store.keep(build, compiler, file)
        finally:
            self.empty()

    def empty(self) -> None:
        for file in self.folder.iterdir():
            if not file.is_dir():
                file.unlink(missing_ok=True)

    def _offer(self, saved: Sequence[Path]) -> set[Path]:
        """Copy programs into the folder, since the provider may write to them. A time of 0 marks them as unchanged."""
        offered = set()
        for file in saved:
            copy = self.folder / own_name(file)
            try:
                shutil.copyfile(file, copy)
                os.utime(copy, (0, 0))
                offered.add(copy)
            except OSError:
                self._store.record_refusal()
                with suppress(OSError):
                    copy.unlink()
        return offered


def provider_cache(config: ProviderConfig, request: Request, journal: Journal) -> ProviderCache | None:
    """Return the cache that a session is to use, and put it in `config`. A folder of the user's comes before dlm's."""
    if not config.cache_variables:
        return None
    store = store_for(request, journal)
    if config.own_cache and request.generation:
        config.notes.append("the provider's cache was not used, since its key does not tell a generation's steps apart")
        config.passing_environment = dict.fromkeys(config.cache_variables, "")
    elif config.own_cache:
        store = ProgramStore(Programs(config.own_cache, config.own_cache), request, journal)
    if store is None:
        return None
    cache = ProviderCache(store, journal)
    config.passing_environment = dict.fromkeys(config.cache_variables, str(cache.folder))
    return cache
