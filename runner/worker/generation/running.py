"""The steps of a request to generate: a short trial, the check, the timing, the check again, and any load."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from statistics import median
from typing import Any

import numpy as np

from runner.worker.engines import Engine
from runner.worker.generation.graphs import LoadedGraph, load_graphs
from runner.worker.generation.loop import Feeds, Loop, Stepper
from runner.worker.generation.messages import (
    CHECKED_FILE,
    FIRST_TOKEN,
    LATER_TOKEN,
    LOGITS,
    RECHECKED_FILE,
    Generation,
    Recompiling,
    is_much_slower,
)
from runner.worker.inputs import load_inputs
from runner.worker.journal import Journal
from runner.worker.probe import time_left_s
from runner.worker.protocol import Request, Timing
from runner.worker.timing import measure
from runner.worker.values import Values, save_values

_TRIAL_STEPS = 6
# The first two steps also pay for whatever an engine does once.
_SETTLING_STEPS = 2
_PROFILED_GENERATIONS, _PROFILING_S = 6, 3.0
_FIRST_TOKEN_SAMPLES, _FIRST_TOKEN_S = 10, 2.0
_MARGIN = 1.5


def generate(request: Request, generation: Generation, journal: Journal) -> Engine:
    """Carry out the generation. Return the engine of the prompt's graph, which is the one that a task runs on."""
    journal.begin_group("")
    graphs = load_graphs(request, generation.decoder, journal)
    with ExitStack() as stack:
        stack.callback(journal.record_peak_memory)
        stack.enter_context(graphs[0].errors())
        _Generator(request, generation, graphs, journal).run()
    return graphs[0].engine


def profile_generation(request: Request, generation: Generation, journal: Journal) -> None:
    graphs = load_graphs(request, generation.decoder, journal)
    with graphs[0].errors():
        _Generator(request, generation, graphs, journal).profile(generations=_PROFILED_GENERATIONS)


class _Generator:
    def __init__(
        self, request: Request, generation: Generation, graphs: Sequence[LoadedGraph], journal: Journal
    ) -> None:
        self._request = request
        self._graphs = graphs
        self._journal = journal
        self._kept_steps = frozenset(generation.kept_steps)
        tokens = load_inputs(generation.tokens)
        self._continuation = np.asarray(tokens["continuation"])
        steppers = [graph.stepper for graph in graphs]
        self._loop = Loop(generation.decoder, steppers, np.asarray(tokens["prompt"]), self._continuation.shape[1])
        self._profiled: list[tuple[Stepper, str]] = []
        self._latest_feeds: dict[str, Feeds] = {}

    def run(self) -> None:
        journal = self._journal
        if self._graphs[-1].compiles_each_length:
            self._update(recompiling=Recompiling())
        journal.enter("run")
        self._try_lengths()
        self.profile(generations=_PROFILED_GENERATIONS if self._request.profile_operators else 0)

        journal.enter("run")
        started = time.perf_counter()
        checked = self._check(CHECKED_FILE)
        checking_s = time.perf_counter() - started
        self._update(checked=True)

        journal.enter("timing")
        self._time()
        journal.enter("run")
        left_s = time_left_s(self._request, journal)
        if left_s is None or checking_s * _MARGIN < left_s:
            self._check(RECHECKED_FILE)
            self._update(rechecked=True)
        if self._request.load:
            from runner.worker.load.scenarios import run_scenario

            run_scenario(self._request, self._request.load, {0: (self._query, {LOGITS: checked[LOGITS]})}, journal)

    def _try_lengths(self) -> None:
        """Run the first steps twice each. An engine that compiles for each length is far faster the second time."""
        pairs: list[tuple[float, float]] = []
        started = time.perf_counter()
        for number, (stepper, feeds, _) in enumerate(islice(self._loop.steps(self._continuation), _TRIAL_STEPS)):
            first_ms = (time.perf_counter() - started) * 1e3
            if number == 0:
                self._journal.update_group(first_run_ms=first_ms)
            started = time.perf_counter()
            stepper.step(feeds)
            pairs.append((first_ms, (time.perf_counter() - started) * 1e3))
            self._profiled += [(stepper, ""), (stepper, _profile_name(number))]
            self._latest_feeds[_profile_name(number)] = feeds
            started = time.perf_counter()
        settled = pairs[_SETTLING_STEPS:]
        is_seen = len(settled) > 1 and all(is_much_slower(*pair) for pair in settled)
        if is_seen or self._graphs[-1].compiles_each_length:
            firsts, seconds = zip(*(settled or pairs))
            self._update(recompiling=Recompiling(median(firsts), median(seconds)))

    def profile(self, generations: int) -> None:
        """Make up to this many more short generations, and end the engines' profiles of all steps so far."""
        self._journal.enter("profile")
        deadline = time.monotonic() + _PROFILING_S
        for done in range(generations):
            if done > 1 and time.monotonic() > deadline:
                break
            steps = islice(self._loop.steps(self._continuation), _TRIAL_STEPS)
            for number, (stepper, feeds, _) in enumerate(steps):
                self._profiled.append((stepper, _profile_name(number)))
                self._latest_feeds[_profile_name(number)] = feeds
        for graph in self._graphs:
            graph.profile([name for stepper, name in self._profiled if stepper is graph.stepper], self._latest_feeds)
        self._latest_feeds.clear()

    def _check(self, file: str) -> Values:
        values: Values = dict(self._loop.recorded(self._continuation, self._kept_steps)[0])
        save_values(self._journal.out / file, values)
        return values

    def _query(self) -> Values:
        return dict(self._loop.recorded(self._continuation, self._kept_steps, with_cache=False)[0])

    def _time(self) -> None:
        timing, journal = self._request.timing, self._journal
        is_automatic = timing == Timing()
        recompiles = journal.response.generation.recompiling is not None
        if is_automatic and recompiles:  # the check has warmed up whatever can be
            timing = Timing(warmup=0, iterations=1)
        runs: list[list[int]] = []
        on_gpu = self._graphs[0].engine.on_gpu
        measured = measure(lambda: runs.append(self._loop.timed()), timing, on_gpu=on_gpu, has_many_parts=True)
        intervals = [np.diff(times) / 1e6 for times in runs[measured.warmup_runs :]]
        first_ms = [float(each[0]) for each in intervals]
        deadline = time.monotonic() + _FIRST_TOKEN_S
        while is_automatic and not recompiles and len(first_ms) < _FIRST_TOKEN_SAMPLES and time.monotonic() < deadline:
            start, end = self._loop.timed(later_tokens=0)
            first_ms.append((end - start) / 1e6)
        later_ms = tuple(tuple(each[1:].tolist()) for each in intervals)
        self._update(first_token_ms=tuple(first_ms), later_tokens_ms=later_ms)
        journal.update_group(warmup_runs=measured.warmup_runs, warnings=measured.warnings)
        journal.record_peak_memory()

    def _update(self, **fields: Any) -> None:
        self._journal.update(generation=replace(self._journal.response.generation, **fields))


def _profile_name(step: int) -> str:
    return LATER_TOKEN if step else FIRST_TOKEN
