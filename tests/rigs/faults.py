"""Plant faults in a model, to stand in for a faulty engine, and change its rounding, to stand in for a sound one."""

import copy

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from runner.accuracy.graph.reading import Graph

KINDS = ("wrong scale", "wrong zero point", "swapped operator", "transposed weight", "zeroed weight", "wrong batch row")
_SWAPS = {"Add": "Sub", "Mul": "Add", "Relu": "Abs", "Erf": "Tanh", "Softmax": "Sigmoid", "Sigmoid": "Tanh"}
_SWAPS |= {"GlobalAveragePool": "GlobalMaxPool", "QLinearAdd": "QLinearMul"}
_ZERO_POINTS = {"DequantizeLinear": 2, "MatMulInteger": 3, "QLinearConv": 2, "QLinearMatMul": 2, "QLinearAdd": 2}


def plant(model, kind, random):
    """A copy of the model with one fault at a random place, or None where it has no place for one of that kind."""
    model = copy.deepcopy(model)
    planted = {
        "wrong scale": _wrong_scale,
        "wrong zero point": _wrong_zero_point,
        "swapped operator": _swapped_operator,
        "transposed weight": _transposed_weight,
        "zeroed weight": _zeroed_weight,
    }[kind](model.graph, random)
    return model if planted else None


class Fault:
    """What `plant` changed, as an engine's fault: it strikes the same weight or node in any model that has that."""

    def __init__(self, model, faulty):
        weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._weights = [copy.deepcopy(each) for each in faulty.graph.initializer if each != weights.get(each.name)]
        pairs = zip(model.graph.node, faulty.graph.node, strict=True)
        self._nodes = {old.output[0]: (old, copy.deepcopy(new)) for old, new in pairs if old != new}

    def __str__(self):
        return ", ".join([*self._nodes, *(tensor.name for tensor in self._weights)])

    def struck(self, model):
        model = copy.deepcopy(model)
        weights = {tensor.name: tensor for tensor in model.graph.initializer}
        for tensor in self._weights:
            (weights.get(tensor.name) or model.graph.initializer.add()).CopyFrom(tensor)
        for node in model.graph.node:
            if node.output[0] in self._nodes:
                old, new = self._nodes[node.output[0]]
                inputs = [
                    own if was == now else now for own, was, now in zip(node.input, old.input, new.input, strict=True)
                ]
                node.CopyFrom(new)
                node.input[:] = inputs
        return model


def with_wrong_row(samples, random):
    """An engine's outputs, where one row of the batch holds its neighbour's values in one output."""
    name = _pick(random, list(samples[0]))
    return with_row_of_neighbour(samples, name, random.integers(len(samples[0][name])))


def with_row_of_neighbour(samples, name, row):
    faulty = copy.deepcopy(samples)
    for outputs in faulty:
        outputs[name][row] = outputs[name][row - 1]
    return faulty


def rounding_every_result(model, to=TensorProto.FLOAT16):
    """An fp32 model as an engine runs it that keeps every weight and every result of a layer in 16 bits."""
    model = copy.deepcopy(model)
    layers = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Softmax", "LayerNormalization", "Erf", "GlobalAveragePool")
    rounded = {tensor.name for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT}
    inexact, nodes = set(), []

    def round_trip(name, new_name):
        nodes.append(helper.make_node("Cast", [name], [f"{new_name}/narrow"], to=to))
        nodes.append(helper.make_node("Identity", [f"{new_name}/narrow"], [f"{new_name}/kept"]))
        nodes.append(helper.make_node("Cast", [f"{new_name}/kept"], [new_name], to=TensorProto.FLOAT))

    for tensor in model.graph.initializer:
        if tensor.name in rounded and len(tensor.dims):
            _replace(tensor, numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(to)))
    for node in model.graph.node:
        nodes.append(node)
        is_inexact = node.op_type in layers or (node.op_type != "Shape" and inexact & set(node.input))
        inexact.update(node.output if is_inexact else ())
        if node.op_type in layers or (is_inexact and node.op_type in ("Add", "Mul", "Div", "Sub")):
            name, node.output[0] = node.output[0], f"{node.output[0]}/wide"
            round_trip(node.output[0], name)
    return _with_nodes(model, nodes)


def rounding_after_every_node(model):
    """An fp16 model that really rounds each result. On a CPU, onnxruntime keeps those within a graph in fp32."""
    model, nodes = copy.deepcopy(model), []
    types = Graph(model).types
    model.graph.initializer.append(numpy_helper.from_array(np.array(0), "rounding/first"))
    for node in model.graph.node:
        nodes.append(node)
        if types.get(name := node.output[0]) == "float16" and node.op_type != "Constant":
            node.output[0] = f"{name}/unrounded"
            nodes.append(helper.make_node("SequenceConstruct", node.output[:1], [f"{name}/held"]))
            nodes.append(helper.make_node("SequenceAt", [f"{name}/held", "rounding/first"], [name]))
    return _with_nodes(model, nodes)


