"""What a run says as a whole: its counts, its shared remarks, and what to do next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.changes import Change, Comparison
from runner.records import WORST_FIRST, Row, Run, Status
from runner.reports.baselines import labels_text
from runner.reports.changes import accepted_differences, change_lines, gate_text
from runner.reports.rows import Remark, device_kind, row_remarks
from runner.reports.settling import accept_command
from runner.reports.sign_off import SignOff, accepted_failures, sign_off
from runner.reports.text import one_line, path_text, shortened
from runner.specs.baseline import ACCEPTED
from runner.specs.request import DEFAULT_RESULTS
from runner.support.units import count_text

_NOTICEABLE_FACTOR = 1.25


@dataclass(frozen=True)
class Headline:
    """The answer that a report's reader came for."""

    tone: str
    title: str
    details: tuple[str, ...] = ()
    sign_off: SignOff | None = None
    """A history has none."""


@dataclass(frozen=True)
class Footnotes:
    """Each remark once: those that hold for every job, and the rest by number."""

    common: list[str]
    numbers: dict[str, int]
    _by_job: dict[str, list[int]]
    doubts: frozenset[str] = frozenset()
    """The remarks that a reader must not miss."""

    @classmethod
    def from_rows(cls, rows: Sequence[Row]) -> Footnotes:
        remarks = _with_like_warnings_merged({row.job.id: row_remarks(row) for row in rows})
        counts = Counter(remark.text for own in remarks.values() for remark in own)
        common = [text for text, count in counts.items() if count == len(rows)]
        numbered = [text for text, count in counts.items() if count < len(rows)]
        numbers = {text: number for number, text in enumerate(numbered, start=1)}
        by_job = {}
        for job, own in remarks.items():
            by_job[job] = sorted(numbers[remark.text] for remark in own if remark.text in numbers)
        doubts = frozenset(remark.text for own in remarks.values() for remark in own if remark.is_doubt)
        return cls(common, numbers, by_job, doubts)

    def mark(self, row: Row) -> str:
        numbers = self._by_job[row.job.id]
        return f"[{','.join(map(str, numbers))}]" if numbers else ""


def run_title(run: Run) -> str:
    releases = run.release_names
    where = f" on {releases[0]}" if len(releases) == 1 else ""
    labels = f", {labels_text(run.plan.labels)}" if run.plan.labels else ""
    remarks = [remark for remark in (rerun_text(run), "still running" if run.live else "") if remark]
    title = shortened(one_line(f"Run {run.plan.run}{where}{labels}"), 300)
    return f"{title} ({'; '.join(remarks)})" if remarks else title


def rerun_text(run: Run) -> str:
    if run.reruns:
        jobs = count_text(sum(bool(row.rerun) for row in run.rows), "job")
        return f"merged with {count_text(len(run.reruns), 'rerun')} of {jobs}"
    return shortened(one_line(f"a rerun of some jobs of {Path(run.plan.parent).name}"), 200) if run.plan.parent else ""


def run_headline(run: Run, comparisons: Sequence[Comparison]) -> Headline:
    verdict = sign_off(run, comparisons)
    accepted = accepted_failures(comparisons)
    title = _outcome(run, len(accepted))
    gates = [gate_text(comparison) for comparison in sorted(comparisons, key=lambda each: not each.fails_gate)]
    if any(comparison.fails_gate for comparison in comparisons):
        title = gates.pop(0)
    elif verdict.state == "undecided" and all(row.status.is_green or row.job.id in accepted for row in run.rows):
        title = _open_title(verdict) if comparisons else title
    details = [counts_text(run.rows), *gates, *reservations(comparisons)]
    if rerun := rerun_text(run):
        details.append(rerun)
    if fixed := sum(row.status is Status.XPASS for row in run.rows):
        details.append(count_text(fixed, "known failure now passes", "known failures now pass"))
    if run.live and verdict.state == "not-clear":
        title = f"Still running. {title}"
    return Headline(verdict.tone, title, tuple(details), verdict)


def comparisons_headline(comparisons: Sequence[Comparison]) -> Headline:
    ordered = sorted(comparisons, key=lambda comparison: not comparison.fails_gate)
    verdict = sign_off(None, comparisons)
    lines = [gate_text(comparison) for comparison in ordered] or ["Nothing to compare"]
    title = _open_title(verdict) if verdict.state == "undecided" else lines.pop(0)
    return Headline(verdict.tone, title, (*lines, *reservations(comparisons)), verdict)


def _open_title(verdict: SignOff) -> str:
    return f"{count_text(len(verdict.open), 'question is', 'questions are')} still open"


def usual_device(rows: Sequence[Row]) -> str:
    """Say what did the work of most of these jobs."""
    kinds = Counter(kind for row in rows if (kind := device_kind(row)))
    return kinds.most_common(1)[0][0] if kinds else ""


def rows_by_model(run: Run) -> list[dict[str, Row]]:
    """Return, for each model and variant, its row on each release."""
    lines: dict[tuple[str, str], dict[str, Row]] = {}
    for row in run.rows:
        lines.setdefault((row.job.model, row.variant_text), {})[row.job.release.name] = row
    return list(lines.values())


