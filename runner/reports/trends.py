"""What a history says, in the words that every format shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from runner.analysis.changes import Difference
from runner.analysis.series import ChangePoint, Series
from runner.reports.changes import ratio_text
from runner.reports.summary import Headline
from runner.reports.text import one_line, quantity_text, shortened
from runner.specs.base import RunInfo, variant_text
from runner.support.units import count_text

BLOCKS = "▁▂▃▄▅▆▇█"
MIN_SPAN = 0.1
"""A chart spans at least this share of its level, so that faint noise does not look like a storm."""

_SPARKLINE_WIDTH = 20


@dataclass(frozen=True)
class Step:
    series: Series
    point: ChangePoint

    @property
    def label(self) -> str:
        if self.series.better is None:
            return "changed"
        return "regressed" if self.point.regressed else "improved"

    @property
    def tone(self) -> str:
        return {"regressed": "bad", "improved": "good", "changed": "doubt"}[self.label]

    @property
    def ratio(self) -> str:
        return ratio_text(self.point.ratio)

    @property
    def levels(self) -> str:
        before, after = (quantity_text(value, self.series.unit) for value in (self.point.before, self.point.after))
        return f"{before} to {after}"


@dataclass(frozen=True)
class Event:
    """The steps that began with one run on one machine. They tend to share a cause."""

    run: RunInfo
    place: str
    steps: list[Step]

    @property
    def differences(self) -> list[Difference]:
        return list(dict.fromkeys(difference for step in self.steps for difference in step.point.differences))


def series_title(series: Series) -> str:
    variant = f" [{variant_text(series.variant)}]" if series.variant else ""
    return shortened(one_line(f"{series.model}{variant} on {series.release}"), 300)


def place_of(series: Series) -> str:
    return shortened(one_line(", ".join(part for part in (series.machine, series.gpu) if part)), 160)


def latest_text(series: Series) -> str:
    return quantity_text(series.values[-1], series.unit)


def main_series(history: Sequence[Series]) -> list[Series]:
    """Return the series of the main metrics, and any other that changed."""
    return [series for series in history if series.headline or series.changes]


def distinct_runs(history: Sequence[Series]) -> list[RunInfo]:
    """Return every run that a series covers, oldest first."""
    shared = {id(series.runs): series.runs for series in history}
    return sorted({run.run: run for runs in shared.values() for run in runs}.values(), key=lambda run: run.started)


def events_of(history: Sequence[Series]) -> list[Event]:
    """Group the steps by run and machine, newest first, each group with its regressions first."""
    events: dict[tuple[str, str], Event] = {}
    steps = [Step(series, point) for series in history for point in series.changes]
    for step in sorted(steps, key=lambda step: (not step.point.regressed, not step.series.headline)):
        run, place = step.series.runs[step.point.position], place_of(step.series)
        events.setdefault((run.run, place), Event(run, place, [])).steps.append(step)
    return sorted(events.values(), key=lambda event: event.run.started, reverse=True)


def history_headline(history: Sequence[Series]) -> Headline:
    runs = distinct_runs(history)
    if not runs:
        return Headline("quiet", "No series to show")
    steps = Counter(Step(series, point).label for series in history for point in series.changes)
    scope = f"{count_text(len(history), 'series', 'series')}, {runs[0].started[:10]} to {runs[-1].started[:10]}"
    counts = [count_text(steps["regressed"], "regression"), count_text(steps["improved"], "improvement")]
    if steps["changed"]:
        counts = [", ".join(counts), f"{count_text(steps['changed'], 'change')} with no direction"]
    found = " and ".join(counts) if steps else "No lasting change found"
    # A regression that was fixed months ago must not keep the dashboard red.
    standing = sum(series.changes[-1].regressed for series in history if series.changes)
    details = [f"the last change of {count_text(standing, 'series', 'series')} is a regression"] if standing else []
    if standing:
        tone = "bad"
    elif steps["changed"]:
        tone = "doubt"
    elif steps:
        tone = "good"
    else:
        tone = "quiet"
    return Headline(tone, f"{found} in {count_text(len(runs), 'run')}", (*details, scope))


def sparkline(values: Sequence[float], marks: str = BLOCKS) -> str:
    """Draw values as a line of marks. Each mark is the median of an equal stretch of runs."""
    count = min(len(values), _SPARKLINE_WIDTH)
    levels = [median(values[len(values) * at // count : len(values) * (at + 1) // count]) for at in range(count)]
    low, high = min(levels), max(levels)
    span = max(high - low, MIN_SPAN * max(abs(low), abs(high))) or 1.0
    floor = (low + high - span) / 2
    return "".join(marks[max(0, min(len(marks) - 1, int((level - floor) / span * len(marks))))] for level in levels)
