"""A run in the columns of madengine's perf.csv, for the dashboards that read one."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runner.errors import DlmError
from runner.kinds.mad.perf_csv.exported import Exported, mark_of
from runner.kinds.mad.perf_csv.reading import column_names
from runner.records import Attempt, Plan, Row, Run, Status, Verdict
from runner.reports.display import display_of
from runner.reports.text import one_line
from runner.specs.base import variant_text
from runner.specs.mad import UNNAMED_METRIC, MadSpec
from runner.support import stopping
from runner.support.csv_rows import BadRow, Header, find_header, read_rows
from runner.support.files import try_lock, write_atomically
from runner.support.text import decode

COLUMNS = (
    "model",
    "n_gpus",
    "nnodes",
    "gpus_per_node",
    "training_precision",
    "pipeline",
    "args",
    "tags",
    "docker_file",
    "base_docker",
    "docker_sha",
    "docker_image",
    "git_commit",
    "machine_name",
    "deployment_type",
    "launcher",
    "gpu_architecture",
    "performance",
    "metric",
    "relative_change",
    "status",
    "build_duration",
    "test_duration",
    "dataname",
    "data_provider_type",
    "data_size",
    "data_download_duration",
    "build_number",
    "additional_docker_run_options",
)
# Dashboards match on `args`, so an option or a signed number keeps its first character. Neither can call anything.
_FORMULA = re.compile(r"[=@]|[+-](?!-?[\w.][^(|!]*$)")

_STATUS_WORDS = {Status.PASS: "SUCCESS", Status.XPASS: "SUCCESS", Status.SKIPPED: "SKIPPED"}

_Line = dict[str, str]


def render(run: Run) -> str:
    lines = [line for row in run.rows for line in _lines(row, run.plan)]
    columns = [*COLUMNS, *_further_columns(lines, COLUMNS)]
    return _written([columns]) + _written(_cells(lines, columns))


def append(path: Path, run: Run, *, again: bool = False) -> None:
    """Add to the file under its own header, which may be an older version's. Safe beside other runs.

    A row that this run has added before is not doubled. With `again`, nor is any line that the file holds already.
    """
    path = Path(os.path.realpath(path))
    while True:
        with path.open("a+b") as file:
            while not try_lock(file.fileno()):
                stopping.sleep(0.02)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                continue  # another run replaced the file while this one waited
            file.seek(0)
            old = decode(file.read(), str(path), lenient=True)
            mode = os.fstat(file.fileno()).st_mode & 0o777
            exported = Exported(run, path)
            text = _extended(old.text, run, exported, path, again)
            write_atomically(path, _encoded(text, old.encoding), durable=True)
            path.chmod(mode)
            exported.store()
            return


def _encoded(text: str, encoding: str) -> bytes:
    """Keep the file's encoding, so that the old rows keep their bytes. A new row that it cannot hold is UTF-8."""
    encoder = codecs.getincrementalencoder(encoding)()
    content = bytearray()
    for line in io.StringIO(text, newline=""):
        try:
            content += encoder.encode(line)
        except UnicodeEncodeError:
            content += line.encode()
    return bytes(content)


def _extended(old: str, run: Run, exported: Exported, path: Path, again: bool) -> str:
    rows = [(row, list(_lines(row, run.plan))) for row in run.rows]
    lines = [line for _, its_lines in rows for line in its_lines]
    if not old.strip():
        old = _written([COLUMNS])
    kept = io.StringIO(old, newline="").readlines()
    header = find_header(kept, lambda cells: {"model", "performance", "status"} <= set(column_names(cells)))
    if header is None:
        raise DlmError(f"{path} is not a perf.csv, and is left as it is", "Give -o another file.")
    header_text = kept[header.line - 1].rstrip("\r\n")
    ending = kept[header.line - 1].removeprefix(header_text) or "\n"
    columns = _columns_under(header, lines)
    if further := _further_columns(lines, (*columns, *COLUMNS)):
        columns += further
        longer_header = header_text + header.delimiter + _written([further], header.delimiter, ending)
        padded = [_written([cells], header.delimiter, ending) for cells in _padded(kept, header, len(columns))]
        kept = [*kept[: header.line - 1], longer_header, *padded]
    if not kept[-1].endswith(("\r", "\n")):
        kept[-1] += ending
    present: Counter[str] = Counter()
    if again or any(map(exported.has, run.rows)):
        present.update(mark_of(dict(zip(columns, cells, strict=False))) for cells in _padded(kept, header, 0))
    for row, its_lines in rows:
        if not its_lines or exported.is_among(row, present):
            continue
        added = list(_cells(its_lines, columns))
        marks = [mark_of(dict(zip(columns, cells, strict=True))) for cells in added]
        exported.add(row, marks)
        new = (cells for cells, mark in zip(added, marks, strict=True) if not (again and present[mark]))
        kept.append(_written(new, header.delimiter, ending))
    return "".join(kept)


def _columns_under(header: Header, lines: list[_Line]) -> list[str]:
    """Name the cells of a header as the new rows do. A result's own column keeps its spelling."""
    own = set(_further_columns(lines, COLUMNS))
    usual = column_names(header.cells)
    return [typed if typed in own else name for typed, name in zip(header.cells, usual, strict=True)]


