"""Bring the rows of madengine's perf.csv into a results folder, as runs that the history reads.

The file has no dates and does not say where a run ends. A run ends where the build number or the machine changes, or
where a result comes again. Row n counts as made n seconds after a start that lies before every run of dlm's own.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from itertools import accumulate, takewhile
from pathlib import Path

from runner import __version__
from runner.errors import UsageError
from runner.kinds.mad.keys import DOCKERFILE, option_value
from runner.kinds.mad.perf_csv.reading import PerfRow, read_perf_rows
from runner.kinds.mad.perf_csv.writing import COLUMNS
from runner.kinds.mad.points import (
    OWN_STATUS,
    is_known_setting,
    may_be_setting,
    point_columns,
    point_of,
    unit_in,
    with_point,
    with_short_commands,
)
from runner.kinds.mad.results_file import is_result
from runner.kinds.script.evidence.collected import Evidence
from runner.machine.gpus import discover_gpus
from runner.records import Attempt, Gpu, Host, Plan, Status, Verdict
from runner.results.store import RunFolder, run_folders
from runner.specs.base import Variant
from runner.specs.job import Job
from runner.specs.mad import OWN_RELEASE, UNNAMED_METRIC, MadSpec
from runner.specs.release import Release
from runner.suite.jobs import job_id
from runner.support import stopping
from runner.support.cache import content_key
from runner.support.files import locked, remove_tree
from runner.support.numbers import parse_number
from runner.support.units import names_text

_TIME_FORMAT = "%Y%m%d-%H%M%S"
_RUN_NAME = re.compile(r"(\d{8}-\d{6})-(?:perf-(\w+)|\w+)")
_ROOM_FOR_LATER_ROWS = timedelta(days=1)
_MAX_GPUS = 1024
_LARGEST_NUMBER = 1e9
# madengine adds columns and rewrites numbers as the file grows, so only these say whether a row is already there.
_IDENTITY = ("model", "args", "metric", "status", "machine_name")

_Keyed = tuple[PerfRow, Variant]


def import_perf_csv(path: Path, results: Path) -> list[Path]:
    """Import a file and return the new runs' folders. Rows that were imported before are skipped."""
    if not (rows := read_perf_rows(path)):
        raise UsageError(f"{path} has no rows")
    chain = list(accumulate(rows, _linked, initial=""))[1:]
    keyed = list(zip(rows, _variants(rows), strict=True))
    swept = _swept_models(rows)
    names_here = {gpu.arch: gpu.name for gpu in discover_gpus()}
    with locked(results / ".import.lock"):
        done, start = _earlier_import(chain, results, path)
        folders = []
        for group in _runs(keyed[done:]):
            stopping.check()
            done += len(group)
            started = start + timedelta(seconds=done)
            run_id = f"{started:{_TIME_FORMAT}}-perf-{chain[done - 1]}"
            folders.append(_store(results, run_id, started, group, path.name, names_here, swept))
    return folders


def _swept_models(rows: Sequence[PerfRow]) -> set[str]:
    """Find the models that the file has at several points. A night with only one of them must name it too."""
    points = defaultdict(set)
    for row in rows:
        if columns := sorted(filter(is_known_setting, _own_cells(row))):
            points[row["model"]].add(with_point("", row.cells, columns))
    return {model for model, seen in points.items() if len(seen) > 1}


def _linked(earlier: str, row: PerfRow) -> str:
    value = "" if row.performance is None else f"{row.performance:.9g}"
    return content_key(earlier, value, *(row[column] for column in _IDENTITY))[:12]


def _earlier_import(chain: Sequence[str], results: Path, path: Path) -> tuple[int, datetime]:
    """Count the rows that are already there, and find the moment that rows are counted from."""
    imported, latest = {}, datetime.fromtimestamp(path.stat().st_mtime, timezone.utc).replace(microsecond=0)
    for match in filter(None, (_RUN_NAME.fullmatch(folder.name) for folder in run_folders(results))):
        with suppress(ValueError):
            moment = datetime.strptime(match[1], _TIME_FORMAT).replace(tzinfo=timezone.utc)
            if match[2]:
                imported[match[2]] = moment
            else:
                latest = min(latest, moment)
    for done in range(len(chain), 0, -1):
        if chain[done - 1] in imported:
            return done, imported[chain[done - 1]] - timedelta(seconds=done)
    return 0, latest - _ROOM_FOR_LATER_ROWS - timedelta(seconds=len(chain))


