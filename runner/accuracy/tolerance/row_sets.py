"""Put the rows that a TopK or a NonMaxSuppression chose into the reference's order, as far as ties allow.

A list is the rows of one ranking, such as the boxes of one picture. Outputs that share a ranking are matched together.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.accuracy.model_info import OutputProperties, Ranking
from runner.accuracy.tensors import Array, Tensor, numbers_of, type_of
from runner.accuracy.tolerance.assignment import cheapest_pairs
from runner.accuracy.tolerance.floors import RELATIVE_FLOOR
from runner.worker.values import Bits, Value, Values, tensor_of, type_and_storage

MAX_ROWS = 2048
"""The longest list that is matched. Matching takes the square of that in memory."""
STORED_AS = "rows"
"""The key of the layout and the leeway in an output's spread."""

_MAX_COLUMNS = 64
_FAR = 1e6
_OUT_OF_ORDER_COST = 1e3


class Layout(NamedTuple):
    """Where an output keeps its rows: it can be reshaped to (outer, before, rows, inner, after).

    `outer` and `inner` count lists, and `before` and `after` the values of a row.
    """

    outer: int
    before: int
    inner: int
    after: int

    def to_lists(self, array: Array) -> Array:
        """Reshape to (lists, rows, values)."""
        split = array.reshape(self.outer, self.before, -1, self.inner, self.after)
        return split.transpose(0, 3, 2, 1, 4).reshape(self.outer * self.inner, -1, self.before * self.after)

    def from_lists(self, lists: Array, shape: tuple[int, ...]) -> Array:
        split = lists.reshape(self.outer, self.inner, -1, self.before, self.after)
        return split.transpose(0, 3, 2, 1, 4).reshape(shape)


class Leeway(NamedTuple):
    """How far a sound engine's lists may differ from the reference's."""

    first: Array
    last: Array
    """For each row of each list, the places that it may take. A place past the end means that it may be cut off."""
    entry: Array
    """For each list, the first place that a row from beyond the cut-off may take."""
    contenders: Array
    """For each list, how many such rows there are."""
    reach: float
    """The distance, in floors, beyond which a row is another row."""
    strays: int = 0
    """How many rows of a list may come or go anywhere in it, as when a box is just suppressed."""
    doubtful_strays: int = 0
    """How many more the probes were too few to rule out."""

    def stored(self, layout: Layout) -> Value:
        return [np.array(layout), *map(np.asarray, self)]


@dataclass(frozen=True)
class Matched:
    outputs: Values
    """In the reference's order and shape. The reference's row stands in for one that was rightly swapped."""
    rows: int
    swapped: int
    is_doubtful: bool


@dataclass(frozen=True)
class RowSet:
    """The outputs of one sample of the reference that share a ranking."""

    expected: Mapping[str, Tensor]
    layouts: Mapping[str, Layout]
    properties: Mapping[str, OutputProperties]

    def match(self, actual: Values, leeway: Leeway) -> Matched | None:
        """Match an engine's rows. Return None where its outputs have a form that no tie explains."""
        if (sides := self._sides(actual)) is None:
            return None
        found, wanted, floors = sides
        count = wanted.shape[1]
        if (
            leeway.first.shape != wanted.shape[:2]
            or abs(found.shape[1] - count) > leeway.strays + leeway.doubtful_strays
        ):
            return None
        sources = np.tile(np.arange(count), (len(wanted), 1))
        is_doubtful = False
        for number in _differing(found, wanted, floors):
            distances = _all_distances(found[number], wanted[number], floors[number])
            sources[number], strays = _sources(distances, leeway, number, np.isnan(found[number]).any(1))
            is_doubtful |= strays > leeway.strays
        outputs: Values = {name: self._reordered(name, actual[name], sources) for name in self.expected}
        return Matched(outputs, sources.size, int((sources < 0).sum()), is_doubtful)

    def nearest(self, probed: Values) -> Iterator[tuple[Array, float]]:
        """For each list that differs, each row's distance from its partner in any order, and that of unrelated rows."""
        if (sides := self._sides(probed)) is None:
            return
        found, wanted, floors = sides
        for number in _differing(found, wanted, floors):
            distances = _all_distances(found[number], wanted[number], floors[number])
            paired = distances[cheapest_pairs(np.log1p(distances))]
            unpaired = np.full(max(distances.shape) - len(paired), _FAR)
            yield np.concatenate([paired, unpaired]), float(np.median(distances)) if len(paired) > 2 else _FAR

    def _sides(self, actual: Values) -> tuple[Array, Array, Array] | None:
        """Return both sides' rows over all the outputs, and the difference in each value that counts as 1."""
        found, wanted, floors = [], [], []
        for name, tensor in self.expected.items():
            other, layout = actual.get(name), self.layouts[name]
            if not isinstance(other, (np.ndarray, Bits)) or not _fits(other, tensor, layout):
                return None
            found.append(_some_columns(other, layout))
            wanted.append(_some_columns(tensor, layout))
            floors.append(_floors(wanted[-1], numbers_of(tensor).dtype.kind == "f", self.properties[name]))
        if len({each.shape[1] for each in found}) > 1:
            return None
        return np.concatenate(found, 2), np.concatenate(wanted, 2), np.concatenate(floors, 2)

    def _reordered(self, name: str, actual: Value, sources: Array) -> Tensor:
        assert isinstance(actual, (np.ndarray, Bits))
        layout, (type_name, expected) = self.layouts[name], type_and_storage(self.expected[name])
        rows, lists = layout.to_lists(type_and_storage(actual)[1]), layout.to_lists(expected).copy()
        numbers, places = np.nonzero(sources >= 0)
        lists[numbers, places] = rows[numbers, sources[numbers, places]]
        return tensor_of(type_name, layout.from_lists(lists, expected.shape))


