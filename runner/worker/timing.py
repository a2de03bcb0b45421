"""Time a call: warm it up, sample it for a bounded while, and say whether its time had settled."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from runner.worker.protocol import Timing

MAX_SAMPLES = 1_000_000
SETTLED_WITHIN = 0.10

_MIN_TO_JUDGE = 10
_TRIES = 3
_RETRY_WITHIN_S = 2.0

Goals = tuple[tuple[int, float], ...]
"""Pairs of a number of runs and a time in seconds. Runs go on until both parts of any one pair are reached."""

_CPU_WARMUP: Goals = ((3, 0.05), (1, 1.0))
# A GPU takes a while to raise its clocks.
_GPU_WARMUP: Goals = ((10, 0.5), (1, 2.0))
_SAMPLING: Goals = ((2000, 0.0), (50, 0.25), (10, 2.0), (3, 5.0), (1, 20.0))


@dataclass(frozen=True)
class Measurement:
    samples_ms: tuple[float, ...]
    warmup_runs: int
    warnings: tuple[str, ...]


def measure(
    call: Callable[[], object],
    timing: Timing,
    *,
    on_gpu: bool = False,
    clock: Callable[[], int] = time.perf_counter_ns,
    has_many_parts: bool = False,
) -> Measurement:
    """Time a call. One that `has_many_parts` times those itself, so a few runs of it are no reason for doubt."""
    warmup = _GPU_WARMUP if on_gpu else _CPU_WARMUP
    is_automatic = timing.iterations is None and timing.duration_s is None
    sampling = _SAMPLING if is_automatic else ((timing.iterations or 1, timing.duration_s or 0.0), (MAX_SAMPLES, 0.0))
    warmup_runs = len(_sample(call, warmup if timing.warmup is None else ((timing.warmup, 0.0),), clock))
    started = clock()
    samples = _sample(call, sampling, clock)
    # Samples that still drift were warm-up after all. The user's own counts are kept as they are.
    retries = _TRIES - 1 if timing == Timing() else 0
    for _ in range(retries):
        if abs(_drift(samples)) <= SETTLED_WITHIN or clock() - started > _RETRY_WITHIN_S * 1e9:
            break
        warmup_runs += len(samples)
        samples = _sample(call, sampling, clock)
    doubts = _doubts(samples, is_automatic and not has_many_parts)
    return Measurement(tuple(sample / 1e6 for sample in samples), warmup_runs, doubts)


def _sample(call: Callable[[], object], goals: Goals, clock: Callable[[], int]) -> list[int]:
    """The time of each run, in nanoseconds. Between runs it does next to nothing, so the caches stay warm."""
    samples: list[int] = []
    collects = gc.isenabled()
    gc.disable()
    try:
        began = now = clock()
        while runs := _runs_until_next_look(goals, len(samples), (now - began) / 1e9):
            for _ in range(runs):
                start = clock()
                call()
                now = clock()
                samples.append(now - start)
    finally:
        if collects:
            gc.enable()
    return samples


def _runs_until_next_look(goals: Goals, count: int, elapsed_s: float) -> int:
    """How many runs to make before the goals are looked at again: none once one is reached."""
    if any(count >= runs and elapsed_s >= seconds for runs, seconds in goals):
        return 0
    in_ten_milliseconds = math.floor(count * 0.01 / elapsed_s) if elapsed_s else 1
    return max(1, min(in_ten_milliseconds, count, *(runs - count for runs, _ in goals if runs > count)))


def _drift(samples: list[int]) -> float:
    """By what share the median of the second half differs from that of the first."""
    if len(samples) < _MIN_TO_JUDGE:
        return 0.0
    half = len(samples) // 2
    first, second = (sorted(part)[half // 2] for part in (samples[:half], samples[-half:]))
    return second / first - 1 if first else 0.0


def _doubts(samples: list[int], is_automatic: bool) -> tuple[str, ...]:
    if abs(drift := _drift(samples)) > SETTLED_WITHIN:
        return (
            f"the timing never settled: its second half was {abs(drift):.0%} {'slower' if drift > 0 else 'faster'}",
        )
    if is_automatic and len(samples) < _MIN_TO_JUDGE:
        return (f"the model is so slow that only {len(samples)} of its runs were timed; `iterations` asks for more",)
    return ()
