"""Run folders. The plan is written first and each attempt's record once; everything else is derived from them."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

import msgspec

from runner.errors import UsageError, refusing_broken_names
from runner.records import SCHEMA, Attempt, Finding, Plan, Row, Run, Status, Verdict
from runner.results.rows import row_of
from runner.specs.base import Frozen
from runner.specs.job import Job
from runner.support import outlet
from runner.support.files import remove_tree, try_lock, write_atomically
from runner.support.secret_references import concealed

PLAN = "plan.json"
RECORD = "record.json"
LOG = "log.txt"
_SUBMISSION = "submission.json"
_END = "ended.json"
_FINDINGS = "findings.json"
_OWNER_LOCK = "owner.lock"
_ATTEMPT_NAME = re.compile(r"([0-9]+)-([0-9]+)")

_Stored = TypeVar("_Stored")


class _Versioned(Frozen, frozen=True):
    schema: int = SCHEMA


class _End(Frozen, frozen=True):
    ended: str
    cause: str = ""


class _Findings(Frozen, frozen=True):
    findings: tuple[Finding, ...]
    schema: int = SCHEMA


def new_run_id() -> str:
    return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class RunFolder:
    """A run, for writing. Its owner, or each task of a cluster, adds the records of its own jobs."""

    def __init__(self, path: Path, plan: Plan | None = None) -> None:
        self.path = path.absolute()
        self.plan = plan or read_plan(path)
        self.cause_of_end = ""
        """Why the run ended early, for the rows that it leaves unfinished."""
        self.had_ended = False
        """Whether it had come to its end before it was reopened."""

    @classmethod
    @contextmanager
    def create(cls, results: Path, plan: Plan) -> Iterator[RunFolder]:
        """Start a run and own it. Its folder appears with the plan already in it."""
        with refusing_broken_names():
            content = msgspec.json.encode(_without_secrets(plan))
        partial = results / f".{plan.run}.partial"
        try:
            partial.mkdir(parents=True)
            lock = (partial / _OWNER_LOCK).open("a+b")
            try:
                try_lock(lock.fileno())
                write_atomically(partial / PLAN, content, durable=True)
                partial.rename(results / plan.run)
            except BaseException:
                lock.close()
                remove_tree(partial)
                raise
        except OSError as error:
            remedy = "Give --results a folder that you can write and that has space."
            raise UsageError(f"cannot start a run in {results}: {error.strerror}", remedy) from error
        with lock, cls(results / plan.run, plan)._owned() as folder:
            yield folder

    @classmethod
    @contextmanager
    def reopen(cls, path: Path) -> Iterator[RunFolder]:
        """Own a run that has ended or died, to complete it."""
        folder = cls(path)
        with (path / _OWNER_LOCK).open("a+b") as lock:
            # A reader holds the lock for an instant when it asks whether the run is live.
            if not _lock_within(lock.fileno(), seconds=1) or _is_on_cluster(path):
                raise UsageError(f"run {folder.plan.run} is still going", "See how far it is with `dlm report`.")
            if cluster := submitted_to(path):
                submission_file(path, cluster).unlink(missing_ok=True)
            folder.had_ended = has_ended(path)
            (path / _END).unlink(missing_ok=True)
            with folder._owned():
                yield folder

    @contextmanager
    def _owned(self) -> Iterator[RunFolder]:
        try:
            yield self
        finally:
            if not _is_on_cluster(self.path):
                self.mark_ended()

    def mark_ended(self) -> None:
        with suppress(OSError):  # without the mark, the run reads as one that died
            write_atomically(self.path / _END, outlet.as_json(_End(timestamp(), self.cause_of_end)))

    def attempt_folder(self, job_id: str, round_number: int, number: int) -> Path:
        folder = self.path / "jobs" / job_id / f"{round_number}-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def next_number(self, job_id: str, round_number: int) -> int:
        """Return the number of a round's next try. One that was cut off keeps its number, and its log."""
        number = 1
        while os.path.lexists(f"{self.path}/jobs/{job_id}/{round_number}-{number}"):
            number += 1
        return number

    def unrecorded_attempt(self, job_id: str) -> tuple[int, int] | None:
        """Return the round and number of a launch that is running, or was cut off."""
        return _unrecorded(self.path, job_id, _attempt_keys(self.path, job_id))

    def attempts(self, job_id: str) -> list[Attempt]:
        return _read_attempts(self.path, job_id, _attempt_keys(self.path, job_id), [])

    def record(self, attempt: Attempt) -> Attempt:
        """Store an attempt, with the path of its log. Raises `FileExistsError` for one that has a record."""
        folder = self.attempt_folder(attempt.job, attempt.round, attempt.number)
        if (folder / LOG).exists():
            attempt = msgspec.structs.replace(attempt, log=str((folder / LOG).relative_to(self.path)))
        write_atomically(folder / RECORD, outlet.as_json(attempt), durable=True, replace=False)
        return attempt


def _without_secrets(plan: Plan) -> Plan:
    """The paths by which later commands find the suite and other runs stay as they are."""
    kept = {name: getattr(plan, name) for name in ("run", "started", "suite", "folder", "baseline", "parent")}
    if chosen := plan.chosen_baseline:
        kept["chosen_baseline"] = msgspec.structs.replace(chosen, choice=concealed(chosen.choice))
    return msgspec.structs.replace(concealed(plan), **kept)


def read_plan(folder: Path) -> Plan:
    plan = read_stored(folder / PLAN, Plan)
    for job in plan.jobs:
        if "/" in job.id or job.id in ("", ".", ".."):
            raise UsageError(f"{folder / PLAN} is damaged: '{job.id}' is not a job's id")
    return plan


