"""One small deep network in each form of quantization."""

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from tests.rigs.models import save_model, weights

DEPTH = 6
_WIDTH = 64


class _Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._samples = ({"x": weights(16, _WIDTH, seed=seed, spread=1.5)} for seed in range(4))

    def get_next(self):
        return next(self._samples, None)


def deep_network(path, form="fp32", *, reduce_range=True):
    """Layer N is the node `productN`, with the weights `wN`, and a Tanh."""
    kind, dtype = ("float16", np.float16) if form == "fp16" else ("float", np.float32)
    names = ["x", *(f"t{number}" for number in range(DEPTH - 1)), "y"]
    nodes = " ".join(f"[product{n}] p{n} = MatMul({names[n]}, w{n}) {names[n + 1]} = Tanh(p{n})" for n in range(DEPTH))
    tensors = {f"w{n}": (weights(_WIDTH, _WIDTH, seed=n) * 2).astype(dtype) for n in range(DEPTH)}
    save_model(path, f"({kind}[16,{_WIDTH}] x) => ({kind}[16,{_WIDTH}] y) {{ {nodes} }}", **tensors)
    if form == "dynamic":
        quantization.quantize_dynamic(onnx.load(path), path, reduce_range=reduce_range)
    elif form in ("qdq", "operator"):
        style, signs = (
            (QuantFormat.QDQ, QuantType.QInt8) if form == "qdq" else (QuantFormat.QOperator, QuantType.QUInt8)
        )
        options = {"quant_format": style, "activation_type": signs, "reduce_range": reduce_range}
        quantization.quantize_static(onnx.load(path), path, _Samples(), **options)
    return path


def packed_product(path, *, fused, dtype=np.float32):
    """A product with 4-bit weights in blocks of 32, as MatMulNBits at level 4 or as DequantizeLinear and MatMul."""
    kind = "float16" if dtype is np.float16 else "float"
    random, head = np.random.default_rng(0), f"({kind}[4,96] x) => ({kind}[4,32] y)"
    scales = random.uniform(0.01, 0.05, (3, 32)).astype(dtype)
    if fused:
        node = "y = com.microsoft.MatMulNBits<K=96, N=32, bits=4, block_size=32, accuracy_level=4>(x, packed, scales)"
        packed = random.integers(0, 256, (32, 3, 16), np.uint8)
        return save_model(path, f"{head} {{ {node} }}", opset=21, packed=packed, scales=scales.T.reshape(-1))
    nodes = "w = DequantizeLinear<axis=0, block_size=32>(packed, scales) y = MatMul(x, w)"
    packed = random.integers(-8, 8, (96, 32)).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    return save_model(path, f"{head} {{ {nodes} }}", opset=21, packed=packed, scales=scales)