def skipping_quantization(model):
    """A QDQ model as an engine runs it that clips its activations, but keeps them in floating point.

    MIGraphX does not clip: `rocm_on_cpu` has the real one.
    """
    model = copy.deepcopy(model)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    quantizers = {node.output[0]: node for node in model.graph.node if node.op_type == "QuantizeLinear"}
    nodes = []
    for node in model.graph.node:
        source = quantizers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if source is None:
            nodes.append(node)
            continue
        scale, zero = (numpy_helper.to_array(constants[name]) for name in node.input[1:3])
        ends = [f"{node.output[0]}/{end}" for end in ("low", "high")]
        for name, limit in zip(ends, (np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max), strict=True):
            value = np.float32((limit - zero.item()) * scale.item())
            model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
        nodes.append(helper.make_node("Clip", [source.input[0], *ends], node.output))
    return _with_nodes(model, nodes) if any(node.op_type == "Clip" for node in nodes) and quantizers else None


def rounding_factors_to_tf32(model, *, truncating=False):
    """An fp32 model as NVIDIA's libraries run it with TF32: each product's factors keep ten bits. Needs opset 11."""
    model = copy.deepcopy(model)
    nodes = []

    def add(operator, *inputs):
        nodes.append(helper.make_node(operator, inputs, [f"tf32/{len(nodes)}"]))
        return nodes[-1].output[0]

    for name, value in {"two": 2, "ten": 10, "ln2": np.log(2), "tiny": 1e-30}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), f"tf32/{name}"))
    for node in model.graph.node:
        for position, name in enumerate(node.input[:2] if node.op_type in ("Conv", "MatMul", "Gemm") else ()):
            size = add("Max", add("Abs", name), "tf32/tiny")
            exponent = add("Floor", add("Div", add("Log", size), "tf32/ln2"))
            step = add("Pow", "tf32/two", add("Sub", exponent, "tf32/ten"))
            steps = add("Floor" if truncating else "Round", add("Div", size, step))
            node.input[position] = add("Mul", add("Mul", steps, step), add("Sign", name))
        nodes.append(node)
    return _with_nodes(model, nodes)


def _wrong_scale(graph, random):
    scales = [tensor for tensor in graph.initializer if "scale" in tensor.name and _is_float(tensor)]
    tensor = _pick(random, scales or [each for each in _weights(graph) if _is_float(each)])
    factor = random.choice([0.5, 0.9, 1.01, 1.1, 2.0])
    if tensor in scales:  # for one reader only, since a quantizer and its inverse would cancel
        readers = [node for node in graph.node if tensor.name in node.input]
        return _change_input(graph, readers[-1], list(readers[-1].input).index(tensor.name), lambda old: old * factor)
    return tensor and _replace(tensor, numpy_helper.to_array(tensor) * factor)


def _wrong_zero_point(graph, random):
    known = {tensor.name for tensor in graph.initializer if tensor.data_type in (TensorProto.INT8, TensorProto.UINT8)}
    nodes = [node for node in graph.node if known & set(node.input[_ZERO_POINTS.get(node.op_type, 99) :][:1])]
    node, step = _pick(random, nodes), random.choice([1, 4, 16, 64])

    def shifted(old):
        return old.astype(np.int32) + (step if int(old.max()) + step <= np.iinfo(old.dtype).max else -step)

    return node and _change_input(graph, node, _ZERO_POINTS[node.op_type], shifted)


def _swapped_operator(graph, random):
    varying = {value.name for value in graph.input}
    for node in graph.node:
        varying.update(node.output if node.op_type != "Shape" and varying & set(node.input) else ())
    node = _pick(random, [each for each in graph.node if each.op_type in _SWAPS and each.output[0] in varying])
    if node:
        node.op_type = _SWAPS[node.op_type]
        del node.attribute[:]
    return node


def _transposed_weight(graph, random):
    if tensor := _pick(random, _weights(graph)):
        array = numpy_helper.to_array(tensor)
        axes = (-1, -2) if array.shape[-1] > 1 else (0, 1)
        _replace(tensor, array.swapaxes(*axes).reshape(array.shape))
    return tensor


def _zeroed_weight(graph, random):
    if tensor := _pick(random, _weights(graph)):
        array = numpy_helper.to_array(tensor).copy()
        array.reshape(-1)[-max(1, int(array.size * random.choice([0.02, 0.1, 0.5]))) :] = 0
        _replace(tensor, array)
    return tensor


def _weights(graph):
    return [tensor for tensor in graph.initializer if sum(size > 1 for size in tensor.dims) > 1]


def _is_float(tensor):
    return tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)


def _pick(random, choices):
    return choices[random.integers(len(choices))] if choices else None


def _replace(tensor, array):
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array).astype(dtype), tensor.name))
    return tensor


def _change_input(graph, node, position, change):
    old = next(tensor for tensor in graph.initializer if tensor.name == node.input[position])
    new = graph.initializer.add()
    new.CopyFrom(old)
    new.name = node.input[position] = f"{old.name}/faulty"
    return _replace(new, change(numpy_helper.to_array(old)))


def _with_nodes(model, nodes):
    nodes = copy.deepcopy(nodes)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model
