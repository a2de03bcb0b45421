"""Durations, sizes and lists of numbers, as people type and read them. The parsers raise `ValueError`."""

from __future__ import annotations

import re
from collections.abc import Sequence

_NUMBER = r"(\d{1,15}(?:\.\d*)?(?:e[+-]?\d{1,2})?|\.\d+)"
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400.0),
}
_LONGEST_DURATION_S = 100 * 365 * 86400.0
_MAX_INDEXES = 65536


def parse_duration(text: str) -> float:
    """Read seconds from `90`, `10m` or `1h30m`."""
    compact = text.strip().lower()
    if re.fullmatch(_NUMBER, compact):
        compact += "s"
    part = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
    seconds, position = 0.0, 0
    while (match := part.match(compact, position)) and match[2] in _SECONDS:
        seconds += float(match[1]) * _SECONDS[match[2]]
        position = match.end()
    if not compact or position < len(compact) or seconds > _LONGEST_DURATION_S:
        raise ValueError(f"'{text}' is not a duration; write seconds, or a time such as 90s, 10m or 1h30m")
    return seconds


def parse_size(text: str) -> int:
    """Read bytes from `512m`, `8G` or `1.5GiB`. Units are powers of 1024, as Docker's are."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError(f"'{text}' is not a size; write bytes, or a size such as 512m or 8g")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * 1024**power)


def parse_indexes(text: str) -> tuple[int, ...]:
    """Read `0,2-3` as (0, 2, 3)."""
    indexes: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < _MAX_INDEXES:
            raise ValueError(f"'{text}' is not a list of numbers; write one such as 0,2-3")
        indexes.update(range(first, last + 1))
    return tuple(sorted(indexes))


def duration_text(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(seconds, 1 if seconds >= 0.1 else 3):g}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"


def size_text(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.3g} TiB"


def count_text(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def names_text(names: Sequence[str], most: int = 3) -> str:
    """List the first few names, and count the rest."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed
