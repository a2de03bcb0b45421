"""Labelled samples in CSV, TSV or JSON Lines, as people save them. A pass holds one row at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from runner.errors import SetupError, did_you_mean
from runner.support.csv_rows import DELIMITERS, MAX_TITLE_ROWS, BadRow, CsvRow, read_rows
from runner.support.numbers import plain_number
from runner.support.text import TextFile, encodable
from runner.tasks.text_files import JsonRecords, holds_json

_ROWS_SURVEYED = 200
_NUMBER = re.compile(r"[-+]?([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


@dataclass(frozen=True)
class DataColumn:
    role: str
    names: tuple[str, ...]
    """What it is called where the entry does not say, the likeliest first."""
    required: bool = True


@dataclass(frozen=True)
class Record:
    place: str
    """`file:line`, for messages."""
    cells: dict[str, str]


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    positions: dict[str, int]
    width: int
    first_line: int
    header: list[str] | None


class SampleTable:
    """The rows of a data file, with the cells that a task needs.

    `chosen` gives the entry's own column for a role: a name, or a position that counts from 1. `is_label` tells a
    first row of data from a header.
    """

    def __init__(
        self, file: TextFile, columns: Sequence[DataColumn], chosen: Mapping[str, str], is_label: Callable[[str], bool]
    ) -> None:
        self.path = file.path
        self._file = file
        self._is_label = is_label
        self._chosen = chosen
        self._columns = [
            DataColumn(column.role, (chosen[column.role],)) if column.role in chosen else column for column in columns
        ]
        self._quoted = True
        self._json = JsonRecords(file)
        self._layout = None if holds_json(file) else self._find_layout()

    @property
    def delimiter(self) -> str:
        """What stands between cells. It is empty for JSON."""
        return self._layout.delimiter if self._layout else ""

    def __iter__(self) -> Iterator[Record]:
        return self._json_records() if self._layout is None else self._delimited_records(self._layout)

    def _json_records(self) -> Iterator[Record]:
        for record in self._json:
            names, values = list(record.members), list(record.members.values())
            positions = self._named_positions(names)
            if positions is None:
                raise self._no_column(record.place, names)
            cells = {role: _json_cell(values[at], record.place, role) for role, at in positions.items()}
            yield Record(record.place, cells)

    def _delimited_records(self, layout: _Layout) -> Iterator[Record]:
        # Where the entry numbers the columns of a TSV, a further cell cannot come from a comma in a text.
        allows_more_cells = layout.delimiter == "\t" and layout.header is None and bool(self._chosen)
        for line, cells in self._rows(layout.delimiter, quoted=self._quoted):
            if line < layout.first_line or cells == layout.header:
                continue
            place = f"{self.path}:{line}"
            if len(cells) <= max(layout.positions.values()):
                raise SetupError(f"{place}: this row fills {len(cells)} of {layout.width} columns", "Fix or remove it.")
            if len(cells) > layout.width and not allows_more_cells:
                cause = f"{place}: this row has {len(cells)} cells, and the table has {layout.width} columns"
                raise SetupError(cause, f"Put quotes around a cell that holds {layout.delimiter!r}.")
            yield Record(place, {role: cells[position] for role, position in layout.positions.items()})

    def _rows(self, delimiter: str, *, quoted: bool) -> Iterator[CsvRow]:
        """Yield the rows without the empty cells at their ends."""
        try:
            for row in read_rows(self._file.lines(), delimiter, quoted=quoted, strict=True):
                while not row.cells[-1]:
                    row.cells.pop()
                yield row
        except BadRow as error:
            remedy = 'A cell that starts with a quote must end with one, and a quote inside it is written "".'
            raise SetupError(f"{self.path}:{error.line}: this row cannot be read ({error})", remedy) from error

    def _find_layout(self) -> _Layout:
        surveys = {delimiter: rows for delimiter in DELIMITERS if (rows := self._survey(delimiter))}
        if not surveys:
            raise SetupError(f"{self.path} is empty")
        likeliest_first = sorted(surveys, key=lambda delimiter: -_evenness(surveys[delimiter]))
        for delimiter in likeliest_first:
            if layout := self._under_header(delimiter, surveys[delimiter]):
                break
        else:
            layout = self._without_named_columns(likeliest_first[0], surveys[likeliest_first[0]])
        self._quoted = layout.delimiter != "\t" or self._tabs_use_quotes(layout)
        return layout

    def _survey(self, delimiter: str) -> list[CsvRow]:
        try:
            return list(islice(self._rows(delimiter, quoted=True), _ROWS_SURVEYED))
        except SetupError:
            return list(islice(self._rows(delimiter, quoted=False), _ROWS_SURVEYED))

    def _under_header(self, delimiter: str, rows: list[CsvRow]) -> _Layout | None:
        for line, cells in rows[:MAX_TITLE_ROWS]:
            if positions := self._named_positions(cells):
                return _Layout(delimiter, positions, len(cells), line + 1, cells)
        return None

    def _named_positions(self, header: Sequence[str]) -> dict[str, int] | None:
        keys = [_key(cell) for cell in header]
        positions = {}
        for column in self._columns:
            if name := next((name for name in map(_key, column.names) if name in keys), None):
                if keys.count(name) > 1:
                    raise SetupError(f"{self.path} has two columns named '{name}'", "Rename or remove one.")
                positions[column.role] = keys.index(name)
            elif column.required:
                return None
        if all(header[position].isdecimal() for position in positions.values()):
            return None  # the entry numbers its columns, and a row of data happens to hold those numbers
        return positions

    def _without_named_columns(self, delimiter: str, survey: list[CsvRow]) -> _Layout:
        below_titles = [row for row in survey if len(row.cells) > 1] or survey
        layout = self._by_position(delimiter, below_titles)
        if layout is None:
            raise self._no_column(f"{self.path}:{below_titles[0].line}", below_titles[0].cells)
        return layout

    def _by_position(self, delimiter: str, rows: list[CsvRow]) -> _Layout | None:
        """Take the columns that the entry numbers, or else just the needed ones, in order."""
        roles = [column.role for column in self._columns if column.required]
        width = _usual_width(rows)
        if not all(re.fullmatch(r"[1-9][0-9]{0,5}", position) for position in self._chosen.values()):
            return None
        positions = {role: int(self._chosen.get(role, place)) - 1 for place, role in enumerate(roles, start=1)}
        if max(positions.values()) >= width or len(set(positions.values())) < len(roles):
            return None
        if not self._chosen and width != len(roles):
            return None
        line, first = rows[0]
        if "label" not in positions:  # nothing tells a header from a text, so the entry must number the column
            return _Layout(delimiter, positions, width, line, None) if self._chosen else None
        if len(first) <= positions["label"] or self._is_label(first[positions["label"]]):
            return _Layout(delimiter, positions, width, line, None)
        return _Layout(delimiter, positions, width, line + 1, first) if self._chosen else None

    def _tabs_use_quotes(self, layout: _Layout) -> bool:
        """Tell a spreadsheet's TSV, which quotes cells, from GLUE's, where a quote that never closes would eat rows."""
        short = whole = 0
        for line, cells in self._rows("\t", quoted=False):
            if line < layout.first_line:
                continue
            if len(cells) > max(layout.positions.values()):
                whole += 1
            else:
                short += 1
        try:
            quoted = sum(line >= layout.first_line for line, _ in self._rows("\t", quoted=True))
        except SetupError:
            return False
        return short > 0 or quoted == whole

    def _no_column(self, place: str, header: Sequence[str]) -> SetupError:
        if header and header[0].startswith('{"'):
            return SetupError(f"{place}: this is JSON, but the lines above it are not", "Remove those lines.")
        keys = set(map(_key, header))
        absent = (column for column in self._columns if column.required and not keys & set(map(_key, column.names)))
        column = next(absent, self._columns[0])
        wanted = " or ".join(f"'{name}'" for name in column.names[:2])
        found = ", ".join(f"'{cell[:30]}'" for cell in header[:12])
        hint = did_you_mean(column.names[0], header) if column.role in self._chosen else ""
        remedy = f"Name it in the task, as in columns: {{{column.role}: NAME}}, or number every column from 1."
        if not self._chosen and 1 < len(header) == sum(column.required for column in self._columns):
            remedy += f" If this row is a sample and no header, '{header[-1][:30]}' is not a label that dlm knows."
        return SetupError(f"{place}: there is no column {wanted} among {found}", hint or remedy)


def number_in(cell: str, *, decimal_comma: bool) -> float | None:
    """Return the number that a label or a score spells, or None. Raises `AmbiguousNumber`."""
    text = plain_number(cell, decimal_comma=decimal_comma)
    return float(text) if _NUMBER.fullmatch(text) else None


def _key(name: str) -> str:
    return re.sub(r"[\s_#\ufeff-]+", "", name.casefold())


def _usual_width(rows: list[CsvRow]) -> int:
    widths = [len(cells) for _, cells in rows]
    return max(sorted(set(widths), reverse=True), key=widths.count, default=0)


def _evenness(rows: list[CsvRow]) -> int:
    """Count the rows of the usual width. The right delimiter gives the most."""
    width = _usual_width([row for row in rows if len(row.cells) > 1])
    return sum(len(cells) == width for _, cells in rows)


def _json_cell(value: Any, place: str, role: str) -> str:
    if value is None or isinstance(value, list | dict):
        raise SetupError(f"{place}: the {role} is null, a list or an object", "Fix or remove this sample.")
    return encodable(str(value).strip())