def status_counts(rows: Sequence[Row]) -> dict[Status, int]:
    counts = Counter(row.status for row in rows)
    return {status: counts[status] for status in WORST_FIRST if counts[status]}


def counts_text(rows: Sequence[Row]) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in status_counts(rows).items())
    return f"{count_text(len(rows), 'job')}: {counts}" if rows else "no jobs"


def next_steps(run: Run, comparisons: Sequence[Comparison]) -> list[tuple[str, str]]:
    """Return what a reader may want to do next, each with its command."""
    folder = Path(path_text(run.folder))
    is_found_by_id = folder.parent == Path(DEFAULT_RESULTS) and folder.name == run.plan.run
    name = shlex.quote(folder.name if is_found_by_id else str(folder))
    steps = []
    if not run.live and any(row.status is Status.CANCELLED for row in run.rows):
        steps.append(("To finish the run", f"dlm run --resume {name}"))
    if run.plan.parent:
        steps.append(("For the verdict on the whole run", f"dlm report {name} --merged"))
    accepted = accepted_failures(comparisons)
    regressed = {change.candidate_job for each in comparisons for change in each.changes if change.fails_gate}
    wrong = [row for row in run.rows if row.job.id in regressed or (row.status.is_red and row.job.id not in accepted)]
    if any(not row.job.needs_cluster for row in wrong):
        steps.append(("To find the cause", f"dlm explain --run {name}" + (" --merged" if run.reruns else "")))
    if wrong and any(each.choice == ACCEPTED and each.fails_gate for each in comparisons):
        command = accept_command(run.folder, "--tags", "MODEL", "--reason", "WHY", merged=bool(run.reruns))
        steps.append(("To accept a change that is meant", command))
    return steps


def _with_like_warnings_merged(remarks: Mapping[str, list[Remark]]) -> dict[str, list[Remark]]:
    """Merge the warnings that differ only in the figures after their last colon, and drop those figures."""
    topics = {}
    for warning in {remark for own in remarks.values() for remark in own if remark.kind == "warning"}:
        topic = warning.text.rpartition(": ")[0]
        # A single word before the colon, such as `batch=4`, names a place and says nothing by itself.
        if " " in topic.rpartition(": ")[2]:
            topics[warning] = Remark("warning", topic)
    counts = Counter(topics.values())
    merged = {warning: topic for warning, topic in topics.items() if counts[topic] > 1}
    return {job: list(dict.fromkeys(merged.get(remark, remark) for remark in own)) for job, own in remarks.items()}


def _outcome(run: Run, accepted: int) -> str:
    counts, total = Counter(row.status for row in run.rows), len(run.rows)
    of_all = f"of {count_text(total, 'job')}"
    if red := sum(count for status, count in counts.items() if status.is_red) - accepted:
        return f"{red:,} {of_all} went wrong"
    if unfinished := sum(count for status, count in counts.items() if status.is_unfinished):
        state = "Still running" if run.live else "The run ended early"
        return f"{state}: {total - unfinished:,} {of_all} done"
    if counts[Status.INCONCLUSIVE]:
        return f"{counts[Status.INCONCLUSIVE]:,} {of_all} could not be judged"
    if counts[Status.SKIPPED] == total:
        return "No job ran"
    if counts[Status.PASS] == total:
        return f"All {total:,} jobs passed" if total > 1 else "The job passed"
    return "Nothing went wrong that was not accepted" if accepted else "No job went wrong"


def reservations(comparisons: Sequence[Comparison]) -> list[str]:
    """Say what leaves a verdict clear, and a reader should still know."""
    added = inconclusive = 0
    untimed = set()
    for comparison in comparisons:
        for change in (line.change for line in change_lines(comparison) if not line.change.open):
            added += change.kind == "status" and change.verdict == "added" and not comparison.paired
            inconclusive += change.verdict == "inconclusive" and not change.accepted
            if change.kind == "status" and change.candidate_status is Status.XFAIL and comparison.choice != ACCEPTED:
                untimed.add(change.candidate_job)
    remarks = []
    if accepted := len(accepted_failures(comparisons)):
        remarks.append(count_text(accepted, "accepted failure"))
    if differences := sum(map(accepted_differences, comparisons)):
        remarks.append(f"{count_text(differences, 'accepted difference')} between releases")
    if untimed:
        remarks.append(f"{count_text(len(untimed), 'known failure')} with no timings compared")
    if added:
        remarks.append(f"{count_text(added, 'job')} with no earlier result to compare with")
    if inconclusive:
        remarks.append(f"{count_text(inconclusive, 'metric')} in which only a large regression is ruled out")
    if worse := sum(_is_worse_on_the_side(change) for each in comparisons for change in each.changes):
        remarks.append(f"{count_text(worse, 'other metric')} seen a quarter worse or more, which may be noise")
    return remarks


def _is_worse_on_the_side(change: Change) -> bool:
    if change.verdict != "inconclusive" or change.headline or change.open or not (change.better and change.ratio):
        return False
    return (change.ratio if change.better == "lower" else 1 / change.ratio) >= _NOTICEABLE_FACTOR
