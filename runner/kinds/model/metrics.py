"""The metrics of a model's job, from the worker's times and the outputs' distances."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from runner.accuracy.model_info import InputGroup
from runner.records import Metric, OutputResult
from runner.worker.protocol import GroupResult, Response

_PERCENTILES = (50, 90, 99)
_WORST_OF = {"max_diff": max, "rms_error": max, "cosine": min, "top1_agreement": min}


def timing_metrics(response: Response, groups: Sequence[InputGroup]) -> dict[str, Metric]:
    """Return the times and the memory use.

    The sizes of a dynamic batch get `latency_p50@4` and so on, and the largest gets the plain names too.
    """
    metrics: dict[str, Metric] = {}
    by_size: dict[str, Metric] = {}
    for group, result in zip(groups, response.groups, strict=False):
        own = _latencies(result, group.batch)
        if group is groups[-1]:
            metrics.update(own)
        if group.name:
            by_size.update({f"{name}@{group.size}": metric for name, metric in own.items()})
    first_run_ms = response.groups[0].first_run_ms if response.groups else None
    times = {"load_time": response.load_ms, "compile_time": response.compile_ms, "first_run": first_run_ms}
    metrics.update({name: Metric(value, "ms", "lower") for name, value in times.items() if value is not None})
    if response.peak_memory_bytes and response.peak_memory_bytes < 1 << 63:
        metrics["peak_memory"] = Metric(response.peak_memory_bytes / (1 << 20), "MiB", "lower")
    if response.cpu_share is not None:
        metrics["cpu_share"] = Metric(response.cpu_share)
    return metrics | by_size


def accuracy_metrics(outputs: Sequence[OutputResult]) -> dict[str, Metric]:
    metrics = {}
    for name, worst in _WORST_OF.items():
        if values := [value for output in outputs if (value := getattr(output, name)) is not None]:
            metrics[name] = Metric(worst(values))
    return metrics


def usable_samples(result: GroupResult) -> tuple[float, ...]:
    return tuple(sample for sample in result.samples_ms if 0 < sample < math.inf)


def _latencies(result: GroupResult, batch: int) -> dict[str, Metric]:
    if not (samples := usable_samples(result)):
        return {}
    times = dict(zip((f"latency_p{rank}" for rank in _PERCENTILES), np.percentile(samples, _PERCENTILES), strict=True))
    mean = sum(samples) / len(samples)
    return {
        **{name: Metric(float(value), "ms", "lower") for name, value in times.items()},
        "latency_mean": Metric(mean, "ms", "lower"),
        "throughput": Metric(batch * 1000 / mean, "samples/s", "higher"),
    }
