"""One step of a decoder on onnxruntime, with nothing of dlm's around the call. Use them within `run_errors`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from runner.worker.engines.ort_session import Session
from runner.worker.generation.loop import Array, Feeds


class HostStepper:
    """The cache is arrays, which on the CPU pass from step to step without a copy."""

    def __init__(self, session: Session, outputs: list[str]) -> None:
        self.step = partial(session.native.run, outputs)

    def cache_on_host(self, outputs: Sequence[Any]) -> Sequence[Array]:
        return outputs[1:]


class DeviceStepper:
    """The cache stays on the GPU. Only the tokens, the mask and the logits cross over."""

    def __init__(self, session: Session, outputs: list[str]) -> None:
        self._session = session
        self._logits, *self._presents = outputs
        self._binding: Any = None

    def step(self, feeds: Feeds) -> Sequence[Any]:
        # A binding keeps its outputs' memory for its next run, and each step's are larger.
        self._binding = binding = self._session.native.io_binding()
        for name, value in feeds.items():
            if hasattr(value, "dtype"):
                binding.bind_cpu_input(name, value)
            else:
                binding.bind_ortvalue_input(name, value)
        binding.bind_output(self._logits, "cpu")
        for name in self._presents:
            self._session.provider.bind_on_gpu(binding, name)
        self._session.native.run_with_iobinding(binding)
        binding.synchronize_outputs()
        logits, *cache = binding.get_outputs()
        return [logits.numpy(), *cache]

    def cache_on_host(self, outputs: Sequence[Any]) -> Sequence[Array]:
        arrays: list[Array] = self._binding.copy_outputs_to_cpu()
        return arrays[1:]
