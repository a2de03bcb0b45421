"""Rewrite a model so that onnxruntime's CPU kernels compute what it means, on any CPU."""

from __future__ import annotations

from runner.accuracy.graph.editing import Editor
from runner.accuracy.graph.protos import TYPE_CODES, pb, tensor_message, tensor_value
from runner.accuracy.graph.reading import Graph, item
from runner.accuracy.tensors import numbers_of

# For each integer product: the positions of each factor and its zero point, and that of the output's zero point.
_PRODUCTS: dict[str, tuple[tuple[tuple[int, int], ...], int | None]] = {
    "QLinearConv": (((0, 2), (3, 5)), 7),
    "QLinearMatMul": (((0, 2), (3, 5)), 7),
    "QGemm": (((0, 2), (3, 5)), 8),
    "MatMulInteger": (((0, 2), (1, 3)), None),
    "ConvInteger": (((0, 2), (1, 3)), None),
    "MatMulIntegerToFloat": (((0, 4), (1, 5)), None),
    "DynamicQuantizeMatMul": (((1, 3),), None),
    "QAttention": (((1, 7),), None),
    "DynamicQuantizeLSTM": (((1, 9), (2, 11)), None),
}
_FP32_LEVEL = 1
_BFLOAT16, _FLOAT32 = TYPE_CODES["bfloat16"], TYPE_CODES["float32"]


def avoid_saturation(graph: Graph) -> bool:
    """Move the signed factors of integer products up by 128, with their zero points. Says whether there were any.

    Without VNNI, the unsigned-by-signed kernels add pairs of products in 16 bits. The unsigned ones never overflow. See
    https://github.com/microsoft/onnxruntime/issues/14642
    """
    editor = Editor(graph)

    def shifted(name: str, by: int, type_name: str, to_name: str = "") -> str:
        moved = editor.emit("Add", editor.cast(name, "int32"), editor.constant(by, "int32"))
        return editor.cast(moved, type_name, to_name=to_name)

    def visit(node: pb.NodeProto) -> None:
        factors, result_zero = _PRODUCTS.get(node.op_type, ((), None))
        for factor, zero in factors:
            if "int8" in (editor.types.get(item(node.input, factor)), editor.types.get(item(node.input, zero))):
                node.input.extend([""] * (zero + 1 - len(node.input)))
                node.input[factor] = shifted(node.input[factor], 128, "uint8")
                given = node.input[zero]
                node.input[zero] = shifted(given, 128, "uint8") if given else editor.constant(128, "uint8")
        if result_zero is None or editor.types.get(item(node.input, result_zero)) != "int8":
            editor.keep(node)
            return
        node.input[result_zero] = shifted(node.input[result_zero], 128, "uint8")
        unsigned, name = editor.divert(node)
        shifted(unsigned, -128, "int8", name)

    if any(node.op_type in _PRODUCTS for node in graph.nodes):
        editor.rewrite(visit)
    return editor.changed


def avoid_shortcuts(graph: Graph) -> bool:
    """Have MatMulNBits compute in fp32, where its `accuracy_level` allows less. Says whether any did."""
    nodes = (*graph.nodes, *(node for function in graph.model.functions for node in function.node))
    fields = [field for node in nodes if node.op_type == "MatMulNBits" for field in node.attribute]
    levels = [field for field in fields if field.name == "accuracy_level" and field.i > _FP32_LEVEL]
    for level in levels:
        level.i = _FP32_LEVEL
    return bool(levels)


def widen_bfloat16(graph: Graph) -> bool:
    """Compute in fp32 what the model computes in bfloat16, which most CPU kernels lack. Its ports keep their types."""
    if "bfloat16" not in graph.types.values():
        return False
    editor = Editor(graph)
    main = graph.model.graph
    outputs = {port.name for port in graph.outputs if port.type == "bfloat16"}
    narrow = {port.name for port in graph.inputs if port.type == "bfloat16"} | outputs
    narrow |= {tensor.name for each in graph.graphs for tensor in each.initializer if tensor.data_type == _BFLOAT16}
    for each in graph.graphs:
        for value in (*each.value_info, *(() if each is main else (*each.input, *each.output))):
            if value.type.tensor_type.elem_type == _BFLOAT16 and value.name not in narrow:
                value.type.tensor_type.elem_type = _FLOAT32
    for node in graph.nodes:
        _widen_attributes(node)

    def visit(node: pb.NodeProto) -> None:
        node.input[:] = [editor.cast(name, "float32") if name in narrow else name for name in node.input]
        renamed = {name: editor.fresh_name() for name in node.output if name in outputs}
        node.output[:] = [renamed.get(name, name) for name in node.output]
        editor.keep(node)
        for name, wide in renamed.items():
            editor.cast(wide, "bfloat16", to_name=name)

    editor.rewrite(visit)
    return True


def _widen_attributes(node: pb.NodeProto) -> None:
    for field in node.attribute:
        if field.name in ("to", "dtype") and field.i == _BFLOAT16:
            field.i = _FLOAT32
        elif field.t.data_type == _BFLOAT16 and not field.t.external_data:
            field.t.CopyFrom(tensor_message(numbers_of(tensor_value(field.t))))
