"""Rewrite single nodes so that the reference computes them as some engine's integer kernels do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from runner.accuracy.graph.editing import Editor
from runner.accuracy.graph.output_properties import PRODUCTS
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.quantizing import dequantizer_of, packed_block_size
from runner.accuracy.graph.reading import Graph, attribute, item
from runner.accuracy.model_info import DEQUANTIZED_WEIGHTS, Habit, HabitName

_INT8_LEVEL = 4


def nodes_for(graph: Graph, habit: Habit) -> list[str]:
    """Return the outputs of the nodes that a habit would change."""
    if habit.name not in _RULES:
        return []
    names = [node.output[0] for node in graph.nodes if _RULES[habit.name].applies(graph, node, habit)]
    return [name for name in names if name in habit.at or not habit.at]


def possible_habits(graph: Graph) -> tuple[HabitName, ...]:
    return tuple(name for name in _RULES if nodes_for(graph, Habit(name, (DEQUANTIZED_WEIGHTS,))))


def give_habit(graph: Graph, habit: Habit) -> None:
    """Change a graph in place."""
    editor, names = Editor(graph), set(nodes_for(graph, habit))

    def visit(node: pb.NodeProto) -> None:
        if item(node.output, 0) in names:
            _RULES[habit.name].rewrite(editor, node)
        else:
            editor.keep(node)

    editor.rewrite(visit)


def _has_signed_weights(graph: Graph, node: pb.NodeProto, _: Habit) -> bool:
    if node.op_type in ("QLinearConv", "QLinearMatMul"):
        return graph.types.get(node.input[3]) == "int8"
    weights = dequantizer_of(graph, node, 1) if node.op_type in PRODUCTS else None
    return weights is not None and graph.types.get(weights.input[0]) == "int8"


def _drop_lowest_bit(editor: Editor, node: pb.NodeProto) -> None:
    """Halve the weights and double their scale, as oneDNN does for signed activations on a CPU without VNNI.

    See `wei_adj_scale` in https://github.com/uxlfoundation/oneDNN/tree/main/src/cpu/x64
    """
    emit = editor.emit

    def halved(weights: str) -> str:
        return emit("QuantizeLinear", editor.cast(weights, "float32"), editor.constant(2), editor.constant(0, "int8"))

    weights = dequantizer_of(editor.graph, node, 1)
    if weights is None:  # the operator form, where a doubled scale would double the bias too
        doubled = emit("DequantizeLinear", halved(node.input[3]), editor.constant(2))
        node.input[3] = emit("QuantizeLinear", doubled, editor.constant(1), editor.constant(0, "int8"))
        editor.keep(node)
        return
    scale = emit("Add", weights.input[1], weights.input[1])
    inputs, node.input[1] = [halved(weights.input[0]), scale, *weights.input[2:]], editor.fresh_name()
    editor.keep(
        pb.NodeProto(op_type=weights.op_type, input=inputs, output=node.input[1:2], attribute=weights.attribute)
    )
    editor.keep(node)


def _may_round_activations(graph: Graph, node: pb.NodeProto, habit: Habit) -> bool:
    if node.op_type == "MatMulNBits":
        return attribute(node, "accuracy_level") == _INT8_LEVEL
    return DEQUANTIZED_WEIGHTS in habit.takes and packed_block_size(graph, node) > 0


def _round_activations(editor: Editor, node: pb.NodeProto) -> None:
    """Round each block of a row to 127 steps of its largest value, as MLAS's `QuantizeARow_CompInt8` does."""
    graph, emit, source = editor.graph, editor.emit, node.input[0]
    block = packed_block_size(graph, node)
    width = attribute(node, "K") or (graph.dims_of(node.input[1]) or ())[bool(attribute(node, "transB"))]
    assert isinstance(width, int)
    padding = -width % block

    def sizes(*numbers: int) -> str:
        return editor.constant(numbers, "int64")

    rows = emit("Pad", emit("Reshape", editor.cast(source, "float32"), sizes(-1, width)), sizes(0, 0, 0, padding))
    blocks = emit("Reshape", rows, sizes(-1, 1, block))
    step = emit("Div", emit("GlobalMaxPool", emit("Abs", blocks)), editor.constant(127))
    steps = emit("Div", blocks, emit("Max", step, editor.constant(1e-37)))
    whole = editor.cast(emit("QuantizeLinear", steps, editor.constant(1), editor.constant(0, "int8")), "float32")
    rows = emit("Reshape", emit("Mul", whole, step), sizes(-1, width + padding))
    rounded = emit("Reshape", emit("Slice", rows, sizes(0), sizes(width), sizes(1)), emit("Shape", source))
    node.input[0] = editor.cast(rounded, graph.types.get(source) or "float32")
    editor.keep(node)


