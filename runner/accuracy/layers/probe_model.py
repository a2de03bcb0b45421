"""Rewire a model so that each cut is an output, and its readers read a new input instead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from runner.accuracy.graph.cutting import Cut, CuttableGraph, declaration
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import item, subgraphs
from runner.accuracy.layers.cuts import Layering, computing_nodes
from runner.accuracy.layers.info import Layer
from runner.worker.values import Values


@dataclass(frozen=True)
class ProbeModel:
    model: pb.ModelProto
    layers: tuple[Layer, ...]
    sources: dict[str, str]
    """For each of its inputs, the tensor of the original whose value that gets."""


def build_probe(graph: CuttableGraph, layering: Layering, traced: Values) -> ProbeModel:
    """Make the probe, with the fixed shapes of `traced`: the reference's inputs, cuts and shapes for one sample."""
    whole = graph.cut(layering.ends, layering.kept)
    model = graph.model_of(whole, {name: traced[name] for name in graph.needs(whole)}, traced)
    top = model.graph
    declared = {value.name: value for value in (*top.input, *top.output)}
    sources = {name: name for name in graph.inputs if name in declared}
    for value in top.input:
        if value.name in sources:
            value.CopyFrom(declaration(value.name, traced[value.name], declared))

    read = {name for node in top.node for each in _with_inner(node) for name in each.input}
    fed = {end: f"dlm/fed/{number}" for number, end in enumerate(layering.ends) if end in read}
    _rename_reads(top, fed)
    before: list[pb.NodeProto] = []
    after: list[pb.NodeProto] = []
    layers = []
    for end, output in zip(layering.ends, top.output, strict=True):
        layer, quantizer = layering.layer(end), _paired_quantizer(graph, end)
        if name := fed.get(end):
            source = f"{name}/given" if quantizer else name
            top.input.append(declaration(end, traced[end], declared))
            top.input[-1].name, sources[source] = source, end
            if quantizer:
                before += _round_trip(quantizer, source, name)
        if quantizer and _has_one_reader(graph, end) and computing_nodes(layering.data_nodes(end)):
            output.name = f"{end}/dlm"
            after += _round_trip(quantizer, end, output.name)
            layer = replace(layer, output=output.name)
        layers.append(layer)
    nodes = [*before, *top.node, *after]
    top.ClearField("node")
    top.node.extend(nodes)
    return ProbeModel(model, tuple(layers), sources)


def trace_cut(graph: CuttableGraph, layering: Layering) -> Cut:
    """Return the part of the model that gives every cut and every shape."""
    return graph.cut(dict.fromkeys((*layering.ends, *layering.shapes)))


def _paired_quantizer(graph: CuttableGraph, end: str) -> pb.NodeProto | None:
    """Return the QuantizeLinear that makes a cut, where the probe must keep it next to a DequantizeLinear.

    onnxruntime makes kernels of signed activations only by turning each such pair unsigned, in QDQS8ToU8Transformer.
    """
    node, whole = graph.nodes[graph.producers[end]], graph.whole
    if node.op_type != "QuantizeLinear" or whole.types.get(end) != "int8" or not item(node.input, 2):
        return None
    is_dequantized = any(reader.op_type == "DequantizeLinear" for reader, _ in whole.consumers.get(end, ()))
    return node if is_dequantized and all(name in whole.constants for name in node.input[1:]) else None


def _has_one_reader(graph: CuttableGraph, end: str) -> bool:
    """Whether a quantized tensor goes to a single node. Otherwise the model itself has no such pair to keep."""
    dequantizers = graph.whole.consumers[end]
    return len(dequantizers) == 1 and len(graph.whole.consumers.get(dequantizers[0][0].output[0], ())) <= 1


def _round_trip(quantizer: pb.NodeProto, source: str, result: str) -> list[pb.NodeProto]:
    """Return two nodes that dequantize and quantize again, which changes no value."""
    real, parameters = f"{result}/real", quantizer.input[1:]
    axis = [field for field in quantizer.attribute if field.name == "axis"]
    steps = (("DequantizeLinear", source, real), ("QuantizeLinear", real, result))
    return [
        pb.NodeProto(op_type=operator, domain=quantizer.domain, input=[x, *parameters], output=[y], attribute=axis)
        for operator, x, y in steps
    ]


def _rename_reads(graph: pb.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            own = {value.name for value in inner.input} | {tensor.name for tensor in inner.initializer}
            own.update(name for each in inner.node for name in each.output)
            _rename_reads(inner, {old: new for old, new in names.items() if old not in own})


def _with_inner(node: pb.NodeProto) -> Iterator[pb.NodeProto]:
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from _with_inner(inner)
