"""MIGraphX. It compiles for given shapes, so inputs of other shapes have it compile again."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np

from runner.worker.engines.migraphx_api import Api, CallFailed, explained
from runner.worker.engines.migraphx_program import Axes, Program, Tensor, Tensors
from runner.worker.engines.programs import made_by, migraphx_files, store_for
from runner.worker.engines.rocm import rocm_version
from runner.worker.engines.settings import note_unused
from runner.worker.failures import EngineFailure
from runner.worker.journal import Journal
from runner.worker.protocol import Axis, Request
from runner.worker.values import Bits, Values, load_file, tensor_of, type_and_storage

_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class Migraphx:
    def __init__(self, request: Request, journal: Journal) -> None:
        self._request = request
        self._model = request.model
        self._settings = settings = request.engine
        self._journal = journal
        self._api = Api()
        self._program: Program
        self._axes: Axes | None = None
        self._store = store_for(request, journal)
        self.on_gpu = settings.target == "gpu"
        journal.add_software({"migraphx": self._api.version})
        if self.on_gpu and (version := rocm_version()):
            journal.add_software({"rocm": version})
        try:
            name = settings.target.encode()
            self._target = explained("error", lambda: self._api.make(ExitStack(), "target", "", name))
        except EngineFailure as failure:
            cause = f"this MIGraphX has no working target '{settings.target}' ({failure})"
            raise EngineFailure("error", f"{cause}. --target ref needs no GPU.") from failure
        journal.add_software({"target": settings.target})
        self._describe()

    def prepare(self, inputs: Values) -> None:
        tensors = self._tensors(inputs)
        axes = {name: self._axes_of(name, tensor) for name, tensor in tensors.items()}
        if axes == self._axes:
            return
        if self._axes is not None:
            self._axes = None
            self._program.close()
        calibration = self._calibration(tensors) if self._settings.precision == "int8" else []
        build = (axes, _checksum(calibration))
        program = self._load(build, axes)
        if program is None:
            program = self._parse_and_compile(axes, calibration)
            self._save(build, program)
        self._program, self._axes = program, axes

    def run(self, inputs: Values, names: Sequence[str]) -> Values:
        tensors = self._tensors(inputs)
        results = explained("fail", lambda: self._program.run(tensors))
        if len(results) != len(self._model.outputs):
            counts = f"{len(results)} outputs, and the model has {len(self._model.outputs)}"
            raise EngineFailure("fail", f"MIGraphX gave {counts}")
        outputs = dict(zip(self._model.outputs, results))
        return {name: self._laid_out(self._ranked(name, outputs[name]), _TO_NHWC) for name in names or outputs}

    def profile(self, inputs: Values) -> None:
        """A target runs all of a program itself, and the C API gives no operator's time."""

    @contextmanager
    def timed_call(self, inputs: Values, names: Sequence[str]) -> Iterator[Callable[[], object]]:
        with ExitStack() as owner:
            try:
                yield self._program.timed_call(self._tensors(inputs), owner)
            except CallFailed as failure:
                raise EngineFailure("fail", f"{failure}; the log says why", is_in_log=True) from failure

    def _describe(self) -> None:
        settings, journal = self._settings, self._journal
        switches = ("fast_math", "offload_copy", "exhaustive_tune")
        journal.add_options({name: str(getattr(settings, name)).lower() for name in switches})
        journal.add_options(
            {"timed": "device-resident" if self.on_gpu and not settings.offload_copy else "with copies"}
        )
        journal.update(fast_math=settings.fast_math and self.on_gpu)
        if settings.precision == "tf32":
            raise EngineFailure("unsupported", "MIGraphX has no TF32. It is for CUDA and TensorRT.")
        if settings.precision and settings.precision != "fp32":
            journal.update(converted_to=(settings.precision,))
        if settings.precision:
            journal.add_options({"precision": settings.precision})
        if not self.on_gpu and settings.fast_math:
            journal.note(f"MIGraphX's {settings.target} target has no fast math, so the toggle changes nothing")
        unused = ["optimization", "provider_options", "session_options", "threads", "calibration_table", "compile_args"]
        note_unused(settings, unused if self.on_gpu else [*unused, "exhaustive_tune"], journal)

    def _load(self, build: object, axes: Axes) -> Program | None:
        if not (self._store and (saved := made_by(migraphx_files(), self._store.find(build)))):
            return None
        self._journal.enter("compile")
        self._store.record(build, is_loaded=True)
        started = time.perf_counter()
        try:
            program = Program(self._api, self._model, axes, saved=saved[0])
        except CallFailed:
            self._store.record_refusal()
            self._store.record(build, is_loaded=False)
            return None
        program.get_ready(self._settings)
        self._journal.record_build(None, (time.perf_counter() - started) * 1e3)
        return program

    def _save(self, build: object, program: Program) -> None:
        if self._store is None:
            return
        self._store.record(build, is_loaded=False)
        if not self._store.has_room:
            return
        file = self._journal.scratch / "program.mxr"
        try:
            with self._journal.outside_peak_memory():
                program.save(file)
        except CallFailed:
            self._journal.note("MIGraphX could not save the compiled program; the log says why")
        else:
            self._store.keep(build, migraphx_files(), file)

    def _parse_and_compile(self, axes: Axes, calibration: Sequence[Tensors]) -> Program:
        self._journal.enter("parse")
        started = time.perf_counter()
        program = explained("unsupported", lambda: Program(self._api, self._model, axes))
        parsed = time.perf_counter()
        self._journal.enter("compile")
        explained(
            "unsupported",
            lambda: self._compile(program, calibration),
            repeat=lambda: self._compile(Program(self._api, self._model, axes), calibration),
        )
        self._journal.record_build((parsed - started) * 1e3, (time.perf_counter() - parsed) * 1e3)
        return program

    def _compile(self, program: Program, calibration: Sequence[Tensors]) -> None:
        if self._settings.precision and self._settings.precision != "fp32":
            program.quantize(self._settings.precision, self._target, calibration)
        program.compile(self._target, self._settings)

    def _calibration(self, current: Tensors) -> list[Tensors]:
        """Return the inputs to calibrate int8 on. Only those of the shapes that are compiled for can serve.

        Without any, MIGraphX would guess a scale:
        https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/quantization.cpp#L132
        """
        paths = self._model.calibration or [path for group in self._request.groups[:1] for path in group.inputs]
        stored = (self._tensors(load_file(path)) for path in paths)
        samples = [tensors for tensors in stored if _shapes(tensors) == _shapes(current)]
        if not (self._model.calibration and samples):
            self._journal.note("int8 was calibrated on inputs that it is also checked on")
        return samples or [current]

    def _tensors(self, inputs: Values) -> Tensors:
        for name, value in inputs.items():
            if not isinstance(value, Bits) and not (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
                raise EngineFailure(
                    "unsupported", f"MIGraphX takes only real tensors, and input '{name}' is not one", "parse"
                )
        suffix = ":0" if self._model.format == "tf" else ""
        return {
            name.removesuffix(suffix): self._laid_out(cast(Tensor, value), _TO_NCHW) for name, value in inputs.items()
        }

    def _ranked(self, name: str, tensor: Tensor) -> Tensor:
        if name not in self._model.output_ranks or set(tensor.shape) - {1}:
            return tensor
        type_name, stored = type_and_storage(tensor)
        return tensor_of(type_name, stored.reshape((1,) * self._model.output_ranks[name]))

    def _laid_out(self, tensor: Tensor, order: tuple[int, ...]) -> Tensor:
        """Transpose between TensorFlow's NHWC, which dlm keeps, and the NCHW that MIGraphX's parser gives a graph.

        See https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/tf/tf_parser.cpp#L117
        """
        if not (self._model.format == "tf" and self._model.nhwc and len(tensor.shape) == 4):
            return tensor
        return Bits(tensor.type, tensor.bits.transpose(order)) if isinstance(tensor, Bits) else tensor.transpose(order)

    def _axes_of(self, name: str, tensor: Tensor) -> tuple[Axis, ...]:
        ranges = self._model.dynamic_inputs.get(name, ())
        if len(ranges) == len(tensor.shape) and (
            self._model.format == "tf" or all(axis.min <= size <= axis.max for axis, size in zip(ranges, tensor.shape))
        ):
            return ranges
        return tuple(Axis(size, size) for size in tensor.shape)


def _checksum(samples: Sequence[Tensors]) -> str:
    digest = hashlib.sha256()
    for tensors in samples:
        for tensor in tensors.values():
            digest.update(type_and_storage(tensor)[1].tobytes())
    return digest.hexdigest()


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}
