"""GoogleTest's console output. Unlike its XML, which is written at the very end, it survives a crash."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence

from runner.kinds.script.evidence.collected import LONGEST_MESSAGE, MAX_TESTS, Evidence
from runner.kinds.script.evidence.lines import find_marker, marked_lines, marked_spans, without_colours
from runner.records import Status
from runner.support.units import count_text

_TAGS = (b" RUN      ", b"       OK ", b"  FAILED  ", b"  SKIPPED ", b"  PASSED  ", b"==========", b"----------")
_MARKERS = tuple(b"[%s]" % tag for tag in _TAGS)
_LINE = re.compile(rb"\[(%s)\] (.*)" % b"|".join(_TAGS))
_NOTES = (b"Note: Google Test filter = ", b"Note: This is test shard ")
_SUITE_START = re.compile(r"\d{1,15} tests? from ([^\s,]+)(?:, where .*)?")
_RESULT = re.compile(r"([^\s,]+)(?:, where .*?)?(?: \((\d{1,15}) ms\))?")
_STATUSES = {"OK": Status.PASS, "FAILED": Status.FAIL, "SKIPPED": Status.SKIPPED}
_COUNT = re.compile(r"(Running )?(\d{1,15}) tests?\b")
_MAX_RUNNING = 1000
_CONTEXT_BYTES = 600


class _Transcript:
    """The little that is kept of what one test prints: its first failure, what led up to it, and its end."""

    def __init__(self) -> None:
        self._tail = b""
        self._before = b""
        self._failure: bytes | None = None

    def add(self, output: bytes) -> None:
        if self._failure is not None:
            self._failure += output[: max(0, LONGEST_MESSAGE - len(self._failure))]
        elif (offset := find_marker(output, b": Failure")) >= 0:
            start = max(output.rfind(b"\n", 0, offset) + 1, offset - _CONTEXT_BYTES)
            self._failure = output[start : start + LONGEST_MESSAGE]
            self._before = self._tail + output[max(0, start - LONGEST_MESSAGE) : start]
        self._tail = (self._tail + output[-LONGEST_MESSAGE:])[-LONGEST_MESSAGE:]

    @property
    def ending(self) -> str:
        return _last_lines(self._tail, LONGEST_MESSAGE - 200)

    @property
    def has_failure(self) -> bool:
        return self._failure is not None

    @property
    def failure(self) -> str:
        if self._failure is None:
            return self.ending
        text = self._failure[: LONGEST_MESSAGE - _CONTEXT_BYTES - 50].decode(errors="replace").strip()
        before = _last_lines(self._before, _CONTEXT_BYTES)
        return f"{text}\n\nPrinted before that:\n{before}" if before else text

    @property
    def skip_reason(self) -> str:
        return self.ending.rpartition(": Skipped")[2].strip()


class GtestReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._running: dict[str, _Transcript] = {}
        """More than one where programs run side by side, or where a script went on after one had crashed."""
        self._shadowed: list[tuple[str, _Transcript]] = []
        """Tests that were running when another program started one of the same name."""
        self._current = _Transcript()
        self._open_programs = 0
        self._in_global_set_up = False
        self._lacks_summary = False
        self._announced = 0
        self._started = 0
        self._listed_passes = 0
        self._suite = ""
        self._programs = 0
        self._filters: list[str] = []
        self._test_began = 0.0
        self._skipped_since_failure: int | None = None
        """How many tests have been skipped without a reason since the last failure, while no other has run."""
        self.finished: list[str] = []
        self.cut_short: list[str] = []
        """Patterns for the tests, or the suite, in which a program ended."""
        self.is_sharded = False
        self.last_test_s = 0.0
        """How long the test that was cut short had run."""

    @property
    def is_brief(self) -> bool:
        return not self._programs

    @property
    def tests_left(self) -> int:
        return max(0, self._announced - self._started) if self._open_programs else 0

    def follows(self, filters: Sequence[str]) -> bool:
        """Whether any program ran with one of these filters, or with none."""
        own = [shown for shown in self._filters if not any(given.startswith(shown) for given in filters)]
        return len(own) < self._programs

    def feed(self, lines: bytes) -> None:
        for note in marked_lines(lines, _NOTES):
            self.is_sharded |= "This is test shard" in note
            if (shown := note.partition(" filter = ")[2]) and len(self._filters) < _MAX_RUNNING:
                self._filters.append(shown)
        position = 0
        for start, end in marked_spans(lines, _MARKERS):
            if start >= position and (line := _LINE.search(lines, start, end)):
                if line.start() > position:
                    self._current.add(lines[position : line.start()])
                self._read(line[1].decode().strip(), without_colours(line[2]).decode(errors="replace").strip())
                position = end + 1
        self._current.add(lines[position:])

    def finish(self, fate: Status, how: str) -> str | None:
        """Give the test that was running the job's own fate, and return its name."""
        self._running = dict(self._shadowed) | self._running
        last = next(reversed(self._running), None)
        for name, transcript in self._running.items():
            status, event = (fate, how) if name == last else (Status.CRASH, "ended")
            message = f"the program {event} during this test\n{transcript.ending}"
            self._evidence.add_test(name, status, message)
        self.cut_short += self._running
        self.last_test_s = time.monotonic() - self._test_began
        if self._open_programs and last is None:
            where = f"in the set-up or tear-down of {self._suite}" if self._suite else "before its summary"
            self._evidence.fail(f"the GoogleTest program {how} outside any test, {where}")
            if self._suite:
                self.cut_short.append(f"{self._suite}.*")
        elif self._lacks_summary:
            self._evidence.side_fault("the GoogleTest program ended before its summary")
        if self._announced:
            self._evidence.tests_not_run = self.tests_left
        return last

    def _read(self, tag: str, text: str) -> None:
        if tag[0] in "-=":
            self._read_heading(text)
        if tag[0] == "-":
            return
        if count := _COUNT.match(text):
            self._read_count(tag, int(count[2]), is_start=bool(count[1]))
        elif tag == "RUN":
            self._start(text)
        elif tag in _STATUSES and (result := _RESULT.fullmatch(text)):
            self._end(result[1], _STATUSES[tag], int(result[2]) / 1000 if result[2] else None)
        elif tag == "FAILED":  # "Suite: SetUpTestSuite or TearDownTestSuite"
            self._evidence.add_test(text, Status.FAIL)

    def _read_heading(self, text: str) -> None:
        """GoogleTest's summary names a failure in a suite's set-up or tear-down, but none in a global one."""
        if not self._running:
            if self._current.has_failure and not self._suite and not text.startswith("Running"):
                failure = " ".join(self._current.failure.partition("\n\n")[0].split())
                self._evidence.side_fault(f"a global set-up or tear-down failed: {failure}")
            # In GoogleTest 1.12 the tests then count as passed, in the summary and in the XML.
            if self._in_global_set_up and ": Skipped" in self._current.ending:
                reason = self._current.skip_reason.partition("\n")[0]
                self._evidence.leave_undecided(f"a global set-up skipped all tests: {reason}")
            self._current = _Transcript()
            self._test_began = time.monotonic()
        self._in_global_set_up = text.startswith("Global test environment set-up")
        start = _SUITE_START.fullmatch(text)
        self._suite = start[1] if start else ""

    def _read_count(self, tag: str, count: int, *, is_start: bool) -> None:
        self._evidence.expects_tests = True
        if is_start:
            self._programs += 1
            self._open_programs += 1
            self._announced += count
            self._current = _Transcript()
        elif tag == "PASSED":  # under --gtest_brief, this is all that shows of them
            self._evidence.unlisted_passes += max(0, count - self._listed_passes)
            self._listed_passes = max(0, self._listed_passes - count)
        elif tag == "FAILED" and count == 0:
            self._evidence.fail("the GoogleTest program failed outside any test, in a set-up or tear-down")
        elif tag.startswith("="):
            self._lacks_summary = False
            self._open_programs = max(0, self._open_programs - 1)
            # --gtest_fail_fast shows in nothing else.
            if skipped := self._skipped_since_failure:
                self._evidence.side_fault(f"{count_text(skipped, 'test')} after a failure did not get to run")
            self._skipped_since_failure = None

    def _start(self, name: str) -> None:
        if name in self._running and len(self._shadowed) < _MAX_RUNNING:
            self._shadowed.append((name, self._running.pop(name)))
        elif name in self._running or len(self._running) >= _MAX_RUNNING:
            lost = name if name in self._running else next(iter(self._running))
            message = f"the program ended during this test\n{self._running.pop(lost).ending}"
            self._evidence.add_test(lost, Status.CRASH, message)
        self._test_began = time.monotonic()
        self._started += 1
        self._current = self._running[name] = _Transcript()

    def _end(self, name: str, status: Status, seconds: float | None) -> None:
        shadowed = [one for one in self._shadowed if one[0] == name]
        if shadowed and seconds is not None and name not in self._running:
            self._shadowed.remove(shadowed[-1])
            self._running[name] = shadowed[-1][1]
        was_running = name in self._running
        transcript = self._running.pop(name, self._current)
        self._listed_passes += status is Status.PASS
        message = ""
        if status.is_red:
            message = transcript.failure
        elif status is not Status.PASS:
            message = transcript.skip_reason
        self._evidence.add_test(name, status, message, seconds)
        self._current = _Transcript()
        if not was_running:  # a line of the summary, or one under --gtest_brief
            self._lacks_summary |= seconds is not None and transcript.has_failure
            return
        if len(self.finished) < MAX_TESTS:
            self.finished.append(name)
        if status.is_red:
            self._skipped_since_failure = 0
        elif status is Status.SKIPPED and not message and self._skipped_since_failure is not None:
            self._skipped_since_failure += 1
        else:
            self._skipped_since_failure = None


def _last_lines(output: bytes, most_bytes: int) -> str:
    if len(output) > most_bytes:
        output = output[-most_bytes:]
        output = output.partition(b"\n")[2] or output
    return output.decode(errors="replace").strip()
