"""What each version of MIGraphX, and of onnxruntime's provider for it, can do. The host reads this too.

The provider's own library is asked first, where it can tell: see `engines/ort_migraphx.py`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

Version = tuple[int, ...]


def version_of(text: str) -> Version:
    """Parse a version: `6.0.2-115` is (6, 0, 2). It is empty where the text holds no number."""
    return tuple(int(number) for number in re.findall(r"\d{1,9}", text)[:3])


QDQ_NEEDS = {
    "channel-scales": "a scale for each channel",
    "zero-points": "a zero point other than 0",
    "moved-factors": "a factor that is broadcast, reshaped or transposed",
    "cast-factors": "a factor that is cast",
    "float8": "float8 factors",
    "other-types": "a factor that is not int8, such as uint8",
    "other-scales": "no constant zero point, or scales by block or by an activation's channel",
    "other-products": "a transposed convolution, or a Gemm with alpha",
}
"""What may keep a product in floating point."""


@dataclass(frozen=True)
class QdqRules:
    """How MIGraphX's GPU target treats a QDQ model, after src/simplify_qdq.cpp at each of its `rocm-*` tags.

    A product of two dequantized int8 tensors becomes an int8 kernel, if it needs nothing that is missing from `takes`.
    Then every other QuantizeLinear and DequantizeLinear pair is removed, and its clamp with it:
    https://github.com/ROCm/AMDMIGraphX/blob/f729a52fafa2/src/simplify_qdq.cpp#L537
    """

    takes: tuple[str, ...]
    """The needs that it meets, by their names in `QDQ_NEEDS`."""
    reuses_quantized: bool = False
    """Whether an elementwise node reads a tensor's quantized form, where a product reads that too."""
    conversion_undoes_int8: bool = False
    """Converting to 16 bits removes each zero point of 0 (src/simplify_algebra.cpp), which the pass needs."""


_FROM_ROCM_6_1 = ("channel-scales", "zero-points", "moved-factors", "float8")
# By the first version of MIGraphX that has them.
_QDQ_RULES = {
    (2, 7): QdqRules(()),
    (2, 9): QdqRules(_FROM_ROCM_6_1),
    (2, 10): QdqRules((*_FROM_ROCM_6_1, "cast-factors"), reuses_quantized=True, conversion_undoes_int8=True),
}


def qdq_rules(migraphx_version: Version) -> QdqRules:
    reached = [first for first in _QDQ_RULES if first <= migraphx_version]
    return _QDQ_RULES[max(reached, default=min(_QDQ_RULES))]


NEWEST_QDQ_RULES = _QDQ_RULES[max(_QDQ_RULES)]


@dataclass(frozen=True)
class Since:
    """The builds of the provider that have something. AMD's own had some things before onnxruntime's."""

    ort: Version
    rocm: Version | None = None
    removed_in_ort: Version | None = None
    removed_in_rocm: Version | None = None

    def holds(self, ort: Version, rocm: Version) -> bool:
        if self.removed_in_ort and ort >= self.removed_in_ort:
            return False
        if self.removed_in_rocm and rocm >= self.removed_in_rocm:
            return False
        return ort >= self.ort or (self.rocm is not None and rocm >= self.rocm)


@dataclass(frozen=True)
class ProviderSetting:
    variables: tuple[str, ...]
    """Its names in the environment, after `ORT_MIGRAPHX_`."""
    since: Since
    is_switch: bool = True


# AMD's wheels are older than the tips of their branches in ROCm/onnxruntime, so these go by the commits' dates.
_SAVED_PROGRAMS = Since((1, 19), (6, 2), removed_in_ort=(1, 23), removed_in_rocm=(6, 4))
_NATIVE_TABLE = ProviderSetting(("INT8_USE_NATIVE_CALIBRATION_TABLE",), Since((1, 17)))
PROVIDER_SETTINGS = {
    "migraphx_fp16_enable": ProviderSetting(("FP16_ENABLE",), Since((1, 14))),
    "migraphx_bf16_enable": ProviderSetting(("BF16_ENABLE",), Since((1, 23), (7, 0))),
    "migraphx_fp8_enable": ProviderSetting(("FP8_ENABLE",), Since((1, 23), (6, 4))),
    "migraphx_int8_enable": ProviderSetting(("INT8_ENABLE",), Since((1, 17))),
    "migraphx_int8_calibration_table_name": ProviderSetting(("INT8_CALIBRATION_TABLE_NAME",), Since((1, 17)), False),
    "migraphx_use_native_calibration_table": _NATIVE_TABLE,
    "migraphx_int8_use_native_calibration_table": _NATIVE_TABLE,
    "migraphx_exhaustive_tune": ProviderSetting(("EXHAUSTIVE_TUNE",), Since((1, 20), (6, 2, 1))),
    "migraphx_model_cache_dir": ProviderSetting(("MODEL_CACHE_PATH", "CACHE_DIR"), Since((1, 23), (6, 4)), False),
    "migraphx_save_compiled_model": ProviderSetting(("SAVE_COMPILED_MODEL",), _SAVED_PROGRAMS),
    "migraphx_load_compiled_model": ProviderSetting(("LOAD_COMPILED_MODEL",), _SAVED_PROGRAMS),
    "migraphx_save_model_path": ProviderSetting(("SAVE_COMPILE_PATH", "SAVE_COMPILED_PATH"), _SAVED_PROGRAMS, False),
    "migraphx_load_model_path": ProviderSetting(("LOAD_COMPILE_PATH", "LOAD_COMPILED_PATH"), _SAVED_PROGRAMS, False),
}

CALIBRATES_ON_INPUT = Since((1, 19), (6, 1, 3))
"""Earlier builds give MIGraphX no input to calibrate int8 on (ROCm/onnxruntime 6ceff6f8a)."""

NEEDS_TABLE_OPTION = Since((1, 23))
"""The table's variable alone quantizes nothing: https://github.com/microsoft/onnxruntime/issues/32352"""

MAX_DECLINED_NODES = 10
"""With more nodes that it cannot take, the built-in provider takes none at all."""


def forces_fast_math(ort: Version, rocm: Version) -> bool:
    """Whether this build of the provider always has fast math on.

    ROCm 6.0 turned it off, and 6.1.0 shipped without that change (ROCm/onnxruntime 9c748d793).
    """
    return ort < (1, 17) or rocm == (6, 1, 0)
