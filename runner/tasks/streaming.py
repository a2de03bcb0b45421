"""Hand a worker its batches as it runs them, and score its outputs as they come, so that neither fills a disk."""

from __future__ import annotations

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from runner.support.cached_child import report_progress
from runner.support.files import UnsafeFile, open_untrusted
from runner.tasks.batching import Batcher
from runner.tasks.messages import LARGEST_BATCH_OUTPUT_BYTES, WORKER_RUNS_FILE, RowTarget, Streamed
from runner.tasks.scoring import BadOutput, Scorer, UnsuitedOutput
from runner.worker.protocol import batch_file, batch_input_file
from runner.worker.values import BadValues, load_values, save_values

MAX_WAITING_BATCHES = 4
_POLL_S = 0.002


def stream_batches(batcher: Batcher, folder: Path, out: Path) -> Streamed:
    """Write batches into `folder`, and score what the worker leaves in `out`. Raises `SetupError`."""
    scorer = Scorer(batcher.reading)
    waiting: deque[tuple[int, list[RowTarget]]] = deque()

    def score_oldest() -> None:
        number, rows = waiting.popleft()
        name = batch_file(number)
        _wait_for(out / name, folder)
        with open_untrusted(out, name, limit_bytes=LARGEST_BATCH_OUTPUT_BYTES) as file:
            scorer.add(load_values(file), rows)
        (folder / batch_input_file(number)).unlink()
        with suppress(OSError):
            (out / name).unlink()

    try:
        for number, (feeds, rows) in enumerate(batcher):
            if len(waiting) == MAX_WAITING_BATCHES:
                score_oldest()
            save_values(folder / batch_input_file(number), feeds)
            waiting.append((number, rows))
            report_progress(f"{batcher.samples_done:,.0f} of {batcher.samples:,} samples")
        while waiting:
            score_oldest()
    except (BadOutput, BadValues, UnsafeFile) as error:
        return Streamed(fault=str(error), is_unsuited=isinstance(error, UnsuitedOutput))
    return Streamed(scorer.finish(), batcher.summary().digest)


def _wait_for(output: Path, folder: Path) -> None:
    while True:
        # In this order, since the worker may write its last output and end between the two looks.
        has_ended = not (folder / WORKER_RUNS_FILE).exists()
        if os.path.lexists(output):
            return
        if has_ended:
            raise BadOutput(f"the engine left no {output.name}")
        time.sleep(_POLL_S)
