"""Make a task's batches and reference scores once, in a child process, and find them again by content."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from runner.accuracy.reference.cached import reference_version
from runner.assets.external_weights import with_weights
from runner.errors import SetupError
from runner.specs.task import TaskSpec
from runner.support import progress, stopping
from runner.support.cache import cached_folder, content_key, file_sha256
from runner.support.cached_child import run_child
from runner.support.units import duration_text
from runner.tasks import messages
from runner.tasks.datasets import image_files
from runner.tasks.messages import Batches, BatchRequest, ChildRequest, Outline, RowTarget, Scores

STALLED_AFTER_S = 1800.0
"""A large data set may take hours, so the limit is on the time without progress."""

_KIND = "tasks"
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
    _, outline = _ask(Outline, key, f"reading {model.name}", ChildRequest("outline", str(model.absolute())))
    return outline


def prepare_batches(request: BatchRequest) -> CachedBatches:
    """Make a task's batches. Models with the same inputs and outputs, such as one and its int8 twin, share them."""
    key = content_key("batches", _key_of(request))
    folder, batches = _ask(Batches, key, f"making batches of {request.data}", ChildRequest("batches", batches=request))
    return CachedBatches(folder, batches)


def score_on_reference(
    request: BatchRequest,
    model: Path,
    checksums: Mapping[str, str],
    *,
    timeout_s: float = 0,
    custom_ops: tuple[str, ...] = (),
) -> Scores:
    """Score a model on the reference. `checksums` are those of the model and its weights."""
    key = content_key(
        "scores", _key_of(request), checksums, reference_version(), *map(file_sha256, map(Path, custom_ops))
    )
    title = f"scoring {model.name} on the reference"
    _, scores = _ask(Scores, key, title, ChildRequest("score", str(model.absolute()), request, custom_ops), timeout_s)
    return scores


def _key_of(request: BatchRequest) -> str:
    """Return the cache key of the batches. It leaves out the gates, and where the files lie."""
    task = request.task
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
    files = {name: file_sha256(Path(path)) for name, path in request.files.items()}
    return content_key(messages.FORMAT, replace(request, task=deciding, data=_stamp_of_data(request), files=files))


def _stamp_of_data(request: BatchRequest) -> str:
    """Identify the data. Images count by size and time: reading thousands would cost more than the cache saves."""
    data = Path(request.data)
    content = file_sha256(data) if data.is_file() else repr(sorted(os.listdir(data)))
    digest = hashlib.sha256(content.encode())
    if request.task.kind == "image-classification":
        for image in image_files(request.task, data):
            stopping.check()
            status = image.stat()
            digest.update(os.fsencode(f"{image}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
    return digest.hexdigest()


def _ask(
    answer_type: type[_Answer], key: str, title: str, request: ChildRequest, timeout_s: float = 0
) -> tuple[Path, _Answer]:
    """Return the cache folder that holds the child's answer, and that answer. Raises `SetupError`."""

    def make(folder: Path) -> None:
        with progress.activity(title, announce=request.batches is not None) as activity:
            child = run_child(
                "runner.tasks.child",
                request,
                folder,
                activity,
                timeout_s=timeout_s,
                stall_s=STALLED_AFTER_S,
                inputs=with_weights(request.model),
            )
        if not child.ending.succeeded:
            how = f"made no progress for {duration_text(STALLED_AFTER_S)}" if child.stalled else child.ending
            raise SetupError(f"the process that was {title} {how}", log=child.log)

    folder = cached_folder(_KIND, key, make)
    return folder, msgspec.json.decode((folder / messages.ANSWER_FILE).read_bytes(), type=answer_type)
