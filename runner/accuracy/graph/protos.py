"""ONNX's protobuf messages, and the values that they hold."""

from __future__ import annotations

import builtins
import importlib.util
import math
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from runner.worker.values import BIT_WIDTHS, Bits, Value, storage_type, tensor_of, type_and_storage


def _generated_module(name: str, **from_onnx: ModuleType) -> ModuleType:
    """Load one of onnx's generated modules without the package. `from_onnx` are the others that it imports.

    `import onnx` imports ml_dtypes, which in 0.7.0 takes longer than most references do. That is also why this file
    converts tensors itself, and not with `onnx.numpy_helper`.
    """

    def import_without_onnx(module_name: str, *arguments: Any) -> object:
        return SimpleNamespace(**from_onnx) if module_name == "onnx" else __import__(module_name, *arguments)

    package = importlib.util.find_spec("onnx")
    assert package
    assert package.origin
    spec = importlib.util.spec_from_file_location(f"onnx.{name}", Path(package.origin).with_name(f"{name}.py"))
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": import_without_onnx}
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import onnx_data_pb2 as data
    from onnx import onnx_ml_pb2 as pb
else:
    pb = _generated_module("onnx_ml_pb2")
    data = _generated_module("onnx_data_pb2", onnx_ml_pb2=pb)

__all__ = ["TYPE_CODES", "TYPE_NAMES", "message_of", "pb", "tensor_message", "tensor_value", "type_text", "value_of"]

TYPE_NAMES = dict(
    enumerate(
        (
            "float32",
            "uint8",
            "int8",
            "uint16",
            "int16",
            "int32",
            "int64",
            "string",
            "bool",
            "float16",
            "float64",
            "uint32",
            "uint64",
            "complex64",
            "complex128",
            "bfloat16",
            "float8_e4m3fn",
            "float8_e4m3fnuz",
            "float8_e5m2",
            "float8_e5m2fnuz",
            "uint4",
            "int4",
            "float4_e2m1fn",
            "float8_e8m0fnu",
            "uint2",
            "int2",
        ),
        start=1,
    )
)
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
_FIELDS = {
    **dict.fromkeys(("float32", "complex64"), ("float_data", np.float32)),
    **dict.fromkeys(("float64", "complex128"), ("double_data", np.float64)),
    **dict.fromkeys(("uint32", "uint64"), ("uint64_data", np.uint64)),
    "int64": ("int64_data", np.int64),
}


def type_text(declared: pb.TypeProto) -> str:
    """`float32`, `sequence(float32)`, `map(int64,float32)`; nothing where the type is not declared."""
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        return TYPE_NAMES.get(declared.tensor_type.elem_type, "")
    if kind == "sequence_type":
        return f"sequence({type_text(declared.sequence_type.elem_type)})"
    if kind == "optional_type":
        return f"optional({type_text(declared.optional_type.elem_type)})"
    if kind == "map_type":
        return f"map({TYPE_NAMES.get(declared.map_type.key_type)},{type_text(declared.map_type.value_type)})"
    return kind or ""


def tensor_value(tensor: pb.TensorProto) -> NDArray[Any] | Bits:
    """Convert a tensor message to an array. Raises `ValueError` where the data does not fit the type and shape."""
    type_name, shape = TYPE_NAMES.get(tensor.data_type), tuple(tensor.dims)
    if type_name is None:
        raise ValueError("it is not a tensor of a known type")
    if tensor.external_data:
        raise ValueError("its data lies in another file")
    if min(shape, default=0) < 0:
        raise ValueError("it has a negative dimension")
    if type_name == "string":
        texts = [item.decode(errors="surrogateescape") for item in tensor.string_data]
        return np.array(texts, dtype=object).reshape(shape)
    stored = np.frombuffer(tensor.raw_data or _listed_bytes(tensor, type_name), storage_type(type_name))
    if (width := BIT_WIDTHS.get(type_name, 8)) < 8:
        shifts = np.arange(0, 8, width, dtype=np.uint8)
        stored = ((stored[:, None] >> shifts) & ((1 << width) - 1)).reshape(-1)[: math.prod(shape)]
    return tensor_of(type_name, stored.reshape(shape))


