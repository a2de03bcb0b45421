"""Read a MAD model's output by madengine's rules: its metric lines and its error texts."""

from __future__ import annotations

import re
import time

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import kept_text, marked_spans, without_colours
from runner.kinds.script.evidence.performance import NUMBER_WITH_COMMAS, read_number
from runner.specs.mad import UNNAMED_METRIC, MadSpec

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
_NOT_FINITE_LINE = re.compile(rb"performance:[ \t]*([-+]?(?i:nan|inf|infinity))(?![\w(])[/,\w]*[ \t]*([^\s,]{0,200})")
_FALLBACK_LINE = re.compile(rb"train_samples_per_second['\"]?[ \t]*[:=]?[ \t]*(%s)" % _NUMBER)
_MARK = re.compile(
    rb"\[dlm\] (clone|commit|tool|pre-script|copy|data|clear|run|post-script|done)(?: ([0-9a-f]{40,64}))?"
)
_LONGEST_ERROR_LINE = 300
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
        if b"performance:" in lines and (broken := _NOT_FINITE_LINE.search(lines)):
            self._evidence.add_metric(broken[2].decode(errors="replace") or UNNAMED_METRIC, float(broken[1]))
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
                return kept_text(line, _LONGEST_ERROR_LINE)
        return ""
