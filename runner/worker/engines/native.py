"""Find and open ROCm's shared libraries, and hear what they say."""

from __future__ import annotations

import ctypes
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.worker.engines.rocm import rocm_folder

_MAX_CAPTURED_BYTES = 1 << 22


def open_library(name: str) -> ctypes.CDLL:
    """Where the loader looks, else in ROCm's folder. Raises `OSError`."""
    try:
        return ctypes.CDLL(name)
    except OSError:
        if not (path := rocm_folder() / "lib" / name).exists():
            raise
        return ctypes.CDLL(str(path))


def loaded_library(start_of_name: str) -> Path | None:
    """The file of a library that this process has loaded."""
    return next(iter(loaded_libraries(start_of_name)), None)


def loaded_libraries(start_of_name: str) -> list[Path]:
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    paths = map(Path, dict.fromkeys(line.split(maxsplit=5)[-1] for line in lines))
    return [path for path in paths if path.name.startswith(start_of_name)]


@contextmanager
def captured_stderr() -> Iterator[io.StringIO]:
    """After the block, it holds the end of what native code wrote to standard error. A crash would lose that."""
    captured = io.StringIO()
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield captured
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_CAPTURED_BYTES))
        captured.write(file.read().decode(errors="replace"))
