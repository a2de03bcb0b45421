"""Read the rows of a perf.csv, from any version of MAD or madengine, also after a spreadsheet has saved it."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from runner.errors import SetupError, UsageError
from runner.support.progress import printable
from runner.support.units import size_text
from runner.tasks.text_files import encoding_of, lines_of

LARGEST_FILE_BYTES = 256 << 20

_REQUIRED = ("model", "performance", "metric")
_FIRST_MADS_NAMES = {"model_name": "model", "host_name": "machine_name", "sys_gpu_arch": "gpu_architecture"}
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_STATUSES = {
    **dict.fromkeys(("SUCCESS", "PASS", "PASSED"), "SUCCESS"),
    **dict.fromkeys(("FAILURE", "FAIL", "FAILED", "ERROR", "TIMEOUT"), "FAILURE"),
    "SKIPPED": "SKIPPED",
}
_NO_VALUE = ("", "none", "nan", "n/a", "null", "-")


@dataclass(frozen=True)
class PerfRow:
    cells: dict[str, str]
    performance: float | None

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def read_perf_rows(path: Path) -> list[PerfRow]:
    """Raises `UsageError`, with the line, for a file that cannot be read for certain."""
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise UsageError(f"{path} passes the limit of {size_text(LARGEST_FILE_BYTES)}", "Import it in parts.")
        return list(_rows(path, encoding_of(path)))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except SetupError as error:
        raise UsageError(error.cause, error.remedy) from error


def _rows(path: Path, encoding: str) -> Iterator[PerfRow]:
    start, delimiter, header = _find_header(path, encoding)
    reader = csv.reader(islice(lines_of(path, encoding), start, None), delimiter=delimiter, skipinitialspace=True)
    try:
        for typed in reader:
            place, cells = f"{path}:{start + reader.line_num}", [_cell(text) for text in typed]
            if not any(cells) or _columns(cells) == header:
                continue
            if any(cells[len(header) :]) or len(cells) <= max(map(header.index, _REQUIRED)):
                cause = f"{place}: this row has {len(cells)} cells, and the header has {len(header)}"
                raise UsageError(cause, f"Mend or remove it; a cell that holds {delimiter!r} needs quotes.")
            row = {column: text for column, text in zip(header, cells, strict=False) if column and text}
            if "model" not in row:
                raise UsageError(f"{place}: this row names no model", "Mend or remove it.")
            row["status"] = _status(row.get("status", ""), place) if "status" in header else "SUCCESS"
            if re.fullmatch(r"\d+\.0", row.get("build_number", "")):  # pandas has rewritten the file
                row["build_number"] = row["build_number"].removesuffix(".0")
            yield PerfRow(row, _performance(row.get("performance", ""), delimiter, place))
    except csv.Error as error:
        raise UsageError(f"{path}:{start + reader.line_num}: this row cannot be read ({error})") from error


def _find_header(path: Path, encoding: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(lines_of(path, encoding), _MAX_TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            header = _columns(line.replace('"', "").split(delimiter))
            if all(column in header for column in _REQUIRED):
                if twice := [name for name in (*_REQUIRED, "status") if header.count(name) > 1]:
                    raise UsageError(f"{path}:{number}: two columns are named '{twice[0]}'", "Rename one.")
                return number, delimiter, header
    raise UsageError(f"{path} is not a perf.csv: no line names the columns {', '.join(_REQUIRED)}")


def _columns(cells: list[str]) -> list[str]:
    names = ("_".join(cell.lower().split()) for cell in cells)
    return [_FIRST_MADS_NAMES.get(name, name) for name in names]


def _cell(text: str) -> str:
    text = unicodedata.normalize("NFC", printable(text)).strip()
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _status(text: str, place: str) -> str:
    if (status := _STATUSES.get(text.upper())) is None:
        raise UsageError(f"{place}: the status '{text[:40]}' is not SUCCESS, FAILURE or SKIPPED", "Mend or remove it.")
    return status


def _performance(text: str, delimiter: str, place: str) -> float | None:
    """The first version put every match of the log into one cell, a line each. The first counts."""
    text = text.partition("\n")[0].strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _NO_VALUE:
        return None
    if re.fullmatch(r"-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", text) and (
        delimiter == ";" or not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
    ):
        text = text.replace(",", ".")
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UsageError(
        f"{place}: the performance '{text[:40]}' is not a plain number", "Write it as 1234.5, or empty it."
    )
