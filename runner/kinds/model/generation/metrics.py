"""The metrics of a generation, and the warning of an engine that compiles for each length."""

from __future__ import annotations

import math
from collections.abc import Iterable
from statistics import fmean, median

import numpy as np

from runner.accuracy.generation.judging import Agreement
from runner.records import Metric
from runner.worker.generation.messages import GenerationResult, is_much_slower

_PERCENTILES = (50, 90, 99)
_COMPILES = "the engine compiles again for each length"


def token_times(result: GenerationResult) -> tuple[float, ...]:
    return tuple(time for times in result.later_tokens_ms for time in _usable(times))


def speed_metrics(result: GenerationResult, batch: int) -> dict[str, Metric]:
    first_ms, later_ms = _usable(result.first_token_ms), token_times(result)
    if not (first_ms and later_ms):
        return {}
    # Later tokens cost more than earlier ones, so a generation counts with its mean.
    per_token_ms = median(fmean(times) for times in map(_usable, result.later_tokens_ms) if times)
    percentiles = zip(_PERCENTILES, np.percentile(later_ms, _PERCENTILES), strict=True)
    return {
        "ttft": Metric(median(first_ms), "ms", "lower"),
        "time_per_token": Metric(per_token_ms, "ms", "lower"),
        **{f"time_per_token_p{rank}": Metric(float(value), "ms", "lower") for rank, value in percentiles},
        "tokens_per_second": Metric(batch * 1000 / per_token_ms, "tokens/s", "higher"),
    }


def agreement_metrics(agreement: Agreement | None) -> dict[str, Metric]:
    if agreement is None:
        return {}
    return {
        "kl_divergence": Metric(agreement.mean_kl),
        "kl_divergence_max": Metric(agreement.max_kl),
        "top1_agreement": Metric(agreement.top1),
        "max_diff": Metric(agreement.max_diff),
    }


def recompiling_text(result: GenerationResult) -> str:
    found, later_ms = result.recompiling, token_times(result)
    if found is None:
        return ""
    if not found.new_length_ms:
        return _COMPILES
    text = (
        f"{_COMPILES}: a step takes {found.new_length_ms:.4g} ms at a new one and {found.same_length_ms:.4g} ms again"
    )
    if not later_ms:
        return text
    is_included = median(later_ms) > (found.new_length_ms + found.same_length_ms) / 2
    if is_included or is_much_slower(median(later_ms), found.same_length_ms):
        return f"{text}. The times per token include that"
    return f"{text}. The timing repeats lengths that the engine has kept, so a new prompt would be slower"


def _usable(times: Iterable[float]) -> list[float]:
    return [time for time in times if 0 < time < math.inf]
