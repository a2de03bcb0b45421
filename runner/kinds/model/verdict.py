"""Judge one launch of a model. Everything that the worker wrote is untrusted."""

from __future__ import annotations

import dataclasses
import shutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runner.accuracy.model_info import InputGroup, shape_text
from runner.accuracy.reference.cached import CachedReference, reference_version
from runner.kinds.model.edge_cases import (
    FAILED_EDGE_CASE,
    EdgeFindings,
    EdgeJudge,
    EdgeMemory,
    coverage_notes,
    edge_case_text,
)
from runner.kinds.model.endings import SAME_BUILD, cut_short, failure_outcome, is_reference_build, read_answers
from runner.kinds.model.external_engine import EngineFile
from runner.kinds.model.golden import save_golden
from runner.kinds.model.habits import DESIGNS, Design, SecondReference, first_reference_notes
from runner.kinds.model.kind import model_of
from runner.kinds.model.layer_check import LayerCheck
from runner.kinds.model.layer_findings import LayerFindings
from runner.kinds.model.load.verdict import with_load
from runner.kinds.model.metrics import accuracy_metrics, timing_metrics, usable_samples
from runner.kinds.model.opinions import Opinions
from runner.kinds.model.outputs import Outputs, UnreadableOutputs, remove_outputs
from runner.kinds.model.precision import describe_precision
from runner.kinds.model.profiles import with_profiles
from runner.kinds.model.programs import SavedPrograms, with_programs
from runner.kinds.model.request import wants_profile
from runner.kinds.model.rerun import NOT_RERUN, changed_outputs
from runner.kinds.model.values import ValueJudge, ValueVerdict
from runner.kinds.work import LaunchContext
from runner.records import CaseResult, OutputResult, Phase, Status, Verdict
from runner.specs.job import Job
from runner.support.processes import Ending
from runner.worker import protocol
from runner.worker.load.messages import load_file
from runner.worker.protocol import Failure, GroupResult, Progress, Response

if TYPE_CHECKING:
    from runner.kinds.model.task_work import Task


@dataclass(frozen=True)
class ModelEvidence:
    """What the host knows of a launch, apart from the worker's files."""

    job: Job
    context: LaunchContext
    prepared: CachedReference
    model_sha256: str
    task: Task | None
    second_reference: SecondReference | None = None
    engine_file: EngineFile | None = None
    layer_check: LayerCheck | None = None
    edge_memory: EdgeMemory = field(default_factory=EdgeMemory)
    opinions: Opinions | None = None
    programs: SavedPrograms | None = None


def judge_launch(evidence: ModelEvidence, ending: Ending) -> Verdict:
    """Read the worker's files, and return the launch's verdict."""
    response = Response()
    try:
        response, progress = read_answers(evidence.context)
        is_whole = response.finished and ending.succeeded and not response.failure
        layers = evidence.layer_check.judge(evidence.context, response) if evidence.layer_check and is_whole else None
        verdict = _Judge(evidence, response, layers).verdict(progress, ending, is_whole=is_whole)
    except UnreadableOutputs as error:
        verdict = Verdict(Status.ERROR, str(error), "run")
    return with_programs(verdict, response, evidence.programs, evidence.context.out)


