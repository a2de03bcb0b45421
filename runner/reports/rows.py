"""What a row says, in the words that every format shares."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from runner.records import OutputResult, Row, Status, Verdict
from runner.reports.display import Part, display_of, metric_text
from runner.reports.text import number_text, one_line, quantity_text, share_text, shortened
from runner.specs.job import Job

SIGNS = {"good": "✓", "bad": "✗", "doubt": "⚠", "news": "★", "quiet": "○"}
"""A sign for each tone, so that nothing is told by colour alone."""

_TIME_UNITS = ("ns", "us", "µs", "ms", "s")
_NOTHING_LAUNCHED = Verdict(Status.PENDING)


class Remark(NamedTuple):
    """Something that qualifies a row. Its kind, and never its wording, decides how a report marks it."""

    kind: Literal["status", "note", "doubt", "warning"]
    """The reason for the status, a fact, a fact that a reader must not miss, or a reason to doubt the timing."""
    text: str

    @property
    def is_doubt(self) -> bool:
        return self.kind in ("doubt", "warning")


def verdict_of(row: Row) -> Verdict:
    return row.shown.verdict if row.shown else _NOTHING_LAUNCHED


def title_of(job: Job) -> str:
    return shortened(one_line(job.title), 300)


def needs_attention(status: Status) -> bool:
    return status.is_red or status is Status.INCONCLUSIVE


def tone_of(status: Status) -> str:
    """Return `good`, `bad`, `doubt`, `news` or `quiet`, by which each format chooses a colour."""
    if status.is_red:
        return "bad"
    return {Status.PASS: "good", Status.INCONCLUSIVE: "doubt", Status.XPASS: "news"}.get(status, "quiet")


def accuracy_text(row: Row) -> str:
    """Show the job's best evidence of correctness: a task score, its outputs' agreement, or its tests."""
    display = display_of(row.job)
    if name := display.score_name(row):
        score = row.metrics[name]
        return f"{name} {quantity_text(score.value, score.unit)}"
    if agreement := display.agreement_text(row):
        return agreement
    counted = [test for test in row.tests if test.status is not Status.SKIPPED]
    if not counted or display.tests_heading:
        return ""
    passed = sum(test.status in (Status.PASS, Status.XPASS) for test in counted)
    return f"{passed}/{len(counted)} passed"


def main_metric(row: Row) -> str | None:
    """Return the name of the metric that stands for the job's speed."""
    return display_of(row.job).main_metric(row)


def speed_title(rows: Sequence[Row]) -> str:
    """Return the title of the speed column. Scripts may report a throughput there, or anything else."""
    units = (row.metrics[name].unit for row in rows if (name := main_metric(row)))
    return "latency" if all(unit in _TIME_UNITS for unit in units) else "latency/perf"


def speed_text(row: Row) -> str:
    name = main_metric(row)
    return "" if name is None else metric_text(name, row.metrics[name])


def device_text(row: Row) -> str:
    """Say what did the work, such as `CPU`, `gpu0,1` or `MIGraphX gpu0`."""
    return display_of(row.job).device_text(row)


def device_kind(row: Row) -> str:
    """Return `device_text` without the index of a single GPU."""
    return re.sub(r"gpu\d+$", "gpu", device_text(row))


def unusual_device(row: Row, usual: str) -> str:
    return "" if device_kind(row) == usual else device_text(row)


def parts_of(row: Row) -> list[Part]:
    return display_of(row.job).parts(row)


def outputs_of(row: Row) -> list[OutputResult]:
    """Return the row's outputs, with those that passed last."""
    return sorted(verdict_of(row).outputs, key=lambda output: output.status is Status.PASS)


def output_figures(output: OutputResult) -> dict[str, str]:
    """Return the measures that apply to an output, by their labels."""
    figures = {}
    if output.max_diff is not None:
        place = f" at {output.max_diff_at}" if output.max_diff_at and output.max_diff else ""
        figures["max difference"] = number_text(output.max_diff) + place
    if output.max_diff != 0 or output.status is not Status.PASS:
        measures = (
            ("mismatches", output.mismatch_share, share_text),
            ("RMS error", output.rms_error, number_text),
            ("cosine", output.cosine, "{:.6f}".format),
            ("top-1 agreement", output.top1_agreement, share_text),
        )
        figures |= {label: text_of(value) for label, value, text_of in measures if value is not None}
    if output.tolerance:
        figures["tolerance"] = output.tolerance
    if output.passing_tolerance is not None and output.status is Status.FAIL:
        figures["would pass at"] = f"tolerance {output.passing_tolerance:g}"
    return {label: shortened(one_line(figure), 300) for label, figure in figures.items()}


def row_remarks(row: Row) -> list[Remark]:
    """Return all that qualifies a row. The reason of a problem or an `xpass` is left out: it has its own place."""
    remarks = []
    if row.reason and not needs_attention(row.status) and row.status is not Status.XPASS:
        remarks.append(Remark("status", f"{row.status}: {row.reason}"))
    for note in (*display_of(row.job).notes(row), *row.notes):
        remarks.append(Remark("doubt" if note in row.doubts else "note", note))
    for warning in row.warnings:
        remarks.append(Remark("warning", f"warning: {warning}"))
    distinct: dict[str, Remark] = {}
    for kind, text in remarks:
        line = shortened(one_line(text), 1000)
        distinct.setdefault(line, Remark(kind, line))
    return list(distinct.values())


def remarks_of(row: Row) -> list[str]:
    """Return the texts of `row_remarks`, for the formats that mark none of them."""
    return [remark.text for remark in row_remarks(row)]
