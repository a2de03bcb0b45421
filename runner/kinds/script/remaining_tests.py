"""After a crash or a hang in a GoogleTest program, decide whether and how to run the tests that remain."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from runner.kinds.script.evidence.gtest import GtestReader
from runner.specs.script import ScriptSpec
from runner.support.bundled import bundled
from runner.support.processes import Ending

FILTER_FLAG = "--gtest_filter="
# Linux refuses to start a program when one of its variables is longer than 128 KiB.
LONGEST_FILTER = 120_000
MAX_HANGS = 3
MAX_RESTARTS = 100

# A test that has run for less of the timeout is no hang: the job is too slow as a whole.
_HANG_SHARE = 0.25
_SHORTEST_PART_S = 1.0


def is_bundled(spec: ScriptSpec) -> bool:
    return Path(spec.path).resolve().parent == bundled("scripts", "programs").resolve()


def runs_only_gtest(spec: ScriptSpec) -> bool:
    """Whether each test comes once. Another script may run a program twice, with other settings."""
    script = Path(spec.path)
    if is_bundled(spec):
        return script.name in ("gtest.sh", "onnxruntime_tests.sh")
    try:
        with script.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def filter_without(chosen: str, excluded: Sequence[str]) -> str:
    """Keep excluded tests from running at all, since they may crash or hang."""
    patterns = ":".join(pattern for pattern in excluded if ":" not in pattern)
    return f"{chosen}{':' if '-' in chosen.removeprefix(FILTER_FLAG) else '-'}{patterns}"


class RemainingTests:
    """The parts of one launch share its timeout, and each hang renews that."""

    def __init__(self, spec: ScriptSpec, excluded: Sequence[str], timeout_s: float) -> None:
        self.restarts = 0
        self.time_left_s = timeout_s
        """0 is no limit."""
        self.obstacle = ""
        """Why no part follows one that was cut short."""
        self._spec = spec
        self._excluded = excluded
        self._timeout_s = timeout_s
        self._hangs = 0
        self._cut_short: dict[str, None] = {}
        self._finished: dict[str, None] = {}

    def goes_on(self, gtest: GtestReader, ending: Ending, given_filters: Sequence[str]) -> bool:
        """Take in a part that has ended, and say whether another is to follow."""
        if not gtest.cut_short:
            return False
        is_plain = runs_only_gtest(self._spec)
        if is_plain and not (gtest.tests_left or ending.timed_out):
            return False
        if self._cut_short.keys() >= set(gtest.cut_short) or not (is_plain or gtest.follows(given_filters)):
            self.obstacle = "the script sets its own filter. Set GTEST_FILTER in the entry's `env` instead"
        elif gtest.is_sharded:
            self.obstacle = "under another filter, shards would get other tests"
        elif self.restarts == MAX_RESTARTS:
            self.obstacle = f"it stops after {MAX_RESTARTS} crashes"
        elif not self._has_time(gtest, ending):
            self.obstacle = "the job's time is up"
        if self.obstacle:
            return False
        self._cut_short.update(dict.fromkeys(gtest.cut_short))
        if is_plain:
            self._finished.update(dict.fromkeys(gtest.finished))
        self.restarts += 1
        return True

    @property
    def left_out(self) -> tuple[str, ...]:
        """The patterns for the next part. The finished tests that do not fit run again, which costs only time."""
        patterns = [*self._excluded, *self._cut_short]
        room = LONGEST_FILTER - sum(len(os.fsencode(text)) + 1 for text in (*patterns, *self._spec.args))
        for name in self._finished:
            room -= len(os.fsencode(name)) + 1
            if room < 0:
                break
            patterns.append(name)
        return tuple(patterns)

    def _has_time(self, gtest: GtestReader, ending: Ending) -> bool:
        if not self._timeout_s:
            return True
        if not ending.timed_out:
            self.time_left_s -= ending.seconds
            return self.time_left_s >= min(_SHORTEST_PART_S, self._timeout_s / 2)
        self._hangs += 1
        self.time_left_s = self._timeout_s
        return self._hangs <= MAX_HANGS and gtest.last_test_s >= _HANG_SHARE * self._timeout_s
