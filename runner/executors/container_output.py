"""Decode the frames in which the engine sends a container's two outputs over one connection."""

from __future__ import annotations

import re
from collections.abc import Callable

from runner.executors.container_options import END_MARK, REPORT

_FRAME_HEADER_BYTES = 8
_STANDARD_ERROR = 2


class ContainerOutput:
    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self.report: re.Match[bytes] | None = None
        self._on_output = on_output
        self._pending = b""
        self._held = b""
        """The end of the standard output so far, where that is the mark or may be its start."""

    @property
    def is_complete(self) -> bool:
        """Whether all of the job's output and its report have come."""
        return self.report is not None and self._held == END_MARK

    def feed(self, chunk: bytes) -> None:
        data = self._pending + chunk
        position = 0
        output = []
        while position + _FRAME_HEADER_BYTES <= len(data):
            start = position + _FRAME_HEADER_BYTES
            end = start + int.from_bytes(data[start - 4 : start], "big")
            if end > len(data):
                break
            is_error = data[position] == _STANDARD_ERROR
            output.append(self._without_report(data[start:end]) if is_error else self._without_mark(data[start:end]))
            position = end
        self._pending = data[position:]
        self._on_output(b"".join(output))

    def flush(self) -> None:
        if self._held not in (b"", END_MARK):
            self._on_output(self._held)

    def _without_report(self, payload: bytes) -> bytes:
        self.report = REPORT.search(payload) or self.report
        return REPORT.sub(b"", payload)

    def _without_mark(self, payload: bytes) -> bytes:
        text = self._held + payload
        length = next((size for size in range(len(END_MARK), 0, -1) if text.endswith(END_MARK[:size])), 0)
        self._held = END_MARK[:length]
        return text[: len(text) - length]
