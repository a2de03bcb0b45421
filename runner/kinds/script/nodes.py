"""Make one verdict of what the nodes of a script have each reported."""

from __future__ import annotations

import re
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from runner.kinds.script.evidence.collected import Evidence
from runner.records import SENSOR_METRICS, CaseResult, Metric, Status, Verdict, without_point
from runner.support.metric_units import is_rate, is_time
from runner.support.units import names_text


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})(?![a-z])")


_RATES = _any_word("throughput|bandwidth|[fqitr]ps|[gt]?flops")
_TOTALS = _any_word("errors|failures?|failed|timeouts|mismatch(es)?|nans?|power|energy")
_PEAKS = _any_word("memory|mem|v?ram|rss|bytes|[kmg]i?b|temperature|max(imum)?|peak|worst|diff|err(or)?")
_AVERAGES = _any_word("mean|avg|average|rate|ratio")
_LOWEST = _any_word("min(imum)?")


def joined(verdicts: Sequence[Verdict], *, needs_evidence: bool = True) -> Verdict:
    """Join the nodes' tests and metrics to the first verdict, which decides the status."""
    first = verdicts[0]
    by_name: dict[str, list[Metric]] = {}
    for verdict in verdicts:
        for name, metric in verdict.metrics.items():
            by_name.setdefault(name, []).append(metric)
    metrics, ways = {}, dict[str, list[str]]()
    mixed = [name for name, readings in by_name.items() if len({one.unit for one in readings}) > 1]
    for name, readings in by_name.items():
        if name in mixed:
            continue
        way, value = _combined(name, readings)
        metrics[name] = replace(readings[0], value=value)
        if len(readings) > 1 and name not in SENSOR_METRICS:
            ways.setdefault(way, []).append(name)
    notes = [f"{names_text(names)}: the {way} over the nodes" for way, names in ways.items()]
    whole = replace(first, metrics=metrics, tests=_worst_tests(verdicts), notes=(*first.notes, *notes))

    if whole.status is not Status.PASS:
        return whole
    if mixed:
        return replace(whole, status=Status.ERROR, reason=f"the nodes report {mixed[0]} in different units")
    if whole.tests and all(test.status is Status.SKIPPED for test in whole.tests):
        return replace(whole, status=Status.INCONCLUSIVE, reason="no test ran on any node")
    if needs_evidence and not (whole.tests or metrics.keys() - set(SENSOR_METRICS)):
        reason = "every node exited with status 0, and none reported a result. Print `performance: <number> <name>`."
        return replace(whole, status=Status.INCONCLUSIVE, reason=reason)
    return whole


def as_share(verdict: Verdict, evidence: Evidence) -> Verdict:
    """A node whose tests were all skipped has done its share. `joined` asks that some node ran one."""
    only_skipped = verdict.tests and all(test.status is Status.SKIPPED for test in verdict.tests)
    if verdict.status is Status.INCONCLUSIVE and only_skipped and not evidence.undecided:
        return replace(verdict, status=Status.PASS, reason="")
    return verdict


def _combined(name: str, readings: Sequence[Metric]) -> tuple[str, float]:
    """Combine a metric as madengine does: each node's rate is its own share, and its time or score is the job's."""
    values, metric, words = [one.value for one in readings], readings[0], without_point(name).lower()
    is_share = metric.unit == "%" or "utilization" in words
    if not (is_time(metric.unit) or is_share) and (is_rate(metric.unit) or _RATES.search(words)):
        return "sum", sum(values)
    is_average = is_share or bool(_AVERAGES.search(words))
    if _TOTALS.search(words) and not (is_average or is_time(metric.unit)):
        return "sum", sum(values)
    # A mean would let sound nodes hide one whose answers are wrong.
    if _LOWEST.search(words) and metric.better != "lower":  # the `min` of a time may be minutes
        return "minimum", min(values)
    if _PEAKS.search(f"{words} {metric.unit.lower()}"):
        return "maximum", max(values)
    if metric.better or is_share:
        return "mean", fmean(values)
    return "sum", sum(values)


def _worst_tests(verdicts: Sequence[Verdict]) -> tuple[CaseResult, ...]:
    tests: dict[str, CaseResult] = {}
    for test in (test for verdict in verdicts for test in verdict.tests):
        if test.name not in tests or test.status.overrules(tests[test.name].status):
            tests[test.name] = test
    return tuple(tests.values())
