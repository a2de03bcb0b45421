"""Pick the few lines that matter out of much output, and make a job's text safe to keep."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache

from runner.support.progress import printable
from runner.support.secrets import masked

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|infinity|inf)\b)"

_LINE_REACH = 2000
_COLOURS = re.compile(rb"\x1b\[[0-9;]*[mK]")


def without_colours(lines: bytes) -> bytes:
    return _COLOURS.sub(b"", lines) if b"\x1b" in lines else lines


def find_marker(lines: bytes, marker: bytes) -> int:
    """Return where a marker first stands, or -1."""
    # Looking for one byte is many times faster than for several, and most output lacks one of a marker's odd bytes.
    return lines.find(marker) if all(map(lines.__contains__, _odd_bytes(marker))) else -1


@cache
def _odd_bytes(marker: bytes) -> bytes:
    return bytes(set(marker.translate(None, b" abcdefghijklmnopqrstuvwxyz")))


def marked_spans(lines: bytes, markers: Sequence[bytes]) -> list[tuple[int, int]]:
    """Find the start and end of each line that holds a marker. Plain bytes are found faster than a pattern."""
    spans: dict[int, int] = {}
    for marker in markers:
        offset = find_marker(lines, marker)
        while offset >= 0:
            earliest = max(0, offset - _LINE_REACH)
            start = max(earliest, lines.rfind(b"\n", earliest, offset) + 1)
            end = lines.find(b"\n", offset, offset + _LINE_REACH)
            end = min(len(lines), offset + _LINE_REACH) if end < 0 else end
            spans[start] = end
            offset = lines.find(marker, end)
    return sorted(spans.items())


def marked_lines(lines: bytes, markers: Sequence[bytes]) -> Iterator[str]:
    for start, end in marked_spans(lines, markers):
        yield without_colours(lines[start:end]).decode(errors="replace").strip()


def kept_text(text: str, most_chars: int) -> str:
    """Remove secrets and control characters from a job's text, and cut it to this length."""
    # It is masked before the last cut, which could leave half a secret.
    text = printable(masked(text[: most_chars + 4096].strip()))
    return text if len(text) <= most_chars else f"{text[: most_chars - 3]}..."
