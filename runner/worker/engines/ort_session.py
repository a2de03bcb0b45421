"""An onnxruntime session that never falls back to another provider. The host's reference uses it too."""

from __future__ import annotations

import difflib
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any

import onnxruntime

from runner.worker.engines import ort_values
from runner.worker.engines.ort_config import ProviderConfig, switch
from runner.worker.engines.ort_options import (
    CUDA_PROVIDER,
    MIGRAPHX_PROVIDER,
    ROCM_PROVIDER,
    TENSORRT_PROVIDER,
    WEBGPU_PROVIDER,
    to_provider_options,
)
from runner.worker.engines.ort_providers import Provider, find_provider
from runner.worker.engines.rocm import rocm_version
from runner.worker.failures import EngineFailure, kind_of
from runner.worker.protocol import CPU_PROVIDER, EngineSettings, FailureKind, Model
from runner.worker.values import Values

GPU_PROVIDERS = (MIGRAPHX_PROVIDER, ROCM_PROVIDER, CUDA_PROVIDER, TENSORRT_PROVIDER, WEBGPU_PROVIDER)

_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_CODE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")
_LOADING = re.compile(r"Load model from .*? failed:|Failed to load model( with error)?:?", re.DOTALL)
# "/src/graph/model.cc:149 onnxruntime::Model::Model(int, const Logger&) " says nothing to a user.
_SOURCE_PLACE = re.compile(
    r"(?<!\S)\S+\.(?:cc|h|cpp):\d+ (?:[\w:<>,&* ]{1,300}\([^()]*\)(?: const|::<lambda\(\)>| \[with [^\]]*\])* )?"
)
_MISSING_FILE = re.compile(r"NO_SUCHFILE|No such file or directory|External data path")
_BAD_INPUT = re.compile(r"invalid dimensions for input|Invalid rank for input|Unexpected input data type|input feed")
# All that MIGraphX's C++ wrapper says of any failure:
# https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/api/include/migraphx/migraphx.hpp#L124
_MIGRAPHX_FAILED = "Failed to call function"
_SEE_LOG = "a call to MIGraphX failed; the log says why"


class Session:
    """An onnxruntime session on one provider. Every method may raise `EngineFailure`."""

    def __init__(
        self,
        model: str | bytes,
        settings: EngineSettings,
        *,
        profile_prefix: str | None = None,
        about: Model | None = None,
        config: ProviderConfig | None = None,
    ) -> None:
        self.provider = provider = find_provider(settings.provider)
        self.config = config or provider_config(settings, about)
        os.environ.update(self.config.environment)
        options = _session_options(settings, self.config.session_options)
        if profile_prefix:
            options.enable_profiling = True
            options.profile_file_prefix = profile_prefix
        with _variables(self.config.passing_environment):
            self.native = _create(model, options, provider, self.config.provider_options)
        self._output_types = {output.name: output.type for output in self.native.get_outputs()}

    @property
    def keeps_outputs_on_gpu(self) -> bool:
        """Whether `resident_call` leaves the outputs on the GPU.

        WebGPU's `synchronize_outputs` does not wait, so there only a copy shows that a run is over.
        """
        return self.provider.name in GPU_PROVIDERS and self.provider.name != WEBGPU_PROVIDER

    @property
    def can_bind_on_gpu(self) -> bool:
        """Whether an output can stay on the GPU, in a run whose end another output shows."""
        return self.keeps_outputs_on_gpu or (self.provider.name in GPU_PROVIDERS and bool(self.provider.plugin_device))

    def run(self, inputs: Values, names: Sequence[str] = ()) -> Values:
        """Run the model, and return the named outputs. No `names` means every output."""
        names = self._names(names)
        as_bits = self._bits_outputs(names)
        outputs: Values = dict.fromkeys(names)
        with run_errors():
            feeds = self._feeds(inputs)
            if plain := [name for name in names if name not in as_bits]:
                outputs.update(zip(plain, self.native.run(plain, feeds)))
            if as_bits:
                for name, value in zip(as_bits, self.native.run_with_ort_values(list(as_bits), _ort_values(feeds))):
                    outputs[name] = ort_values.to_bits(as_bits[name], value)
        return outputs

    def call(self, inputs: Values, names: Sequence[str] = ()) -> Callable[[], object]:
        """One run from and to the host's memory, with nothing of dlm's around it. Call it within `run_errors`."""
        feeds, wanted = self._feeds(inputs), self._names(names)
        if self._bits_outputs(wanted):
            return partial(self.native.run_with_ort_values, wanted, _ort_values(feeds))
        run, outputs = self.native.run, None if wanted == list(self._output_types) else wanted
        # Python enters a Python function faster from a lambda than from a partial, which shows on the smallest models.
        return lambda: run(outputs, feeds)

    def resident_call(self, inputs: Values, names: Sequence[str] = ()) -> Callable[[], object]:
        """Like `call`, with inputs and outputs that stay on the device."""
        binding, values = self.native.io_binding(), _ort_values(self._feeds(inputs))
        # Binding an input copies it to where its first reader runs, also in builds that can make no value there.
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        binding.synchronize_inputs()
        for name in self._names(names):
            if self.keeps_outputs_on_gpu:
                self.provider.bind_on_gpu(binding, name)
            else:
                binding.bind_output(name, "cpu")

        def run_and_wait(_borrowed: object = values) -> None:
            self.native.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return run_and_wait

    def _names(self, names: Sequence[str]) -> list[str]:
        if unknown := [name for name in names if name not in self._output_types]:
            raise EngineFailure(
                "error", f"the model has no output '{unknown[0]}', only {', '.join(self._output_types)}"
            )
        return list(names or self._output_types)

    def _bits_outputs(self, names: Sequence[str]) -> dict[str, str]:
        types = {name: ort_values.BITS_TYPES.get(self._output_types[name]) for name in names}
        return {name: type_name for name, type_name in types.items() if type_name}

    @staticmethod
    def _feeds(inputs: Values) -> dict[str, Any]:
        return {name: ort_values.to_feed(value) for name, value in inputs.items()}


