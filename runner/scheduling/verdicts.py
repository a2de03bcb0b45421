"""What holds for every kind of job: how it died, the suite's limits, and text that is safe to store."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.errors import SetupError, suggest
from runner.records import LIMIT_ON, UNREAD_OUTPUT, CaseResult, Metric, Phase, Status, Verdict, without_point
from runner.specs.job import Job
from runner.specs.script import MetricSpec
from runner.support import secrets
from runner.support.files import read_tail
from runner.support.metric_units import converted
from runner.support.outlet import MaskedFile
from runner.support.processes import Ending, OutputEnd
from runner.support.progress import printable
from runner.support.units import duration_text, names_text, size_text

_QUOTED_LOG_LINES = 3
_COMMAND_NOT_FOUND = 127
_WRITER_KILLED = (
    "a process that the job left running was killed, and anything that it had yet to print is unread. "
    "`wait` for it, or send its output to a file"
)
_FILTER_KILLED = (
    "the end of the output may be unread: a process that was reading a pipe, as `tee` does, had not finished "
    "after the job exited, and was killed. `wait` for it in the script"
)


def with_death(job: Job, verdict: Verdict, ending: Ending) -> Verdict:
    """If the job timed out, ran out of memory or crashed, make that its status and say where it happened."""
    if not ending.died:
        return verdict
    if ending.out_of_memory:
        status, how = Status.OOM, "ran out of memory"
        if limit := job.container.memory_bytes:
            how += f" (the limit is {size_text(limit)})"
    elif ending.timed_out:
        status, how = Status.TIMEOUT, f"timed out after {duration_text(job.timeout_s)}"
    else:
        status, how = Status.CRASH, f"killed by {ending.signal_name}"
    phase = verdict.phase or "run"
    where = phase if " " in phase else f"the {phase} phase"
    reason = f"{how} in {where}"
    if verdict.status.is_red and verdict.reason:
        reason += f": {verdict.reason}"
    return replace(verdict, status=status, phase=phase, reason=reason)


def with_unread_output(job: Job, verdict: Verdict, ending: Ending) -> Verdict:
    """Say where output may be missing, or where dlm was too late in reading it."""
    if ending.held_up_s:
        pause = f"dlm was suspended or busy for {duration_text(ending.held_up_s)}, and the job's output had to wait"
        if ending.timed_out:
            reason = f"{pause}, which may be why it did not end within {duration_text(job.timeout_s)}. Run it again."
            return replace(verdict, status=Status.ERROR, reason=reason)
        if ending.output_end is not OutputEnd.ALL_READ:
            return replace(verdict, status=Status.ERROR, reason=f"{pause}, so its end may be lost. Run it again.")
        verdict = replace(verdict, warnings=(*verdict.warnings, pause))
    if ending.output_end is OutputEnd.WRITER_KILLED:
        return replace(verdict, notes=(*verdict.notes, _WRITER_KILLED), doubts=(*verdict.doubts, _WRITER_KILLED))
    if ending.output_end is OutputEnd.ALL_READ:
        return verdict
    if not verdict.status.is_red:
        return replace(verdict, status=Status.INCONCLUSIVE, reason=_FILTER_KILLED)
    # Among tests it is one more, so that an xfail for the others does not cover it.
    unread = (CaseResult(UNREAD_OUTPUT, Status.INCONCLUSIVE, _FILTER_KILLED),) if verdict.tests else ()
    return replace(verdict, tests=(*verdict.tests, *unread), notes=(*verdict.notes, _FILTER_KILLED))


def with_observations(
    verdict: Verdict, *, metrics: Mapping[str, Metric], notes: Sequence[str], warnings: Sequence[str]
) -> Verdict:
    """Add what dlm saw from outside the job. A metric that the job itself reported wins."""
    new_metrics = {name: metric for name, metric in metrics.items() if name not in verdict.metrics}
    return replace(
        verdict,
        metrics={**verdict.metrics, **new_metrics},
        notes=(*verdict.notes, *notes),
        warnings=(*verdict.warnings, *warnings),
    )


def with_masked_files(verdict: Verdict, files: Sequence[MaskedFile]) -> Verdict:
    """Say which of the job's own files dlm has changed, and which still hold a secret."""
    notes = []
    if changed := sorted(file.name for file in files if not file.error and "/" in file.name):
        notes.append(f"a secret was masked in {names_text(changed, most=1)}")
    doubts = [f"{file.name} holds a secret: {file.error}" for file in files if file.error][:3]
    return replace(verdict, notes=(*verdict.notes, *notes, *doubts), doubts=(*verdict.doubts, *doubts))


