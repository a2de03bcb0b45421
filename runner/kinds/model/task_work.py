"""The labelled-data part of a model's job: make its batches, score the engine's outputs, and gate the score."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runner.accuracy.inputs.patterns import with_inputs_by_name
from runner.accuracy.model_info import Port
from runner.assets.external_weights import weight_files
from runner.assets.sources import download_only, obtain
from runner.errors import SetupError
from runner.kinds.model.engine_choice import engine_name, provider_of
from runner.kinds.model.kind import model_of
from runner.kinds.model.request import conversion_of
from runner.kinds.model.task_files import files_of
from runner.kinds.model.task_stream import TaskStream
from runner.kinds.model.worsening import worsened
from runner.kinds.work import LaunchContext
from runner.records import Metric, Phase, Status, Verdict
from runner.specs.job import Job
from runner.specs.model import InputSpec, ModelSpec, SizeRange
from runner.specs.release import Runtime
from runner.specs.task import PERPLEXITY, SCORES, TaskSpec, fault_of
from runner.support import stopping
from runner.support.cache import file_sha256
from runner.support.files import UnsafeFile, open_untrusted
from runner.support.units import count_text
from runner.tasks import gates
from runner.tasks.cached import CachedBatches, outline_of, prepare_batches, score_on_reference
from runner.tasks.datasets import locate
from runner.tasks.messages import LARGEST_BATCH_OUTPUT_BYTES, BatchRequest, Outline, Scores
from runner.tasks.scoring import BadOutput, Scorer, UnsuitedOutput
from runner.worker.protocol import CPU_PROVIDER, BatchStream, batch_file, batch_input_file
from runner.worker.values import BadValues, load_values

_TAKE_ANY_SHAPE = (CPU_PROVIDER, "CUDAExecutionProvider")


def prepare(job: Job, runtime: Runtime, model: Path) -> Task:
    """Make a task's batches, and score its baseline. Raises `SetupError`."""
    spec, task = _specs_of(job)
    if fault := fault_of(task):
        key, cause, remedy = fault
        raise SetupError(f"task.{key}: {cause}", remedy)
    if task.data is None and task.dataset:
        return Task(job, model)
    if task.data is None:
        raise SetupError("the task has no data", "Give its `data`, or a `dataset` name for --data to supply.")
    if spec.format != "onnx":
        raise SetupError("a task needs an ONNX model", "Convert the TensorFlow graph, or leave the task out.")
    try:
        request = _batch_request(job, model, str(locate(task, Path(task.data))), files_of(task, spec.source))
        prepared = prepare_batches(request)
        _check_gate(task, prepared)
        return Task(job, model, request, prepared, _baseline_scores(spec, request, model))
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error


def fetch(job: Job) -> None:
    spec, task = _specs_of(job)
    if task.data is not None:
        for source in filter(None, (task.baseline, task.tokenizer, task.labels_file)):
            download_only(source)
        files_of(task, spec.source, prepares=False)


