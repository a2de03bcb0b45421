"""Add a scenario's result to a verdict. It is read from LoadGen's own log."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.kinds.model.outputs import UnreadableOutputs
from runner.kinds.model.worsening import worsened
from runner.records import Metric, Status, Verdict
from runner.reports.text import number_text
from runner.specs.load import FIXED_RATE_METRIC, METRICS, OFFICIAL_DURATION_S, ScenarioSpec
from runner.support.files import UnsafeFile, read_untrusted
from runner.worker.load.messages import DETAIL_LOG, LOG_FOLDER, DetailLog, LoadResult, read_detail_log

_MAX_LOG_BYTES = 64 << 20
_PHASE = "load"
_P99 = "result_99.00_percentile_latency_ns"
_CUT_SHORT = "the job's timeout ended the search early, so the server may hold a higher rate"


def with_load(verdict: Verdict, spec: ScenarioSpec, result: LoadResult, out: Path, batch: int) -> Verdict:
    """Only a test that LoadGen calls VALID gives a metric. Raises `UnreadableOutputs`."""
    if not result.finished:
        if verdict.status.is_red:
            return verdict
        return worsened(verdict, Status.ERROR, "the worker finished without running the scenario", _PHASE)
    log = _read_log(out)
    doubts = (_CUT_SHORT,) if result.cut_short else ()
    verdict = replace(
        verdict,
        software={**verdict.software, "loadgen": str(log.values.get("loadgen_version", "")).partition(" ")[0]},
        workload={**verdict.workload, "scenario": _workload(spec)},
        details={**verdict.details, "scenario": _details(spec, result, log)},
        notes=(*verdict.notes, *doubts),
        doubts=(*verdict.doubts, *doubts),
    )
    if not log.is_valid:
        status = Status.ERROR
        if spec.kind == "server" and not log.errors and "result_validity" in log.values:
            status = Status.INCONCLUSIVE if log.needs_more_queries else Status.FAIL
        return worsened(verdict, status, _why_invalid(spec, result, log), _PHASE)
    if spec.kind == "server" and spec.rate and spec.rate > result.capacity:
        asked, capacity = number_text(spec.rate), number_text(result.capacity)
        rates = f"{asked} queries/s are more than the {capacity} that the model can answer"
        return worsened(verdict, Status.FAIL, f"{rates}, so the queue grows and only a short test is VALID", _PHASE)
    if not result.written:
        return worsened(verdict, Status.ERROR, "the worker kept no output from under load", _PHASE)
    return replace(verdict, metrics={**_metrics(spec, log, batch), **verdict.metrics})


def _read_log(out: Path) -> DetailLog:
    try:
        content = read_untrusted(out, f"{LOG_FOLDER}/{DETAIL_LOG}", limit_bytes=_MAX_LOG_BYTES)
    except UnsafeFile as error:
        raise UnreadableOutputs(f"LoadGen's log cannot be read: {error}") from error
    return read_detail_log((content or b"").decode(errors="replace"))


def _metrics(spec: ScenarioSpec, log: DetailLog, batch: int) -> dict[str, Metric]:
    name = METRICS[spec.kind]
    if spec.kind == "single-stream":
        return {name: Metric(_number(log, "early_stopping_latency_ss") / 1e6, "ms", "lower")}
    if spec.kind == "multi-stream":
        return {name: Metric(_number(log, "early_stopping_latency_ms") / 1e6, "ms", "lower")}  # "ms" is MultiStream
    if spec.kind == "offline":
        return {name: Metric(_number(log, "result_samples_per_second") * batch, "samples/s", "higher")}
    if spec.rate:
        return {FIXED_RATE_METRIC: Metric(_number(log, _P99) / 1e6, "ms", "lower")}
    return {name: Metric(_number(log, "result_completed_samples_per_sec"), "queries/s", "higher")}


def _number(log: DetailLog, key: str) -> float:
    value = log.values.get(key)
    if not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise UnreadableOutputs(f"LoadGen's log lacks {key}")
    return float(value)


def _why_invalid(spec: ScenarioSpec, result: LoadResult, log: DetailLog) -> str:
    if log.errors:
        return f"LoadGen reported an error: {log.errors[0]}"
    if "result_validity" not in log.values:
        return f"LoadGen's log, {LOG_FOLDER}/{DETAIL_LOG}, has no result"
    said = log.values.get("result_invalid_reason") or log.values.get("early_stopping_result", "")
    own_words = " ".join(str(said).replace("*", "").split()).rstrip(".")
    start = f"LoadGen calls the {spec.kind} test INVALID"
    if spec.kind != "server" or not result.latency_bound_ms or not result.trials:
        return f"{start}: {own_words}"
    rate, bound_ms = result.trials[-1].rate, result.latency_bound_ms
    late, count = _number(log, "result_overlatency_query_count"), _number(log, "result_query_count")
    reason = (
        f"{start}: at {number_text(rate)} queries/s, {late:,.0f} of {count:,.0f} queries missed the bound of "
        f"{bound_ms:.4g} ms, and the 99th percentile is {_number(log, _P99) / 1e6:.4g} ms"
    )
    if log.needs_more_queries:
        reason += ". That keeps the bound, in too few queries to be sure: give a `rate` and a longer `duration`"
    elif result.alone_ms > bound_ms:
        reason += f". No rate can hold it: one query alone takes {result.alone_ms:.4g} ms"
    elif not spec.rate and len(result.trials) > 1 and not any(trial.is_valid for trial in result.trials):
        reason += f". That was the lowest rate of {len(result.trials)} tests"
    return f"{reason}. LoadGen says: {own_words}"


def _workload(spec: ScenarioSpec) -> str:
    settings = {
        "latency_bound_s": spec.latency_bound_s,
        "rate": spec.rate,
        "samples_per_query": spec.samples_per_query,
        "duration_s": spec.least_duration_s,
    }
    return " ".join([spec.kind, *(f"{name}={value:g}" for name, value in settings.items() if value)])


def _details(spec: ScenarioSpec, result: LoadResult, log: DetailLog) -> dict[str, Any]:
    queries, p99_ns = log.values.get("result_query_count"), log.values.get(_P99)
    is_server = spec.kind == "server" and isinstance(p99_ns, int) and p99_ns < 1 << 63
    return {
        "kind": spec.kind,
        "validity": "VALID" if log.is_valid else "INVALID",
        "duration_s": spec.least_duration_s,
        "official_duration": spec.least_duration_s >= OFFICIAL_DURATION_S,
        "queries": queries if isinstance(queries, int) and queries < 1 << 63 else None,
        "latency_bound_ms": result.latency_bound_ms,
        "latency_p99_ms": _number(log, _P99) / 1e6 if is_server else None,
        "trials": [{"rate": each.rate, "valid": each.is_valid} for each in result.trials if math.isfinite(each.rate)],
        "samples_run": result.samples_run,
        "samples_compared": result.samples_compared,
        "logs": f"out/{LOG_FOLDER}",
    }