def read_run(folder: Path, *, only: Collection[str] | None = None) -> Run:
    """Read a run. With `only`, it gets the rows of the jobs with those ids and no other."""
    folder = folder.absolute()
    plan = read_plan(folder)
    # Asked first: a run that ends while it is being read must not show finished jobs as cancelled.
    live = is_live(folder)
    problems: list[str] = []
    end = _decode_if_there(folder / _END, _End, problems)
    cause = (end.cause or "the run ended") if end else "dlm died"
    cancelled = Verdict(Status.CANCELLED, f"{cause} before this job finished")
    jobs = [job for job in plan.jobs if only is None or job.id in only]
    rows = tuple(_read_row(folder, plan, job, None if live else cancelled, problems) for job in jobs)
    stored = _decode_if_there(folder / _FINDINGS, _Findings, problems)
    return Run(plan, str(folder), rows, live, stored.findings if stored else (), tuple(problems))


def write_findings(folder: Path, findings: Sequence[Finding]) -> None:
    write_atomically(folder / _FINDINGS, outlet.as_json(_Findings(tuple(findings))))


def is_live(folder: Path) -> bool:
    return _has_owner(folder) or _is_on_cluster(folder)


def is_detached(folder: Path) -> bool:
    """Whether the run was left to a cluster, and no dlm is following it."""
    return _is_on_cluster(folder) and not _has_owner(folder)


def submission_file(folder: Path, cluster: str) -> Path:
    """The file in which a cluster notes what it was given. While it exists, a run that has not ended is live."""
    return folder / cluster / _SUBMISSION


def submitted_to(folder: Path) -> str | None:
    """The name of the cluster that a run was last handed to, or None for a run on one machine."""
    for file in folder.glob(f"*/{_SUBMISSION}"):
        if file.is_file():
            return file.parent.name
    return None


def run_stamp(folder: Path) -> str | None:
    """Return a text that changes whenever the run does, or None for a run that is running or has died."""
    try:
        statuses = [(folder / name).stat() for name in (PLAN, _END)]
    except OSError:
        return None
    return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)


def run_folders(results: Path) -> list[Path]:
    """List the runs in a results folder, by name, which is oldest first to the second."""
    try:
        names = sorted(os.listdir(results))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [results / name for name in names if not name.startswith(".") and (results / name / PLAN).is_file()]


def abandoned_folders(results: Path) -> list[Path]:
    """List the folders of runs that died before they had a plan."""
    return [folder for folder in results.glob(".*.partial") if (folder / _OWNER_LOCK).exists() and not is_live(folder)]


def has_ended(folder: Path) -> bool:
    """Whether the run came to its end, and was neither killed nor stopped."""
    end = _decode_if_there(folder / _END, _End, [])
    return end is not None and not end.cause


def _lock_within(descriptor: int, *, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not try_lock(descriptor):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True


def _has_owner(folder: Path) -> bool:
    with suppress(OSError), (folder / _OWNER_LOCK).open("rb") as lock:
        return not try_lock(lock.fileno(), shared=True)
    return False


def _is_on_cluster(folder: Path) -> bool:
    return not (folder / _END).exists() and submitted_to(folder) is not None


def _read_row(folder: Path, plan: Plan, job: Job, cancelled: Verdict | None, problems: list[str]) -> Row:
    keys = _attempt_keys(folder, job.id)
    unreadable: list[str] = []
    attempts = _read_attempts(folder, job.id, keys, unreadable)
    problems += unreadable
    running = _unrecorded(folder, job.id, keys) if len(attempts) < len(keys) else None
    log = f"jobs/{job.id}/{running[0]}-{running[1]}/{LOG}" if running else ""
    if unreadable:
        unfinished = Verdict(Status.ERROR, unreadable[0])
    elif cancelled:
        unfinished = cancelled
    else:
        unfinished = Verdict(Status.RUNNING if running or attempts else Status.PENDING)
    return row_of(job, attempts, schedule=plan.schedule, folder=folder, unfinished=unfinished, unfinished_log=log)


def _attempt_keys(folder: Path, job_id: str) -> list[tuple[int, int]]:
    try:
        names = os.listdir(f"{folder}/jobs/{job_id}")
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted((int(match[1]), int(match[2])) for match in map(_ATTEMPT_NAME.fullmatch, names) if match)


def _record_path(folder: Path, job_id: str, key: tuple[int, int]) -> Path:
    return Path(f"{folder}/jobs/{job_id}/{key[0]}-{key[1]}/{RECORD}")


def _unrecorded(folder: Path, job_id: str, keys: list[tuple[int, int]]) -> tuple[int, int] | None:
    return keys[-1] if keys and not _record_path(folder, job_id, keys[-1]).exists() else None


def _read_attempts(folder: Path, job_id: str, keys: list[tuple[int, int]], problems: list[str]) -> list[Attempt]:
    found = (_decode_if_there(_record_path(folder, job_id, key), Attempt, problems) for key in keys)
    return [attempt for attempt in found if attempt is not None]


def _decode_if_there(path: Path, kind: type[_Stored], problems: list[str]) -> _Stored | None:
    try:
        return read_stored(path, kind) if path.exists() else None
    except UsageError as error:
        problems.append(str(error))
        return None


def read_stored(path: Path, kind: type[_Stored]) -> _Stored:
    """Read a file of a results folder. Raises `UsageError` where it is absent, damaged or from a newer dlm."""
    try:
        content = path.read_bytes()
        schema = msgspec.json.decode(content, type=_Versioned).schema
        if schema > SCHEMA:
            raise UsageError(f"{path} has the newer format {schema}, and this dlm reads {SCHEMA}", "Upgrade dlm.")
        return msgspec.json.decode(content, type=kind)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
