"""Decide between the engine, the reference and `onnx.reference`. docs/methods/second-opinion.md has the rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from runner.accuracy.model_info import STORED_OUTPUTS
from runner.accuracy.opinion.declared import Contradiction, contradictions, fits
from runner.accuracy.opinion.records import Dispute
from runner.accuracy.tensors import shapes_of
from runner.accuracy.tolerance.compare import compare_outputs
from runner.accuracy.tolerance.pairs import form_fault
from runner.kinds.model.opinion_record import Finding, OpinionRecord
from runner.kinds.model.opinions import GroupOpinion, Opinions
from runner.kinds.model.outputs import Outputs
from runner.records import OutputResult, Status
from runner.worker.protocol import CPU_PROVIDER, Response
from runner.worker.values import Values, load_file

_REMEDY = "Give outputs that you trust, with --golden or a test data folder"


@dataclass(frozen=True)
class Ruling:
    """A group's results after the second opinion."""

    results: list[OutputResult]
    remark: str = ""
    """A sentence for the reason of a group that does not pass."""
    records: tuple[OpinionRecord, ...] = ()


def rule_on(
    opinions: Opinions, outputs: Outputs, response: Response, number: int, results: list[OutputResult]
) -> Ruling:
    """Get a second opinion on one group where that is called for. Raises `UnreadableOutputs`."""
    has_failed = any(result.status is Status.FAIL for result in results)
    reference = outputs.prepared.facts.reference
    if outputs.spec.format != "onnx" or outputs.spec.reference_provider or reference not in ("", STORED_OUTPUTS):
        return Ruling(results)
    software = response.software
    shares_kernels = software.get("engine") == "ort" and software.get("provider") == CPU_PROVIDER
    group = _Group(opinions, outputs, number, shares_kernels)
    if reference == STORED_OUTPUTS:
        return group.on_stored(results) if has_failed else Ruling(results)
    return group.on_failed(results) if has_failed else group.on_matched(results)


