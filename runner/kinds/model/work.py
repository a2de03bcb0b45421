"""A job that runs, checks and times a model file. The host makes its inputs and judges; the worker only runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runner.accuracy.graph.model_files import loadable
from runner.accuracy.model_info import Habit, ReferenceRequest
from runner.accuracy.reference.cached import CachedReference, prepare_habit, prepare_reference
from runner.assets.sources import download_only, obtain
from runner.errors import SetupError
from runner.kinds.model.edge_cases import EdgeMemory
from runner.kinds.model.engine_choice import engine_name
from runner.kinds.model.external_engine import EngineFile, find_engine_file
from runner.kinds.model.golden import golden_folder
from runner.kinds.model.kind import model_of, model_sources
from runner.kinds.model.layer_check import LayerCheck, prepare_layer_check
from runner.kinds.model.load.library import fetch_loadgen, loadgen_for
from runner.kinds.model.opinions import Opinions
from runner.kinds.model.outputs import is_timing
from runner.kinds.model.programs import saved_programs
from runner.kinds.model.request import WorkerFiles, conversion_of, worker_command, write_request
from runner.kinds.model.verdict import ModelEvidence, judge_launch
from runner.kinds.work import Command, LaunchContext
from runner.records import Verdict
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.specs.release import Runtime
from runner.specs.sources import Source
from runner.support import progress
from runner.support.cache import content_key, file_sha256
from runner.support.environments import python_with
from runner.support.files import read_tail
from runner.support.processes import Ending

if TYPE_CHECKING:
    from runner.kinds.model.task_work import Task

SHORTEST_REFERENCE_DEADLINE_S = 20.0
TENSORFLOW = ("tensorflow-cpu>=2.15; platform_machine == 'x86_64'", "tensorflow>=2.15; platform_machine != 'x86_64'")
_TENSORFLOW_INSTALL_S = 3600.0


@dataclass(frozen=True)
class ModelWork:
    """A model's job with its files, inputs and reference ready."""

    job: Job
    prepared: CachedReference
    model: Path
    """With its weights beside it as plain files."""
    model_sha256: str
    calibration_table: Path | None
    task: Task | None
    engine_file: EngineFile | None = None
    layer_check: LayerCheck | None = None
    edge_memory: EdgeMemory = field(default_factory=EdgeMemory)
    loadgen: Path | None = None

    def begin(self, context: LaunchContext) -> WorkerLaunch:
        task = self.task.for_launch(context) if self.task else None
        batches = (task.folder, task.batches, task.outputs) if task else (None, (), ())
        libraries = operator_libraries(model_of(self.job))
        programs = saved_programs(self.job, context, self._model_files(), self._content())
        files = WorkerFiles(
            self.model,
            self.prepared,
            self.calibration_table,
            *batches,
            self.engine_file,
            libraries,
            batch_tokens=task.tokens_input if task else "",
            batch_stream=task.mount_stream(context) if task else None,
            loadgen=self.loadgen,
            programs=programs,
        )
        probe = self.layer_check.for_worker(context) if self.layer_check else None
        command = write_request(self.job, context, files, probe, with_edge_cases=self.edge_memory.findings is None)
        evidence = ModelEvidence(
            self.job,
            context,
            self.prepared,
            self.model_sha256,
            task,
            self.second_reference,
            self.engine_file,
            self.layer_check,
            self.edge_memory,
            self.opinions(),
            programs,
        )
        return WorkerLaunch(command, context.out, partial(judge_launch, evidence))

    def _model_files(self) -> list[Path]:
        return [self.model, *(self.model.parent / name for name in self.prepared.facts.weights)]

    def _content(self) -> tuple[str, ...]:
        """Return what stands for all that an engine may compile from: the model, its inputs and its probe."""
        probe = self.layer_check.probe if self.layer_check else None
        return self.model_sha256, self.model.name, self.prepared.folder.name, probe.folder.name if probe else ""

    def opinions(self) -> Opinions:
        """Return what asks `onnx.reference` for one launch. It starts nothing before it is asked."""
        spec = model_of(self.job)
        other = model_file(spec.reference_model) if spec.reference_model else None
        return Opinions.of(self.prepared, self.model, other, _library_names(spec))

    def second_reference(self, habit: Habit) -> CachedReference:
        """Return a reference with an engine's habit, for outputs that missed the first. Raises `SetupError`."""
        request = ReferenceRequest(
            _spec_as_run(self.job), str(self.model), custom_ops=_library_names(model_of(self.job))
        )
        return prepare_habit(request, self.prepared, habit, timeout_s=reference_timeout_s(self.job))


