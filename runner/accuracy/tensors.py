"""Move between a tensor of any ONNX type and plain numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.worker.values import BIT_WIDTHS, Bits, Value, Values, storage_type

Array = NDArray[Any]
Tensor = Array | Bits


def is_whole(type_name: str) -> bool:
    return type_name.startswith(("int", "uint"))


def is_real(type_name: str) -> bool:
    return type_name.startswith(("float", "bfloat", "complex"))


def whole_limits(type_name: str) -> tuple[int, int]:
    bits = int(type_name.lstrip("uint"))
    return (0, (1 << bits) - 1) if type_name.startswith("u") else (-(1 << bits - 1), (1 << bits - 1) - 1)


def type_of(tensor: Tensor) -> str:
    if isinstance(tensor, Bits):
        return tensor.type
    return "string" if tensor.dtype == object else tensor.dtype.name


def numbers_of(tensor: Tensor) -> Array:
    """The elements, in a type that numpy can compute with and that loses nothing."""
    if not isinstance(tensor, Bits):
        return tensor
    if tensor.type == "bfloat16":
        return np.asarray(tensor.bits.astype(np.uint32) << 16, np.uint32).view(np.float32)
    import ml_dtypes

    return np.asarray(
        tensor.bits.view(getattr(ml_dtypes, tensor.type)), np.int8 if is_whole(tensor.type) else np.float32
    )


def tensor_from(numbers: Array, type_name: str) -> Tensor:
    """The nearest values of a type."""
    numbers = np.asarray(numbers)
    if type_name == "string":
        return numbers.astype(str).astype(object)
    if type_name not in BIT_WIDTHS:
        with np.errstate(over="ignore"):
            return numbers.astype(type_name)
    if type_name == "bfloat16":
        wide = numbers.astype(np.float32).view(np.uint32).astype(np.uint64)
        nearest_even = (wide + np.uint64(0x7FFF) + (wide >> np.uint64(16) & np.uint64(1))) >> np.uint64(16)
        return Bits(type_name, np.where(np.isnan(numbers), 0x7FC0, nearest_even).astype(np.uint16))
    import ml_dtypes

    return Bits(type_name, numbers.astype(getattr(ml_dtypes, type_name)).view(storage_type(type_name)))


def leaves(value: Value, place: str = "") -> dict[str, Tensor]:
    """The tensors within a value, by their place in it. The plain items of a map form one, in the order of its keys."""
    if value is None:
        return {}
    if isinstance(value, (np.ndarray, Bits)):
        return {place: value}
    items = list(enumerate(value)) if isinstance(value, list) else [(key, value[key]) for key in sorted_keys(value)]
    plain = [member for _, member in items if isinstance(member, (int, float, str))]
    found: dict[str, Tensor] = {f"{place}{{}}": _plain_tensor(plain)} if plain else {}
    for key, member in items:
        if not isinstance(member, (int, float, str)):
            found.update(leaves(member, f"{place}[{key!r}]"))
    return found


def shapes_of(values: Values) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in values.items() if isinstance(value, (np.ndarray, Bits))}


def holds_nan(value: Value) -> bool:
    arrays = map(numbers_of, leaves(value).values())
    return any(array.dtype.kind in "fc" and np.isnan(array).any() for array in arrays)


def sorted_keys(mapping: dict[int | str, Any]) -> list[int | str]:
    return sorted(mapping, key=lambda key: (isinstance(key, str), key))


def _plain_tensor(items: list[int | float | str]) -> Array:
    if all(isinstance(member, float) for member in items):
        return np.array(items, np.float64)
    fits = all(isinstance(member, int) and abs(member) < 1 << 63 for member in items)
    return np.array(items, np.int64) if fits else np.array([str(member) for member in items], object)
