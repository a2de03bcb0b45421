"""Run one test of LoadGen."""

from __future__ import annotations

import importlib
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.worker.failures import EngineFailure
from runner.worker.load.messages import DETAIL_LOG, DetailLog, Load, read_detail_log
from runner.worker.load.sampling import OutputSampler
from runner.worker.values import Values

MIN_QUERIES = {"single-stream": 64, "multi-stream": 662, "server": 459, "offline": 1}
"""The fewest with which LoadGen's early stopping can vouch for the scenario's percentile."""

_SCENARIOS = {"single-stream": "SingleStream", "multi-stream": "MultiStream", "server": "Server", "offline": "Offline"}


def import_loadgen(library: str) -> Any:
    if library:
        sys.path.insert(0, library)
    try:
        return importlib.import_module("mlperf_loadgen")
    except ImportError as error:
        remedy = "Its wheel needs glibc and libstdc++. Add those, or mlcommons-loadgen itself, to the release."
        raise EngineFailure("error", f"the release's Python cannot import LoadGen: {error}. {remedy}") from error


class LoadGen:
    """Answers LoadGen's queries one sample at a time, in the thread that loaded the model."""

    def __init__(self, load: Load, calls: Mapping[int, Callable[[], Values]], sampler: OutputSampler) -> None:
        self._library = import_loadgen(load.library)
        self._load = load
        self._calls = list(calls.items())
        self._sampler = sampler
        self._error: BaseException | None = None
        self.min_queries = MIN_QUERIES[load.scenario]
        self._busy_s, self._answered = 0.0, 0

    @property
    def capacity(self) -> float:
        """The samples a second that the model would manage if it never waited, by the latest test."""
        return self._answered / self._busy_s

    def test(self, folder: Path, rate: float, duration_s: float, bound_ms: float | None) -> DetailLog:
        """Run a test at `rate` samples a second, and return its log. Raises what the model raised."""
        library = self._library
        folder.mkdir(parents=True)
        self._busy_s, self._answered = 0.0, 0
        logging = library.LogSettings()
        logging.log_output.outdir = str(folder)
        logging.enable_trace = False
        settings = self._settings(rate, duration_s, bound_ms)

        # A server's queries must go on arriving while one is being answered.
        waiting: queue.SimpleQueue[Sequence[Any] | None] = queue.SimpleQueue()
        is_server = self._load.scenario == "server"
        system = library.ConstructSUT(waiting.put if is_server else self._answer, lambda: None)
        samples = library.ConstructQSL(len(self._calls), len(self._calls), lambda _: None, lambda _: None)

        def start() -> None:
            try:
                library.StartTestWithLogSettings(system, samples, settings, logging, "")  # "": no audit.config
            finally:
                waiting.put(None)

        if is_server:
            sender = threading.Thread(target=start, daemon=True)
            sender.start()
            for query in iter(waiting.get, None):
                self._answer(query)
            sender.join()
        else:
            start()
        library.DestroyQSL(samples)
        library.DestroySUT(system)
        if self._error:
            raise self._error
        return read_detail_log((folder / DETAIL_LOG).read_text(errors="replace"))

    def _answer(self, query: Sequence[Any]) -> None:
        complete, response = self._library.QuerySamplesComplete, self._library.QuerySampleResponse
        for sample in query:
            number, call = self._calls[sample.index]
            outputs = None
            started = time.perf_counter()
            if not self._error:
                try:
                    outputs = call()
                except BaseException as error:  # LoadGen would wait for ever for the answers that are left
                    self._error = error
            run_s = time.perf_counter() - started
            complete([response(sample.id, 0, 0)])
            self._busy_s += run_s
            self._answered += 1
            if outputs is not None:
                self._sampler.offer(number, outputs, run_s)

    def _settings(self, rate: float, duration_s: float, bound_ms: float | None) -> Any:
        library, load = self._library, self._load
        settings = library.TestSettings()
        settings.scenario = getattr(library.TestScenario, _SCENARIOS[load.scenario])
        settings.mode = library.TestMode.PerformanceOnly
        settings.min_duration_ms = max(1, round(duration_s * 1e3))
        settings.min_query_count = self.min_queries
        settings.sample_index_rng_seed = settings.schedule_rng_seed = load.seed
        if load.scenario == "single-stream":
            settings.single_stream_expected_latency_ns = max(1, round(1e9 / rate))
        elif load.scenario == "multi-stream":
            settings.multi_stream_samples_per_query = load.samples_per_query
            settings.multi_stream_expected_latency_ns = max(1, round(1e9 * load.samples_per_query / rate))
        elif load.scenario == "server":
            assert bound_ms is not None
            settings.server_target_qps = rate
            settings.server_target_latency_ns = max(1, round(bound_ms * 1e6))
        else:
            settings.offline_expected_qps = rate
        return settings
