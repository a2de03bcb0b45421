"""Results as CSV that a spreadsheet can open without running any of it."""

from __future__ import annotations

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from runner.analysis.changes import Change, Comparison
from runner.analysis.series import Series
from runner.records import Row, Run, Status
from runner.reports.rows import device_text, remarks_of
from runner.reports.sign_off import sign_off
from runner.reports.text import one_line, shortened
from runner.reports.trends import Step
from runner.specs.base import variant_text
from runner.specs.baseline import JobName, job_name

MAX_METRIC_COLUMNS = 1000
_LONGEST_CELL = 32_000

_Value = str | float | None

_JOB_COLUMNS = (
    "run",
    "id",
    "model",
    "release",
    "variant",
    "status",
    "reason",
    "seconds",
    "ran_on",
    "gpus",
    "tests_passed",
    "tests_failed",
    "notes",
    "log",
)
_SIGN_OFF_COLUMNS = ("open", "sign_off")
"""They come last, so that the metrics keep their places."""
_CHANGE_COLUMNS = (
    "baseline",
    "candidate",
    "model",
    "release",
    "variant",
    "metric",
    "verdict",
    "ratio",
    "interval_low",
    "interval_high",
    "before",
    "after",
    "unit",
    "reason",
    "baseline_run",
    "since",
    "open",
    "sign_off",
)
_SERIES_COLUMNS = ("model", "release", "variant", "machine", "gpu", "metric", "unit")
_POINT_COLUMNS = ("run", "started", "value", "change", "ratio")


def render_run(run: Run, comparisons: Sequence[Comparison]) -> str:
    """Write one line a job, and one column a metric."""
    counts = Counter((name, metric.unit) for row in run.rows for name, metric in row.metrics.items())
    commonest = {key for key, _ in counts.most_common(MAX_METRIC_COLUMNS)}
    metrics = [key for key in counts if key in commonest]
    has_more = len(counts) > len(metrics)
    titles = [*_JOB_COLUMNS, *(_metric_title(*key) for key in metrics)]
    if has_more:
        titles.append("other_metrics")
    verdict = sign_off(run, comparisons)
    open_items: dict[JobName, list[str]] = {}
    for item in verdict.open:
        open_items.setdefault(job_name(item.model, item.variant, item.release), []).append(item.text)
    # What is about no one row stands in the first.
    names = [job_name(row.job.model, row.job.variant, row.job.release.name) for row in run.rows]
    general = [text for name in sorted(open_items.keys() - set(names)) for text in open_items[name]]
    lines: list[Sequence[_Value]] = [[*titles, *_SIGN_OFF_COLUMNS]]
    for name, row in zip(names, run.rows, strict=True):
        values = {(key, metric.unit): metric.value for key, metric in row.metrics.items()}
        cells = [*_job_cells(run, row), *(values.pop(key, None) for key in metrics)]
        others = "; ".join(f"{_metric_title(*key)}={value}" for key, value in values.items())
        if has_more:
            cells.append(others)
        own = [*open_items.get(name, []), *(general if len(lines) == 1 else [])]
        lines.append([*cells, "; ".join(own), verdict.state])
    return _written(lines)


def render_comparisons(comparisons: Sequence[Comparison]) -> str:
    state = sign_off(None, comparisons).state
    lines = ([*_change_cells(comparison, change), state] for comparison in comparisons for change in comparison.changes)
    return _written([_CHANGE_COLUMNS, *lines])


def render_history(history: Sequence[Series]) -> str:
    """Write one line a point. There can be a million, so each series and each run is quoted once."""
    parts = [_written([(*_SERIES_COLUMNS, *_POINT_COLUMNS)])]
    quoted_runs: dict[int, list[str]] = {}
    for series in history:
        if id(series.runs) not in quoted_runs:
            quoted_runs[id(series.runs)] = _written((run.run, run.started, "") for run in series.runs).splitlines()
        job = (series.model, series.release, variant_text(series.variant), series.machine, series.gpu)
        start = _written([(*job, series.metric, series.unit, "")]).rstrip("\n")
        # Four pieces make a line: the series, the run, the value, and the change that starts there.
        pieces = [start, "", "", ",,\n"] * len(series.values)
        pieces[1::4] = quoted_runs[id(series.runs)]
        pieces[2::4] = msgspec.json.encode(series.values)[1:-1].decode().split(",")
        for point in series.changes:
            pieces[4 * point.position + 3] = _written([("", Step(series, point).label, point.ratio)])
        parts.append("".join(pieces))
    return "".join(parts)


def _job_cells(run: Run, row: Row) -> list[_Value]:
    job = row.job
    gpus = " ".join(str(gpu.index) for gpu in row.shown.gpus) if row.shown else ""
    passed = sum(test.status in (Status.PASS, Status.XPASS) for test in row.tests) if row.tests else None
    failed = sum(test.status.is_red for test in row.tests) if row.tests else None
    return [
        run.plan.run,
        job.id,
        job.model,
        job.release.name,
        row.variant_text,
        str(row.status),
        row.reason,
        round(row.seconds, 3),
        device_text(row),
        gpus,
        passed,
        failed,
        "; ".join(remarks_of(row)),
        row.log,
    ]


def _change_cells(comparison: Comparison, change: Change) -> list[_Value]:
    sides: tuple[_Value, _Value] = (change.baseline, change.candidate)
    if change.kind != "metric":
        sides = (str(change.baseline_status or ""), str(change.candidate_status or ""))
    return [
        comparison.baseline.name,
        comparison.candidate.name,
        change.model,
        change.release,
        variant_text(change.variant),
        change.metric,
        change.verdict,
        change.ratio,
        *(change.interval or (None, None)),
        *sides,
        change.unit,
        "; ".join(filter(None, (change.cause, change.reason))),
        change.baseline_run,
        change.since.run if change.since else "",
        change.open or "",
    ]


def _metric_title(name: str, unit: str) -> str:
    return (
        f"{name} ({unit or 'metric'})" if unit or name in (*_JOB_COLUMNS, *_SIGN_OFF_COLUMNS, "other_metrics") else name
    )


def _written(lines: Iterable[Sequence[_Value]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_safe_cell(value) for value in line] for line in lines)
    return text.getvalue()


def _safe_cell(value: _Value) -> _Value:
    """Put an apostrophe before text that starts with `=`, `+`, `-` or `@`, which a spreadsheet would run."""
    if not isinstance(value, str):
        return value if value is not None and math.isfinite(value) else None
    text = shortened(one_line(value), _LONGEST_CELL)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
