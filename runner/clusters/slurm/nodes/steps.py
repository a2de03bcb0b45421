"""Start a Slurm step on each node, follow them, and stop them all when one goes wrong."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runner.clusters.slurm.nodes import files
from runner.clusters.slurm.submission import FIRST_MISSING_PATH_STATUS, SharedPath
from runner.clusters.tasks import SECRETS_VARIABLE
from runner.errors import Interrupted
from runner.records import Attempt, Status
from runner.results.known_failures import with_known_failures
from runner.results.store import LOG
from runner.specs.job import Job
from runner.support import secrets, stopping
from runner.support.files import read_tail
from runner.support.processes import Ending, run_process
from runner.support.units import duration_text

_SILENCE_LIMIT_S = 120.0
_START_LIMIT_S = 300.0
_PROGRAM = "runner.clusters.slurm.nodes.node"
_POLL_S = 0.1
# A node that has crashed may be slower to say so than the others, which only lost their connection to it.
_GRACE_S = 3.0
_GRACE_FOR_THE_CAUSE_S = 20.0
# How PyTorch, Gloo, NCCL and plain sockets say that the other side has gone.
_PEER_IS_GONE = re.compile(
    r"(?i)connection ?(reset|closed|aborted)|broken ?pipe|closed by peer|remote process exited|DistNetworkError"
)
_END_OF_LOG_BYTES = 16 * 1024
_STOP_TIMEOUT_S = 20.0
_CONTAINER_ENDS_WITHIN_S = 1.0


class Step:
    """dlm's process on one node."""

    def __init__(
        self, job: Job, name: str, rank: int, attempt_folder: Path, shared_paths: Sequence[SharedPath]
    ) -> None:
        self.job = job
        self.name = name
        self.rank = rank
        self.folder = files.node_folder(attempt_folder, rank)
        self.attempt: Attempt | None = None
        self.loss = ""
        """Why it will leave no attempt, though nobody stopped it."""
        self.output = ""
        self._shared_paths = shared_paths
        self._thread = threading.Thread(target=self._run, name=name)
        self._given_up = False
        self._heartbeat, self._heard_at = "", time.monotonic()

    def start(self) -> None:
        self.folder.mkdir()
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    @property
    def ends_the_job(self) -> bool:
        if self.attempt is None:
            return bool(self.loss)
        verdict = self.attempt.verdict
        if verdict.status is Status.FAIL and verdict.tests and self.fails_as_known:  # the others' tests must still run
            return False
        return verdict.status.is_red or verdict.status is Status.SKIPPED

    @property
    def fails_as_known(self) -> bool:
        return self.attempt is not None and with_known_failures(self.job, self.attempt).status is Status.XFAIL

    @property
    def lost_its_peer(self) -> bool:
        """Whether it may have gone wrong only because another node did."""
        return not self.loss and bool(_PEER_IS_GONE.search(read_tail(self.folder / LOG, _END_OF_LOG_BYTES)))

    @cached_property
    def log_tail(self) -> str:
        """The end of its log. It is read once, so ask only after the step has ended."""
        return read_tail(self.folder / LOG)

    def listen(self) -> None:
        """Give a node up that has been silent for too long."""
        heartbeat = self._heartbeat
        with suppress(OSError):
            heartbeat = (self.folder / files.HEARTBEAT).read_text() or heartbeat
        limit_s = _SILENCE_LIMIT_S if heartbeat else _START_LIMIT_S
        if heartbeat != self._heartbeat:
            self._heartbeat, self._heard_at = heartbeat, time.monotonic()
        elif time.monotonic() - self._heard_at > limit_s and not self.has_ended:
            self.loss = f"it gave no sign of life for {duration_text(limit_s)}"
            self._given_up = True

    def give_up(self) -> None:
        self._given_up = True
        if self._thread.ident:
            self._thread.join()

    def _run(self) -> None:
        # The batch job's GPUs are the first node's. Each step is told its own.
        env = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_GPUS"}
        env[SECRETS_VARIABLE] = secrets.for_another_process()
        argv = ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={self.name}", "--whole", "--export=ALL", "--mpi=none"]
        argv += [sys.executable, "-m", _PROGRAM, str(self.folder.parent), str(self.rank)]
        argv += [shared.path for shared in self._shared_paths]
        try:
            ending = run_process(argv, timeout_s=0, env=env, should_end=lambda _: self._given_up)
        except Interrupted:
            return
        except OSError as error:
            self.loss = f"srun could not be started: {error}"
            return
        self.output = ending.output
        self.attempt = files.read_attempt(self.folder)
        if not (self.attempt or self.loss or files.is_there(self.folder.with_name(files.STOP))):
            self.loss = self._cause_of(ending)

    def _cause_of(self, ending: Ending) -> str:
        code = ending.exit_code or 0
        if 0 <= (position := code - FIRST_MISSING_PATH_STATUS) < len(self._shared_paths):
            missing = self._shared_paths[position]
            return f"the node cannot see {missing.what}. {missing.remedy}"
        said = ending.output.strip().rpartition("\n")[2]
        how = "was cancelled or killed" if code > 128 or ending.died else "ended with no result"
        return f"its Slurm step {how}: {said}".rstrip(": ")


def run_steps(steps: Sequence[Step], attempt_folder: Path) -> None:
    """Return when every step has ended. Raises `Interrupted`."""

    def wait_until(condition: Callable[[], bool], timeout_s: float = 0) -> None:
        deadline = stopping.Deadline(timeout_s)
        while not (condition() or deadline.passed or all(step.has_ended for step in steps)):
            for step in steps:
                step.listen()
            stopping.sleep(_POLL_S)

    def went_wrong() -> bool:
        return any(step.ends_the_job for step in steps)

    try:
        for step in steps:
            step.start()
        wait_until(lambda: went_wrong() or all(files.is_there(step.folder / files.READY) for step in steps))
        if not went_wrong():
            (attempt_folder / files.START).touch()
            wait_until(went_wrong)
            wait_until(lambda: False, _GRACE_S)
            wait_until(
                lambda: any(step.ends_the_job and not step.lost_its_peer for step in steps), _GRACE_FOR_THE_CAUSE_S
            )
        (attempt_folder / files.STOP).touch()
        wait_until(lambda: False, _STOP_TIMEOUT_S)
    finally:
        for step in steps:
            step.give_up()
        if any(step.loss for step in steps) or stopping.received_signal():
            time.sleep(_CONTAINER_ENDS_WITHIN_S)  # that of a killed step ends by itself
    stopping.check()
