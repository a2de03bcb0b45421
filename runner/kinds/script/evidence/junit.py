"""JUnit XML, with GoogleTest's and CTest's dialects. It is read as a stream, and no entity is ever expanded."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import BinaryIO
from xml.parsers import expat

from runner.kinds.script.evidence.collected import LONGEST_MESSAGE, Evidence
from runner.records import Status
from runner.support.units import size_text

MAX_ELEMENTS = 2_000_000
_DEEPEST = 100
_BLOCK_BYTES = 1 << 20
_LONGEST_TAG_BYTES = 8 << 20
_ROOTS = ("testsuites", "testsuite")
_STATES = {
    **dict.fromkeys(("", "run", "completed", "pass", "passed", "success", "successful", "ok"), Status.PASS),
    **dict.fromkeys(("notrun", "skip", "skipped", "disabled", "suppressed", "ignored", "filtered"), Status.SKIPPED),
    **dict.fromkeys(("fail", "failed", "failure", "error", "errored", "broken"), Status.FAIL),
    **dict.fromkeys(("timeout", "timedout"), Status.TIMEOUT),
    **dict.fromkeys(("crash", "crashed", "aborted", "segfault"), Status.CRASH),
}
_RUNNERS = {"AllTests": "GoogleTest", "pytest": "pytest"}
# What make, Bazel, Catch2, nextest and Cargo exit with when a test fails.
_RUNNER_STATUSES = (2, 3, 42, 100, 101)
# Test programs copy their output into these files, control characters and all, which XML forbids.
_CONTROLS = bytes.maketrans(bytes(set(range(1, 32)) - {9, 10, 13}), b" " * 28)


class NotJunit(Exception):
    """The file is XML of another kind."""


@dataclass
class _Case:
    name: str
    seconds: float | None
    status: Status
    message: str = ""
    reason: str = ""
    """For where no element gives a message."""


@dataclass
class _Counts:
    tests: int = 0
    failed: int = 0
    skipped: int = 0


@dataclass(frozen=True)
class _Suite:
    name: str
    claimed: _Counts
    seen_before: _Counts


class JunitReader:
    """Reads the files of one launch, which share a limit."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.runner = ""
        """What wrote the last file, where its suites' names tell."""
        self._elements = 0
        self._open: list[str] = []
        self._suites: list[_Suite] = []
        self._seen = _Counts()
        self._case_failures = 0
        self._last_failed = ""
        self._case: _Case | None = None
        self._summary = ""
        self._text: str | None = None

    def read(self, file: BinaryIO) -> None:
        """Add the tests of one file. Raises `NotJunit` or `ValueError`. The tests before a fault are kept."""
        self._open, self._suites, self._case, self._text = [], [], None, None
        self.runner = self._last_failed = ""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._add_text
        parser.StartDoctypeDeclHandler = _refuse_definitions
        block = file.read(_BLOCK_BYTES).lstrip(b" \t\r\n")
        is_wide, fed = b"\0" in block[:4], 0
        try:
            while block:
                parser.Parse(block if is_wide else block.translate(_CONTROLS), False)
                fed += len(block)
                if fed - parser.CurrentByteIndex > _LONGEST_TAG_BYTES:
                    raise ValueError(f"one tag is longer than {size_text(_LONGEST_TAG_BYTES)}")
                block = file.read(_BLOCK_BYTES)
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"it is not well-formed XML ({error})") from error
        if not self.runner:
            self._evidence.other_runner_statuses.update(_RUNNER_STATUSES)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if not self._open and tag not in _ROOTS:
            raise NotJunit
        self._open.append(tag)
        self._elements += 1
        if self._elements > MAX_ELEMENTS or len(self._open) > _DEEPEST:
            raise ValueError(f"the limit is {MAX_ELEMENTS:,} elements, nested {_DEEPEST} deep")
        if tag in _ROOTS:
            self._evidence.expects_tests = True
            self._suites.append(_Suite(attributes.get("name", ""), _claimed(attributes), replace(self._seen)))
            self.runner = _RUNNERS.get(attributes.get("name", ""), self.runner)
        elif tag == "testcase":
            self._case, self._case_failures = _case_of(attributes, self._suites[-1].name), 0
        elif tag in ("failure", "error", "skipped"):
            self._summary, self._text = attributes.get("message", "").strip(), ""

    def _add_text(self, text: str) -> None:
        if self._text is not None and len(self._text) < LONGEST_MESSAGE:
            self._text += text[: 2 * LONGEST_MESSAGE]

    def _end(self, _tag: str) -> None:
        tag = self._open.pop()
        if tag in ("failure", "error", "skipped"):
            self._end_outcome(Status.SKIPPED if tag == "skipped" else Status.FAIL)
        elif tag == "testcase" and (case := self._case):
            self._seen.tests += 1
            self._seen.failed += max(self._case_failures, case.status.is_red)
            self._seen.skipped += case.status is Status.SKIPPED
            # pytest gives the test a second result, and a session's tear-down falls to whichever test came last.
            if case.message.startswith("failed on teardown") and case.name == self._last_failed:
                self._evidence.side_fault(f"a tear-down failed after {case.name}: {case.message.splitlines()[0]}")
            self._last_failed = case.name if case.status.is_red else ""
            self._evidence.add_test(case.name, case.status, case.message or case.reason, case.seconds)
            self._case = None
        elif tag in _ROOTS:
            self._check_counts(self._suites.pop())

    def _check_counts(self, suite: _Suite) -> None:
        """Hold a suite's own counts against what it lists. A gap then counts as seen, so that it is reported once."""
        seen, before, claimed, name = self._seen, suite.seen_before, suite.claimed, suite.name or "suite"
        listed, named = seen.tests - before.tests, seen.failed - before.failed
        if claimed.failed > named:
            seen.failed += claimed.failed - named
            message = f"it counts {claimed.failed} failed, and names {named or 'none'}"
            self._evidence.add_test(name, Status.FAIL, message)
        if claimed.tests <= listed:
            return
        unlisted_skips = max(0, claimed.skipped - (seen.skipped - before.skipped))
        seen.tests += claimed.tests - listed
        seen.skipped += unlisted_skips
        gap = f"the JUnit report of '{name}' counts {claimed.tests:,} tests, and lists {listed:,}"
        if suite.name == "pytest" and listed:
            self._evidence.warn(f"{gap}. pytest counts subtests without listing them")
        elif claimed.tests - listed > unlisted_skips + max(0, claimed.failed - named):
            self._evidence.leave_undecided(f"{gap}. Was it cut short?")

    def _end_outcome(self, status: Status) -> None:
        text, self._text = (self._text or "").strip(), None
        message = text if text.startswith(self._summary) else f"{self._summary}\n{text}"
        self._case_failures += status.is_red
        if self._case is None and status.is_red:
            self._seen.failed += 1
            self._evidence.add_test(self._suites[-1].name or "suite", status, message)
        elif self._case and not (self._case.status.is_red and (self._case.message or not status.is_red)):
            self._case.status, self._case.message = status, message


