"""The process that reads graphs and data sets and runs the reference, so that dlm's own stays small and responsive."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from runner.errors import SetupError
from runner.support.cached_child import report_progress, serve
from runner.support.units import size_text
from runner.tasks.batching import Batcher
from runner.tasks.messages import (
    ANSWER_FILE,
    MAX_STORED_BYTES,
    ROWS_FILE,
    Batches,
    ChildRequest,
    Outline,
    Scores,
    Streamed,
)
from runner.tasks.scoring import BadOutput, Scorer
from runner.tasks.streaming import stream_batches
from runner.worker.generation.losses import as_losses
from runner.worker.protocol import batch_input_file
from runner.worker.values import save_values

if TYPE_CHECKING:
    from runner.tasks.language import WindowBatcher

_QUANTIZED = re.compile(r"uantize|QLinear|QGemm|Integer|NBits")


def _read_outline(model: Path) -> Outline:
    from runner.accuracy.graph.reading import read_graph

    graph = read_graph(model)
    return Outline(graph.inputs, graph.outputs, any(_QUANTIZED.search(node.op_type) for node in graph.nodes))


def _write_batches(batcher: Batcher | WindowBatcher, folder: Path) -> Batches:
    if batcher.least_bytes > MAX_STORED_BYTES:
        for _ in batcher:  # an image that cannot be read is found before any GPU is taken
            _report(batcher)
        return replace(batcher.summary(), is_streamed=True)
    if batcher.least_bytes > (free := shutil.disk_usage(folder).free):
        cause = f"the task's batches need {size_text(batcher.least_bytes)} in dlm's cache, which has {size_text(free)}"
        raise SetupError(cause, "Set `limit` in the task, or DLM_CACHE to a larger disk.")
    with (folder / ROWS_FILE).open("wb") as file:
        for number, (feeds, rows) in enumerate(batcher):
            save_values(folder / batch_input_file(number), feeds)
            file.write(msgspec.json.encode(rows) + b"\n")
            _report(batcher)
    return batcher.summary()


def _score_on_reference(batcher: Batcher | WindowBatcher, model: Path, custom_ops: tuple[str, ...]) -> Scores:
    from runner.accuracy.reference.cpu_reference import open_reference
    from runner.worker.failures import EngineFailure

    reading = batcher.reading
    scorer = Scorer(reading)
    try:
        session = open_reference(model, custom_ops=custom_ops)
        for feeds, rows in batcher:
            outputs = session.run(feeds, reading.outputs)
            scorer.add(as_losses(outputs, feeds, reading.tokens_input) if reading.tokens_input else outputs, rows)
            _report(batcher)
    except (EngineFailure, BadOutput) as error:
        cause = error.message if isinstance(error, EngineFailure) else error
        raise SetupError(f"the reference cannot score {model.name}: {cause}") from error
    return scorer.finish()


def _report(batcher: Batcher | WindowBatcher) -> None:
    report_progress(f"{batcher.samples_done:,.0f} of {batcher.samples:,} samples")


def _answer(request: ChildRequest, folder: Path) -> Outline | Batches | Scores | Streamed:
    if request.action == "outline":
        return _read_outline(Path(request.model))
    assert request.batches is not None
    if request.action == "stream":
        return stream_batches(Batcher(request.batches), folder, Path(request.out))
    batcher: Batcher | WindowBatcher
    if request.batches.task.kind == "language-modeling":
        from runner.tasks.language import WindowBatcher  # an image's task needs no tokenizer

        batcher = WindowBatcher(request.batches)
    else:
        batcher = Batcher(request.batches)
    if request.action == "batches":
        return _write_batches(batcher, folder)
    return _score_on_reference(batcher, Path(request.model), request.custom_ops)


def fill(request: ChildRequest, folder: Path) -> None:
    """Write the answer to a request, and any batches, into a folder. Raises `SetupError`."""
    try:
        (folder / ANSWER_FILE).write_bytes(msgspec.json.encode(_answer(request, folder)))
    except OSError as error:
        raise SetupError(f"cannot use {error.filename or folder}: {error.strerror}") from error


if __name__ == "__main__":
    serve(ChildRequest, fill)
