"""onnx-mlir, driven as its documentation describes. It has run only against a stand-in."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.worker.engines.programs import ProgramStore, made_by, own_name, store_for
from runner.worker.engines.settings import note_unused
from runner.worker.failures import EngineFailure, kind_of
from runner.worker.journal import Journal
from runner.worker.protocol import Request
from runner.worker.values import Values

_LEVELS = {"off": "-O0", "basic": "-O1", "extended": "-O2", "all": "-O3"}
_FAST_MATH = "--enable-fast-math"
_COMPLAINT = re.compile(r"error|not ranked|unranked|not supported|unsupported", re.IGNORECASE)
_REMEDY = "Use a release that has onnx-mlir on PATH and its PyRuntime on PYTHONPATH, or --engine ort."


class OnnxMlir:
    """Compiles the model to a library once, with its open dimensions left open, and runs that."""

    on_gpu = False

    def __init__(self, request: Request, journal: Journal) -> None:
        self._request = request
        self._journal = journal
        self._compiler = shutil.which("onnx-mlir") or ""
        if not self._compiler:
            raise EngineFailure("error", f"this release has no onnx-mlir. {_REMEDY}", has_remedy=True)
        try:
            from PyRuntime import OMExecutionSession
        except ImportError as error:
            cause = f"onnx-mlir's runtime cannot be imported ({error})"
            raise EngineFailure("error", f"{cause}. {_REMEDY}", has_remedy=True) from error
        self._open_session = OMExecutionSession
        if request.engine.precision not in (None, "fp32"):
            raise EngineFailure("error", f"onnx-mlir cannot convert a model to {request.engine.precision}")
        version = re.search(r"onnx-mlir version (\S+)", self._ask("--version").stdout)
        journal.add_software({"onnx-mlir": version[1].rstrip(",") if version else "unknown", "target": "cpu"})
        unused = ("provider_options", "session_options", "threads", "exhaustive_tune", "calibration_table")
        note_unused(request.engine, unused, journal)

    def prepare(self, inputs: Values) -> None:
        if hasattr(self, "_session"):
            return
        self._journal.enter("compile")
        flags = self._flags()
        self._journal.add_options({"flags": " ".join([*os.environ.get("ONNX_MLIR_FLAGS", "").split(), *flags])})
        store = store_for(self._request, self._journal)
        if store and self._load(store, flags):
            return
        library = self._compile(flags)
        if store:
            store.record(flags, is_loaded=False)
            store.keep(flags, [Path(self._compiler)], library)

    def _load(self, store: ProgramStore, flags: list[str]) -> bool:
        if not (saved := made_by([Path(self._compiler)], store.find(flags))):
            return False
        store.record(flags, is_loaded=True)
        started = time.perf_counter()
        try:
            # The runtime looks for symbols that end in the file's name, which is the compiler's default `--tag`.
            copy = Path(tempfile.mkdtemp(dir=self._journal.scratch), own_name(saved[0]))
            self._session = self._open_session(shared_lib_path=str(shutil.copyfile(saved[0], copy)))
        except (OSError, RuntimeError):
            store.record_refusal()
            return False
        self._journal.record_build(None, (time.perf_counter() - started) * 1e3)
        return True

    def _compile(self, flags: list[str]) -> Path:
        """Compile the model, open its library, and return that."""
        stem = self._journal.scratch / "model"
        started = time.perf_counter()
        done = self._ask(*flags, "--EmitLib", "-o", str(stem), self._request.model.path)
        sys.stderr.write(done.stdout)
        if done.returncode or not stem.with_suffix(".so").exists():
            lines = [line for line in done.stdout.splitlines() if _COMPLAINT.search(line)][:3]
            text = " ".join(lines) or f"onnx-mlir ended with status {done.returncode}, and made no library"
            raise EngineFailure(
                kind_of(text, "error" if "command line argument" in done.stdout else "unsupported"), text
            )
        compiled = time.perf_counter()
        with _runtime_errors():
            self._session = self._open_session(shared_lib_path=str(stem.with_suffix(".so")))
        self._journal.record_build((time.perf_counter() - compiled) * 1e3, (compiled - started) * 1e3)
        return stem.with_suffix(".so")

    def run(self, inputs: Values, names: Sequence[str]) -> Values:
        with _runtime_errors():
            results = self._session.run(self._in_order(inputs))
        declared = self._request.model.outputs
        if len(results) != len(declared):
            raise EngineFailure("fail", f"onnx-mlir gave {len(results)} outputs, and the model has {len(declared)}")
        outputs = dict(zip(declared, results))
        return {name: np.asarray(outputs[name]) for name in names or declared}

    def profile(self, inputs: Values) -> None:
        """All runs on the CPU, and a library has no operators left to time."""

    @contextmanager
    def timed_call(self, inputs: Values, names: Sequence[str]) -> Iterator[Callable[[], object]]:
        with _runtime_errors():
            yield partial(self._session.run, self._in_order(inputs))

    def _flags(self) -> list[str]:
        settings = self._request.engine
        has_level = any(re.fullmatch(r"--?O\d", argument) for argument in settings.compile_args)
        flags = [] if has_level else [_LEVELS[settings.optimization]]  # a second level is an error
        if settings.fast_math and _FAST_MATH in self._ask("--help").stdout:
            flags.append(_FAST_MATH)
            self._journal.update(fast_math=True)
        elif settings.fast_math:
            self._journal.update(fast_math=False)
            self._journal.note("this onnx-mlir has no fast-math switch, so the toggle changes nothing")
        return [*flags, *settings.compile_args]

    def _in_order(self, inputs: Values) -> list[Any]:
        arrays = []
        for name in (entry["name"] for entry in json.loads(self._session.input_signature())):
            if name not in inputs:
                raise EngineFailure("error", f"onnx-mlir wants an input '{name}', and there is none")
            if not isinstance(array := inputs[name], np.ndarray):
                raise EngineFailure("unsupported", f"onnx-mlir takes only numpy's tensors, and input '{name}' is none")
            arrays.append(array)
        return arrays

    def _ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self._compiler, *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False)


@contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise EngineFailure(kind_of(str(error), "fail"), str(error)) from error
