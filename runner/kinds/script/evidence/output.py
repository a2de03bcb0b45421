"""Read a script's output as it streams."""

from __future__ import annotations

from pathlib import Path

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.crashes import CrashReader
from runner.kinds.script.evidence.gtest import GtestReader
from runner.kinds.script.evidence.migraphx_driver import DriverReader
from runner.kinds.script.evidence.parity import ParityReader
from runner.kinds.script.evidence.performance import read_performance_lines
from runner.kinds.script.evidence.result_files import read_result_files
from runner.kinds.script.evidence.summaries import SummaryReader
from runner.kinds.script.evidence.tracebacks import TracebackReader
from runner.records import Status
from runner.support.processes import Ending

_TAIL_BYTES = 64 * 1024


class OutputReader:
    """Hands output to the reader of each format. They search for plain bytes, so most lines cost next to nothing."""

    def __init__(self, evidence: Evidence | None = None) -> None:
        self.evidence = evidence or Evidence()
        self.gtest = GtestReader(self.evidence)
        self._driver = DriverReader(self.evidence)
        self._parity = ParityReader(self.evidence)
        self._summaries = SummaryReader(self.evidence)
        self._crashes = CrashReader(self.evidence)
        self._tracebacks = TracebackReader(self.evidence)
        self._tail = bytearray()

    def feed(self, lines: bytes) -> None:
        """Take the next whole lines."""
        read_performance_lines(lines, self.evidence)
        for reader in (self.gtest, self._driver, self._parity, self._summaries, self._crashes, self._tracebacks):
            reader.feed(lines)
        self._tail += lines[-_TAIL_BYTES:]
        del self._tail[:-_TAIL_BYTES]

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def finish(self, ending: Ending, folder: Path | None = None) -> str:
        """Settle what was still going on, and name it: `test Suite.Case`. The reports in `folder` are read too."""
        fate = Status.CRASH
        if ending.timed_out:
            fate = Status.TIMEOUT
        elif ending.out_of_memory:
            fate = Status.OOM
        test = self.gtest.finish(fate, "ended" if ending.succeeded else str(ending))
        command = self._driver.finish()
        evidence = self.evidence
        passed, crashed = evidence.count_of(Status.PASS), evidence.count_of(Status.CRASH)
        reports = read_result_files(folder, evidence) if folder else []
        if self.gtest.is_brief:  # its XML lists the passes that it only counted
            evidence.unlisted_passes = max(0, evidence.unlisted_passes - evidence.count_of(Status.PASS) + passed)
        self._summaries.settle(reports)
        crashed_tests = len(self.gtest.cut_short) + evidence.count_of(Status.CRASH) - crashed
        self._crashes.settle(succeeded=ending.succeeded, crashed_tests=crashed_tests)
        self._tracebacks.settle(succeeded=ending.succeeded)
        evidence.shell_saw_crash = self._crashes.shell_saw_crash
        return f"test {test}" if test else command or ""
