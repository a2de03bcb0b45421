"""Run a scenario: calibrate the rate, test until the result is valid, and for a server search for the highest rate."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

from runner.worker.failures import EngineFailure
from runner.worker.journal import Journal
from runner.worker.load.loadgen import LoadGen
from runner.worker.load.messages import LOG_FOLDER, DetailLog, Load, Trial, load_file
from runner.worker.load.sampling import OutputSampler
from runner.worker.probe import time_left_s
from runner.worker.protocol import Request
from runner.worker.values import Values, save_values

Samples = Mapping[int, tuple[Callable[[], Values], Values]]
"""By each input's number, the call that runs it, and the outputs that it gave first."""

BOUND_OVER_LATENCY, MIN_DEFAULT_BOUND_MS = 10, 50.0
_CALIBRATION_RUNS, _CALIBRATION_S = 3, 0.2
# A test ends early, and is invalid, where the model is faster than LoadGen was told.
_HEADROOM = 1.2
_TRIES = 5
_SEARCH_TRIAL_S = 1.0
_SEARCH_PRECISION = 1 / 20
_LOWEST_SHARE = 1 / 16
_STEP_DOWN = 0.9
_MOST_DOUBLINGS = 3


def run_scenario(request: Request, load: Load, samples: Samples, journal: Journal) -> None:
    journal.enter("load")
    sampler = OutputSampler({number: first for number, (_, first) in samples.items()})
    calls = {number: call for number, (call, _) in samples.items()}
    loadgen = LoadGen(load, calls, sampler)
    alone_ms = _calibrate(calls, sampler)
    tests = ScenarioTests(request, load, loadgen, journal, capacity=1e3 / fmean(alone_ms))
    tests.update(alone_ms=median(alone_ms))

    deciding = tests.serve() if load.scenario == "server" else tests.run_until_long_enough()
    for file in list(deciding.iterdir()):
        file.rename(deciding.parent / file.name)
    deciding.rmdir()
    kept = sampler.kept()
    for number, (_, outputs) in enumerate(kept):
        save_values(journal.out / load_file(number), outputs)
    counts = {"samples_run": sampler.offered, "samples_compared": sampler.compared}
    tests.update(finished=True, written=tuple(sample for sample, _ in kept), capacity=loadgen.capacity, **counts)
    journal.enter("run")


def _calibrate(calls: Mapping[int, Callable[[], Values]], sampler: OutputSampler) -> list[float]:
    """Return the milliseconds of samples that run back to back."""
    times_ms: list[float] = []
    deadline = time.monotonic() + _CALIBRATION_S
    for number, call in itertools.cycle(calls.items()):
        if len(times_ms) > _CALIBRATION_RUNS and time.monotonic() > deadline:
            break
        started = time.perf_counter()
        outputs = call()
        run_s = time.perf_counter() - started
        sampler.offer(number, outputs, run_s)
        times_ms.append(run_s * 1e3)
    return times_ms[1:]  # the first may have had to make the engine ready


