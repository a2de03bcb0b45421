"""A job's log: streamed to disk as bytes, bounded, and free of secrets."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from runner.errors import UsageError
from runner.support import secrets
from runner.support.units import parse_size, size_text

DEFAULT_LOG_LIMIT_BYTES = 256 << 20
LONGEST_LINE_BYTES = 1 << 20
_MAX_END_BYTES = 8 << 20
# A shorter secret, such as a port or a PIN, may be part of a result by chance, so it is masked only after parsing.
_LONG_SECRET_BYTES = 8


def log_limit_bytes() -> int:
    try:
        return max(1024, parse_size(os.environ.get("DLM_LOG_LIMIT") or str(DEFAULT_LOG_LIMIT_BYTES)))
    except ValueError as error:
        raise UsageError(f"DLM_LOG_LIMIT: {error}") from error


class _Masker:
    def __init__(self, lengths: range) -> None:
        self._lengths = lengths
        self.held_back = b""
        """The end of an open line, which may be the start of a secret."""

    def masked(self, chunk: bytes) -> bytes:
        if longest_secret := secrets.longest_bytes():
            chunk = secrets.masked_bytes(self.held_back + chunk, self._lengths)
            safe = max(chunk.rfind(b"\n") + 1, len(chunk) - longest_secret)
            chunk, self.held_back = chunk[:safe], chunk[safe:]
        return chunk


class Log:
    """Writes a log that keeps only its start and its end once over the limit. `on_lines` gets every whole line."""

    def __init__(self, path: Path, on_lines: Callable[[bytes], None]) -> None:
        limit = log_limit_bytes()
        self._end_bytes = min(limit // 2, _MAX_END_BYTES)
        self._room = limit - self._end_bytes
        self._on_lines = on_lines
        self._end = bytearray()
        self._past_start = 0
        self._long_secrets = _Masker(range(_LONG_SECRET_BYTES, sys.maxsize))
        self._short_secrets = _Masker(range(_LONG_SECRET_BYTES))
        self._open_line = b""
        self._file = path.open("ab")

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._take(self._long_secrets.held_back)
            self._store(self._short_secrets.held_back)
            if self._open_line:
                self._on_lines(self._open_line + b"\n")
            del self._end[: -self._end_bytes]
            if left_out := self._past_start - len(self._end):
                self._file.write(f"\n[dlm: the log is over its limit; {size_text(left_out)} are left out]\n".encode())
            self._file.write(self._end)

    def write(self, chunk: bytes) -> None:
        self._take(self._long_secrets.masked(chunk))

    def _take(self, chunk: bytes) -> None:
        self._store(self._short_secrets.masked(chunk))
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            self._on_lines(b"".join((self._open_line, lines, newline)))
            self._open_line = b""
        self._open_line += rest
        if len(self._open_line) > LONGEST_LINE_BYTES:
            # Cut where a progress bar redraws, or well before the end, so that a result printed last stays whole.
            cut = max(self._open_line.rfind(b"\r"), len(self._open_line) - 4096)
            self._on_lines(self._open_line[:cut] + b"\n")
            self._open_line = self._open_line[cut:]

    def _store(self, chunk: bytes) -> None:
        start, end = chunk[: self._room], chunk[self._room :]
        if start:
            self._room -= len(start)
            self._file.write(start)
            self._file.flush()
        self._past_start += len(end)
        self._end += end
        del self._end[: -self._end_bytes]
