"""Tell the worker what to run, and show it the files that it needs and no others."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from msgspec.structs import asdict

from runner import worker
from runner.accuracy.model_info import Port
from runner.accuracy.reference.cached import CachedReference
from runner.errors import SetupError, require_utf8
from runner.kinds.model.edge_cases import blocking_option
from runner.kinds.model.engine_choice import engine_name, provider_of
from runner.kinds.model.external_engine import EngineFile
from runner.kinds.model.kind import model_of
from runner.kinds.model.programs import SavedPrograms
from runner.kinds.work import Command, LaunchContext
from runner.specs.job import Job
from runner.specs.model import ModelSpec, Precision
from runner.worker import protocol
from runner.worker.engines.ort_config import SWITCH_WORDS
from runner.worker.engines.ort_options import allows_tf32
from runner.worker.failures import EngineFailure
from runner.worker.load.messages import Load
from runner.worker.protocol import Axis, BatchStream, EdgeCase, EngineSettings, Group, Model, Probe, Request, Timing

REQUEST_FILE = "request.json"
_OUT = "/dlm/out"


@dataclass(frozen=True)
class WorkerFiles:
    """The files on the host that one launch of the worker reads."""

    model: Path
    prepared: CachedReference
    calibration_table: Path | None
    batch_folder: Path | None
    batches: tuple[str, ...]
    batch_outputs: tuple[str, ...]
    engine_file: EngineFile | None = None
    custom_ops: tuple[Path, ...] = ()
    batch_tokens: str = ""
    loadgen: Path | None = None
    batch_stream: BatchStream | None = None
    programs: SavedPrograms | None = None


def conversion_of(job: Job) -> Precision | None:
    """What the engine will convert the model to. On NVIDIA's providers, fast math implies TF32. Raises `SetupError`."""
    engine = model_of(job).engine
    if engine.precision not in (None, "fp32") or engine_name(job) != "ort":
        return engine.precision
    settings = EngineSettings(
        provider=provider_of(job), fast_math=job.fast_math, provider_options=engine.provider_options
    )
    inherited = {} if job.in_container else os.environ
    try:
        return "tf32" if allows_tf32(settings, {**inherited, **job.release.env, **job.env}) else engine.precision
    except EngineFailure as failure:
        raise SetupError(failure.message) from failure


def worker_command(context: LaunchContext) -> Command:
    require_utf8(context.folder)
    folder = context.mount(Path(worker.__file__).parent, at="/dlm/worker")
    request = context.mount(context.folder / REQUEST_FILE, at=f"/dlm/{REQUEST_FILE}")
    out = context.mount(context.out, at=_OUT, writable=True)
    return Command((*context.runtime.python, f"{folder}/launch.py", request), workdir=out)


def write_request(
    job: Job, context: LaunchContext, files: WorkerFiles, probe: Probe | None = None, *, with_edge_cases: bool = True
) -> Command:
    """Write the worker's request, mount the files that it names, and return the command that runs it."""
    spec, info = model_of(job), files.prepared.facts
    command = worker_command(context)
    # The folder beside this one holds the reference, which the worker must not see.
    inputs = context.mount(files.prepared.path("inputs").parent, at="/dlm/inputs")
    groups, edge_cases = [], []
    for number, group in enumerate(info.all_groups):
        names = [files.prepared.path("inputs", number, sample).name for sample in range(group.samples)]
        paths = tuple(f"{inputs}/{name}" for name in names)
        if number < len(info.groups):
            groups.append(Group(paths, group.name))
        elif with_edge_cases and not blocking_option(spec, info, group):
            edge_cases.append(EdgeCase(number, group.name, paths))
    request = Request(
        model=Model(
            path=_mount_model(context, files),
            outputs=info.all_outputs,
            output_ranks=info.output_ranks,
            format=spec.format,
            nhwc=spec.nhwc and not info.channels_first,
            dynamic_inputs={
                name: tuple(Axis(**asdict(axis)) for axis in axes) for name, axes in info.dynamic_inputs.items()
            },
            has_fixed_shapes=all(map(_is_fixed, info.inputs)),
            identity=files.prepared.folder.name,
        ),
        out=command.workdir,
        groups=tuple(groups),
        engine=dataclasses.replace(
            engine_settings(job, context, files.engine_file, files.calibration_table, files.custom_ops),
            probe_saturation=any(properties.can_saturate for properties in info.outputs.values()),
        ),
        timing=Timing(**asdict(spec.timing)),
        kept_outputs=tuple(info.outputs) if spec.outputs else (),
        batches=mount_batches(context, files.batch_folder, files.batches),
        batch_outputs=files.batch_outputs,
        reference_provider=spec.reference_provider,
        profile_operators=spec.profile_operators,
        count_operators=bool(info.qdq_products),
        probe=probe,
        timeout_s=job.timeout_s,
        edge_cases=tuple(edge_cases),
        load=load_of(spec, context, files.loadgen),
        profile=wants_profile(spec),
        batch_tokens=files.batch_tokens,
        batch_stream=files.batch_stream,
        programs=files.programs.for_worker(context, command.workdir) if files.programs else None,
    )
    (context.folder / REQUEST_FILE).write_bytes(protocol.encode(request))
    return command


