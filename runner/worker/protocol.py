"""What the host asks of the worker, and what the worker answers. Each is a JSON file.

Paths are as the worker sees them. The answers lie in `Request.out`, where they are untrusted: the host reads them with
a decoder that checks types, such as `msgspec.json.decode(content, type=Response)`.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from runner.worker.generation.messages import Decoder, Generation, GenerationResult
from runner.worker.load.messages import Load, LoadResult

VERSION = 1
CPU_PROVIDER = "CPUExecutionProvider"

PROGRESS_FILE = "progress.json"
RESPONSE_FILE = "response.json"
PROBE_FOLDER = "layers"
PROGRAMS_FOLDER = "programs"
TRACE_FILE = "trace.json"
WANTS_BATCHES_FILE = "wants-batches"
STREAM_OPEN_FILE = "open"
MAX_RESPONSE_BYTES = 256 << 20

Phase = Literal["start", "parse", "compile", "run", "profile", "timing", "load", "task", "reference", "layers", "done"]
FailureKind = Literal["error", "unsupported", "fail", "oom"]
"""The job's status: set-up is at fault; the model cannot load; it loads and cannot run; memory ran out."""


@dataclass(frozen=True)
class EngineSettings:
    name: str = "ort"
    """A built-in engine, `package.module:Class`, or with `file` its name: `mine.py` or `mine.py:Class`."""
    provider: str = CPU_PROVIDER
    target: str = "gpu"
    precision: str | None = None
    """What the engine converts the model to."""
    optimization: str = "all"
    fast_math: bool = False
    provider_options: dict[str, str] = field(default_factory=dict)
    session_options: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    offload_copy: bool = True
    """Whether a timed run includes the copies to and from the device."""
    exhaustive_tune: bool = False
    calibration_table: str | None = None
    compile_args: tuple[str, ...] = ()
    max_cpu_share: float = 0.5
    verbose: bool = False
    probe_saturation: bool = False
    """On onnxruntime's CPU provider, set `software["u8s8"]` to `saturates` or `exact`."""
    file: str | None = None
    """The Python file of an external engine."""
    custom_ops: tuple[str, ...] = ()
    """onnxruntime operator libraries."""


@dataclass(frozen=True)
class Axis:
    min: int
    max: int
    optimals: tuple[int, ...] = ()


@dataclass(frozen=True)
class Model:
    path: str
    outputs: tuple[str, ...] = ()
    """Every output of an ONNX graph, in its order: some engines know no names. Of a TF graph, those to compute."""
    output_ranks: dict[str, int] = field(default_factory=dict)
    """Where they are known. MIGraphX has no rank 0, so the rank of its outputs of one element means nothing."""
    format: str = "onnx"
    nhwc: bool = True
    dynamic_inputs: dict[str, tuple[Axis, ...]] = field(default_factory=dict)
    """For a dynamic batch, every axis of each input that has a range. The model is then compiled once."""
    calibration: tuple[str, ...] = ()
    """Input files for int8. Default: those of the first group. dlm's own requests always leave the default."""
    has_fixed_shapes: bool = False
    """Whether the model states the size of every axis of its inputs."""
    identity: str = ""
    """Changes with the model, its weights and its inputs, so an engine's cache can be kept apart by it."""


@dataclass(frozen=True)
class Group:
    """Input files that are run one by one. The first is also timed. A dynamic batch has a group for each size."""

    inputs: tuple[str, ...]
    name: str = ""
    timed: bool = True
    """Off for samples that are only to be checked. dlm's own requests time every group."""


@dataclass(frozen=True)
class EdgeCase:
    """Input files of other shapes or values, which are run after the timing while the job has time left."""

    number: int
    """The group in the names of its output files."""
    name: str
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Timing:
    """How long to warm up and to time. What is left out is chosen from the model's speed."""

    warmup: int | None = None
    iterations: int | None = None
    duration_s: float | None = None


