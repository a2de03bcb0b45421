"""Where the word of `onnx.reference` does not count: it is known to be wrong, or ONNX allows several results.

The faults are those of onnx 1.24, found by running it beside onnxruntime on many forms of each operator.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from runner.accuracy.graph.output_properties import RANDOM_OPERATORS
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import attribute, item
from runner.accuracy.opinion.single_node import SingleNode
from runner.accuracy.tensors import is_real, leaves, numbers_of, type_of

_Test = Callable[[pb.NodeProto, SingleNode], bool]
"""It is given a node, and the node that is being run, which is that one or holds it."""


def is_unreliable(single: SingleNode) -> bool:
    """Whether `onnx.reference` must not be asked about a node."""
    nodes = (single.node, *single.graph.inner_nodes(single.node))
    return any(node.op_type in _NEVER_ASKED or _FAULTS.get(node.op_type, _has_none)(node, single) for node in nodes)


def why_undefined(single: SingleNode) -> str:
    """Name what ONNX leaves open about a node on these inputs, or return nothing."""
    tensors = [tensor for value in single.inputs.values() for tensor in leaves(value).values()]
    if any(is_real(type_of(tensor)) and np.isnan(numbers_of(tensor)).any() for tensor in tensors):
        return "what most operators make of NaN"
    return ""


def _has_none(node: pb.NodeProto, single: SingleNode) -> bool:
    return False


def _text_of(node: pb.NodeProto, name: str, default: bytes) -> bytes:
    return next((field.s for field in node.attribute if field.name == name), default)


def _flattens_first(node: pb.NodeProto, single: SingleNode) -> bool:
    """Before opset 13 a Softmax works on all the axes from `axis` on, and `onnx.reference` on one."""
    rank = len(getattr(single.inputs.get(node.input[0]), "shape", ()))
    return single.opset < 13 and attribute(node, "axis", 1) not in (-1, rank - 1)


def _has_ignored_setting(node: pb.NodeProto, single: SingleNode) -> bool:
    """Its recurrent operators ignore the sequence lengths and these attributes."""
    ignored = ("clip", "activations", "input_forget")
    return bool(item(node.input, 4)) or any(field.name in ignored for field in node.attribute)


def _pools_wrongly(node: pb.NodeProto, single: SingleNode) -> bool:
    """Its indices leave out the channel, and it pads SAME_LOWER wrongly. Under a dilation its shape still counts."""
    is_dilated = any(size > 1 for field in node.attribute if field.name == "dilations" for size in field.ints)
    return bool(item(node.output, 1)) or (_text_of(node, "auto_pad", b"") == b"SAME_LOWER" and not is_dilated)


def _overflows(node: pb.NodeProto, single: SingleNode) -> bool:
    """It converts to int32 before it saturates, so the large numbers of a mask wrap round."""
    values, scale = (single.inputs.get(name) for name in node.input[:2])
    if not (isinstance(values, np.ndarray) and isinstance(scale, np.ndarray)):
        return True
    return bool(abs(values).max(initial=0) >= 2.0**31 * float(abs(scale).min(initial=np.inf)))


# Its loops stack their results wrongly, and ONNX does not say what a classifier's scores are for two classes.
_NEVER_ASKED = RANDOM_OPERATORS | {"Loop", "Scan", "LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
_FAULTS: dict[str, _Test] = {
    # It counts the part of the last window that lies beyond the padding.
    "AveragePool": lambda node, _: bool(attribute(node, "ceil_mode") and attribute(node, "count_include_pad")),
    # It mixes in the batch's own statistics.
    "BatchNormalization": lambda _, single: 9 <= single.opset < 14,
    # It gives every group the first one's bias.
    "ConvTranspose": lambda node, _: attribute(node, "group", 1) > 1,
    "MaxPool": _pools_wrongly,
    "QuantizeLinear": _overflows,
    # Rounding decides a position that falls on a pixel's edge.
    "Resize": lambda node, _: _text_of(node, "mode", b"nearest") == b"nearest",
    # It takes the default coordinates of opset 16.
    "RoiAlign": lambda _, single: single.opset < 16,
    # Any order is right.
    "TopK": lambda node, _: not attribute(node, "sorted", 1),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _flattens_first),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _has_ignored_setting),
}