def sharing_a_ranking(properties: Mapping[str, OutputProperties]) -> list[dict[str, Ranking]]:
    """Group the outputs whose scores a probe can show by the node that ranks them."""
    groups: dict[str, dict[str, Ranking]] = {}
    for name, own in properties.items():
        if own.ranking and own.ranking.scores and not own.random_node:
            groups.setdefault(own.ranking.scores, {})[name] = own.ranking
    return list(groups.values())


def match_rows(
    actual: Values, expected: Values, spread: Values, properties: Mapping[str, OutputProperties]
) -> Iterator[Matched]:
    """Match each set of one sample's outputs for which the spread holds a leeway."""
    for names in sharing_a_ranking(properties):
        tensors, layouts, leeway = {}, {}, None
        for name in names:
            own, tensor = spread.get(name), expected.get(name)
            stored = own.get(STORED_AS) if isinstance(own, dict) else None
            if isinstance(stored, list) and isinstance(tensor, (np.ndarray, Bits)):
                sizes, first, last, entry, contenders, reach, strays, doubtful = map(np.asarray, stored)
                tensors[name], layouts[name] = tensor, Layout(*sizes.tolist())
                leeway = Leeway(first, last, entry, contenders, float(reach), int(strays), int(doubtful))
        if leeway and (matched := RowSet(tensors, layouts, properties).match(actual, leeway)):
            yield matched


def _fits(actual: Tensor, expected: Tensor, layout: Layout) -> bool:
    """Whether two tensors have the same form, but for the number of rows in a single list."""
    if type_of(actual) != type_of(expected) or len(actual.shape) != len(expected.shape):
        return False
    size, per_row = int(np.prod(expected.shape)), int(np.prod(layout))
    if not size or size % per_row:
        return False
    others = [(mine, theirs) for mine, theirs in zip(actual.shape, expected.shape, strict=True) if mine != theirs]
    if not others:
        return True
    found, wanted = others[0]
    return len(others) == 1 and layout.outer * layout.inner == 1 and wanted == size // per_row and found <= 2 * MAX_ROWS


def _some_columns(tensor: Tensor, layout: Layout) -> Array:
    lists = layout.to_lists(numbers_of(tensor))
    return lists[:, :, :: -(-lists.shape[2] // _MAX_COLUMNS)].astype(np.float64)


def _floors(expected: Array, is_float: bool, properties: OutputProperties) -> Array:
    if not is_float:
        return np.full_like(expected, 1 if properties.is_quantized else 1 / _FAR)
    sizes = np.nan_to_num(abs(expected), posinf=0)
    return np.asarray(RELATIVE_FLOOR[properties.half] * (sizes + sizes.mean(1, keepdims=True)) + 1e-37)


def _distances(found: Array, wanted: Array, floors: Array) -> Array:
    with np.errstate(all="ignore"):
        apart = np.fmin(abs(found - wanted) / floors, _FAR)
    return np.where((found == wanted) | (np.isnan(found) & np.isnan(wanted)), 0, apart)


def _differing(found: Array, wanted: Array, floors: Array) -> list[int]:
    if found.shape != wanted.shape:
        return [0]
    return [int(number) for number in np.flatnonzero(_distances(found, wanted, floors).max((1, 2)) > 1)]


def _all_distances(found: Array, wanted: Array, floors: Array) -> Array:
    """Return the largest difference of any value, for each of the engine's rows against each of the reference's."""
    distances = np.empty((len(found), len(wanted)))
    for place, row in enumerate(found):
        distances[place] = _distances(row, wanted, floors).max(1)
    return distances


def _sources(distances: Array, leeway: Leeway, number: int, has_nan: Array) -> tuple[Array, int]:
    """For each row of the reference, the engine's that stands for it, or -1. Also return how many of those strayed."""
    found_count, count = distances.shape
    first, last = leeway.first[number], leeway.last[number]
    allowed = leeway.strays + leeway.doubtful_strays
    # Each row that comes or goes moves those behind it. The nearest rows in any order say how many did.
    shift = min(allowed, max(int((distances.min(axis, initial=_FAR) > leeway.reach).sum()) for axis in (0, 1)))
    all_places = np.arange(found_count)[:, None]
    is_in_order = (all_places >= first - shift) & (all_places <= last + shift)
    # Under a logarithm, no pair of equal rows is split to bring two unequal ones closer.
    costs = np.where(is_in_order, np.log1p(distances), np.log1p(_FAR) + 1 if shift else _OUT_OF_ORDER_COST)
    places, rows = cheapest_pairs(costs)
    sources = np.full(count, -1)
    sources[rows] = places
    apart = np.where(is_in_order[places, rows], distances[places, rows], _FAR)
    strays, contenders = abs(found_count - count), int(leeway.contenders[number])
    for pair in np.argsort(-apart, kind="stable")[: int((apart > leeway.reach).sum())]:
        place, row = places[pair], rows[pair]
        if has_nan[place] and apart[pair] == _FAR:
            continue
        if contenders and last[row] >= count and place >= leeway.entry[number]:
            sources[row], contenders = -1, contenders - 1
        elif strays < allowed:
            sources[row], strays = -1, strays + 1
        elif not is_in_order[place, row] and found_count > 1:  # it must not pass for being equal to a row far away
            sources[row] = min(row, found_count - 1)
    return sources, strays