def provider_config(settings: EngineSettings, about: Model | None) -> ProviderConfig:
    """Translate the settings for the provider that this release has. Raises `EngineFailure`."""
    provider = find_provider(settings.provider)
    library = provider.library.read_bytes() if provider.name == MIGRAPHX_PROVIDER and provider.library else b""
    return to_provider_options(settings, onnxruntime.__version__, rocm_version(), library=library, model=about)


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def run_errors() -> Iterator[None]:
    try:
        yield
    except (EngineFailure, MemoryError):
        raise
    except Exception as error:  # onnxruntime's errors share no base of their own
        text = str(error)
        if _MIGRAPHX_FAILED in text:
            raise EngineFailure("fail", _SEE_LOG, is_in_log=True) from error
        kind: FailureKind = "unsupported" if "NOT_IMPLEMENTED" in text else "fail"
        raise EngineFailure(kind_of(text, "error" if _BAD_INPUT.search(text) else kind), _tidy(text)) from error


def _ort_values(feeds: dict[str, Any]) -> dict[str, Any]:
    return {name: ort_values.to_ort_value(name, feed) for name, feed in feeds.items() if feed is not None}


def _session_options(settings: EngineSettings, entries: dict[str, str]) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[settings.optimization])
    options.intra_op_num_threads = settings.threads or _confined_cores()
    if settings.verbose:
        options.log_severity_level = 0
        onnxruntime.set_default_logger_severity(0)
    for name, text in entries.items():
        if "." in name:
            options.add_session_config_entry(name, text)
        else:
            _set_attribute(options, name, text)
    for library in settings.custom_ops:
        _register_operators(options, library)
    return options


def _register_operators(options: Any, library: str) -> None:
    try:
        options.register_custom_ops_library(library)
    except Exception as error:  # onnxruntime's errors share no base of their own
        cause = f"onnxruntime {onnxruntime.__version__} cannot load the operator library {os.path.basename(library)}"
        raise EngineFailure("error", f"{cause}: {_tidy(str(error))}", "start") from error


def _confined_cores() -> int:
    """Return how many cores the job is confined to, or 0, onnxruntime's default, where it may use all.

    By default onnxruntime pins a thread to each core of the machine, also those of other jobs:
    https://github.com/microsoft/onnxruntime/issues/8313
    """
    allowed = len(os.sched_getaffinity(0))
    return allowed if allowed < (os.cpu_count() or 0) else 0


def _set_attribute(options: Any, name: str, text: str) -> None:
    known = [key for key in dir(options) if isinstance(getattr(type(options), key, None), property)]
    if name not in known:
        hint = f"Did you mean '{near[0]}'?" if (near := difflib.get_close_matches(name, known, n=1)) else ""
        raise EngineFailure("error", f"onnxruntime has no session option '{name}'. {hint}", "start")
    kind = type(getattr(options, name))
    try:
        if kind is bool:
            setattr(options, name, switch(name, text))
        else:
            setattr(options, name, kind.__members__[text] if hasattr(kind, "__members__") else kind(text))
    except (KeyError, ValueError, TypeError) as error:
        choices = ", ".join(getattr(kind, "__members__", ["a whole number"]))
        raise EngineFailure("error", f"the session option {name} takes {choices}, not '{text}'", "start") from error


def _create(model: str | bytes, options: Any, chosen: Provider, provider_options: dict[str, str]) -> Any:
    # The CPU takes what is left without being listed. Any other provider in the list would work under this one's name.
    provider = chosen.name
    providers = None if chosen.plugin_device else [(provider, provider_options)]
    complaints = io.StringIO()
    try:
        if chosen.plugin_device:
            options.add_provider_for_devices([chosen.plugin_device], provider_options)
        with redirect_stdout(complaints):  # older versions ignore `enable_fallback`, and print why they fall back
            session = onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=0)
    except MemoryError:
        raise
    except Exception as error:
        raise _creation_failure(error, provider) from error
    # A provider that does not start is replaced with no error: https://github.com/microsoft/onnxruntime/issues/17801
    loaded = session.get_providers()[0]
    if _MIGRAPHX_FAILED in complaints.getvalue():
        raise EngineFailure("unsupported", _SEE_LOG, "compile", is_in_log=True)
    if loaded != provider or (provider != CPU_PROVIDER and "EP Error" in complaints.getvalue()):
        why = complaints.getvalue().replace("*", "").partition("Falling back")[0] or "The log says why."
        raise EngineFailure("error", f"{provider} did not start, and {loaded} took its place. {_tidy(why)}", "start")
    session.disable_fallback()
    return session


def _creation_failure(error: Exception, provider: str) -> EngineFailure:
    text = str(error)
    if _MIGRAPHX_FAILED in text:
        return EngineFailure("unsupported", _SEE_LOG, "compile", is_in_log=True)
    if provider != CPU_PROVIDER and isinstance(error, (RuntimeError, ValueError)):
        return EngineFailure(kind_of(text, "error"), f"{provider} did not start: {_tidy(text)}", "start")
    kind = kind_of(text, "error" if _MISSING_FILE.search(text) else "unsupported")
    return EngineFailure(kind, _tidy(text), "parse" if _LOADING.search(text) else "compile")


def _tidy(text: str) -> str:
    return _SOURCE_PLACE.sub("", _LOADING.sub("", _CODE.sub("", text)))
