"""Read onnxruntime's profile: how long loading took, and who spent each run's time."""

from __future__ import annotations

import bisect
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from runner.worker.protocol import CPU_PROVIDER, NodeTime

Event = dict[str, Any]

_START = '{"cat" :'
_DECODER = json.JSONDecoder(strict=False)
_KERNEL = "_kernel_time"
_HOLD_SUBGRAPHS = ("If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")


@dataclass(frozen=True)
class Kernel:
    operator: str
    provider: str
    microseconds: int
    """Without the time of the nodes in its branches or body."""
    node: str = ""


@dataclass(frozen=True)
class ProfiledRun:
    kernels: tuple[Kernel, ...]
    waiting_microseconds: int
    """The run's time outside its kernels. A GPU's work is only launched in a kernel's time, and waited for here."""
    events: tuple[Event, ...] = ()
    """The run itself, and then its nodes and whatever a GPU's own profiler added."""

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

    def node_times(self) -> tuple[NodeTime, ...]:
        """Each node's median time in a run. One in a loop counts with all its turns."""
        totals: list[Counter[tuple[str, str, str]]] = [Counter() for _ in self._warm_runs]
        for total, run in zip(totals, self._warm_runs):
            for kernel in run.kernels:
                total[kernel.node, kernel.operator, kernel.provider] += kernel.microseconds
        nodes = dict.fromkeys(node for total in totals for node in total)
        return tuple(NodeTime(*node, _median([total[node] for total in totals]) / 1e3) for node in nodes)

    def typical_events(self) -> tuple[Event, ...]:
        """The events of the run that took the median time."""
        runs = sorted(self._warm_runs, key=lambda run: run.events[0]["dur"])
        return runs[len(runs) // 2].events if runs else ()

    def of_runs_named(self, name: str, names: Sequence[str]) -> Profile:
        """Keep some runs. `names` has one for each run."""
        return Profile(self.load_ms, tuple(run for run, own in zip(self.runs, names) if own == name))

    @property
    def _warm_runs(self) -> tuple[ProfiledRun, ...]:
        """The runs after the first, which may compile."""
        return self.runs[1:] or self.runs


def take_profile(path: str) -> Profile:
    """Read a profile, and remove its file."""
    with open(path, encoding="utf-8", errors="replace") as file:
        # Older versions write node names unescaped, so the file as a whole need not be JSON:
        # https://github.com/microsoft/onnxruntime/blob/037fbc7bc472/onnxruntime/core/common/profiler.cc
        events = [event for text in file.read().split(f"\n{_START}")[1:] if (event := _event(_START + text))]
    os.unlink(path)
    loading = [event["dur"] / 1e3 for event in events if event["name"].startswith("model_loading")]

    # Some builds write events as they end, and others sort them by their start (the same file), so times decide.
    runs = [event for event in events if event["cat"] == "Session" and event["name"] == "model_run"]
    runs.sort(key=lambda run: run["ts"])
    starts = [run["ts"] for run in runs]
    within: list[list[Event]] = [[] for _ in runs]
    for event in events:
        if _is_node(event) or event["cat"] == "Kernel":
            runs_begun = bisect.bisect_right(starts, event["ts"])
            if runs_begun:
                within[runs_begun - 1].append(event)
    return Profile(loading[0] if loading else None, tuple(map(_run, runs, within)))


def _is_node(event: Event) -> bool:
    return bool(event["cat"] == "Node" and event["name"].endswith(_KERNEL))


def _event(text: str) -> Event | None:
    start, _, rest = text.partition('"name" :"')
    node, mark, end = rest.rpartition(_KERNEL)
    for spelling in (text, f'{start}"name" :{json.dumps(node)[:-1]}{mark}{end}'):
        with suppress(ValueError):
            event: Event = _DECODER.raw_decode(spelling)[0]
            return event
    return None


def _run(run: Event, events: list[Event]) -> ProfiledRun:
    nodes = list(filter(_is_node, events))
    kernels = tuple(
        Kernel(node["args"]["op_name"], node["args"]["provider"], own, node["name"].removesuffix(_KERNEL))
        for node, own in zip(nodes, _own_times(nodes))
    )
    return ProfiledRun(kernels, max(0, run["dur"] - sum(kernel.microseconds for kernel in kernels)), (run, *events))


def _own_times(nodes: list[Event]) -> list[int]:
    """The time of an If or a Loop includes that of the nodes within it, which are listed too."""
    own = [node["dur"] for node in nodes]
    open_by_thread: dict[object, list[int]] = {}
    for index in sorted(range(len(nodes)), key=lambda index: (nodes[index]["ts"], -nodes[index]["dur"])):
        node = nodes[index]
        around = open_by_thread.setdefault(node.get("tid"), [])
        while around and nodes[around[-1]]["ts"] + nodes[around[-1]]["dur"] <= node["ts"]:
            around.pop()
        if around:
            own[around[-1]] = max(0, own[around[-1]] - node["dur"])
        if node["args"]["op_name"] in _HOLD_SUBGRAPHS:
            around.append(index)
    return own


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]
