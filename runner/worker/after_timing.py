"""The untimed runs that follow the timing: the timed sample once more, and the edge cases.

A run cannot be interrupted, so each starts only if the runs so far say that it will end within the job's time limit.
"""

from __future__ import annotations

import math
import time

from runner.worker import protocol
from runner.worker.engines import Engine
from runner.worker.failures import EngineFailure
from runner.worker.inputs import load_inputs
from runner.worker.journal import Journal
from runner.worker.probe import time_left_s
from runner.worker.protocol import EdgeCase, GroupResult, Request
from runner.worker.values import Values, save_values

# Estimates are rough, and the checks that come later need time too.
_MARGIN = 3.0
# Less than this is spent on any job, even one whose limit is all kept in reserve.
_NEGLIGIBLE_S = 0.1


class Pace:
    """How long the engine has taken to get ready for inputs, and to run them."""

    def __init__(self) -> None:
        self._prepare_s = 0.0
        self._run_s = 0.0
        self._shapes: dict[str, tuple[int, ...]] = {}

    def record(self, inputs: Values, *, prepare_s: float, run_s: float) -> None:
        shapes = shapes_of(inputs)
        self._prepare_s = max(self._prepare_s, prepare_s)
        self._run_s = max(self._run_s, run_s) if shapes == self._shapes else run_s
        self._shapes = shapes

    def estimate_s(self, inputs: Values) -> float:
        """Estimate one run. Inputs of other shapes than the last may have the engine compile again."""
        shapes = shapes_of(inputs)
        if shapes == self._shapes:
            return self._run_s
        growth = _elements(shapes) / max(_elements(self._shapes), 1)
        return self._prepare_s + self._run_s * max(growth, 1.0)


def rerun_timed_sample(engine: Engine, request: Request, index: int, journal: Journal, pace: Pace) -> None:
    """Keep the outputs of one more call, which show an engine that goes wrong on later calls."""
    inputs = load_inputs(request.groups[index].inputs[0])
    if not _has_time(request, journal, pace.estimate_s(inputs)):
        return
    journal.enter("run")
    save_values(journal.out / protocol.rerun_file(index), engine.run(inputs, request.kept_outputs))
    journal.update_group(rerun_written=True)


def run_edge_cases(engine: Engine, request: Request, journal: Journal, pace: Pace) -> None:
    """Run each edge case. A failure ends only its own case."""
    for case in request.edge_cases:
        journal.enter("run", case.name)
        try:
            result = GroupResult(case.name, _run_edge_case(engine, request, case, journal, pace))
        except EngineFailure as failure:
            result = GroupResult(case.name, failure=failure.record(journal.progress.phase))
        except MemoryError:
            failure_record = EngineFailure("oom", "the worker ran out of memory").record(journal.progress.phase)
            result = GroupResult(case.name, failure=failure_record)
        journal.update(edge_cases=(*journal.response.edge_cases, result))
    if request.edge_cases:
        journal.enter("run", "")


def finished_edge_cases(request: Request, journal: Journal) -> list[EdgeCase]:
    finished = {result.name for result in journal.response.edge_cases if result.outputs_written}
    return [case for case in request.edge_cases if case.name in finished]


def _run_edge_case(engine: Engine, request: Request, case: EdgeCase, journal: Journal, pace: Pace) -> int:
    """Return how many samples were run: all, or none where time is short."""
    for sample, path in enumerate(case.inputs):
        inputs = load_inputs(path)
        if sample == 0 and not _has_time(request, journal, pace.estimate_s(inputs) * len(case.inputs)):
            return 0
        began = time.perf_counter()
        engine.prepare(inputs)
        journal.enter("run")
        started = time.perf_counter()
        outputs = engine.run(inputs, request.kept_outputs)
        pace.record(inputs, prepare_s=started - began, run_s=time.perf_counter() - started)
        save_values(journal.out / protocol.output_file(case.number, sample), outputs)
        del outputs  # or the next run would hold two sets
    return len(case.inputs)


def _has_time(request: Request, journal: Journal, estimate_s: float) -> bool:
    left_s = time_left_s(request, journal)
    return left_s is None or estimate_s * _MARGIN < max(left_s, _NEGLIGIBLE_S)


def shapes_of(inputs: Values) -> dict[str, tuple[int, ...]]:
    return {name: tuple(getattr(value, "shape", ())) for name, value in inputs.items()}


def _elements(shapes: dict[str, tuple[int, ...]]) -> int:
    return sum(map(math.prod, shapes.values()))
