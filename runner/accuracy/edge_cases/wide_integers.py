"""An edge case of integers beyond 24 and 32 bits, for inputs whose every use is defined at that width."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from runner.accuracy.edge_cases.candidates import Candidate, Change, Drawer, names_text
from runner.accuracy.edge_cases.reach import CASTS, COMPARISONS, moves_values, other_constant, readers_of
from runner.accuracy.graph.protos import pb
from runner.accuracy.graph.reading import SHAPE_READERS, Graph, item
from runner.accuracy.model_info import Port
from runner.accuracy.tensors import Array, is_whole, whole_limits

_TYPES = ("int32", "uint32", "int64", "uint64")
# Values have from 2**e to 2**(e+1): past the sign of 32 bits, past 32 bits, and past what fp32 holds exactly.
_EXPONENTS = (31, 32, 24, 31, 40, 28, 15)
_FEWEST_BITS = 25
_KEEP_WIDTH = frozenset(
    {"Clip", "Min", "Max", "Abs", "Neg", "Relu", "ReduceMax", "ReduceMin", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)
_END_THERE = COMPARISONS | SHAPE_READERS | {"ArgMax", "ArgMin", "Sign", "NonZero", "CategoryMapper", "LabelEncoder"}


def wide_integers(drawer: Drawer, graph: Graph, *, is_fp32: bool) -> Candidate | None:
    """`is_fp32` says that a value which is cast to a float keeps its range in the engine too."""
    changes: dict[str, Change] = {}
    elements = max(map(math.prod, drawer.shapes().values()), default=1)
    for port in drawer.data_ports(*_TYPES):
        bits = _safe_bits(graph, port, elements, is_fp32)
        if bits >= _FEWEST_BITS:
            changes[port.name] = partial(_widened, bits=bits)
    if not changes:
        return None
    return Candidate("wide-integers", f"wide integers in {names_text(changes)}", drawer.changed(changes))


def _safe_bits(graph: Graph, port: Port, elements: int, is_fp32: bool) -> float:
    """Return how many bits an input may have so that nothing overflows, since ONNX does not say what happens then."""

    def passes_on(node: pb.NodeProto, position: int) -> bool:
        return node.op_type not in _END_THERE and graph.types.get(item(node.output, 0)) != "bool"

    bits, growth = _bits_of(port.type), 0.0
    for node, position in readers_of(graph, port.name, passes_on):
        result = graph.types.get(item(node.output, 0), "")
        if node.op_type in CASTS and is_whole(result):
            bits = min(bits, _bits_of(result) if result[0] == port.type[0] else 0)
        elif node.op_type in CASTS:
            growth += 0 if result == "bool" or (is_fp32 and result in ("float32", "float64")) else math.inf
        elif node.op_type not in _END_THERE:
            growth += _growth_bits(graph, node, position, elements)
    return bits - growth


def _growth_bits(graph: Graph, node: pb.NodeProto, position: int, elements: int) -> float:
    """By how many bits a node can widen this input. It is infinite for a use that is not known to be safe."""
    operator, result = node.op_type, graph.types.get(item(node.output, 0), "")
    if moves_values(node, position) or operator in _KEEP_WIDTH:
        return 0
    if operator in ("Add", "Sub"):
        return 1
    if position == 0 and (operator in ("Div", "TopK") or (operator == "Mod" and is_whole(result))):
        return 0
    if position == 0 and operator in ("ReduceSum", "CumSum"):
        return math.log2(elements + 1)
    factor = graph.constant(other_constant(graph, node, position)) if operator == "Mul" else None
    if factor is not None and factor.size:
        return math.log2(max(float(abs(factor.astype(np.float64)).max()), 1))
    return math.inf


def _bits_of(type_name: str) -> int:
    return whole_limits(type_name)[1].bit_length()


def _widened(values: Array, random: Generator, *, bits: float) -> Array:
    exponents = np.resize([exponent for exponent in _EXPONENTS if exponent + 1 <= bits], values.size)
    wide = random.integers(2 ** exponents.astype(np.int64), 2 ** (exponents.astype(np.int64) + 1))
    if values.dtype.kind == "i":
        wide[2::3] *= -1
    return random.permutation(wide)
