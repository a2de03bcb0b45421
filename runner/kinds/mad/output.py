"""Read a MAD model's output by madengine's rules: its metric lines, its error texts and its file of results."""

from __future__ import annotations

import io
import re
import time
from collections import Counter
from collections.abc import Sequence

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import kept_text, marked_spans, without_colours
from runner.kinds.script.evidence.metric_names import direction_of, unit_of
from runner.kinds.script.evidence.performance import NUMBER_WITH_COMMAS, read_number
from runner.records import Status
from runner.specs.mad import UNNAMED_METRIC, MadSpec
from runner.support.csv_rows import find_header, read_rows
from runner.support.numbers import AmbiguousNumber, doubtful_points, parse_number, plain_number, uses_decimal_comma
from runner.support.text import NotText, decode, encoding_note

LARGEST_RESULTS_BYTES = 16 << 20
MAX_RESULTS = 10_000
MAX_METRIC_LINES = 100_000

ERROR_PATTERNS = (
    "OutOfMemoryError",
    "HIP out of memory",
    "CUDA out of memory",
    "RuntimeError:",
    "AssertionError:",
    "ValueError:",
    "SystemExit",
    "failed (exitcode:",
    "Traceback (most recent call last)",
    "FAILED",
    "Exception:",
    "ImportError:",
    "ModuleNotFoundError:",
)
_BENIGN_PATTERNS = ("FutureWarning", "rocprofiler", "rocprofv3", "rpd_tracer")
# "10 PASSED, 0 FAILED" and "FAILED: 0", but not "GPU 0 FAILED", "cuda:0 FAILED" or "FAILED: 0 != 1".
_NONE_FAILED = re.compile(
    r"(?:^\W*|[A-Za-z)]\s*[,;|/(\[]\s*|\b(?i:passed|skipped|succeeded|with|results:|tests:|summary:)\s+(?:and\s+)?)"
    r"0\s+(?:(?i:tests?|cases?)\s+)?FAILED"
    r"|\b0\s+(?i:tests|cases)\s+FAILED"
    r"|FAILED\s*[:=]\s*0(?=\s*(?:$|[,;|)\]]|\s[A-Za-z]))"
)
_NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_METRIC_LINE = re.compile(
    rb"performance:[ \t]*(%s|%s)(?![\d.]|,\d)(/[^\s,]{1,100})?,?[ \t]*([^\s,]{0,200})"
    % (NUMBER_WITH_COMMAS.encode(), _NUMBER)
)
_FALLBACK_LINE = re.compile(rb"train_samples_per_second['\"]?[ \t]*[:=]?[ \t]*(%s)" % _NUMBER)
_MARK = re.compile(rb"\[dlm\] (clone|commit|pre-script|copy|data|clear|run|post-script|done)(?: ([0-9a-f]{40,64}))?")
_REQUIRED_COLUMNS = ("model", "performance", "metric")
_MAX_COLUMNS = 200
_LONGEST_CELL = 300
_TAIL_BYTES = 64 * 1024


class MadOutput:
    def __init__(self, spec: MadSpec, evidence: Evidence) -> None:
        self.step = ""
        """The step of steps.sh that began last."""
        self.step_seconds: dict[str, float] = {}
        self.git_commit = ""
        self.error_line = ""
        self._evidence = evidence
        self._reads_metrics = not spec.multiple_results
        self._metric_lines = 0
        self._fallback: float | None = None
        patterns = ERROR_PATTERNS if spec.log_error_patterns is None else spec.log_error_patterns
        self._patterns = patterns if spec.log_error_pattern_scan else ()
        self._benign = (*_BENIGN_PATTERNS, *spec.log_error_benign_patterns)
        self._step_began = time.monotonic()
        self._tail = bytearray()

    @property
    def tail(self) -> str:
        """The end of what the last step printed."""
        return self._tail.decode(errors="replace")

    def feed(self, lines: bytes) -> None:
        lines, position = without_colours(lines), 0
        for start, end in marked_spans(lines, [b"[dlm] "]):
            if mark := _MARK.fullmatch(lines, start, end):
                self._read(lines[position:start])
                self._begin(mark[1].decode(), (mark[2] or b"").decode())
                position = end
        self._read(lines[position:])

    def finish(self) -> None:
        self._count_time()
        if not self._evidence.metrics and self._fallback is not None:
            self._evidence.add_metric("samples_per_second", self._fallback)

    def _begin(self, step: str, commit: str) -> None:
        if step == "commit":
            self.git_commit = self.git_commit or commit
        else:
            self._count_time()
            self.step = step
            self._tail.clear()

    def _count_time(self) -> None:
        now = time.monotonic()
        self.step_seconds[self.step] = self.step_seconds.get(self.step, 0.0) + now - self._step_began
        self._step_began = now

    def _read(self, lines: bytes) -> None:
        self._tail += lines[-_TAIL_BYTES:]
        del self._tail[:-_TAIL_BYTES]
        if not self.error_line:
            self.error_line = self._first_error(lines)
        if not self._reads_metrics:
            return
        if self._metric_lines < MAX_METRIC_LINES and b"performance:" in lines:
            for number, per, name in _METRIC_LINE.findall(lines):
                self._metric_lines += 1
                self._add_first(name.decode(errors="replace") or UNNAMED_METRIC, number.decode(), per)
        if self._fallback is None and b"train_samples_per_second" in lines and (found := _FALLBACK_LINE.search(lines)):
            self._fallback = float(found[1])

    def _add_first(self, name: str, number: str, per: bytes) -> None:
        """Add a metric unless it is there: under madengine the first line counts, and under a script the last."""
        if name not in self._evidence.metrics and (value := read_number(number, self._evidence)) is not None:
            self._evidence.add_metric(name, value, f"1{per.decode(errors='replace')}" if per else None)

    def _first_error(self, lines: bytes) -> str:
        for start, end in marked_spans(lines, [pattern.encode() for pattern in self._patterns]):
            line = lines[start:end].decode(errors="replace")
            rest = _NONE_FAILED.sub("", line)
            if any(pattern in rest for pattern in self._patterns) and not any(text in line for text in self._benign):
                return kept_text(line, _LONGEST_CELL)
        return ""


def read_results(content: bytes, file_name: str, evidence: Evidence) -> list[dict[str, str]]:
    """Make a test and a metric of each row of a `multiple_results` file. Returns the rows, for perf.csv."""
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
    seen: Counter[str] = Counter()
    for row in rows:
        name = f"{row['model']}: {row['metric'] or UNNAMED_METRIC}"
        seen[name] += 1
        if seen[name] > 1:
            name += f" #{seen[name]}"
        _add_result(row, name, decimal_comma, evidence)
    return rows


def _add_result(row: dict[str, str], name: str, decimal_comma: bool, evidence: Evidence) -> None:
    """Add one row to the evidence, and give it the status and the plain number that perf.csv will show."""
    value = None
    failure = f"its performance is {row['performance'] or 'empty'}"
    try:
        row["performance"] = plain_number(row["performance"], decimal_comma=decimal_comma)
        value = parse_number(row["performance"])
    except AmbiguousNumber as error:
        failure += f", which {error}"
    if row.get("status", "").upper() in ("FAILURE", "FAILED", "FAIL", "ERROR"):
        value, failure = None, f"its status is {row['status']}"
    if value is None:
        row["status"] = "FAILURE"
        evidence.add_test(name, Status.FAIL, failure)
        return
    row["status"] = "SUCCESS"
    evidence.add_test(name, Status.PASS, "")
    unit = unit_of(row["metric"])
    evidence.add_metric(name, value, unit, direction_of(row["metric"], unit))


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