def mount_batches(context: LaunchContext, folder: Path | None, names: Sequence[str]) -> tuple[str, ...]:
    mounted = context.mount(folder, at="/dlm/batches") if folder else ""
    return tuple(f"{mounted}/{name}" for name in names)


def load_of(spec: ModelSpec, context: LaunchContext, loadgen: Path | None) -> Load | None:
    if (scenario := spec.scenario) is None:
        return None
    return Load(
        scenario.kind,
        library=context.mount(loadgen, at="/dlm/loadgen") if loadgen else "",
        duration_s=scenario.least_duration_s,
        latency_bound_ms=scenario.latency_bound_s and scenario.latency_bound_s * 1e3,
        rate=scenario.rate,
        samples_per_query=scenario.samples_per_query or Load.samples_per_query,
        seed=spec.seed,
    )


def wants_profile(spec: ModelSpec) -> bool:
    """onnxruntime's own switch asks for one too, since dlm takes the session's profile for itself."""
    typed = spec.engine.session_options.get("enable_profiling", "")
    return spec.profile or SWITCH_WORDS.get(typed.lower()) == "1"


def _is_fixed(port: Port) -> bool:
    """Whether every axis has a size. The MIGraphX provider treats a scalar as open."""
    return bool(port.dims) and all(isinstance(size, int) for size in port.dims or ())


def _mount_model(context: LaunchContext, files: WorkerFiles) -> str:
    """Mount the model and its weights file by file, since stored outputs often lie in the same folder."""
    for name in files.prepared.facts.weights:
        context.mount(files.model.parent / name, at=str(PurePosixPath("/dlm/model", name)))
    return context.mount(files.model, at=f"/dlm/model/{files.model.name}")


def engine_settings(
    job: Job, context: LaunchContext, external: EngineFile | None, table: Path | None, custom_ops: Sequence[Path]
) -> EngineSettings:
    engine = model_of(job).engine
    on_gpu = job.vendor is not None
    name, file = engine_name(job), None
    if external:
        name, file = external.name, context.mount(external.path, at=f"/dlm/engine/{external.path.name}")
    return EngineSettings(
        name=name,
        file=file,
        provider=provider_of(job),
        target=engine.target or job.release.target or ("gpu" if on_gpu else "ref"),
        precision=engine.precision,
        optimization=engine.optimization,
        fast_math=job.fast_math,
        provider_options=engine.provider_options,
        session_options=engine.session_options,
        threads=engine.threads,
        offload_copy=engine.offload_copy,
        exhaustive_tune=engine.exhaustive_tune,
        calibration_table=context.mount(table, at=f"/dlm/calibration/{table.name}") if table else None,
        compile_args=engine.compile_args,
        max_cpu_share=engine.max_cpu_share,
        verbose=engine.verbose,
        custom_ops=tuple(
            context.mount(library, at=f"/dlm/operators/{number}/{library.name}")
            for number, library in enumerate(custom_ops)
        ),
    )