@dataclass(frozen=True)
class Task:
    job: Job
    model: Path
    request: BatchRequest | None = None
    prepared: CachedBatches | None = None
    """None where the data was not supplied."""
    baseline: Scores | None = None
    stream: TaskStream | None = None
    """That of one launch."""

    def for_launch(self, context: LaunchContext) -> Task:
        """Return the task as this launch runs it: with a stream, where its batches are not stored."""
        if not (self.request and self.prepared and self.prepared.batches.is_streamed):
            return self
        return dataclasses.replace(self, stream=TaskStream(self.request, self.prepared.batches, context))

    def mount_stream(self, context: LaunchContext) -> BatchStream | None:
        if not (self.stream and self.prepared):
            return None
        return BatchStream(context.mount(self.stream.folder, at="/dlm/stream"), self.prepared.batches.count)

    @property
    def folder(self) -> Path | None:
        return self.prepared.folder if self.prepared else None

    @property
    def batches(self) -> tuple[str, ...]:
        """The input files in `folder`."""
        if self.prepared is None or self.prepared.batches.is_streamed:
            return ()
        return tuple(map(batch_input_file, range(self.prepared.batches.count)))

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.prepared.batches.reading.outputs if self.prepared else ()

    @property
    def tokens_input(self) -> str:
        return self.prepared.batches.reading.tokens_input if self.prepared else ""

    def judge_batches(self, verdict: Verdict, out: Path, written: int) -> Verdict:
        return self.judge(verdict, out, [batch_file(batch) for batch in range(min(written, len(self.batches)))])

    def judge(self, verdict: Verdict, out: Path, names: Sequence[str]) -> Verdict:
        """Add the scores of the worker's files `names` in `out`, and remove those files."""
        _, task = _specs_of(self.job)
        if self.prepared is None:
            note = f"not scored: give its data with --data {task.dataset}=PATH"
            return replace(verdict, notes=(*verdict.notes, note), doubts=(*verdict.doubts, note))
        try:
            scores = self.stream.scores() if self.stream else _score(self.prepared, out, names)
        except SetupError as error:
            return _worsened(verdict, Status.ERROR, str(error))
        except (BadOutput, BadValues, UnsafeFile, OSError) as error:
            # Outputs of the reference's own form do not suit the task, which is no fault of the engine's.
            is_set_up = isinstance(error, UnsuitedOutput) and verdict.status is Status.PASS
            return _worsened(verdict, Status.ERROR if is_set_up else Status.FAIL, f"the task cannot be scored: {error}")
        finally:
            for name in names:
                with suppress(OSError):
                    (out / name).unlink()
        return self._gated(self._described(verdict, self.prepared, scores), scores)

    def _described(self, verdict: Verdict, prepared: CachedBatches, scores: Scores) -> Verdict:
        spec, task = _specs_of(self.job)
        batches = prepared.batches
        notes = list(batches.notes)
        if batches.samples < batches.available:
            notes.append(f"scored on a subset: {batches.samples:,} of {batches.available:,} samples, seed {spec.seed}")
        guessing = 100 * min(2 / batches.classes, 0.5) if batches.classes else -math.inf
        if self.baseline and self.baseline.values[SCORES[task.kind][0]] <= guessing:
            notes.append("the baseline scores about what guessing would: check the labels and the preprocessing")
        details: dict[str, object] = {
            "data": task.data,
            "samples": batches.samples,
            "outputs": batches.reading.outputs,
            **batches.settings,
        }
        if task.kind == "sentence-similarity":
            details["pooling"] = batches.reading.pooling
        if self.baseline:
            details["baseline"] = self.baseline.values
        metrics = {
            name: Metric(value, gates.unit_of(name), "lower" if name == PERPLEXITY else "higher")
            for name, value in scores.values.items()
        }
        return replace(
            verdict,
            metrics={**verdict.metrics, **metrics},
            notes=(*verdict.notes, *notes),
            workload={**verdict.workload, "task_data": batches.digest},
            details={**verdict.details, "task": details},
        )

    def _gated(self, verdict: Verdict, scores: Scores) -> Verdict:
        _, task = _specs_of(self.job)
        if scores.not_finite:
            reason = f"the outputs for {count_text(scores.not_finite, 'row')} of the task's data hold NaN or infinity"
            return _worsened(verdict, Status.FAIL, reason)
        for floor in self._floors():
            if not floor.is_met_by(scores.values):
                reason = f"{gates.shortfall(floor, scores.values)}; {self._blame(floor, scores)}"
                return _worsened(verdict, Status.FAIL, reason)
        if self.baseline and not task.baseline and (reason := gates.too_good(scores.values, self.baseline.values)):
            return _worsened(verdict, Status.FAIL, reason)
        if self.baseline and self.baseline.values[task.gated_score] <= 0:
            reason = f"the baseline's {task.gated_score} is not above 0, so `min_relative` decides nothing"
            return _worsened(verdict, Status.INCONCLUSIVE, f"{reason}. Check the labels and the preprocessing.")
        return verdict

    def _floors(self) -> list[gates.Floor]:
        """Return the lowest scores that pass.

        A limit such as `metrics: {top1: {min: 0.9}}` counts too: as a bare number it could never fail.
        """
        _, task = _specs_of(self.job)
        limits = [(name, spec.min) for name, spec in self.job.metrics.items() if name in SCORES[task.kind]]
        typed = [(task.gated_score, task.min), *limits]
        floors = [gates.absolute_floor(name, low) for name, low in typed if low is not None and name != PERPLEXITY]
        if task.max is not None:
            floors.append(gates.perplexity_limit(task.max))
        if self.baseline:
            floors.append(gates.relative_floor(task, self.baseline.values[task.gated_score]))
        return floors

    def _blame(self, floor: gates.Floor, scores: Scores) -> str:
        """Say whether the engine or the model caused a shortfall, by scoring the model on the reference too."""
        assert self.request is not None
        try:
            own = _on_reference(model_of(self.job), self.request, self.model, self.job.timeout_s)
            is_quantized = outline_of(self.model).is_quantized
        except (SetupError, OSError) as error:
            return f"whether the engine or the model is at fault is unknown: {error}"
        converted_to = conversion_of(self.job)
        return gates.blame(floor, scores.values, own.values, converted_to=converted_to, is_quantized=is_quantized)


