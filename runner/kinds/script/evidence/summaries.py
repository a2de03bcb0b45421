"""The summaries that pytest, unittest and CTest print. Their result files say more, so those come first."""

from __future__ import annotations

import re

from runner.kinds.script.evidence.collected import MAX_TESTS, Evidence
from runner.kinds.script.evidence.lines import find_marker, marked_lines, without_colours
from runner.records import Status

_SUMMARY_HEADING = b"= short test summary info"
_MARKERS = (b"FAILED ", b"FAILED\x1b", b"SUBFAILED", b"!!! stopping after ", b"!!! Interrupted: ", b"% tests passed, ")
_PYTEST_FAILURE = re.compile(r"(?:^|\s)(?:FAILED|(ERROR)) (?:\.\./)*(\S+?\.py(?:::[^\s[]+(?:\[.*?\])?)?)(?: - (.*))?$")
_PYTEST_STOP = re.compile(r"!!! (stopping after \d+ failures|Interrupted: [^!]+) !")
# It starts with plain text, which is searched for quickly. Before that comes an outcome's end, or a colour's.
_PYTEST_END = re.compile(rb" in \d(?<=(?:ed|or|rs|ng|gs|an|un|\dm) in \d)\d*\.\d\d?(?:s| seconds)")
_OUTCOMES = r"(?:subtests )?(?:failed|passed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun)"
_PYTEST_COUNTS = re.compile(rf"(?:^|[=\]|:\d] )(?:no tests ran|(?:\d{{1,9}} {_OUTCOMES}, )*\d{{1,9}} {_OUTCOMES})$")
_UNITTEST_END = re.compile(r"\bFAILED \(((?:[a-z ]+=\d{1,9}(?:, )?)+)\)$")
_CTEST_END = re.compile(r"% tests passed, (\d{1,9}) tests? failed out of \d")
_LONGEST_COUNTS = 400
_MAKE_STATUS = 2


class SummaryReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._failures: dict[str, str] = {}
        """The message of each test that pytest names."""
        self._named = 0
        self._counted: dict[str, int] = {}
        """How many tests each runner says have failed."""
        self._passed = 0
        self._markers: tuple[bytes, ...] = _MARKERS

    def feed(self, lines: bytes) -> None:
        if find_marker(lines, b": *** [") >= 0:
            self._evidence.runner_statuses.add(_MAKE_STATUS)
        if self._markers == _MARKERS and find_marker(lines, _SUMMARY_HEADING) >= 0:
            self._markers += (b"ERROR ", b"ERROR\x1b")  # until then, such lines are a logger's
        for line in marked_lines(lines, self._markers):
            self._read(line)
        if b" in " not in lines:
            return
        for end in _PYTEST_END.finditer(lines):
            before = without_colours(lines[max(0, end.start() - _LONGEST_COUNTS) : end.start()].rpartition(b"\n")[2])
            if counts := _PYTEST_COUNTS.search(before.decode(errors="replace")):
                self._read_counts(counts[0])

    def settle(self) -> None:
        """Add what the result files have not said already."""
        evidence = self._evidence
        in_files = evidence.failures_reported
        listed = {_module_and_test(name) for name in evidence.failed_names}
        if self._passed and not evidence.tests:
            evidence.unlisted_passes += self._passed
        for node_id, message in self._failures.items():
            if not listed & _spellings(node_id):
                evidence.add_test(node_id, Status.FAIL, message)
        for runner, count in self._counted.items():
            if count > max(in_files, self._named):
                evidence.alarm(f"{runner} counts {count:,} failed, and {max(in_files, self._named):,} are named")

    def _read(self, line: str) -> None:
        if (failure := _PYTEST_FAILURE.search(line)) and ("::" in failure[2] or failure[1]):
            self._named += 1
            if len(self._failures) < MAX_TESTS:
                self._failures.setdefault(failure[2], failure[3] or "")
        elif line.startswith("SUBFAILED"):
            self._named += 1
        elif stop := _PYTEST_STOP.search(line):
            self._evidence.side_fault(f"pytest did not run all its tests ({stop[1]})")
        elif end := _UNITTEST_END.search(line):
            counts = re.findall(r"(?<!expected )(?:failures|errors|successes)=(\d+)", end[1])
            self._count("unittest", sum(map(int, counts)))
        elif end := _CTEST_END.search(line):
            self._count("CTest", int(end[1]))

    def _read_counts(self, counts: str) -> None:
        self._count("pytest", sum(map(int, re.findall(r"(\d+) (?:failed|errors?)", counts))))
        self._passed += sum(map(int, re.findall(r"(\d+) passed", counts)))
        if "no tests ran" in counts:
            self._evidence.expects_tests = True

    def _count(self, runner: str, failed: int) -> None:
        self._counted[runner] = self._counted.get(runner, 0) + failed


def _module_and_test(name: str) -> str:
    """Keep the last two parts of a test's name in JUnit's form. Its folders depend on where pytest was started."""
    path, bracket, parameters = name.partition("[")
    return ".".join(path.split(".")[-2:]) + bracket + parameters


def _spellings(node_id: str) -> set[str]:
    """Name a test as pytest's XML does, and as a script's own result.json may.

    See `mangle_test_address` in https://github.com/pytest-dev/pytest/blob/8.3.0/src/_pytest/junitxml.py
    """
    path, bracket, parameters = node_id.partition("[")
    dotted = re.sub(r"\.py(?=::|$)", "", path).replace("::", ".").replace("/", ".")
    alone = dotted.rpartition(".")[2] + bracket + parameters
    return {_module_and_test(dotted + bracket + parameters), _module_and_test(node_id), alone}
