"""What a row says, in the words that every format shares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from runner.records import CaseResult, Metric, OutputResult, Row, Status, Verdict
from runner.reports.text import number_text, one_line, quantity_text, share_text, shortened
from runner.specs.job import Job
from runner.specs.model import ModelSpec

NOTABLE_CPU_SHARE = 0.05
SIGNS = {"good": "✓", "bad": "✗", "doubt": "⚠", "news": "★", "quiet": "○"}
"""A sign for each tone, so that nothing is told by colour alone."""

_MAX_METRICS = 8
_TASK_SCORES = ("accuracy", "top1", "f1", "spearman", "top5", "exact_match")
_SENSORS = ("gpu_use", "gpu_memory", "gpu_power", "gpu_temperature")
_TIMINGS = {
    "latency": {"latency_p50": "p50", "latency_p90": "p90", "latency_p99": "p99", "latency_mean": "mean"},
    "throughput": {"throughput": ""},
    "start-up": {"load_time": "load", "compile_time": "compile", "first_run": "first run"},
    "peak memory": {"peak_memory": ""},
}
_CPU_PROVIDER = "CPUExecutionProvider"
_NOTHING_LAUNCHED = Verdict(Status.PENDING)


@dataclass(frozen=True)
class Part:
    """One size of a dynamic batch, or one of a script's several metrics."""

    name: str
    status: Status | None = None
    accuracy: str = ""
    speed: str = ""


def verdict_of(row: Row) -> Verdict:
    return row.shown.verdict if row.shown else _NOTHING_LAUNCHED


def title_of(job: Job) -> str:
    return shortened(one_line(job.title), 300)


def needs_attention(status: Status) -> bool:
    return status.is_red or status is Status.INCONCLUSIVE


def tone_of(status: Status) -> str:
    """`good`, `bad`, `doubt`, `news` or `quiet`: what each format chooses a colour by."""
    if status.is_red:
        return "bad"
    return {Status.PASS: "good", Status.INCONCLUSIVE: "doubt", Status.XPASS: "news"}.get(status, "quiet")


def accuracy_text(row: Row) -> str:
    """The best evidence of correctness that the job has: a task score, its outputs' agreement, or its tests."""
    if name := _task_score(row):
        score = row.metrics[name]
        return f"{name} {quantity_text(score.value, score.unit)}"
    if "max_diff" in row.metrics:
        return f"diff {difference_text(row.metrics['max_diff'].value)}"
    counted = [test for test in row.tests if test.status is not Status.SKIPPED]
    if not counted or isinstance(row.job.work, ModelSpec):
        return ""
    passed = sum(test.status in (Status.PASS, Status.XPASS) for test in counted)
    return f"{passed}/{len(counted)} passed"


def difference_text(difference: float) -> str:
    return number_text(difference, 2)


def main_metric(row: Row) -> str | None:
    """The name of the figure that stands for the job's speed."""
    if "latency_p50" in row.metrics:
        return "latency_p50"
    if isinstance(row.job.work, ModelSpec):
        return None
    own = _own_metrics(row)
    return next((name for name in own if row.metrics[name].better), own[0] if own else None)


def speed_title(rows: Sequence[Row]) -> str:
    """Scripts may report a throughput, or anything else."""
    units = (row.metrics[name].unit for row in rows if (name := main_metric(row)))
    return "latency" if all(unit in ("ns", "us", "µs", "ms", "s") for unit in units) else "latency/perf"


def speed_text(row: Row) -> str:
    name = main_metric(row)
    return "" if name is None else _speed(name, row.metrics[name])


def device_text(row: Row) -> str:
    """What did the work, as the launch recorded it: a provider of onnxruntime, another engine, or a script's GPUs."""
    if row.shown is None:
        return ""
    indexes = ",".join(str(gpu.index) for gpu in row.shown.gpus)
    if not isinstance(row.job.work, ModelSpec):
        return f"gpu{indexes}" if indexes else "CPU" if row.shown.command else ""
    software = row.shown.verdict.software
    if provider := software.get("provider", "").removesuffix("ExecutionProvider"):
        return one_line(f"{provider} gpu{indexes}" if indexes and provider != "CPU" else provider)
    engine, target = software.get("engine", ""), software.get("target", "")
    if engine == "ort":
        return ""
    return one_line(f"{engine} {target}{indexes if target == 'gpu' else ''}")


