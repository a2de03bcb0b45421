"""Work out from the probes' scores which of a ranking's rows are tied, so that a sound engine may exchange them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from runner.accuracy.model_info import OutputProperties, Ranking, coarsest
from runner.accuracy.tensors import Array, Tensor, numbers_of
from runner.accuracy.tolerance.floors import ABSOLUTE_FLOOR, RELATIVE_FLOOR
from runner.accuracy.tolerance.row_sets import MAX_ROWS, Layout, Leeway, RowSet
from runner.worker.values import Bits, Values

# Two scores each move by some four deviations at most.
_NOISE_MULTIPLE = 8.0
_MIN_RUNNERS_UP = 32
_REACH_MULTIPLE, _MAX_REACH_SHARE = 4.0, 0.25
_DOUBTFUL_STRAYS = 2
_HUGE = 1e300


class _Scores(NamedTuple):
    """The best scores of each list in each probe, as (probes, lists, candidates), signed so that larger is better."""

    values: Array
    chosen: int
    outer: int = 1
    inner: int = 1
    classes: Array | None = None
    """Where a list runs through several pictures and classes, which of those each candidate belongs to."""


def measure_leeway(
    rankings: Mapping[str, Ranking],
    expected: Values,
    probes: Sequence[Values],
    properties: Mapping[str, OutputProperties],
) -> tuple[RowSet, Leeway] | None:
    """Return those of a ranking's outputs that have its rows, and their leeway. Return None where none has them."""
    ranking = next(iter(rankings.values()))
    if len(probes) < 2 or (scores := _scores_in(probes, ranking)) is None:
        return None
    tensors, layouts, count = _with_rows(rankings, expected, scores)
    if not tensors or count > MAX_ROWS:
        return None
    half = coarsest(*(properties[name].half for name in tensors))
    row_set = RowSet(tensors, layouts, properties)
    reach, strays = _reach_and_strays(row_set, probes)
    leeway = Leeway(*_places(scores, count, half, ranking.is_sorted), reach)
    if not (ranking.suppresses or ranking.follows_another or count != scores.chosen):
        return row_set, leeway
    is_coarse = any(properties[name].precision != "fp32" for name in tensors)
    doubtful = _DOUBTFUL_STRAYS if is_coarse or strays else 0
    return row_set, leeway._replace(strays=2 * strays, doubtful_strays=doubtful)


def _scores_in(probes: Sequence[Values], ranking: Ranking) -> _Scores | None:
    tensors = [each.get(ranking.scores) for each in probes]
    arrays = [numbers_of(each) for each in tensors if isinstance(each, (np.ndarray, Bits))]
    chosen = probes[0].get(ranking.chosen)
    if len(arrays) < len(probes) or not isinstance(chosen, np.ndarray) or not chosen.size:
        return None
    if ranking.suppresses:
        alike = [each[tuple(chosen.T)][None] for each in arrays if each.shape == arrays[0].shape]
        classes = chosen[:, 0] * arrays[0].shape[1] + chosen[:, 1]
        return _Scores(np.array(alike, np.float64), len(chosen), classes=classes)
    axis = ranking.axis % chosen.ndim
    count, sign = chosen.shape[axis], 1 if ranking.is_descending else -1
    outer, inner = math.prod(chosen.shape[:axis]), math.prod(chosen.shape[axis + 1 :])
    lists = [np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]) for each in arrays if each.size]
    lists = [each for each in lists if len(each) == outer * inner]
    kept = min(count + max(count, _MIN_RUNNERS_UP), *(each.shape[1] for each in lists))

    def best_of(scores: Array) -> Array:
        return np.array([np.argsort(-sign * each.astype(np.float64), kind="stable")[:kept] for each in scores])

    # Behind another ranking, a candidate has no fixed place, so only the sorted scores can be compared.
    first = best_of(lists[0])
    picked = [np.take_along_axis(each, best_of(each) if ranking.follows_another else first, 1) for each in lists]
    return _Scores(sign * np.array(picked, np.float64), count, outer, inner)


