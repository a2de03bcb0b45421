"""Python's tracebacks, whose failure a pipe or a later command may keep out of the script's exit status."""

from __future__ import annotations

import re
from dataclasses import dataclass

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import find_marker, without_colours
from runner.records import CaseResult, Status

_TRACEBACK = b"Traceback (most recent call last):"
_TRACEBACK_START = re.compile(re.escape(_TRACEBACK))
_FRAME = re.compile(r'File ".*", line \d+, in (\S+)')
_EXCEPTION = re.compile(r"\b[\w.]*(?:Error|Exception|ExceptionGroup): .*")
_CHAINS = ("During handling of the above exception", "The above exception was the direct cause")
_BYTES_BEFORE = 300
_BYTES_AFTER = 64 * 1024
_MAX_KEPT = 10
# PyTorch adds lines of advice to each error of a GPU, and a failed assertion may show both its sides.
_HAS_LONG_MESSAGE = re.compile(r"\b(?:HIP|CUDA)\b|^AssertionError|:\s*$")
_LONGEST_MESSAGE_LINES = 20
# Python goes on after an error in a destructor or an exit handler, and pytest shows what a failed test printed.
_NOT_THE_SCRIPTS = re.compile(rb"Exception ignored[^\n]*\n\Z|- Captured std")
_LOGGED = re.compile(rb"\b(?:ERROR|WARNING)\b[^\n]*\n\Z")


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


class TracebackReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._excerpts: list[_Excerpt] = []
        """The first and the last few."""
        self._recent = b""

    def feed(self, lines: bytes) -> None:
        for excerpt in self._excerpts:
            if len(excerpt.text) < _BYTES_AFTER:
                excerpt.text += lines[: _BYTES_AFTER - len(excerpt.text)]
        if find_marker(lines, _TRACEBACK) >= 0:
            self._keep_tracebacks(self._recent + lines, len(self._recent))
        self._recent = (self._recent + lines[-_BYTES_BEFORE:])[-_BYTES_BEFORE:]

    def settle(self, *, succeeded: bool) -> None:
        """Weigh them against the tests, since a failing test prints such things too."""
        evidence = self._evidence
        failed = evidence.failed_tests()
        for traceback in filter(None, map(_parsed, self._excerpts)):
            if any(_belongs_to(traceback, test) for test in failed):
                continue
            # subprocess's `check` only passes on how a test program ended.
            passes_on = traceback.exception.endswith(
                tuple(f"non-zero exit status {n}." for n in evidence.runner_statuses)
            )
            passes_on |= " died with <Signals." in traceback.exception and bool(evidence.count_of(Status.CRASH))
            if traceback.is_uncaught and not passes_on:
                evidence.side_fault(f"a traceback: {traceback.exception}")
            if traceback.is_uncaught and traceback.is_last_output and succeeded:
                evidence.leave_undecided(
                    f"it exited with status 0, but its output ends with a traceback: {traceback.exception}. "
                    "A pipe hides a program's exit status; `set -o pipefail` keeps it"
                )
            elif succeeded:
                evidence.warn(f"the output holds a traceback: {traceback.exception}")

    def _keep_tracebacks(self, lines: bytes, earliest: int) -> None:
        places = [found.start() for found in _TRACEBACK_START.finditer(lines, earliest)]
        del places[_MAX_KEPT:-_MAX_KEPT]
        for place in places:
            start = max(lines.rfind(b"\n", 0, place) + 1, place - _BYTES_BEFORE)
            before = lines[max(0, start - _BYTES_BEFORE) : start]
            self._excerpts.append(_Excerpt(before, lines[start : start + _BYTES_AFTER]))
        del self._excerpts[_MAX_KEPT:-_MAX_KEPT]


def _parsed(excerpt: _Excerpt) -> _Traceback | None:
    first, *lines = without_colours(excerpt.text).decode(errors="replace").splitlines()
    # A filter or a launcher may put a time or a rank before each line.
    margin = first.find(_TRACEBACK.decode())
    if margin < 0 or not any('File "' in line for line in lines[:_MAX_KEPT]):
        return None
    if not lines[0][margin:].lstrip().startswith('File "'):  # a group of exceptions, or the lines of several ranks
        named = (found[0] for line in lines if (found := _EXCEPTION.search(line)))
        return _Traceback(next(named, "see the log"), (), is_uncaught=False, is_last_output=False)
    lines = [line[margin:] for line in lines]
    length = next((position for position, line in enumerate(lines) if line[:1].strip()), len(lines))
    functions = tuple(_FRAME.findall("\n".join(lines[:length])))
    exception, *after = [line for line in lines[length:] if line.strip()] or ["see the log"]
    if after and after[0].startswith(_CHAINS):
        return None
    is_last = len(after) <= (_LONGEST_MESSAGE_LINES if _HAS_LONG_MESSAGE.search(exception) else 0)
    is_last = is_last and len(excerpt.text) < _BYTES_AFTER and not any("performance:" in line for line in after)
    # A script that does not compile has no frames of this form, and `python -m` begins in runpy.
    starts_at_top = functions[:1] in ((), ("<module>",), ("_run_module_as_main",))
    was_logged = not is_last and _LOGGED.search(excerpt.before)
    is_harmless = was_logged or exception.startswith("KeyboardInterrupt") or _NOT_THE_SCRIPTS.search(excerpt.before)
    return _Traceback(exception.strip(), functions, starts_at_top and not is_harmless, is_last)


def _belongs_to(traceback: _Traceback, test: CaseResult) -> bool:
    kind, _, message = traceback.exception.partition(": ")
    if message and (traceback.exception in test.message or message == test.message):
        return True
    function = re.split(r"[.:]", test.name.partition("[")[0])[-1]
    return function in traceback.functions or (not message and bool(kind) and kind in test.message)