@dataclass(frozen=True)
class Probe:
    """The model cut into layers, each of which is fed the reference's values. It is run once, and not timed."""

    path: str
    outputs: tuple[str, ...]
    output_ranks: dict[str, int]
    inputs: tuple[str, ...]
    """An input file for each sample."""
    python: tuple[str, ...]
    """The command that starts the release's Python, which may need a loader of its own."""


@dataclass(frozen=True)
class BatchStream:
    """A task's batches that the host makes while the worker runs them, and removes as their outputs come.

    The host starts once `WANTS_BATCHES_FILE` lies in `Request.out`. It removes `STREAM_OPEN_FILE` from `folder` when
    no more batches will come, which works on a full disk too.
    """

    folder: str
    count: int


@dataclass(frozen=True)
class Programs:
    """The folders of an engine that can save what it compiles."""

    saved: str
    """What earlier launches compiled, to be read only. Empty where there is nothing."""
    new: str


@dataclass(frozen=True)
class Request:
    model: Model
    out: str
    groups: tuple[Group, ...]
    engine: EngineSettings = EngineSettings()
    timing: Timing = Timing()
    kept_outputs: tuple[str, ...] = ()
    """Default: all."""
    batches: tuple[str, ...] = ()
    """Input files of a task. They are run last, untimed and one at a time."""
    batch_outputs: tuple[str, ...] = ()
    """The outputs to keep of each batch. Default: `kept_outputs`."""
    reference_provider: str | None = None
    """Also run the groups on this provider of the release's onnxruntime, with optimisation off."""
    profile_operators: bool = False
    version: int = VERSION
    count_operators: bool = False
    """Fill `Response.operator_counts` on the CPU provider too."""
    probe: Probe | None = None
    """It is run last, by a worker of its own, which answers in `PROBE_FOLDER`."""
    timeout_s: float = 0
    """The job's time limit, which optional checks must not use up. 0 is none."""
    edge_cases: tuple[EdgeCase, ...] = ()
    generation: Generation | None = None
    """It takes the place of `groups`."""
    load: Load | None = None
    """It is put on the last group, or on the generation, after the timing."""
    profile: bool = False
    """Fill `Response.profiles`, and write `TRACE_FILE`."""
    batch_tokens: str = ""
    """For a language model's task, the input of tokens. A batch's output is then reduced to each token's loss."""
    batch_stream: BatchStream | None = None
    """It takes the place of `batches`."""
    programs: Programs | None = None
    """Without it, the engine compiles, and saves nothing."""


@dataclass(frozen=True)
class Progress:
    """The step that the worker is in. It is written before the step, so it says where a worker died."""

    phase: Phase = "start"
    group: str = ""


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    phase: Phase
    message: str
    is_in_log: bool = False
    """Whether MIGraphX told the cause only to standard error."""
    has_remedy: bool = False
    """Whether the message of an engine that did not start already says which engine or release to use."""
    context: str = ""
    """The start of the message, where that says which step failed: "batch 3 of the task"."""


