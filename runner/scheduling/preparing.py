"""Prepare a run's jobs side by side. `support/capacity.py` says how many of their processes run at once."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import Future, wait

from runner.kinds.registry import kind_of
from runner.scheduling.launcher import Launcher, PreparedJob
from runner.scheduling.refusals import Refusal
from runner.specs.job import Job
from runner.support import capacity, progress, stopping
from runner.support.units import count_text, duration_text

# Many threads only wait for a file that another is making.
_THREADS_PER_PROCESS = 4
_UPDATE_S = 0.5
# A job that is ready sooner found all in the cache, and says nothing about the pace.
_CACHED_WITHIN_S = 0.5
# A thread's processes end at once when dlm stops, but a download that has stalled is not waited for.
_STOPS_WITHIN_S = 3.0

Outcome = PreparedJob | Refusal


def prepared(launcher: Launcher, jobs: Sequence[Job]) -> Generator[tuple[Job, Outcome], None, None]:
    """Yield each job with its outcome, in the given order. Once the last has come, nothing is at work any more."""
    with_files = [job for job in jobs if kind_of(job).sources(job)]
    if len(with_files) < 2 or capacity.width() == 1:
        yield from ((job, launcher.prepare(job)) for job in jobs)
        return
    # Releases come first, one at a time, since a build may take the whole machine.
    for job in jobs:
        launcher.prepare_release(job)
    with progress.activity(f"preparing {count_text(len(with_files), 'job')}", announce=False) as activity:
        pool = _Pool(launcher, len(with_files), activity)
        try:
            futures = {job.id: pool.submit(job) for job in with_files}
            for job in jobs:
                yield job, pool.result(futures[job.id]) if job.id in futures else launcher.prepare(job)
        finally:
            pool.close()


def progress_text(total: int, seconds_taken: Sequence[float], elapsed_s: float) -> str:
    """Say how many jobs are ready, and how long the rest would take at the pace of those that needed work."""
    text = f"{len(seconds_taken)} ready"
    worked = sum(seconds > _CACHED_WITHIN_S for seconds in seconds_taken)
    if worked and (left := total - len(seconds_taken)):
        text += f", about {duration_text(max(1, round(elapsed_s / worked * left)))} left"
    return text


class _Pool:
    """Unlike those of `ThreadPoolExecutor`, its threads cannot keep dlm from exiting."""

    def __init__(self, launcher: Launcher, total: int, activity: progress.Activity) -> None:
        self._launcher = launcher
        self._total = total
        self._activity = activity
        self._waiting: queue.SimpleQueue[tuple[Job, Future[Outcome]] | None] = queue.SimpleQueue()
        self._is_closed = False
        self._seconds_taken: list[float] = []
        count = min(total, capacity.width() * _THREADS_PER_PROCESS)
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, job: Job) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._waiting.put((job, future))
        return future

    def result(self, future: Future[Outcome]) -> Outcome:
        while not wait([future], _UPDATE_S).done:
            stopping.check()
            elapsed_s = time.monotonic() - self._activity.started
            self._activity.update(progress_text(self._total, self._seconds_taken, elapsed_s))
        return future.result()

    def close(self) -> None:
        self._is_closed = True
        deadline = stopping.Deadline(_STOPS_WITHIN_S)
        with stopping.deferred():
            for _ in self._threads:
                self._waiting.put(None)
            for thread in self._threads:
                thread.join(deadline.timeout_s)

    def _work(self) -> None:
        capacity.share_in_this_thread()
        while (item := self._waiting.get()) and not self._is_closed:
            (job, future), started = item, time.monotonic()
            try:
                future.set_result(self._launcher.prepare(job))
            except BaseException as error:
                future.set_exception(error)
            self._seconds_taken.append(time.monotonic() - started)
