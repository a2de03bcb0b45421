"""Where the word of `onnx.reference` does not count: it is known to be wrong, or ONNX allows several results."""

from __future__ import annotations

import numpy as np

from runner.accuracy.opinion.single_node import SingleNode
from runner.accuracy.tensors import is_real, leaves, numbers_of, type_of

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


def is_unreliable(single: SingleNode) -> bool:
    """Whether `onnx.reference` must not be asked about a node."""
    nodes = (single.node, *single.graph.inner_nodes(single.node))
    return any(node.op_type in _RANDOM for node in nodes)


def why_undefined(single: SingleNode) -> str:
    """Name what ONNX leaves open about a node on these inputs, or return nothing."""
    tensors = [tensor for value in single.inputs.values() for tensor in leaves(value).values()]
    if any(is_real(type_of(tensor)) and np.isnan(numbers_of(tensor)).any() for tensor in tensors):
        return "what most operators make of NaN"
    return ""
