"""Make one verdict of those of a MAD model's nodes."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from runner.kinds.mad.kind import mad_model_of
from runner.kinds.mad.points import RESULT_NAMES, RESULTS
from runner.kinds.script import nodes
from runner.records import SENSOR_METRICS, Status, Verdict
from runner.specs.job import Job


def joined(job: Job, verdicts: Sequence[Verdict]) -> Verdict:
    """Join the verdicts of a job's nodes. Of several results files, the first that passes stands for the job."""
    spec, first = mad_model_of(job), verdicts[0]
    with_file = next((verdict for verdict in verdicts if verdict.details.get(RESULTS)), None)
    if not spec.multiple_results or first.status is not Status.PASS:
        whole = nodes.joined(verdicts)
        if with_file and with_file is not first:  # perf.csv names its lines after these rows
            rows = {key: with_file.details[key] for key in (RESULTS, RESULT_NAMES)}
            return replace(whole, details=whole.details | rows)
        return whole
    if with_file is None:
        reason = f"no node wrote a result to its multiple_results file, {spec.multiple_results}"
        return replace(nodes.joined(verdicts), status=Status.FAIL, reason=reason)
    sensors = [
        replace(
            verdict, tests=(), metrics={name: verdict.metrics[name] for name in verdict.metrics.keys() & SENSOR_METRICS}
        )
        for verdict in verdicts
        if verdict is not with_file
    ]
    if sum(bool(verdict.details.get(RESULTS)) for verdict in verdicts) > 1:
        note = f"several nodes wrote {spec.multiple_results}, and the first one's counts"
        with_file = replace(with_file, notes=(*with_file.notes, note))
    return nodes.joined([with_file, *sensors])
