"""One node as a model of its own, which `onnx.reference`, onnxruntime and ONNX's shape inference can each be given."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from runner.accuracy.graph.protos import TYPE_CODES, pb, tensor_message
from runner.accuracy.graph.reading import Graph, subgraphs
from runner.accuracy.tensors import type_of
from runner.errors import SetupError
from runner.worker.failures import EngineFailure
from runner.worker.values import BIT_WIDTHS, Bits, Value, Values, check_storable, storage_type

Dims = tuple[int | None, ...]
# Shape inference reads the values of inputs such as sizes, pads and scales, and those are short.
_LONGEST_SETTING = 64
_FIRST_DEQUANTIZER = 19


class CannotRun(Exception):
    pass


class SingleNode:
    """A node of a graph, with the values that it reads."""

    def __init__(self, graph: Graph, node: pb.NodeProto, values: Mapping[str, Value]) -> None:
        self.graph = graph
        self.node = node
        self.inputs: Values = {name: values[name] for name in names_read_by(node) if name in values}
        self.outputs = [name for name in node.output if name]

    @property
    def opset(self) -> int:
        return max(
            (each.version for each in self.graph.model.opset_import if each.domain in ("", "ai.onnx")), default=0
        )

    def on_onnx(self, *, widened: bool = False) -> Values:
        """Run it on `onnx.reference`, with `widened` in float64. Raises `CannotRun`."""
        from onnx.reference import ReferenceEvaluator

        inputs = {name: _widened(value) for name, value in self.inputs.items()} if widened else self.inputs
        model = self._model(inputs, {})
        if self.node.op_type == "DequantizeLinear":  # it has only the later versions, which add types and no more
            for each in model.opset_import:
                each.version = each.version if each.domain else max(each.version, _FIRST_DEQUANTIZER)
        try:
            evaluator = ReferenceEvaluator(model)
            results = evaluator.run(None, {name: _to_onnx(value) for name, value in inputs.items()})
            outputs = {name: _from_onnx(result) for name, result in zip(self.outputs, results, strict=True)}
            for value in outputs.values():
                check_storable(value)
        except Exception as error:  # its operators are plain numpy code, and raise whatever that does
            raise CannotRun(f"{type(error).__name__}: {error}") from error
        return outputs

    def on_reference(self, scratch: Path, custom_ops: tuple[str, ...]) -> Values:
        """Run it on onnxruntime as the reference does. `scratch` is a file to write. Raises `CannotRun`."""
        from runner.accuracy.reference.cpu_reference import open_reference

        # Some kernels take another path for a constant, and some demand one.
        fixed = {name: value for name, value in self.inputs.items() if name in self.graph.constants}
        feeds = {name: value for name, value in self.inputs.items() if name not in fixed}
        scratch.write_bytes(self._model(feeds, fixed).SerializeToString())
        try:
            return open_reference(scratch, custom_ops=custom_ops).run(feeds, self.outputs)
        except (EngineFailure, SetupError) as error:
            raise CannotRun(str(error)) from error
        finally:
            scratch.unlink()

    @cached_property
    def inferred_shapes(self) -> dict[str, Dims]:
        """The shapes that ONNX's rules give its outputs, as far as they give any."""
        from onnx import checker, shape_inference

        tensors = {name: value for name, value in self.inputs.items() if isinstance(value, np.ndarray)}
        fixed: Values = {name: value for name, value in tensors.items() if value.size <= _LONGEST_SETTING}
        feeds = {name: value for name, value in self.inputs.items() if name not in fixed}
        if any(subgraphs(self.node)):  # inference would repeat what the exporter declared inside
            return {}
        try:
            inferred = shape_inference.infer_shapes(self._model(feeds, fixed), strict_mode=True)
        except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
            return {}
        return {
            port.name: tuple(size if isinstance(size, int) else None for size in port.dims)
            for port in Graph(inferred).outputs
            if port.dims is not None and "(" not in port.type
        }

    def _model(self, feeds: Values, fixed: Values) -> pb.ModelProto:
        whole = self.graph.model
        model = pb.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
        model.functions.extend(whole.functions)
        model.graph.name = "node"
        model.graph.node.append(self.node)
        for name, value in feeds.items():
            model.graph.input.add(name=name, type=self._type_of(name, value))
        for name, value in fixed.items():
            assert isinstance(value, (np.ndarray, Bits))
            model.graph.initializer.append(tensor_message(value, name))
        for name in self.outputs:
            model.graph.output.add(name=name)
        return model

    def _type_of(self, name: str, value: Value) -> pb.TypeProto:
        described = pb.TypeProto()
        port = self.graph.declared.get(name)
        if port and "(" in port.type:
            main = self.graph.model.graph
            ports = (*main.input, *main.value_info, *main.output)
            return next((each.type for each in ports if each.name == name), described)
        if isinstance(value, (np.ndarray, Bits)):
            described.tensor_type.elem_type = TYPE_CODES[type_of(value)]
            described.tensor_type.shape.SetInParent()
            for size in value.shape:
                described.tensor_type.shape.dim.add(dim_value=size)
        elif isinstance(value, list) and value and isinstance(value[0], (np.ndarray, Bits)):
            described.sequence_type.elem_type.tensor_type.elem_type = TYPE_CODES[type_of(value[0])]
        return described


def names_read_by(node: pb.NodeProto) -> list[str]:
    """Return a node's inputs, and the names that its branches or its body take from outside."""
    names = list(node.input)
    for inner in subgraphs(node):
        own = {each.name for each in inner.input} | {each.name for each in inner.initializer}
        own |= {name for each in inner.node for name in each.output}
        read = [*(name for each in inner.node for name in names_read_by(each)), *(port.name for port in inner.output)]
        names += [name for name in read if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def _widened(value: Value) -> Value:
    if isinstance(value, Bits) and value.type == "bfloat16":
        return np.asarray(_to_onnx(value), np.float64)
    return value.astype(np.float64) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value


def _to_onnx(value: Value) -> Any:
    """Return a copy, since some of its operators write to their inputs."""
    if isinstance(value, Bits):
        import ml_dtypes

        return value.bits.view(getattr(ml_dtypes, value.type)).copy()
    if isinstance(value, list):
        return [_to_onnx(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _from_onnx(result: Any) -> Value:
    if result is None or isinstance(result, dict):
        return result
    if isinstance(result, (list, tuple)):
        return [_from_onnx(item) for item in result]
    array = np.asarray(result)
    if array.dtype.name in BIT_WIDTHS:
        return Bits(array.dtype.name, array.view(storage_type(array.dtype.name)))
    return array.astype(str).astype(object) if array.dtype.kind in "SU" else array
