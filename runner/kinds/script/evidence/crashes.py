"""Signs that a program died, which a pipe or a later command may keep out of the script's exit status."""

from __future__ import annotations

import re
from collections import Counter

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import marked_lines

_MARKERS = (
    b"Sanitizer: ",
    b": runtime error: ",
    b": line ",
    b"Segmentation fault",
    b"Aborted",
    b"terminate called ",
    b"Memory access fault ",
    b"SyntaxError: ",
)
SHELL_TELLS_OF_CRASH = re.compile(
    r"(?:^|\d )(?:Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception)(?:$|  | \(core)"
)
# One crash may be told by several of these, so each is counted apart.
_WITNESSES = {
    "shell": SHELL_TELLS_OF_CRASH,
    "runtime": re.compile(r"terminate called (?:after|without) |Memory access fault by GPU|^SyntaxError: "),
    "sanitizer": re.compile(r"(?:ERROR|WARNING): (?!Leak|Undefined)\w+Sanitizer: .*"),
}
_LEAK = re.compile(r"ERROR: (LeakSanitizer: .*)")
_SUMMARY = re.compile(r"SUMMARY: (?!Undefined)(\w+Sanitizer: .*)")
# These may be meant: UndefinedBehaviorSanitizer goes on by default, and scripts kill their servers.
_DOUBTFUL = re.compile(
    r":\d+:\d+: runtime error: |: line \d+: +(?:\d+ Killed |\S+: (?:command not found|No such file))"
)


class CrashReader:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._counts: Counter[str] = Counter()
        self._last: dict[str, str] = {}
        self._doubt = ""

    @property
    def shell_saw_crash(self) -> bool:
        return "shell" in self._last

    def feed(self, lines: bytes) -> None:
        for line in marked_lines(lines, _MARKERS):
            for witness, pattern in _WITNESSES.items():
                if found := pattern.search(line):
                    self._counts[witness] += 1
                    self._last[witness] = found[0].partition(": ")[2] if witness == "sanitizer" else line
            if leak := _LEAK.search(line):
                self._last["leak"] = leak[1]
            elif summary := _SUMMARY.search(line):
                self._last["summary"] = summary[1]
            elif _DOUBTFUL.search(line):
                self._doubt = self._doubt or line

    def settle(self, *, succeeded: bool, crashed_tests: int) -> None:
        """Report the crashes that are not those of tests."""
        evidence = self._evidence
        messages = [test.message for test in evidence.failed_tests()]
        unexplained = {
            witness: self._last[witness]
            for witness, count in self._counts.items()
            if count > crashed_tests and not any(self._last[witness] in message for message in messages)
        }
        lone_summary = "" if "sanitizer" in self._last else self._last.get("summary")
        if report := unexplained.pop("sanitizer", None) or self._last.get("leak") or lone_summary:
            evidence.alarm(f"a report of {report}")
        if crash := unexplained.get("runtime") or unexplained.get("shell"):
            evidence.side_fault(f"a program crashed: {crash}")
        if doubt := (succeeded and crash) or self._doubt:
            evidence.warn(f"the output holds: {doubt}")
