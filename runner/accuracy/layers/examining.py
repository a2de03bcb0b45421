"""Take a closer look at the layers that are not plainly right, and find the cause of those that are wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from runner.accuracy.graph.cutting import CuttableGraph
from runner.accuracy.graph.protos import tensor_value
from runner.accuracy.graph.reading import Graph, read_graph
from runner.accuracy.layers import info
from runner.accuracy.layers.info import ExamineRequest, Finding, Findings, Layer, LayerPlan
from runner.accuracy.layers.screening import is_plainly_right
from runner.accuracy.layers.trials import LayerTrial
from runner.accuracy.model_info import Habit
from runner.accuracy.opinion.known_limits import is_unreliable
from runner.accuracy.opinion.single_node import CannotRun, SingleNode
from runner.accuracy.reference.kernel_habits import nodes_for
from runner.accuracy.tolerance.distances import distances
from runner.accuracy.tolerance.pairs import OutputSample, form_fault, pairs_of
from runner.records import Status
from runner.support.units import count_text
from runner.worker.failures import EngineFailure
from runner.worker.values import Value, Values, load_file

MAX_WRONG = 3
"""After so many wrong layers, the rest are not examined."""
_MAX_VALUES_FOR_OPINION = 1 << 16


def examine(request: ExamineRequest) -> Findings:
    examiner = _Examiner(request)
    found: list[Finding] = []
    for number in request.layers:
        if sum(finding.is_wrong for finding in found) == MAX_WRONG:
            return Findings(tuple(found), is_complete=False)
        try:
            found.append(examiner.finding(number))
        except EngineFailure as failure:
            found.append(Finding(number, "undecided", reason=f"cannot be run alone on the reference: {failure}"))
    return Findings(tuple(found))


class _Examiner:
    def __init__(self, request: ExamineRequest) -> None:
        folder, model = Path(request.probe_folder), Path(request.probe.model)
        self._request = request
        self._plan = msgspec.json.decode((folder / info.PLAN_FILE).read_bytes(), type=LayerPlan)
        self._probe = CuttableGraph(model, Graph(read_graph(folder / info.PROBE_FILE).model, model))
        samples = range(self._plan.samples)
        self._inputs = [load_file(folder / info.input_file(sample)) for sample in samples]
        self._expected = [load_file(folder / info.expected_file(sample)) for sample in samples]
        self._actual = list(map(load_file, request.actual))
        self._exact = list(map(load_file, request.exact))

    def finding(self, number: int) -> Finding:
        layer = self._plan.layers[number]
        actual, expected, exact = (
            [sample.get(layer.output) for sample in side] for side in (self._actual, self._expected, self._exact)
        )
        trial = LayerTrial(self._request, self._probe, layer, self._inputs)
        if fault := _form_fault(actual, expected):
            finding = Finding(number, "wrong", reason=fault)
        else:
            result = trial.judge(actual)
            if result.status is Status.PASS:
                return Finding(number, "right")
            finding = _described(Finding(number, "wrong", reason=result.reason), layer, trial, actual, expected)
            if result.status is Status.INCONCLUSIVE:
                return replace(finding, outcome="undecided", reason=result.reason)
            if habit := self._matching_habit(trial, actual):
                return replace(finding, outcome="wrong" if habit.name == "fp16-sums" else "right", habit=habit)
            if exact and not _form_fault(exact, expected) and self._is_right(trial, exact):
                return replace(finding, outcome="saturates")
        if layer.may_reorder:
            return replace(finding, outcome="undecided", reason="sorts or selects by values that may tie")
        return _with_second_opinion(finding, layer, trial, actual, expected)

    def _is_right(self, trial: LayerTrial, results: Sequence[Value]) -> bool:
        return trial.judge(results).status is Status.PASS or self._matching_habit(trial, results) is not None

    def _matching_habit(self, trial: LayerTrial, actual: Sequence[Value]) -> Habit | None:
        habits = self._habits_in(trial.graph)
        return next((habit for habit in habits if trial.judge(actual, habit).status is Status.PASS), None)

    def _habits_in(self, layer: Graph) -> Iterator[Habit]:
        """Yield the engine's habits that could change a layer: at all its products, and then at each alone."""
        for habit in self._request.habits:
            if habit.name == "fp16-sums":
                yield habit
            elif products := nodes_for(layer, habit):
                choices = dict.fromkeys([tuple(products), *((name,) for name in products)])
                yield from (replace(habit, at=names) for names in choices)


def _form_fault(actual: Sequence[Value], expected: Sequence[Value]) -> str:
    return next(filter(None, map(form_fault, actual, expected)), "")


def _described(
    finding: Finding, layer: Layer, trial: LayerTrial, actual: Sequence[Value], expected: Sequence[Value]
) -> Finding:
    """Add how far the results are from the reference's. Integers are counted in steps, from their zero point."""
    if layer.is_on_grid:
        zero = trial.zero_point(np.asarray(expected[0]).ndim)
        actual, expected = ([np.asarray(np.asarray(each) - zero) for each in side] for side in (actual, expected))
    pairs = [pair for pair in pairs_of(list(map(OutputSample, actual, expected))) if pair.expected.dtype != object]
    if not pairs:
        return finding
    with np.errstate(all="ignore"):
        measured = distances(pairs)
    finding = replace(finding, max_diff=measured.max_diff, cosine=measured.cosine)
    if not layer.is_on_grid:
        return finding
    share = sum(int((pair.actual != pair.expected).sum()) for pair in pairs) / sum(pair.actual.size for pair in pairs)
    sides = {"lower": np.less, "higher": np.greater}
    ways = [way for way, test in sides.items() if any(test(pair.actual, pair.expected).any() for pair in pairs)]
    reason = (
        f"is off by up to {count_text(round(measured.max_diff), 'step')}, at a cosine of {measured.cosine:.6g}: "
        f"{share * 100:.3g}% of its integers {f'are {ways[0]}' if len(ways) == 1 else 'differ'}"
    )
    return replace(finding, reason=reason, mismatch_share=share)


def _with_second_opinion(
    finding: Finding, layer: Layer, trial: LayerTrial, actual: Sequence[Value], expected: Sequence[Value]
) -> Finding:
    try:
        second = [_on_onnx(trial.graph, feeds)[layer.tensor] for feeds in trial.feeds]
    except CannotRun:
        return finding
    if all(is_plainly_right(layer, *both) for both in zip(second, expected, strict=True)):
        return replace(finding, is_seconded=True)
    if all(is_plainly_right(layer, *both) for both in zip(actual, second, strict=True)):
        return replace(finding, outcome="reference-wrong")
    return finding


def _on_onnx(graph: Graph, feeds: Values) -> Values:
    """Run a layer on `onnx.reference`, whose operators are too slow for a large one. Raises `CannotRun`."""
    if graph.weight_files() or sum(getattr(value, "size", 0) for value in feeds.values()) > _MAX_VALUES_FOR_OPINION:
        raise CannotRun
    values: Values = {tensor.name: tensor_value(tensor) for tensor in graph.model.graph.initializer}
    values.update(feeds)
    for node in graph.model.graph.node:
        single = SingleNode(graph, node, values)
        if is_unreliable(single):
            raise CannotRun
        values.update(single.on_onnx())
    return values