def device_kind(row: Row) -> str:
    """As `device_text`, whichever of the machine's GPUs it was."""
    return re.sub(r"gpu\d+$", "gpu", device_text(row))


def unusual_device(row: Row, usual: str) -> str:
    return "" if device_kind(row) == usual else device_text(row)


def parts_of(row: Row) -> list[Part]:
    if isinstance(row.job.work, ModelSpec):
        return [_size(row, test) for test in row.tests]
    names = _own_metrics(row)
    parts = [
        Part(one_line(name), speed=quantity_text(row.metrics[name].value, row.metrics[name].unit))
        for name in names[:_MAX_METRICS]
    ]
    if len(names) > _MAX_METRICS:
        parts.append(Part(f"and {len(names) - _MAX_METRICS:,} more"))
    return parts if len(parts) > 1 else []


def outputs_of(row: Row) -> list[OutputResult]:
    """Those that passed come last."""
    return sorted(verdict_of(row).outputs, key=lambda output: output.status is Status.PASS)


def output_figures(output: OutputResult) -> dict[str, str]:
    """The measures that apply to an output, by their labels."""
    figures = {}
    if output.max_diff is not None:
        place = f" at {output.max_diff_at}" if output.max_diff_at and output.max_diff else ""
        figures["max difference"] = number_text(output.max_diff) + place
    if output.max_diff != 0 or output.status is not Status.PASS:
        measures = (
            ("mismatches", output.mismatch_share, share_text),
            ("RMS error", output.rms_error, number_text),
            ("cosine", output.cosine, "{:.6f}".format),
            ("top-1 agreement", output.top1_agreement, share_text),
        )
        figures |= {label: text_of(value) for label, value, text_of in measures if value is not None}
    if output.tolerance:
        figures["tolerance"] = output.tolerance
    if output.passing_tolerance is not None and output.status is Status.FAIL:
        figures["would pass at"] = f"tolerance {output.passing_tolerance:g}"
    return {label: shortened(one_line(figure), 300) for label, figure in figures.items()}


def timing_figures(row: Row) -> dict[str, str]:
    """A model's timings, a few to a line. A line of which nothing was measured is empty."""

    def listed(labels: dict[str, str]) -> str:
        measured = ((label, row.metrics[name]) for name, label in labels.items() if name in row.metrics)
        return ", ".join(f"{label} {quantity_text(metric.value, metric.unit)}".lstrip() for label, metric in measured)

    return {label: listed(labels) for label, labels in _TIMINGS.items()}


def remarks_of(row: Row) -> list[str]:
    """All that qualifies a row, but for the reason of one that needs attention or is an `xpass`."""
    remarks = []
    if row.reason and not needs_attention(row.status) and row.status is not Status.XPASS:
        remarks.append(f"{row.status}: {row.reason}")
    share = row.metrics.get("cpu_share")
    provider = verdict_of(row).software.get("provider", _CPU_PROVIDER)
    if share and share.value >= NOTABLE_CPU_SHARE and provider != _CPU_PROVIDER:
        remarks.append(f"{share_text(share.value)} of the profiled time was spent on the CPU (cpu_share)")
    remarks += row.notes
    remarks += (f"warning: {warning}" for warning in row.warnings)
    return list(dict.fromkeys(shortened(one_line(remark), 1000) for remark in remarks))


def _task_score(row: Row) -> str | None:
    task = row.job.work.task if isinstance(row.job.work, ModelSpec) else None
    names = (task.metric, *_TASK_SCORES) if task and task.metric else _TASK_SCORES
    return next((name for name in names if name in row.metrics), None)


def _own_metrics(row: Row) -> list[str]:
    """What a script reported, but for what stands under accuracy."""
    elsewhere = (_task_score(row), "max_diff")
    return [name for name in row.metrics if name not in elsewhere and name not in _SENSORS]


def _speed(name: str, metric: Metric) -> str:
    # `performance: 42 samples_per_second` has a name and no unit.
    return quantity_text(metric.value, metric.unit or re.sub(r"_per_sec(ond)?$", "/s", name))


def _size(row: Row, test: CaseResult) -> Part:
    latency = row.metrics.get(f"latency_p50@{test.name.partition('=')[2]}")
    outputs = (output for output in verdict_of(row).outputs if output.case == test.name)
    differences = [output.max_diff for output in outputs if output.max_diff is not None]
    accuracy = f"diff {difference_text(max(differences))}" if differences else ""
    return Part(one_line(test.name), test.status, accuracy, _speed("latency_p50", latency) if latency else "")