def _case_of(attributes: dict[str, str], suite: str) -> _Case:
    group, name = attributes.get("classname", suite), attributes.get("name", "")
    full_name = ".".join(dict.fromkeys(part for part in (group, name) if part)) or suite or "test"
    case = _Case(full_name, _number(attributes.get("time")), Status.PASS)
    for word in (attributes.get("status", ""), attributes.get("result", "")):
        status = _STATES.get(re.sub(r"[-_ ]", "", word.lower()), Status.INCONCLUSIVE)
        if case.status is Status.PASS or (status is not Status.PASS and status.overrules(case.status)):
            case.status = status
            if status is Status.INCONCLUSIVE:
                case.message = f"its status is '{word}', which dlm does not know"
            elif status in (Status.TIMEOUT, Status.CRASH):
                case.reason = f"its status is '{word}'"
    return case


def _claimed(attributes: dict[str, str]) -> _Counts:
    def total(*keys: str) -> int:
        return sum(int(_number(attributes.get(key)) or 0) for key in keys)

    # Catch2, whose host is always "tbd", and doctest count assertions as tests.
    counts_assertions = attributes.get("hostname") == "tbd" or "doctest_version" in attributes
    if counts_assertions:
        return _Counts(failed=min(1, total("failures", "errors")))
    return _Counts(total("tests"), total("failures", "errors"), total("skipped", "disabled"))


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"[0-9]{1,15}(\.[0-9]*)?([eE]-[0-9]+)?", text) else None


def _refuse_definitions(_name: str, _system: str | None, _public: str | None, has_definitions: int) -> None:
    if has_definitions:
        raise ValueError("it defines entities or defaults in a DOCTYPE, which dlm does not expand")