def _takes_quantized_data(graph: Graph, node: pb.NodeProto) -> bool:
    return node.op_type in ("Conv", "ConvTranspose", "Gemm") and dequantizer_of(graph, node, 0) is not None


def _has_float_bias(graph: Graph, node: pb.NodeProto, _: Habit) -> bool:
    is_float = item(node.input, 2) in graph.constants
    return _takes_quantized_data(graph, node) and is_float and dequantizer_of(graph, node, 1) is not None


def _has_float_weights(graph: Graph, node: pb.NodeProto, _: Habit) -> bool:
    is_float = item(node.input, 1) in graph.constants and graph.types[node.input[1]] == "float32"
    return _takes_quantized_data(graph, node) and is_float


def _with_rounded_bias(editor: Editor, node: pb.NodeProto) -> None:
    _round_bias(editor, node)
    editor.keep(node)


def _round_bias(editor: Editor, node: pb.NodeProto, weight_scale: str = "") -> None:
    """Put the bias on the grid of the integer sums, to which a kernel adds it."""
    emit, (data, weights) = editor.emit, (dequantizer_of(editor.graph, node, position) for position in (0, 1))
    assert data
    step = emit("Mul", data.input[1], weights.input[1] if weights else weight_scale)
    node.input[2] = emit("Mul", emit("Round", emit("Div", node.input[2], step)), step)


def _round_weights(editor: Editor, node: pb.NodeProto) -> None:
    """Quantize float weights between quantizers, as onnxruntime's WeightBiasQuantization does."""
    names = [editor.fresh_name() for _ in range(3)]
    editor.keep(pb.NodeProto(op_type="DynamicQuantizeLinear", input=[node.input[1]], output=names))
    if item(node.input, 2) in editor.graph.constants:
        _round_bias(editor, node, names[1])
    node.input[1] = editor.emit("DequantizeLinear", *names)
    editor.keep(node)


def _softmax_scale(graph: Graph, node: pb.NodeProto) -> str:
    """Return the output's scale, for a Softmax between a dequantizer and a quantizer."""
    if node.op_type != "Softmax" or dequantizer_of(graph, node, 0) is None:
        return ""
    readers = graph.consumers.get(node.output[0], ())
    return next((reader.input[1] for reader, _ in readers if reader.op_type == "QuantizeLinear"), "")


def _floor_softmax_steps(editor: Editor, node: pb.NodeProto) -> None:
    """Spread the probabilities over `floor(1 / scale)` steps, which for the usual scale of 1/255 is 254.

    See https://github.com/microsoft/onnxruntime/blob/main/onnxruntime/contrib_ops/cpu/quantization/qlinear_softmax.cc
    """
    emit, scale = editor.emit, _softmax_scale(editor.graph, node)
    exact, name = editor.divert(node)
    emit("Mul", exact, emit("Mul", emit("Floor", emit("Reciprocal", scale)), scale), to_name=name)


class _Rule(NamedTuple):
    applies: Callable[[Graph, pb.NodeProto, Habit], bool]
    rewrite: Callable[[Editor, pb.NodeProto], None]
    """It emits the node, with whatever goes before and after it."""


_RULES: dict[HabitName, _Rule] = {
    "even-weights": _Rule(_has_signed_weights, _drop_lowest_bit),
    "int8-activations": _Rule(_may_round_activations, _round_activations),
    "rounded-bias": _Rule(_has_float_bias, _with_rounded_bias),
    "rounded-weights": _Rule(_has_float_weights, _round_weights),
    "floored-softmax": _Rule(lambda graph, node, _: bool(_softmax_scale(graph, node)), _floor_softmax_steps),
}
