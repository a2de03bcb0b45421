"""The geometry of the charts, which the templates draw as SVG."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
from markupsafe import Markup

from runner.analysis.changes import Change
from runner.analysis.series import Series
from runner.records import Row
from runner.reports.text import number_text
from runner.reports.trends import MIN_SPAN

BINS = 32
BIN_HEIGHT = 20
RATIO_WIDTH = 120

_MAX_DOTS = 30
_MAX_STEPS = 1e9
_MIN_REACH = math.log(1.1)
_MAX_REACH = math.log(2)


@dataclass(frozen=True)
class Histogram:
    """A job's latencies. Its axis is logarithmic, and its last bin also holds all that was slower."""

    path: str
    low_ms: float
    high_ms: float
    count: int

    @property
    def ticks_ms(self) -> tuple[float, float, float]:
        return self.low_ms, math.sqrt(self.low_ms * self.high_ms), self.high_ms


@dataclass(frozen=True)
class RatioScale:
    """A logarithmic axis with no change at its middle, shared by the rows of one table."""

    reach: float

    @classmethod
    def from_changes(cls, changes: Sequence[Change]) -> RatioScale:
        ratios = [ratio for change in changes for ratio in (change.ratio, *(change.interval or ())) if ratio]
        widest = max((abs(math.log(ratio)) for ratio in ratios if 0 < ratio < math.inf), default=0.0)
        return cls(min(max(widest, _MIN_REACH), _MAX_REACH))

    def position(self, ratio: float) -> float:
        offset = math.log(ratio) / self.reach if ratio > 0 else -1.0
        return round(RATIO_WIDTH / 2 + max(-1.0, min(offset, 1.0)) * (RATIO_WIDTH / 2 - 5), 1)


@dataclass(frozen=True)
class Trend:
    """A series in whole multiples of `step`, negated since SVG points down. The script reads values back from it."""

    points: str
    step: float
    top: int
    height: int
    levels: str
    """The path of the level between each two change points."""
    dots: str
    """The path of a dot for each point, where there are few."""

    @property
    def limits(self) -> tuple[str, str]:
        return number_text(-self.top * self.step), number_text(-(self.top + self.height) * self.step)


def histograms(rows: Sequence[Row]) -> dict[str, Histogram]:
    """The latencies of one model's jobs, by job id, on one axis so that they can be compared by eye."""
    pooled = {
        row.job.id: sorted(ms for launch in row.launches for ms in launch.verdict.samples_ms if 0 < ms < math.inf)
        for row in rows
    }
    pooled = {job: samples for job, samples in pooled.items() if samples}
    if not pooled:
        return {}
    low = min(samples[0] for samples in pooled.values()) / 1.01
    high = max(max(samples[int(len(samples) * 0.98)] for samples in pooled.values()) * 1.02, low * (1 + MIN_SPAN))
    edges = [low * (high / low) ** (index / BINS) for index in range(BINS)]
    return {job: Histogram(_outline(samples, edges), low, high, len(samples)) for job, samples in pooled.items()}


def trend_of(series: Series) -> Trend:
    import numpy as np

    values = np.array(series.values)
    typical = abs(series.values[len(values) // 2]) or float(np.abs(values).max()) or 1.0
    step = 10.0 ** max(math.floor(math.log10(typical)) - 3, -300)
    reach = _MAX_STEPS * step
    heights = np.rint(np.clip(-values, -reach, reach) / step).astype(np.int64)
    top, bottom = int(heights.min()), int(heights.max())
    height = math.ceil(max(bottom - top, MIN_SPAN * typical / step) * 1.1)
    pairs = np.column_stack((np.arange(len(values)), heights)).ravel().tolist()
    starts = [0, *(point.position for point in series.changes), len(values) - 1]
    levels = [series.changes[0].before, *(point.after for point in series.changes)] if series.changes else []
    path = "".join(
        f"M{start} {max(-reach, min(-level, reach)) / step:.0f}H{end}"
        for (start, end), level in zip(pairwise(starts), levels, strict=False)
    )
    dots = "".join(f"M{x} {y}h0" for x, y in enumerate(heights)) if len(values) <= _MAX_DOTS else ""
    points = Markup(msgspec.json.encode(pairs)[1:-1].decode())
    return Trend(points, step, (top + bottom - height) // 2, height, path, dots)


def _outline(ordered: Sequence[float], edges: Sequence[float]) -> str:
    counts = [end - start for start, end in pairwise([*(bisect_left(ordered, edge) for edge in edges), len(ordered)])]
    tallest = max(counts)
    bars = (f"V{BIN_HEIGHT - math.ceil(count * BIN_HEIGHT / tallest)}h1" for count in counts)
    return f"M0 {BIN_HEIGHT}{''.join(bars)}V{BIN_HEIGHT}z"
