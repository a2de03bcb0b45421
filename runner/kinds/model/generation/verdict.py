"""Judge one launch of a generation. Everything that the worker wrote is untrusted."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from runner.accuracy.generation import info
from runner.accuracy.generation.cached import CachedGeneration
from runner.accuracy.generation.info import GenerationRequest
from runner.accuracy.generation.judging import Finding, Recorded, agreement_of, cache_errors, kl_limit, over_users_limit
from runner.accuracy.reference.cached import reference_version
from runner.kinds.model.endings import SAME_BUILD, cut_short, failure_outcome, is_reference_build, read_answers
from runner.kinds.model.external_engine import EngineFile
from runner.kinds.model.generation.metrics import agreement_metrics, recompiling_text, speed_metrics, token_times
from runner.kinds.model.habits import sums_in_fp16
from runner.kinds.model.kind import model_of
from runner.kinds.model.load.verdict import with_load
from runner.kinds.model.metrics import timing_metrics
from runner.kinds.model.outputs import UnreadableOutputs, read_values, remove_outputs, size_limit_beside
from runner.kinds.model.profiles import with_profiles
from runner.kinds.model.request import wants_profile
from runner.kinds.model.values import ValueVerdict
from runner.kinds.work import LaunchContext
from runner.records import Status, Verdict
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.specs.sources import PathSource
from runner.support.processes import Ending
from runner.worker.generation.messages import CHECKED_FILE, LOGITS, RECHECKED_FILE
from runner.worker.load.messages import load_file
from runner.worker.protocol import Progress, Response

if TYPE_CHECKING:
    from runner.kinds.model.task_work import Task

_NOT_RECHECKED = "the generation was not checked again after the timing: too little of the job's timeout was left"
_FP16_SUMS = "WebGPU keeps the sums of products in fp16, which may be the cause; an fp32 model would show that"
_WITHOUT_EFFECT = ("inputs", "fill", "samples", "outputs", "tolerance", "output_tolerances", "argmax")
# The 16-bit types round a hundred times as coarsely.
_FP32_ERROR = 1e-5


@dataclass(frozen=True)
class GenerationEvidence:
    job: Job
    context: LaunchContext
    request: GenerationRequest
    prepared: CachedGeneration
    model_sha256: str
    task: Task | None
    engine_file: EngineFile | None


def judge_generation(evidence: GenerationEvidence, ending: Ending) -> Verdict:
    try:
        response, progress = read_answers(evidence.context)
        return _Judge(evidence, response).verdict(progress, ending)
    except UnreadableOutputs as error:
        return Verdict(Status.ERROR, str(error), "run")


class _Judge:
    def __init__(self, evidence: GenerationEvidence, response: Response) -> None:
        self._evidence = evidence
        self._response = response
        self._spec, self._facts, self._out = model_of(evidence.job), evidence.prepared.facts, evidence.context.out
        self._reference = evidence.prepared.judge()
        assert self._spec.generate is not None
        self._max_kl = self._spec.generate.max_kl

    def verdict(self, progress: Progress, ending: Ending) -> Verdict:
        response, evidence, result = self._response, self._evidence, self._response.generation
        finding = self._finding() if result.checked else None
        is_whole = response.finished and ending.succeeded and not response.failure
        outcome = self._outcome(finding, progress, ending, is_whole=is_whole)
        unchecked = [_NOT_RECHECKED] if outcome.status is Status.PASS and not result.rechecked else []
        verdict = Verdict(
            outcome.status,
            outcome.reason,
            outcome.phase,
            metrics={
                **speed_metrics(result, evidence.request.batch),
                **timing_metrics(response, ()),
                **agreement_metrics(finding.agreement if finding else None),
            },
            samples_ms=token_times(result),
            notes=(*self._notes(is_checked=bool(finding)), *response.notes, *unchecked),
            warnings=self._warnings(),
            software=response.software,
            workload=self._workload(),
            details=self._details(),
            doubts=tuple(unchecked),
        )
        if wants_profile(self._spec):
            verdict = with_profiles(verdict, response, is_whole=is_whole)
        if is_whole and self._spec.scenario:
            verdict = with_load(verdict, self._spec.scenario, response.load, self._out, evidence.request.batch)
        if is_whole and evidence.task:
            verdict = evidence.task.judge_batches(verdict, self._out, response.batches_written)
        if verdict.status is Status.PASS:
            remove_outputs(self._out)
        return verdict

    def _outcome(self, finding: Finding | None, progress: Progress, ending: Ending, *, is_whole: bool) -> ValueVerdict:
        failure, result = self._response.failure, self._response.generation
        if is_whole and finding and result.later_tokens_ms:
            return ValueVerdict(finding.status, finding.reason)
        if is_whole:
            return ValueVerdict(Status.ERROR, "the worker finished without generating", "run")
        if failure and not ending.died:
            outcome = failure_outcome(self._evidence.job, failure)
        else:
            outcome = cut_short(self._evidence.context, progress, ending)
        if outcome.status is Status.TIMEOUT:
            outcome = dataclasses.replace(outcome, reason=recompiling_text(result))
        if finding and finding.status is Status.FAIL:
            reason = ". Then ".join(filter(None, (finding.reason, outcome.reason)))
            return ValueVerdict(Status.FAIL, reason, outcome.phase)
        return outcome

    def _finding(self) -> Finding:
        """Judge the first generation, and then those after the timing and under load."""
        max_kl = None if self._spec.reference_model else self._max_kl
        checked = self._read(CHECKED_FILE)
        first = self._reference.judge(checked, max_kl=max_kl)
        differs = f"on the reference, {reference_version()}, its steps differ from one call on the whole text"
        if self._facts.own_fault and max_kl is None:
            reason = f"the model itself misuses its cache: {differs}, since {self._facts.own_fault}"
            return Finding(Status.FAIL, reason, first.agreement)
        if first.status is Status.FAIL:
            is_fp16 = self._facts.precision.startswith("fp16") and sums_in_fp16(self._response)
            return dataclasses.replace(first, reason=f"{first.reason}. {_FP16_SUMS}") if is_fp16 else first
        later = [("after the timing", RECHECKED_FILE, True)] if self._response.generation.rechecked else []
        later += [("under load", load_file(0), False)] if self._response.load.written else []
        for when, name, with_cache in later:
            found = self._reference.judge(self._read(name), max_kl=max_kl, with_cache=with_cache)
            if found.status is Status.FAIL:
                return dataclasses.replace(found, reason=f"{when}, though not at first: {found.reason}")
        if self._facts.own_doubt and max_kl is None:
            reason = f"the model cannot be vouched for: {differs}, since {self._facts.own_doubt}"
            first = Finding(Status.INCONCLUSIVE, f"{reason}. Set `max_kl` to judge the engine alone", first.agreement)
        if self._spec.reference_model:
            first = self._against_other_model(checked, first)
        return self._with_conversion_checked(checked, first)

    def _against_other_model(self, checked: Recorded, own: Finding) -> Finding:
        other = self._evidence.prepared.recorded(info.OTHER_MODEL_FILE)[LOGITS]
        agreement = agreement_of(checked[LOGITS], other)
        if self._max_kl is not None:
            reason = over_users_limit(agreement, self._max_kl)
        elif agreement.max_kl > kl_limit(self._facts.rounding):
            reason = (
                f"the mean KL divergence is {agreement.mean_kl:.2g}, more than rounding explains; `max_kl` allows more"
            )
        else:
            reason = ""
        if not reason:
            return dataclasses.replace(own, agreement=agreement)
        blame = ". The engine runs this model correctly, so the models differ" if own.status is Status.PASS else ""
        return Finding(Status.FAIL, f"against the reference model, {reason}{blame}", agreement)

    def _with_conversion_checked(self, checked: Recorded, finding: Finding) -> Finding:
        asked = self._spec.engine.precision
        if finding.status is not Status.PASS or asked in (None, "fp32") or self._facts.precision.startswith(str(asked)):
            return finding
        if max(cache_errors(checked, self._reference.expected).values()) > _FP32_ERROR:
            return finding
        reason = f"{asked} was asked for, but the outputs show none of its rounding, so the engine did not convert"
        return Finding(Status.INCONCLUSIVE, f"{reason}. Convert the file with a `prepare` step", finding.agreement)

    def _read(self, name: str) -> Recorded:
        limit_bytes = size_limit_beside(self._evidence.prepared.folder / info.EXPECTED_FILE)
        return cast(Recorded, read_values(self._out, name, limit_bytes))

    def _notes(self, *, is_checked: bool) -> list[str]:
        spec, usual = self._spec, ModelSpec(PathSource(""))
        unused = [name for name in _WITHOUT_EFFECT if getattr(spec, name) != getattr(usual, name)]
        unused += [name for name in ("layers", "edge_cases") if getattr(spec, name)]
        unused += [f"dims.{name}" for name in self._facts.unused_dims]
        notes = [f"`{name.replace('output_tolerances', 'tolerance')}` has no effect on a generation" for name in unused]
        if not is_checked:
            return notes
        if is_reference_build(self._evidence.context.runtime, self._response.software):
            notes.append(SAME_BUILD)
        if self._max_kl is not None and not spec.reference_model:
            return [*notes, "judged by `max_kl` alone, so the cache was not checked"]
        return [*notes, *self._facts.notes]

    def _warnings(self) -> tuple[str, ...]:
        result = self._response.generation
        recompiling = [recompiling_text(result)] if result.recompiling and result.later_tokens_ms else []
        return (*recompiling, *(text for group in self._response.groups for text in group.warnings))

    def _workload(self) -> dict[str, str]:
        request = self._evidence.request
        shapes = f"batch={request.batch} prompt_tokens={request.prompt_tokens} new_tokens={request.new_tokens}"
        workload = {"model_sha256": self._evidence.model_sha256, "shapes": shapes}
        if engine_file := self._evidence.engine_file:
            workload["engine_sha256"] = engine_file.sha256
        return workload

    def _details(self) -> dict[str, Any]:
        request, response, facts = self._evidence.request, self._response, self._facts
        other = ", running another model" if request.reference_model else ""
        details = {
            "seed": self._spec.seed,
            "precision": ", ".join((facts.precision, *(f"converted to {each}" for each in response.converted_to))),
            "reference": f"{reference_version()} on the CPU, optimisations off{other}",
            "fast_math": self._evidence.job.fast_math or bool(response.fast_math),
            "options": response.options,
            "warmup_runs": response.groups[0].warmup_runs if response.groups else 0,
            "generation": {
                "batch": request.batch,
                "prompt_tokens": request.prompt_tokens,
                "new_tokens": request.new_tokens,
                "prompt": "text" if request.text_tokens else "seeded token ids",
                "graphs": len(facts.decoder.graphs),
                "cache_tensors": len(facts.decoder.cache),
                "checked_steps": len(facts.kept_steps),
                "kl_limit": kl_limit(facts.rounding) if self._max_kl is None else self._max_kl,
                "timed_generations": len(response.generation.later_tokens_ms),
                "compiles_each_length": response.generation.recompiling is not None,
            },
        }
        return details | ({"operator_ms": response.operator_ms} if response.operator_ms else {})
