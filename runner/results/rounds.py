"""Which rounds and tries of a job are still to be launched."""

from __future__ import annotations

import math
from collections.abc import Iterable

from runner.records import Attempt, Status
from runner.results.known_failures import with_known_failures
from runner.specs.job import Job

# Further rounds of these would cost time and tell nothing new.
_FINAL = (Status.ERROR, Status.UNSUPPORTED, Status.TIMEOUT, Status.SKIPPED)


class Rounds:
    """A job's attempts so far. Adding one, and asking what comes next, take the same time however many there are."""

    def __init__(self, job: Job, attempts: Iterable[Attempt], retries: int, *, earlier_retries: int | None = None):
        """`earlier_retries` is what the given attempts were allowed. More now must not reopen their rounds."""
        self._job = job
        self._retries = retries
        self._tries: dict[int, list[Attempt]] = {}
        self._final: set[int] = set()
        self._first_open = 1
        for attempt in attempts:
            self.add(attempt)
        self._earlier_retries = {}
        if earlier_retries is not None:
            self._earlier_retries = dict.fromkeys(self._tries, min(retries, earlier_retries))

    def add(self, attempt: Attempt) -> None:
        if attempt.verdict.status is Status.CANCELLED:
            return
        self._tries.setdefault(attempt.round, []).append(attempt)
        if attempt.verdict.status in _FINAL:
            self._final.add(attempt.round)
        else:
            self._final.discard(attempt.round)

    def needs_launch(self, round_number: int) -> bool:
        """Whether this round still lacks a result, or has earned another try."""
        if min(self._final, default=math.inf) < round_number:
            return False
        if not (tries := self._tries.get(round_number)):
            return True
        retries = self._earlier_retries.get(round_number, self._retries)
        return len(tries) <= retries and with_known_failures(self._job, tries[-1]).status.is_red

    def next_round(self, last: int) -> int | None:
        """Return the first round, up to the last, that needs a launch."""
        while self._first_open <= last and not self.needs_launch(self._first_open):
            self._first_open += 1
        return self._first_open if self._first_open <= last else None
