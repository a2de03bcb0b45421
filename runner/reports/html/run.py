"""The pages of a run and of a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from runner.analysis.changes import Comparison
from runner.records import WORST_FIRST, Finding, Row, Run, Status
from runner.reports.changes import ChangeLine, change_lines, is_within_run, lines_beside_jobs
from runner.reports.display import display_of
from runner.reports.failures import causes_of, failed_test_groups, log_excerpt
from runner.reports.html.charts import Histogram, RatioScale, histograms
from runner.reports.html.facts import about_run, where_it_ran
from runner.reports.html.pages import render_page
from runner.reports.repeat import repeat_commands
from runner.reports.rows import Remark, main_metric, needs_attention, row_remarks
from runner.reports.summary import (
    Footnotes,
    comparisons_headline,
    next_steps,
    rows_by_model,
    run_headline,
    usual_device,
)

_LONGEST_FLAG = 16


@dataclass(frozen=True)
class _Cell:
    """One job in the grid."""

    row: Row
    remarks: list[Remark]
    change: ChangeLine | None
    histogram: Histogram | None

    @property
    def rank(self) -> float:
        """Its place in the grid's order. The lower, the sooner a reader should see it."""
        rank = WORST_FIRST.index(self.row.status)
        if self.change and self.change.tone == "bad":
            if self.row.status.is_red:
                return -1
            return min(rank, WORST_FIRST.index(Status.INCONCLUSIVE) - 0.5)
        if self.change and self.change.tone == "doubt":
            return min(rank, WORST_FIRST.index(Status.INCONCLUSIVE) + 0.5)
        is_quiet = self.row.status.is_green and self.row.status is not Status.XPASS
        return WORST_FIRST.index(Status.PASS) if is_quiet else rank

    @property
    def kinds(self) -> list[str]:
        """The choices of the filter that show it."""
        status, change = self.row.status, self.change
        conditions = {
            str(status): True,
            "attention": needs_attention(status)
            or status is Status.XPASS
            or (change and change.tone in ("bad", "doubt")),
            "changed": change and change.is_news and change.change.verdict != "still-failing",
        }
        return [kind for kind, holds in conditions.items() if holds]

    @property
    def is_doubted(self) -> bool:
        return self.row.flaky or any(remark.is_doubt for remark in self.remarks)

    @property
    def flag(self) -> str:
        """The word that stands for its remarks. A doubt is shown by its own label, where it starts with one."""
        if self.row.rerun:
            return "rerun"
        if self.row.flaky:
            return "flaky"
        if any(remark.kind == "warning" for remark in self.remarks):
            return "warning"
        doubts = [remark.text for remark in self.remarks if remark.kind == "doubt"]
        if not doubts:
            return "note"
        label = doubts[0].partition(": ")[0]
        return label if len(label) <= _LONGEST_FLAG else "doubt"

    @property
    def speed(self) -> float | None:
        name = main_metric(self.row)
        return None if name is None else self.row.metrics[name].value


@dataclass(frozen=True)
class _Line:
    """One model and variant in the grid."""

    first: Row
    cells: dict[str, _Cell]

    @property
    def kinds(self) -> str:
        return " ".join(dict.fromkeys(kind for cell in self.cells.values() for kind in cell.kinds))


@dataclass(frozen=True)
class _ReleaseColumn:
    name: str
    rows: list[Row]
    device: str
    has_changes: bool

    @property
    def has_samples(self) -> bool:
        return any(launch.verdict.samples_ms for row in self.rows for launch in row.launches)


@dataclass(frozen=True)
class _ComparisonSection:
    comparison: Comparison
    lines: list[ChangeLine]
    scale: RatioScale


def render_run(run: Run, comparisons: Sequence[Comparison]) -> str:
    footnotes = Footnotes.from_rows(run.rows)
    changes = lines_beside_jobs(sorted(comparisons, key=lambda comparison: not is_within_run(comparison)))
    lines = [_line(list(by_release.values()), changes, footnotes) for by_release in rows_by_model(run)]
    return render_page(
        "run.html",
        run=run,
        headline=run_headline(run, comparisons),
        sections=_sections(comparisons),
        releases=[_release_column(run, name, changes) for name in run.release_names],
        lines=sorted(lines, key=lambda line: min(cell.rank for cell in line.cells.values())),
        common_remarks=footnotes.common,
        causes=causes_of(run.rows, ignore_numbers=True),
        xpasses=[row for row in run.rows if row.status is Status.XPASS],
        findings=_findings_by_job(run),
        repeats=repeat_commands(run),
        steps=next_steps(run, comparisons),
        about=about_run(run),
        where_it_ran=where_it_ran,
        display_of=display_of,
        failed_test_groups=failed_test_groups,
        log_excerpt=log_excerpt,
    )


def render_comparisons(comparisons: Sequence[Comparison]) -> str:
    sections = _sections(comparisons)
    return render_page("comparison.html", headline=comparisons_headline(comparisons), sections=sections)


def _line(rows: Sequence[Row], changes: dict[str, ChangeLine], footnotes: Footnotes) -> _Line:
    drawn = histograms(rows)
    cells = {}
    for row in rows:
        remarks = [remark for remark in row_remarks(row) if remark.text not in footnotes.common]
        cells[row.job.release.name] = _Cell(row, remarks, changes.get(row.job.id), drawn.get(row.job.id))
    return _Line(rows[0], cells)


def _release_column(run: Run, name: str, changes: dict[str, ChangeLine]) -> _ReleaseColumn:
    rows = [row for row in run.rows if row.job.release.name == name]
    return _ReleaseColumn(name, rows, usual_device(rows), any(row.job.id in changes for row in rows))


def _sections(comparisons: Sequence[Comparison]) -> list[_ComparisonSection]:
    sections = []
    for comparison in sorted(comparisons, key=lambda comparison: not comparison.fails_gate):
        lines = change_lines(comparison)
        sections.append(_ComparisonSection(comparison, lines, RatioScale.from_changes([line.change for line in lines])))
    return sections


def _findings_by_job(run: Run) -> dict[str, list[Finding]]:
    found: dict[str, list[Finding]] = {}
    for finding in run.findings:
        found.setdefault(finding.job or finding.model, []).append(finding)
    return found
