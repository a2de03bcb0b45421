"""Carry out what a run still lacks: prepare every job, then launch them, as many at once as there are GPUs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

from msgspec.structs import replace

from runner.errors import Interrupted
from runner.records import Attempt, Gpu, Status
from runner.results.known_failures import with_known_failures
from runner.results.rounds import Rounds
from runner.results.rows import planned_rounds
from runner.results.store import RunFolder, read_run
from runner.scheduling.batches import Batch, batches_of, launch_order, split_by_gpus
from runner.scheduling.gpu_pool import needs_gpus
from runner.scheduling.launcher import Allocation, Launcher, PreparedJob
from runner.scheduling.preparing import prepared
from runner.scheduling.refusals import Refusal
from runner.scheduling.turns import Slots, Turn
from runner.specs.job import Job
from runner.support import progress, stopping
from runner.support.units import count_text, duration_text


class Scheduler:
    def __init__(self, folder: RunFolder, launcher: Launcher, jobs: Sequence[Job]) -> None:
        self._folder = folder
        self._launcher = launcher
        self._schedule = launcher.schedule
        self._jobs = jobs
        self._attempts = {job.id: folder.attempts(job.id) for job in jobs}
        retries, earlier = self._schedule.retries, folder.plan.schedule.retries
        self._rounds = {job.id: Rounds(job, self._attempts[job.id], retries, earlier_retries=earlier) for job in jobs}
        self._ready: dict[str, PreparedJob] = {}
        self._counting = threading.Lock()
        self._failure: BaseException | None = None
        self._budget: stopping.Deadline | None = None
        """For the rounds that `auto` adds to the first."""
        self._done = sum(self._next_round(job) is None for job in jobs)

    def run(self) -> None:
        self._prepare()
        ready = [job for job in self._jobs if job.id in self._ready]
        rounds = planned_rounds(self._schedule)
        self._dispatch(ready, rounds)
        if self._schedule.rounds == "auto":
            self._settle_timings(ready, rounds)

    def _prepare(self) -> None:
        """Prepare every job before the first launch, so that no build or reference competes with a timed job."""
        with closing(prepared(self._launcher, [job for job in self._jobs if self._owed_round(job)])) as outcomes:
            for job, outcome in outcomes:
                while isinstance(outcome, Refusal) and (round_number := self._owed_round(job)):
                    self._refuse(job, outcome, round_number)
                    if self._owed_round(job):
                        outcome = self._launcher.prepare(job)
                if isinstance(outcome, PreparedJob):
                    self._ready[job.id] = outcome

    def _settle_timings(self, ready: list[Job], rounds: int) -> None:
        """Add rounds for the jobs whose comparison is undecided, until none is or the budget is spent."""
        from runner.analysis.comparison import undecided_jobs
        from runner.analysis.measurements import LOOKS

        budget = self._budget = stopping.Deadline(self._schedule.rounds_budget_s)
        while True:
            undecided = undecided_jobs(read_run(self._folder.path))
            rounds += 1
            jobs = [job for job in ready if job.id in undecided and self._can_continue(job, rounds)]
            if not jobs:
                return
            if budget.passed:
                progress.say(f"the budget for more rounds is spent, with {count_text(len(jobs), 'job')} undecided")
                return
            progress.say(
                f"round {rounds} of at most {LOOKS[-1]}, for {count_text(len(jobs), 'job')}{self._time_left_text()}"
            )
            self._dispatch(jobs, rounds, budget)

    def _dispatch(self, jobs: list[Job], last_round: int, budget: stopping.Deadline | None = None) -> None:
        """Launch the jobs up to this round, with a thread for each batch, and wait for them all."""
        pool = self._launcher.pool
        # The widest first: later, they would leave GPUs idle while they wait for the last one.
        batches = sorted(self._batches(jobs), key=lambda batch: -max(map(pool.count_for, batch)))
        gpus = list({(gpu.vendor, gpu.index): gpu for job in jobs for gpu in pool.usable_by(job)}.values())
        width = min(self._schedule.parallel or len(gpus) or 1, len(batches))
        slots = Slots(width, gpus, cpu_jobs_overlap=bool(self._schedule.parallel))
        threads = []
        with stopping.deferred():
            try:
                for batch in batches:
                    with ExitStack() as stack:
                        turn = stack.enter_context(closing(Turn(batch, slots, self._launcher, self._gpus_of(batch))))
                        turn.wait_for_slot()
                        if self._failure or (budget and budget.passed):
                            break
                        turn.take()
                        stack.pop_all()
                    thread = threading.Thread(target=self._work, args=(batch, last_round, turn), name=batch[0].id)
                    thread.start()
                    threads.append(thread)
            finally:
                for thread in threads:
                    thread.join()
        stopping.check()
        if self._failure:
            raise self._failure

    def _batches(self, jobs: list[Job]) -> list[Batch]:
        """Form batches from all the ready jobs, so that in further rounds a job keeps its partners and its GPUs."""
        ready = [job for job in self._jobs if job.id in self._ready]
        wanted = {job.id for job in jobs}
        batches = []
        for batch in batches_of(ready, self._schedule):
            for part in split_by_gpus(batch, self._launcher.pool):
                if members := tuple(job for job in part if job.id in wanted):
                    batches.append(members)
        return batches

    def _gpus_of(self, batch: Batch) -> tuple[Gpu, ...]:
        """Return the GPUs that the batch last had on this host."""
        attempts = [attempt for job in batch for attempt in self._attempts[job.id]]
        return next((one.gpus for one in attempts[::-1] if one.gpus and one.host == self._launcher.host), ())

    def _work(self, batch: Batch, last_round: int, turn: Turn) -> None:
        seed = f"{self._schedule.seed} {batch[0].id}"
        with closing(turn):
            try:
                for round_number in range(1, last_round + 1):
                    for job in launch_order(batch, round_number, seed):
                        while self._needs_launch(job, round_number) and not self._failure:
                            stopping.check()
                            others = (other for other in batch if other is not job)
                            is_last = round_number == last_round and not any(
                                self._needs_launch(other, round_number) for other in others
                            )
                            self._launch_once(job, round_number, turn.for_launch(is_last=is_last))
            except Interrupted:
                pass
            except BaseException as error:
                self._failure = error

    def _launch_once(self, job: Job, round_number: int, allocation: Allocation) -> None:
        number = self._folder.next_number(job.id, round_number)
        folder = self._folder.attempt_folder(job.id, round_number, number)
        where = ""
        if allocation.gpus and needs_gpus(job):
            where = ", GPU " + ",".join(str(gpu.index) for gpu in allocation.gpus)
        turn = f"{self._turn_text(round_number, number)}{self._time_left_text()}"
        with progress.activity(f"running {job.title}{where}{turn}"):
            attempt = self._launcher.launch(job, self._ready[job.id], allocation, folder)
        self._record(job, replace(attempt, round=round_number, number=number))

    def _refuse(self, job: Job, refusal: Refusal, round_number: int) -> None:
        number = self._folder.next_number(job.id, round_number)
        attempt = self._launcher.refuse(job, refusal, self._folder.attempt_folder(job.id, round_number, number))
        self._record(job, replace(attempt, round=round_number, number=number))

    def _record(self, job: Job, attempt: Attempt) -> None:
        was_open = self._next_round(job) is not None
        with stopping.deferred():
            self._attempts[job.id].append(self._folder.record(attempt))
            self._rounds[job.id].add(attempt)
        with self._counting:
            if was_open and self._next_round(job) is None:
                self._done += 1
            count = f"[{self._done}/{len(self._jobs)}]"
        status = with_known_failures(job, attempt).status
        took = f" ({duration_text(attempt.seconds)})" if attempt.seconds else ""
        turn = self._turn_text(attempt.round, attempt.number)
        progress.say(f"{count} {status}: {job.title}{turn}{took}", style=_style_of(status))

    def _turn_text(self, round_number: int, number: int) -> str:
        text = ""
        if self._schedule.rounds != 1:
            text += f", round {round_number}"
        if number > 1:
            text += f", try {number}"
        return text

    def _time_left_text(self) -> str:
        if not (self._budget and self._schedule.rounds_budget_s):
            return ""
        left_s = self._budget.remaining_s(self._schedule.rounds_budget_s)
        return f", {duration_text(int(left_s))} left of {duration_text(self._schedule.rounds_budget_s)}"

    def _needs_launch(self, job: Job, round_number: int) -> bool:
        return self._rounds[job.id].needs_launch(round_number)

    def _can_continue(self, job: Job, round_number: int) -> bool:
        if self._needs_launch(job, round_number):
            return True
        return any(attempt.round >= round_number for attempt in self._attempts[job.id])

    def _next_round(self, job: Job) -> int | None:
        return self._rounds[job.id].next_round(planned_rounds(self._schedule))

    def _owed_round(self, job: Job) -> int | None:
        return self._next_round(job) or self._next_auto_round(job)

    def _next_auto_round(self, job: Job) -> int | None:
        """Return the extra round that a resumed run may owe to a job that has had its planned ones."""
        if self._schedule.rounds != "auto" or self._folder.had_ended:
            return None
        last = max((attempt.round for attempt in self._attempts[job.id]), default=0)
        return last + 1 if self._needs_launch(job, last + 1) else None


def _style_of(status: Status) -> str:
    if status.is_red:
        return "red"
    return "green" if status is Status.PASS else "yellow"
