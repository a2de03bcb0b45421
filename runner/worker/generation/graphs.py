"""Load a decoder's graphs on the request's engine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Protocol

from runner.worker.engines import Engine, open_engine
from runner.worker.generation.loop import Array, Feeds, Stepper
from runner.worker.generation.messages import Decoder, DecoderGraph
from runner.worker.journal import Journal
from runner.worker.protocol import CPU_PROVIDER, Request

_ON_HOST = "the cache passes through the host's memory at every step, and the timing includes that"


class LoadedGraph(Protocol):
    engine: Engine
    stepper: Stepper
    compiles_each_length: bool
    """Whether that is known of the engine. Of any other, it is measured."""

    def errors(self) -> AbstractContextManager[None]:
        """Steps are to be run within this, which turns the engine's errors into `EngineFailure`."""

    def profile(self, names: Sequence[str], examples: Mapping[str, Feeds]) -> None:
        """End profiling. `names` has the profile that each step so far counts for, and `examples` inputs for each."""


def load_graphs(request: Request, decoder: Decoder, journal: Journal) -> list[LoadedGraph]:
    loaded: list[LoadedGraph] = []
    for number, graph in enumerate(decoder.graphs):
        own = _request_for(request, graph, number)
        if request.engine.name == "ort":
            loaded.append(_OnOrt(own, decoder, journal))
        else:
            loaded.append(_OnOtherEngine(own, decoder, journal))
    return loaded


def _request_for(request: Request, graph: DecoderGraph, number: int) -> Request:
    identity = f"{request.model.identity}/{number}"
    return replace(request, model=replace(request.model, path=graph.path, outputs=graph.outputs, identity=identity))


class _OnOrt:
    def __init__(self, request: Request, decoder: Decoder, journal: Journal) -> None:
        from runner.worker.engines.ort import Ort
        from runner.worker.engines.ort_options import MIGRAPHX_PROVIDER
        from runner.worker.generation.ort_steppers import DeviceStepper, HostStepper

        self._ort = Ort(request, journal)
        self.engine: Engine = self._ort
        session = self._ort.open()
        self.compiles_each_length = session.provider.name == MIGRAPHX_PROVIDER
        self.stepper: Stepper
        if session.can_bind_on_gpu:
            self.stepper = DeviceStepper(session, decoder.step_outputs)
        else:
            self.stepper = HostStepper(session, decoder.step_outputs)
        is_resident = session.can_bind_on_gpu or session.provider.name == CPU_PROVIDER
        _describe_cache(journal, is_resident=is_resident)

    def errors(self) -> AbstractContextManager[None]:
        from runner.worker.engines.ort_session import run_errors

        return run_errors()

    def profile(self, names: Sequence[str], examples: Mapping[str, Feeds]) -> None:
        self._ort.end_profile_of(names)


class _OnOtherEngine:
    def __init__(self, request: Request, decoder: Decoder, journal: Journal) -> None:
        self.engine = open_engine(request, journal)
        self.stepper: Stepper = self
        self.compiles_each_length = request.engine.name == "migraphx"
        self._outputs = decoder.step_outputs
        self._journal = journal
        _describe_cache(journal, is_resident=not self.engine.on_gpu)

    def step(self, feeds: Feeds) -> Sequence[Any]:
        with self._same_phase():
            self.engine.prepare(feeds)
        return list(self.engine.run(feeds, self._outputs).values())

    def cache_on_host(self, outputs: Sequence[Any]) -> Sequence[Array]:
        return outputs[1:]

    def errors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def profile(self, names: Sequence[str], examples: Mapping[str, Feeds]) -> None:
        for name in dict.fromkeys(filter(None, names)):
            self._journal.profile_name = name
            self.engine.profile(examples[name])

    @contextmanager
    def _same_phase(self) -> Iterator[None]:
        """Go back to the phase that a compilation interrupted, unless it failed."""
        phase = self._journal.progress.phase
        yield
        if self._journal.progress.phase != phase:
            self._journal.enter(phase)


def _describe_cache(journal: Journal, *, is_resident: bool) -> None:
    journal.add_options({"timed": "the cache stays on the device" if is_resident else "with copies of the cache"})
    if not is_resident:
        journal.note(_ON_HOST)
