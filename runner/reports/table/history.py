"""Trends and change points, for a terminal or a CI log."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from runner.analysis.series import Series
from runner.reports.baselines import run_text
from runner.reports.table.changes import difference_lines
from runner.reports.table.columns import Cell, Column, Piece, page, paragraph, table, variant_pieces
from runner.reports.text import one_line
from runner.reports.trends import (
    BLOCKS,
    Event,
    Step,
    events_of,
    history_headline,
    latest_text,
    main_series,
    place_of,
    series_title,
    sparkline,
)
from runner.specs.base import variant_text
from runner.support.units import count_text

_ASCII_MARKS = "_.-~^"


def render_history(history: Sequence[Series]) -> str:
    shown = main_series(history)
    places: dict[str, list[Series]] = {}
    for series in shown:
        places.setdefault(place_of(series), []).append(series)
    headline = history_headline(history)
    last = paragraph(headline.title, tone=headline.tone)
    if hidden := len(history) - len(shown):
        last += paragraph(
            f"Not shown: {count_text(hidden, 'other series', 'other series')} with no change; see --metric",
            tone="quiet",
        )
    trends = (_trend_lines(place, alike) for place, alike in places.items())
    return page([*trends, *map(_event_lines, events_of(history)), last])


def _trend_lines(place: str, history: Sequence[Series]) -> list[str]:
    releases = {series.release for series in history}
    marks = BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII_MARKS
    columns = [
        Column("model", min_width=24),
        Column("release", min_width=10),
        Column("metric", min_width=12),
        Column("runs", right=True),
        Column("latest", min_width=10, right=True),
        Column("trend", min_width=20, rigid=True),
        Column("change", right=True),
    ]
    rows: list[list[Cell]] = []
    for series in history:
        last = Step(series, series.changes[-1]) if series.changes else None
        rows.append(
            [
                [Piece(one_line(series.model)), *variant_pieces(variant_text(series.variant))],
                series.release if len(releases) > 1 else "",
                series.metric,
                str(len(series.values)),
                latest_text(series),
                [Piece(sparkline(series.values, marks))],
                [Piece(last.ratio or last.label, last.tone)] if last else "",
            ]
        )
    release = f", {one_line(history[0].release)[:120]}" if len(releases) == 1 else ""
    return [*paragraph(f"On {place or 'an unknown machine'}{release}", tone="strong"), "", *table(columns, rows)]


def _event_lines(event: Event) -> list[str]:
    lines = paragraph(f"From run {run_text(event.run)} on {event.place or 'an unknown machine'}", tone="strong")
    for step in event.steps:
        words = f"{series_title(step.series)}: {step.series.metric[:120]} {step.ratio} ({step.levels})"
        lines += paragraph(one_line(words), lead=f"  {step.label}", indent=13, lead_tone=step.tone)
    if not event.differences:
        return [*lines, "  No difference in the environment was recorded."]
    return [*lines, "  What changed then:", *difference_lines(event.differences, indent=4)]
