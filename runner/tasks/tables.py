"""Labelled samples in CSV, TSV or JSON Lines, as people save them. Every pass holds one row at a time."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from runner.errors import SetupError, suggest
from runner.tasks.text_files import encoding_of, json_records, lines_of, starts_like_json

LONGEST_CELL = 1 << 20

_DELIMITERS = ("\t", ",", ";", "|")
_ROWS_SURVEYED = 200
_MAX_TITLE_ROWS = 20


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


class Table:
    """`chosen` gives the entry's own column for a role: a name, or a position that counts from 1.

    `is_label` tells a first row of data from a header.
    """

    def __init__(
        self, path: Path, columns: Sequence[DataColumn], chosen: Mapping[str, str], is_label: Callable[[str], bool]
    ) -> None:
        self._is_label = is_label
        self.path = path
        self.encoding = encoding_of(path)
        self._chosen = chosen
        self._columns = [
            DataColumn(column.role, (chosen[column.role],)) if column.role in chosen else column for column in columns
        ]
        self._quoted = True
        self._layout = None if starts_like_json(path, self.encoding) else self._find_layout()

    def __iter__(self) -> Iterator[Record]:
        return self._json_records() if self._layout is None else self._delimited_records(self._layout)

    def _json_records(self) -> Iterator[Record]:
        for line, members in json_records(self.path, self.encoding):
            place, values = f"{self.path}:{line}", list(members.values())
            if (positions := self._named_positions(list(members))) is None:
                raise self._no_column(place, list(members))
            yield Record(place, {role: _json_cell(values[at], place, role) for role, at in positions.items()})

    def _delimited_records(self, layout: _Layout) -> Iterator[Record]:
        for line, cells in self._rows(layout.delimiter, quoted=self._quoted):
            if line < layout.first_line or cells == layout.header:
                continue
            place = f"{self.path}:{line}"
            if len(cells) <= max(layout.positions.values()):
                raise SetupError(
                    f"{place}: this row fills {len(cells)} of {layout.width} columns", "Mend or remove it."
                )
            if len(cells) > layout.width and not (layout.delimiter == "\t" and layout.header is None and self._chosen):
                cause = f"{place}: this row has {len(cells)} cells, and the table has {layout.width} columns"
                raise SetupError(cause, f"Put quotes around a cell that holds {layout.delimiter!r}.")
            yield Record(place, {role: cells[position] for role, position in layout.positions.items()})

    def _rows(self, delimiter: str, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold anything, without the empty cells at their ends, each with its first line."""
        csv.field_size_limit(LONGEST_CELL)
        lines = lines_of(self.path, self.encoding)
        reader = csv.reader(
            lines, delimiter=delimiter, quotechar='"' if quoted else None, skipinitialspace=True, strict=True
        )
        line = 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            remedy = 'A cell that starts with a quote must end with one, and a quote inside it is written "".'
            raise SetupError(f"{self.path}:{line}: this row cannot be read ({error})", remedy) from error

    def _find_layout(self) -> _Layout:
        surveys = {delimiter: self._survey(delimiter) for delimiter in _DELIMITERS}
        if not any(surveys.values()):
            raise SetupError(f"{self.path} is empty")
        likeliest_first = sorted(filter(surveys.get, surveys), key=lambda delimiter: -_evenness(surveys[delimiter]))
        layouts = (self._under_header(delimiter, surveys[delimiter]) for delimiter in likeliest_first)
        rows = [row for row in surveys[likeliest_first[0]] if len(row[1]) > 1] or surveys[likeliest_first[0]]
        layout = next(filter(None, layouts), None) or self._by_position(likeliest_first[0], rows)
        if layout is None:
            raise self._no_column(f"{self.path}:{rows[0][0]}", rows[0][1])
        self._quoted = layout.delimiter != "\t" or self._tabs_use_quotes(layout)
        return layout

    def _survey(self, delimiter: str) -> list[tuple[int, list[str]]]:
        try:
            return list(islice(self._rows(delimiter, quoted=True), _ROWS_SURVEYED))
        except SetupError:
            return list(islice(self._rows(delimiter, quoted=False), _ROWS_SURVEYED))

    def _under_header(self, delimiter: str, rows: list[tuple[int, list[str]]]) -> _Layout | None:
        for line, cells in rows[:_MAX_TITLE_ROWS]:
            if positions := self._named_positions(cells):
                return _Layout(delimiter, positions, len(cells), line + 1, cells)
        return None

    def _named_positions(self, header: Sequence[str]) -> dict[str, int] | None:
        keys, positions = [_key(cell) for cell in header], {}
        for column in self._columns:
            if name := next((name for name in map(_key, column.names) if name in keys), None):
                if keys.count(name) > 1:
                    raise SetupError(f"{self.path} has two columns named '{name}'", "Rename or remove one.")
                positions[column.role] = keys.index(name)
            elif column.required:
                return None
        return positions if any(not header[position].isdecimal() for position in positions.values()) else None

    def _by_position(self, delimiter: str, rows: list[tuple[int, list[str]]]) -> _Layout | None:
        """Without a header, the columns are those that the entry numbers, or else just the needed ones, in order."""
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
        if len(first) <= positions["label"] or self._is_label(first[positions["label"]]):
            return _Layout(delimiter, positions, width, line, None)
        return _Layout(delimiter, positions, width, line + 1, first) if self._chosen else None

    def _tabs_use_quotes(self, layout: _Layout) -> bool:
        """Spreadsheets quote cells in TSV. GLUE's files do not, and there a quote that never closes would eat rows."""
        literal = [0, 0]
        for line, cells in self._rows("\t", quoted=False):
            literal[len(cells) > max(layout.positions.values())] += line >= layout.first_line
        try:
            quoted = sum(line >= layout.first_line for line, _ in self._rows("\t", quoted=True))
        except SetupError:
            return False
        short, whole = literal
        return short > 0 or quoted == whole

    def _no_column(self, place: str, header: Sequence[str]) -> SetupError:
        keys = set(map(_key, header))
        absent = (column for column in self._columns if column.required and not keys & set(map(_key, column.names)))
        column = next(absent, self._columns[0])
        wanted = " or ".join(f"'{name}'" for name in column.names[:2])
        found = ", ".join(f"'{cell[:30]}'" for cell in header[:12])
        hint = suggest(column.names[0], header, most_listed=0) if column.role in self._chosen else ""
        remedy = f"Name it in the task, as in columns: {{{column.role}: NAME}}, or number every column from 1."
        if not self._chosen and len(header) == sum(column.required for column in self._columns):
            remedy += f" If this row is a sample and no header, '{header[-1][:30]}' is not a label that dlm knows."
        return SetupError(f"{place}: there is no column {wanted} among {found}", hint if "?" in hint else remedy)


def number_of(cell: str) -> float | None:
    """A number with a decimal point or comma. No label or similarity runs to thousands."""
    text = cell.replace("\N{MINUS SIGN}", "-").replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text) else None


def _key(name: str) -> str:
    return re.sub(r"[\s_#\ufeff-]+", "", name.casefold())


def _usual_width(rows: list[tuple[int, list[str]]]) -> int:
    widths = [len(cells) for _, cells in rows]
    return max(sorted(set(widths), reverse=True), key=widths.count, default=0)


def _evenness(rows: list[tuple[int, list[str]]]) -> int:
    """The right delimiter cuts most rows into the same number of cells."""
    width = _usual_width([row for row in rows if len(row[1]) > 1])
    return sum(len(cells) == width for _, cells in rows)


def _json_cell(value: Any, place: str, role: str) -> str:
    if value is None or isinstance(value, list | dict):
        raise SetupError(f"{place}: the {role} is null, a list or an object", "Mend or remove this sample.")
    return str(value).strip().encode(errors="replace").decode()
