"""A model file to run, check and time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from runner.specs.base import Frozen
from runner.specs.generation import GenerateSpec
from runner.specs.load import ScenarioSpec
from runner.specs.sources import Source
from runner.specs.task import TaskSpec

EngineName = Literal["ort", "migraphx", "onnx-mlir"]
"""The built-in engines."""
Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8"]
Optimization = Literal["off", "basic", "extended", "all"]

BUILD_METRICS = ("load_time", "compile_time", "first_run", "peak_memory")
"""The metrics that only a launch that compiles has."""
SAVED_PROGRAM = "saved_program"
"""A key of `Verdict.details`. A launch that loaded its program has there, as `metrics`, the `BUILD_METRICS` of the
launch that compiled it. `problems` says what went wrong with saving or loading."""


class SizeRange(Frozen, frozen=True):
    """An axis that is compiled once for every size from `min` to `max`."""

    min: int
    max: int
    optimals: tuple[int, ...] = ()


class InputSpec(Frozen, frozen=True):
    shape: tuple[int | str | SizeRange, ...] | None = None
    """A string names a dimension of `ModelSpec.dims`."""
    range: tuple[float, float] | None = None
    fill: float | None = None
    values: tuple[float, ...] | None = None


class Tolerance(Frozen, frozen=True):
    """Limits that the user set. With none, the model's precision decides."""

    atol: float | None = None
    rtol: float | None = None
    rms: float | None = None
    cosine: float | None = None
    top1: float | None = None
    mismatch: float | None = None
    """The share of values that may lie outside `atol` and `rtol`."""


class EngineSpec(Frozen, frozen=True):
    name: str | None = None
    """An `EngineName`, `package.module:Class`, or a file's absolute path with an optional `:Class`.

    `kinds.model.engine_choice` has the default.
    """
    provider: str | None = None
    """Default: MIGraphX on AMD, CUDA on NVIDIA, else the CPU."""
    target: str | None = None
    precision: Precision | None = None
    """What the engine converts the model to. Default: it runs the model as it is."""
    optimization: Optimization = "all"
    provider_options: dict[str, str] = {}
    session_options: dict[str, str] = {}
    threads: int | None = None
    offload_copy: bool = True
    exhaustive_tune: bool = False
    calibration_table: Source | None = None
    compile_args: tuple[str, ...] = ()
    max_cpu_share: float = 0.5
    verbose: bool = False
    """Whether the engine writes its own trace to the log."""


class TimingSpec(Frozen, frozen=True):
    warmup: int | None = None
    iterations: int | None = None
    duration_s: float | None = None


class ModelSpec(Frozen, frozen=True, tag="model"):
    source: Source
    format: Literal["onnx", "tf"] = "onnx"
    engine: EngineSpec = EngineSpec()
    timing: TimingSpec = TimingSpec()
    inputs: dict[str, InputSpec] = {}
    dims: dict[str, int] = {}
    """Sizes of named dimensions. `batch` also sets each input's open first axis."""
    dynamic_batch: SizeRange | None = None
    """The range of every input's batch axis."""
    fill: float | None = None
    inputs_file: str | None = None
    test_data: str | None = None
    """A folder of `test_data_set_N` folders."""
    samples: int | None = None
    seed: int = 0
    outputs: tuple[str, ...] = ()
    """The outputs to run and compare. Default: all."""
    nhwc: bool = True
    tolerance: Tolerance = Tolerance()
    output_tolerances: dict[str, Tolerance] = {}
    argmax: bool = False
    reference_model: Source | None = None
    reference_provider: str | None = None
    reference_timeout_s: float | None = None
    """Default: the job's timeout, and at least 20 seconds."""
    golden: str | None = None
    save_golden: str | None = None
    task: TaskSpec | None = None
    profile_operators: bool = False
    """Whether to record each operator type's time, as `operator_ms` in the verdict's details."""
    layers: bool | None = None
    """Whether to check the model layer by layer too. Default: where it quantizes, or is a 16-bit network."""
    edge_cases: bool | None = None
    """Whether to add untimed samples of other shapes and values. Default: where the inputs are drawn."""
    custom_ops: tuple[Source, ...] = ()
    """onnxruntime operator libraries, for the engine and the reference."""
    matrix_dims: dict[str, tuple[int, int]] = {}
    """The smallest and largest size of each dimension that the job's matrix varies. Other axes must suit both."""
    generate: GenerateSpec | None = None
    scenario: ScenarioSpec | None = None
    profile: bool = False
    recompile: bool = False
    """Whether every launch compiles, and neither loads a program nor saves one."""


def has_loaded_program(details: Mapping[str, Any]) -> bool:
    return "metrics" in details.get(SAVED_PROGRAM, ())
