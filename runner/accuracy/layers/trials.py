"""Hold an engine's results for one layer against the reference's, within that layer's own rounding."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from runner.accuracy.graph.cutting import CuttableGraph
from runner.accuracy.graph.editing import Editor
from runner.accuracy.graph.output_properties import output_properties
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.qdq_parameters import parameter
from runner.accuracy.graph.reading import Graph, attribute, item
from runner.accuracy.layers.info import ExamineRequest, Layer
from runner.accuracy.layers.nudging import along_axis
from runner.accuracy.layers.screening import FLIPPED_SHARE, half_of
from runner.accuracy.model_info import Habit
from runner.accuracy.reference.cpu_reference import Noise, open_graph
from runner.accuracy.tensors import Array
from runner.accuracy.tolerance.compare import compare_outputs
from runner.accuracy.tolerance.floors import RELATIVE_FLOOR
from runner.accuracy.tolerance.rounding import measure_spread, probe_names
from runner.records import OutputResult, Status
from runner.specs.model import ModelSpec
from runner.specs.sources import PathSource
from runner.worker.engines.ort_session import Session
from runner.worker.values import Value, Values

# Where each operator takes the scale of its result. The zero point follows it. Any other has it fourth.
_SCALE_POSITIONS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QGemm", "QLinearWhere"), 7),
    "QLinearConcat": 0,
    "QuantizeLinear": 1,
}
_BRACKET_MULTIPLE = 3
_NOISY_RUNS = 4


class LayerTrial:
    """One layer of a probe as a model of its own, with its inputs. Its methods may raise `EngineFailure`."""

    def __init__(self, request: ExamineRequest, probe: CuttableGraph, layer: Layer, inputs: Sequence[Values]) -> None:
        self._request = request
        self._layer = layer
        self._half = half_of(layer, request.converted_to)
        self._is_loose = layer.is_loose or request.converted_to == "int8"
        cut = probe.cut([layer.tensor])
        self.feeds = [{name: sample[name] for name in probe.needs(cut)} for sample in inputs]
        self.graph = Graph(probe.model_of(cut, self.feeds[0]), Path(request.probe.model))
        self._last = self.graph.producers[layer.tensor]

    def judge(self, actual: Sequence[Value], habit: Habit | None = None) -> OutputResult:
        """Judge each sample's result, which has the type and shape of the reference's."""
        if self._layer.is_on_grid:
            integers = list(map(np.asarray, actual))
            scale, zero = self._grid(integers[0].ndim)
            if self._last.op_type == "QuantizeLinear" and scale is not None and zero is not None and (scale > 0).all():
                return self._judge_before_rounding(integers, scale, zero, habit)
            if not self._is_loose:
                return self._judge_by_bracket(integers, habit)
        return self._judge_values(self.graph.model, actual, self._run(self.graph.model, habit), habit)

    def zero_point(self, rank: int) -> Array:
        """Return the integer that stands for 0 in the layer's result."""
        zero = self._grid(rank)[1] if self._layer.is_on_grid else None
        return np.zeros(()) if zero is None else zero

    def _grid(self, rank: int) -> tuple[Array | None, Array | None]:
        position, axis = _SCALE_POSITIONS.get(self._last.op_type, 3), attribute(self._last, "axis", 1)
        scale_name, zero_name = (item(self._last.input, each) for each in (position, position + 1))
        scale = parameter(self.graph, scale_name)
        zero = parameter(self.graph, zero_name) if zero_name else np.zeros(())
        return (
            None if scale is None else along_axis(scale, axis, rank),
            None if zero is None else along_axis(zero, axis, rank),
        )

    def _judge_before_rounding(
        self, actual: Sequence[Array], scale: Array, zero: Array, habit: Habit | None
    ) -> OutputResult:
        """Compare the reference's unrounded values with the nearest that round to the engine's integers.

        So an integer may be a step out only where its value lies next to a midpoint.
        """
        model = copy.deepcopy(self.graph.model)
        # The quantizer stays, since a habit may need its scale.
        Graph(model).producers[self._layer.tensor].output[0] = f"{self._layer.tensor}/rounded"
        model.graph.node.add(op_type="Identity", input=self._last.input[:1], output=self._last.output)
        model.graph.output[0].ClearField("type")
        expected = self._run(model, habit)
        nearest = []
        for integers, unrounded in zip(actual, map(np.asarray, expected), strict=True):
            limits = np.iinfo(integers.dtype)
            low = np.where(integers == limits.min, -np.inf, (integers - zero - 0.5) * scale)
            high = np.where(integers == limits.max, np.inf, (integers - zero + 0.5) * scale)
            nearest.append(np.asarray(np.clip(unrounded, low, high), unrounded.dtype))
        return self._judge_values(model, nearest, expected, habit)

    def _judge_by_bracket(self, actual: Sequence[Array], habit: Habit | None) -> OutputResult:
        """An operator that rounds inside shows no unrounded values, but a change of scale shows those by a midpoint."""
        share = _BRACKET_MULTIPLE * RELATIVE_FLOOR[self._half]
        ends = [self._run(self._with_scale_times(factor), habit) for factor in (1 - share, 1 + share)]
        for integers, *both in zip(actual, *ends, strict=True):
            one, other = (np.asarray(end, np.int32) for end in both)
            beyond = abs(integers - np.clip(integers, np.minimum(one, other), np.maximum(one, other)))
            if beyond.max(initial=0) > 1 or np.count_nonzero(beyond) > FLIPPED_SHARE * beyond.size:
                return OutputResult(self._layer.tensor, Status.FAIL)
        return OutputResult(self._layer.tensor, Status.PASS)

    def _with_scale_times(self, factor: float) -> pb.ModelProto:
        editor = Editor(Graph(copy.deepcopy(self.graph.model)))
        position = _SCALE_POSITIONS.get(self._last.op_type, 3)

        def visit(node: pb.NodeProto) -> None:
            if self._layer.tensor in node.output:
                scale = node.input[position]
                node.input[position] = editor.emit(
                    "Mul", scale, editor.constant(factor, editor.types.get(scale) or "float32")
                )
            editor.keep(node)

        editor.rewrite(visit)
        return editor.graph.model

    def _judge_values(
        self, model: pb.ModelProto, actual: Sequence[Value], expected: Sequence[Value], habit: Habit | None
    ) -> OutputResult:
        name = self._layer.tensor
        own = output_properties(Graph(model), self.feeds[0])[name]
        own = replace(own, half=self._half, precision="int8" if self._is_loose else self._half)
        if self._layer.is_on_grid:  # a grid has one scale
            own = replace(own, is_probability=False)
        properties, wanted = {name: own}, [{name: value} for value in expected]
        noisy = self._open(model, habit, Noise(self._request.converted_to, dithers=self._is_loose))
        spreads = [
            measure_spread(outputs, (noisy.run(feeds, probe_names(properties)) for _ in range(_NOISY_RUNS)), properties)
            for feeds, outputs in zip(self.feeds, wanted, strict=True)
        ]
        found = [{name: value} for value in actual]
        return compare_outputs(found, wanted, spreads, properties, ModelSpec(PathSource("")), nan_is_meant=True)[0]

    def _run(self, model: pb.ModelProto, habit: Habit | None) -> list[Value]:
        session = self._open(model, habit)
        return [session.run(feeds)[self._layer.tensor] for feeds in self.feeds]

    def _open(self, model: pb.ModelProto, habit: Habit | None, noise: Noise | None = None) -> Session:
        return open_graph(model, Path(self._request.probe.model), habit, self._request.probe.custom_ops, noise)