def _padded(lines: list[str], header: Header, width: int) -> Iterator[list[str]]:
    try:
        for _, cells in read_rows(lines, header.delimiter, after_line=header.line):
            yield cells + [""] * (width - len(cells))
    except BadRow as error:
        raise DlmError(f"its line {error.line} cannot be read ({error}), and it is left as it is") from error


def _further_columns(lines: Iterable[_Line], known: Iterable[str]) -> list[str]:
    """List the columns that a `multiple_results` file added of its own."""
    columns = dict.fromkeys(name for line in lines for name in line)
    return [name for name in columns if name not in set(known)]


def _lines(row: Row, plan: Plan) -> Iterator[_Line]:
    # The format has no word for an unfinished job, and a FAILURE could not be taken back when the run is resumed.
    if row.status.is_unfinished:
        return
    attempt = row.shown or Attempt(row.job.id, Verdict(row.status))
    common = _common_cells(row, attempt, plan)
    results: list[_Line] = attempt.verdict.details.get("results", []) if isinstance(row.job.work, MadSpec) else []
    for result in results:
        own = {_text(name): text for name, text in result.items() if name not in COLUMNS}
        if row.job.starts_own_tasks:  # only its script knows where and in what it ran
            own |= {name: text for name, text in result.items() if name in COLUMNS and text}
        # Where the job failed for another cause than a row's own, no row of it can be believed.
        stands = result["status"] == "SKIPPED" or common["status"] == "SUCCESS" or _only_rows_failed(row)
        measured = {
            "model": result["model"] if row.job.starts_own_tasks else f"{row.job.model}_{result['model']}",
            "performance": result["performance"],
            "metric": result["metric"],
            "status": result["status"] if stands else "FAILURE",
        }
        yield common | own | measured
    if not results:
        yield from (common | measured for measured in _measurements(row) or [{}])


def _only_rows_failed(row: Row) -> bool:
    return row.shown is not None and row.shown.verdict.details.get("only_results_failed", False) is True


def _measurements(row: Row) -> list[_Line]:
    """Choose what is written: a MAD model's first metric, and of any other job what its kind exports."""
    names = display_of(row.job).exported_metrics(row)
    if isinstance(row.job.work, MadSpec):
        names = names[:1]
    return [
        {"performance": f"{row.metrics[name].value:.15g}", "metric": "" if name == UNNAMED_METRIC else name}
        for name in names
    ]


def _common_cells(row: Row, attempt: Attempt, plan: Plan) -> _Line:
    job, work = row.job, row.job.work
    gpus_per_node = len(attempt.gpus) // job.nodes or (-1 if job.gpus == "all" else job.gpus)
    project = work.project_folder if isinstance(work, MadSpec) else os.path.dirname(plan.suite or "")
    cells = {
        "model": job.model,
        "n_gpus": str(max(-1, gpus_per_node * job.nodes)),
        "nnodes": str(job.nodes),
        "gpus_per_node": str(gpus_per_node),
        "pipeline": plan.labels.get("pipeline", ""),
        "args": " ".join(filter(None, (*display_of(job).arguments(job), variant_text(job.variant)))),
        "tags": ",".join(job.tags),
        "docker_file": (job.release.dockerfile or "").removeprefix(f"{project}/"),
        "base_docker": job.release.image or job.release.args.get("BASE_IMAGE") or job.release.name,
        "docker_sha": (attempt.image_digest or "").rpartition("@")[2],
        "docker_image": attempt.image or "",
        "git_commit": attempt.verdict.software.get("git_commit", ""),
        "machine_name": attempt.host.name or plan.host.name,
        "deployment_type": plan.cluster.name if plan.cluster else "local",
        "launcher": job.executor if job.in_container else "native",
        "gpu_architecture": attempt.gpus[0].arch if attempt.gpus else "",
        "status": _STATUS_WORDS.get(row.status, "FAILURE"),
        "build_duration": f"{attempt.build_seconds:.3f}" if attempt.image else "",
        "test_duration": f"{attempt.seconds:.3f}" if attempt.command else "",
        "build_number": plan.labels.get("build", "0"),
    }
    return cells | _mad_cells(work, attempt, cells) if isinstance(work, MadSpec) else cells


def _mad_cells(work: MadSpec, attempt: Attempt, cells: _Line) -> _Line:
    seconds = {step: f"{value:.3f}" for step, value in attempt.verdict.details.get("step_seconds", {}).items()}
    return {
        "training_precision": work.training_precision,
        "pipeline": cells["pipeline"] or work.pipeline,
        "args": work.all_args,
        "launcher": work.distributed.get("launcher", cells["launcher"]),
        "base_docker": work.base_docker or (cells["base_docker"] if not work.refusal else ""),
        "test_duration": seconds.get("run", ""),
        "dataname": ",".join(work.data),
        "data_provider_type": ",".join(data.provider for data in work.providers if data.home),
        "data_download_duration": seconds.get("data", ""),
        "build_number": work.build_number if cells["build_number"] == "0" else cells["build_number"],
        "additional_docker_run_options": work.docker_run_options,
    }


def _cells(lines: Iterable[_Line], columns: Sequence[str]) -> Iterator[list[str]]:
    return ([_text(line.get(column, "")) for column in columns] for line in lines)


def _text(cell: str) -> str:
    """Put a cell on one line, after an apostrophe where a spreadsheet would take it for a formula."""
    cell = one_line(cell)
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _written(lines: Iterable[Sequence[str]], delimiter: str = ",", ending: str = "\n") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(lines)
    return text.getvalue()