@dataclass(frozen=True)
class WorkerLaunch:
    """One launch of the worker."""

    command: Command
    out: Path
    judge: Callable[[Ending], Verdict]

    def read(self, lines: bytes) -> None:
        """The worker answers in files."""

    def is_timing(self) -> bool:
        return is_timing(self.out)


def prepare(job: Job, runtime: Runtime) -> ModelWork:
    """Get a job's model, inputs, reference and task ready. Raises `SetupError`."""
    spec = model_of(job)
    engine_file = find_engine_file(engine_name(job))
    model, prepared = model_file(spec.source), prepared_inputs(job)
    weights, checksum = prepared.facts.weights, file_sha256(model)
    if spec.engine.verbose and engine_name(job) != "ort":  # the reference is then the job's only onnxruntime
        progress.say(read_tail(prepared.log))
    table = spec.engine.calibration_table
    runnable, task = loadable(model, weights), None
    if spec.task:
        from runner.kinds.model import task_work

        task = task_work.prepare(job, runtime, model)
    parts = {**weights, **{library.name: file_sha256(library) for library in operator_libraries(spec)}}
    identity = f"{checksum}+{content_key(parts)}" if parts else checksum
    layers = prepare_layer_check(_spec_as_run(job), runnable, prepared, _library_names(spec), reference_timeout_s(job))
    table_file, loadgen = obtain(table) if table else None, loadgen_for(runtime) if spec.scenario else None
    return ModelWork(job, prepared, runnable, identity, table_file, task, engine_file, layers, loadgen=loadgen)


def prepared_inputs(job: Job) -> CachedReference:
    """The job's inputs and reference, from the cache where they are there. Raises `SetupError`."""
    spec = model_of(job)
    if spec.format == "tf" and (spec.reference_model or spec.reference_provider):
        raise SetupError("a TensorFlow graph is checked against TensorFlow, so it takes no other reference")
    if spec.reference_provider and (spec.reference_model or spec.golden):
        raise SetupError("a provider cannot be the reference together with another model or golden files", "Keep one.")
    stored = golden_folder(job, spec.golden) if spec.golden else spec.test_data
    request = ReferenceRequest(
        _spec_as_run(job),
        str(model_file(spec.source)),
        reference_model=str(model_file(spec.reference_model)) if spec.reference_model else None,
        stored=str(stored) if stored else None,
        tensorflow_python=str(_tensorflow()) if spec.format == "tf" else None,
        custom_ops=_library_names(spec),
    )
    return prepare_reference(request, timeout_s=reference_timeout_s(job))


def fetch(job: Job) -> None:
    """Download what a job needs, and run nothing."""
    spec = model_of(job)
    for source in model_sources(spec):
        download_only(source)
    if spec.scenario:
        fetch_loadgen()
    if spec.generate:
        from runner.kinds.model.generation.files import fetch_companions

        fetch_companions(spec.source)
    if spec.format == "tf":
        _tensorflow()
    if spec.task:
        from runner.kinds.model import task_work

        task_work.fetch(job)


def preview(job: Job, context: LaunchContext) -> Command:
    return worker_command(context)


def model_file(source: Source) -> Path:
    """Return the model's file: the source itself, or the one model in its folder."""
    path = obtain(source)
    if not path.is_dir():
        return path
    models = sorted(path.glob("*.onnx")) or sorted(path.glob("*.ort"))
    if len(models) != 1:
        raise SetupError(
            f"the folder {path} holds {len(models)} .onnx or .ort files, not one", "Name the model's file."
        )
    return models[0]


def operator_libraries(spec: ModelSpec) -> tuple[Path, ...]:
    return tuple(map(obtain, spec.custom_ops))


def _library_names(spec: ModelSpec) -> tuple[str, ...]:
    return tuple(map(str, operator_libraries(spec)))


def _spec_as_run(job: Job) -> ModelSpec:
    spec = model_of(job)
    return replace(spec, engine=replace(spec.engine, precision=conversion_of(job)))


def reference_timeout_s(job: Job) -> float:
    stated = model_of(job).reference_timeout_s
    if stated is not None:
        return stated
    if not job.timeout_s:
        return 0
    return max(job.timeout_s, SHORTEST_REFERENCE_DEADLINE_S)


def _tensorflow() -> Path:
    return python_with(TENSORFLOW, timeout_s=_TENSORFLOW_INSTALL_S)