@dataclass(frozen=True)
class GroupResult:
    name: str = ""
    outputs_written: int = 0
    """How many of its input files have their `output_file`."""
    first_run_ms: float | None = None
    samples_ms: tuple[float, ...] = ()
    warmup_runs: int = 0
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the timing."""
    failure: Failure | None = None
    rerun_written: bool = False
    """Whether the timed sample was run once more after the timing, and has its `rerun_file`."""


@dataclass(frozen=True)
class NodeTime:
    node: str
    """Empty, as is the provider, where the engine gives only the times of operator types."""
    operator: str
    provider: str
    milliseconds: float


@dataclass(frozen=True)
class Response:
    """The worker's results. It is written after each step, so a worker that dies leaves what it had finished."""

    finished: bool = False
    failure: Failure | None = None
    """What ended the whole job. One that ended only its group is in `groups`."""
    groups: tuple[GroupResult, ...] = ()
    """Those that were begun, in the request's order."""
    batches_written: int = 0
    references_written: bool = False
    exact_written: bool = False
    """Where the int8 kernels saturate, every sample was also run on exact ones."""
    load_ms: float | None = None
    compile_ms: float | None = None
    peak_memory_bytes: int | None = None
    cpu_share: float | None = None
    """Under a provider other than the CPU's, the share of profiled time that ran on the CPU all the same."""
    operator_ms: dict[str, float] = field(default_factory=dict)
    """Under `profile_operators`, each operator type's time in one run. Empty where the engine cannot profile."""
    software: dict[str, str] = field(default_factory=dict)
    """The versions and provider that were really loaded."""
    options: dict[str, str] = field(default_factory=dict)
    """What the engine was really told, under its own names, and what the timing includes."""
    notes: tuple[str, ...] = ()
    version: int = VERSION
    operator_counts: dict[str, int] = field(default_factory=dict)
    """How many kernels of each operator type one run had, where onnxruntime was profiled."""
    converted_to: tuple[str, ...] = ()
    """The precisions that the engine was set to give the model, by whatever means."""
    fast_math: bool | None = None
    """Whether it was really on. None where the engine did not get so far as to say."""
    probe_ending: str = ""
    """How the probe's worker ended, where that was not by itself: "was killed by SIGSEGV"."""
    edge_cases: tuple[GroupResult, ...] = ()
    """Those that the worker got through. One with neither outputs nor a failure was left out for lack of time."""
    generation: GenerationResult = field(default_factory=GenerationResult)
    load: LoadResult = field(default_factory=LoadResult)
    profiles: dict[str, tuple[NodeTime, ...]] = field(default_factory=dict)
    """By what was run: a group's name, or a step of a generation. Empty where the engine cannot profile."""
    loaded_program: bool = False
    """Whether the first program was loaded. The times of the start and the peak memory are then those of loading."""
    refused_program: bool = False
    """Whether a saved program did not load."""


def output_file(group: int, sample: int) -> str:
    return f"output-{group}-{sample}.values"


def rerun_file(group: int) -> str:
    return f"rerun-{group}.values"


def reference_file(group: int, sample: int) -> str:
    return f"reference-{group}-{sample}.values"


def exact_file(group: int, sample: int) -> str:
    return f"exact-{group}-{sample}.values"


def batch_input_file(batch: int) -> str:
    return f"{batch}.values"


def batch_file(batch: int) -> str:
    return f"batch-{batch}.values"


def encode(message: Request | Progress | Response) -> bytes:
    # `dataclasses.asdict` would copy each of up to a million times, at every step.
    return json.dumps(message, default=vars, allow_nan=False).encode()


def decode_request(content: bytes) -> Request:
    fields = _with_tuples(json.loads(content))
    if fields.get("version") != VERSION:
        raise ValueError(f"the request has version {fields.get('version')}, and this worker reads version {VERSION}")
    model = fields["model"]
    model["dynamic_inputs"] = {
        name: tuple(Axis(**axis) for axis in axes) for name, axes in model["dynamic_inputs"].items()
    }
    fields.update(
        model=Model(**model),
        groups=tuple(Group(**group) for group in fields["groups"]),
        edge_cases=tuple(EdgeCase(**case) for case in fields.get("edge_cases", ())),
        engine=EngineSettings(**fields["engine"]),
        timing=Timing(**fields["timing"]),
        probe=Probe(**fields["probe"]) if fields.get("probe") else None,
        load=Load(**fields["load"]) if fields.get("load") else None,
        programs=Programs(**fields["programs"]) if fields.get("programs") else None,
        batch_stream=BatchStream(**fields["batch_stream"]) if fields.get("batch_stream") else None,
    )
    if generation := fields.get("generation"):
        fields["generation"] = Generation(**{**generation, "decoder": Decoder.from_fields(generation["decoder"])})
    return Request(**fields)


def _with_tuples(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(_with_tuples, item))
    if isinstance(item, dict):
        return {key: _with_tuples(value) for key, value in item.items()}
    return item
