"""The types of the calls' keyword arguments. Each means what the option or suite key of its name does."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypedDict

from dlm._results import RunResult
from runner.specs.load import Scenario

PathName = str | os.PathLike[str]
RunName = PathName | RunResult
"""A run's id, its folder, `latest`, or what an earlier call returned."""
Words = str | Iterable[str]
Duration = float | timedelta | str
"""Seconds, or a text such as `10m`."""
Value = bool | int | float | str
Limits = float | Mapping[str, float | Mapping[str, object]]


class SharedKeywords(TypedDict, total=False):
    """What `run` and `check` both take. A keyword whose value is None counts as not given."""

    releases: Words | None
    rocm: Words | None
    images: Words | None
    executor: str | None
    device: Literal["cpu", "gpu"] | None
    timeout: Duration | None
    env: Mapping[str, Value] | None
    secrets: Words | Mapping[str, str] | None
    wrap: str | Sequence[str] | None
    base_image: str | None
    wheel_url: str | None
    build_args: Mapping[str, Value] | None
    fast_math: bool | None
    seed: int | None
    profile: bool | None
    recompile: bool | None

    gpus: str | Iterable[int] | None
    jobs: int | None
    rounds: int | Literal["auto"] | None
    rounds_budget: Duration | None
    retries: int | None
    build_timeout: Duration | None
    baseline: RunName | None
    strict: bool | None
    labels: Mapping[str, Value] | None
    results: PathName | None
    live_output: bool | None
    keep_alive: bool | None


class RunKeywords(SharedKeywords, total=False):
    tags: Words | None
    exclude: Words | None
    settings: Mapping[str, Value | Iterable[Value]] | None
    data: Mapping[str, PathName] | None
    generate: bool | None
    scenario: Scenario | None
    resume: RunName | None
    rerun_failed: RunName | None
    rerun_undecided: RunName | None

    cluster: str | None
    partition: str | None
    constraint: str | None
    account: str | None
    sbatch: str | Sequence[str] | None
    registry: str | None
    detach: bool | None

    additional_context: str | Mapping[str, object] | None
    additional_context_file: PathName | None
    data_config: PathName | None
    tools_config: PathName | None
    force_mirror_local: PathName | None
    keep_model_dir: bool | None
    clean_docker_cache: bool | None
    skip_model_run: bool | None
    disable_skip_gpu_arch: bool | None
    ignore_deprecated: bool | None
    manifest_file: PathName | None


class CheckKeywords(SharedKeywords, total=False):
    engine: PathName | None
    provider: str | None
    target: Literal["gpu", "cpu", "ref"] | None
    precision: Literal["fp32", "tf32", "fp16", "bf16", "int8"] | None
    optimization: Literal["off", "basic", "extended", "all"] | None
    provider_options: Mapping[str, Value] | None
    session_options: Mapping[str, Value] | None
    threads: int | None
    offload_copy: bool | None
    exhaustive_tune: bool | None
    calibration_table: PathName | None
    compile_args: str | Sequence[str] | None
    custom_ops: PathName | Sequence[PathName] | None
    max_cpu_share: float | None

    warmup: int | None
    iterations: int | None
    duration: Duration | None

    inputs: Mapping[str, Sequence[int | str] | Mapping[str, object]] | None
    dims: Mapping[str, int] | None
    batch: int | None
    dynamic_batch: tuple[int, int] | Mapping[str, object] | None
    fill: float | None
    inputs_file: PathName | None
    test_data: PathName | None
    samples: int | None
    edge_cases: bool | None

    outputs: Words | None
    tolerance: Limits | None
    argmax: bool | None
    layers: bool | None
    reference_model: PathName | None
    reference_timeout: Duration | None
    golden: PathName | None
    save_golden: PathName | None

    generate: bool | Mapping[str, object] | None
    scenario: Scenario | Mapping[str, object] | None
