"""What executes a model, behind one interface."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from runner.worker.failures import EngineFailure
from runner.worker.journal import Journal
from runner.worker.protocol import Request
from runner.worker.values import Values

_ENGINES = {
    "ort": ("ort", "Ort"),
    "migraphx": ("migraphx", "Migraphx"),
    "onnx-mlir": ("onnx_mlir", "OnnxMlir"),
}


class Engine(Protocol):
    """An engine as the worker drives it. One from outside dlm has a smaller interface, which `external.py` adapts.

    It is made from a request and a journal, where it records its versions, options and phases.
    Every method may raise `EngineFailure`. No `names` means every output.
    """

    on_gpu: bool

    def prepare(self, inputs: Values) -> None:
        """Parse and compile the model for inputs like these, unless that is done."""

    def run(self, inputs: Values, names: Sequence[str]) -> Values: ...

    def profile(self, inputs: Values) -> None:
        """After a run, and untimed: find out who did the work, and each operator's time where that is asked for."""

    def timed_call(self, inputs: Values, names: Sequence[str]) -> AbstractContextManager[Callable[[], object]]:
        """A call that runs the model once, waits for the device, and does nothing else."""


def open_engine(request: Request, journal: Journal) -> Engine:
    """Import and start the request's engine. Raises `EngineFailure`."""
    name = request.engine.name
    if request.model.format == "tf" and name != "migraphx":
        raise EngineFailure("error", f"{name} reads no TensorFlow graph. Use --engine migraphx.", has_remedy=True)
    if request.model.path.endswith(".ort") and name in ("migraphx", "onnx-mlir"):
        cause = f"{name} does not read onnxruntime's .ort format. Check the ONNX model, or use --engine ort."
        raise EngineFailure("unsupported", cause, has_remedy=True)
    module, class_name = _ENGINES.get(name, ("external", "ExternalEngine"))
    engine: Engine = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)(request, journal)
    return engine
