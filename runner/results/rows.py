"""From a job's attempts to its one row, and to what is still to be launched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.errors import ExitStatus
from runner.records import Attempt, Metric, Row, Schedule, Status, Verdict
from runner.results.known_failures import with_known_failures
from runner.results.rounds import Rounds
from runner.results.versions import changed_files, changed_image
from runner.specs.job import Job
from runner.specs.model import SAVED_PROGRAM, has_loaded_program


def planned_rounds(schedule: Schedule) -> int:
    """Return the rounds that every job gets. Under `auto`, the undecided get more."""
    return 1 if schedule.rounds == "auto" else schedule.rounds


def needs_launch(job: Job, attempts: Sequence[Attempt], round_number: int, retries: int) -> bool:
    """Whether this round of the job still lacks a result, or has earned another try."""
    return Rounds(job, attempts, retries).needs_launch(round_number)


def next_round(job: Job, attempts: Sequence[Attempt], schedule: Schedule) -> int | None:
    """Return the first of the planned rounds that needs a launch."""
    return Rounds(job, attempts, schedule.retries).next_round(planned_rounds(schedule))


def row_of(
    job: Job,
    attempts: Sequence[Attempt],
    *,
    schedule: Schedule | None = None,
    folder: Path = Path(),
    unfinished: Verdict | None = None,
    unfinished_log: str = "",
) -> Row:
    """Make the row of a job whose `attempts` are in order. It shows as `unfinished` while it lacks a round."""
    schedule = schedule or Schedule()
    unfinished = unfinished or Verdict(Status.CANCELLED)
    if attempts and attempts[-1].verdict.status is unfinished.status is Status.CANCELLED:
        unfinished, unfinished_log = attempts[-1].verdict, attempts[-1].log
    judged = [attempt for attempt in attempts if attempt.verdict.status is not Status.CANCELLED]
    launches = _last_tries(judged)
    if not launches:
        log = str(folder / unfinished_log) if unfinished_log else ""
        return Row(job, unfinished.status, unfinished.reason, log=log, attempts=tuple(attempts))

    verdicts = [with_known_failures(job, launch) for launch in launches]
    shown, verdict = launches[0], verdicts[0]
    for launch, its_verdict in zip(launches, verdicts, strict=True):
        if its_verdict.status.overrules(verdict.status):
            shown, verdict = launch, its_verdict
    status, reason = verdict.status, verdict.reason
    rounds = planned_rounds(schedule)
    if not status.is_red and needs_launch(job, judged, rounds, retries=0):
        status = unfinished.status
        reason = ", ".join(filter(None, (unfinished.reason, f"{len(launches)} of {rounds} rounds are done")))

    remarks = [flakiness] if (flakiness := _flakiness(job, judged)) else []
    if len(judged) > 1:
        remarks += filter(None, (changed_files(judged), changed_image(judged)))
        if status.is_green and (change := changed_files(launches)):
            status, reason = Status.INCONCLUSIVE, f"its rounds are of two versions: {change}. Start a new run."
            remarks = [remark for remark in remarks if remark != change]
    alike = [launch for launch in launches if launch.verdict.status is shown.verdict.status]
    return Row(
        job=job,
        status=status,
        reason=reason,
        metrics=_with_build_metrics(_median_metrics(shown, alike), shown, alike),
        tests=verdict.tests,
        notes=(*verdict.notes, *_program_problems(launches), *remarks),
        warnings=tuple(dict.fromkeys(warning for launch in launches for warning in launch.verdict.warnings)),
        flaky=bool(flakiness),
        seconds=round(sum(attempt.seconds for attempt in attempts), 3),
        log=str(folder / shown.log) if shown.log else "",
        shown=shown,
        launches=tuple(launches),
        attempts=tuple(attempts),
        doubts=(*verdict.doubts, *remarks),
    )


def exit_status(rows: Iterable[Row]) -> ExitStatus:
    statuses = {row.status for row in rows}
    if any(status.is_red or status is Status.CANCELLED for status in statuses):
        return ExitStatus.FAILED
    return ExitStatus.OK if all(status.is_green for status in statuses) else ExitStatus.INCONCLUSIVE


def _flakiness(job: Job, attempts: Sequence[Attempt]) -> str:
    """Say how a job's launches disagree: some passed and others did not, or some failed only as is known."""
    failures = [attempt for attempt in attempts if attempt.verdict.status.is_red]
    if not failures or len(attempts) == 1:
        return ""
    if not any(attempt.verdict.status is Status.PASS for attempt in attempts):
        statuses = [with_known_failures(job, attempt).status for attempt in failures]
        failures = [attempt for attempt, status in zip(failures, statuses, strict=True) if status is not Status.XFAIL]
        if not failures or Status.XFAIL not in statuses:
            return ""
    first = failures[0].verdict
    return f"flaky: {len(failures)} of {len(attempts)} launches went wrong ({first.status}: {first.reason})"


def _last_tries(attempts: Iterable[Attempt]) -> list[Attempt]:
    return list({attempt.round: attempt for attempt in attempts}.values())


def _median_metrics(shown: Attempt, launches: Sequence[Attempt]) -> dict[str, Metric]:
    if len(launches) == 1:
        return shown.verdict.metrics
    from statistics import median

    from runner.support.metric_units import converted

    def middle(name: str, unit: str) -> float:
        # A tool may print 990 ms in one round and 1.1 s in the next. What measures something else is left out.
        readings = (launch.verdict.metrics[name] for launch in launches if name in launch.verdict.metrics)
        values = (converted(one.value, one.unit, unit) for one in readings)
        return median(value for value in values if value is not None)

    return {name: replace(metric, value=middle(name, metric.unit)) for name, metric in shown.verdict.metrics.items()}


def _with_build_metrics(metrics: dict[str, Metric], shown: Attempt, launches: Sequence[Attempt]) -> dict[str, Metric]:
    """Where the shown launch loaded its program, add the figures of a round that compiled, or of an earlier run."""
    if not has_loaded_program(shown.verdict.details):
        return metrics
    if compiled := [launch for launch in launches if not has_loaded_program(launch.verdict.details)]:
        return _median_metrics(compiled[0], compiled) | metrics
    return metrics | msgspec.convert(shown.verdict.details[SAVED_PROGRAM]["metrics"], dict[str, Metric])


def _program_problems(launches: Sequence[Attempt]) -> list[str]:
    records = (launch.verdict.details.get(SAVED_PROGRAM, {}) for launch in launches)
    return list(dict.fromkeys(problem for record in records for problem in record.get("problems", ())))
