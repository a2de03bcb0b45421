"""Edge cases that run the branches of If nodes which no other sample runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from runner.accuracy.edge_cases.branch_tracing import Branch, BranchTracer
from runner.accuracy.edge_cases.candidates import Candidate, Drawer
from runner.accuracy.edge_cases.reach import sources_of
from runner.accuracy.edge_cases.vocabulary import Word, can_hold, integers_around, words_of
from runner.accuracy.graph.reading import SHAPE_READERS, Graph
from runner.accuracy.model_info import Port
from runner.accuracy.tensors import Array, is_whole
from runner.errors import SetupError
from runner.worker.values import Values

MAX_CASES = 8
_MAX_ROUNDS = 4
_TRIES_PER_ROUND = 48
_LARGEST_CONSTANT = 8
_LARGEST_AXIS = 512
_MAX_NAMED = 3
_SHARE_OF_SPREAD = 0.1


@dataclass(frozen=True)
class _Setting:
    """What some inputs are filled with, and the sizes of some axes."""

    fills: Mapping[str, Word] = field(default_factory=dict)
    centres: Mapping[str, float] = field(default_factory=dict)
    """Floats stay drawn, closely around a value, since equal ones would hide most faults in the branch."""
    sizes: Mapping[str, int] = field(default_factory=dict)

    def __or__(self, other: _Setting) -> _Setting:
        return _Setting({**self.fills, **other.fills}, {**self.centres, **other.centres}, {**self.sizes, **other.sizes})

    def __str__(self) -> str:
        parts = [f"'{name}' at {value!r}" for name, value in self.fills.items()]
        parts += [f"'{name}' near {value:g}" for name, value in self.centres.items() if name not in self.fills]
        parts += [f"{name}={size}" for name, size in self.sizes.items()]
        return ", ".join(parts)

    def samples(self, drawer: Drawer) -> list[Values]:
        samples = drawer.samples(self.sizes)
        for sample in samples:
            for name in {*self.fills, *self.centres}:
                if isinstance(values := sample[name], np.ndarray):
                    sample[name] = self._filled(name, values)
        return samples

    def _filled(self, name: str, values: Array) -> Array:
        if name in self.fills:
            return np.full(values.shape, self.fills[name], values.dtype)
        centre = self.centres[name]
        return np.asarray(centre + values * _SHARE_OF_SPREAD * abs(centre), values.dtype)


class BranchSearch:
    """Tries the constants that a condition is made from, in the inputs that it depends on."""

    def __init__(self, drawer: Drawer, graph: Graph, tracer: BranchTracer) -> None:
        self._drawer = drawer
        self._graph = graph
        self._tracer = tracer
        self._timed: set[Branch] = set()
        self._reached: set[Branch] = set()

    def begin(self, timed: Values, others: Sequence[Values]) -> None:
        """Note what the samples so far run. Raises `EngineFailure`."""
        self._timed, *rest = self._tracer.trace([timed, *others])
        self._reached = self._timed.union(*rest)

    def extend(self, add: Callable[[Candidate], bool]) -> None:
        """Offer `add` a candidate for each new branch that is found. Raises `EngineFailure`.

        Each round starts from the last one's finds, which leads into nested branches and through joint conditions.
        """
        starts, tried, cases = [_Setting()], [_Setting()], 0
        for round_number in range(_MAX_ROUNDS):
            fresh = (both for change in self._changes() for start in starts if (both := start | change) not in tried)
            settings = dict(islice(self._drawable(fresh, tried), _TRIES_PER_ROUND))
            if not settings:
                return
            found = []
            for place, branches in zip(settings, self._tracer.trace(list(settings.values())), strict=True):
                new = [branch for branch in self._tracer.branches if branch in branches - self._reached]
                if not new or cases == MAX_CASES:
                    continue
                setting = tried[place]
                purpose = f"{setting}, which runs {new[-1]}"
                if add(Candidate(f"branch-{cases + 1}", purpose, setting.samples(self._drawer))):
                    self._reached |= branches
                    found.append(setting)
                    cases += 1
            if found:
                starts = [*found, _Setting()]
            elif round_number == 0:  # a condition may need two inputs at once
                starts = [tried[place] for place in settings]
            else:
                return

    def notes(self) -> list[str]:
        notes = []
        branches = list(dict.fromkeys(self._tracer.branches))
        # Exporters put an If around many a Squeeze, where only the rank or a size decides.
        timed = [branch for branch in branches if branch in self._timed and self._is_a_choice(branch)]
        if timed:
            notes.append(f"the timed sample runs {_listed(timed)}")
        if missed := self._missed():
            notes.append(f"no sample runs {_listed(missed)}")
        return notes

    def _missed(self) -> list[Branch]:
        return [branch for branch in dict.fromkeys(self._tracer.branches) if branch not in self._reached]

    def _is_a_choice(self, branch: Branch) -> bool:
        sides = {other.side for other in self._reached if other.condition == branch.condition}
        sources = sources_of(self._graph, branch.condition)
        is_in_function = branch.condition not in self._graph.producers and branch.condition not in self._graph.constants
        return len(sides) > 1 or is_in_function or any(port.name in sources for port in self._graph.inputs)

    def _drawable(self, settings: Iterator[_Setting], tried: list[_Setting]) -> Iterator[tuple[int, Values]]:
        """Add each setting to `tried`, and yield its place there with its first sample."""
        for setting in settings:
            tried.append(setting)
            with suppress(SetupError):
                yield len(tried) - 1, setting.samples(self._drawer)[0]

    def _changes(self) -> Iterator[_Setting]:
        """Yield changes of one input or axis that may turn a condition of a missed branch."""
        graph = self._graph
        for condition in dict.fromkeys(branch.condition for branch in self._missed()):
            is_in_function = condition not in graph.types and condition not in graph.producers
            sources = self._call_sources() if is_in_function else sources_of(graph, condition)
            numbers = self._numbers_in(sources)
            for port in sorted(self._drawer.open_ports, key=lambda port: port.type != "bool"):
                if port.name in sources:
                    yield from self._changes_of(port, numbers)
            if any(graph.producers[name].op_type in SHAPE_READERS for name in sources if name in graph.producers):
                sizes = {int(each) + step for each in numbers if 0 <= each < _LARGEST_AXIS for step in (0, 1)}
                for size in sorted(sizes - {0}):
                    yield from (_Setting(sizes={axis: size}) for axis in self._drawer.choice.guess)

    def _changes_of(self, port: Port, numbers: Sequence[float]) -> Iterator[_Setting]:
        role = self._drawer.roles[port.name]
        if port.type == "bool":
            yield from (_Setting(fills={port.name: value}) for value in (True, False))
            return
        if role.kind not in ("data", "index"):
            return
        words = words_of(self._graph, port, role)
        if is_whole(port.type):
            words += integers_around([*numbers, 0])
        for word in dict.fromkeys(words[:_TRIES_PER_ROUND]):
            if can_hold(port.type, role, word):
                yield _Setting(fills={port.name: word})
        if port.type.startswith("float") and role.kind == "data":
            # Far to either side of each threshold, so that rounding cannot decide the branch.
            centres = (1, -1, *(each * factor for each in numbers for factor in (2, 0.5)), 1e-3, 30, -30)
            for centre in dict.fromkeys(centres):
                if centre and can_hold(port.type, role, centre):
                    yield _Setting(centres={port.name: centre})

    def _call_sources(self) -> set[str]:
        graph = self._graph
        calls = [node for node in graph.nodes if (node.domain, node.op_type) in graph.functions]
        return {source for node in calls for name in node.input for source in sources_of(graph, name)}

    def _numbers_in(self, sources: set[str]) -> list[float]:
        numbers: list[float] = []
        for name, tensor in self._graph.constants.items():
            is_small = name in sources and np.prod(tensor.dims) <= _LARGEST_CONSTANT
            if is_small and (value := self._graph.constant(name)) is not None and value.dtype.kind in "iuf":
                numbers += value[np.isfinite(value)].tolist()
        return list(dict.fromkeys(numbers))


def _listed(branches: Sequence[Branch]) -> str:
    more = f", and {len(branches) - _MAX_NAMED} more" if len(branches) > _MAX_NAMED else ""
    return ", ".join(map(str, branches[:_MAX_NAMED])) + more
