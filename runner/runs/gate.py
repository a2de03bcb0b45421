"""The exit status of a run, from its rows and its comparisons."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runner.errors import ExitStatus
from runner.records import Run
from runner.reports.sign_off import accepted_failures, sign_off
from runner.results.rows import exit_status

if TYPE_CHECKING:
    from runner.analysis.changes import Comparison


def gate_status(
    run: Run, comparisons: Sequence[Comparison], *, detached: bool = False, strict: bool = False
) -> ExitStatus:
    """The exit status of a run. `comparisons` are those of `comparisons_of`, which puts the baseline's last.

    `detached` says that the run was just handed to a cluster, so that unfinished rows are expected.
    """
    if any(comparison.fails_gate for comparison in comparisons):
        return ExitStatus.FAILED
    accepted = accepted_failures(comparisons)
    status = exit_status(row for row in run.rows if row.job.id not in accepted)
    if detached and status is ExitStatus.INCONCLUSIVE and not strict:
        return ExitStatus.OK
    if status is not ExitStatus.OK:
        return status
    compared_something = bool(comparisons and comparisons[-1].jobs_in_common)
    if run.plan.has_baseline and not compared_something:
        return ExitStatus.INCONCLUSIVE
    if strict and sign_off(run, comparisons).state == "undecided":
        return ExitStatus.INCONCLUSIVE
    return ExitStatus.OK


def comparison_status(comparisons: Sequence[Comparison], *, strict: bool = False) -> ExitStatus:
    """The exit status of `dlm compare`."""
    if any(comparison.fails_gate for comparison in comparisons):
        return ExitStatus.FAILED
    if not all(comparison.jobs_in_common for comparison in comparisons):
        return ExitStatus.INCONCLUSIVE
    if strict and sign_off(None, comparisons).state == "undecided":
        return ExitStatus.INCONCLUSIVE
    return ExitStatus.OK
