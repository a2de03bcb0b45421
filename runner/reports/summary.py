"""What a run says as a whole: its counts, its shared remarks, and what to do next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.changes import ChangeVerdict, Comparison
from runner.records import WORST_FIRST, Row, Run, Status
from runner.reports.changes import gate_text, verdict_counts
from runner.reports.rows import Remark, device_kind, row_remarks
from runner.reports.text import one_line, path_text, shortened
from runner.specs.request import DEFAULT_RESULTS
from runner.support.units import count_text


@dataclass(frozen=True)
class Headline:
    """The answer that a report's reader came for."""

    tone: str
    title: str
    details: tuple[str, ...] = ()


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


def release_names(run: Run) -> list[str]:
    return list(dict.fromkeys(row.job.release.name for row in run.rows))


def run_title(run: Run) -> str:
    releases = release_names(run)
    where = f" on {releases[0]}" if len(releases) == 1 else ""
    labels = f", {labels_text(run.plan.labels)}" if run.plan.labels else ""
    return shortened(one_line(f"Run {run.plan.run}{where}{labels}"), 300) + (" (still running)" if run.live else "")


def labels_text(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def run_headline(run: Run, comparisons: Sequence[Comparison]) -> Headline:
    tone, title = _outcome(run)
    gates = [gate_text(comparison) for comparison in sorted(comparisons, key=lambda each: not each.fails_gate)]
    if any(comparison.fails_gate for comparison in comparisons):
        tone, title = "bad", gates.pop(0)
    details = [counts_text(run.rows), *gates, *_reservations(comparisons)]
    if fixed := sum(row.status is Status.XPASS for row in run.rows):
        details.append(count_text(fixed, "known failure now passes", "known failures now pass"))
    if run.live and tone == "bad":
        title = f"Still running. {title}"
    return Headline(tone, title, tuple(details))


def comparisons_headline(comparisons: Sequence[Comparison]) -> Headline:
    ordered = sorted(comparisons, key=lambda comparison: not comparison.fails_gate)
    title, *others = [gate_text(comparison) for comparison in ordered] or ["Nothing to compare"]
    reservations = _reservations(comparisons)
    if any(comparison.fails_gate for comparison in comparisons):
        tone = "bad"
    elif reservations:
        tone = "doubt"
    else:
        tone = "good"
    return Headline(tone, title, (*others, *reservations))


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
    has_regression = any(change.verdict == "regressed" for each in comparisons for change in each.changes)
    if has_regression or any(row.status.is_red for row in run.rows):
        steps.append(("To find the cause", f"dlm explain --run {name}"))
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


def _outcome(run: Run) -> tuple[str, str]:
    counts, total = Counter(row.status for row in run.rows), len(run.rows)
    of_all = f"of {count_text(total, 'job')}"
    if red := sum(count for status, count in counts.items() if status.is_red):
        return "bad", f"{red:,} {of_all} went wrong"
    if unfinished := sum(count for status, count in counts.items() if status.is_unfinished):
        state = "Still running" if run.live else "The run ended early"
        return "doubt", f"{state}: {total - unfinished:,} {of_all} done"
    if counts[Status.INCONCLUSIVE]:
        return "doubt", f"{counts[Status.INCONCLUSIVE]:,} {of_all} could not be judged"
    if counts[Status.SKIPPED] == total:
        return "quiet", "No job ran"
    if counts[Status.PASS] == total:
        return "good", f"All {total:,} jobs passed" if total > 1 else "The job passed"
    return "good", "No job went wrong"


def _reservations(comparisons: Sequence[Comparison]) -> list[str]:
    """Say what a gate lets through, and a reader should still know."""
    counts: Counter[ChangeVerdict] = sum(map(verdict_counts, comparisons), Counter())
    phrases: dict[ChangeVerdict, tuple[str, str]] = {
        "missing": ("result went missing", "results went missing"),
        "inconclusive": ("comparison is inconclusive", "comparisons are inconclusive"),
    }
    return [count_text(counts[verdict], *phrase) for verdict, phrase in phrases.items() if counts[verdict]]
