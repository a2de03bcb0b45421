"""The host's side of a launch whose task is too large to store as batches."""

from __future__ import annotations

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from runner.errors import SetupError
from runner.kinds.work import LaunchContext
from runner.support import progress
from runner.support.cache import scratch_folder
from runner.support.cached_child import run_child
from runner.support.processes import on_cores
from runner.tasks.messages import (
    ANSWER_FILE,
    WORKER_RUNS_FILE,
    Batches,
    BatchRequest,
    ChildRequest,
    Scores,
    Streamed,
)
from runner.tasks.scoring import BadOutput, UnsuitedOutput
from runner.worker import protocol

_POLL_S = 0.05


class TaskStream:
    """Makes one launch's batches in a child process, on the job's own cores and only once its timing is over."""

    def __init__(self, request: BatchRequest, batches: Batches, context: LaunchContext) -> None:
        self._request = request
        self._batches = batches
        self._context = context
        self._worker_has_ended = threading.Event()
        self.folder = context.tidying.enter_context(scratch_folder("streams"))
        for name in (WORKER_RUNS_FILE, protocol.STREAM_OPEN_FILE):
            (self.folder / name).touch()
        pool = context.tidying.enter_context(ThreadPoolExecutor(1))
        context.tidying.callback(self._end)
        self._answer = pool.submit(self._feed)

    def scores(self) -> Scores:
        """Return the scores, once the worker has ended. Raises `BadOutput` and `SetupError`."""
        self._end()
        answer = self._answer.result()
        if answer.scores is None:
            raise UnsuitedOutput(answer.fault) if answer.is_unsuited else BadOutput(answer.fault)
        if answer.digest != self._batches.digest:
            raise SetupError(f"the task's data {self._request.data} changed during the run", "Run the job again.")
        return answer.scores

    def _end(self) -> None:
        self._worker_has_ended.set()
        (self.folder / WORKER_RUNS_FILE).unlink(missing_ok=True)

    def _feed(self) -> Streamed:
        try:
            while not os.path.lexists(self._context.out / protocol.WANTS_BATCHES_FILE):
                if self._worker_has_ended.wait(_POLL_S):
                    return Streamed(fault=f"the engine ran 0 of its {self._batches.count:,} batches")
            return self._run_child()
        finally:
            (self.folder / protocol.STREAM_OPEN_FILE).unlink(missing_ok=True)

    def _run_child(self) -> Streamed:
        request = ChildRequest("stream", batches=self._request, out=str(self._context.out.absolute()))
        title = f"scoring on {Path(self._request.data).name}"
        with on_cores(self._context.cores), progress.activity(title, announce=False) as activity:
            child = run_child("runner.tasks.child", request, self.folder, activity, timeout_s=0)
        if not child.ending.succeeded:
            raise SetupError(f"the process that was making the task's batches {child.ending}", log=child.log)
        return msgspec.json.decode((self.folder / ANSWER_FILE).read_bytes(), type=Streamed)
