"""A scenario of MLPerf's LoadGen."""

from __future__ import annotations

from typing import Literal

from runner.specs.base import Frozen

Scenario = Literal["single-stream", "multi-stream", "server", "offline"]

DEFAULT_DURATION_S = 1.0
OFFICIAL_DURATION_S = 600.0
"""From https://github.com/mlcommons/inference/blob/b66003e10e2d/loadgen/mlperf.conf"""
METRICS: dict[Scenario, str] = {
    "single-stream": "single_stream_latency",
    "multi-stream": "multi_stream_latency",
    "server": "server_throughput",
    "offline": "offline_throughput",
}
FIXED_RATE_METRIC = "server_latency"
"""That of a server whose rate is given."""
ALL_METRICS = (*METRICS.values(), FIXED_RATE_METRIC)


class ScenarioSpec(Frozen, frozen=True):
    kind: Scenario
    latency_bound_s: float | None = None
    rate: float | None = None
    samples_per_query: int | None = None
    duration_s: float | None = None
    official: bool = False

    @property
    def least_duration_s(self) -> float:
        return OFFICIAL_DURATION_S if self.official else self.duration_s or DEFAULT_DURATION_S
