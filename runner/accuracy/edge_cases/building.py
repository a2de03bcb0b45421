"""Add the edge cases, with their references, to a cache folder that holds the timed samples."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from runner.accuracy.blocks import map_file
from runner.accuracy.edge_cases.branch_tracing import BranchTracer, if_nodes
from runner.accuracy.edge_cases.branches import BranchSearch
from runner.accuracy.edge_cases.candidates import Candidate, Drawer
from runner.accuracy.edge_cases.nonfinite import nonfinite_values
from runner.accuracy.edge_cases.offsets import large_offset
from runner.accuracy.edge_cases.sizes import Sizes, empty_cache, larger_batches, odd_sizes
from runner.accuracy.edge_cases.vetting import Unfit, Vetter, has_values
from runner.accuracy.edge_cases.vocabulary import known_values
from runner.accuracy.edge_cases.wide_integers import wide_integers
from runner.accuracy.graph.reading import Graph
from runner.accuracy.inputs.shapes import batch_size
from runner.accuracy.model_info import InputGroup, Part, Shape, sample_file
from runner.accuracy.reference.builder import ReferenceBuilder
from runner.accuracy.reference.input_search import Choice, Search, differ
from runner.accuracy.tensors import shapes_of
from runner.errors import SetupError
from runner.support.units import size_text
from runner.worker.failures import EngineFailure
from runner.worker.values import Values

MAX_GROWN_BYTES = 64 << 20
"""The limit on the inputs and outputs of a sample that is larger than the timed one."""
UNFINISHED = "the reference did not finish the edge cases, so some are missing"

# One sample of a smaller output says too little of how far rounding moves it.
_FEWEST_OUTPUT_VALUES, _SAMPLES_OF_SMALL_OUTPUTS = 64, 3
_MAX_TRIES = 4


def add_edge_cases(builder: ReferenceBuilder, folder: Path, search: Search, choice: Choice) -> None:
    is_wanted = bool(search.maker.drawn) if builder.spec.edge_cases is None else builder.spec.edge_cases
    if not is_wanted or builder.facts.groups[-1].problem:
        return
    cases = _EdgeCases(builder, folder, search, choice)
    graph = builder.runner.graph
    # An engine that quantizes is calibrated on ordinary values, and rightly clips others.
    has_special_values = builder.spec.engine.precision != "int8"
    if graph and has_special_values:  # first, since they need no other compiled program than the timed one
        cases.add_values(graph)
    cases.add_sizes("batch", larger_batches(cases.drawer))
    cases.add_sizes("odd-sizes", odd_sizes(cases.drawer))
    cases.add_sizes("empty-cache", empty_cache(cases.drawer))
    if graph and if_nodes(graph):
        cases.add_branches(graph, may_search=has_special_values)
    cases.finish()


class _EdgeCases:
    """The folder is usable after each case, so a reference that dies on one leaves the earlier ones."""

    def __init__(self, builder: ReferenceBuilder, folder: Path, search: Search, choice: Choice) -> None:
        self._builder = builder
        self._folder = folder
        self._vetter = Vetter(builder, folder)
        self._timed = len(builder.facts.groups) - 1
        self._was_constant = builder.facts.is_constant
        self._notes: list[str] = []
        sizes = map(math.prod, shapes_of(self._load("expected", self._timed)).values())
        count = _SAMPLES_OF_SMALL_OUTPUTS if min(sizes, default=0) < _FEWEST_OUTPUT_VALUES else 1
        search = dataclasses.replace(search, count=min(count, search.count))
        self.drawer = Drawer(search, choice, search.plan.steps()[-1], builder.reference.roles, builder.spec.seed)
        builder.update(edge_notes=(UNFINISHED,))

    def finish(self) -> None:
        self._builder.update(edge_notes=tuple(self._notes))

    def add_values(self, graph: Graph) -> None:
        drawer = self.drawer
        is_fp32 = all(each.precision in ("fp32", "tf32") for each in self._builder.facts.outputs.values())
        self._try(known_values(drawer, graph))
        self._try(wide_integers(drawer, graph, is_fp32=is_fp32))
        self._try(nonfinite_values(drawer, graph))
        if is_fp32:  # a coarser type keeps nothing of a value beside such an offset
            self._try(large_offset(drawer, graph))

    def add_sizes(self, name: str, proposals: Iterable[Sizes]) -> None:
        """Add the first proposal that is fit."""
        refusals = []
        for purpose, axes in islice(proposals, _MAX_TRIES):
            try:
                self._check_growth(self.drawer.shapes(axes))
                self._add(Candidate(name, purpose, self.drawer.samples(axes)))
            except Unfit as why:
                refusals.append(_left_out(purpose, why))
            except SetupError as error:
                refusals.append(_left_out(purpose, error.cause))
            else:
                return
        self._notes += refusals[:1]

    def add_branches(self, graph: Graph, *, may_search: bool) -> None:
        builder = self._builder
        tracer = BranchTracer(Path(builder.request.model), builder.names, builder.request.custom_ops)
        search = BranchSearch(self.drawer, graph, tracer)
        others = [
            self._load("inputs", number, sample)
            for number, group in enumerate(builder.facts.all_groups)
            for sample in range(min(group.samples, _SAMPLES_OF_SMALL_OUTPUTS))
        ]
        try:
            search.begin(self._load("inputs", self._timed), others)
            if may_search:
                search.extend(self._is_added)
        except EngineFailure as failure:
            self._notes.append(f"it is not known which branches of the If nodes run: {failure}")
            return
        self._notes += search.notes()

    def _try(self, candidate: Candidate | None) -> None:
        if candidate is None:
            return
        try:
            self._add(candidate)
        except Unfit as why:
            self._notes.append(_left_out(candidate.purpose, why))

    def _is_added(self, candidate: Candidate) -> bool:
        try:
            self._check_growth(shapes_of(candidate.samples[0]))
            self._add(candidate)
        except Unfit:
            return False
        return True

    def _add(self, candidate: Candidate) -> None:
        builder = self._builder
        expected = self._vetter.save_reference(len(builder.facts.all_groups), candidate)
        shapes = shapes_of(candidate.samples[0])
        is_evidence = self._was_constant and self._changes_outputs(shapes, expected)
        group = InputGroup(
            len(candidate.samples),
            shapes,
            batch_size(builder.ports, shapes),
            candidate.name,
            purpose=candidate.purpose,
            is_only_evidence=is_evidence,
        )
        is_constant = builder.facts.is_constant and not is_evidence
        outputs = {
            name: replace(own, may_be_empty=True) if has_values(expected[0], name) else own
            for name, own in builder.facts.outputs.items()
        }
        builder.update(edge_groups=(*builder.facts.edge_groups, group), is_constant=is_constant, outputs=outputs)

    def _changes_outputs(self, shapes: dict[str, Shape], expected: list[Values]) -> bool:
        timed = self._load("expected", self._timed)
        is_alike = shapes == self._builder.facts.groups[-1].shapes
        return is_alike and any(differ(outputs, timed) for outputs in expected)

    def _check_growth(self, shapes: dict[str, Shape]) -> None:
        timed = self._builder.facts.groups[-1].shapes
        growth = max((math.prod(shapes[name]) / max(math.prod(shape), 1) for name, shape in timed.items()), default=1)
        parts: tuple[Part, ...] = ("inputs", "expected")
        size = sum((self._folder / sample_file(part, self._timed, 0)).stat().st_size for part in parts)
        if growth > 1 and size * growth > MAX_GROWN_BYTES:
            raise Unfit(f"its inputs and outputs would take more than {size_text(MAX_GROWN_BYTES)}")

    def _load(self, part: Part, group: int, sample: int = 0) -> Values:
        return map_file(self._folder / sample_file(part, group, sample))


def _left_out(purpose: str, why: object) -> str:
    return f"the edge case with {purpose} was left out: {why}"
