"""The calls. Each builds the request that its command would, and hands it to `runner.runs`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import asdict, replace
from typing_extensions import Unpack

from dlm._keywords import CheckKeywords, PathName, RunKeywords, RunName, Words
from dlm._requests import accept_request, check_request, history_request, run_name, run_request
from dlm._results import AcceptResult, ComparisonResult, HistoryResult, RunResult
from dlm._secrets import errors_masked, masks_errors
from runner.errors import ExitStatus, UsageError, refusing_broken_names
from runner.records import Run
from runner.reports.commands import command_of
from runner.reports.json import comparisons_document, history_document, run_document
from runner.results import store
from runner.runs import accepting
from runner.runs.comparing import compare_named, comparisons_of
from runner.runs.execution import execute
from runner.runs.finding import find_current_run
from runner.runs.gate import comparison_status, gate_status
from runner.runs.history import read_history
from runner.runs.merging import read_merged
from runner.runs.planning import plan_run
from runner.specs.request import DEFAULT_RESULTS, RunRequest
from runner.support import run_memory, secrets, stopping
from runner.support.progress import Listener, listening

# Secrets and signals belong to the whole process, so runs from several threads take turns.
_ONE_RUN_AT_A_TIME = threading.Lock()


@masks_errors
def run(models: PathName | None = None, *, progress: bool = False, **keywords: Unpack[RunKeywords]) -> RunResult:
    """Run the selected jobs of a suite, as `dlm run` does.

    A job that goes wrong is a row, not an exception. `UsageError` and `MachineError` mean that nothing ran.
    """
    return _carry_out(run_request(models, keywords), progress)


@masks_errors
def check(
    models: PathName | Iterable[PathName], *, progress: bool = False, **keywords: Unpack[CheckKeywords]
) -> RunResult:
    """Check and time ONNX files with no suite, as `dlm check` does."""
    paths = [models] if isinstance(models, str | os.PathLike) else models
    return _carry_out(check_request(paths, keywords), progress)


@masks_errors
def read_run(
    run: RunName | None = "latest",
    *,
    results: PathName | None = DEFAULT_RESULTS,
    merged: bool = False,
    strict: bool = False,
) -> RunResult:
    """Read a stored run, as `dlm report` does."""
    listener = Listener(prints=False)
    with listening(listener):
        read = read_merged if merged else _stored
        stored = read(Path(results or DEFAULT_RESULTS), "latest" if run is None else run_name(run))
        return _result(stored, listener, strict=strict)


@masks_errors
def accept(
    run: RunName | None = "latest",
    *,
    tags: Words | None = None,
    reason: str | None = None,
    by: str | None = None,
    new: bool = False,
    merged: bool = False,
    results: PathName | None = DEFAULT_RESULTS,
) -> AcceptResult:
    """Make a run's results the accepted ones, as `dlm accept` does."""
    request = accept_request(run=run, tags=tags, reason=reason, by=by, new=new, merged=merged, results=results)
    listener = Listener(prints=False)
    with listening(listener):
        acceptances = accepting.accept(request)
    return AcceptResult(
        accepted=tuple(job.id for acceptance in acceptances for job in acceptance.jobs),
        retired=tuple(job.id for acceptance in acceptances for job in acceptance.retired),
        warnings=tuple(listener.warnings),
    )


@masks_errors
def compare(
    baseline: RunName | None = None,
    candidate: RunName | None = None,
    *,
    run: RunName | None = None,
    results: PathName | None = DEFAULT_RESULTS,
    strict: bool = False,
) -> ComparisonResult:
    """Compare two runs, as `dlm compare` does. With `run`, the two are releases of that run, and may be left out."""
    names = [run_name(side) for side in (baseline, candidate) if side is not None]
    listener = Listener(prints=False)
    with listening(listener):
        comparisons = compare_named(Path(results or DEFAULT_RESULTS), names, None if run is None else run_name(run))
    return ComparisonResult(
        **asdict(comparisons_document(comparisons)),
        exit_status=comparison_status(comparisons, strict=strict),
        warnings=tuple(listener.warnings),
    )


@masks_errors
def history(
    results: PathName | None = DEFAULT_RESULTS,
    *,
    models: Words | None = None,
    releases: Words | None = None,
    metrics: Words | None = None,
    machines: Words | None = None,
    labels: Mapping[str, str] | None = None,
    last: int | None = None,
    changed: bool = False,
) -> HistoryResult:
    """Read the series of a results folder with their change points, as `dlm history` does."""
    request = history_request(
        results=results,
        models=models,
        releases=releases,
        metrics=metrics,
        machines=machines,
        labels=labels,
        last=last,
        changed=changed,
    )
    listener = Listener(prints=False)
    with listening(listener):
        series = read_history(request)
    return HistoryResult(**asdict(history_document(series)), warnings=tuple(listener.warnings))


def _carry_out(request: RunRequest, prints: bool) -> RunResult:
    listener, folder = Listener(prints), os.getcwd()
    with (
        _ONE_RUN_AT_A_TIME,
        secrets.scope(),
        errors_masked(secrets.masked),
        refusing_broken_names(),
        run_memory.scope(),
        listening(listener, to_other_threads=True),
        stopping.signals_caught_meanwhile(),
    ):
        if os.getcwd() != folder:
            cause = f"the working folder changed from {folder} while this call waited for another thread's run"
            raise UsageError(cause, "Keep one working folder, and give absolute paths.")
        planned = plan_run(request, command_of(request, folder))
        if planned is None:
            options = request.running
            earlier = _stored(Path(options.results), options.rerun_failed or options.rerun_undecided or "")
            return replace(_result(earlier, listener), exit_status=ExitStatus.OK)
        finished = execute(planned)
        with stopping.deferred():
            return _result(finished, listener, detached=request.cluster.detach, strict=request.running.strict)


def _stored(results: Path, name: str) -> Run:
    return store.read_run(find_current_run(results, name))


def _result(run: Run, listener: Listener, *, detached: bool = False, strict: bool = False) -> RunResult:
    comparisons = comparisons_of(run)
    return RunResult(
        **asdict(run_document(run, comparisons)),
        exit_status=gate_status(run, comparisons, detached=detached, strict=strict),
        warnings=tuple(listener.warnings),
    )
