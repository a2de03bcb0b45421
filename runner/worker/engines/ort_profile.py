"""Read onnxruntime's profile: how long loading took, and who spent each run's time."""

from __future__ import annotations

import bisect
import json
import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from runner.worker.protocol import CPU_PROVIDER

_START = '{"cat" :'


@dataclass(frozen=True)
class Kernel:
    operator: str
    provider: str
    microseconds: int


@dataclass(frozen=True)
class ProfiledRun:
    kernels: tuple[Kernel, ...]
    waiting_microseconds: int
    """The run's time outside its kernels. A GPU's work is only launched in a kernel's time, and waited for here."""

    @property
    def cpu_share(self) -> float:
        on_cpu = [kernel for kernel in self.kernels if kernel.provider == CPU_PROVIDER]
        if len(on_cpu) == len(self.kernels):
            return 1.0 if on_cpu else 0.0
        total = sum(kernel.microseconds for kernel in self.kernels) + self.waiting_microseconds
        return sum(kernel.microseconds for kernel in on_cpu) / max(total, 1)


@dataclass(frozen=True)
class Profile:
    load_ms: float | None
    runs: tuple[ProfiledRun, ...]

    @property
    def cpu_share(self) -> float | None:
        return _median([run.cpu_share for run in self._warm_runs]) if self.runs else None

    @property
    def is_all_on_cpu(self) -> bool:
        return {kernel.provider for run in self.runs for kernel in run.kernels} == {CPU_PROVIDER}

    def operator_counts(self) -> dict[str, int]:
        return dict(Counter(kernel.operator for run in self.runs[-1:] for kernel in run.kernels))

    def operator_ms(self, provider: str | None = None) -> dict[str, float]:
        """Each operator type's time in the median run, the longest first."""
        totals: list[Counter[str]] = [Counter() for _ in self._warm_runs]
        for total, run in zip(totals, self._warm_runs):
            for kernel in run.kernels:
                if provider in (None, kernel.provider):
                    total[kernel.operator] += kernel.microseconds
        medians = {name: _median([total[name] for total in totals]) / 1e3 for name in set().union(*totals)}
        return dict(sorted(medians.items(), key=lambda item: (-item[1], item[0])))

    @property
    def _warm_runs(self) -> tuple[ProfiledRun, ...]:
        """The runs after the first, which may compile."""
        return self.runs[1:] or self.runs


def take_profile(path: str) -> Profile:
    """Read a profile, and remove its file."""
    with open(path, encoding="utf-8", errors="replace") as file:
        # Node names are written unescaped, so the file as a whole need not be JSON:
        # https://github.com/microsoft/onnxruntime/blob/037fbc7bc472/onnxruntime/core/common/profiler.cc
        events = [event for text in file.read().split(f"\n{_START}")[1:] if (event := _event(_START + text))]
    os.unlink(path)
    loading = [event["dur"] / 1e3 for event in events if event["name"].startswith("model_loading")]

    # Some builds write events as they end, and others sort them by their start (the same file), so times decide.
    runs = [event for event in events if event["cat"] == "Session" and event["name"] == "model_run"]
    runs.sort(key=lambda run: run["ts"])
    starts = [run["ts"] for run in runs]
    nodes: list[list[dict[str, Any]]] = [[] for _ in runs]
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            runs_begun = bisect.bisect_right(starts, event["ts"])
            if runs_begun:
                nodes[runs_begun - 1].append(event)
    return Profile(loading[0] if loading else None, tuple(map(_run, runs, nodes)))


def _event(text: str) -> dict[str, Any] | None:
    start, _, rest = text.partition('"name" :"')
    if "_kernel_time" in rest:
        text = f'{start}"name" :"{rest[rest.rfind("_kernel_time") :]}'
    try:
        event: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text)[0]
    except ValueError:
        return None
    return event


def _run(run: dict[str, Any], nodes: list[dict[str, Any]]) -> ProfiledRun:
    kernels = tuple(Kernel(node["args"]["op_name"], node["args"]["provider"], node["dur"]) for node in nodes)
    return ProfiledRun(kernels, max(0, run["dur"] - sum(kernel.microseconds for kernel in kernels)))


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