@dataclass(frozen=True)
class _Group:
    opinions: Opinions
    outputs: Outputs
    number: int
    shares_kernels: bool
    """Whether the engine is some build of the reference, so that their agreement is one voice."""

    def on_matched(self, results: list[OutputResult]) -> Ruling:
        opinion = None
        if any(each.is_literal for each in self._contradictions) and not self._is_edge_case:
            opinion = self.opinions.thorough(self.number)
        elif self.shares_kernels or self._contradictions:
            opinion = self.opinions.routine(self.number)
        if opinion is None:
            return Ruling(results, records=self._shape_records(None))
        return self._ruled(results, opinion)

    def on_failed(self, results: list[OutputResult]) -> Ruling:
        opinion = self.opinions.thorough(self.number)
        ruling = self._ruled(results, opinion)
        if ruling.results != results:
            return ruling
        wrong = [result.name for result in results if result.status is Status.FAIL]
        if not opinion.answered:
            remark = f"There is no second opinion from onnx.reference, since {opinion.problem}"
        elif any(map(opinion.differs_on, wrong)):
            remark = "The engine does not match onnx.reference either"
        elif opinion.unchecked or opinion.problem:
            remark = _agreement(opinion)
        else:
            remark = f"{_agreement(opinion)}, so the fault is not the reference's"
        return Ruling(results, remark, ruling.records)

    def on_stored(self, results: list[OutputResult]) -> Ruling:
        """Say whose side `onnx.reference` takes. The user chose these outputs, so a mismatch stays a failure."""
        opinion = self.opinions.thorough(self.number)
        wrong = [result.name for result in results if result.status is Status.FAIL]
        if opinion.problem or opinion.unchecked:
            return Ruling(results)
        if not any(map(opinion.differs_on, wrong)):
            record = OpinionRecord("agrees", "onnx.reference agrees with the stored outputs")
        elif all(self._against_second(name, opinion).status is Status.PASS for name in wrong):
            record = OpinionRecord("disputed", "onnx.reference agrees with the engine, so check the stored outputs")
        else:
            return Ruling(results)
        return Ruling(results, record.text, (record,))

    def _ruled(self, results: list[OutputResult], opinion: GroupOpinion) -> Ruling:
        ruled, records = [], [*self._shape_records(opinion)]
        for result in results:
            record = None
            if result.status is Status.FAIL:
                result, record = self._failed_output(result, opinion)
            elif dispute := opinion.dispute_on(result.name):
                result, record = self._matched_output(result, opinion, dispute)
            ruled.append(result)
            if record:
                records.append(record)
        if opinion.answered:
            records.append(OpinionRecord("agrees", _agreement(opinion)))
        else:
            records.append(OpinionRecord("none", f"onnx.reference gave no second opinion, since {opinion.problem}"))
        is_undecided = any(result.status is Status.INCONCLUSIVE and result not in results for result in ruled)
        is_wrong = any(result.status is Status.FAIL for result in ruled)
        return Ruling(ruled, _REMEDY if is_undecided and not is_wrong else "", tuple(records))

    def _matched_output(
        self, result: OutputResult, opinion: GroupOpinion, dispute: Dispute
    ) -> tuple[OutputResult, OpinionRecord | None]:
        """Rule on an output that matches a reference which is disputed."""
        record = _record_of(dispute)
        if dispute.standing == "settled":
            reason = f"is wrong in the same way as the reference: {record.text}"
            return OutputResult(result.name, Status.FAIL, reason, result.case), record
        if not self.shares_kernels:  # two implementations against one
            return result, None
        if dispute.standing == "undefined" or self._is_edge_case or result.status is not Status.PASS:
            return result, record
        if not opinion.problem and self._against_second(result.name, opinion).status is Status.PASS:
            return result, None  # the user's tolerance covers both
        reason = f"matches the reference, but that is onnxruntime too, and {record.text}"
        return replace(result, status=Status.INCONCLUSIVE, reason=reason), record

    def _failed_output(self, result: OutputResult, opinion: GroupOpinion) -> tuple[OutputResult, OpinionRecord | None]:
        """Rule on an output that misses the reference."""
        name = result.name
        if not opinion.differs_on(name):
            return self._without_answer(result) if opinion.problem else (result, None)
        dispute = opinion.dispute_on(name)
        second = None if opinion.problem else self._against_second(name, opinion)
        is_unsettled = self.shares_kernels and dispute is not None and dispute.standing == "unsettled"
        if second and second.status is Status.PASS and dispute and is_unsettled:
            record = _record_of(dispute)
            reason = f"matches onnx.reference and not the reference, and either may be right: {record.text}"
            return replace(result, status=Status.INCONCLUSIVE, reason=reason, passing_tolerance=None), record
        if second and second.status is Status.PASS:
            return replace(second, case=result.case), _vindication(dispute)
        if dispute is None:
            return result, None
        record = _record_of(dispute)
        undisputed = opinion.samples_agreed_on(name)
        if undisputed and self._against(name, self._sides[1], undisputed).status is Status.FAIL:
            return result, record
        if fault := self._form_fault(name, opinion, dispute):
            reason = f"matches neither the reference nor onnx.reference. Against the latter, it {fault}"
            return replace(result, reason=reason), record
        reason = f"matches neither the reference nor onnx.reference, and {record.text}"
        return replace(result, status=Status.INCONCLUSIVE, reason=reason, passing_tolerance=None), record

    def _without_answer(self, result: OutputResult) -> tuple[OutputResult, OpinionRecord | None]:
        """Do not blame an engine for the shape that the model declares, where nothing backs the reference's."""
        shape = shapes_of(self._sides[0][0]).get(result.name)
        for each in self._contradictions:
            if each.output == result.name and shape is not None and fits(shape, each.declared):
                reason = f"has the declared shape, but {each}"
                return replace(result, status=Status.INCONCLUSIVE, reason=reason), OpinionRecord("disputed", str(each))
        return result, None

    def _form_fault(self, name: str, opinion: GroupOpinion, dispute: Dispute) -> str:
        """Return how an output has a type or shape that no credible side gives it."""
        actual, expected, _ = self._sides
        for place, answer in enumerate(opinion.answers):
            if answer.problem:
                continue
            found = actual[place].get(name)
            fault = form_fault(found, load_file(opinion.files[place])[name])
            if fault and (dispute.standing == "settled" or form_fault(found, expected[place][name])):
                return fault
        return ""

    def _against_second(self, name: str, opinion: GroupOpinion) -> OutputResult:
        return self._against(name, [load_file(path) for path in opinion.files], range(len(opinion.files)))

    def _against(self, name: str, wanted: Sequence[Values], places: Sequence[int]) -> OutputResult:
        """Compare some samples of one output, with the rounding that was measured on the reference where that fits."""
        actual, expected, spread = self._sides
        is_alike = not any(form_fault(wanted[place][name], expected[place][name]) for place in places)
        sides = (
            [actual[place] for place in places],
            [wanted[place] for place in places],
            [spread[place] if is_alike else {} for place in places],
        )
        return compare_outputs(*sides, {name: self.outputs.prepared.facts.outputs[name]}, self.outputs.spec)[0]

    def _shape_records(self, opinion: GroupOpinion | None) -> tuple[OpinionRecord, ...]:
        if self._is_edge_case:  # exporters often declare the sizes that they traced with
            return ()
        records = []
        for each in self._contradictions:
            if opinion and not opinion.answers[0].problem and not opinion.differs_on(each.output):
                text = f"{each}; onnx.reference agrees with the reference, so the declaration is wrong"
            else:
                text = f"{each}; one of the two is wrong"
            if each.is_literal:
                records.append(OpinionRecord("undeclared-shape", text))
        return tuple(records)

    @property
    def _is_edge_case(self) -> bool:
        return self.number >= len(self.outputs.prepared.facts.groups)

    @cached_property
    def _contradictions(self) -> list[Contradiction]:
        prepared = self.outputs.prepared
        shapes = shapes_of(prepared.values("expected", self.number))
        return contradictions(prepared.facts, prepared.facts.all_groups[self.number].shapes, shapes)

    @cached_property
    def _sides(self) -> tuple[list[Values], list[Values], list[Values]]:
        return self.outputs.sides(self.number)


def _record_of(dispute: Dispute) -> OpinionRecord:
    where = f"at the {dispute.node}: {dispute.evidence}"
    if dispute.standing == "settled":
        return OpinionRecord("reference-wrong", f"onnxruntime is at fault {where}", dispute.node)
    finding: Finding = "undefined" if dispute.standing == "undefined" else "disputed"
    return OpinionRecord(finding, f"onnx.reference disagrees with the reference {where}", dispute.node)


def _vindication(dispute: Dispute | None) -> OpinionRecord:
    """Describe an engine that misses the reference and matches `onnx.reference`."""
    matched = "matched onnx.reference and not the reference"
    if dispute is None:
        return OpinionRecord("undefined", f"{matched}; no node differs between those two by more than rounding")
    where = f"at the {dispute.node}: {dispute.evidence}"
    if dispute.standing == "undefined":
        return OpinionRecord("undefined", f"{matched}, which differ {where}", dispute.node)
    return OpinionRecord("reference-wrong", f"{matched}, which is at fault {where}", dispute.node)


def _agreement(opinion: GroupOpinion) -> str:
    text = "onnx.reference agrees with the reference"
    if opinion.problem:
        text += " on the samples that it finished"
    if opinion.unchecked:
        text += f", but could not check {', '.join(opinion.unchecked)}"
    return text