def _variants(rows: Sequence[PerfRow]) -> Iterator[Variant]:
    """Yield what sets each row apart from its model's others: further arguments, and the Dockerfile."""
    arguments: dict[str, set[str]] = defaultdict(set)
    dockerfiles: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        arguments[row["model"]].add(row["args"])
        dockerfiles[row["model"]].update(filter(None, [row["docker_file"]]))
    shared = {model: _count_shared(texts) for model, texts in arguments.items()}
    for row in rows:
        variant: Variant = {}
        if len(dockerfiles[row["model"]]) > 1:
            variant[DOCKERFILE] = os.path.basename(row["docker_file"])
        options = _options(row["args"])[shared[row["model"]] :]
        pairs = [option.removeprefix("--").partition(" ") for option in options]
        if all(option.startswith("--") for option in options) and len({key for key, _, _ in pairs}) == len(pairs):
            yield variant | {key: option_value(value) for key, _, value in pairs}
        else:
            yield variant | {"args": " ".join(options)}


def _count_shared(arguments: set[str]) -> int:
    columns = zip(*map(_options, arguments), strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))


def _options(arguments: str) -> list[str]:
    return list(filter(None, re.split(r" (?=--)", " ".join(arguments.split()))))


def _runs(keyed: Sequence[_Keyed]) -> Iterator[list[_Keyed]]:
    group: list[_Keyed] = []
    launches: dict[str, _Launch] = {}
    for row, variant in keyed:
        job = job_id(row["model"], OWN_RELEASE, variant)
        comes_again = job in launches and not launches[job].takes(row, previous=group[-1][0])
        if group and (comes_again or any(row[key] != group[-1][0][key] for key in ("build_number", "machine_name"))):
            yield group
            group, launches = [], {}
        group.append((row, variant))
        launches.setdefault(job, _Launch()).add(row)
    if group:
        yield group


class _Launch:
    """The rows that one launch of a job has written so far."""

    def __init__(self) -> None:
        self._rows: dict[str, list[PerfRow]] = defaultdict(list)

    def add(self, row: PerfRow) -> None:
        self._last = row
        self._rows[row["metric"]].append(row)

    def takes(self, row: PerfRow, *, previous: PerfRow) -> bool:
        """A launch's rows stand together or share its duration, and each has a metric or a point of its own."""
        took, earlier = _number(row["test_duration"]), _number(self._last["test_duration"])
        is_as_long = bool(took) and took == earlier
        if not (previous is self._last or is_as_long) or not row["metric"] or "" in self._rows:
            return False
        same_metric = self._rows.get(row["metric"], [])
        if same_metric and took != earlier:
            return False
        rows = [one.cells for one in (*same_metric, row)]
        own = _own_cells(row) | _own_cells(self._last)
        columns = [name for name in own if is_known_setting(name) or (is_as_long and may_be_setting(name, rows))]
        return all(point_of(other.cells, columns) != point_of(row.cells, columns) for other in same_metric)


def _own_cells(row: PerfRow) -> dict[str, str]:
    """The cells that a results file added to madengine's."""
    return {column: text for column, text in row.cells.items() if column not in COLUMNS}


def _store(
    results: Path,
    run_id: str,
    started: datetime,
    group: Sequence[_Keyed],
    source: str,
    gpu_names: dict[str, str],
    swept: set[str],
) -> Path:
    launches: dict[str, list[_Keyed]] = defaultdict(list)
    for row, variant in group:
        launches[job_id(row["model"], OWN_RELEASE, variant)].append((row, variant))
    first, when = group[0][0], started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    labels = {"imported": source, "build": first["build_number"], "pipeline": first["pipeline"]}
    plan = Plan(
        run=run_id,
        started=when,
        jobs=tuple(_job(identity, *rows[0]) for identity, rows in launches.items()),
        labels={name: value for name, value in labels.items() if value not in ("", "0")},
        host=Host(name=first["machine_name"]),
        dlm_version=__version__,
    )
    # The run appears whole or not at all, since its name alone says that its rows are there.
    staging = results / ".import"
    remove_tree(staging)
    with RunFolder.create(staging, plan) as folder:
        for identity, rows in launches.items():
            folder.record(_attempt(identity, [row for row, _ in rows], plan, gpu_names, swept))
    stored = folder.path.rename(results / run_id)
    staging.rmdir()
    return stored


