"""Results as typed documents, and those as JSON. A number that is not finite becomes null."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from runner.analysis.changes import Comparison
from runner.analysis.series import Series
from runner.records import SCHEMA, Attempt, Row, Run
from runner.reports.documents import (
    AttemptDocument,
    ChangeDocument,
    ComparisonDocument,
    ComparisonsDocument,
    HistoryDocument,
    JobDocument,
    PointDocument,
    RoundDocument,
    RunDocument,
    SeriesDocument,
)
from runner.reports.repeat import repeat_commands
from runner.reports.rows import device_text, verdict_of
from runner.reports.sign_off import sign_off
from runner.reports.summary import status_counts
from runner.reports.trends import distinct_runs
from runner.support.text import encodable

# No string holds a raw line break, so this finds only lists of numbers.
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+.,\deE\s]+\]")


def render_run(run: Run, comparisons: Sequence[Comparison]) -> str:
    return _encoded(run_document(run, comparisons))


def render_comparisons(comparisons: Sequence[Comparison]) -> str:
    return _encoded(comparisons_document(comparisons))


def render_history(history: Sequence[Series]) -> str:
    """Write a `HistoryDocument` one series at a time and one to a line, since there can be a million points."""
    lines = b",\n".join(map(msgspec.json.encode, _series_documents(history)))
    runs = msgspec.json.encode(distinct_runs(history))
    return (b'{"schema": %d, "series": [\n%b\n], "runs": %b}\n' % (SCHEMA, lines, runs)).decode()


def run_document(run: Run, comparisons: Sequence[Comparison]) -> RunDocument:
    plan = run.plan
    repeats = repeat_commands(run)
    verdict = sign_off(run, comparisons)
    return RunDocument(
        schema=SCHEMA,
        run=plan.run,
        started=plan.started,
        live=run.live,
        folder=encodable(run.folder),
        command=plan.command,
        suite=plan.suite,
        labels=plan.labels,
        host=plan.host,
        dlm_version=plan.dlm_version,
        counts={str(status): count for status, count in status_counts(run.rows).items()},
        jobs=tuple(_job_document(row, run, repeats[row.job.id]) for row in run.rows),
        changes=_change_documents(comparisons),
        comparisons=tuple(map(_comparison_document, comparisons)),
        findings=run.findings,
        problems=tuple(encodable(problem) for problem in run.problems),
        verdict=verdict.state,
        open=verdict.open,
        parent=os.path.basename(plan.parent) if plan.parent else None,
        reruns=run.reruns,
    )


def comparisons_document(comparisons: Sequence[Comparison]) -> ComparisonsDocument:
    verdict = sign_off(None, comparisons)
    documents = tuple(map(_comparison_document, comparisons))
    return ComparisonsDocument(SCHEMA, _change_documents(comparisons), documents, verdict.state, verdict.open)


def _change_documents(comparisons: Sequence[Comparison]) -> tuple[ChangeDocument, ...]:
    return tuple(
        ChangeDocument(**msgspec.structs.asdict(change), comparison=position)
        for position, comparison in enumerate(comparisons)
        for change in comparison.changes
    )


def history_document(history: Sequence[Series]) -> HistoryDocument:
    return HistoryDocument(SCHEMA, tuple(_series_documents(history)), tuple(distinct_runs(history)))


def _series_documents(history: Sequence[Series]) -> Iterator[SeriesDocument]:
    # Series that cover the same runs share one tuple of them, so its ids are listed once.
    shared = {id(series.runs): series.runs for series in history}
    run_ids = {key: [run.run for run in runs] for key, runs in shared.items()}
    for series in history:
        yield SeriesDocument(
            model=series.model,
            release=series.release,
            variant=series.variant,
            metric=series.metric,
            unit=series.unit,
            better=series.better,
            machine=series.machine,
            gpu=series.gpu,
            changes=series.changes,
            points=tuple(map(PointDocument, run_ids[id(series.runs)], series.values)),
        )


def _comparison_document(comparison: Comparison) -> ComparisonDocument:
    return ComparisonDocument(
        baseline=replace(comparison.baseline, folder=encodable(comparison.baseline.folder)),
        candidate=replace(comparison.candidate, folder=encodable(comparison.candidate.folder)),
        paired=comparison.paired,
        jobs_in_common=comparison.jobs_in_common,
        fails_gate=comparison.fails_gate,
        differences=comparison.differences,
        notes=comparison.notes,
        choice=comparison.choice,
        sources=comparison.sources,
    )


def _job_document(row: Row, run: Run, repeat: str) -> JobDocument:
    job, verdict = row.job, verdict_of(row)
    shown = row.shown or Attempt(job.id, verdict)
    folder = row.rerun.folder if row.rerun else run.folder
    return JobDocument(
        id=job.id,
        model=job.model,
        release=job.release.name,
        variant=job.variant,
        status=row.status,
        reason=row.reason,
        seconds=row.seconds,
        gpus=shown.gpus,
        log=encodable(row.log),
        metrics=row.metrics,
        tests=row.tests,
        outputs=verdict.outputs,
        notes=row.notes,
        warnings=row.warnings,
        flaky=row.flaky,
        phase=verdict.phase,
        tags=job.tags,
        owner=job.owner,
        executor=job.executor,
        ran_on=device_text(row),
        image=shown.image,
        image_digest=shown.image_digest,
        software=verdict.software,
        packages=shown.packages,
        workload=verdict.workload,
        details=verdict.details,
        host=row.shown.host if row.shown else None,
        repeat=repeat,
        spec=job,
        rounds=tuple(map(_round_document, row.launches)),
        attempts=tuple(_attempt_document(attempt, folder) for attempt in row.attempts),
        rerun=row.rerun and replace(row.rerun, folder=encodable(folder)),
    )


def _round_document(launch: Attempt) -> RoundDocument:
    return RoundDocument(
        round=launch.round,
        status=launch.verdict.status,
        metrics={name: metric.value for name, metric in launch.verdict.metrics.items()},
        samples_ms=launch.verdict.samples_ms,
    )


def _attempt_document(attempt: Attempt, folder: str) -> AttemptDocument:
    return AttemptDocument(
        round=attempt.round,
        number=attempt.number,
        status=attempt.verdict.status,
        reason=attempt.verdict.reason,
        phase=attempt.verdict.phase,
        started=attempt.started,
        seconds=attempt.seconds,
        build_seconds=attempt.build_seconds,
        exit_code=attempt.exit_code,
        host=attempt.host.name,
        gpus=tuple(gpu.index for gpu in attempt.gpus),
        cores=attempt.cores,
        command=attempt.command,
        log=encodable(os.path.join(folder, attempt.log)) if attempt.log else "",
    )


def _encoded(document: RunDocument | ComparisonsDocument) -> str:
    text = msgspec.json.format(msgspec.json.encode(document), indent=2).decode()
    return _LIST_OF_NUMBERS.sub(lambda numbers: "".join(numbers[0].split()), text) + "\n"
