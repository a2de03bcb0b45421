"""How reports show a model: its engine, its timings and the sizes of its batch."""

from __future__ import annotations

from runner.accuracy.model_info import batch_size_in, shape_text
from runner.kinds.model.kind import model_of
from runner.kinds.model.opinion_record import opinion_in
from runner.kinds.model.panels import panels_of
from runner.records import CaseResult, Row
from runner.reports.display import Display, Panel, Part, difference_text, gpu_indexes_text, metric_text
from runner.reports.rows import verdict_of
from runner.reports.text import one_line, quantity_text, share_text, shortened
from runner.specs.job import Job
from runner.specs.load import ALL_METRICS
from runner.specs.task import PERPLEXITY

NOTABLE_CPU_SHARE = 0.05

_MAX_INPUTS = 6
_CPU_PROVIDER = "CPUExecutionProvider"
_TIMINGS = {
    "latency": {"latency_p50": "p50", "latency_p90": "p90", "latency_p99": "p99", "latency_mean": "mean"},
    "throughput": {"throughput": ""},
    "start-up": {"load_time": "load", "compile_time": "compile", "first_run": "first run"},
    "peak memory": {"peak_memory": ""},
}


class ModelDisplay(Display):
    tests_heading = "Sizes"

    def score_names(self, job: Job) -> tuple[str, ...]:
        names, task = (*super().score_names(job), PERPLEXITY), model_of(job).task
        return (task.metric, *names) if task and task.metric else names

    def agreement_text(self, row: Row) -> str:
        divergence = row.metrics.get("kl_divergence")
        return f"KL {difference_text(divergence.value)}" if divergence else super().agreement_text(row)

    def exported_metrics(self, row: Row) -> list[str]:
        return [name for name in ("throughput", "tokens_per_second", *ALL_METRICS) if name in row.metrics]

    def main_metric(self, row: Row) -> str | None:
        return next((name for name in (*ALL_METRICS, "tokens_per_second", "latency_p50") if name in row.metrics), None)

    def device_text(self, row: Row) -> str:
        """Name onnxruntime's provider, or another engine and its target."""
        software, indexes = verdict_of(row).software, gpu_indexes_text(row)
        if provider := software.get("provider", "").removesuffix("ExecutionProvider"):
            return one_line(f"{provider} gpu{indexes}" if indexes and provider != "CPU" else provider)
        engine, target = software.get("engine", ""), software.get("target", "")
        if engine == "ort":  # it ended before it had a provider
            return ""
        if target == "gpu":
            target += indexes
        return one_line(f"{engine} {target}")

    def parts(self, row: Row) -> list[Part]:
        main = self.main_metric(row)
        beside_main = [
            name for name in ("ttft", "time_per_token", "latency_p50") if name in row.metrics.keys() - {main}
        ]
        speeds = [Part(name, speed=metric_text(name, row.metrics[name])) for name in beside_main]
        return [*(_batch_size(row, test) for test in row.tests), *speeds]

    def panels(self, row: Row) -> list[Panel]:
        return list(panels_of(row))

    def notes(self, row: Row) -> list[str]:
        share = row.metrics.get("cpu_share")
        provider = verdict_of(row).software.get("provider", _CPU_PROVIDER)
        if share and share.value >= NOTABLE_CPU_SHARE and provider != _CPU_PROVIDER:
            return [f"{share_text(share.value)} of the profiled time was spent on the CPU (cpu_share)"]
        return []

    def figures(self, row: Row) -> dict[str, str]:
        return {**_input_figures(row), **timing_figures(row)}


def _input_figures(row: Row) -> dict[str, str]:
    """Return the timed sample's shapes, and what else was checked."""
    details = verdict_of(row).details
    inputs = [
        f"{name} {shape_text(tuple(each['shape']))}"
        for name, each in details.get("inputs", {}).items()
        if each.get("shape") is not None
    ]
    if len(inputs) > _MAX_INPUTS:
        inputs[_MAX_INPUTS:] = [f"and {len(inputs) - _MAX_INPUTS} more"]
    layers = details.get("layers", {})
    figures = {
        "inputs": ", ".join(inputs),
        "dimensions": ", ".join(f"{name}={size}" for name, size in details.get("dims", {}).items() if "[" not in name),
        "edge cases passed": "; ".join(details.get("edge_cases_passed", {}).values()),
        "second opinion": opinion_in(verdict_of(row)).text,
        "layers checked": str(layers.get("checked") or ""),
    }
    return {heading: shortened(one_line(text), 400) for heading, text in figures.items()}


def timing_figures(row: Row) -> dict[str, str]:
    """Return a model's timings, a few to a line. A line of which nothing was measured is empty."""
    lines = {}
    for heading, labels in _TIMINGS.items():
        figures = []
        for name, label in labels.items():
            if metric := row.metrics.get(name):
                figures.append(f"{label} {quantity_text(metric.value, metric.unit)}".lstrip())
        lines[heading] = ", ".join(figures)
    return lines


def _batch_size(row: Row, test: CaseResult) -> Part:
    """Return the line of one size."""
    size = batch_size_in(test.name)
    latency = row.metrics.get(f"latency_p50@{size}")
    outputs = [output for output in verdict_of(row).outputs if output.case == test.name]
    differences = [output.max_diff for output in outputs if output.max_diff is not None]
    accuracy = f"diff {difference_text(max(differences))}" if differences else ""
    speed = metric_text("latency_p50", latency) if latency else ""
    return Part(one_line(test.name), test.status, accuracy, speed)


DISPLAY = ModelDisplay()
