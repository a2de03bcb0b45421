"""Run the batches of a task, which the host has made or is making."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from runner.worker import protocol
from runner.worker.engines import Engine
from runner.worker.failures import EngineFailure
from runner.worker.generation.losses import as_losses
from runner.worker.inputs import load_inputs
from runner.worker.journal import Journal
from runner.worker.protocol import BatchStream, Request
from runner.worker.values import save_values

_POLL_S = 0.002


def run_batches(engine: Engine, request: Request, journal: Journal) -> None:
    if not (request.batches or request.batch_stream):
        return
    journal.enter("task", "")
    paths = _as_they_come(request.batch_stream, journal.out) if request.batch_stream else request.batches
    for index, path in enumerate(paths):
        inputs = load_inputs(path)
        try:
            engine.prepare(inputs)
            if journal.progress.phase != "task":
                journal.enter("task")
            outputs = engine.run(inputs, request.batch_outputs or request.kept_outputs)
            if request.batch_tokens:
                outputs = as_losses(outputs, inputs, request.batch_tokens)
        except EngineFailure as failure:
            context = f"batch {index + 1} of the task"
            raise EngineFailure(
                failure.kind, failure.message, "task", is_in_log=failure.is_in_log, context=context
            ) from failure
        save_values(journal.out / protocol.batch_file(index), outputs)
        journal.update(batches_written=index + 1)


def _as_they_come(stream: BatchStream, out: Path) -> Iterator[str]:
    """Wait for each batch. Where the host stops early, it knows why, and says so in the row."""
    (out / protocol.WANTS_BATCHES_FILE).touch()
    for number in range(stream.count):
        path = Path(stream.folder, protocol.batch_input_file(number))
        while not path.exists():
            if not Path(stream.folder, protocol.STREAM_OPEN_FILE).exists():
                return
            time.sleep(_POLL_S)
        yield str(path)