class ScenarioTests:
    """The tests of one scenario. Those methods that decide return the folder of the deciding one."""

    def __init__(self, request: Request, load: Load, loadgen: LoadGen, journal: Journal, capacity: float) -> None:
        self._request = request
        self._load = load
        self._loadgen = loadgen
        self._journal = journal
        self._capacity = capacity
        self._bound_ms: float | None = None
        self._doublings = 0

    def update(self, **fields: Any) -> None:
        self._journal.update(load=replace(self._journal.response.load, **fields))

    def run_until_long_enough(self) -> Path:
        rate, duration_s = self._capacity * _HEADROOM, self._load.duration_s
        self._require_time(self._capacity, duration_s)
        for _ in range(_TRIES):
            log = self._test(rate, duration_s)
            if log.values.get("result_min_duration_met", True) or not self._has_time(self._capacity, duration_s):
                break
            rate = max(rate, _rate_reached(log, self._load)) * _HEADROOM
        return self._latest

    def serve(self) -> Path:
        load, alone_ms = self._load, self._journal.response.load.alone_ms
        self._bound_ms = load.latency_bound_ms or max(MIN_DEFAULT_BOUND_MS, BOUND_OVER_LATENCY * alone_ms)
        self.update(latency_bound_ms=self._bound_ms)
        # Where even a lone query is too slow, one test is enough to have LoadGen say so.
        if load.rate or alone_ms > self._bound_ms:
            rate = load.rate or self._capacity / 2
            self._require_time(rate, load.duration_s)
            self._test_until_sure(rate, load.duration_s)
            return self._latest
        self._require_time(self._capacity / 2, load.duration_s)
        best = self._search(min(load.duration_s, _SEARCH_TRIAL_S))
        if best is None:
            return self._latest
        rate, folder = best
        return self._confirm(rate) if load.duration_s > _SEARCH_TRIAL_S else folder

    def _search(self, duration_s: float) -> tuple[float, Path] | None:
        """Bisect the rates below the model's capacity. Above it the queue only grows, which a short test may miss."""
        best = None
        low, high = 0.0, self._capacity
        while high - low > _SEARCH_PRECISION * high and high > _LOWEST_SHARE * self._capacity:
            rate = (low + high) / 2
            if self._journal.response.load.trials and not self._has_time(rate, duration_s + self._load.duration_s):
                self.update(cut_short=True)
                break
            # Near the highest rate, every test is unsure. Longer ones are worth it only until some rate holds.
            test = self._test if best else self._test_until_sure
            if test(rate, duration_s).is_valid:
                low, best = rate, (rate, self._latest)
                if high == self._capacity:  # the calibration may have met a slow moment
                    high = self._capacity = max(high, self._loadgen.capacity)
            else:
                high = rate
        return best

    def _confirm(self, rate: float) -> Path:
        """Hold the rate that short tests found for the whole duration, or else a lower one."""
        duration_s = self._load.duration_s
        for _ in range(_TRIES):
            if self._test(rate, duration_s).is_valid:
                break
            rate *= _STEP_DOWN
            if not self._has_time(rate, duration_s):
                self.update(cut_short=True)
                break
        return self._latest

    def _test_until_sure(self, rate: float, duration_s: float) -> DetailLog:
        """In the fewest queries, even one late answer is too many. So test longer where 99% were in time."""
        log = self._test(rate, duration_s)
        while log.needs_more_queries and self._doublings < _MOST_DOUBLINGS:
            queries = 2 * int(log.values["result_query_count"])
            if not self._has_time(rate, queries / rate):
                break
            self._doublings += 1
            self._loadgen.min_queries = queries
            log = self._test(rate, duration_s)
        return log

    def _test(self, rate: float, duration_s: float) -> DetailLog:
        trials = self._journal.response.load.trials
        log = self._loadgen.test(self._folder(len(trials) + 1), rate, duration_s, self._bound_ms)
        self.update(trials=(*trials, Trial(rate, log.is_valid)))
        self._journal.save()
        return log

    @property
    def _latest(self) -> Path:
        return self._folder(len(self._journal.response.load.trials))

    def _folder(self, number: int) -> Path:
        return self._journal.out / LOG_FOLDER / f"trial-{number}"

    def _estimate_s(self, rate: float, duration_s: float) -> float:
        load = self._load
        samples = self._loadgen.min_queries * (load.samples_per_query if load.scenario == "multi-stream" else 1)
        if load.scenario == "offline":
            duration_s *= _HEADROOM * 1.1  # LoadGen adds a tenth of its own
        return max(samples, duration_s * rate) / min(rate, self._capacity)

    def _has_time(self, rate: float, duration_s: float) -> bool:
        left_s = time_left_s(self._request, self._journal)
        return left_s is None or self._estimate_s(rate, duration_s) < left_s

    def _require_time(self, rate: float, duration_s: float) -> None:
        if not self._has_time(rate, duration_s):
            needs = f"a valid {self._load.scenario} test needs about {self._estimate_s(rate, duration_s):,.0f} s"
            cause = f"{needs} at {1e3 / self._capacity:.3g} ms a sample, more than is left of the job's timeout"
            raise EngineFailure("error", f"{cause}. Raise `timeout`, or give --timeout.")


def _rate_reached(log: DetailLog, load: Load) -> float:
    """Return the samples a second of a test that was not a server's."""
    if load.scenario == "offline":
        return float(log.values["result_samples_per_second"])
    if load.scenario == "multi-stream":
        return 1e9 * load.samples_per_query / max(float(log.values["result_mean_query_latency_ns"]), 1)
    return 1e9 / max(float(log.values["result_mean_latency_ns"]), 1)
