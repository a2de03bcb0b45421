"""Group failed tests by their root error."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runner.records import CaseResult
from runner.results.log_causes import KnownCause, causes_by_test, known_cause, shape_of
from runner.results.root_errors import root_error

_MAX_SUITES_NAMED = 4
_LOCATION = re.compile(r"^(?:unknown file|\S+:\d+):?(?: Failure)?$|^Failed$")


@dataclass(frozen=True)
class FailureGroup:
    title: str
    """Where the failures are, and their cause if it is a known one: "MIOpen error in Einsum (60), PoolTest (45)"."""
    message: str
    tests: tuple[CaseResult, ...]
    operators: tuple[tuple[str, int], ...] = ()
    """Those that the messages name, each with its number of tests, the commonest first."""


@dataclass(frozen=True)
class _Failure:
    test: CaseResult
    key: str
    cause: KnownCause | None
    operator: str
    error: str


def group_failures(tests: Sequence[CaseResult], log_text: str = "") -> list[FailureGroup]:
    """Group failed tests, the largest group first. Messages that differ only in numbers or operators are one cause."""
    failed = [test for test in tests if test.status.is_red]
    if not failed:
        return []
    logged = causes_by_test(log_text)
    members: dict[str, list[_Failure]] = {}
    for test in failed:
        failure = _failure(test, logged.get(test.name))
        members.setdefault(failure.key, []).append(failure)
    in_log = known_cause(log_text)
    return sorted((_group(group, in_log) for group in members.values()), key=lambda group: -len(group.tests))


def counted_operators(operators: Iterable[str]) -> tuple[tuple[str, int], ...]:
    return tuple(Counter(filter(None, operators)).most_common())


def _failure(test: CaseResult, logged: KnownCause | None) -> _Failure:
    root = root_error(test.message)
    cause = known_cause(root.text) or known_cause(test.message) or logged
    if cause is None:
        essential, operator = _essential_text(root.key), root.operator
    else:
        of_line = root_error(cause.line)
        cause = KnownCause(cause.name, of_line.text, cause.remedy)
        essential, operator = of_line.key, root.operator or of_line.operator
    key = shape_of(essential.replace(test.name, "")) if essential else f"{test.status} in {_suite_of(test)}"
    return _Failure(test, key, cause, operator, root.text)


def _group(failures: list[_Failure], in_log: KnownCause | None) -> FailureGroup:
    tests, cause = tuple(failure.test for failure in failures), failures[0].cause
    operators = counted_operators(failure.operator for failure in failures)
    suites = Counter(map(_suite_of, tests))
    places = ", ".join(f"{suite} ({count})" for suite, count in suites.most_common(_MAX_SUITES_NAMED))
    if len(suites) > _MAX_SUITES_NAMED:
        places += f" and {len(suites) - _MAX_SUITES_NAMED} more"
    if len(tests) == 1:
        places = tests[0].name
    elif len(suites) == 1:
        places = next(iter(suites))
    if cause:
        return FailureGroup(f"{cause.name} in {places}", cause.line, tests, operators)
    message = failures[0].error or tests[0].message or (f"no message; the log has: {in_log.line}" if in_log else "")
    return FailureGroup(places, message, tests, operators)


def _suite_of(test: CaseResult) -> str:
    if " " in test.name or "." not in test.name:
        return test.name
    return test.name.partition("[")[0].rpartition(".")[0]


def _essential_text(message: str) -> str:
    """Return what a failure says, without where in the source it was noticed."""
    lines = (line.strip() for line in message.splitlines()[:20])
    return " ".join([line for line in lines if line and not _LOCATION.match(line)][:2])
