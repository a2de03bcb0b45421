"""Run an engine from outside dlm. Its author writes the small interface in docs/extending.md, and imports nothing."""

from __future__ import annotations

import inspect
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from runner.worker.engines.external_loading import described, load_class
from runner.worker.engines.settings import note_unused
from runner.worker.failures import EngineFailure, kind_of
from runner.worker.journal import Journal
from runner.worker.protocol import NodeTime, Request
from runner.worker.values import Bits, Values, check_storable

# An entry's keys that the engine gets in `settings`. Public: add to them, and never rename one.
_TUNING_KEYS = (
    "fast_math",
    "threads",
    "optimization",
    "provider_options",
    "session_options",
    "compile_args",
    "offload_copy",
    "exhaustive_tune",
    "calibration_table",
)
_SETTINGS_KEYS = ("target", "precision", *_TUNING_KEYS)
_RETURN_REMEDY = "Return a dict of numpy arrays by output name, or a list in the order of the model's outputs."


class ExternalEngine:
    """Adapts the user's class to the worker's `Engine`. The model is loaded once, for every shape."""

    def __init__(self, request: Request, journal: Journal) -> None:
        self._request = request
        self._journal = journal
        self._class = load_class(request.engine)
        self._engine: Any = None
        self._name = request.engine.name
        if self._name.endswith(".py"):
            self._name += f":{self._class.__name__}"
        self.on_gpu = request.engine.target == "gpu"
        journal.add_software({"engine": self._name})
        self._keywords = self._constructor_keywords()

    def prepare(self, inputs: Values) -> None:
        if self._engine is not None:
            return
        self._journal.enter("compile")
        started = time.perf_counter()
        with self._errors_of("__init__"):
            self._engine = self._class(self._request.model.path, **self._keywords)
            self._journal.record_build(None, (time.perf_counter() - started) * 1e3)
            if version := getattr(self._engine, "version", None):
                self._journal.add_software({"engine_version": str(version)})

    def run(self, inputs: Values, names: Sequence[str]) -> Values:
        arrays = _as_arrays(inputs)
        with self._errors_of("run"):
            returned = self._engine.run(arrays)
        outputs = self._by_name(returned)
        kept = {}
        for name in names or self._request.model.outputs:
            if name not in outputs:
                given = ", ".join(map(repr, outputs)) or "none"
                raise EngineFailure("fail", f"the engine {self._name} gave no output '{name}'; it gave {given}")
            kept[name] = self._storable(name, outputs[name])
        return kept

    def profile(self, inputs: Values) -> None:
        request = self._request
        if not ((request.profile or request.profile_operators) and hasattr(self._engine, "profile")):
            return
        self._journal.enter("profile")
        arrays = _as_arrays(inputs)
        try:
            with self._errors_of("profile"):
                times = {str(operator): float(ms) for operator, ms in self._engine.profile(arrays).items()}
        except EngineFailure as failure:
            if request.profile_operators:
                raise
            self._journal.note(failure.message)
            times = {}
        times = {operator: ms for operator, ms in times.items() if np.isfinite(ms)}
        if request.profile_operators:
            self._journal.update(operator_ms=times)
        if request.profile:
            self._journal.record_profile([NodeTime("", operator, "", ms) for operator, ms in times.items()])
        self._journal.enter("run")

    @contextmanager
    def timed_call(self, inputs: Values, names: Sequence[str]) -> Iterator[Callable[[], object]]:
        arrays = _as_arrays(inputs)
        method = "timed_call" if hasattr(self._engine, "timed_call") else "run"
        self._journal.add_options({"timed": f"the engine's {method}"})
        with self._errors_of(method):
            if method == "timed_call":
                yield self._engine.timed_call(arrays)
            else:
                run = self._engine.run
                yield lambda: run(arrays)

    def _constructor_keywords(self) -> dict[str, Any]:
        """Return `settings` where the class asks for them. Where it does not, none may seem to have had an effect."""
        settings = self._request.engine
        precision = None if settings.precision == "fp32" else settings.precision
        if _takes_settings(self._class):
            self._journal.update(converted_to=(precision,) if precision else ())
            return {"settings": {key: getattr(settings, key) for key in _SETTINGS_KEYS}}
        if precision:
            raise EngineFailure(
                "error",
                f"the engine {self._name} takes no settings, so it cannot convert a model to {precision}. "
                "Add a parameter `settings` to its __init__, or leave `precision` out.",
            )
        note_unused(settings, _TUNING_KEYS, self._journal)
        return {}

    def _by_name(self, returned: object) -> Mapping[str, Any]:
        if isinstance(returned, Mapping):
            return returned
        if not isinstance(returned, (list, tuple)):
            cause = f"`run` of the engine {self._name} returned {type(returned).__name__}"
            raise EngineFailure("error", f"{cause}. {_RETURN_REMEDY}")
        declared = self._request.model.outputs
        if len(returned) != len(declared):
            counts = f"{len(returned)} outputs, and the model has {len(declared)}"
            raise EngineFailure("fail", f"the engine {self._name} gave {counts}")
        return dict(zip(declared, returned))

    def _storable(self, name: str, value: Any) -> Any:
        try:
            check_storable(value)
        except Exception as error:  # numpy calls the value's own conversion, which may raise anything
            traceback.print_exc()
            cause = f"the output '{name}' of the engine {self._name} cannot be read ({error})"
            raise EngineFailure("error", f"{cause}. {_RETURN_REMEDY}") from error
        return value

    @contextmanager
    def _errors_of(self, method: str) -> Iterator[None]:
        """Turn whatever the engine's own code raises into a failure, with the traceback in the log."""
        try:
            yield
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            cause = f"`{method}` of the engine {self._name} raised {described(error)}"
            if isinstance(error, NotImplementedError):
                raise EngineFailure("unsupported", cause) from error
            remedy = "Fix the engine; the log has the traceback."
            raise EngineFailure(kind_of(str(error), "error"), f"{cause}. {remedy}") from error


def _takes_settings(engine_class: type) -> bool:
    try:
        return "settings" in inspect.signature(engine_class).parameters
    except ValueError:  # a class of an extension module need not have a signature
        return False


def _as_arrays(inputs: Values) -> dict[str, Any]:
    """Return the inputs with no type of dlm's among them: tensors that numpy lacks become arrays of `ml_dtypes`."""
    arrays: dict[str, Any] = dict(inputs)
    for name, value in inputs.items():
        if not isinstance(value, Bits):
            continue
        try:
            import ml_dtypes

            arrays[name] = value.bits.view(getattr(ml_dtypes, value.type))
        except (ImportError, AttributeError) as error:
            cause = f"input '{name}' is {value.type}, which numpy lacks"
            raise EngineFailure("error", f"{cause}. Install a recent ml_dtypes in the release.") from error
    return arrays
