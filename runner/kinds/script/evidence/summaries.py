"""The summaries that pytest, unittest and CTest print. Their result files say more, so those come first."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from runner.kinds.script.evidence.collected import MAX_TESTS, Evidence
from runner.kinds.script.evidence.lines import find_marker, marked_lines, without_colours
from runner.kinds.script.evidence.result_files import FailedReport
from runner.records import Status

_SUMMARY_HEADING = b"= short test summary info"
_MARKERS = (b"FAILED ", b"FAILED\x1b", b"SUBFAILED", b"!!! ", b"% tests passed, ", b"Test project /", _SUMMARY_HEADING)
_PYTEST_FAILURE = re.compile(r"(?:^|\s)(?:FAILED|(ERROR)) (?:\.\./)*(\S+?\.py(?:::\S.*|(?: - .*)?))$")
_INNER_PROGRAM_FAILED = re.compile(r"\d FAILED TESTS?$|= short test summary info|FAILED \([a-z]")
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
_MAX_SUMMARIES = 1000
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
        self._failed_in_call: set[str] = set()
        self._summaries: set[bytes] = set()
        self._ctest_list: bytes | None = None
        self._in_ctest = False
        self._failed_within_ctest = 0
        """How many programs have printed their own failures while CTest ran."""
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
            counts = _PYTEST_COUNTS.search(before.decode(errors="replace"))
            if counts and before + end[0] not in self._summaries:  # a script may print its log's last line again
                self._read_counts(counts[0])
                if len(self._summaries) < _MAX_SUMMARIES:
                    self._summaries.add(before + end[0])

    def settle(self, reports: Sequence[FailedReport]) -> None:
        """Add what the result files have not said already."""
        evidence = self._evidence
        if self._passed and not evidence.tests:
            evidence.unlisted_passes += self._passed
        listed: dict[str, list[str]] = {}
        for name in evidence.failed_names:
            listed.setdefault(_dotted(name)[-1], []).append(name)
        in_files = 0
        for node_id, message in self._failures.items():
            if any(_is_same_test(node_id, name) for name in listed.get(_dotted(node_id)[-1], ())):
                in_files += 1
            else:
                evidence.add_test(node_id, Status.FAIL, message)
        for runner, named in (("pytest", self._named - in_files), ("unittest", 0)):
            named += sum(report.failures for report in reports if report.runner in (runner, ""))
            if self._counted[runner] > named:
                evidence.alarm(f"{runner} counts {self._counted[runner]:,} failed, and not all of them are named")
        self._settle_ctest(sum(report.runner == "GoogleTest" for report in reports))

    def _settle_ctest(self, failed_reports: int) -> None:
        """A test of CTest may be a whole program, whose own failed tests then stand for it."""
        evidence = self._evidence
        found = _CTEST_FAILURE.findall(without_colours(self._ctest_list or b""))[: self._counted["CTest"]]
        failures = {name.decode(errors="replace"): how.decode() for name, how in found}
        programs = {"Failed": self._failed_within_ctest + failed_reports, "died": evidence.count_of(Status.CRASH)}
        for name, how in failures.items():
            kind = how if how in ("Failed", "Not Run") else "died"
            if name in evidence.failed_names or evidence.excludes(name):
                evidence.add_test(name, Status.FAIL)
            elif programs.get(kind, 0) <= 0:
                evidence.add_test(name, Status.FAIL, f"CTest says: {how}")
            programs[kind] = programs.get(kind, 0) - 1
        if self._counted["CTest"] > len(found) + max(0, programs["Failed"]):
            evidence.alarm(f"CTest counts {self._counted['CTest']:,} failed, and not all of them are named")

    def _read(self, line: str) -> None:
        self._in_ctest = "Test project /" in line or (self._in_ctest and not _CTEST_END.search(line))
        if self._in_ctest and _INNER_PROGRAM_FAILED.search(line):
            self._failed_within_ctest += 1
        failure = _PYTEST_FAILURE.search(line)
        # Only an error in collecting names a whole file, and a logger's lines look much the same.
        if failure and (".py::" in failure[2] or line.startswith("ERROR ")):
            self._add_failure(*_node_and_message(failure[2]), is_error=bool(failure[1]))
        elif line.startswith("SUBFAILED"):
            self._named += 1
        elif stop := _PYTEST_STOP.search(line):
            self._evidence.side_fault(f"pytest did not run all its tests ({stop[1]})")
        elif end := _UNITTEST_END.search(line):
            counts = re.findall(r"(?<!expected )(?:failures|errors|successes)=(\d+)", end[1])
            self._counted["unittest"] += sum(map(int, counts))
        elif end := _CTEST_END.search(line):
            self._counted["CTest"] += int(end[1])

    def _add_failure(self, node_id: str, message: str, *, is_error: bool) -> None:
        if " " in node_id.partition("[")[0]:  # a line of progress, such as `FAILED a.py::b [ 50%]`
            return
        self._named += 1
        if is_error and node_id in self._failed_in_call:
            self._evidence.side_fault(f"a tear-down failed after {node_id}: {message or 'see the log'}")
        if len(self._failures) < MAX_TESTS:
            self._failures.setdefault(node_id, message)
            if not is_error:
                self._failed_in_call.add(node_id)

    def _read_counts(self, counts: str) -> None:
        self._counted["pytest"] += sum(map(int, re.findall(r"(\d+) (?:failed|errors?)", counts)))
        self._passed += sum(map(int, re.findall(r"(\d+) (?:passed|xfailed|xpassed)", counts)))
        if "no tests ran" in counts:
            self._evidence.side_fault("a run of pytest found no tests")
        if re.search("no tests ran|skipped|deselected", counts):
            self._evidence.expects_tests = True


def _node_and_message(text: str) -> tuple[str, str]:
    """Split at the first dash that stands outside the brackets of a test's parameters."""
    for dash in re.finditer(" - ", text):
        node_id = text[: dash.start()]
        if node_id.count("[") <= node_id.count("]"):
            return node_id, text[dash.end() :]
    return text, ""


def _dotted(name: str) -> list[str]:
    """Split a test's name into the parts that pytest's XML gives it.

    See `mangle_test_address` in https://github.com/pytest-dev/pytest/blob/8.3.0/src/_pytest/junitxml.py
    """
    path, bracket, parameters = name.partition("[")
    *groups, test = re.split(r"::|[./]", re.sub(r"\.py(?=::|$)", "", path))
    return [*groups, test + bracket + parameters]


def _is_same_test(node_id: str, name: str) -> bool:
    """The folders before a test depend on where pytest was started, so one name may be the end of the other."""
    return all(one == other for one, other in zip(_dotted(node_id)[::-1], _dotted(name)[::-1], strict=False))
