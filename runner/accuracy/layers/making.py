"""Write a model's probe into a folder, with its inputs and the reference's results."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from runner.accuracy.graph.cutting import Cut, CuttableGraph
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import Graph
from runner.accuracy.layers import info
from runner.accuracy.layers.cuts import Layering
from runner.accuracy.layers.info import LayerPlan, ProbeRequest
from runner.accuracy.layers.inlining import flattened
from runner.accuracy.layers.nudging import nudge_inputs, nudge_weights
from runner.accuracy.layers.probe_model import build_probe, trace_cut
from runner.accuracy.reference.cpu_reference import open_graph
from runner.accuracy.tensors import shapes_of
from runner.support.units import size_text
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.values import Values, load_file, save_values

MAX_SAMPLE_BYTES = 1 << 30
# One sample of a large model says more about each layer than many of a small one.
_ENOUGH_BYTES, _MAX_SAMPLES = 8 << 20, 4


class _TooLarge(Exception):
    pass


def write_probe(request: ProbeRequest, folder: Path) -> None:
    """Fill a folder. Where there can be no probe, its plan says why."""
    plan = LayerPlan(problem="no sample has a reference")
    for number, files in enumerate(request.groups):
        try:
            plan = msgspec.structs.replace(_write_for(request, files, folder), group=number)
            break
        except _TooLarge as error:
            plan = LayerPlan(problem=str(error))
        except EngineFailure as failure:
            plan = LayerPlan(problem=f"the reference cannot run the model's layers: {failure.message.rstrip('.')}")
            break
    (folder / info.PLAN_FILE).write_bytes(msgspec.json.encode(plan))


def _write_for(request: ProbeRequest, files: Sequence[str], folder: Path) -> LayerPlan:
    feeds = load_file(files[0])
    graph = flattened(Path(request.model), partial(_evaluate, request, feeds))
    layering = Layering(graph, request.outputs)
    if not layering.ends:
        return LayerPlan(problem="no output depends on an input")
    if request.has_size_limit:
        _check_size(request, graph, layering, feeds)
    traces = _traces(request, graph, layering, files)
    probe = build_probe(graph, layering, traces[0])
    del graph, layering
    nudge_weights(Graph(probe.model, Path(request.model)))
    (folder / info.PROBE_FILE).write_bytes(probe.model.SerializeToString())
    (folder / info.INPUTS_FOLDER).mkdir()

    whole, session = Graph(probe.model), _open(request, probe.model)
    for sample, traced in enumerate(traces):
        inputs = nudge_inputs(whole, {name: traced[source] for name, source in probe.sources.items()})
        save_values(folder / info.input_file(sample), inputs)
        save_values(folder / info.expected_file(sample), session.run(inputs))
    shapes = shapes_of(traces[0])
    ranks = {layer.output: len(shapes[layer.tensor]) for layer in probe.layers if layer.tensor in shapes}
    return LayerPlan(probe.layers, ranks, samples=len(traces))


def _traces(request: ProbeRequest, graph: CuttableGraph, layering: Layering, files: Sequence[str]) -> list[Values]:
    """Run the reference, and keep every cut. Only samples that agree with the first in every shape are kept."""
    cut, first = trace_cut(graph, layering), load_file(files[0])
    needed = graph.needs(cut)
    session = _open(request, graph.model_of(cut, {name: first[name] for name in needed}))
    traces: list[Values] = []
    for path in files[:_MAX_SAMPLES]:
        feeds = load_file(path)
        traced = feeds | session.run({name: feeds[name] for name in needed})
        if not traces or _has_same_shapes(traced, traces[0], layering.shapes):
            traces.append(traced)
        if len(traces) * sum(getattr(value, "nbytes", 0) for value in traced.values()) >= _ENOUGH_BYTES:
            break
    return traces


def _has_same_shapes(one: Values, other: Values, shape_tensors: Iterable[str]) -> bool:
    are_equal = all(np.array_equal(np.asarray(one[name]), np.asarray(other[name])) for name in shape_tensors)
    return are_equal and shapes_of(one) == shapes_of(other)


def _check_size(request: ProbeRequest, graph: CuttableGraph, layering: Layering, feeds: Values) -> None:
    """Raise `_TooLarge` where one sample's cuts would take too much memory. Only large inputs are worth the run."""
    input_values = sum(math.prod(shape) for shape in shapes_of(feeds).values())
    has_tokens = any(isinstance(value, np.ndarray) and value.dtype.kind in "iu" for value in feeds.values())
    widening = 4096 if has_tokens else 32
    if input_values * widening * len(layering.ends) <= MAX_SAMPLE_BYTES:
        return
    tensors = [end for end in layering.ends if "(" not in graph.whole.types.get(end, "")]
    cut = graph.cut(tensors)
    inputs = {name: feeds[name] for name in graph.needs(cut)}
    model = graph.model_of(cut, inputs)
    model.graph.ClearField("output")
    for end in tensors:
        model.graph.node.add(op_type="Size", input=[end], output=[f"{end}/dlm"])
        model.graph.output.add(name=f"{end}/dlm")
    sizes = zip(tensors, _open(request, model).run(inputs).values(), strict=True)
    total = sum(int(np.asarray(size)) * (1 if "8" in graph.whole.types.get(end, "") else 4) for end, size in sizes)
    if total > MAX_SAMPLE_BYTES:
        raise _TooLarge(
            f"one sample's layers would take {size_text(total)}. Use a smaller batch, or insist with --layers on"
        )


def _evaluate(request: ProbeRequest, feeds: Values, graph: CuttableGraph, cut: Cut) -> Values:
    if not cut.nodes:
        return feeds
    inputs = {name: feeds[name] for name in graph.needs(cut)}
    return _open(request, graph.model_of(cut, inputs)).run(inputs)


def _open(request: ProbeRequest, model: pb.ModelProto) -> Session:
    return open_graph(model, Path(request.model), custom_ops=request.custom_ops)
