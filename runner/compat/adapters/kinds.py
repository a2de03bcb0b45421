"""What the modules of the three kinds of job offered."""

from __future__ import annotations

from runner.kinds.registry import kind_of
from runner.specs.job import Job


def fetch(job: Job) -> None:
    kind_of(job).fetch(job)
