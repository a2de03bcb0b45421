"""What the modules of the three kinds of job offered."""

from __future__ import annotations

from runner.kinds.registry import kind_of
from runner.specs.job import Job
from runner.suite.settings import built_in_settings


def fetch(job: Job) -> None:
    kind_of(job).fetch(job)


BUILT_IN_SETTINGS = built_in_settings()
