"""What the check layer by layer showed, and what that makes of a job's verdict."""

from __future__ import annotations

import dataclasses
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from runner.accuracy.layers.info import Finding, Findings, Layer
from runner.accuracy.model_info import Habit, HabitName
from runner.kinds.model.habits import DESIGNS, FP16_SUMS, SATURATION
from runner.kinds.model.values import ValueVerdict
from runner.records import OutputResult, Status, Verdict

DETAILS_KEY = "layers"
LAYER_CASE = "a layer's end"
"""The `case` of the `OutputResult` of a wrong layer."""


@dataclass(frozen=True)
class LayerFindings:
    layers: tuple[Layer, ...] = ()
    examined: Findings = field(default_factory=Findings)
    group: int = 0
    """The group of samples that the layers were fed from."""
    problem: str = ""
    """Why no layer was checked."""
    has_fast_math: bool = False

    @property
    def habits(self) -> tuple[Habit, ...]:
        """The engine's habits by design that some layers showed, each with all the products that have it."""
        found: dict[HabitName, Habit] = {}
        for finding in self._with_outcome("right"):
            if habit := finding.habit:
                earlier = found[habit.name].at if habit.name in found else ()
                found[habit.name] = replace(habit, at=(*earlier, *habit.at))
        return tuple(found.values())

    @property
    def notes(self) -> list[str]:
        notes = []
        for habit in self.habits:
            own = [each for each in self._with_outcome("right") if each.habit and each.habit.name == habit.name]
            notes.append(f"{self._some(own)} {DESIGNS[habit.name].note}")
        return [*notes, *self.doubts]

    @property
    def doubts(self) -> list[str]:
        if self.problem:
            return [f"only the weaker end-to-end check was made, and none layer by layer, since {self.problem}"]
        doubts = []
        if undecided := self._with_outcome("undecided"):
            first = undecided[0]
            doubts.append(f"{self._some(undecided)} had only the end-to-end check: {self._title(first)} {first.reason}")
        if disputed := self._with_outcome("reference-wrong"):
            doubts.append(
                f"{self._some(disputed)} matched onnx.reference and not the reference, which is at fault at "
                + self._title(disputed[0])
            )
        if loose := [layer for layer in self.layers if layer.is_loose]:
            doubts.append(
                f"{self._some(loose)} could not be cut at every quantizer, "
                f"and had int8's wider tolerance; the first is {loose[0].title}"
            )
        return doubts

    @property
    def details(self) -> dict[str, Any]:
        if self.problem:
            return {DETAILS_KEY: {"checked": 0, "problem": self.problem}}
        wrong = [
            {"tensor": self.layers[finding.layer].tensor, "nodes": self._title(finding)} for finding in self._wrong
        ]
        habits = [habit.name for habit in self.habits]
        return {DETAILS_KEY: {"checked": len(self.layers), "wrong": wrong, "habits": habits}}

    def applied_to(self, end_to_end: ValueVerdict) -> ValueVerdict:
        """Return the outcome of the probe's group of samples, given what its outputs showed."""
        if self.problem or not end_to_end.outputs:
            return end_to_end
        if not self._wrong:
            if end_to_end.status is Status.PASS or self.doubts:
                return end_to_end
            remark = "No single layer is wrong when it is fed the reference's values"
            return dataclasses.replace(end_to_end, reason=f"{end_to_end.reason}. {remark}")
        first = self._wrong[0]
        outputs = f"End to end, {end_to_end.reason or 'it stays within the tolerance'}"
        sentences = [f"{self._title(first)} {first.reason}", self._extent(), self._cause(first)]
        reason = ". ".join([*(each for each in sentences if each and each not in outputs), outputs])
        results = (*end_to_end.outputs, *map(self._result, self._wrong))
        return ValueVerdict(Status.FAIL, reason, end_to_end.phase, results)

    @property
    def _wrong(self) -> list[Finding]:
        return [finding for finding in self.examined.found if finding.is_wrong]

    def _with_outcome(self, outcome: str) -> list[Finding]:
        return [finding for finding in self.examined.found if finding.outcome == outcome]

    def _title(self, finding: Finding) -> str:
        return self.layers[finding.layer].title

    def _some(self, some: Sized) -> str:
        return f"{len(some)} of its {len(self.layers)} layers" if self.layers[1:] else "its one layer"

    def _extent(self) -> str:
        if len(self.layers) == 1:
            return ""
        count = len(self._wrong)
        if count == 1:
            which = "the only wrong layer"
        else:
            which = f"the first of {'' if self.examined.is_complete else 'at least '}{count} wrong layers"
        return f"That is {which} of {len(self.layers)}, each fed the reference's values"

    def _cause(self, finding: Finding) -> str:
        if finding.outcome == "saturates":
            return SATURATION
        if finding.habit:
            return FP16_SUMS
        if self.has_fast_math:
            return (
                "Fast math is on, and loosens no layer's tolerance; to accept that, use --layers off or `layers: off`"
            )
        return "onnx.reference agrees with the reference" if finding.is_seconded else ""

    def _result(self, finding: Finding) -> OutputResult:
        return OutputResult(
            self.layers[finding.layer].tensor,
            Status.FAIL,
            finding.reason,
            LAYER_CASE,
            finding.max_diff,
            mismatch_share=finding.mismatch_share,
            cosine=finding.cosine,
            tolerance="this layer's own rounding",
        )


def first_wrong_layer(verdict: Verdict) -> str:
    """Return the tensor that ends the first wrong layer, or nothing."""
    return next((output.name for output in verdict.outputs if output.case == LAYER_CASE), "")
