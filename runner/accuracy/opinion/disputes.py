"""Compare what onnxruntime and `onnx.reference` give for one node, and look for evidence of which is right."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from runner.accuracy.graph.reading import node_text
from runner.accuracy.model_info import shape_text
from runner.accuracy.opinion.declared import fits
from runner.accuracy.opinion.known_limits import why_undefined
from runner.accuracy.opinion.records import Dispute
from runner.accuracy.opinion.single_node import CannotRun, SingleNode
from runner.accuracy.tensors import Array, Tensor, is_real, leaves, numbers_of, tensor_from, type_of
from runner.worker.values import Bits, Value, Values

# Ten times the floor of the default tolerance: a fault in a kernel is far larger, and its rounding is smaller.
_LARGEST_ROUNDING = {"float64": 1e-3, "float32": 1e-3, "float16": 4e-2, "bfloat16": 1.6e-1}
_COARSEST_ROUNDING = 0.5
# Where large inputs cancel, the error follows their size and not the result's.
_CANCELLING = 1e-3
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")


class Discredited(Exception):
    """The evidence is against `onnx.reference`."""


def in_types_of(reference: Value, second: Value) -> Value:
    """Give a result of `onnx.reference` the reference's types, which onnxruntime checks and numpy lets drift."""
    if isinstance(reference, list) and isinstance(second, list) and len(reference) == len(second):
        return [in_types_of(*both) for both in zip(reference, second, strict=True)]
    if isinstance(reference, (np.ndarray, Bits)) and isinstance(second, (np.ndarray, Bits)):
        types = (type_of(reference), type_of(second))
        if types[0] != types[1] and "string" not in types:
            return tensor_from(numbers_of(second), types[0])
    return second


def dispute_at(single: SingleNode, reference: Values, second: Values) -> Dispute | None:
    """Return how the two results of a node differ beyond rounding, or None. Raises `Discredited`."""
    for name in single.outputs:
        ours, theirs = leaves(reference[name]), leaves(second[name])
        if ours.keys() != theirs.keys():
            raise Discredited
        for place, tensor in ours.items():
            if tensor.shape != theirs[place].shape:
                return _of_shapes(single, name, tensor.shape, theirs[place].shape)
            if (marks := _differences(single, tensor, theirs[place])).any():
                _check_stable(single, name, place, theirs[place], marks)
                return _of_values(single, numbers_of(tensor), numbers_of(theirs[place]), marks)
    return None


def _of_shapes(single: SingleNode, name: str, ours: tuple[int, ...], theirs: tuple[int, ...]) -> Dispute:
    port = single.graph.declared.get(name)
    stated = {
        "ONNX's shape inference": single.inferred_shapes.get(name),
        "the model's declaration": port.dims if port and "(" not in port.type else None,
    }
    witnesses = ["onnx.reference"]
    for witness, dims in stated.items():
        if dims is not None and fits(ours, dims) and not fits(theirs, dims) and len(witnesses) == 1:
            raise Discredited
        if dims is not None and fits(theirs, dims) and not fits(ours, dims):
            witnesses.append(witness)
    if len(witnesses) == 1 and (dims := single.inferred_shapes.get(name)) is not None and not fits(theirs, dims):
        raise Discredited
    evidence = f"onnxruntime gives the shape {shape_text(ours)}, and "
    if len(witnesses) == 1:
        return _unsettled(single, f"{evidence}onnx.reference {shape_text(theirs)}")
    named = f"{', '.join(witnesses[:-1])} and {witnesses[-1]}"
    return Dispute(node_text(single.node), "settled", f"{evidence}{named} give {shape_text(theirs)}")


def _of_values(single: SingleNode, ours: Array, theirs: Array, marks: Array) -> Dispute:
    index = tuple(int(each) for each in np.unravel_index(int(marks.argmax()), marks.shape))
    shown = [f"{side[index]:.6g}" if side.dtype.kind == "f" else f"{side[index]}"[:40] for side in (ours, theirs)]
    evidence = (
        f"onnxruntime gives {shown[0]} and onnx.reference {shown[1]} at {shape_text(index)}, "
        f"and {int(marks.sum()):,} of {marks.size:,} values differ"
    )
    return _unsettled(single, evidence)


def _unsettled(single: SingleNode, evidence: str) -> Dispute:
    if why := why_undefined(single):
        return Dispute(node_text(single.node), "undefined", f"{evidence}; ONNX does not define {why}")
    return Dispute(node_text(single.node), "unsettled", evidence)


def _check_stable(single: SingleNode, name: str, place: str, theirs: Tensor, marks: Array) -> None:
    """Raise `Discredited` where the disputed values are only the rounding of `onnx.reference`, as float64 shows."""
    with suppress(CannotRun):
        wide = leaves(single.on_onnx(widened=True)[name]).get(place)
        if wide is not None and wide.shape == theirs.shape:
            narrowed = in_types_of(theirs, wide)
            assert isinstance(narrowed, (np.ndarray, Bits))
            if (_differences(single, narrowed, theirs) & marks).any():
                raise Discredited


def _differences(single: SingleNode, first: Tensor, second: Tensor) -> Array:
    """Mark the values that differ by more than one node's rounding."""
    a, b = numbers_of(first), numbers_of(second)
    if not is_real(type_of(first)):
        if single.node.op_type in _QUANTIZERS:  # a value halfway between two steps may go to either
            return np.asarray(abs(a.astype(np.int64) - b.astype(np.int64)) > 1)
        return np.asarray(a != b)
    a, b = (side.astype(np.result_type(side, np.float64)) for side in (a, b))
    finite = np.isfinite(a) & np.isfinite(b)
    typical = float(abs(b[finite]).mean()) if finite.any() else 0.0
    scale = abs(b) + typical + _CANCELLING * _typical_input(single)
    is_far = abs(a - b) > _LARGEST_ROUNDING.get(type_of(first), _COARSEST_ROUNDING) * scale
    return np.asarray(np.where(finite, is_far, (a != b) & ~(np.isnan(a) & np.isnan(b))))


def _typical_input(single: SingleNode) -> float:
    tensors = [each for value in single.inputs.values() for each in leaves(value).values() if is_real(type_of(each))]
    magnitudes = (abs(numbers_of(tensor)).astype(np.float64) for tensor in tensors[:1])
    return max((float(each[np.isfinite(each)].mean()) for each in magnitudes if np.isfinite(each).any()), default=0.0)
