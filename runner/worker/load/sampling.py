"""Choose which outputs under load the host is to judge: for each input, those that stray furthest from its first."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Mapping

import numpy as np

from runner.worker.values import Bits, Values

TIME_SHARE = 0.02
"""Outputs are compared for as long as that has taken less than this share of the model's time."""
_MAX_KEPT_OF_AN_INPUT = 8


class OutputSampler:
    """Each output has its own furthest set, since the noise that one may have would hide a fault in another."""

    def __init__(self, firsts: Mapping[int, Values]) -> None:
        self._firsts = firsts
        self._furthest: dict[tuple[int, int], tuple[float, Values]] = {}
        self._credit_s = 0.0
        self.offered = 0
        self.compared = 0

    def offer(self, sample: int, outputs: Values, run_s: float) -> None:
        self.offered += 1
        self._credit_s += TIME_SHARE * run_s
        if self._credit_s < 0 and (sample, 0) in self._furthest:
            return
        started, kept = time.thread_time(), None
        for number, (name, first) in enumerate(self._firsts[sample].items()):
            place, distance = (sample, number % _MAX_KEPT_OF_AN_INPUT), _distance(outputs.get(name), first)
            if place not in self._furthest or distance > self._furthest[place][0]:
                kept = kept or copy.deepcopy(outputs)  # an engine may write its next outputs over these
                self._furthest[place] = distance, kept
        self.compared += 1
        self._credit_s -= time.thread_time() - started

    def kept(self) -> list[tuple[int, Values]]:
        """Return each set that was kept, once, with the number of its input."""
        return list({id(outputs): (sample, outputs) for (sample, _), (_, outputs) in self._furthest.items()}.values())


def _distance(value: object, first: object) -> float:
    """Return the largest difference, as a share of its tensor's largest value."""
    if isinstance(value, dict) and isinstance(first, dict) and value.keys() == first.keys():
        return max((_distance(value[key], first[key]) for key in first), default=0.0)
    if isinstance(value, list) and isinstance(first, list) and len(value) == len(first):
        return max(map(_distance, value, first), default=0.0)
    new, old = (np.asarray(each.bits if isinstance(each, Bits) else each) for each in (value, first))
    if new.shape != old.shape or new.dtype != old.dtype:
        return math.inf
    if np.array_equal(new, old):
        return 0.0
    if new.dtype.kind not in "fiub":
        return math.inf
    with np.errstate(all="ignore"):
        differs = (new != old) & ~(np.isnan(new) & np.isnan(old))
        gaps = np.abs(new[differs].astype(np.float64) - old[differs])
        scale = np.abs(old[np.isfinite(old)].astype(np.float64)).max(initial=1e-30)
        return float(np.nan_to_num(gaps.max(initial=0.0) / scale, nan=math.inf, posinf=math.inf))