def _with_rows(
    rankings: Mapping[str, Ranking], expected: Values, scores: _Scores
) -> tuple[dict[str, Tensor], dict[str, Layout], int]:
    """Return the outputs that have a row for each one chosen, or for the first of them, and how many rows that is."""
    tensors = {
        name: tensor
        for name in rankings
        if isinstance(tensor := expected.get(name), (np.ndarray, Bits))
        and numbers_of(tensor).dtype.kind in "biuf"
        and 0 not in tensor.shape
    }
    counts = [scores.chosen]
    if scores.outer * scores.inner == 1:  # a Slice or a threshold may follow, and a probe may suppress other boxes
        plain = [tensor.shape for name, tensor in tensors.items() if not rankings[name].is_mixed]
        counts += [next((size for size in shape if size > 1), 1) for shape in plain]
    for count in counts:
        layouts = {name: found for name, each in tensors.items() if (found := _layout(each.shape, count, scores))}
        if layouts:
            return {name: tensors[name] for name in layouts}, layouts, count
    return {}, {}, 0


def _layout(shape: tuple[int, ...], count: int, scores: _Scores) -> Layout | None:
    size, rows = math.prod(shape), scores.outer * count * scores.inner
    leading = [math.prod(shape[:axes]) for axes in range(len(shape) + 1)]
    if rows in leading:
        return Layout(scores.outer, 1, scores.inner, size // rows)
    if scores.inner == 1 and scores.outer in leading:
        for axis in range(leading.index(scores.outer), len(shape)):
            if shape[axis] == count:
                return Layout(scores.outer, leading[axis] // scores.outer, 1, size // leading[axis + 1])
    return None


def _places(scores: _Scores, count: int, half: str, is_sorted: bool) -> tuple[Array, Array, Array, Array]:
    """Return the first four fields of a `Leeway`."""
    lists = scores.values.shape[1]
    first, last = np.zeros((lists, count), np.int32), np.zeros((lists, count), np.int32)
    entry, contenders = np.full(lists, count), np.zeros(lists, np.int32)
    for number in range(lists):
        lowest, highest = _tied_places(scores.values[:, number], scores.classes, half)
        lacking = (0, max(count - len(lowest), 0))  # the probe chose fewer rows than the reference
        first[number] = np.pad(lowest, lacking, "edge")[:count]
        last[number] = np.pad(highest, lacking, constant_values=count - 1)[:count]
        entry[number], contenders[number] = lowest[count:].min(initial=count), (lowest[count:] < count).sum()
    if not is_sorted:  # the reference's own order then says nothing of a row's score
        first[:], entry[:] = 0, 0
        last[:] = np.where(contenders, count, count - 1)[:, None]
    return first, last, entry, contenders


def _tied_places(probed: Array, classes: Array | None, half: str) -> tuple[Array, Array]:
    """For each place in a list, the first and the last whose score rounding cannot tell from its own."""
    with np.errstate(all="ignore"):
        means = np.nan_to_num(probed.mean(0), nan=-_HUGE, posinf=_HUGE, neginf=-_HUGE)
        noise = np.nan_to_num(probed.std(0, ddof=1), posinf=0)
    sizes = np.where(abs(means) < _HUGE, abs(means), 0)
    typical_noise = math.sqrt(float((noise**2).mean()))
    floors = RELATIVE_FLOOR[half] * (sizes + np.median(sizes)) + ABSOLUTE_FLOOR[half]
    widths = floors + _NOISE_MULTIPLE * np.maximum(noise, typical_noise)
    lowest, highest = np.zeros(len(means), np.intp), np.zeros(len(means), np.intp)
    starts = np.zeros(0, np.intp) if classes is None else np.flatnonzero(np.diff(classes)) + 1
    for own in np.split(np.arange(len(means)), starts):
        order = own[np.argsort(-means[own], kind="stable")]
        rising, width = -means[order], widths[order]
        lowest[own] = own[0] + np.searchsorted(rising, rising - width, "left")
        highest[own] = own[0] + np.searchsorted(rising, rising + width, "right") - 1
    return lowest, highest


def _reach_and_strays(row_set: RowSet, probes: Sequence[Values]) -> tuple[float, int]:
    """Return how far rounding moves a row, and the most rows of any one list that a probe has beyond that."""
    lists = [each for probed in probes for each in row_set.nearest(probed)]
    if not lists:
        return 1.0, 0
    typical = float(np.median(np.concatenate([paired for paired, _ in lists])))
    unrelated = float(np.median([apart for _, apart in lists]))
    reach = max(1.0, min(_REACH_MULTIPLE * typical, _MAX_REACH_SHARE * unrelated))
    return reach, max(int((paired > reach).sum()) for paired, _ in lists)
