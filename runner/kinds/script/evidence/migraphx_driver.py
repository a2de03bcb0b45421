"""The output of migraphx-driver and of MIGraphX's Python checkers. They print FAILED and exit 0.

The formats differ by release. 5.7 prints nothing for a passed `verify`, 6.0 prints its success line for each output,
6.1 frames each call with `Running` and `Complete` lines, 6.4 adds percentiles, and later ones put a log prefix first.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from runner.kinds.script.evidence.collected import MAX_METRICS, Evidence
from runner.kinds.script.evidence.lines import NUMBER, find_marker, marked_lines
from runner.records import Status

_SUCCESS = "MIGraphX verification passed successfully"
_BOUNDS = (b"[ MIGraphX Version: ", b"Reading: ", b"dlm: migraphx-driver ", b"Batch size: ")
_VERDICTS = (_SUCCESS.encode(), b"PASSED: MIGraphX", b"FAILED: ", b"rms_tol: ")
_REPORT = (b"Rate: ", b"Total time: ", b"Percentiles (")
_DETAILS = (
    b"rror: ",
    b"Path does not exist: ",
    b"Max diff: ",
    b"Mismatch at ",
    b"Shape mismatch ",
    b"Non finite number ",
    b" data is all zeros",
)
# It exits 0 after these too.
_USAGE_FAULTS = ("error: ", "Path does not exist: ")
# A logger's brackets, or the time that a filter such as `ts` puts first.
_LOG_PREFIX = re.compile(
    r"^[-\d:. T]*(?:\[[^\]]*\]:? ?){1,3}(?=[A-Za-z\[])"
    r"|^(?:[A-Z][a-z]{2} )?[-\d/ T]*\d\d:\d\d:\d\d[-+\d.,:Z]* +(?:[-|] )?"
)
_FRAME = re.compile(rf"\[ MIGraphX Version: (\S+?)\.? \](?: (Complete)(?:\(({NUMBER})s\))?)?: \S+ (\w+)(.*)")
_EXIT = re.compile(r"dlm: migraphx-driver (\w+) exited with status (\d{1,3})")
_FAILED = re.compile(r"FAILED: +(?!0\b(?![-./\w]))(\S.*)")
_DETAIL = re.compile(r"(?:RMS Error|error|Max diff): \S+$|Mismatch at |Shape mismatch |Non finite |\w+ data is all z")
_RATE = re.compile(rf"Rate: ({NUMBER})(?: inferences)?/sec")
_TOTAL = re.compile(rf"Total time: ({NUMBER})ms(?: \(.*Mean: ({NUMBER})ms, Median: ({NUMBER})ms\))?")
_PERCENTILES = re.compile(rf"Percentiles \(90%, 95%, 99%\): \(({NUMBER})ms, ({NUMBER})ms, ({NUMBER})ms\)")
_LOWER_PRECISION = re.compile(r" --(?:fp16|bf16|fp8)\b")
_MAX_DETAILS = 12


@dataclass
class _Call:
    command: str = ""
    model: str = ""
    promises_verdict: bool = False
    verified: bool = False
    completed: bool = False
    in_report: bool = False
    failure: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    times_ms: dict[str, float] = field(default_factory=dict)
    rate: float | None = None
    seconds: float | None = None

    @property
    def takes_details(self) -> bool:
        return bool(self.failure or self.command or self.model or self.promises_verdict)


class DriverReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._call = _Call()
        self._names: Counter[str] = Counter()

    def feed(self, lines: bytes) -> None:
        if any(find_marker(lines, marker) >= 0 for marker in self._awaited()):
            for line in marked_lines(lines, (*_BOUNDS, *_VERDICTS, *_REPORT, *_DETAILS)):
                if frame := _FRAME.search(line):
                    self._read_frame(frame)
                else:
                    self._read(_LOG_PREFIX.sub("", line))

    def _awaited(self) -> tuple[bytes, ...]:
        """List the markers of the lines that could change anything now."""
        call = self._call
        markers: tuple[bytes, ...] = _BOUNDS
        if call.in_report:
            markers += _REPORT
        if len(call.failure) < _MAX_DETAILS:
            markers += _VERDICTS
            if call.takes_details:
                markers += _DETAILS
        return markers

    def finish(self) -> str | None:
        """Return the command that was cut short, if one was."""
        unfinished = self._call.command if not self._call.completed else ""
        self._close()
        return f"migraphx-driver {unfinished}" if unfinished else None

    def _read_frame(self, frame: re.Match[str]) -> None:
        version, is_end, seconds, command, arguments = frame.groups()
        self._evidence.software["migraphx"] = version[:100]
        if is_end:
            self._call.command, self._call.completed = command, True
            self._call.seconds = float(seconds) if seconds else None
        else:
            self._close()
            self._call.command = command
            if command == "verify" and "--ref" in arguments.split() and not _LOWER_PRECISION.search(arguments):
                self._evidence.note("`verify --ref` compares MIGraphX's reference with itself")

    def _read(self, line: str) -> None:
        if line.startswith("Reading: "):
            if self._call.model or self._call.failure or self._call.completed:
                self._close()
            self._call.model = PurePosixPath(line.removeprefix("Reading: ")).name
        elif ended := _EXIT.match(line):
            self._call.command, self._call.completed = ended[1], ended[2] == "0"
            if self._call.completed:
                self._close()
        elif _FAILED.match(line) or (line.startswith(_USAGE_FAULTS) and self._call.command and not self._call.model):
            _add_detail(self._call.failure, line)
        elif line.startswith((_SUCCESS, "PASSED: MIGraphX meets tolerance")):
            self._call.verified = True
        elif line.startswith("rms_tol: "):
            self._call.promises_verdict = True
        elif _DETAIL.match(line) and self._call.takes_details:
            _add_detail(self._call.failure or self._call.remarks, line)
        else:
            self._read_report(line)

    def _read_report(self, line: str) -> None:
        """Read timings, but only in the order of the driver's report: any program may print a rate or a time."""
        call = self._call
        if line.startswith("Batch size: "):
            call.in_report = True
        elif call.in_report and (rate := _RATE.fullmatch(line)):
            call.rate = float(rate[1])
        elif call.rate is not None and not call.times_ms and (total := _TOTAL.fullmatch(line)):
            names = ("total_time", "latency_mean", "latency_p50")
            call.times_ms.update((name, float(ms)) for name, ms in zip(names, total.groups(), strict=True) if ms)
        elif call.times_ms and (percentiles := _PERCENTILES.fullmatch(line)):
            names = ("latency_p90", "latency_p95", "latency_p99")
            call.times_ms.update(zip(names, map(float, percentiles.groups()), strict=True))

    def _close(self) -> None:
        call, self._call = self._call, _Call()
        if call.rate is not None and call.times_ms:
            suffix = self._numbered("perf").removeprefix("perf").strip()
            self._evidence.add_metric(f"throughput{suffix}", call.rate, "inferences/s", "higher")
            for name, value in call.times_ms.items():
                self._evidence.add_metric(f"{name}{suffix}", value, "ms", "lower")
        if call.failure and not (call.model or call.command or call.promises_verdict or call.verified):
            self._add_lone_failures(call.failure)
        elif result := _result_of(call):
            command = call.command if call.command in ("compile", "perf") else "verify"
            self._evidence.add_test(self._numbered(f"{command} {call.model}".strip()), *result, call.seconds)

    def _add_lone_failures(self, lines: list[str]) -> None:
        """Make a test of each FAILED line outside a call of the driver, so that excluding one hides no other."""
        for failure in re.split(r"\n(?=FAILED:)", "\n".join(lines)):
            self._evidence.add_test(failure.partition("\n")[0].removeprefix("FAILED:"), Status.FAIL, failure)
        if len(lines) >= _MAX_DETAILS:
            self._evidence.fail("the log may hold more FAILED lines than are listed")

    def _numbered(self, name: str) -> str:
        """Keep several calls on one model apart."""
        if len(self._names) < MAX_METRICS:
            self._names[name] += 1
        return f"{name} #{self._names[name]}" if self._names[name] > 1 else name


def _add_detail(details: list[str], line: str) -> None:
    if len(details) < _MAX_DETAILS:
        details.append(line)


def _result_of(call: _Call) -> tuple[Status, str] | None:
    if call.failure:
        return Status.FAIL, "\n".join(call.failure)
    # Before 6.0 there is neither a tolerance line nor a success line, so a clean end is all that a pass shows.
    passed_silently = call.command == "verify" and call.completed and call.model and not call.promises_verdict
    if call.verified or passed_silently:
        if any(remark.startswith(("Non finite", "Ref data")) for remark in call.remarks):
            return Status.INCONCLUSIVE, "\n".join(["the driver passed outputs that prove nothing", *call.remarks])
        return Status.PASS, ""
    if call.command == "verify" or (call.promises_verdict and call.model):
        return Status.INCONCLUSIVE, "the driver printed no verdict"
    if call.command == "perf" and not call.times_ms:
        return Status.INCONCLUSIVE, "the driver printed no timings"
    if call.command == "compile":
        if call.completed and call.model:
            return Status.PASS, ""
        return Status.INCONCLUSIVE, "the driver did not finish"
    return None
