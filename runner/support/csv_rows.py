"""Read the rows of a CSV or TSV file, as programs and spreadsheets save it."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

DELIMITERS = ("\t", ",", ";", "|")
LONGEST_CELL = 1 << 20
MAX_TITLE_ROWS = 20


class BadRow(ValueError):
    """A row has broken quotes, or a cell that is too long."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class CsvRow(NamedTuple):
    line: int
    """The line that the row starts on, counted from 1."""
    cells: list[str]


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def read_rows(
    lines: Iterable[str], delimiter: str, *, after_line: int = 0, quoted: bool = True, strict: bool = False
) -> Iterator[CsvRow]:
    """Yield the rows that hold anything, with the spaces around each cell removed. Raises `BadRow`.

    Without `quoted`, a quote is an ordinary character. With `strict`, a quote that does not close is an error.
    """
    if csv.field_size_limit() < LONGEST_CELL:
        csv.field_size_limit(LONGEST_CELL)
    reader = csv.reader(
        islice(lines, after_line, None),
        delimiter=delimiter,
        quotechar='"' if quoted else None,
        skipinitialspace=True,
        strict=strict,
    )
    line = after_line + 1
    try:
        for typed in reader:
            cells = [cell.strip() for cell in typed]
            if any(cells):
                yield CsvRow(line, cells)
            line = after_line + reader.line_num + 1
    except csv.Error as error:
        raise BadRow(line, str(error)) from error


def find_header(lines: Iterable[str], is_header: Callable[[list[str]], bool]) -> Header | None:
    """Find the line and the delimiter that give a header. Title lines and empty lines may stand above it."""
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    for number, line in islice(filled, MAX_TITLE_ROWS):
        for delimiter in DELIMITERS:
            cells = _cells_of_line(line, delimiter)
            if is_header(cells):
                return Header(number, delimiter, cells)
    return None


def _cells_of_line(line: str, delimiter: str) -> list[str]:
    try:
        row = next(read_rows([line], delimiter), None)
    except BadRow:
        return []
    return row.cells if row else []
