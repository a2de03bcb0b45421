"""All that one launch of a script reported, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from runner.kinds.script.evidence.lines import kept_text
from runner.kinds.script.evidence.metric_names import direction_of, unit_of
from runner.records import CaseResult, Metric, Status
from runner.specs.base import Better
from runner.specs.script import MetricSpec
from runner.support.metric_units import converted
from runner.support.name_patterns import NamePatterns

MAX_TESTS = 100_000
MAX_METRICS = 1_000
LONGEST_NAME = 300
LONGEST_MESSAGE = 2_000

_ROOM_FOR_LATE_FAILURES = 1_000
_ALL_MESSAGES_CHARS = 8 << 20
_SHORT_MESSAGE = 100
_MAX_REMARKS = 10
# CTest's is 8.
_USUAL_RUNNER_STATUSES = (1, 8)


class Evidence:
    """The tests, metrics and faults of one launch. The readers of output and of result files all write here."""

    def __init__(self, metric_specs: Mapping[str, MetricSpec] | None = None, excluded: Sequence[str] = ()) -> None:
        self.metrics: dict[str, Metric] = {}
        self.tests: dict[str, CaseResult] = {}
        self.software: dict[str, str] = {}
        self.failures: list[str] = []
        """What went wrong outside any test."""
        self.alarms: list[str] = []
        """Failures that an exit status other than 0 tells of as well. Its reason then says more."""
        self.side_faults: list[str] = []
        """What counts only beside a failed test, so that a known failure does not cover it."""
        self.undecided: list[str] = []
        """Why there can be no pass, though nothing is known to have failed."""
        self.warnings: list[str] = []
        self.setup_error = ""
        """What the script says it lacked."""
        self.unreadable: list[str] = []
        """Reports that could have held a failure."""
        self.notes: list[str] = []
        self.doubts: list[str] = []
        """Notes that a reader must not miss."""
        self.expects_tests = False
        """A test program ran, so its having no tests is not a pass."""
        self.unlisted_passes = 0
        self.excluded_failures = 0
        self._excluded_failed: list[CaseResult] = []
        self.failed_names: set[str] = set()
        """Of excluded tests too."""
        self.failures_reported = 0
        """Counts each failed result, also of a test that has failed before."""
        self.shell_saw_crash = False
        self.tests_not_run = 0
        self.runner_statuses = set(_USUAL_RUNNER_STATUSES)
        """The exit statuses that may mean no more than that a test failed."""
        self.other_runner_statuses: set[int] = set()
        """Those of runners that may have written the reports. An xfail covers them, and an exclusion does not."""
        self._specs = metric_specs or {}
        self._excluded = NamePatterns(excluded, brackets=False) if excluded else None
        self._message_chars = 0

    def excludes(self, name: str) -> bool:
        return self._excluded is not None and bool(self._excluded.matching(name))

    def failed_tests(self) -> list[CaseResult]:
        """List those that failed and ended. The message of one that crashed holds whatever was printed afterwards."""
        return [test for test in (*self.tests.values(), *self._excluded_failed) if test.status is Status.FAIL]

    def count_of(self, status: Status) -> int:
        return sum(test.status is status for test in self.tests.values())

    def is_declared(self, metric: str) -> bool:
        return metric in self._specs

    def add_test(self, name: str, status: Status, message: str = "", seconds: float | None = None) -> None:
        """Add a test. Of several results under one name, such as a repeat or a line and its XML, the worst stays."""
        self.expects_tests = True
        self.failures_reported += status.is_red
        if status.is_red and len(self.failed_names) < MAX_TESTS:
            self.failed_names.add(name[:LONGEST_NAME])
        if self.excludes(name.strip()) and status not in (Status.CRASH, Status.TIMEOUT, Status.OOM):
            self.excluded_failures += status.is_red
            if status.is_red and len(self._excluded_failed) < _ROOM_FOR_LATE_FAILURES:
                self._excluded_failed.append(CaseResult(name[:LONGEST_NAME], status, message[:LONGEST_MESSAGE]))
            status, message = Status.SKIPPED, "excluded by the entry"
        name = kept_text(name, LONGEST_NAME)
        if earlier := self.tests.get(name):
            explains = status is earlier.status and message and not earlier.message
            if not status.overrules(earlier.status) and not explains:
                return
        elif len(self.tests) >= MAX_TESTS + (_ROOM_FOR_LATE_FAILURES if not status.is_green else 0):
            self.note(f"only the first {MAX_TESTS:,} tests are listed, and the failures after them")
            self.unlisted_passes += status is Status.PASS
            if status.is_red:
                self.fail("more tests failed than can be listed")
            return
        if message:
            has_room = self._message_chars < _ALL_MESSAGES_CHARS
            message = kept_text(message, LONGEST_MESSAGE if has_room else _SHORT_MESSAGE)
            self._message_chars += len(message)
        is_duration = seconds is not None and 0 <= seconds < math.inf
        self.tests[name] = CaseResult(name, status, message, seconds if is_duration else None)

    def add_metric(
        self, name: str, value: float, unit: str | None = None, better: Better | None = None, *, point_of: str = ""
    ) -> None:
        """Add or replace a metric. Its unit and direction are the suite's, else the script's, else the name's.

        `point_of` is the plain name of a metric that is one row of a results file, which has a limit of its own.
        """
        name = kept_text(name, LONGEST_NAME)
        plain = point_of or name
        spec = self._specs.get(name) or self._specs.get(plain, MetricSpec())
        # A limit on `step_ms` is in milliseconds, whatever the line says.
        if (
            unit
            and spec.has_limit
            and spec.unit is None
            and converted(value, unit, unit_of(plain)) not in (None, value)
        ):
            spec = replace(spec, unit=unit_of(plain))
        if not math.isfinite(value):
            self.fail(f"the script reported {value} for {name}")
        elif len(self.metrics) >= MAX_METRICS and not (point_of or name in self.metrics or name in self._specs):
            self.doubt(f"only the first {MAX_METRICS:,} metrics are kept")
        elif spec.unit is None:
            unit = kept_text(unit or unit_of(plain), _SHORT_MESSAGE)
            self.metrics[name] = Metric(value, unit, spec.better or better or direction_of(plain, unit))
        elif (in_unit := _in_unit(value, unit, plain, spec.unit)) is not None:
            self.metrics[name] = Metric(in_unit, spec.unit, spec.better or better or direction_of(plain, spec.unit))
        else:
            self.metrics.pop(name, None)
            reported = f"the script reports {name} in {unit or unit_of(plain)}"
            self.cannot_read(f"{reported}, which cannot be converted to the entry's {spec.unit}. Change one of them.")

    def fail(self, reason: str) -> None:
        _remark(self.failures, reason)

    def alarm(self, reason: str) -> None:
        _remark(self.alarms, reason)

    def side_fault(self, reason: str) -> None:
        _remark(self.side_faults, reason)

    def leave_undecided(self, reason: str) -> None:
        _remark(self.undecided, reason)

    def warn(self, doubt: str) -> None:
        _remark(self.warnings, doubt)

    def cannot_read(self, reason: str) -> None:
        _remark(self.unreadable, reason)

    def doubt(self, fact: str) -> None:
        _remark(self.doubts, fact)

    def note(self, fact: str) -> None:
        _remark(self.notes, fact)


def _remark(remarks: list[str], text: str) -> None:
    if len(remarks) >= _MAX_REMARKS or text in remarks:
        return
    kept = kept_text(text, 500)
    if kept not in remarks:
        remarks.append(kept)


def _in_unit(value: float, reported: str | None, name: str, wanted: str) -> float | None:
    """Convert a value to the entry's unit. A unit that is only guessed from a name never refuses it."""
    unit = reported or unit_of(name)
    if not (unit and wanted):
        return value
    result = converted(value, unit, wanted)
    return value if result is None and not reported else result
