"""The verdicts on all the metrics of one report, which share one chance of a false alarm."""

from __future__ import annotations

from collections.abc import Sequence

from runner.analysis.estimates import Noise
from runner.analysis.matched_metrics import Match, MatchedMetrics, MetricChanges
from runner.analysis.noise import pooled
from runner.analysis.spreads import Spreads

LOOKS = (5, 10, 20, 40)
"""The rounds after which `--rounds auto` decides."""
FALSE_ALARM_CHANCE = 0.04
"""The chance that a report has any false regression. It lies under 1 in 20 because the t tests are not exact."""


def judge_matches(matches: Sequence[Match], spreads: Spreads, share: float = 1.0) -> list[MetricChanges]:
    """Return the changes of each match. Together they take `share` of a report's chance of a false alarm."""
    all_metrics = [MatchedMetrics(match, spreads) for match in matches]
    by_metric: dict[str, dict[MatchedMetrics, Noise]] = {}
    for metrics in all_metrics:
        for name, samples in metrics.samples.items():
            if samples.noise:
                by_metric.setdefault(name, {})[metrics] = samples.noise
    for name, noises in by_metric.items():
        for metrics, noise in zip(noises, pooled(list(noises.values())), strict=True):
            metrics.pooled[name] = noise
    level = FALSE_ALARM_CHANCE * share / max(1, sum(bool(metrics.tested) for metrics in all_metrics))
    return [metrics.outcome(level) for metrics in all_metrics]
