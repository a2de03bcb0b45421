"""What reports show of a generation, a scenario and a profile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.accuracy.model_info import batch_size_in
from runner.kinds.model.profiles import WHOLE_RUN, TimeProfile, profiles_in
from runner.records import Row
from runner.reports.display import Bar, Panel
from runner.reports.rows import verdict_of
from runner.reports.text import number_text, one_line, path_text, quantity_text, share_text, shortened
from runner.specs.load import FIXED_RATE_METRIC, METRICS
from runner.support.units import count_text, duration_text

_OPERATORS_IN_SUMMARY = 3
_SCENARIO_RESULTS = {
    METRICS["single-stream"]: "90th percentile",
    METRICS["multi-stream"]: "99th percentile",
    METRICS["server"]: "highest rate",
    METRICS["offline"]: "throughput",
    FIXED_RATE_METRIC: "99th percentile",
}


def panels_of(row: Row) -> Iterator[Panel]:
    details = verdict_of(row).details
    if generation := details.get("generation"):
        yield _generation_panel(row, generation)
    of_round = f", in round {row.shown.round}" if row.shown and len(row.launches) > 1 else ""
    of_launch = [_scenario_panel(row, details["scenario"])] if "scenario" in details else []
    profiles = profiles_in(verdict_of(row))
    main = [name for name in profiles if _has_the_main_latency(row, name)][-1:]
    for name in dict.fromkeys([*main, *profiles]):
        of_launch += _profile_panels(name, profiles[name])
    yield from (replace(panel, title=panel.title + of_round) for panel in of_launch)
    if "trace" in details:
        yield Panel("Trace", {"for Perfetto": _path_in_launch(row, details["trace"])})


def _has_the_main_latency(row: Row, name: str) -> bool:
    """Whether it is the size of a dynamic batch whose timings stand for the job, just above the first profile."""
    metrics = verdict_of(row).metrics
    of_size = metrics.get(f"latency_p50@{batch_size_in(name)}")
    return of_size is not None and of_size == metrics.get("latency_p50")


def _generation_panel(row: Row, about: Mapping[str, Any]) -> Panel:
    figures = {
        "generated": (
            f"{count_text(about['new_tokens'], 'token')} after a prompt of {about['prompt_tokens']:,} "
            f"({about['prompt']}), at a batch of {about['batch']:,}"
        ),
        "first token": _figure(row, "ttft"),
        "per token": ", ".join(
            f"{label} {text}".lstrip()
            for label in ("", "p50", "p90", "p99")
            if (text := _figure(row, f"time_per_token_{label}".rstrip("_")))
        ),
        "speed": _figure(row, "tokens_per_second"),
    }
    if {"kl_divergence", "kl_divergence_max", "top1_agreement"} <= row.metrics.keys():
        mean, largest = (number_text(row.metrics[name].value, 2) for name in ("kl_divergence", "kl_divergence_max"))
        figures["KL divergence"] = f"mean {mean}, largest {largest}, limit {number_text(about['kl_limit'], 2)}"
        steps = count_text(about["checked_steps"], "step")
        figures["top-1 agreement"] = f"{share_text(row.metrics['top1_agreement'].value)} over {steps}"
    return Panel("Generation", figures)


def _scenario_panel(row: Row, about: Mapping[str, Any]) -> Panel:
    queries = "" if about["kind"] == "offline" else f"{count_text(about['queries'] or 0, 'query', 'queries')} in "
    length = f"at least {duration_text(about['duration_s'])}"
    figures = {
        "LoadGen": f"{about['validity']}, {queries}{length}",
    }
    for name, metric in verdict_of(row).metrics.items():  # the row's are medians over its rounds
        if name in _SCENARIO_RESULTS:
            figures[_SCENARIO_RESULTS[name]] = quantity_text(metric.value, metric.unit)
    if about["latency_bound_ms"]:
        reached = f", p99 {quantity_text(about['latency_p99_ms'], 'ms')}" if about["latency_p99_ms"] else ""
        figures["latency bound"] = quantity_text(about["latency_bound_ms"], "ms") + reached
    summary = "; ".join(f"{label} {figure}" for label, figure in figures.items())
    figures["outputs compared"] = f"{about['samples_compared']:,} of {about['samples_run']:,}"
    figures["logs"] = _path_in_launch(row, about["logs"])
    if not about["official_duration"]:
        figures["note"] = "a test this short is no MLPerf result"
    trials = sorted(about["trials"], key=lambda trial: -trial["rate"]) if about["kind"] == "server" else []
    bars = tuple(
        Bar(quantity_text(each["rate"], "queries/s"), each["rate"] / trials[0]["rate"], _validity(each["valid"]))
        for each in trials
    )
    return Panel(f"Scenario {about['kind']}", figures, bars if len(bars) > 1 else (), summary=summary)


def _profile_panels(name: str, profile: TimeProfile) -> Iterator[Panel]:
    def bars(times: Mapping[str, float] | list[tuple[str, float]]) -> tuple[Bar, ...]:
        pairs = times.items() if isinstance(times, Mapping) else times
        shares = ((label, ms, ms / profile.total_ms if profile.total_ms else 0.0) for label, ms in pairs)
        return tuple(Bar(one_line(label), part, f"{part:.0%}, {quantity_text(ms, 'ms')}") for label, ms, part in shares)

    of_step = "" if name == WHOLE_RUN else f" ({one_line(name)})"
    by_operator = bars(profile.operators)
    summary = "; ".join(f"{shortened(bar.label, 40)} {bar.text}" for bar in by_operator[:_OPERATORS_IN_SUMMARY])
    yield Panel(f"Time by operator{of_step}", bars=by_operator, summary=summary)
    if profile.nodes:
        nodes = [(f"{node.name} ({node.operator})", node.ms) for node in profile.nodes]
        yield Panel(f"Time by node{of_step}", bars=bars(nodes), count=profile.node_count)
        yield Panel(f"Time by provider{of_step}", bars=bars(profile.providers))


def _validity(is_valid: bool) -> str:
    return "VALID" if is_valid else "INVALID"


def _figure(row: Row, name: str) -> str:
    metric = row.metrics.get(name)
    return quantity_text(metric.value, metric.unit) if metric else ""


def _path_in_launch(row: Row, name: str) -> str:
    return path_text(str(Path(row.log).parent / name)) if row.log else name
