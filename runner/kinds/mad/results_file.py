"""Read the CSV file of results that a MAD model writes. Each row is a test and, where it has a number, a metric."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence

from runner.kinds.mad.points import NO_VALUE, OWN_STATUS, names_of, plain_name, unit_in
from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import kept_text
from runner.kinds.script.evidence.metric_names import direction_of, unit_of
from runner.records import Status
from runner.support.csv_rows import find_header, read_rows
from runner.support.numbers import AmbiguousNumber, doubtful_points, parse_number, plain_number, uses_decimal_comma
from runner.support.text import NotText, decode, encoding_note
from runner.support.units import names_text

LARGEST_RESULTS_BYTES = 16 << 20
MAX_RESULTS = 10_000

_REQUIRED_COLUMNS = ("model", "performance", "metric")
_MAX_COLUMNS = 200
_LONGEST_CELL = 300
_SUCCESS_WORDS = ("SUCCESS", "SUCCESSFUL", "SUCCEEDED", "PASS", "PASSED", "OK")
_SKIP_WORDS = ("SKIP", "SKIPPED")
_FAILED_VALUE = re.compile(
    r"[-+]?(nan(\(ind\))?|inf(inity)?|[\d.]+e\+?\d+)"
    r"|.*(fail|(?<!de)fault|error|exception|traceback|time[d _]*out|out.of.memory|crash|killed|abort|core dumped"
    r"|(?<![a-z])(oom|err)(?![a-z])).*",
    re.IGNORECASE,
)
"""What stands in place of a finite number and tells of a fault."""


def read_results(content: bytes, file_name: str, evidence: Evidence) -> list[dict[str, str]]:
    """Add each row to the evidence. Returns the rows, with the status and the plain number that perf.csv shows."""
    try:
        decoded = decode(content, "it", lenient=True)
        rows, delimiter = _rows(decoded.text.replace("\0", ""))
    except (NotText, ValueError) as error:
        evidence.fail(f"{file_name} cannot be read: {error}")
        return []
    if note := encoding_note(file_name, decoded.encoding):
        evidence.note(note)
    numbers = [row["performance"] for row in rows]
    decimal_comma = uses_decimal_comma(numbers, delimiter)
    if doubtful := min(doubtful_points(numbers, delimiter), default=""):
        evidence.cannot_read(f"{file_name} has decimal commas, so its '{doubtful}' {AmbiguousNumber(doubtful)}")
        return []

    reader = _RowReader(evidence, decimal_comma)
    names = names_of(rows)
    for name, row in zip(names, rows, strict=True):
        row["status"] = reader.add(name, row)
    if reader.blank and not any(row["status"] == "SUCCESS" for row in rows):
        evidence.fail(f"no row of {file_name} has a performance")
    elif reader.blank:
        evidence.doubt(f"{file_name} has no value for {names_text(reader.blank)}")
    has_failures = any(test.status.is_red for test in evidence.tests.values())
    has_result = any(row["status"] == "SUCCESS" and is_result(row["performance"]) for row in rows)
    if reader.textual and not (has_result or has_failures):
        evidence.leave_undecided(f"no row of {file_name} has a number: {names_text(reader.textual)}")
    elif reader.textual:
        evidence.doubt(f"{file_name} has text, which is not compared, for {names_text(reader.textual)}")
    if repeated := [name for name in names if re.search(r" #\d+$", name)]:
        evidence.note(f"no column of {file_name} tells {names_text(repeated, most=1)} from an earlier row")
    return rows


def is_result(performance: str) -> bool:
    """Whether it reports something, as `12.5`, `0-3` and `PASS` do. `N/A` only stands in for a result."""
    return any(map(str.isdigit, performance)) or performance.upper() in _SUCCESS_WORDS


def has_no_result(content: bytes) -> bool:
    """Whether it is only a header, or rows without values, as a node writes that collects nothing."""
    evidence = Evidence()
    rows = read_results(content, "", evidence)
    only_skipped = bool(rows) and all(test.status is Status.SKIPPED for test in evidence.tests.values())
    return only_skipped or bool(evidence.undecided) or len(content.strip().splitlines()) < 2


class _RowReader:
    def __init__(self, evidence: Evidence, decimal_comma: bool) -> None:
        self.blank: list[str] = []
        self.textual: list[str] = []
        self._evidence = evidence
        self._decimal_comma = decimal_comma

    def add(self, name: str, row: dict[str, str]) -> str:
        """Judge a row, and return perf.csv's word for it."""
        status, text = row.get("status", ""), row["performance"]
        is_success = status.upper() in ("", *_SUCCESS_WORDS)
        if status.upper() in _SKIP_WORDS or (is_success and text.upper() in _SKIP_WORDS):
            self._evidence.add_test(name, Status.SKIPPED, "the script skipped it")
            return "SKIPPED"
        is_blank = text.lower() in NO_VALUE
        if not is_success:
            if is_blank:
                row[OWN_STATUS] = status
            return self._failed(name, f"its status is {status}")
        if is_blank:  # as under madengine, only perf.csv counts it as a failure
            self.blank.append(name)
            self._evidence.add_test(name, Status.SKIPPED, "its performance is empty")
            return "FAILURE"

        try:
            plain = plain_number(text, decimal_comma=self._decimal_comma)
        except AmbiguousNumber as error:
            return self._failed(name, f"its performance is {text}, which {error}")
        value = parse_number(plain)
        if value is None and _FAILED_VALUE.fullmatch(text):
            return self._failed(name, f"its performance is {text}")
        if value is None:
            self.textual.append(f"{name} ({text})")
        else:
            row["performance"] = plain
            unit = unit_in(row) or unit_of(row["metric"])
            better = direction_of(row["metric"], unit)
            self._evidence.add_metric(name, value, unit, better, point_of=plain_name(row))
        self._evidence.add_test(name, Status.PASS)
        return "SUCCESS"

    def _failed(self, name: str, why: str) -> str:
        self._evidence.add_test(name, Status.FAIL, why)
        return "FAILURE"


