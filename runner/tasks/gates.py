"""Hold a task's score against its floors, and say whose fault a shortfall is."""

from __future__ import annotations

from dataclasses import dataclass

from runner.specs.task import TaskSpec, floor_share, relative_share

_SLACK = 1e-9
# MLPerf's own margin: an engine this near to the reference differs from it only as sound arithmetic may.
_ROUNDING_SHARE = 0.01


@dataclass(frozen=True)
class Floor:
    name: str
    value: float
    text: str

    def is_met_by(self, scores: dict[str, float]) -> bool:
        return scores.get(self.name, -1.0) >= self.value - _SLACK


def unit_of(name: str) -> str:
    return "" if name == "spearman" else "%"


def score_text(name: str, value: float) -> str:
    return f"{value:.4f}" if name == "spearman" else f"{value:.2f}%"


def absolute_floor(name: str, typed: float) -> Floor:
    value = floor_share(typed) * (100 if unit_of(name) else 1)
    return Floor(name, value, f"the floor of {score_text(name, value)}")


def relative_floor(task: TaskSpec, baseline_score: float) -> Floor:
    assert task.min_relative is not None
    name, share = task.gated_score, relative_share(task.min_relative)
    owner = task.baseline_name or ("the baseline" if task.baseline else "the reference")
    text = f"{100 * share:.6g}% of {owner}'s {score_text(name, baseline_score)}"
    return Floor(name, share * baseline_score, text)


def shortfall(floor: Floor, scores: dict[str, float]) -> str:
    if floor.name not in scores:
        return f"the model's output gives no {floor.name}"
    return f"{floor.name} is {score_text(floor.name, scores[floor.name])}, below {floor.text}"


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
    is_near = got >= own - _ROUNDING_SHARE * abs(own)
    if not floor.is_met_by(on_reference):
        loss = "quantizing cost accuracy" if is_quantized else "the model itself falls short"
        return f"{loss}, not the engine: it {there}" if is_near else f"{loss}, and the engine loses more: it {there}"
    if converted_to not in (None, "fp32"):
        return f"the engine's conversion to {converted_to} cost accuracy: unconverted, the model {there}"
    if is_near:
        return f"the engine's rounding tips it: the model {there}"
    return f"the engine runs this model wrongly: it {there}"
