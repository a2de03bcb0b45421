"""Give a failure the message that MIGraphX wrote only to the log."""

from __future__ import annotations

from dataclasses import replace

from runner.worker.failures import EngineFailure, kind_of
from runner.worker.migraphx_errors import MigraphxError, errors_in
from runner.worker.protocol import Failure, Response


def has_cause_in_log(response: Response) -> bool:
    return any(failure and failure.is_in_log for failure in _failures(response))


def with_causes_from(log: str, response: Response) -> Response:
    """Replace the failures' messages with the log's errors, matching the two from the last one back."""
    errors, failures = errors_in(log), _failures(response)
    for index in reversed(range(len(failures))):
        failure = failures[index]
        if failure and failure.is_in_log and errors:
            failures[index] = _explained(failure, errors.pop())
    groups = tuple(replace(group, failure=failure) for group, failure in zip(response.groups, failures, strict=False))
    return replace(response, groups=groups, failure=failures[-1])


def _failures(response: Response) -> list[Failure | None]:
    """Return the failures in the order in which they happened."""
    return [*(group.failure for group in response.groups), response.failure]


def _explained(failure: Failure, error: MigraphxError) -> Failure:
    kind, phase = failure.kind, failure.phase
    # The provider parses, compiles and runs in one call, which only the function's name tells apart.
    if phase == "compile" and error.function.startswith("parse_"):
        phase = "parse"
    elif phase == "compile" and error.function.startswith("program_run"):
        kind, phase = "fail", "run"
    if kind != "error":
        kind = kind_of(error.message, kind)
    return EngineFailure(kind, error.message, context=failure.context).record(phase)