def _job(identity: str, row: PerfRow, variant: Variant) -> Job:
    tags = tuple(filter(None, (tag.strip(" []'\"") for tag in row["tags"].split(","))))
    refusal = "this result was imported from perf.csv, which does not say how to run it"
    work = MadSpec(
        "",
        args=row["args"],
        training_precision=row["training_precision"],
        base_docker=row["base_docker"],
        refusal=refusal,
    )
    return Job(identity, row["model"], Release(OWN_RELEASE), work, variant, tags)


def _attempt(identity: str, rows: Sequence[PerfRow], plan: Plan, gpu_names: dict[str, str], swept: set[str]) -> Attempt:
    first, evidence = rows[0], _measured(rows, is_swept=rows[0]["model"] in swept)
    statuses = {row["status"] for row in rows}
    notes = ["imported from perf.csv, which has no dates and no logs"]
    # madengine writes FAILURE for a value that a script left blank, and passes the job.
    blank = [row for row in rows if row.is_blank and row["metric"] and not row[OWN_STATUS]]
    if blank and "SUCCESS" in statuses:
        statuses = {row["status"] for row in rows if row not in blank}
        notes.append(f"perf.csv has no value for {names_text([row['metric'] for row in blank])}")
    if textual := [row["performance"] for row in rows if row.is_text]:
        notes.append(f"perf.csv has text, which is not compared: {names_text(textual)}")
    if statuses == {"SKIPPED"}:
        status, reason = Status.SKIPPED, "perf.csv says SKIPPED"
    elif "FAILURE" in statuses:
        status, reason = Status.FAIL, "perf.csv says FAILURE"
    elif evidence.metrics or any(map(is_result, textual)):
        status, reason = Status.PASS, ""
    else:
        status, reason = Status.INCONCLUSIVE, "perf.csv has no value"
    software = {key: first[key] for key in ("git_commit", "base_docker") if first[key]}
    return Attempt(
        job=identity,
        verdict=Verdict(status, reason, metrics=evidence.metrics, notes=tuple(notes), software=software),
        started=plan.started,
        seconds=_number(first["test_duration"]),
        gpus=_gpus(first, gpu_names),
        host=plan.host,
        image=first["docker_image"] or None,
        image_digest=first["docker_sha"] or None,
        build_seconds=_number(first["build_duration"]),
    )


def _measured(rows: Sequence[PerfRow], *, is_swept: bool) -> Evidence:
    by_metric: dict[str, list[PerfRow]] = defaultdict(list)
    for row in rows:
        by_metric[row["metric"].partition("\n")[0] or UNNAMED_METRIC].append(row)
    evidence = Evidence()
    for metric, points in by_metric.items():
        own_cells = with_short_commands(list(map(_own_cells, points)))
        columns = point_columns(own_cells) if len(points) > 1 or is_swept else []
        for row, cells in zip(points, own_cells, strict=True):
            if row.performance is not None:
                name = with_point(metric, cells, columns)
                evidence.add_metric(name, row.performance, unit_in(row.cells) or None, point_of=metric)
    return evidence


def _gpus(row: PerfRow, names: dict[str, str]) -> tuple[Gpu, ...]:
    """Make a row's GPUs. The file lacks their name, which a series is kept under; this machine may know it."""
    if not (arch := row["gpu_architecture"]):
        return ()
    count = min(_MAX_GPUS, int(_number(row["n_gpus"])) or 1)
    return tuple(
        Gpu(index, "amd" if "gfx" in arch else "nvidia", arch=arch, name=names.get(arch, "")) for index in range(count)
    )


def _number(text: str) -> float:
    """Read a duration or a count. One that is missing or makes no sense counts as 0."""
    value = parse_number(text)
    return value if value is not None and 0 <= value < _LARGEST_NUMBER else 0.0
