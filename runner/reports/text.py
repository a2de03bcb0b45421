"""Make any text safe to show, and fit it to a width."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from runner.support.progress import printable
from runner.support.units import names_text

# Marks that reorder the text around them, further line breaks, and the two code points that XML forbids.
_MISLEADING = re.compile("[\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_PLACES_TO_BREAK = "-_/.,:"


def plain(text: str) -> str:
    """Replace all that could steer a terminal or a parser. Lines and tabs stay."""
    return text if text.isascii() and text.isprintable() else _MISLEADING.sub("?", printable(text))


def one_line(text: str) -> str:
    return " ".join(plain(text).split())


def width_of(text: str) -> int:
    """Count the columns that a line takes on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    # Combining marks take no column, but a tool that counts characters must also find that a line fits.
    return max(cell_len(text), len(text))


def shortened(text: str, most: int) -> str:
    """Cut text to at most `most` characters. The middle goes, since names tend to differ at their ends."""
    if len(text) <= most:
        return text
    tail = (most - 3) // 3
    return f"{text[: most - 3 - tail]}...{text[len(text) - tail :]}"


def first_lines(text: str, most_lines: int, most_characters: int = 2000) -> str:
    """Return the start of a message, and say how much of it is left out."""
    lines = [line.rstrip() for line in plain(text).expandtabs(4).splitlines() if line.strip()]
    kept = shortened("\n".join(lines[:most_lines]), most_characters)
    return f"{kept}\n({len(lines) - most_lines} more lines)" if len(lines) > most_lines else kept


def some_names(names: Sequence[str], most: int = 3) -> str:
    return names_text([*(shortened(one_line(name), 120) for name in names[:most]), *names[most:]], most)


def wrapped(line: str, width: int) -> list[str]:
    """Break a line at spaces, and a word that is too long after its punctuation."""
    lines = []
    while width_of(line) > width:
        fits = width
        while fits > 1 and width_of(line[:fits]) > width:
            fits -= 1
        cut = line.rfind(" ", 1, fits + 1)
        if cut < 1 or not line[:cut].strip():
            cut = max(line.rfind(mark, fits // 2, fits) for mark in _PLACES_TO_BREAK) + 1 or fits
        lines.append(line[:cut].rstrip())
        line = line[cut:].lstrip()
    return [*lines, line] if line or not lines else lines


def number_text(value: float, digits: int = 3) -> str:
    """Format a number with enough digits to compare by eye: `1.90`, `1,234` or `1.2e-06`."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}")) if abs(value) < 1e300 else abs(value)))
    if not -3 <= magnitude < 12:
        return f"{value:.1e}"
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def quantity_text(value: float, unit: str, digits: int = 3) -> str:
    number = f"{value:,.0f}" if not unit and abs(value) < 1e12 and value % 1 == 0 else number_text(value, digits)
    return f"{number}%" if unit == "%" else f"{number} {shortened(one_line(unit), 24)}".rstrip()


def share_text(share: float) -> str:
    """Format a percentage, which says 0% and 100% only where they are exact."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.3g}%" if share >= 0.1 else f"{share * 100:.2g}%"


def path_text(path: str) -> str:
    """Format a path as the user would type it here."""
    try:
        return plain(str(Path(path).relative_to(os.getcwd()))).replace("\n", "?")
    except (OSError, ValueError):
        return plain(path).replace("\n", "?")
