"""Pass tensors of the types that numpy lacks to and from onnxruntime."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
import onnxruntime

from runner.worker.failures import EngineFailure
from runner.worker.values import BIT_WIDTHS, Bits, Value, storage_type

# ONNX's code for each, and onnxruntime's name.
_TYPES = {
    "bfloat16": (16, "bfloat16"),
    "float8_e4m3fn": (17, "float8e4m3fn"),
    "float8_e4m3fnuz": (18, "float8e4m3fnuz"),
    "float8_e5m2": (19, "float8e5m2"),
    "float8_e5m2fnuz": (20, "float8e5m2fnuz"),
    "uint4": (21, "uint4"),
    "int4": (22, "int4"),
    "float4_e2m1fn": (23, "float4e2m1"),
    "float8_e8m0fnu": (24, "float8e8m0"),
    "uint2": (25, "uint2"),
    "int2": (26, "int2"),
}
BITS_TYPES = {f"tensor({ort_name})": name for name, (_, ort_name) in _TYPES.items()}


def to_feed(value: Value) -> Any:
    """What `InferenceSession.run` takes for a value."""
    if not isinstance(value, Bits):
        return value
    if not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise EngineFailure(
            "unsupported", f"onnxruntime {onnxruntime.__version__} takes no {value.type} input from Python; 1.20 does"
        )
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(_packed(value), _TYPES[value.type][0])


def to_ort_value(name: str, feed: Any) -> Any:
    if isinstance(feed, onnxruntime.OrtValue):
        return feed
    if not isinstance(feed, np.ndarray) or feed.dtype.kind in "OSU":
        raise EngineFailure(
            "unsupported",
            f"input '{name}' is not a numeric tensor, and from Python onnxruntime needs all to be, "
            "to bind them or to give an output of a type that numpy lacks",
        )
    return onnxruntime.OrtValue.ortvalue_from_numpy(feed)


def to_bits(type_name: str, ort_value: Any) -> Bits:
    shape, width = ort_value.shape(), BIT_WIDTHS[type_name]
    count = math.prod(shape)
    content = ctypes.string_at(ort_value.data_ptr(), (count * width + 7) // 8) if count else b""
    stored = np.frombuffer(content, storage_type(type_name))
    if width < 8:
        stored = (stored[:, None] >> np.arange(0, 8, width, dtype=np.uint8)).reshape(-1)[:count] & (2**width - 1)
    return Bits(type_name, stored.reshape(shape))


def _packed(value: Bits) -> Any:
    """Pack a tensor's elements as onnxruntime holds them.

    Several narrow elements share a byte, the first in its low bits. The array still gives the tensor's shape.
    """
    width = BIT_WIDTHS[value.type]
    if width >= 8:
        return np.asarray(value.bits, order="C")
    per_byte = 8 // width
    elements = np.pad(value.bits.reshape(-1) & (2**width - 1), (0, -value.bits.size % per_byte))
    content = np.bitwise_or.reduce(elements.reshape(-1, per_byte) << np.arange(0, 8, width, dtype=np.uint8), axis=1)
    return np.pad(content, (0, value.bits.size - content.size)).reshape(value.shape)
