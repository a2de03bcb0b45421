"""A job's log: streamed to disk as bytes, bounded, and free of secrets."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from runner.errors import UsageError
from runner.support import secrets
from runner.support.outlet import StreamMasker
from runner.support.units import parse_size, size_text

DEFAULT_LOG_LIMIT_BYTES = 256 << 20
LONGEST_LINE_BYTES = 1 << 20
_MAX_END_BYTES = 8 << 20


def log_limit_bytes() -> int:
    try:
        return max(1024, parse_size(os.environ.get("DLM_LOG_LIMIT") or str(DEFAULT_LOG_LIMIT_BYTES)))
    except ValueError as error:
        raise UsageError(f"DLM_LOG_LIMIT: {error}") from error


class Log:
    """Writes a log that keeps only its start and its end once over the limit. `on_lines` gets every whole line."""

    def __init__(self, path: Path, on_lines: Callable[[bytes], None]) -> None:
        limit = log_limit_bytes()
        self._end_bytes = min(limit // 2, _MAX_END_BYTES)
        self._room = limit - self._end_bytes
        self._on_lines = on_lines
        self._end = bytearray()
        self._past_start = 0
        self._long_secrets = StreamMasker(secrets.LONG)
        # A short secret may be part of a result by chance, so it is masked only after parsing.
        self._short_secrets = StreamMasker(secrets.SHORT)
        self._open_line = b""
        self._file = path.open("ab")

    def __enter__(self) -> Log:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self.end_line()
            del self._end[: -self._end_bytes]
            if left_out := self._past_start - len(self._end):
                self._file.write(f"\n[dlm: the log is over its limit; {size_text(left_out)} are left out]\n".encode())
            self._file.write(self._end)

    def write(self, chunk: bytes) -> None:
        self._take(self._long_secrets.masked(chunk))

    def end_line(self) -> None:
        """Pass on a last line that lacks its newline."""
        self._take(self._long_secrets.rest())
        self._store(self._short_secrets.rest())
        if self._open_line:
            self._on_lines(self._open_line + b"\n")
            self._open_line = b""

    def remark(self, text: str) -> None:
        """Add a line of dlm's own, which is not read as output."""
        self._store(f"\n[dlm: {text}]\n".encode())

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
