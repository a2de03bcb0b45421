"""Signs that a program died, which a pipe or a later command may keep out of the script's exit status."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import find_marker, marked_lines, without_colours
from runner.records import CaseResult, Status

_TRACEBACK = b"Traceback (most recent call last):"
_MARKERS = (b"Sanitizer: ", b"Segmentation fault", b"(core dumped)")
_SANITIZER = re.compile(r"(?:ERROR|WARNING|SUMMARY): (\w+Sanitizer): (.*)")
_FRAME = re.compile(r'File "(.*)", line \d+, in (\S+)')
_CHAINS = ("During handling of the above exception", "The above exception was the direct cause")
_BYTES_BEFORE = 300
_BYTES_AFTER = 64 * 1024
_MAX_KEPT = 10
# An exception's message may have several lines. PyTorch adds four of advice to each error of a GPU.
_LONGEST_MESSAGE_LINES = 6


@dataclass
class _Excerpt:
    before: bytes
    text: bytes
    """From the traceback's first line on."""


@dataclass(frozen=True)
class _Traceback:
    exception: str
    functions: tuple[str, ...]
    is_uncaught: bool
    """Whether it starts at a program's top level. One that a function caught and printed starts at that function."""
    is_last_output: bool


class FatalErrorReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._excerpts: deque[_Excerpt] = deque(maxlen=_MAX_KEPT)
        self._recent = b""
        self._crash = ""

    def feed(self, lines: bytes) -> None:
        for line in marked_lines(lines, _MARKERS):
            if not (report := _SANITIZER.search(line)):
                self._crash = self._crash or ("" if "Sanitizer: " in line else line)
            elif report[1] == "UndefinedBehaviorSanitizer":  # by default it reports and goes on
                self._evidence.warn(f"{report[1]} reported: {report[2]}")
            elif not any(report[1] in alarm for alarm in self._evidence.alarms):
                self._evidence.alarm(f"{report[1]} reported: {report[2]}")
        for excerpt in self._excerpts:
            if len(excerpt.text) < _BYTES_AFTER:
                excerpt.text += lines[: _BYTES_AFTER - len(excerpt.text)]
        if find_marker(lines, _TRACEBACK) >= 0:
            self._keep_tracebacks(self._recent + lines, len(self._recent))
        self._recent = (self._recent + lines[-_BYTES_BEFORE:])[-_BYTES_BEFORE:]

    def settle(self, *, succeeded: bool) -> None:
        """Weigh them against the tests, since a failing test prints such things too."""
        evidence = self._evidence
        failed = [test for test in evidence.tests.values() if test.status.is_red]
        crashed = any(test.status is not Status.FAIL for test in failed)
        if self._crash and not crashed and not any(self._crash in test.message for test in failed):
            evidence.side_fault(f"a program crashed: {self._crash}")
            if succeeded:
                evidence.warn(f"the output tells of a crash: {self._crash}")
        for traceback in filter(None, map(_parsed, self._excerpts)):
            if any(_belongs_to(traceback, test) for test in (*failed, *evidence.excluded_tests)):
                continue
            if traceback.is_uncaught and traceback.is_last_output and succeeded:
                evidence.leave_undecided(
                    f"it exited with status 0, but its output ends with a traceback: {traceback.exception}. "
                    "A pipe hides a program's exit status; `set -o pipefail` keeps it"
                )
            elif succeeded:
                evidence.warn(f"the output holds a traceback: {traceback.exception}")
            # subprocess's `check` only passes on the status of a test program.
            if traceback.is_uncaught and not traceback.exception.endswith("returned non-zero exit status 1."):
                evidence.side_fault(f"a traceback: {traceback.exception}")

    def _keep_tracebacks(self, lines: bytes, earliest: int) -> None:
        starts: list[int] = []
        end = len(lines)
        while len(starts) < _MAX_KEPT and (end := lines.rfind(_TRACEBACK, earliest, end)) >= 0:
            starts.append(max(lines.rfind(b"\n", 0, end) + 1, end - _BYTES_BEFORE))
        for start in reversed(starts):
            self._excerpts.append(_Excerpt(lines[max(0, start - _BYTES_BEFORE) : start], lines[start:][:_BYTES_AFTER]))


def _parsed(excerpt: _Excerpt) -> _Traceback | None:
    first, *lines = without_colours(excerpt.text).decode(errors="replace").splitlines()
    # A filter or a launcher may put a time or a rank before each line.
    margin = first.find(_TRACEBACK.decode())
    if margin < 0 or not lines or 'File "' not in lines[0]:
        return None
    if not lines[0][margin:].lstrip().startswith('File "'):
        margin = 0
    lines = [line[margin:] for line in lines]
    length = next((position for position, line in enumerate(lines) if line[:1].strip()), len(lines))
    frames = _FRAME.findall("\n".join(lines[:length]))
    exception, *after = [line for line in lines[length:] if line.strip()] or [""]
    if after and after[0].startswith(_CHAINS):
        return None
    functions = tuple(function for _, function in frames)
    # Python reports an error in a destructor or an exit handler so, and goes on.
    is_ignored = b"Exception ignored" in excerpt.before.rstrip().rpartition(b"\n")[2]
    # A script that does not compile has no frames of this form, and `python -m` begins in runpy.
    is_uncaught = not is_ignored and functions[:1] in ((), ("<module>",), ("_run_module_as_main",))
    is_last = len(excerpt.text) < _BYTES_AFTER and len(after) < _LONGEST_MESSAGE_LINES
    is_last = is_last and not any("performance:" in line for line in after)
    return _Traceback(exception.strip(), functions, is_uncaught, is_last)


def _belongs_to(traceback: _Traceback, test: CaseResult) -> bool:
    kind, _, message = traceback.exception.partition(": ")
    if message and (traceback.exception in test.message or message == test.message):
        return True
    function = re.split(r"[.:]", test.name.partition("[")[0])[-1]
    return function in traceback.functions or (not message and bool(kind) and kind in test.message)