def tensor_message(value: NDArray[Any] | Bits, name: str = "") -> pb.TensorProto:
    if not isinstance(value, Bits) and value.dtype == object:
        texts = [text.encode(errors="surrogateescape") for text in value.flat]
        return pb.TensorProto(name=name, dims=value.shape, data_type=TYPE_CODES["string"], string_data=texts)
    type_name, stored = type_and_storage(value)
    if (width := BIT_WIDTHS.get(type_name, 8)) < 8:
        shifts = np.arange(0, 8, width, dtype=np.uint8)
        padded = np.pad(stored.reshape(-1), (0, -stored.size % len(shifts)))
        stored = np.bitwise_or.reduce(padded.reshape(-1, len(shifts)) << shifts, axis=1)
    return pb.TensorProto(name=name, dims=value.shape, data_type=TYPE_CODES[type_name], raw_data=stored.tobytes())


def value_of(content: bytes, type_name: str) -> Value:
    """The value in a `.pb` file of test data. Such a file does not say what kind of message it is; its port does."""
    kind = type_name.partition("(")[0]
    if kind not in ("sequence", "optional", "map"):
        return tensor_value(pb.TensorProto.FromString(content))
    message: Any = {"sequence": data.SequenceProto, "optional": data.OptionalProto, "map": data.MapProto}[kind]
    return _nested_value(message.FromString(content))


def message_of(value: Value, name: str, type_name: str = "") -> Any:
    """The message that `value_of` reads back."""
    if isinstance(value, (np.ndarray, Bits)) and not type_name.startswith("optional"):
        return tensor_message(value, name)
    if value is None:
        return data.OptionalProto(name=name)
    if type_name.startswith("optional"):
        kind = _kind_of(value)
        inner = {f"{kind}_value": message_of(value, name)}
        return data.OptionalProto(name=name, elem_type=getattr(data.OptionalProto, kind.upper()), **inner)
    if isinstance(value, dict):
        items: list[Value] = [item if isinstance(item, np.ndarray) else _scalar_tensor(item) for item in value.values()]
        message = data.MapProto(name=name, key_type=TYPE_CODES["int64"], values=message_of(items, ""))
        for key in value:
            if isinstance(key, str):
                message.key_type = TYPE_CODES["string"]
                message.string_keys.append(key.encode())
            else:
                message.keys.append(key)
        return message
    assert isinstance(value, list)
    kind = _kind_of(value[0]) if value else "tensor"
    members: dict[str, Any] = {f"{kind}_values": [message_of(item, "") for item in value]}
    return data.SequenceProto(name=name, elem_type=getattr(data.SequenceProto, kind.upper()), **members)


def _listed_bytes(tensor: pb.TensorProto, type_name: str) -> bytes:
    if type_name in _FIELDS:
        field, held_as = _FIELDS[type_name]
        listed = np.array(getattr(tensor, field), held_as)
        return (listed.astype(np.uint32) if type_name == "uint32" else listed).tobytes()
    return np.array(tensor.int32_data, np.int32).astype(f"u{storage_type(type_name).itemsize}").tobytes()


def _nested_value(message: Any) -> Value:
    kind = message.DESCRIPTOR.name
    if kind == "TensorProto":
        return tensor_value(message)
    if kind == "MapProto":
        keys = [key.decode(errors="surrogateescape") for key in message.string_keys] or list(message.keys)
        items = _nested_value(message.values)
        assert isinstance(items, list)
        plain = [item.item() if isinstance(item, np.ndarray) and not item.ndim else item for item in items]
        return dict(zip(keys, plain, strict=True))
    held = [member for field, member in message.ListFields() if field.message_type]
    if kind == "OptionalProto":
        return _nested_value(held[0]) if held else None
    return [_nested_value(item) for members in held for item in members]


def _kind_of(value: Value) -> str:
    if isinstance(value, list):
        return "sequence"
    return "map" if isinstance(value, dict) else "tensor"


def _scalar_tensor(item: object) -> NDArray[Any]:
    return np.array(item, {float: np.float32, int: np.int64}.get(type(item), object))
