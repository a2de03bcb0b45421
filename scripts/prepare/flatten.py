"""Give each MatMul with a matrix of weights a first factor of two axes.

Otherwise MIGraphX broadcasts the weights, and before ROCm 6.1 that keeps the product from becoming an int8 kernel.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper, numpy_helper


def flatten_products(model: onnx.ModelProto) -> None:
    graph = model.graph
    matrices = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer if len(tensor.dims) == 2}
    nodes: list[onnx.NodeProto] = []
    flattened: dict[str, tuple[str, str]] = {}

    def constant(name: str, values: list[int]) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def add(operator: str, inputs: list[str], output: str, **attributes: int) -> str:
        nodes.append(helper.make_node(operator, inputs, [output], name=output, **attributes))
        return output

    def flatten(name: str, width: int) -> tuple[str, str]:
        """The tensor as rows, and the sizes of all its axes but the last."""
        rows = add("Reshape", [name, constant(f"{name}/rows_shape", [-1, width])], f"{name}/rows")
        ends = [constant(f"{name}/first_axis", [0]), constant(f"{name}/last_axis", [-1])]
        return rows, add("Slice", [add("Shape", [name], f"{name}/shape"), *ends], f"{name}/leading")

    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in matrices:
            nodes.append(node)
            continue
        (source, weights), result = node.input, node.output[0]
        width, columns = matrices[weights]
        if source not in flattened:
            flattened[source] = flatten(source, width)
        rows, leading = flattened[source]
        nodes.append(helper.make_node("MatMul", [rows, weights], [f"{result}/product"], name=node.name))
        shape = add("Concat", [leading, constant(f"{result}/columns", [columns])], f"{result}/full_shape", axis=0)
        nodes.append(helper.make_node("Reshape", [f"{result}/product", shape], [result], name=f"{result}/unflatten"))
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(copies)
