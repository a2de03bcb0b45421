"""A model of a MAD or madengine suite. It downloads inside its container, so it has no sources to fetch ahead."""

from __future__ import annotations

from collections.abc import Sequence

from runner.kinds.script.kind import KindWithOwnMetrics
from runner.kinds.work import Command, LaunchContext, Work
from runner.records import Row, Verdict
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.specs.release import Runtime


class MadKind(KindWithOwnMetrics):
    csv_format = "perf-csv"

    def prepare(self, job: Job, runtime: Runtime) -> Work:
        from runner.kinds.mad import self_managed, work

        return self_managed.prepare(job, runtime) if job.starts_own_tasks else work.prepare(job, runtime)

    def preview(self, job: Job, context: LaunchContext) -> Command:
        from runner.kinds.mad import self_managed, work

        return self_managed.preview(job, context) if job.starts_own_tasks else work.preview(job, context)

    def joined(self, job: Job, verdicts: Sequence[Verdict]) -> Verdict:
        from runner.kinds.mad import nodes

        return nodes.joined(job, verdicts)

    def current(self, row: Row) -> Row:
        from runner.kinds.mad.points import current

        return current(row)

    def aligned(self, baseline: Row, candidate: Row) -> Row:
        from runner.kinds.mad.points import aligned

        return aligned(baseline, candidate)


def mad_model_of(job: Job) -> MadSpec:
    assert isinstance(job.work, MadSpec)
    return job.work


KIND = MadKind()
