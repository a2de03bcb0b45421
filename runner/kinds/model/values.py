"""Judge the values that a worker gave for one group of samples, and say what is known of those that are wrong."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from runner.accuracy.model_info import Habit, InputGroup, coarsest
from runner.kinds.model.habits import SATURATION, Design, Recognition, SecondReference, recognise
from runner.kinds.model.opinion_rulings import Ruling, rule_on
from runner.kinds.model.opinions import Opinions
from runner.kinds.model.outputs import Outputs, summary
from runner.kinds.model.precision import Conversion, conversion_shown
from runner.records import OutputResult, Status
from runner.worker.protocol import Response

_CONSTANT = (
    "no input that was tried changes any output, so agreement shows nothing; "
    "give a range (--range NAME=LOW,HIGH, or `range` in a suite) or --inputs, or a model with real weights"
)


@dataclass(frozen=True)
class ValueVerdict:
    """The outcome of one group of samples."""

    status: Status
    reason: str = ""
    phase: str = ""
    outputs: tuple[OutputResult, ...] = ()
    design: Design | None = None
    """The engine's habit, where the outputs passed against the reference that has it."""
    conversion: Conversion | None = None
    """What outputs that passed show of a conversion by the engine."""
    bare_reason: str = ""
    """Where `reason` names the batch sizes that failed, the reason without them."""


class ValueJudge:
    def __init__(
        self,
        outputs: Outputs,
        response: Response,
        second_reference: SecondReference | None,
        *,
        fast_math: bool,
        opinions: Opinions | None = None,
        layer_habits: tuple[Habit, ...] | None = None,
    ) -> None:
        """Keep what judging needs. `fast_math` is what the job asked for."""
        self._outputs = outputs
        self._response = response
        self._second_reference = second_reference
        self._asks_for_fast_math = fast_math
        self._spec, self._info = outputs.spec, outputs.prepared.facts
        self._opinions = opinions
        self._layer_habits = layer_habits

    @property
    def has_own_reference(self) -> bool:
        """Whether the reference is dlm's, and not one that the user chose."""
        return not (self._info.reference or self._spec.reference_model or self._spec.reference_provider)

    def judge(self, number: int, group: InputGroup) -> ValueVerdict:
        """Compare one group's outputs with the reference. Raises `UnreadableOutputs`."""
        results = self._outputs.compare(number)
        status, reason = summary(results)
        if status is Status.FAIL:
            return self._wrong(number, group, results, reason)
        return self._after_ruling(number, group, self._ruling(number, results))

    def overruled(self, number: int, group: InputGroup, results: list[OutputResult]) -> ValueVerdict | None:
        """Return a failure where results that do not miss the reference share a fault with it."""
        ruling = self._ruling(number, results)
        is_wrong = any(result.status is Status.FAIL for result in ruling.results)
        return self._after_ruling(number, group, ruling) if is_wrong else None

    def _ruling(self, number: int, results: list[OutputResult]) -> Ruling:
        if not self._opinions:
            return Ruling(results)
        ruling = rule_on(self._opinions, self._outputs, self._response, number, results)
        self._opinions.records.extend(ruling.records)
        return ruling

    def _after_ruling(self, number: int, group: InputGroup, ruling: Ruling) -> ValueVerdict:
        status, reason = summary(ruling.results)
        if status is Status.PASS:
            return self._matched(number, tuple(ruling.results))
        phase = "run" if group.name and status is Status.FAIL else ""
        return ValueVerdict(status, ". ".join(filter(None, [reason, ruling.remark])), phase, tuple(ruling.results))

    def _matched(self, number: int, results: tuple[OutputResult, ...]) -> ValueVerdict:
        """Whether agreement with a reference, the first or a second, is evidence enough."""
        if self._info.is_constant:
            results = tuple(
                replace(each, status=Status.INCONCLUSIVE, reason="does not depend on the inputs") for each in results
            )
            return ValueVerdict(Status.INCONCLUSIVE, _CONSTANT, outputs=results)
        if self._is_set_to_convert:
            return self._with_conversion_checked(number, results)
        return ValueVerdict(Status.PASS, outputs=results)

    def _wrong(self, number: int, group: InputGroup, results: list[OutputResult], reason: str) -> ValueVerdict:
        """Explain outputs that missed the reference, or pass them where they match one with the engine's habit."""
        has_wrong_values = any(each.status is Status.FAIL and each.passing_tolerance for each in results)
        recognition = Recognition()
        has_mismatches = any(each.status is Status.FAIL and each.mismatch_share for each in results)
        if (has_wrong_values or has_mismatches) and self._second_reference and self._spec.format == "onnx":
            recognition = recognise(
                self._outputs, number, results, self._response, self._second_reference, self._layer_habits
            )
        if recognition.design and self.has_own_reference:
            status, doubt = summary(list(recognition.results))
            if status is not Status.PASS:
                doubt = f"against the reference {recognition.design.reference}, {doubt}"
                return ValueVerdict(status, doubt, outputs=recognition.results)
            return dataclasses.replace(self._matched(number, recognition.results), design=recognition.design)
        ruling = Ruling(results) if recognition.is_explained else self._ruling(number, results)
        if ruling.results != results:
            return self._after_ruling(number, group, ruling)
        causes = [] if recognition.is_explained else self._causes(number, has_wrong_values)
        reason = ". ".join(filter(None, [reason, *causes, recognition.cause, ruling.remark]))
        return ValueVerdict(Status.FAIL, reason, "run" if group.name else "", tuple(results))

    def _causes(self, number: int, has_wrong_values: bool) -> list[str]:
        """What else is known of outputs that are wrong."""
        response = self._response
        is_right = self._outputs.agrees_with_itself(number) if has_wrong_values else None
        if is_right:
            precision = coarsest(*(properties.precision for properties in self._info.own_outputs.values()))
            cost = "quantizing" if precision == "int8" else precision
            return [f"The engine runs this model correctly; the difference is what {cost} cost"]
        causes = []
        if is_right is False:
            causes.append("The engine runs this model wrongly: it fails its own reference too")
        if response.exact_written and self._outputs.is_right_on_exact_kernels(number):
            causes.append(SATURATION)
        elif has_wrong_values and response.converted_to:
            precisions = " and ".join(response.converted_to)
            causes.append(f"The engine converted the model to {precisions}, whose cost this includes")
        elif has_wrong_values and response.fast_math:
            forced = "" if self._asks_for_fast_math else " in this release, whatever is asked"
            causes.append(f"Fast math is on{forced}, and loosens no tolerance")
        return causes

    @property
    def _is_set_to_convert(self) -> bool:
        asked = {*self._response.converted_to, self._spec.engine.precision}
        return bool(asked - {None, "fp32", self._info.own_precision})

    def _with_conversion_checked(self, number: int, results: tuple[OutputResult, ...]) -> ValueVerdict:
        conversion = conversion_shown(self._outputs, number, self._response)
        asked = self._spec.engine.precision
        # Without `precision`, an option or fast math only allowed it.
        if conversion != "absent" or asked in (None, "fp32"):
            return ValueVerdict(Status.PASS, outputs=results, conversion=conversion)
        reason = (
            f"{asked} was asked for, but the outputs show none of its rounding, so the engine did not convert the "
            f"model, and the timing is that of {self._info.own_precision}. "
            "Check that it has operators that the engine converts, or convert the file with a `prepare` step"
        )
        return ValueVerdict(Status.INCONCLUSIVE, reason, outputs=results, conversion=conversion)
