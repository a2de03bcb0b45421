"""The nightly dashboard."""

from __future__ import annotations

from collections.abc import Sequence

from runner.analysis.series import Series
from runner.reports.baselines import run_text
from runner.reports.html.charts import trend_of
from runner.reports.html.pages import render_page
from runner.reports.trends import Step, distinct_runs, events_of, history_headline, main_series

MAX_CHARTS = 1000
"""Past this, only the main metrics and those that changed are drawn, all of them."""


def render_history(history: Sequence[Series]) -> str:
    runs = distinct_runs(history)
    positions = {run.run: position for position, run in enumerate(runs)}
    axes = {id(series.runs): series.runs for series in history}
    main = main_series(history)
    drawn = history if len(history) <= MAX_CHARTS else main
    return render_page(
        "history.html",
        headline=history_headline(history),
        events=events_of(history),
        runs=runs,
        history=sorted(drawn, key=_news_first),
        left_out=len(history) - len(drawn),
        main={id(series) for series in main},
        numbers={id(series): number for number, series in enumerate(history)},
        axis_numbers={key: number for number, key in enumerate(axes)},
        # What the script needs to name the run under the pointer.
        timeline={
            "runs": [run_text(run) for run in runs],
            "axes": [[positions[run.run] for run in axis] for axis in axes.values()],
        },
        identity=id,
        trend_of=trend_of,
        step_of=Step,
    )


def _news_first(series: Series) -> tuple[bool, bool]:
    return not series.changes, not (series.changes and series.changes[-1].regressed)