def _rows(text: str) -> tuple[list[dict[str, str]], str]:
    """Return the rows by column, and the delimiter. Raises `ValueError`."""
    lines = io.StringIO(text, newline="").readlines()
    header = find_header(lines, lambda cells: not _missing_columns(cells))
    if header is None:
        first = find_header(lines, any)
        names = re.split(r"\W+", " ".join(first.cells)) if first else []
        missing = _missing_columns(names) or _REQUIRED_COLUMNS
        raise ValueError(f"its first line names no column {' or '.join(missing)}")
    columns = [kept_text(name, _LONGEST_CELL) for name in _column_names(header.cells)]
    rows: list[dict[str, str]] = []
    for line, cells in read_rows(lines, header.delimiter, after_line=header.line):
        if len(rows) == MAX_RESULTS:
            raise ValueError(f"it passes the limit of {MAX_RESULTS:,} rows")
        if cells == header.cells:  # each pass of a script may append its own
            continue
        if any(cells[len(columns) :]):
            raise ValueError(f"line {line} has more cells than the header")
        rows.append({column: _cell(cells, position) for position, column in enumerate(columns) if column})
    if not rows:
        raise ValueError("it has no rows")
    return rows, header.delimiter


def _missing_columns(header: Sequence[str]) -> list[str]:
    names = _column_names(header)
    return [column for column in _REQUIRED_COLUMNS if column not in names]


def _column_names(header: Sequence[str]) -> list[str]:
    """Accept the columns that dlm reads in any case. The script's own keep their spelling."""
    header = header[:_MAX_COLUMNS]
    lacking = {*_REQUIRED_COLUMNS, "status"} - set(header)
    return [name.lower() if name.lower() in lacking else name for name in header]


def _cell(cells: Sequence[str], position: int) -> str:
    return kept_text(cells[position], _LONGEST_CELL) if position < len(cells) else ""
