"""The one verdict of a report: clear, undecided or not clear. With it, what is still open and what would settle it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from runner.analysis.changes import Comparison, OpenKind
from runner.records import Row, Run, Status
from runner.reports.changes import ChangeLine, change_lines, comparison_title
from runner.reports.rows import title_of
from runner.reports.settling import SettlingCommands
from runner.reports.text import first_lines, one_line, some_names
from runner.specs.base import Frozen, Variant
from runner.specs.baseline import ACCEPTED
from runner.support.units import count_text

State = Literal["clear", "undecided", "not-clear"]

TONES: dict[State, str] = {"clear": "good", "undecided": "doubt", "not-clear": "bad"}


class OpenItem(Frozen, frozen=True):
    """Something that was asked and not decided."""

    kind: OpenKind | Literal["unfinished", "inconclusive"]
    text: str
    command: str = ""
    """What would settle it. Empty where no command would."""
    model: str = ""
    """Empty, as the fields below are, for an item about many jobs."""
    variant: Variant = {}
    release: str = ""
    metric: str = ""
    ratio: float | None = None
    owner: str = ""


class SignOff(Frozen, frozen=True):
    state: State
    open: tuple[OpenItem, ...]
    """The largest first."""
    steps: tuple[tuple[str, str], ...]
    """Each command that would settle some of them, after its purpose."""

    @property
    def word(self) -> str:
        return self.state.replace("-", " ")

    @property
    def tone(self) -> str:
        return TONES[self.state]


def sign_off(run: Run | None, comparisons: Sequence[Comparison]) -> SignOff:
    """Give the verdict on a run with its comparisons, or on comparisons alone."""
    lines = _open_lines(comparisons, has_rows=run is not None)
    commands = SettlingCommands(run, comparisons)
    items = [_line_item(line, commands.settling(line, comparison)) for line, comparison in lines if line.is_notable]
    has_results = run is None or any(not (row.status.is_unfinished or row.status is Status.ERROR) for row in run.rows)
    for comparison in comparisons:
        items += _comparison_items(comparison, commands, has_results=has_results)
    if run:
        named = {line.change.candidate_job for line, _ in lines if line.change.kind == "status"}
        items += _row_items(run, named, commands)
    if slight := [(line, comparison) for line, comparison in lines if not line.is_notable]:
        models = some_names(list(dict.fromkeys(line.change.model for line, _ in slight)))
        metrics = count_text(len(slight), "metric")
        text = f"too few launches to rule out a change in {metrics}, of {models}; no large change was seen there"
        items.append(OpenItem("change", text, commands.settling(*slight[0])))

    accepted = accepted_failures(comparisons)
    went_wrong = run is not None and any(row.status.is_red and row.job.id not in accepted for row in run.rows)
    state: State = "undecided" if items else "clear"
    if went_wrong or any(comparison.fails_gate for comparison in comparisons):
        state = "not-clear"
    return SignOff(state, tuple(items), commands.steps(lines))


def accepted_failures(comparisons: Sequence[Comparison]) -> set[str | None]:
    """Return the ids of the red jobs whose failure is the one that was accepted."""
    changes = (change for comparison in comparisons for change in comparison.changes)
    return {
        change.candidate_job
        for change in changes
        if change.accepted and change.kind == "status" and change.verdict == "still-failing"
    }


def _open_lines(comparisons: Sequence[Comparison], *, has_rows: bool) -> list[tuple[ChangeLine, Comparison]]:
    """Return what the comparisons leave open, the largest first. What several of them find stands once."""
    found = [(line, each) for each in comparisons for line in change_lines(each) if line.change.open]
    if has_rows:  # the unfinished rows have one item together
        found = [(line, each) for line, each in found if not _is_unfinished(line.change.candidate_status)]
    distinct: dict[object, tuple[ChangeLine, Comparison]] = {}
    for line, comparison in sorted(found, key=lambda entry: entry[0].open_rank):
        change = line.change
        subject = "" if change.open == "uncompared" else change.metric
        distinct.setdefault((change.candidate_job or change.baseline_job, change.open, subject), (line, comparison))
    return list(distinct.values())


def _is_unfinished(status: Status | None) -> bool:
    return status is not None and status.is_unfinished


def _line_item(line: ChangeLine, command: str) -> OpenItem:
    change = line.change
    assert change.open
    text = f"{line.job_title}: {_finding(line)}"
    return OpenItem(
        change.open,
        text,
        command,
        change.model,
        change.variant,
        change.release,
        change.metric,
        change.ratio,
        change.owner,
    )


def _finding(line: ChangeLine) -> str:
    change = line.change
    against = f" against {line.against}" if line.against else ""
    values = f"{line.before} to {line.after}" + (f" ({line.ratio})" if line.ratio else "")
    if change.open == "change":
        launches = count_text(min(change.launches), "launch", "launches")
        return f"{line.subject} went from {values}{against}; " + (
            line.reason if change.interval else f"seen in {launches}"
        )
    if change.open == "moved":
        remedy = "say which way is better, with `better` under its `metrics`"
        return f"{line.subject} moved from {values}{against}, and has no direction; {remedy}"
    if change.open == "uncompared":
        return (
            f"{line.subject} has no value in the baseline"
            if change.verdict == "added" and change.kind == "metric"
            else line.reason
        )
    if change.kind == "metric":
        return f"the metric {line.subject} went missing{against}"
    if line.tests:
        return f"{line.subject} went missing{against}: {line.reason}"
    subject = "the job" if change.kind == "status" else f"the test {line.subject}"
    now = f"is now {change.candidate_status}" if change.candidate_status else "is no longer there"
    return f"{subject} went missing{against}: it {now}" + (f" ({line.reason})" if line.reason else "")


def _comparison_items(comparison: Comparison, commands: SettlingCommands, *, has_results: bool) -> Iterator[OpenItem]:
    if not (comparison.jobs_in_common or comparison.baseline_lost):
        command = ""
        if comparison.choice == ACCEPTED and has_results:
            command = commands.accept(comparison.candidate, purpose="To make these results the accepted ones")
        cause = "the two sides have no job in common"
        if comparison.choice:
            cause = f"`{one_line(comparison.choice)}` has no result of these jobs"
        yield OpenItem("uncompared", f"nothing was compared: {cause}", command)
    if comparison.wrapped:
        jobs = some_names(comparison.wrapped)
        yield OpenItem(
            "uncompared", f"timings under a wrapper are not compared: {jobs} ({comparison_title(comparison)})"
        )


def _row_items(run: Run, named: set[str | None], commands: SettlingCommands) -> Iterator[OpenItem]:
    for row in run.rows:
        if row.status is Status.INCONCLUSIVE and row.job.id not in named:
            yield _inconclusive_item(row, commands.rerun(None, needs_fix=True))
    if unfinished := [title_of(row.job) for row in run.rows if row.status.is_unfinished]:
        text = f"{count_text(len(unfinished), 'job is', 'jobs are')} unfinished: {some_names(unfinished)}"
        yield OpenItem("unfinished", text, commands.resume(run))
    if all(row.status is Status.SKIPPED for row in run.rows):
        yield OpenItem("uncompared", "no job ran: all were skipped")


def _inconclusive_item(row: Row, command: str) -> OpenItem:
    job = row.job
    text = f"{title_of(job)}: it could not be judged ({one_line(first_lines(row.reason, 1, 200))})"
    return OpenItem("inconclusive", text, command, job.model, job.variant, job.release.name, "status", owner=job.owner)
