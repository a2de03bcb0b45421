"""Several releases side by side, the first as the baseline."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from runner.analysis.changes import Comparison
from runner.records import Row, Run, Status
from runner.reports.changes import ChangeLine, is_within_run, lines_beside_jobs
from runner.reports.rows import accuracy_text, main_metric, parts_of, speed_text, tone_of, unusual_device
from runner.reports.summary import Footnotes, rows_by_model, usual_device
from runner.reports.table.columns import Cell, Column, Piece, table, variant_pieces
from runner.reports.text import one_line

_MAX_BESIDE_BASELINE = 2
_MAX_STATUS_PADDING = 7
_MAX_SPEED_PADDING = 10


@dataclass(frozen=True)
class _Padding:
    """The widths that line up the statuses and latencies of one release. A rare long one sticks out."""

    status: int
    speed: int

    @classmethod
    def from_rows(cls, rows: Sequence[Row]) -> _Padding:
        statuses = [len(row.status) for row in rows if len(row.status) <= _MAX_STATUS_PADDING]
        speeds = [width for row in rows if (width := len(speed_text(row))) <= _MAX_SPEED_PADDING]
        return cls(max(statuses, default=0), max(speeds, default=0))

    def pieces(self, status: Status | None, speed: str, accuracy: str) -> list[Piece]:
        return [
            Piece(str(status or "").ljust(self.status), tone_of(status) if status else ""),
            Piece(speed.rjust(self.speed) if speed or accuracy else ""),
            Piece(accuracy),
        ]


def side_by_side(run: Run, comparisons: Sequence[Comparison], footnotes: Footnotes) -> Iterator[list[str]]:
    """Yield the tables of a run. Releases that do not fit go into further ones, each with the baseline again."""
    baseline, *others = run.release_names
    changes = lines_beside_jobs([each for each in comparisons if is_within_run(each)])
    models = rows_by_model(run)
    for start in range(0, len(others), _MAX_BESIDE_BASELINE):
        releases = [baseline, *others[start : start + _MAX_BESIDE_BASELINE]]
        yield _panel(releases, run.first_release, models, changes, footnotes)


def _panel(
    releases: Sequence[str],
    baseline: str | None,
    models: Sequence[dict[str, Row]],
    changes: Mapping[str, ChangeLine],
    footnotes: Footnotes,
) -> list[str]:
    devices = {name: usual_device([rows[name] for rows in models if name in rows]) for name in releases}
    columns = [Column("model", min_width=26)]
    for name in releases:
        about = ", ".join(word for word in ("baseline" if name == baseline else "", devices[name]) if word)
        columns.append(Column(f"{name} ({about})" if about else name, min_width=20))
    pads = {name: _Padding.from_rows([rows[name] for rows in models if name in rows]) for name in releases}
    cells: list[list[Cell]] = []
    for by_release in models:
        rows = [by_release.get(name) for name in releases]
        if first := next((row for row in rows if row), None):
            name_cell = [Piece(one_line(first.job.model)), *variant_pieces(first.variant_text)]
            jobs = (
                _job_cell(row, pads[name], devices[name], changes.get(row.job.id), footnotes, baseline) if row else "-"
                for name, row in zip(releases, rows, strict=True)
            )
            cells.append([name_cell, *jobs])
            cells += _part_rows(rows, list(pads.values()))
    return table(columns, cells)


def _job_cell(
    row: Row, padding: _Padding, device: str, line: ChangeLine | None, footnotes: Footnotes, baseline: str | None
) -> Cell:
    pieces = padding.pieces(row.status, speed_text(row), accuracy_text(row))
    pieces += [Piece(unusual_device(row, device)), Piece(footnotes.mark(row), "quiet")]
    if line:
        subject = "" if line.subject in ("status", main_metric(row)) else one_line(line.subject)
        against = f"against {line.against}" if line.against not in ("", baseline) else ""
        words = " ".join(word for word in (subject, line.ratio, line.label, against) if word)
        pieces += [Piece(words, line.tone, starts_line=True), Piece(line.interval and f"({line.interval})", "quiet")]
    return pieces


def _part_rows(rows: Sequence[Row | None], paddings: Sequence[_Padding]) -> Iterator[list[Cell]]:
    parts = [{part.name: part for part in parts_of(row)} if row else {} for row in rows]
    for name in dict.fromkeys(name for by_name in parts for name in by_name):
        cells: list[Cell] = [[Piece(f"  {name}")]]
        for by_name, padding in zip(parts, paddings, strict=True):
            part = by_name.get(name)
            cells.append(padding.pieces(part.status, part.speed, part.accuracy) if part else "")
        yield cells
