"""Folders that are made once, found again by content, and safe to share between runs."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from runner.errors import SetupError
from runner.support import progress, stopping
from runner.support.files import locked, remove_tree, try_lock, write_atomically
from runner.support.thread_locks import only_thread_on

_MANIFEST = ".complete.json"
# File times tick coarsely, so a file this young could change again and keep its time stamps.
_SETTLED_AFTER_NS = 20_000_000


def cache_root() -> Path:
    if chosen := os.environ.get("DLM_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("dlm")


def content_key(*parts: object) -> str:
    """A name for whatever these values, which JSON must be able to hold, decide."""
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:24]


def file_sha256(path: Path) -> str:
    """A file's checksum. It is computed once, and again only after the file has changed."""
    path = path.resolve()
    status = path.stat()
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    memo = _memo_of(path)
    with suppress(OSError, ValueError):
        known_stamp, checksum, seal = memo.read_text().split("\n")
        if known_stamp == stamp and seal == content_key(stamp, checksum):
            return checksum
    time.sleep(min(_SETTLED_AFTER_NS, max(0, status.st_ctime_ns + _SETTLED_AFTER_NS - time.time_ns())) / 1e9)
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            stopping.check()
            digest.update(block)
    checksum = digest.hexdigest()
    with suppress(OSError):  # a cache that cannot be written costs only time
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(memo, f"{stamp}\n{checksum}\n{content_key(stamp, checksum)}".encode())
    return checksum


def is_known(path: Path) -> bool:
    """Whether a file at this path has been read before."""
    return os.path.exists(_memo_of(Path(os.path.realpath(path))))


def _memo_of(path: Path) -> Path:
    return cache_root() / "checksums" / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def cached_folder(kind: str, key: str, make: Callable[[Path], None], *, verify: str = "**/*") -> Path:
    """The folder that `make` fills, calling it only where no whole one exists.

    The folder keeps its path, so a virtual environment can live in it. It counts as whole once a manifest lists the
    checksums of the files that match `verify`; one that was cut short or has been damaged since is made again.
    """
    folder = cache_root() / kind / key
    if is_cached(kind, key):
        return folder
    try:
        waiting = partial(progress.say, f"waiting for another run that is making {folder}")
        with only_thread_on(folder), locked(_lock_of(folder), on_wait=waiting):
            if is_cached(kind, key):
                return folder
            if (folder / _MANIFEST).exists():
                progress.warn(f"the cache entry {folder} is damaged, and is made again")
            remove_tree(folder)
            folder.mkdir()
            try:
                make(folder)
                files = sorted(path for path in folder.glob(verify) if path.is_file())
                checksums = {str(path.relative_to(folder)): file_sha256(path) for path in files}
                write_atomically(folder / _MANIFEST, msgspec.json.encode(checksums), durable=True)
            except BaseException:
                with suppress(OSError):
                    remove_tree(folder)
                raise
    except OSError as error:
        cause = f"cannot make the cache entry {folder}: {error}"
        raise SetupError(cause, "Free some space there, or set DLM_CACHE to a folder that you can write.") from error
    return folder


def script_cache_path(suite_folder: str) -> Path:
    """Where the scripts of a suite keep files from job to job and from run to run."""
    return cache_root() / "scripts" / content_key(ascii(os.path.realpath(suite_folder)), os.getuid()) / "files"


def script_cache(suite_folder: str) -> Path | None:
    """Make that folder. It is None where the cache cannot be written."""
    folder = script_cache_path(suite_folder)
    try:
        cached_folder("scripts", folder.parent.name, lambda _: None, verify=_MANIFEST)
        folder.mkdir(exist_ok=True)
    except (SetupError, OSError):
        return None
    return folder


@contextmanager
def scratch_folder(kind: str) -> Iterator[Path]:
    """A folder on the cache's disk, for this block. `dlm clean` removes one that a killed dlm has left."""
    folder = cache_root() / kind / os.urandom(8).hex()
    with locked(_lock_of(folder)):
        folder.mkdir()
        try:
            yield folder
        finally:
            with suppress(OSError, RecursionError):
                remove_tree(folder)
                _lock_of(folder).unlink()


def is_cached(kind: str, key: str) -> bool:
    folder = cache_root() / kind / key
    try:
        checksums = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=dict[str, str])
        return all(file_sha256(folder / name) == checksum for name, checksum in checksums.items())
    except (OSError, ValueError, msgspec.DecodeError):
        return False


@contextmanager
def cache_in_use() -> Iterator[None]:
    """Keep `dlm clean` from removing the files and images that this run has prepared."""
    with ExitStack() as stack:
        with suppress(OSError):  # nor could anyone clean a cache that cannot be written
            file = stack.enter_context(_open_use_lock())
            while not try_lock(file.fileno(), shared=True):
                stopping.sleep(0.1)
        yield


@contextmanager
def cache_unused() -> Iterator[bool]:
    """Whether no run is using the cache. If so, none can start to within this block."""
    with _open_use_lock() as file:
        yield try_lock(file.fileno())


def _open_use_lock() -> BinaryIO:
    cache_root().mkdir(parents=True, exist_ok=True)
    return (cache_root() / "in-use.lock").open("a+b")


def idle_entries(*, unfinished_only: bool) -> Iterator[Path]:
    """Entries that no run is making. Each stays locked until the next is asked for."""
    for lock in sorted(cache_root().glob("*/*.lock")):
        folder = lock.with_suffix("")
        with lock.open("ab") as file:
            if folder.is_dir() and try_lock(file.fileno()) and not (unfinished_only and (folder / _MANIFEST).exists()):
                yield folder


def _lock_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")
