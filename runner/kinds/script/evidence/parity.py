"""The lines of onnxruntime's parity tests, which can print a failure and still exit 0."""

from __future__ import annotations

import math
import re

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import NUMBER, marked_lines
from runner.records import Metric, Status

_MARKERS = (b"Passed_cases=", b"Testing: device=")
_RESULT = re.compile(rf"Passed_cases=(\d{{1,15}})/(\d{{1,15}})(?:; *Max_diff=({NUMBER}))?.*")


class ParityReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._settings = ""
        self._count = 0

    def feed(self, lines: bytes) -> None:
        for line in marked_lines(lines, _MARKERS):
            if result := _RESULT.search(line):
                self._add(result, flagged="[FAILED]" in line)
            elif "Testing: " in line:
                self._settings = line.partition("Testing: ")[2]

    def _add(self, result: re.Match[str], *, flagged: bool) -> None:
        self._count += 1
        name, self._settings = f"parity {self._settings or self._count}", ""
        passed, cases, difference = int(result[1]), int(result[2]), float(result[3] or 0)
        if flagged or passed != cases or not math.isfinite(difference):
            self._evidence.add_test(name, Status.FAIL, result[0])
        else:
            self._evidence.add_test(name, Status.PASS if cases else Status.INCONCLUSIVE, result[0])
        if result[3] and math.isfinite(difference) and not self._evidence.excludes(name):
            largest = self._evidence.metrics.get("max_diff", Metric(0.0)).value
            self._evidence.metrics["max_diff"] = Metric(max(largest, difference))
