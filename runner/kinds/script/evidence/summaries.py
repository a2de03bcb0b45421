"""The summaries that pytest, unittest and CTest print. Their result files say more, so those come first."""

from __future__ import annotations

import re
from collections import Counter

from runner.kinds.script.evidence.collected import MAX_TESTS, Evidence
from runner.kinds.script.evidence.lines import find_marker, marked_lines, without_colours
from runner.records import Status

_SUMMARY_HEADING = b"= short test summary info"
_MARKERS = (b"FAILED ", b"FAILED\x1b", b"SUBFAILED", b"!!! ", b"% tests passed, ")
_PYTEST_FAILURE = re.compile(r"(?:^|\s)(?:FAILED|(ERROR)) (?:\.\./)*(\S+?\.py(?:::[^\s[]+(?:\[.*?\])?)?)(?: - (.*))?$")
_PYTEST_STOP = re.compile(r"!!! (stopping after \d+ failures|(?:Interrupted|[\w.]+\.Exit|KeyboardInterrupt)[^!]*) !")
# It starts with plain text, which is searched for quickly. Before that comes an outcome's end, or a colour's.
_PYTEST_END = re.compile(rb" in \d(?<=(?:ed|or|rs|ng|gs|an|un|\dm) in \d)\d*\.\d\d?(?:s| seconds)")
_OUTCOMES = r"(?:subtests )?(?:failed|passed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun)"
_PYTEST_COUNTS = re.compile(rf"(?:^|[=\]|:\d] )(?:no tests ran|(?:\d{{1,9}} {_OUTCOMES}, )*\d{{1,9}} {_OUTCOMES})$")
_UNITTEST_END = re.compile(r"\bFAILED \(((?:[a-z ]+=\d{1,9}(?:, )?)+)\)$")
_CTEST_END = re.compile(r"% tests passed, (\d{1,9}) tests? failed out of \d")
_CTEST_FAILURE = re.compile(rb"\s\d{1,9} - (\S[^\n]{0,300}?) \(([A-Z][A-Za-z_ ]+)\)")
_CTEST_LIST = b"The following tests FAILED:"
_LONGEST_COUNTS = 400
_LONGEST_LIST = 1 << 20
_MAKE_STATUS = 2


class SummaryReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._failures: dict[str, str] = {}
        """The message of each test that pytest names."""
        self._named = 0
        self._counted: Counter[str] = Counter()
        """How many tests each runner says have failed."""
        self._passed = 0
        self._ctest_list: bytes | None = None
        self._markers: tuple[bytes, ...] = _MARKERS

    def feed(self, lines: bytes) -> None:
        if find_marker(lines, b": *** [") >= 0:
            self._evidence.runner_statuses.add(_MAKE_STATUS)
        if self._ctest_list is not None:
            self._ctest_list += lines[: max(0, _LONGEST_LIST - len(self._ctest_list))]
        elif (start := find_marker(lines, _CTEST_LIST)) >= 0:
            self._ctest_list = lines[start:]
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

    def settle(self, only_in_files: set[str]) -> None:
        """Add what the result files have not said already. `only_in_files` names the failures that they alone gave."""
        evidence = self._evidence
        listed = {_module_and_test(name) for name in evidence.failed_names}
        if self._passed and not evidence.tests:
            evidence.unlisted_passes += self._passed
        spare = len(only_in_files)
        for node_id, message in self._failures.items():
            if listed & _spellings(node_id):
                spare = max(0, spare - 1)
            else:
                evidence.add_test(node_id, Status.FAIL, message)
        for runner, named in (("pytest", self._named), ("unittest", 0)):
            if unnamed := max(0, self._counted[runner] - named):
                if unnamed > spare:
                    evidence.alarm(f"{runner} counts {self._counted[runner]:,} failed, and not all of them are named")
                spare = max(0, spare - unnamed)
        self._settle_ctest()

    def _settle_ctest(self) -> None:
        """A test of CTest may be a whole program, whose own failed tests then stand for it."""
        evidence = self._evidence
        found = _CTEST_FAILURE.findall(without_colours(self._ctest_list or b""))[: self._counted["CTest"]]
        failures = {name.decode(errors="replace"): how.decode() for name, how in found}
        inner = len(evidence.failed_names - failures.keys())
        for name, how in failures.items():
            if name in evidence.failed_names or evidence.excludes(name):
                evidence.add_test(name, Status.FAIL)
            elif inner and (how == "Failed" or (how != "Not Run" and evidence.count_of(Status.CRASH))):
                inner -= 1
            else:
                evidence.add_test(name, Status.FAIL, f"CTest says: {how}")
        if self._counted["CTest"] > len(found) + inner:
            evidence.alarm(f"CTest counts {self._counted['CTest']:,} failed, and not all of them are named")

    def _read(self, line: str) -> None:
        if (failure := _PYTEST_FAILURE.search(line)) and ("::" in failure[2] or failure[1]):
            self._named += 1
            if failure[1] and failure[2] in self._failures:
                self._evidence.side_fault(f"a tear-down failed after {failure[2]}: {failure[3] or 'see the log'}")
            if len(self._failures) < MAX_TESTS:
                self._failures.setdefault(failure[2], failure[3] or "")
        elif line.startswith("SUBFAILED"):
            self._named += 1
        elif stop := _PYTEST_STOP.search(line):
            self._evidence.side_fault(f"pytest did not run all its tests ({stop[1]})")
        elif end := _UNITTEST_END.search(line):
            counts = re.findall(r"(?<!expected )(?:failures|errors|successes)=(\d+)", end[1])
            self._counted["unittest"] += sum(map(int, counts))
        elif end := _CTEST_END.search(line):
            self._counted["CTest"] += int(end[1])

    def _read_counts(self, counts: str) -> None:
        self._counted["pytest"] += sum(map(int, re.findall(r"(\d+) (?:failed|errors?)", counts)))
        self._passed += sum(map(int, re.findall(r"(\d+) (?:passed|xfailed|xpassed)", counts)))
        if "no tests ran" in counts:
            self._evidence.side_fault("a run of pytest found no tests")
        if re.search("no tests ran|skipped|deselected", counts):
            self._evidence.expects_tests = True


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
