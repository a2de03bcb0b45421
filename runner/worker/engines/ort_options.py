"""Translate dlm's settings into the options that each onnxruntime provider and version wants."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping

from runner.worker.engines.ort_config import ProviderConfig, switch
from runner.worker.engines.ort_migraphx import Build, configure_migraphx
from runner.worker.failures import EngineFailure
from runner.worker.protocol import CPU_PROVIDER, EngineSettings, Model

MIGRAPHX_PROVIDER = "MIGraphXExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
ROCM_PROVIDER = "ROCMExecutionProvider"
TENSORRT_PROVIDER = "TensorrtExecutionProvider"
OPENVINO_PROVIDER = "OpenVINOExecutionProvider"
WEBGPU_PROVIDER = "WebGpuExecutionProvider"

_NVIDIA_PROVIDERS = (CUDA_PROVIDER, TENSORRT_PROVIDER)
_TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"


def to_provider_options(
    settings: EngineSettings,
    ort_version: str,
    rocm_version: str = "",
    *,
    library: bytes = b"",
    model: Model | None = None,
) -> ProviderConfig:
    """Translate settings for a provider. Raises `EngineFailure` for one that it would silently ignore.

    `library` is the content of the provider's own shared library, which says what it reads better than a version does.
    """
    config = ProviderConfig(dict(settings.provider_options), dict(settings.session_options))
    if settings.provider == MIGRAPHX_PROVIDER:
        configure_migraphx(settings, config, Build(ort_version, rocm_version, library), model)
        return config
    _configure_precision(settings, config)
    _configure_tf32(settings, config)
    _configure_tuning(settings, config)
    _configure_fast_math(settings, config)
    return config


def allows_tf32(settings: EngineSettings, environment: Mapping[str, str]) -> bool:
    """Whether NVIDIA's libraries may round the factors of fp32 products to ten bits. Raises `EngineFailure`."""
    if settings.provider not in _NVIDIA_PROVIDERS or environment.get(_TF32_VARIABLE) == "0":
        return False
    if "use_tf32" in settings.provider_options:
        return switch("use_tf32", settings.provider_options["use_tf32"])
    return settings.precision == "tf32" or settings.fast_math or _TF32_VARIABLE in environment


def _configure_precision(settings: EngineSettings, config: ProviderConfig) -> None:
    if settings.precision in (None, "fp32"):
        return
    if settings.precision == "tf32":
        if settings.provider not in _NVIDIA_PROVIDERS:
            raise EngineFailure("error", f"{settings.provider} has no TF32. It is for CUDA and TensorRT.")
        return
    if settings.provider != TENSORRT_PROVIDER:
        raise EngineFailure(
            "error",
            f"{settings.provider} cannot convert a model to {settings.precision}. "
            "Convert the file with a `prepare` step, or use MIGraphX.",
        )
    config.provider_options[f"trt_{settings.precision}_enable"] = "True"
    config.converted_to = (settings.precision,)
    if settings.calibration_table:
        config.provider_options["trt_int8_calibration_table_name"] = settings.calibration_table


def _configure_tf32(settings: EngineSettings, config: ProviderConfig) -> None:
    if allows_tf32(settings, os.environ):
        config.converted_to += ("tf32",)
    elif settings.provider in _NVIDIA_PROVIDERS:
        # It is on unless they are told otherwise, and the provider's own option came late.
        config.environment[_TF32_VARIABLE] = "0"


def _configure_tuning(settings: EngineSettings, config: ProviderConfig) -> None:
    if not settings.exhaustive_tune:
        return
    if settings.provider == ROCM_PROVIDER:
        config.provider_options.setdefault("miopen_conv_exhaustive_search", "1")
    elif settings.provider == CUDA_PROVIDER:
        config.notes.append(f"{CUDA_PROVIDER} searches exhaustively by default, so `exhaustive_tune` changes nothing")
    else:
        config.notes.append(f"{settings.provider} has no exhaustive tuning")


def _configure_fast_math(settings: EngineSettings, config: ProviderConfig) -> None:
    provider = settings.provider
    if not settings.fast_math:
        return
    if provider not in (CPU_PROVIDER, ROCM_PROVIDER, *_NVIDIA_PROVIDERS):
        config.notes.append(f"{provider} has no fast-math switch, so the toggle changes nothing")
        return
    config.fast_math = True
    if provider == TENSORRT_PROVIDER:  # there it only allows TF32
        return
    config.session_options.setdefault("optimization.enable_gelu_approximation", "1")
    if provider == CPU_PROVIDER and platform.machine() == "aarch64":
        config.session_options.setdefault("mlas.enable_gemm_fastmath_arm64_bfloat16", "1")
    if settings.optimization in ("off", "basic"):
        config.notes.append("fast math approximates GELU only from the optimization level `extended` up")
