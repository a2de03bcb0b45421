"""The exit status of a run, from its rows and its comparisons."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner.errors import ExitStatus
from runner.records import Run
from runner.results.rows import exit_status

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison


def gate_status(run: Run, comparisons: Sequence[Comparison]) -> ExitStatus:
    """`comparisons` are those of `comparisons_of`, where the one with a baseline run comes last."""
    if any(comparison.fails_gate for comparison in comparisons):
        return ExitStatus.FAILED
    status = exit_status(run.rows)
    compared_nothing = run.plan.baseline and not (comparisons and comparisons[-1].jobs_in_common)
    return ExitStatus.INCONCLUSIVE if status is ExitStatus.OK and compared_nothing else status