class _Judge:
    def __init__(self, evidence: ModelEvidence, response: Response, layers: LayerFindings | None) -> None:
        self._layers = layers
        self._evidence = evidence
        self._response = response
        self._job, self._spec, self._info = evidence.job, model_of(evidence.job), evidence.prepared.facts
        self._outputs = Outputs(self._spec, evidence.prepared, evidence.context.out)
        self._values = self._judge_for(self._outputs)

    def verdict(self, progress: Progress, ending: Ending, *, is_whole: bool) -> Verdict:
        response, groups = self._response, self._info.groups
        outcomes = {}
        for number, (group, result) in enumerate(zip(groups, response.groups, strict=False)):
            if outcome := self._group_outcome(number, group, result):
                outcomes[group.name] = outcome
        accuracy = accuracy_metrics([output for outcome in outcomes.values() for output in outcome.outputs])
        outcomes = self._with_reruns(outcomes)
        edges, layers = EdgeFindings(), self._layers
        if layers and (name := groups[layers.group].name) in outcomes:
            outcomes[name] = layers.applied_to(outcomes[name])
        if response.failure and not ending.died:
            overall = self._given_up(response.failure, outcomes, progress)
        elif is_whole:
            edges = self._edge_findings()
            overall = edges.applied_to(self._combined(outcomes), self._info)
        else:
            overall = cut_short(self._evidence.context, progress, ending, self._group_text(progress.group))
        outputs = tuple(output for outcome in outcomes.values() for output in outcome.outputs)
        conversions = [outcome.conversion for outcome in outcomes.values() if outcome.conversion]
        precision = describe_precision(self._spec, self._info, response, conversions)
        design = next((outcome.design for outcome in outcomes.values() if outcome.design), None)
        timed = response.groups[len(groups) - 1 : len(groups)]
        unchecked = (*edges.unchecked, *self._rerun_notes()) if overall.status is Status.PASS else ()
        verdict = Verdict(
            overall.status,
            overall.reason,
            overall.phase,
            metrics=timing_metrics(response, groups) | accuracy,
            tests=tuple(self._case(group.name, outcomes, overall) for group in groups if group.name),
            outputs=(*outputs, *(output for _, outcome in edges.wrong for output in outcome.outputs)),
            samples_ms=usable_samples(timed[0]) if timed else (),
            notes=(
                *self._info.notes,
                *precision.notes,
                *self._reference_notes(overall, design),
                *self._notes(outputs),
                *response.notes,
                *coverage_notes(self._spec, self._info),
                *unchecked,
                *(layers.notes if layers else ()),
            ),
            warnings=tuple(
                f"{result.name}: {text}" if result.name else text
                for result in response.groups
                for text in result.warnings
            ),
            software=response.software,
            workload=self._workload(),
            details=self._details(design, edges, progress) | precision.details | (layers.details if layers else {}),
            doubts=(*unchecked, *(layers.doubts if layers else ())),
            bare_reason=overall.bare_reason,
        )
        if self._evidence.opinions:
            verdict = self._evidence.opinions.noted_in(verdict)
        if wants_profile(self._spec):
            verdict = with_profiles(verdict, response, is_whole=is_whole)
        if is_whole and (scenario := self._spec.scenario):
            verdict = with_load(verdict, scenario, response.load, self._evidence.context.out, groups[-1].batch)
        if is_whole and (task := self._evidence.task):
            verdict = task.judge_batches(verdict, self._evidence.context.out, response.batches_written)
        if self._spec.save_golden:
            verdict = self._with_golden(verdict, self._spec.save_golden)
        if verdict.status is Status.PASS:
            remove_outputs(self._evidence.context.out)
        # Every layer's results are many times the outputs, and `dlm explain` makes those of a wrong one again.
        shutil.rmtree(self._evidence.context.out / protocol.PROBE_FOLDER, ignore_errors=True)
        return verdict

    def _judge_for(self, outputs: Outputs) -> ValueJudge:
        second, opinions = self._evidence.second_reference, self._evidence.opinions
        habits = self._layers.habits if self._layers and not self._layers.problem else None
        return ValueJudge(
            outputs, self._response, second, fast_math=self._job.fast_math, opinions=opinions, layer_habits=habits
        )

    def _with_reruns(self, outcomes: dict[str, ValueVerdict]) -> dict[str, ValueVerdict]:
        """Fail each group whose outputs were not wrong at first, and are after the timing or under load."""
        outcomes = dict(outcomes)
        for number, (group, result) in enumerate(zip(self._info.groups, self._response.groups, strict=False)):
            later = [("after the timing", 0, protocol.rerun_file(number))] if result.rerun_written else []
            if group is self._info.groups[-1]:
                kept = enumerate(self._response.load.written)
                later += [("under load", sample, load_file(n)) for n, sample in kept if 0 <= sample < group.samples]
            for when, sample, file in later:
                first = outcomes.get(group.name)
                if not (first and first.outputs and first.status is not Status.FAIL):
                    break
                changed = changed_outputs(self._outputs, number, sample, file)
                if changed and (last := self._judge_for(changed).judge(number, group)).status is Status.FAIL:
                    reason = f"{when}, though not on the first call: {last.reason}"
                    outcomes[group.name] = dataclasses.replace(last, reason=reason)
        return outcomes

    def _rerun_notes(self) -> list[str]:
        is_missing = any(result.samples_ms and not result.rerun_written for result in self._response.groups)
        return [NOT_RERUN] if is_missing else []

    def _edge_findings(self) -> EdgeFindings:
        memory = self._evidence.edge_memory
        if memory.findings:
            return memory.findings
        judge = EdgeJudge(self._outputs, self._judge_for, lambda failure: self._failed(failure, None))
        findings = judge.findings(self._response)
        if not findings.wrong:
            memory.findings = findings
        return findings

    def _group_text(self, name: str) -> str:
        return next((edge_case_text(group) for group in self._info.edge_groups if group.name == name), name)

    def _group_outcome(self, number: int, group: InputGroup, result: GroupResult) -> ValueVerdict | None:
        """Judge one group of samples. Return None where the worker did not get through it."""
        if result.failure:
            return self._failed(result.failure, group)
        in_release = self._spec.reference_provider
        if result.outputs_written < group.samples or (in_release and not self._response.references_written):
            return None
        if group.problem and not in_release:
            remedy = "Give outputs to compare with: --golden, a test data folder or --reference-model"
            return ValueVerdict(
                Status.INCONCLUSIVE, f"there is no reference, since {group.problem.rstrip('.')}. {remedy}"
            )
        return self._values.judge(number, group)

    def _failed(self, failure: Failure, group: InputGroup | None) -> ValueVerdict:
        if failure.kind == "fail" and group and group.rejected:
            remedy = "Give valid inputs with --inputs, --input-dim or --range; in a suite, with `inputs`"
            cause = f"the reference refuses these inputs too: {failure.message.rstrip('.')}"
            return ValueVerdict(Status.ERROR, f"{cause}. {remedy}", "inputs")
        return failure_outcome(self._job, failure, self._info)

    def _combined(self, outcomes: dict[str, ValueVerdict]) -> ValueVerdict:
        """Return the outcome of a worker that finished: that of its worst group."""
        if len(outcomes) < len(self._info.groups):
            return ValueVerdict(Status.ERROR, "the worker finished without running every input", "run")
        worst = max(outcomes.values(), key=lambda outcome: outcome.status.severity)
        names = [name for name, outcome in outcomes.items() if name and outcome.status is worst.status]
        if worst.status is Status.PASS or not names:
            return worst
        others = f" (and at {', '.join(names[1:])})" if names[1:] else ""
        return ValueVerdict(
            worst.status, f"at {names[0]}{others}: {worst.reason}", worst.phase, bare_reason=worst.reason
        )

    def _given_up(self, failure: Failure, outcomes: dict[str, ValueVerdict], progress: Progress) -> ValueVerdict:
        """Return the outcome of a worker that reported a failure and stopped."""
        groups = self._info.groups
        outcome = self._failed(failure, next((each for each in groups if each.name == progress.group), None))
        if progress.group and failure.phase != Phase.START:
            is_for_all = failure.phase in ("parse", "compile") and not outcomes
            where = f"for {groups[0].name} to {groups[-1].size}" if is_for_all else f"at {progress.group}"
            outcome = ValueVerdict(
                outcome.status, f"{where}: {outcome.reason}", outcome.phase, bare_reason=outcome.reason
            )
        if wrong := [each for each in outcomes.values() if each.status is Status.FAIL]:
            return ValueVerdict(Status.FAIL, f"{wrong[0].reason}. Then {outcome.reason}", outcome.phase)
        return outcome

    def _case(self, name: str, outcomes: dict[str, ValueVerdict], overall: ValueVerdict) -> CaseResult:
        if outcome := outcomes.get(name):
            return CaseResult(name, outcome.status, outcome.reason)
        if name in (result.name for result in self._response.groups) or not outcomes:
            return CaseResult(name, overall.status, overall.reason)
        return CaseResult(name, Status.SKIPPED, "the job ended before this size")

    def _reference_notes(self, overall: ValueVerdict, design: Design | None) -> list[str]:
        if design:
            is_said = self._layers and any(DESIGNS[habit.name] == design for habit in self._layers.habits)
            return [] if is_said else [design.note]
        if overall.status is Status.PASS and self._values.has_own_reference:
            return first_reference_notes(self._info, self._response)
        return []

    def _notes(self, outputs: tuple[OutputResult, ...]) -> list[str]:
        runtime, software = self._evidence.context.runtime, self._response.software
        by_onnxruntime = not (self._info.reference or self._spec.reference_provider)
        notes = []
        if outputs and is_reference_build(runtime, software) and by_onnxruntime:
            notes.append(SAME_BUILD)
        if outputs and "reference" in software:
            notes.append(f"the reference ran inside the release: {software['reference']}")
        return notes

    def _reference(self) -> str:
        model = ", running another model" if self._spec.reference_model else ""
        on_host = f"{reference_version()} on the CPU, optimisations off{model}"
        return self._response.software.get("reference") or self._info.reference or on_host

    def _workload(self) -> dict[str, str]:
        shapes = self._info.groups[-1].shapes
        workload = {
            "model_sha256": self._evidence.model_sha256,
            "shapes": " ".join(f"{name}={shape_text(shape)}" for name, shape in shapes.items()),
        }
        if engine_file := self._evidence.engine_file:
            workload["engine_sha256"] = engine_file.sha256
        return workload

    def _details(self, design: Design | None, edges: EdgeFindings, progress: Progress) -> dict[str, Any]:
        info, response = self._info, self._response
        shapes = info.groups[-1].shapes
        details = {
            "seed": self._spec.seed,
            "samples": info.groups[-1].samples,
            "inputs": {
                port.name: {"type": port.type, "shape": shapes.get(port.name), "values": info.recipes.get(port.name)}
                for port in info.inputs
            },
            "dims": info.dims,
            "reference": f"{self._reference()}, {design.reference}" if design else self._reference(),
            "fast_math": self._job.fast_math or bool(response.fast_math),
            "options": response.options,
            "warmup_runs": response.groups[-1].warmup_runs if response.groups else 0,
        }
        by_size = {result.name: usable_samples(result) for result in response.groups if result.name}
        failed = [group for group, _ in edges.wrong] or [
            each for each in info.edge_groups if each.name == progress.group
        ]
        optional = {
            FAILED_EDGE_CASE: failed[0].name if failed else "",
            "weights": info.weights,
            "operator_ms": response.operator_ms,
            "samples_ms": by_size,
            "edge_cases_passed": {group.name: group.purpose for group in edges.passed},
        }
        return details | {name: value for name, value in optional.items() if value}

    def _with_golden(self, verdict: Verdict, folder: str) -> Verdict:
        if verdict.status not in (Status.PASS, Status.INCONCLUSIVE):
            return replace(verdict, notes=(*verdict.notes, "no golden files were saved, since the job went wrong"))
        try:
            note = save_golden(self._job, folder, self._info, self._outputs.with_inputs())
        except OSError as error:
            reason = f"cannot save the golden files in {folder}: {error.strerror}"
            return replace(verdict, status=Status.ERROR, reason=reason)
        return replace(verdict, notes=(*verdict.notes, note))
