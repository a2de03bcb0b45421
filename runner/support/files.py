"""Write files whole or not at all, lock them, and read those that a job wrote."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from runner.support import stopping
from runner.support.units import size_text


class UnsafeFile(Exception):
    """A job left a link, a pipe or too much where a plain file was expected."""


def write_atomically(path: Path, content: bytes, *, durable: bool = False, replace: bool = True) -> None:
    """Write a file so that readers see the old content or the new. With `durable`, also after a power cut.

    Without `replace`, the first writer wins, and any other gets `FileExistsError`.
    """
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if replace or not _linked(partial, path):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _linked(existing: Path, new: Path) -> bool:
    try:
        os.link(existing, new)
    except OSError:
        if new.exists():
            raise FileExistsError(f"{new} has been written before") from None
        return False  # a file system without hard links
    return True


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Take a lock that ends when the last copy of the descriptor is closed, and so dies with its holder."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, *, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Exclude other threads and processes, for as long as it takes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while not try_lock(file.fileno()):
            if on_wait:
                on_wait()
                on_wait = None
            stopping.sleep(0.05)
        yield


def open_untrusted(folder: Path, name: str, *, limit_bytes: int) -> BinaryIO:
    """Open a plain file below a job's folder, following no link on the way. Raises `OSError` where it is absent."""
    parts = PurePosixPath(name).parts
    if not parts or name.startswith("/") or ".." in parts or "\0" in name:
        raise UnsafeFile(f"{name!r} lies outside the job's folder")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for position, part in enumerate(parts, start=1):
            is_expected = stat.S_ISREG if position == len(parts) else stat.S_ISDIR
            if not is_expected(os.stat(part, dir_fd=descriptor, follow_symlinks=False).st_mode):
                raise UnsafeFile(f"{name} is not a plain file; dlm follows no link and reads no pipe")
            inner = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        if (size := os.fstat(descriptor).st_size) > limit_bytes:
            raise UnsafeFile(f"{name} holds {size_text(size)}, and the limit is {size_text(limit_bytes)}")
    except BaseException:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def read_untrusted(folder: Path, name: str, *, limit_bytes: int) -> bytes | None:
    """Read a file that a job wrote, or return None where there is none. Raises `UnsafeFile`."""
    try:
        with open_untrusted(folder, name, limit_bytes=limit_bytes) as file:
            return file.read(limit_bytes)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UnsafeFile(f"{name} cannot be read: {error.strerror}") from error


def read_tail(path: Path, size_bytes: int = 64 * 1024) -> str:
    """Read the end of a log. The text is empty where the log has been pruned."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size_bytes))
            return file.read(size_bytes).decode(errors="replace")
    except OSError:
        return ""


def empty_folder(folder: Path) -> None:
    for entry in folder.iterdir():
        remove_tree(entry)


def remove_tree(path: Path) -> None:
    """Remove a file or folder, read-only parts too, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    with suppress(OSError):
                        folder.chmod(0o700)
        shutil.rmtree(path)
