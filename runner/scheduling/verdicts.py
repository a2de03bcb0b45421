"""What holds for every kind of job: how it died, the suite's limits, and text that is safe to store."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.errors import SetupError, suggest
from runner.records import CaseResult, Status, Verdict
from runner.results.log_causes import known_cause, telling_lines
from runner.specs.job import Job
from runner.support import secrets
from runner.support.files import read_tail
from runner.support.processes import Ending
from runner.support.progress import printable
from runner.support.units import duration_text, size_text

_TELLING_LINES = 3
_NOT_FOUND = 127


def with_death(job: Job, verdict: Verdict, ending: Ending) -> Verdict:
    if not ending.died:
        return verdict
    if ending.timed_out and not ending.out_of_memory:
        status, how = Status.TIMEOUT, f"timed out after {duration_text(job.timeout_s)}"
    elif ending.out_of_memory:
        limit = job.container.memory_bytes
        status, how = Status.OOM, "ran out of memory" + (f" (the limit is {size_text(limit)})" if limit else "")
    else:
        status, how = Status.CRASH, str(ending).removeprefix("was ")
    phase = verdict.phase or "run"
    where = phase if " " in phase else f"the {phase} phase"
    detail = verdict.reason if verdict.status.is_red else ""
    return replace(verdict, status=status, phase=phase, reason=f"{how} in {where}" + (f": {detail}" if detail else ""))


def with_missing_wrapper(job: Job, verdict: Verdict, ending: Ending, log: Path) -> Verdict:
    """A profiler that is not installed says nothing of the job."""
    if not job.wrapper or ending.exit_code != _NOT_FOUND:
        return verdict
    if not re.search(rf"{re.escape(job.wrapper[0])}\W+(command not found|not found|No such file)", read_tail(log)):
        return verdict
    return Verdict(Status.ERROR, f"the release has no {job.wrapper[0]} to run the job under", "start")


def with_limits(job: Job, verdict: Verdict) -> Verdict:
    """Hold the metrics to the suite's absolute limits."""
    limits = {name: spec for name, spec in job.metrics.items() if spec.min is not None or spec.max is not None}
    if not limits or verdict.status not in (Status.PASS, Status.FAIL, Status.INCONCLUSIVE):
        return verdict
    if job.wrapper:
        return replace(verdict, notes=(*verdict.notes, "limits on metrics do not apply under a wrapper"))
    breaches = []
    for name, spec in limits.items():
        if metric := verdict.metrics.get(name):
            measured = f"{name} is {metric.value:g} {metric.unit}".rstrip()
            if spec.min is not None and metric.value < spec.min:
                breaches.append(
                    CaseResult(f"limit on {name}", Status.FAIL, f"{measured}, under the limit {spec.min:g}")
                )
            if spec.max is not None and metric.value > spec.max:
                breaches.append(CaseResult(f"limit on {name}", Status.FAIL, f"{measured}, over the limit {spec.max:g}"))
    if breaches:
        reasons = [verdict.reason] if verdict.status is Status.FAIL else []
        reason = "; ".join([*reasons, *(breach.message for breach in breaches)])
        # Among tests, a breach is one more, so that an xfail for the others does not cover it.
        tests = (*verdict.tests, *breaches) if verdict.tests else ()
        faults = (*(verdict.faults or reasons), *(breach.message for breach in breaches))
        return replace(verdict, status=Status.FAIL, reason=reason, tests=tests, faults=faults)
    missing = [name for name in limits if name not in verdict.metrics]
    if missing and verdict.status is Status.PASS:
        reason = (
            f"the suite limits '{missing[0]}', which the job did not report. {suggest(missing[0], verdict.metrics)}"
        )
        return replace(verdict, status=Status.INCONCLUSIVE, reason=reason.strip())
    return verdict


def setup_verdict(error: SetupError, phase: str) -> Verdict:
    found = telling_lines(error.log, _TELLING_LINES)
    lines = [line for line in found if line.removeprefix("ERROR: ") not in error.cause]
    cause = known_cause(error.log)
    told = " | ".join(lines)
    described = SetupError(f"{error.cause}: {told}" if told else error.cause, cause.remedy if cause else error.remedy)
    return Verdict(Status.ERROR, str(described), phase)


def fit_to_store(verdict: Verdict) -> Verdict:
    """Without secrets, control characters and numbers that JSON cannot hold."""
    unusable = [name for name, metric in verdict.metrics.items() if not math.isfinite(metric.value)]
    notes = (*verdict.notes, *(f"the metric {name} is not a finite number" for name in unusable))
    return replace(
        verdict,
        reason=_safe(verdict.reason),
        faults=tuple(map(_safe, verdict.faults)),
        phase=_safe(verdict.phase),
        metrics={
            _safe(name): replace(metric, unit=_safe(metric.unit))
            for name, metric in verdict.metrics.items()
            if name not in unusable
        },
        tests=tuple(replace(test, name=_safe(test.name), message=_safe(test.message)) for test in verdict.tests),
        outputs=tuple(replace(output, reason=_safe(output.reason)) for output in verdict.outputs),
        samples_ms=tuple(filter(math.isfinite, verdict.samples_ms)),
        notes=tuple(map(_safe, notes)),
        warnings=tuple(map(_safe, verdict.warnings)),
        software=_safe_within(verdict.software),
        details=_safe_within(verdict.details),
    )


def _safe(text: str) -> str:
    return printable(secrets.masked(text))


def _safe_within(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _safe_within(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [_safe_within(inner) for inner in value]
    if not isinstance(value, str):
        return value
    # A measurement may hold a short secret's digits by chance.
    is_measurement = re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", value) and secrets.masked(value) != secrets.MASK
    return value if is_measurement else _safe(value)