def with_missing_wrapper(job: Job, verdict: Verdict, ending: Ending, log: Path) -> Verdict:
    """Make it an error of the setup, not a failure of the job, if its wrapper is not installed."""
    if not job.wrapper or ending.exit_code != _COMMAND_NOT_FOUND:
        return verdict
    if not re.search(rf"{re.escape(job.wrapper[0])}\W+(command not found|not found|No such file)", read_tail(log)):
        return verdict
    return Verdict(Status.ERROR, f"the release has no {job.wrapper[0]} to run the job under", Phase.START)


def with_limits(job: Job, verdict: Verdict) -> Verdict:
    """Check the metrics against the suite's absolute limits."""
    limits = {name: spec for name, spec in job.metrics.items() if spec.has_limit}
    if not limits:
        return verdict
    limits = _on_each_point(limits, verdict.metrics)
    if verdict.status not in (Status.PASS, Status.FAIL, Status.INCONCLUSIVE):
        if job.wrapper or not any(test.status.is_red for test in verdict.tests):
            return verdict
        # An xfail for the test that crashed could otherwise make the row green.
        return replace(verdict, tests=(*verdict.tests, *_breaches(limits, verdict.metrics)))
    if job.wrapper:
        return replace(verdict, notes=(*verdict.notes, "limits on metrics do not apply under a wrapper"))
    breaches = _breaches(limits, verdict.metrics)
    if breaches:
        reasons = [verdict.reason] if verdict.status is Status.FAIL else []
        reason = "; ".join([*reasons, *(breach.message for breach in breaches)])
        # Among tests, a breach is one more, so that an xfail for the others does not cover it.
        tests = (*verdict.tests, *breaches) if verdict.tests else ()
        faults = (*(verdict.faults or reasons), *(breach.message for breach in breaches))
        return replace(verdict, status=Status.FAIL, reason=reason, tests=tests, faults=faults)
    missing = [name for name in limits if name not in verdict.metrics]
    if missing and verdict.status is Status.PASS:
        hint = suggest(missing[0], verdict.metrics)
        reason = f"the suite limits '{missing[0]}', which the job did not report. {hint}"
        return replace(verdict, status=Status.INCONCLUSIVE, reason=reason.strip())
    return verdict


def _on_each_point(limits: Mapping[str, MetricSpec], metrics: Mapping[str, Metric]) -> dict[str, MetricSpec]:
    """Let a limit on a sweep's plain name hold for each of its points that has none of its own."""
    points = {
        name: limits[plain] for name in metrics if (plain := without_point(name)) in limits and plain not in metrics
    }
    spread = set(map(without_point, points))
    return points | {name: spec for name, spec in limits.items() if name not in spread}


def _breaches(limits: Mapping[str, MetricSpec], metrics: Mapping[str, Metric]) -> list[CaseResult]:
    breaches = []
    for name, spec in limits.items():
        metric = metrics.get(name)
        if metric is None:
            continue
        unit = spec.unit or metric.unit
        value = converted(metric.value, metric.unit or unit, unit)
        if value is None:
            problem = f"is in {metric.unit}, which cannot be converted to the limit's {unit}"
        elif spec.min is not None and value < spec.min:
            problem = f"is {value:g} {unit}".rstrip() + f", under the limit {spec.min:g}"
        elif spec.max is not None and value > spec.max:
            problem = f"is {value:g} {unit}".rstrip() + f", over the limit {spec.max:g}"
        else:
            continue
        breaches.append(CaseResult(f"{LIMIT_ON}{name}", Status.FAIL, f"{name} {problem}"))
    return breaches


def setup_verdict(error: SetupError, phase: str) -> Verdict:
    """Describe a failed setup, with the relevant lines of its log and the remedy for any known cause."""
    from runner.results.log_causes import known_cause, relevant_lines
    from runner.support.cached_child import PROGRESS_MARK

    log = "\n".join(line for line in error.log.split("\n") if not line.startswith(PROGRESS_MARK))
    found = relevant_lines(log, _QUOTED_LOG_LINES)
    lines = [line for line in found if line.removeprefix("ERROR: ") not in error.cause]
    cause = error.cause
    if lines:
        cause += ": " + " | ".join(lines)
    known = known_cause(error.log)
    remedy = known.remedy if known else error.remedy
    return Verdict(Status.ERROR, str(SetupError(cause, remedy)), phase)


def fit_to_store(verdict: Verdict) -> Verdict:
    """Remove secrets, control characters, and numbers that JSON cannot hold."""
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
        doubts=tuple(map(_safe, verdict.doubts)),
        bare_reason=_safe(verdict.bare_reason),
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
