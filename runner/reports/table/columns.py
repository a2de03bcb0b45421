"""Lay text out in columns that fit the page. Colour is always written; `without_colour` takes it off."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.reports.text import one_line, shortened, width_of, wrapped

WIDEST_PAGE = 100
_NARROWEST_PAGE = 72
_LONGEST_PIECE = 120
_LONGEST_WHOLE_WORD = 48
_MAX_WORDS = 20
_GAP = "  "
_COLOURS = {"good": "32", "bad": "1;31", "doubt": "33", "news": "1;35", "quiet": "2", "strong": "1"}


class Piece(NamedTuple):
    """Text that is kept on one line where it can be."""

    text: str
    tone: str = ""
    starts_line: bool = False
    whole_words: bool = False
    """Whether its column must stay wide enough to break it at spaces only."""


Cell = str | Sequence[Piece]


@dataclass(frozen=True)
class Column:
    title: str
    min_width: int = 12
    """The width below which it is narrowed only when every other column has given what it can."""
    right: bool = False
    rigid: bool = False
    """Its `min_width` holds even where other columns must go below theirs."""
    spare: bool = False
    """It is left out before any other column is narrowed."""


def page_width() -> int:
    try:
        columns = os.get_terminal_size(sys.stdout.fileno()).columns
    except (OSError, ValueError):
        return WIDEST_PAGE
    return max(_NARROWEST_PAGE, min(columns or WIDEST_PAGE, WIDEST_PAGE))


def painted(text: str, tone: str) -> str:
    words = text.rstrip()
    return f"\x1b[{_COLOURS[tone]}m{words}\x1b[0m{text[len(words) :]}" if tone and words else text


def without_colour(text: str) -> str:
    return re.sub("\x1b\\[[0-9;]*m", "", text)


def page(blocks: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def paragraph(
    text: str, *, lead: str = "", indent: int | None = None, tone: str = "", lead_tone: str = ""
) -> list[str]:
    """Wrap safe text to the page, hanging below its lead."""
    indent = width_of(lead) if indent is None else indent
    room = page_width() - max(indent, width_of(lead))
    first, *rest = [painted(part, tone) for line in text.split("\n") for part in wrapped(line, room)]
    start = painted(lead, lead_tone) + " " * (indent - width_of(lead))
    return [f"{start}{first}".rstrip(), *(" " * indent + line for line in rest)]


def variant_pieces(variant: str) -> list[Piece]:
    return [Piece(one_line(variant), whole_words=True)]


def table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> list[str]:
    """Lay out a table. Empty columns are left out, and a cell that is too wide goes on over further lines."""
    cells = [[_pieces(cell) for cell in row] for row in rows]
    widths = _fitted(columns, _natural_widths(columns, cells), _word_widths(cells))
    titles = [[Piece(shortened(one_line(column.title), _LONGEST_PIECE), "strong")] for column in columns]
    rule = painted(_GAP.join("-" * width for width in widths.values()), "quiet")
    lines = [*_row_lines(titles, columns, widths), rule]
    for row in cells:
        lines += _row_lines(row, columns, widths)
    return lines


def _pieces(cell: Cell) -> list[Piece]:
    pieces = [Piece(one_line(cell))] if isinstance(cell, str) else cell
    return [_shortened(piece) for piece in pieces if piece.text]


def _shortened(piece: Piece) -> Piece:
    if not piece.whole_words:
        return piece._replace(text=shortened(piece.text, _LONGEST_PIECE))
    words = [shortened(word, _LONGEST_PIECE) for word in piece.text.split()]
    return piece._replace(text=" ".join(words if len(words) <= _MAX_WORDS else [*words[:_MAX_WORDS], "..."]))


def _word_widths(cells: list[list[list[Piece]]]) -> dict[int, int]:
    """For each column, its longest word that must not be broken. One as long as a path has to be."""
    widths: dict[int, int] = {}
    for row in cells:
        for index, cell in enumerate(row):
            words = (word for piece in cell if piece.whole_words for word in piece.text.split())
            longest = min(max(map(width_of, words), default=0), _LONGEST_WHOLE_WORD)
            widths[index] = max(widths.get(index, 0), longest)
    return widths


def _natural_widths(columns: Sequence[Column], cells: list[list[list[Piece]]]) -> dict[int, int]:
    widths = {}
    for index, column in enumerate(columns):
        if filled := [row[index] for row in cells if row[index]]:
            longest = max(width for cell in filled for _, width in _flowed(cell, WIDEST_PAGE))
            widths[index] = max(longest, min(width_of(column.title), WIDEST_PAGE))
    return widths


def _fitted(columns: Sequence[Column], widths: dict[int, int], word_widths: dict[int, int]) -> dict[int, int]:
    room = page_width() + len(_GAP)

    def excess() -> int:
        return sum(widths.values()) + len(_GAP) * len(widths) - room

    for index in [index for index in widths if columns[index].spare]:
        if excess() > 0:
            del widths[index]
    # The first column names the row, so it is the last to be broken.
    min_widths = {index: columns[index].min_width for index in widths}
    last_resorts = dict(min_widths)
    for index in widths:
        if index and not columns[index].rigid:
            last_resorts[index] = min(min_widths[index], 8)
    for limits in (min_widths, last_resorts, dict.fromkeys(widths, 2)):
        floors = {index: max(limit, word_widths.get(index, 0)) for index, limit in limits.items()}
        for _ in range(excess()):
            slackest = max(widths, key=lambda index: widths[index] - floors[index])
            if widths[slackest] > floors[slackest]:
                widths[slackest] -= 1
    return widths


def _flowed(pieces: Sequence[Piece], width: int) -> list[tuple[str, int]]:
    """A cell's lines, painted, each with its width."""
    lines: list[tuple[str, int]] = []
    for text, tone, starts_line, _ in pieces:
        size = width_of(text)
        if lines and not starts_line and lines[-1][1] + len(_GAP) + size <= width:
            lines[-1] = (lines[-1][0] + _GAP + painted(text, tone), lines[-1][1] + len(_GAP) + size)
        elif size <= width:
            lines.append((painted(text, tone), size))
        else:
            lines += ((painted(part, tone), width_of(part)) for part in wrapped(text, width))
    return lines


def _row_lines(row: Sequence[Sequence[Piece]], columns: Sequence[Column], widths: dict[int, int]) -> list[str]:
    flowed = {index: _flowed(row[index], width) for index, width in widths.items()}
    lines = []
    for depth in range(max(map(len, flowed.values()), default=0)):
        parts = []
        for index, cell in flowed.items():
            text, size = cell[depth] if depth < len(cell) else ("", 0)
            padding = " " * (widths[index] - size)
            parts.append(padding + text if columns[index].right else text + padding)
        lines.append(_GAP.join(parts).rstrip())
    return lines
