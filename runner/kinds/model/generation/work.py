"""A job that runs a decoder as a generator. The host makes its prompt and reference, and judges."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from runner.accuracy.generation.cached import CachedGeneration, checksums_of, prepare_generation
from runner.accuracy.generation.info import TOKENS_FILE, DecoderFiles, GenerationRequest
from runner.assets.external_weights import weight_files
from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.kinds.model.engine_choice import engine_name
from runner.kinds.model.external_engine import EngineFile, find_engine_file
from runner.kinds.model.generation.files import decoder_files, prompt_text
from runner.kinds.model.generation.verdict import GenerationEvidence, judge_generation
from runner.kinds.model.kind import model_of
from runner.kinds.model.load.library import loadgen_for
from runner.kinds.model.request import (
    REQUEST_FILE,
    conversion_of,
    engine_settings,
    load_of,
    mount_batches,
    wants_profile,
    worker_command,
)
from runner.kinds.model.settings import BATCH
from runner.kinds.model.work import WorkerLaunch, operator_libraries, reference_timeout_s
from runner.kinds.work import LaunchContext
from runner.specs.generation import GenerateSpec
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.specs.release import Runtime
from runner.support.cache import content_key
from runner.worker import protocol
from runner.worker.generation.messages import Generation
from runner.worker.protocol import Model, Request, Timing

if TYPE_CHECKING:
    from runner.kinds.model.task_work import Task

_BATCH_NAMES = ("batch_size", BATCH)
# These would name other evidence than a generation has.
_CONTRADICTING = ("dynamic_batch", "inputs_file", "test_data", "golden", "save_golden", "reference_provider")


@dataclass(frozen=True)
class GenerationWork:
    job: Job
    request: GenerationRequest
    prepared: CachedGeneration
    model_sha256: str
    task: Task | None
    engine_file: EngineFile | None
    calibration_table: Path | None
    loadgen: Path | None

    def begin(self, context: LaunchContext) -> WorkerLaunch:
        job, spec, facts = self.job, model_of(self.job), self.prepared.facts
        command = worker_command(context)
        paths = _mount_graphs(context, self.request.model)
        graphs = tuple(
            dataclasses.replace(graph, path=path) for graph, path in zip(facts.decoder.graphs, paths, strict=True)
        )
        tokens = context.mount(self.prepared.folder / TOKENS_FILE, at=f"/dlm/inputs/{TOKENS_FILE}")
        request = Request(
            model=Model(paths[0], identity=self.prepared.folder.name),
            out=command.workdir,
            groups=(),
            engine=engine_settings(job, context, self.engine_file, self.calibration_table, operator_libraries(spec)),
            timing=Timing(**asdict(spec.timing)),
            profile_operators=spec.profile_operators,
            timeout_s=job.timeout_s,
            generation=Generation(dataclasses.replace(facts.decoder, graphs=graphs), tokens, facts.kept_steps),
            load=load_of(spec, context, self.loadgen),
            profile=wants_profile(spec),
        )
        if task := self.task:
            batches = mount_batches(context, task.folder, task.batches)
            request = dataclasses.replace(
                request, batches=batches, batch_outputs=task.outputs, batch_tokens=task.tokens_input
            )
        (context.folder / REQUEST_FILE).write_bytes(protocol.encode(request))
        evidence = GenerationEvidence(
            job, context, self.request, self.prepared, self.model_sha256, self.task, self.engine_file
        )
        return WorkerLaunch(command, context.out, partial(judge_generation, evidence))


def prepare(job: Job, runtime: Runtime, generate: GenerateSpec) -> GenerationWork:
    """Get a job's graphs, prompt, reference and task ready. Raises `SetupError`."""
    spec = model_of(job)
    _refuse_contradictions(spec)
    engine_file, libraries = find_engine_file(engine_name(job)), operator_libraries(spec)
    try:
        files = decoder_files(spec.source, generate.with_past)
        text_tokens, prompt_tokens = prompt_text(generate, spec.source)
        request = GenerationRequest(
            model=files,
            reference_model=decoder_files(spec.reference_model) if spec.reference_model else None,
            text_tokens=text_tokens,
            prompt_tokens=prompt_tokens,
            new_tokens=generate.new_tokens,
            batch=_batch_of(spec),
            seed=spec.seed,
            dims={name: size for name, size in spec.dims.items() if name not in _BATCH_NAMES},
            converted_to=None if conversion_of(job) == "fp32" else conversion_of(job),
            custom_ops=tuple(map(str, libraries)),
        )
        prepared = prepare_generation(request, timeout_s=reference_timeout_s(job))
        first, *others = checksums_of((*files.graphs, *request.custom_ops))
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error
    if unused := [name for name in prepared.facts.unused_dims if name in job.variant]:
        raise SetupError(f"a generation has no dimension '{unused[0]}'", "Vary batch, prompt_tokens or new_tokens.")
    task = None
    if spec.task:
        from runner.kinds.model import task_work

        task = task_work.prepare(job, runtime, Path(files.graphs[0]))
    identity = f"{first}+{content_key(others)}" if others else first
    table = obtain(spec.engine.calibration_table) if spec.engine.calibration_table else None
    loadgen = loadgen_for(runtime) if spec.scenario else None
    return GenerationWork(job, request, prepared, identity, task, engine_file, table, loadgen)


def _batch_of(spec: ModelSpec) -> int:
    return next((spec.dims[name] for name in _BATCH_NAMES if name in spec.dims), 1)


def _refuse_contradictions(spec: ModelSpec) -> None:
    if spec.format != "onnx":
        raise SetupError("generating needs an ONNX model", "Convert the TensorFlow graph, or leave `generate` out.")
    for name in _CONTRADICTING:
        if getattr(spec, name):
            raise SetupError(
                f"`{name}` cannot go with `generate`, which makes its own inputs and reference", "Keep one."
            )
    if _batch_of(spec) == 0:
        raise SetupError("a batch of 0 generates nothing", "Give a batch of 1 or more.")


def _mount_graphs(context: LaunchContext, files: DecoderFiles) -> list[str]:
    paths = []
    for number, graph in enumerate(map(Path, files.graphs)):
        folder = PurePosixPath(f"/dlm/model/{number}")
        for name in weight_files(graph):
            context.mount(graph.parent / name, at=str(folder / name))
        paths.append(context.mount(graph, at=str(folder / graph.name)))
    return paths
