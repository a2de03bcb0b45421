"""Rewrite a model so that each run rounds differently, in the places and by the amounts that a sound engine may."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from runner.accuracy.graph.editing import Editor
from runner.accuracy.graph.output_properties import PRODUCTS, QUANTIZING_INSIDE, requantizes
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.rankings import expose_scores
from runner.accuracy.graph.reading import Graph, attribute, item
from runner.accuracy.tensors import is_whole, whole_limits
from runner.specs.model import Precision

# The largest relative change of a result. It is twice what one rounding does for the 16-bit types, whose kernels add
# in fp32, and more for fp32, where the order of a long sum shows.
_JITTER = {"float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FLOAT8_JITTER = 2.0**-4
_TYPE_OF: dict[Precision | None, str] = {"fp16": "float16", "bf16": "bfloat16"}
# Kernels for these are exact to a step of fp32 at 1, however small the result.
_BOUNDED = frozenset({"Sigmoid", "Tanh", "Erf"})
_BOUNDED_ERROR = 2.0**-22
# An engine's own int8 grid spans all its calibration data, so it is coarser than one sample's would be.
_CALIBRATED_STEP = 1.5 / 127
# The error of a sum of n terms that is kept in fp16, over the root of n, as a share of the sums' root mean square.
# It is the reach of uniform noise with the deviation that numpy's float16 gives: 9.2e-3 for 4,096 terms.
_FP16_SUM_ERROR = 2.5e-4
# From this opset on, onnxruntime has no RandomUniformLike, so Dropout tosses coins for eight even levels of noise.
_FIRST_WITHOUT_RANDOM_KERNELS, _COIN_TOSSES = 22, 3
_SUMS = PRODUCTS | {
    "Einsum",
    "FusedConv",
    "FusedMatMul",
    "FusedGemm",
    "MatMulNBits",
    "Attention",
    "MultiHeadAttention",
    "LSTM",
    "GRU",
    "RNN",
    "LayerNormalization",
    "SkipLayerNormalization",
    "EmbedLayerNormalization",
    "SimplifiedLayerNormalization",
    "RMSNormalization",
    "InstanceNormalization",
    "GroupNormalization",
    "BatchNormalization",
    "Softmax",
    "LogSoftmax",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
}
_TF32_PRODUCTS = PRODUCTS | {"Einsum", "FusedConv", "FusedMatMul", "FusedGemm", "Attention", "MultiHeadAttention"}
_TF32_PRODUCTS |= {"LSTM", "GRU", "RNN"}
_ARITHMETIC = _BOUNDED | {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Sum",
    "Mean",
    "Pow",
    "Sqrt",
    "Reciprocal",
    "Exp",
    "Log",
    "Sin",
    "Cos",
    "CumSum",
    "ReduceSum",
    "ReduceMean",
    "ReduceL2",
    "ReduceSumSquare",
    "ReduceProd",
    "ReduceLogSumExp",
    "LRN",
    "Resize",
    "AveragePool",
    "GlobalAveragePool",
    "Gelu",
    "FastGelu",
    "BiasGelu",
    "QuickGelu",
    "Softplus",
    "Elu",
    "Selu",
    "HardSigmoid",
    "HardSwish",
    "Mish",
    "LpNormalization",
    "GridSample",
    "DFT",
    "STFT",
}


def add_noise(
    graph: Graph,
    converted_to: Precision | None,
    originals: dict[str, str],
    *,
    unrounded: Mapping[str, str] | None = None,
    sums_in_fp16: bool = False,
    dithers: bool = True,
) -> None:
    """Add random rounding errors to a graph, in place. It also gets the outputs that `probe_names` asks for.

    `converted_to` is a precision that the engine gives the model. `originals` are the types before any widening.

    `unrounded` are tensors whose quantizer was bypassed, with its scale: the engine may round there all the same.
    Without `dithers`, every quantizer rounds as in the reference.
    """
    noise = _Noise(graph, converted_to, originals, unrounded or {}, sums_in_fp16, dithers)
    noise.editor.rewrite(noise.visit)
    expose_scores(graph)


class _Noise:
    def __init__(
        self,
        graph: Graph,
        converted_to: Precision | None,
        originals: dict[str, str],
        unrounded: Mapping[str, str],
        sums_in_fp16: bool,
        dithers: bool,
    ) -> None:
        self.editor = Editor(graph)
        self._graph = graph
        self._converted_to = converted_to
        self._originals = originals
        self._unrounded = unrounded
        self._sums_in_fp16 = sums_in_fp16
        self._dithers = dithers
        self._seeds = count(1)
        opsets = (opset.version for opset in graph.model.opset_import if opset.domain in ("", "ai.onnx"))
        self._lacks_random_kernels = max(opsets, default=0) >= _FIRST_WITHOUT_RANDOM_KERNELS
        self._varying, self._inexact = _data_tensors(graph)
        self._inputs = {port.name for port in graph.inputs}

    def visit(self, node: pb.NodeProto) -> None:
        operator, first, result = node.op_type, item(node.input, 0), item(node.output, 0)
        computes = result in self._inexact and (operator in _SUMS or operator in _ARITHMETIC)
        if computes:  # a sum that cancels shows its rounding only through noise on its terms
            node.input[:] = [self._jittered(name) if name in self._inputs else name for name in node.input]
        if computes and self._converted_to == "tf32" and operator in _TF32_PRODUCTS:
            self._jitter_factors(node)
        is_dithered = self._dithers and first in self._varying
        if is_dithered:
            self._dither_inputs(node)
        if is_dithered and requantizes(node) and self.editor.types.get(result) in ("int8", "uint8"):
            self._flip_result(node)
        elif computes and self.editor.types.get(result) in _JITTER:
            computed, name = self.editor.divert(node)
            if operator in _BOUNDED and self.editor.types[name] == "float32":
                computed = self.editor.emit("Add", computed, self._uniform(computed, 0, _BOUNDED_ERROR))
            if self._sums_in_fp16 and operator in ("Conv", "MatMul", "Gemm") and self._is_fp16(name):
                computed = self._with_fp16_sums(node, computed, self.editor.types[name])
            self.editor.emit("Identity", self._jittered(computed, like=name), to_name=name)
        else:
            self.editor.keep(node)

    def _jitter_factors(self, node: pb.NodeProto) -> None:
        """Add TF32's rounding to a product's factors.

        TF32 keeps as many bits of each factor as fp16 does, and sums in fp32.
        """
        for position, name in enumerate(node.input[:3]):
            if self.editor.types.get(name) == "float32":
                node.input[position] = self._scaled(name, "float32", _JITTER["float16"])

    def _is_fp16(self, name: str) -> bool:
        return self.editor.types.get(name) == "float16" or self._converted_to == "fp16"

    def _with_fp16_sums(self, product: pb.NodeProto, result: str, type_name: str) -> str:
        editor, emit = self.editor, self.editor.emit
        if product.op_type == "MatMul":
            terms = emit("Gather", emit("Shape", product.input[0]), editor.constant(-1, "int64"))
        else:  # the weights of one channel of the result
            channels = emit("Gather", emit("Shape", result), editor.constant(1, "int64"))
            terms = emit("Div", emit("Size", product.input[1]), channels)
        wide = self._wide(result, type_name)
        mean_square = emit("ReduceMean", emit("Mul", wide, wide), keepdims=0)
        size = emit("Sqrt", emit("Mul", mean_square, editor.cast(terms, "float32")))
        return self._narrow(emit("Add", wide, emit("Mul", self._uniform(wide, 0, _FP16_SUM_ERROR), size)), type_name)

    def _dither_inputs(self, node: pb.NodeProto) -> None:
        emit = self.editor.emit
        if node.op_type == "QuantizeLinear":
            self._dither_quantizer(node)
        elif scale := self._unrounded.get(item(node.output, 0)):
            if (type_name := self.editor.types.get(node.input[0], "")) in _JITTER:
                node.input[0] = self._dithered(node.input[0], self._step_of(scale), type_name)
        elif node.op_type == "DynamicQuantizeLinear" or node.op_type in QUANTIZING_INSIDE:
            zero = self.editor.constant(0)
            top, bottom = (emit(reduce, node.input[0], keepdims=0) for reduce in ("ReduceMax", "ReduceMin"))
            span = emit("Sub", emit("Max", top, zero), emit("Min", bottom, zero))
            node.input[0] = self._dithered(node.input[0], emit("Div", span, self.editor.constant(255)), "float32")
        elif node.op_type in PRODUCTS and self._converted_to == "int8":
            type_name = self.editor.types.get(item(node.output, 0), "")
            if type_name not in _JITTER:
                return
            for position, name in enumerate(node.input[:2]):
                peak = emit("ReduceMax", emit("Abs", self._wide(name, type_name)), keepdims=0)
                step = emit("Mul", peak, self.editor.constant(_CALIBRATED_STEP))
                node.input[position] = self._dithered(name, step, type_name)

    def _dither_quantizer(self, node: pb.NodeProto) -> None:
        source, scale = node.input[0], item(node.input, 1)
        type_name = self.editor.types.get(source) or self.editor.types.get(scale, "")
        if type_name not in _JITTER:
            return
        if not is_whole(self.editor.types.get(item(node.output, 0), "")):
            node.input[0] = self._scaled(source, type_name, _FLOAT8_JITTER)
            return
        node.input[0] = self._dithered(source, self._step_of(scale, attribute(node, "block_size") > 0), type_name)

    def _step_of(self, scale: str, is_by_block: bool = False) -> str:
        step = self._wide(scale, self.editor.types.get(scale, ""))
        if is_by_block or self._graph.dims_of(scale) not in ((), (1,)):
            step = self.editor.emit("ReduceMean", self.editor.emit("Abs", step), keepdims=0)
        if self._graph.dims_of(scale) == (1,):  # which would give a scalar a rank
            step = self.editor.emit("ReduceMax", step, keepdims=0)
        return step

    def _flip_result(self, node: pb.NodeProto) -> None:
        """Move a quarter of the results by one step, as dither would. Those that were clipped to the bottom stay."""
        editor, emit = self.editor, self.editor.emit
        computed, name = editor.divert(node)
        type_name = editor.types[name]
        wide = editor.cast(computed, "float32")
        unclipped = emit("Sign", emit("Sub", wide, editor.constant(whole_limits(type_name)[0])))
        moved = emit("Add", wide, emit("Mul", self._uniform(wide, 0, 2 / 3), unclipped))
        emit("QuantizeLinear", moved, editor.constant(1), editor.constant(0, type_name), to_name=name)

    def _jittered(self, name: str, like: str = "") -> str:
        type_name = self.editor.types.get(like or name, "")
        if type_name not in _JITTER:
            return name
        meant_as = (type_name, self._originals.get(like or name, ""), _TYPE_OF.get(self._converted_to, ""))
        return self._scaled(name, type_name, max(_JITTER.get(each, 0) for each in meant_as))

    def _scaled(self, name: str, type_name: str, jitter: float) -> str:
        wide = self._wide(name, type_name)
        return self._narrow(self.editor.emit("Mul", wide, self._uniform(wide, 1, jitter)), type_name)

    def _dithered(self, name: str, step: str, type_name: str) -> str:
        wide = self._wide(name, type_name)
        dither = self.editor.emit("Mul", self._uniform(wide, 0, 0.499), step)
        return self._narrow(self.editor.emit("Add", wide, dither), type_name)

    def _uniform(self, like: str, middle: float, reach: float) -> str:
        if not self._lacks_random_kernels:
            seed = float(self._next_seed())
            return self.editor.emit("RandomUniformLike", like, low=middle - reach, high=middle + reach, seed=seed)
        constant, emit = self.editor.constant, self.editor.emit
        shape, terms = emit("Shape", like), [constant(middle - reach + reach / 2**_COIN_TOSSES)]
        for toss in range(1, _COIN_TOSSES + 1):
            stake = emit("Expand", constant(reach / 2**toss), shape)  # Dropout doubles what it keeps
            terms.append(emit("Dropout", stake, constant(0.5), constant(True, "bool"), seed=self._next_seed()))
        return emit("Sum", *terms)

    def _next_seed(self) -> int:
        # The generator's first draws follow its seed closely, so small seeds would all begin alike.
        return next(self._seeds) * 2654435761 % (1 << 24)

    def _wide(self, name: str, type_name: str) -> str:
        return name if type_name == "float32" else self.editor.cast(name, "float32")

    def _narrow(self, name: str, type_name: str) -> str:
        return name if type_name == "float32" else self.editor.cast(name, type_name)


def _data_tensors(graph: Graph) -> tuple[set[str], set[str]]:
    """The tensors that depend on the inputs' values, and those of them that are measurements rather than counts.

    Arithmetic on shapes, masks and indices is exact in every engine, and noise in it would change what the model means.
    """
    varying = {port.name for port in graph.inputs}
    varying |= {value.name for inner in graph.graphs[1:] for value in inner.input}
    inexact = {name for name in varying if graph.types.get(name) in _JITTER}
    for node in graph.nodes:
        reads = {name for each in (node, *graph.inner_nodes(node)) for name in each.input}
        if node.op_type in ("Shape", "Size") or not reads & varying:
            continue
        varying.update(node.output)
        looks_up = node.op_type in ("Gather", "DequantizeLinear")
        is_count = node.op_type in ("Ceil", "Floor", "Round")  # as the frames of a phoneme are
        if node.op_type in _SUMS or looks_up or (reads & inexact and not is_count):
            inexact.update(name for name in node.output if graph.types.get(name, "") in ("", *_JITTER))
    return varying - {""}, inexact - {""}
