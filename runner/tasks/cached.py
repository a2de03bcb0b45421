"""A task's batches and reference scores: made once in a process of their own, and found again by content."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from runner.accuracy.reference.cached import reference_version
from runner.errors import SetupError
from runner.specs.task import TaskSpec
from runner.support import progress, stopping
from runner.support.cache import cached_folder, content_key, file_sha256
from runner.support.processes import run_process
from runner.support.units import duration_text
from runner.tasks import messages
from runner.tasks.datasets import picture_files
from runner.tasks.messages import Batches, BatchRequest, Outline, RowTarget, Scores, TaskRefusal

STALLED_AFTER_S = 1800.0
"""A large data set may take hours, so the limit is on the time without progress."""

_KIND = "tasks"
_KEPT_OUTPUT_BYTES = 1 << 16
_Answer = TypeVar("_Answer", Outline, Batches, Scores)


@dataclass(frozen=True)
class CachedBatches:
    folder: Path
    batches: Batches

    def rows(self) -> Iterator[list[RowTarget]]:
        with (self.folder / messages.ROWS_FILE).open("rb") as file:
            yield from (msgspec.json.decode(line, type=list[RowTarget]) for line in file)


def outline_of(model: Path) -> Outline:
    key = content_key("outline", messages.FORMAT, file_sha256(model))
    return _ask(Outline, key, f"reading {model.name}", ("outline", str(model.absolute())))[1]


def prepare_batches(order: BatchRequest) -> CachedBatches:
    """Models with the same inputs and outputs, such as one and its int8 twin, share their batches."""
    key = content_key("batches", _key_of(order))
    return CachedBatches(*_ask(Batches, key, f"making batches of {order.data}", ("batches",), order))


def score_on_reference(
    order: BatchRequest, model: Path, checksums: Mapping[str, str], *, timeout_s: float = 0
) -> Scores:
    """`checksums` are those of the model and its weights."""
    key = content_key("scores", _key_of(order), checksums, reference_version())
    title = f"scoring {model.name} on the reference"
    return _ask(Scores, key, title, ("score", str(model.absolute())), order, timeout_s)[1]


def _key_of(order: BatchRequest) -> str:
    """It leaves out the gates, and where the files lie."""
    task = order.task
    deciding = TaskSpec(
        task.kind,
        labels=task.labels,
        columns=task.columns,
        output=task.output,
        pooling=task.pooling,
        max_length=task.max_length,
        batch=task.batch,
        preprocess=task.preprocess,
        limit=task.limit,
    )
    files = {name: file_sha256(Path(path)) for name, path in order.files.items()}
    return content_key(messages.FORMAT, replace(order, task=deciding, data=_stamp_of_data(order), files=files))


def _stamp_of_data(order: BatchRequest) -> str:
    """Pictures count by their sizes and times, since reading tens of thousands would cost more than it saves."""
    data = Path(order.data)
    digest = hashlib.sha256(file_sha256(data).encode() if data.is_file() else repr(sorted(os.listdir(data))).encode())
    for picture in picture_files(order.task, data) if order.task.kind == "image-classification" else ():
        stopping.check()
        status = picture.stat()
        digest.update(os.fsencode(f"{picture}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
    return digest.hexdigest()


def _ask(
    expected: type[_Answer],
    key: str,
    title: str,
    arguments: tuple[str, ...],
    order: BatchRequest | None = None,
    timeout_s: float = 0,
) -> tuple[Path, _Answer]:
    def make(folder: Path) -> None:
        if order:
            (folder / messages.ORDER_FILE).write_bytes(msgspec.json.encode(order))
        with progress.activity(title, announce=order is not None) as activity:
            _Child(activity).run(folder, arguments, timeout_s)

    folder = cached_folder(_KIND, key, make)
    return folder, msgspec.json.decode((folder / messages.ANSWER_FILE).read_bytes(), type=expected)


class _Child:
    def __init__(self, activity: progress.Activity) -> None:
        self._activity = activity
        self._output = b""
        self._stall = stopping.Deadline(STALLED_AFTER_S)

    def run(self, folder: Path, arguments: tuple[str, ...], timeout_s: float) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
        env.update(OPENBLAS_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", DLM_CACHE=str(folder.parent.parent))
        ending = run_process(
            [sys.executable, "-m", "runner.tasks.child", *arguments],
            timeout_s=timeout_s,
            env=env,
            cwd=folder,
            on_output=self._listen,
            should_end=lambda _: self._stall.passed,
        )
        log = self._output.decode(errors="replace")
        if (refused := folder / messages.REFUSAL_FILE).exists():
            refusal = msgspec.json.decode(refused.read_bytes(), type=TaskRefusal)
            raise SetupError(refusal.cause, refusal.remedy)
        if not ending.succeeded:
            how = f"made no progress for {duration_text(STALLED_AFTER_S)}" if self._stall.passed else ending
            raise SetupError(f"the process that was {self._activity.title} {how}", log=log)

    def _listen(self, chunk: bytes) -> None:
        self._output = (self._output + chunk)[-_KEPT_OUTPUT_BYTES:]
        _, mark, news = chunk.decode(errors="replace").rpartition(messages.PROGRESS_MARK)
        if mark:
            self._stall = stopping.Deadline(STALLED_AFTER_S)
            self._activity.update(news.partition("\n")[0])
