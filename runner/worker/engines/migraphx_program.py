"""A model as a MIGraphX program: parse it, quantize it, compile it, and run it."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from runner.worker.engines.hip import Hip
from runner.worker.engines.migraphx_api import Api, CallFailed, MigraphxShape, sizes
from runner.worker.failures import EngineFailure
from runner.worker.protocol import Axis, EngineSettings, Model
from runner.worker.values import BIT_WIDTHS, Bits, storage_type, tensor_of, type_and_storage

Tensor = Union[NDArray[Any], Bits]
Tensors = Mapping[str, Tensor]
Axes = Mapping[str, tuple[Axis, ...]]


class Program:
    """A parsed model, or the `saved` program that was compiled of it. It raises `CallFailed` where MIGraphX refuses."""

    def __init__(self, api: Api, model: Model, axes: Axes, *, saved: Path | None = None) -> None:
        self._api = api
        self._owner = ExitStack()
        self._hip: Hip | None = None
        self._on_gpu = False
        with ExitStack() as owner:
            if saved:
                reader, options = "load", api.make(owner, "file_options")
            elif model.format == "tf":
                reader, options = "parse_tf", self._tf_options(owner, model, axes)
            else:
                reader, options = "parse_onnx", self._onnx_options(owner, axes)
            self._handle = api.make(self._owner, "program", reader, os.fsencode(saved or model.path), options)
        self._parameters = api.parameter_shapes(self._handle)

    def close(self) -> None:
        self._owner.close()

    def quantize(self, precision: str, target: c_void_p, calibration: Sequence[Tensors]) -> None:
        if precision != "int8":
            self._api.call(f"quantize_{precision}", self._handle)
            return
        with ExitStack() as owner:
            options = self._api.make(owner, "quantize_int8_options")
            for inputs in calibration:
                self._api.call("quantize_int8_options_add_calibration_data", options, self._bind(inputs, owner))
            self._api.call("quantize_int8", self._handle, target, options)

    def compile(self, target: c_void_p, settings: EngineSettings) -> None:
        with ExitStack() as owner:
            options = self._api.make(owner, "compile_options")
            # The defaults differ between MIGraphX's interfaces, so each is set.
            for name, value in (
                ("offload_copy", settings.offload_copy),
                ("fast_math", settings.fast_math),
                ("exhaustive_tune_flag", settings.exhaustive_tune),
            ):
                self._api.call(f"compile_options_set_{name}", options, c_bool(value))
            self._api.call("program_compile", self._handle, target, options)
        self.get_ready(settings)

    def save(self, path: Path) -> None:
        with ExitStack() as owner:
            self._api.call("save", self._handle, os.fsencode(path), self._api.make(owner, "file_options"))

    def get_ready(self, settings: EngineSettings) -> None:
        """Prepare to run a program that was compiled with these settings."""
        self._parameters = self._api.parameter_shapes(self._handle)
        self._on_gpu = settings.target == "gpu"
        self._hip = Hip() if self._on_gpu and not settings.offload_copy else None

    def run(self, inputs: Tensors) -> list[Tensor]:
        api = self._api
        with ExitStack() as owner:
            results = api.make(owner, "arguments", "program_run", self._handle, self._bind(inputs, owner))
            if self._on_gpu:
                api.call("context_finish", self._context())
            count = api.get(c_size_t, "arguments_size", results)
            return [self._read(api.borrow("arguments_get", results, c_size_t(index))) for index in range(count)]

    def timed_call(self, inputs: Tensors, owner: ExitStack) -> Callable[[], None]:
        run, finish, destroy = map(self._api.function, ("program_run", "context_finish", "arguments_destroy"))
        program, parameters, results = self._handle, self._bind(inputs, owner), c_void_p()
        context, place = self._context() if self._on_gpu else None, byref(results)

        def run_and_wait() -> None:
            if status := run(place, program, parameters) or (context and finish(context)):
                raise CallFailed(f"a timed run gave status {status}")
            destroy(results)

        return run_and_wait

    def _context(self) -> c_void_p:
        if not hasattr(self, "_context_handle"):  # the API has no call to free one
            self._context_handle = self._api.borrow("program_experimental_get_context", self._handle)
        return self._context_handle

    def _onnx_options(self, owner: ExitStack, axes: Axes) -> c_void_p:
        api, options = self._api, self._api.make(owner, "onnx_options")
        # MIGraphX takes fixed shapes or dynamic ones, never both.
        dynamic = is_dynamic(axes)
        for name, ranges in axes.items():
            if ranges and dynamic:
                handles = (c_void_p * len(ranges))(*(self._dimension(owner, axis) for axis in ranges))
                dimensions = api.make(owner, "dynamic_dimensions", "", handles, c_size_t(len(ranges)))
                api.call("onnx_options_set_dyn_input_parameter_shape", options, name.encode(), dimensions)
            elif ranges:
                api.call("onnx_options_set_input_parameter_shape", options, name.encode(), *_lengths(ranges))
        return options

    def _dimension(self, owner: ExitStack, axis: Axis) -> c_void_p:
        kind, ends = "dynamic_dimension", (c_size_t(axis.min), c_size_t(axis.max))
        if not axis.optimals:
            return self._api.make(owner, kind, f"{kind}_create_min_max", *ends)
        optimals = self._api.make(owner, "optimals", "", *sizes(axis.optimals))
        return self._api.make(owner, kind, f"{kind}_create_min_max_optimals", *ends, optimals)

    def _tf_options(self, owner: ExitStack, model: Model, axes: Axes) -> c_void_p:
        if is_dynamic(axes):
            raise EngineFailure("unsupported", "MIGraphX's C API takes no dynamic batch for a TensorFlow graph")
        api, options = self._api, self._api.make(owner, "tf_options")
        api.call("tf_options_set_nhwc", options, c_bool(model.nhwc))
        for name, ranges in axes.items():
            if ranges:
                api.call("tf_options_set_input_parameter_shape", options, name.encode(), *_lengths(ranges))
        names = (c_char_p * len(model.outputs))(*(name.removesuffix(":0").encode() for name in model.outputs))
        api.call("tf_options_set_output_names", options, names, c_size_t(len(names)))
        return options

    def _bind(self, inputs: Tensors, owner: ExitStack) -> c_void_p:
        """Make the program's parameters from the inputs.

        An input that the program does not use is no parameter of it.
        """
        parameters = self._api.make(owner, "program_parameters")
        for name, shape in self._parameters.items():
            if name in inputs:
                array = _as_parameter(name, inputs[name], shape)
                shape = MigraphxShape(shape.type, array.shape) if shape.lengths is None else shape
                owner.callback(id, array)  # keeps the array alive, since an argument only borrows it
                address = self._hip.upload(array, owner) if self._hip else array.ctypes.data
            elif self._hip and "#output_" in name and shape.lengths is not None:
                address = self._hip.allocate(shape.bytes, owner)
            else:
                raise EngineFailure("error", f"MIGraphX wants an input '{name}', and there is none")
            argument = self._api.make(owner, "argument", "", self._api.make_shape(owner, shape), c_void_p(address))
            self._api.call("program_parameters_add", parameters, name.encode(), argument)
        return parameters

    def _read(self, argument: c_void_p) -> Tensor:
        shape = self._api.read_shape(self._api.borrow("argument_shape", argument))
        storage, lengths = storage_type(shape.type), shape.lengths or (0,)
        if not math.prod(lengths):
            return tensor_of(shape.type, np.empty(lengths, storage))
        address = self._api.get(c_void_p, "argument_buffer", argument)
        content: Any = (
            self._hip.download(address, shape.bytes)
            if self._hip
            else (ctypes.c_char * shape.bytes).from_address(address)
        )
        strides = [stride * storage.itemsize for stride in shape.strides]
        array: NDArray[Any] = np.ndarray(lengths, storage, content, strides=strides).copy()
        # MIGraphX has no rank 0, and mostly marks a scalar with a stride of 0:
        # https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/shape.cpp#L51
        return tensor_of(shape.type, array.reshape(()) if (lengths, shape.strides) == ((1,), (0,)) else array)


def is_dynamic(axes: Axes) -> bool:
    return any(axis.min != axis.max for ranges in axes.values() for axis in ranges)


def _lengths(ranges: Sequence[Axis]) -> tuple[object, ...]:
    return sizes([axis.min for axis in ranges])


def _as_parameter(name: str, tensor: Tensor, shape: MigraphxShape) -> NDArray[Any]:
    type_name, array = type_and_storage(tensor)
    if type_name == "bfloat16" and shape.type == "float32":  # versions that lack the type read it so
        type_name, array = "float32", np.asarray(array.astype(np.uint32) << 16, np.uint32).view(np.float32)
    if type_name != shape.type:
        if type_name in BIT_WIDTHS or shape.type in BIT_WIDTHS:
            raise EngineFailure("unsupported", f"input '{name}' is {type_name}, and MIGraphX reads it as {shape.type}")
        array = array.astype(shape.type)
    if shape.lengths is not None and (array.shape or (1,)) != shape.lengths:
        raise EngineFailure("fail", f"MIGraphX made input '{name}' {list(shape.lengths)}, not {list(array.shape)}")
    return array
