"""Read the rows of a perf.csv, from any version of MAD or madengine, also after a spreadsheet has saved it."""

from __future__ import annotations

import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.errors import SetupError, UsageError
from runner.kinds.mad.points import NO_VALUE
from runner.support import progress
from runner.support.csv_rows import BadRow, Header, find_header, read_rows
from runner.support.numbers import AmbiguousNumber, doubtful_points, parse_number, plain_number, uses_decimal_comma
from runner.support.text import NotText, TextFile, encoding_note, read_start
from runner.support.units import size_text

LARGEST_FILE_BYTES = 256 << 20

_REQUIRED = ("model", "performance", "metric")
_FIRST_MADS_NAMES = {"model_name": "model", "host_name": "machine_name", "sys_gpu_arch": "gpu_architecture"}
_NUMBER_COLUMNS = ("performance", "test_duration", "build_duration", "n_gpus")
_STATUSES = {
    "SUCCESS": "SUCCESS",
    "PASS": "SUCCESS",
    "PASSED": "SUCCESS",
    "FAILURE": "FAILURE",
    "FAIL": "FAILURE",
    "FAILED": "FAILURE",
    "ERROR": "FAILURE",
    "TIMEOUT": "FAILURE",
    "OOM": "FAILURE",
    "SKIPPED": "SKIPPED",
}
_SPOILT_NUMBER = re.compile(r"[-+$]?\d[\d.,\s]*(%|[^\W\d][\w/]*)?|#{2,}|#[A-Z/0]+[!?]")
"""A number with a unit or a spreadsheet's marks. Other text, such as `0-3`, is a script's own result."""


@dataclass(frozen=True)
class PerfRow:
    cells: dict[str, str]
    performance: float | None

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def is_blank(self) -> bool:
        return self["performance"].lower() in NO_VALUE

    @property
    def is_text(self) -> bool:
        return self.performance is None and not (self.is_blank or self["performance"].lower() == "nan")


def is_perf_csv(path: Path) -> bool:
    """Tell from its first lines whether a file holds madengine's results."""
    if not os.path.isfile(path):
        return False
    try:
        start = read_start(path)
    except (NotText, OSError):
        return False
    return find_header(io.StringIO(start, newline=None), _is_madengines_header) is not None


def _is_madengines_header(cells: list[str]) -> bool:
    columns = column_names(cells)
    return columns[:2] == ["model", "n_gpus"] or _has_required_columns(cells)


def _has_required_columns(cells: list[str]) -> bool:
    return set(_REQUIRED) <= set(column_names(cells))


def column_names(cells: Iterable[str]) -> list[str]:
    """Give a header's cells the names that madengine uses today."""
    names = ("_".join(cell.replace('"', "").lower().split()) for cell in cells)
    return [_FIRST_MADS_NAMES.get(name, name) for name in names]


def read_perf_rows(path: Path) -> list[PerfRow]:
    """Read every row. Raises `UsageError`, with the line, for a file that cannot be read for certain."""
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise UsageError(f"{path} passes the limit of {size_text(LARGEST_FILE_BYTES)}", "Import it in parts.")
        file = TextFile.from_path(path)
        header = _header_of(file)
        rows = list(_rows(file, header))
    except BadRow as error:
        raise UsageError(f"{path}:{error.line}: this row cannot be read ({error})") from error
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except SetupError as error:
        raise UsageError(error.cause, error.remedy) from error
    if note := encoding_note(str(path), file.encoding):
        progress.warn(note)
    numbers = [_first_line(row.get(column, "")) for _, row in rows for column in _NUMBER_COLUMNS]
    _refuse_doubtful_points(rows, doubtful_points(numbers, header.delimiter))
    decimal_comma = uses_decimal_comma(numbers, header.delimiter)
    return [_with_numbers(row, place, decimal_comma) for place, row in rows]


def _header_of(file: TextFile) -> Header:
    header = find_header(file.lines(), _has_required_columns)
    if header is None:
        raise UsageError(f"{file.path} is not a perf.csv: no line names the columns {', '.join(_REQUIRED)}")
    columns = column_names(header.cells)
    for name in (*_REQUIRED, "status"):
        if columns.count(name) > 1:
            raise UsageError(f"{file.path}:{header.line}: two columns are named '{name}'", "Rename one.")
    return header._replace(cells=columns)


def _rows(file: TextFile, header: Header) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place, and its filled cells by column."""
    columns = header.cells
    last_required = max(map(columns.index, _REQUIRED))
    for line, typed in read_rows(file.lines(), header.delimiter, after_line=header.line):
        place = f"{file.path}:{line}"
        cells = [_cell(text) for text in typed]
        if not any(cells) or column_names(cells) == columns:
            continue
        if any(cells[len(columns) :]) or len(cells) <= last_required:
            cause = f"{place}: this row has {len(cells)} cells, and the header has {len(columns)}"
            raise UsageError(cause, f"Fix or remove it; a cell that holds {header.delimiter!r} needs quotes.")
        row = {column: text for column, text in zip(columns, cells, strict=False) if column and text}
        if "model" not in row:
            raise UsageError(f"{place}: this row names no model", "Fix or remove it.")
        row["status"] = _status(row.get("status", ""), place) if "status" in columns else "SUCCESS"
        if re.fullmatch(r"\d+\.0", row.get("build_number", "")):  # pandas has rewritten the file
            row["build_number"] = row["build_number"].removesuffix(".0")
        yield place, row


def _cell(text: str) -> str:
    text = unicodedata.normalize("NFC", progress.printable(text)).strip()
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _status(text: str, place: str) -> str:
    if (status := _STATUSES.get(text.upper())) is None:
        raise UsageError(f"{place}: the status '{text[:40]}' is not SUCCESS, FAILURE or SKIPPED", "Fix or remove it.")
    return status


def _refuse_doubtful_points(rows: list[tuple[str, dict[str, str]]], doubtful: set[str]) -> None:
    for place, row in rows:
        text = _first_line(row.get("performance", ""))
        if text in doubtful:
            cause = f"{place}: other rows have decimal commas, so the performance '{text}' {AmbiguousNumber(text)}"
            raise UsageError(cause, "Save the file without thousands separators.")


def _with_numbers(row: dict[str, str], place: str, decimal_comma: bool) -> PerfRow:
    """Read the performance, and rewrite the other numbers without commas."""
    plain = {}
    for column in _NUMBER_COLUMNS:
        text = _first_line(row.get(column, ""))
        try:
            plain[column] = plain_number(text, decimal_comma=decimal_comma)
        except AmbiguousNumber as error:
            cause = f"{place}: the {column} '{text}' is not a plain number, and {error}"
            raise UsageError(cause, "Write it without a comma.") from error
    performance = plain.pop("performance")
    value = parse_number(performance)
    if value is None and row["status"] == "SUCCESS" and _SPOILT_NUMBER.fullmatch(performance):
        cause = f"{place}: the performance '{performance[:40]}' is not a plain number"
        raise UsageError(cause, "Write it as 1234.5, or empty it.")
    return PerfRow(row | {column: text for column, text in plain.items() if text}, value)


def _first_line(cell: str) -> str:
    """Keep a cell's first line. The first MAD put every match of the log into one cell, a line each."""
    return cell.partition("\n")[0].strip()
