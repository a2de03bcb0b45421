"""JUnit XML, with GoogleTest's and CTest's dialects. It is read as a stream, and no entity is ever expanded."""

from __future__ import annotations

import re
from dataclasses import dataclass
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
_NOT_RUN = ("notrun", "skipped", "disabled", "suppressed")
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


class JunitReader:
    """Reads the files of one launch, which share a limit."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._elements = 0
        self._open: list[str] = []
        self._suites: list[tuple[str, int, int]] = []
        """For each open suite: its name, the failures that it claims, and those seen before it."""
        self._failures = 0
        self._case: _Case | None = None
        self._summary = ""
        self._text: str | None = None

    def read(self, file: BinaryIO) -> None:
        """Add the tests of one file. Raises `NotJunit` or `ValueError`. The tests before a fault are kept."""
        self._open, self._suites, self._case, self._text = [], [], None, None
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
            claimed = sum(int(_number(attributes.get(key)) or 0) for key in ("failures", "errors"))
            self._suites.append((attributes.get("name", ""), claimed, self._failures))
        elif tag == "testcase":
            self._case = _case_of(attributes, self._suites[-1][0])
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
            self._failures += case.status.is_red
            self._evidence.add_test(case.name, case.status, case.message, case.seconds)
            self._case = None
        elif tag in _ROOTS:
            name, claimed, earlier = self._suites.pop()
            if claimed and self._failures == earlier:
                self._failures += 1
                self._evidence.add_test(name or "suite", Status.FAIL, f"it counts {claimed} failed, and names none")

    def _end_outcome(self, status: Status) -> None:
        text, self._text = (self._text or "").strip(), None
        message = text if text.startswith(self._summary) else f"{self._summary}\n{text}"
        if self._case is None and status.is_red:
            self._failures += 1
            self._evidence.add_test(self._suites[-1][0] or "suite", status, message)
        elif self._case and not (self._case.status.is_red and (self._case.message or not status.is_red)):
            self._case.status, self._case.message = status, message


def _case_of(attributes: dict[str, str], suite: str) -> _Case:
    group, name = attributes.get("classname", suite), attributes.get("name", "")
    states = {attributes.get(key, "").lower() for key in ("status", "result")}
    status = Status.FAIL if states & {"fail", "failed", "failure", "error"} else Status.PASS
    if status is Status.PASS and states.intersection(_NOT_RUN):
        status = Status.SKIPPED
    full_name = ".".join(dict.fromkeys(part for part in (group, name) if part)) or suite or "test"
    return _Case(full_name, _number(attributes.get("time")), status)


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"[0-9]{1,15}(\.[0-9]*)?([eE]-[0-9]+)?", text) else None


def _refuse_definitions(_name: str, _system: str | None, _public: str | None, has_definitions: int) -> None:
    if has_definitions:
        raise ValueError("it defines entities or defaults in a DOCTYPE, which dlm does not expand")
