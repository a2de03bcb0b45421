"""perf.csv as a format of reports. Unlike the others, a file of it is added to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner.kinds.mad.perf_csv.writing import render
from runner.records import Run

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison


def render_run(run: Run, comparisons: Sequence[Comparison]) -> str:
    """madengine's columns have no place for the comparisons."""
    return render(run)
