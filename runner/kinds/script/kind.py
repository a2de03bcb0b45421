"""A script or test program."""

from __future__ import annotations

from collections.abc import Sequence

from runner.kinds.interface import Kind
from runner.kinds.work import Command, LaunchContext, Work
from runner.records import Verdict
from runner.specs.base import Better
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.specs.script import ScriptSpec
from runner.specs.sources import Source


class KindWithOwnMetrics(Kind):
    """Its jobs name their metrics themselves, so what a metric means is read from its name and unit."""

    descriptive_metrics = ("max_diff",)

    def direction_of(self, name: str, unit: str) -> Better | None:
        from runner.kinds.script.evidence.metric_names import direction_of

        return direction_of(name, unit)

    def must_be_positive(self, name: str, unit: str) -> bool:
        from runner.kinds.script.evidence.metric_names import must_be_positive

        return must_be_positive(name, unit)


class ScriptKind(KindWithOwnMetrics):
    def prepare(self, job: Job, runtime: Runtime) -> Work:
        from runner.kinds.script import work

        return work.prepare(job, runtime)

    def preview(self, job: Job, context: LaunchContext) -> Command:
        from runner.kinds.script import work

        return work.preview(job, context)

    def sources(self, job: Job) -> list[Source]:
        return list(script_of(job).files.values())

    def longest_launch_s(self, job: Job) -> float:
        from runner.kinds.script.remaining_tests import MAX_HANGS, runs_only_gtest

        return job.timeout_s * (1 + MAX_HANGS) if runs_only_gtest(script_of(job)) else job.timeout_s

    def joined(self, job: Job, verdicts: Sequence[Verdict]) -> Verdict:
        from runner.kinds.script.nodes import joined

        return joined(verdicts, needs_evidence=not script_of(job).exit_code_only)


def script_of(job: Job) -> ScriptSpec:
    assert isinstance(job.work, ScriptSpec)
    return job.work


KIND = ScriptKind()
