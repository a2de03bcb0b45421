"""Hold a task's score against its floors, and say whose fault a shortfall is."""

from __future__ import annotations

import math
from dataclasses import dataclass

from runner.specs.task import PERPLEXITY, TaskSpec, floor_share, relative_share

_SLACK = 1e-9
# MLPerf's own margin: an engine this near to the reference differs from it only as sound arithmetic may.
_ROUNDING_SHARE = 0.01
_LARGEST_GAIN = 0.05


@dataclass(frozen=True)
class Floor:
    """The worst score that passes, which for a perplexity is the highest."""

    name: str
    value: float
    text: str

    def is_met_by(self, scores: dict[str, float]) -> bool:
        if self.name == PERPLEXITY:
            return scores.get(self.name, math.inf) <= self.value + _SLACK
        return scores.get(self.name, -1.0) >= self.value - _SLACK


def unit_of(name: str) -> str:
    return "" if name in ("spearman", PERPLEXITY) else "%"


def score_text(name: str, value: float) -> str:
    if name == PERPLEXITY:
        return f"{value:.6g}"
    return f"{value:.4f}" if name == "spearman" else f"{value:.2f}%"


def absolute_floor(name: str, typed: float) -> Floor:
    value = floor_share(typed) * (100 if unit_of(name) else 1)
    return Floor(name, value, f"the floor of {score_text(name, value)}")


def perplexity_limit(highest: float) -> Floor:
    return Floor(PERPLEXITY, highest, f"the limit of {highest:g}")


def relative_floor(task: TaskSpec, baseline_score: float) -> Floor:
    assert task.min_relative is not None
    name, share = task.gated_score, relative_share(task.min_relative)
    owner = task.baseline_name or ("the baseline" if task.baseline else "the reference")
    if name == PERPLEXITY:
        highest, own = baseline_score / share, score_text(name, baseline_score)
        return Floor(name, highest, f"{score_text(name, highest)}, which is {owner}'s {own} divided by {share:g}")
    text = f"{100 * share:.6g}% of {owner}'s {score_text(name, baseline_score)}"
    return Floor(name, share * baseline_score, text)


def shortfall(floor: Floor, scores: dict[str, float]) -> str:
    if floor.name not in scores:
        return f"the model's output gives no {floor.name}"
    side = "above" if floor.name == PERPLEXITY else "below"
    return f"{floor.name} is {score_text(floor.name, scores[floor.name])}, {side} {floor.text}"


def too_good(scores: dict[str, float], on_reference: dict[str, float]) -> str:
    """No rounding lowers a perplexity by much. A mask that lets a token see the next one does."""
    got, own = scores.get(PERPLEXITY, math.inf), on_reference.get(PERPLEXITY, 0.0)
    if got >= own * (1 - _LARGEST_GAIN):
        return ""
    figures = f"is {score_text(PERPLEXITY, got)}, and the same model's on the reference {score_text(PERPLEXITY, own)}"
    return f"perplexity {figures}; the engine runs this model wrongly, and may let tokens see later ones"


def blame(
    floor: Floor,
    scores: dict[str, float],
    on_reference: dict[str, float],
    *,
    converted_to: str | None,
    is_quantized: bool,
) -> str:
    """Say whether the engine or the model is at fault, from the same model's score on the reference."""
    own, got = on_reference.get(floor.name, 0.0), scores.get(floor.name, 0.0)
    there = f"scores {score_text(floor.name, own)} on the reference"
    loss_of_engine = got - own if floor.name == PERPLEXITY else own - got
    is_near = loss_of_engine <= _ROUNDING_SHARE * abs(own)
    if not floor.is_met_by(on_reference):
        loss = "quantizing cost accuracy" if is_quantized else "the model itself falls short"
        return f"{loss}, not the engine: it {there}" if is_near else f"{loss}, and the engine loses more: it {there}"
    if converted_to not in (None, "fp32"):
        return f"the engine's conversion to {converted_to} cost accuracy: unconverted, the model {there}"
    if is_near:
        return f"the engine's rounding tips it: the model {there}"
    return f"the engine runs this model wrongly: it {there}"
