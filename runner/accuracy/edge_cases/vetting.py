"""Give a candidate its reference, and say why not where an engine could not fairly be held to that."""

from __future__ import annotations

import copy
import textwrap
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from runner.accuracy.blocks import map_file
from runner.accuracy.edge_cases.candidates import Candidate
from runner.accuracy.model_info import Shape, sample_file
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.input_search import is_finite
from runner.accuracy.tensors import leaves, shapes_of
from runner.accuracy.tolerance.compare import compare_outputs
from runner.records import Status
from runner.specs.model import ModelSpec
from runner.worker.failures import EngineFailure
from runner.worker.values import Values

_LONGEST_CAUSE = 160


class Unfit(Exception):
    """Why a candidate is left out."""


class Vetter:
    def __init__(self, builder: ReferenceBuilder, folder: Path) -> None:
        self._folder = folder
        self._builder = builder
        if builder.facts.own_outputs:
            # What a coarser model costs is a question for ordinary inputs. Here it is its own reference.
            self._builder = copy.copy(builder)
            self._builder.reference = builder.runner
            self._builder.facts = replace(builder.facts, outputs=builder.facts.own_outputs, own_outputs={})

    def save_reference(self, number: int, candidate: Candidate) -> list[Values]:
        """Save a candidate's files as those of a group, and return its expected outputs. Raises `Unfit`."""
        builder = self._builder
        try:
            expected = builder.reference.run(candidate.samples, builder.names)
            if builder.runner is not builder.reference:
                builder.runner.run(candidate.samples[:1], builder.names)
        except EngineFailure as failure:
            cause = failure.message.rpartition("Status Message: ")[2].strip()
            raise Unfit(f"the reference refuses it ({textwrap.shorten(cause, _LONGEST_CAUSE)})") from failure
        if not candidate.has_nonfinite and not all(map(is_finite, expected)):
            raise Unfit("its reference is not finite")
        if name := self._undeclared_output(expected[0]):
            raise Unfit(f"the model fixes the shape of its output '{name}'. Export it with those axes open too")
        builder.add_spread(number, _jittered(candidate, seed=0), expected)
        if not self._is_stable(number, candidate, expected):
            raise Unfit("rounding alone moves its reference too far")
        builder.save("inputs", number, candidate.samples)
        builder.save("expected", number, expected)
        return expected

    def _undeclared_output(self, outputs: Values) -> str:
        """Name an output that had its declared size for the timed sample and has not now. Optimisers rely on it."""
        timed = self._timed_shapes
        shapes = shapes_of(outputs)
        for port in self._builder.facts.declared_outputs:
            for declared, was, size in zip(
                port.dims or (), timed.get(port.name, ()), shapes.get(port.name, ()), strict=False
            ):
                if declared == was != size:
                    return port.name
        return ""

    @cached_property
    def _timed_shapes(self) -> dict[str, Shape]:
        last = len(self._builder.facts.groups) - 1
        return shapes_of(map_file(self._folder / sample_file("expected", last, 0)))

    def _is_stable(self, number: int, candidate: Candidate, expected: list[Values]) -> bool:
        """Whether one more run of the reference with other rounding passes, as a sound engine must."""
        builder = self._builder
        properties = {
            name: own
            for name, own in builder.facts.outputs.items()
            if not own.random_node and any(has_values(outputs, name) for outputs in expected)
        }
        precision = builder.spec.engine.precision
        again = [
            outputs
            for feeds in _jittered(candidate, seed=1)
            for outputs in builder.reference.probe(feeds, builder.names, precision, 1)
        ]
        if len(again) < len(expected):  # rounding cannot be measured, so only samples like the timed ones are safe
            return not candidate.jitter
        spreads = [map_file(self._folder / sample_file("spread", number, each)) for each in range(len(expected))]
        defaults = ModelSpec(builder.spec.source)
        results = compare_outputs(again, expected, spreads, properties, defaults, nan_is_meant=candidate.has_nonfinite)
        return all(result.status is Status.PASS for result in results)


def has_values(outputs: Values, name: str) -> bool:
    return any(0 not in tensor.shape for tensor in leaves(outputs[name]).values())


def _jittered(candidate: Candidate, seed: int) -> list[Values]:
    random = np.random.default_rng(seed)
    samples = [dict(sample) for sample in candidate.samples]
    for sample in samples:
        for name, share in (candidate.jitter or {}).items():
            if isinstance(values := sample[name], np.ndarray):
                sample[name] = np.asarray(values * random.uniform(1 - share, 1 + share, values.shape), values.dtype)
    return samples
