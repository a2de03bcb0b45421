"""Import `onnx.reference` in a quarter of the time, for a model whose types are all numpy's own.

The rest goes to loading ml_dtypes 0.7.0, of which onnx at import time only lists the types. Only the opinion's child
may call this, since the process can use none of those types afterwards.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

import numpy as np

from runner.accuracy.graph.protos import TYPE_NAMES, pb
from runner.accuracy.graph.reading import Graph
from runner.worker.values import BIT_WIDTHS

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type")


class _UnusedTypes(ModuleType):
    """Gives a distinct type, which no array has, for each name."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        unused = type(name, (), {"dtype": np.dtype([(name, "V1")])})
        setattr(self, name, unused)
        return unused


def import_onnx_for(graph: Graph) -> None:
    if "ml_dtypes" not in sys.modules and _has_only_numpy_types(graph):
        sys.modules["ml_dtypes"] = _UnusedTypes("ml_dtypes")
        try:
            importlib.import_module("onnx.reference.ops")
        except Exception:  # another version of onnx may want more of ml_dtypes, in any way
            for name in [name for name in sys.modules if name.partition(".")[0] in ("onnx", "ml_dtypes")]:
                del sys.modules[name]
    importlib.import_module("onnx.reference.ops")


def _has_only_numpy_types(graph: Graph) -> bool:
    nodes = (*graph.nodes, *(node for function in graph.model.functions for node in function.node))
    codes = [tensor.data_type for tensor in graph.constants.values()]
    for field in (field for node in nodes for field in node.attribute):
        if field.name in _TYPE_ATTRIBUTES and field.type == pb.AttributeProto.INT:
            codes.append(field.i)
        codes.append(field.t.data_type)
    names = {TYPE_NAMES.get(code, "unknown") for code in codes if code} | {
        port.type for port in graph.declared.values()
    }
    return not any(special in name for name in names for special in (*BIT_WIDTHS, "unknown"))
