"""How reports show a job of each kind. A kind's optional `display.py` holds one `Display`, as `DISPLAY`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from runner.kinds.registry import kind_name, module_of
from runner.records import SENSOR_METRICS, Metric, Row, Status
from runner.reports.points import short_names
from runner.reports.text import number_text, one_line, quantity_text
from runner.specs.job import Job
from runner.support.units import count_text

_MAX_METRICS = 8
_TASK_SCORES = ("accuracy", "top1", "f1", "spearman", "top5", "exact_match")


@dataclass(frozen=True)
class Part:
    """A line below a job's own: one size of a dynamic batch, or one of a script's several metrics."""

    name: str
    status: Status | None = None
    accuracy: str = ""
    speed: str = ""


@dataclass(frozen=True)
class Bar:
    label: str
    share: float
    """Its length, from 0 to 1."""
    text: str


@dataclass(frozen=True)
class Panel:
    """A titled part of a job's details: labelled figures, and bars with the longest first."""

    title: str
    figures: dict[str, str] = field(default_factory=dict)
    bars: tuple[Bar, ...] = ()
    count: int = 0
    """How many bars there would be, where not all were kept."""
    summary: str = ""
    """A line that stands for it below the table of a whole run, if any does."""


class Display:
    """The defaults suit a program that reports its own tests and metrics.

    Every report loads this for every kind of job in it, so a kind's `display.py` imports nothing heavy.
    """

    tests_heading: str | None = None
    """Where `parts` has a line for each test, the heading of those lines. Else tests are counted and grouped."""

    def score_names(self, job: Job) -> tuple[str, ...]:
        """Return the metrics that can stand for the job's accuracy, the best first."""
        return _TASK_SCORES

    def agreement_text(self, row: Row) -> str:
        """Say how near the job's outputs are to their reference."""
        return f"diff {difference_text(row.metrics['max_diff'].value)}" if "max_diff" in row.metrics else ""

    def main_metric(self, row: Row) -> str | None:
        """Return the name of the metric that stands for the job's speed."""
        if "latency_p50" in row.metrics:
            return "latency_p50"
        own = self._own_metrics(row)
        compared = [name for name in own if row.metrics[name].better]
        return next(iter(compared or own), None)

    def device_text(self, row: Row) -> str:
        """Say what did the work, as the launch recorded it."""
        if row.job.nodes > 1 and row.shown and row.shown.command:
            return f"{row.job.nodes} nodes, {count_text(len(row.shown.gpus), 'GPU') if row.shown.gpus else 'CPU'}"
        if indexes := gpu_indexes_text(row):
            return f"gpu{indexes}"
        return "CPU" if row.shown and row.shown.command else ""

    def parts(self, row: Row) -> list[Part]:
        """Return the lines that stand below the job's own in a table."""
        names = self._own_metrics(row)
        if len(names) < 2:
            return []
        parts, short = [], short_names(names)
        for name in names[:_MAX_METRICS]:
            metric = row.metrics[name]
            parts.append(Part(one_line(short.get(name, name)), speed=quantity_text(metric.value, metric.unit)))
        if len(names) > _MAX_METRICS:
            parts.append(Part(f"and {len(names) - _MAX_METRICS:,} more"))
        return parts

    def notes(self, row: Row) -> list[str]:
        """Return the notes that follow from the row's figures, beside those that it has stored."""
        return []

    def figures(self, row: Row) -> dict[str, str]:
        """Return the lines that a detailed table adds for the job, by their labels. Empty ones are not shown."""
        return {}

    def panels(self, row: Row) -> list[Panel]:
        """Return what the HTML report and a detailed table show of the job besides."""
        return []

    def exported_metrics(self, row: Row) -> list[str]:
        """Return the metrics to write in a format that has a line for each, as perf.csv has."""
        return [name for name in row.metrics if name not in SENSOR_METRICS]

    def arguments(self, job: Job) -> tuple[str, ...]:
        """Return the arguments that its entry gives the job's program."""
        return ()

    def score_name(self, row: Row) -> str | None:
        """Return the first of `score_names` that the row has."""
        return next((name for name in self.score_names(row.job) if name in row.metrics), None)

    def _own_metrics(self, row: Row) -> list[str]:
        """Return the metrics that the job itself reported, except those that stand under accuracy."""
        elsewhere = (self.score_name(row), "max_diff", *SENSOR_METRICS)
        return [name for name in row.metrics if name not in elsewhere]


_DEFAULT = Display()


def display_of(job: Job) -> Display:
    """Return the display of the job's kind. A kind that has none, or that this dlm lacks, gets the defaults."""
    module = module_of(kind_name(job), "display")
    return module.DISPLAY if module else _DEFAULT


def gpu_indexes_text(row: Row) -> str:
    return ",".join(str(gpu.index) for gpu in row.shown.gpus) if row.shown else ""


def difference_text(difference: float) -> str:
    return number_text(difference, 2)


def metric_text(name: str, metric: Metric) -> str:
    """Format a metric. Its name stands in for a missing unit, as in `performance: 42 samples_per_second`."""
    return quantity_text(metric.value, metric.unit or re.sub(r"_per_sec(ond)?$", "/s", name))