def _specs_of(job: Job) -> tuple[ModelSpec, TaskSpec]:
    spec = model_of(job)
    assert spec.task is not None
    return spec, spec.task


def _batch_request(job: Job, model: Path, data: str, files: dict[str, str]) -> BatchRequest:
    spec, task = _specs_of(job)
    outline = outline_of(model)
    one_shape = engine_name(job) != "ort" or provider_of(job) not in _TAKE_ANY_SHAPE
    dims = spec.dims if task.kind == "language-modeling" else {}
    return BatchRequest(
        task, data, _inputs_of(outline, spec), outline.outputs, files, _batch_of(spec), one_shape, spec.seed, dims
    )


def _batch_of(spec: ModelSpec) -> int | None:
    """Return the batch size that the entry asks for, which is the one whose accuracy is in question."""
    given = (spec.dynamic_batch, *(entry.shape[0] for entry in spec.inputs.values() if entry.shape), "batch")
    for size in given:
        if isinstance(size, SizeRange):
            return size.max
        number = spec.dims.get(size) if isinstance(size, str) else size
        if number:
            return number
    return None


def _inputs_of(outline: Outline, spec: ModelSpec) -> tuple[Port, ...]:
    """Return the inputs that the batches must fit.

    An image's open sides are as the entry gives them. A text's length there is only for timing.
    """
    if not (spec.task and spec.task.kind == "image-classification" and len(outline.inputs) == 1):
        return outline.inputs
    port = outline.inputs[0]
    shape = with_inputs_by_name(spec, outline.inputs).inputs.get(port.name, InputSpec()).shape or port.dims
    if not shape or spec.task.preprocess.size:
        return outline.inputs
    sides = (spec.dims.get(size) if isinstance(size, str) else size for size in shape[1:])
    batch = port.dims[0] if port.dims else None
    return (replace(port, dims=(batch, *(side if isinstance(side, int) else None for side in sides))),)


def _check_gate(task: TaskSpec, prepared: CachedBatches) -> None:
    classes = prepared.batches.classes
    if task.gated_score == "top5" and classes and classes <= 5:
        raise SetupError(f"with {classes} classes, a gate on top5 cannot fail", "Leave `metric` out, to gate on top1.")


def _on_reference(spec: ModelSpec, request: BatchRequest, model: Path, timeout_s: float = 0) -> Scores:
    libraries = tuple(str(obtain(source)) for source in spec.custom_ops)
    return score_on_reference(request, model, _checksums(model), timeout_s=timeout_s, custom_ops=libraries)


def _baseline_scores(spec: ModelSpec, request: BatchRequest, model: Path) -> Scores | None:
    task = request.task
    if task.min_relative is None:
        return None
    baseline = obtain(task.baseline) if task.baseline else model
    outline = outline_of(baseline)
    request = replace(request, inputs=_inputs_of(outline, spec), outputs=outline.outputs)
    scores = _on_reference(spec, request, baseline)
    if scores.not_finite or task.gated_score not in scores.values:
        fault = "gives NaN or infinity" if scores.not_finite else f"gives no {task.gated_score}"
        raise SetupError(f"on the reference, the baseline {task.baseline_name or baseline.name} {fault}")
    return scores


def _checksums(model: Path) -> dict[str, str]:
    return {"": file_sha256(model), **{name: file_sha256(model.parent / name) for name in weight_files(model)}}


def _score(prepared: CachedBatches, out: Path, names: Sequence[str]) -> Scores:
    if len(names) != prepared.batches.count:
        raise BadOutput(f"the engine ran {len(names):,} of its {prepared.batches.count:,} batches")
    scorer = Scorer(prepared.batches.reading)
    for name, rows in zip(names, prepared.rows(), strict=True):
        stopping.check()
        with open_untrusted(out, name, limit_bytes=LARGEST_BATCH_OUTPUT_BYTES) as file:
            scorer.add(load_values(file), rows)
    return scorer.finish()


def _worsened(verdict: Verdict, status: Status, reason: str) -> Verdict:
    return worsened(verdict, status, reason, Phase.TASK)
