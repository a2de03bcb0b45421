"""The precision that really ran, which may be another than the model's or the entry's."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from runner.accuracy.blocks import pieces_of
from runner.accuracy.model_info import COARSENESS, STORED_OUTPUTS, ModelInfo, OutputProperties, coarsest
from runner.accuracy.tensors import Array, leaves, type_of
from runner.accuracy.tolerance.rounding import on_scale, rounding_at
from runner.kinds.model.habits import gpu_qdq_rules, undoes_int8
from runner.kinds.model.outputs import Outputs
from runner.specs.model import ModelSpec, Precision
from runner.worker.capabilities import QDQ_NEEDS, QdqRules, version_of
from runner.worker.engines.ort_options import CUDA_PROVIDER, ROCM_PROVIDER, WEBGPU_PROVIDER
from runner.worker.protocol import CPU_PROVIDER, Response
from runner.worker.values import Values

Conversion = Literal["present", "absent", "unknown"]

# These run a model node by node, so their profile names each kernel.
_UNFUSED_PROVIDERS = (CPU_PROVIDER, CUDA_PROVIDER, ROCM_PROVIDER, WEBGPU_PROVIDER)
_INTEGER_PRODUCTS = frozenset(
    {"QLinearConv", "QLinearConvTranspose", "QLinearMatMul", "QGemm", "QAttention"}
    | {"ConvInteger", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}
)
_REMEDIES = {
    "channel-scales": "--per-tensor",
    "moved-factors": "--flatten",
    "zero-points": "--activations int8",
    "other-types": "--activations int8",
}
# As shares of an output's size, and of the noise that the conversion gives the reference. Rounding a result to fp16
# once moves it by 2e-4, and fp32 engines differ by 1e-6.
_FP32_SHARE, _NOISE_SHARE = 1e-5, 0.02
_VISIBLE_NOISE_SHARE = 1e-4


@dataclass(frozen=True)
class PrecisionReport:
    notes: tuple[str, ...]
    details: dict[str, object]


@dataclass(frozen=True)
class _Int8Kernels:
    """How many of a QDQ model's products ran as such, and why no more."""

    count: int
    products: int
    cause: str


def describe_precision(
    spec: ModelSpec, info: ModelInfo, response: Response, shown: Collection[Conversion] = ()
) -> PrecisionReport:
    """Work out the precision that ran, with notes on any surprise.

    `shown` is what each group's outputs showed of a conversion.
    """
    conversions = () if set(shown) == {"absent"} else response.converted_to
    known = [name for name in COARSENESS if name in conversions]
    precision: str = "fp8" if "fp8" in conversions else coarsest(info.own_precision, *known)
    notes, details = [], dict[str, object]()
    if unasked := [name for name in conversions if name != spec.engine.precision]:
        notes.append(f"the engine's settings let it compute in {' and '.join(unasked)}")
    if conversions and "unknown" in shown and "present" not in shown:
        notes.append(f"these outputs cannot show whether the engine converted the model to {' and '.join(conversions)}")
    if kernels := _int8_kernels(info, response):
        details["int8_products"] = {"ran": kernels.count, "of": kernels.products}
        floats = _float_precision(info, known)
        if kernels.count < kernels.products:
            which = f"{kernels.products - kernels.count} of its {kernels.products}" if kernels.count else "all of its"
            notes.append(f"{which} quantized products ran in {floats}, not int8: {kernels.cause}")
        if not kernels.count and not _integer_products_in_file(info):
            precision = floats
    elif info.qdq_products and _has_run(response):
        notes.append("the engine does not show whether it made int8 kernels of the model's quantized products")
    elif info.own_precision == "int8" and _has_run(response) and _has_only_float_products(info):
        notes.append("no product has two quantized factors in the model's file, so none need have run in int8")
        if spec.engine.optimization == "off" or "target" in response.software:  # else onnxruntime may add quantizers
            precision = _float_precision(info, known)
    return PrecisionReport(tuple(notes), {"precision": precision, **details})


def conversion_shown(outputs: Outputs, group: int, response: Response) -> Conversion:
    """Whether the engine's conversion left its rounding in a group's outputs."""
    info = outputs.prepared.facts
    if response.converted_to == ("int8",) and info.operators and not _has_products(info):
        return "absent"
    # Stored outputs may come from a converted run, and a coarse model's own rounding hides the conversion's.
    if info.reference == STORED_OUTPUTS or info.own_precision != "fp32":
        return "unknown"
    floats = [
        name for name, properties in info.outputs.items() if not (properties.is_decision or properties.random_node)
    ]
    sides = outputs.sides(group)
    shown = {_shown_in(name, info.outputs[name], *sides) for name in floats}
    if "present" in shown:
        return "present"
    return "absent" if "absent" in shown else "unknown"


def _shown_in(
    name: str, properties: OutputProperties, actual: list[Values], expected: list[Values], spread: list[Values]
) -> Conversion:
    signal = error = noise = 0.0
    for found, wanted, probed in zip(actual, expected, spread, strict=True):
        for place, tensor in leaves(wanted[name]).items():
            if not type_of(tensor).startswith(("float", "bfloat")):
                continue
            for ours, theirs in zip(pieces_of(tensor), pieces_of(leaves(found[name])[place]), strict=False):
                if ours.shape != theirs.shape:  # rows that were rightly swapped for fewer
                    break
                values = on_scale(ours, properties)
                finite = np.isfinite(values)
                signal += _squares(values[finite])
                error += _squares(on_scale(theirs, properties)[finite] - values[finite])
            if rounding := rounding_at(probed.get(name), place):
                noise += sum(map(_squares, pieces_of(rounding.noise)))
    signal, error, noise = map(math.sqrt, (signal, error, noise))
    if not signal:
        return "unknown"
    if error > max(_FP32_SHARE * signal, _NOISE_SHARE * noise):
        return "present"
    # The conversion itself may cost no more than fp32 does, as beside a large bias.
    return "unknown" if 0 < noise < _VISIBLE_NOISE_SHARE * signal and error > _NOISE_SHARE * noise else "absent"


def _has_products(info: ModelInfo) -> bool:
    return any(re.search("Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN", each.type) for each in info.operators)


def _squares(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.square(values, dtype=np.float64).sum())


def _int8_kernels(info: ModelInfo, response: Response) -> _Int8Kernels | None:
    """Count the QDQ products that ran in int8.

    It is None where the model has no QDQ product, or the engine does not show what it made of them.
    """
    products, software = sum(each.count for each in info.qdq_products), response.software
    if not products or not _has_run(response):
        return None
    if rules := gpu_qdq_rules(response):
        version = software.get("migraphx", "")
        if not version_of(version):
            return None
        if not response.converted_to:
            return _by_rules(info, products, rules, version)
        if undoes_int8(rules, response) and not any("zero-points" in each.needs for each in info.qdq_products):
            cause = f"MIGraphX {version} makes no int8 kernel of a QDQ model that it converts. Leave `precision` out"
            return _Int8Kernels(0, products, cause)
        return None
    if software.get("target") == "ref":
        return _Int8Kernels(0, products, "MIGraphX's ref target only rounds where a QDQ model quantizes")
    if software.get("provider") in _UNFUSED_PROVIDERS and response.operator_counts:
        ran = sum(count for name, count in response.operator_counts.items() if name in _INTEGER_PRODUCTS)
        fused = min(max(ran - _integer_products_in_file(info), 0), products)
        return _Int8Kernels(fused, products, f"the profile of {software['provider']} shows no integer kernel for those")
    return None


def _has_only_float_products(info: ModelInfo) -> bool:
    return bool(info.qdq_pairs) and _has_products(info) and not _integer_products_in_file(info)


def _has_run(response: Response) -> bool:
    return any(group.outputs_written for group in response.groups)


def _integer_products_in_file(info: ModelInfo) -> int:
    return sum(operator.count for operator in info.operators if operator.type in _INTEGER_PRODUCTS)


def _float_precision(info: ModelInfo, conversions: list[Precision]) -> Precision:
    """Return the precision of whatever did not run in int8."""
    narrowed = [name for name in conversions if name != "int8"]
    return coarsest(*(properties.half for properties in info.outputs.values()), *narrowed)


def _by_rules(info: ModelInfo, products: int, rules: QdqRules, version: str) -> _Int8Kernels:
    left = [each for each in info.qdq_products if set(each.needs) - set(rules.takes)]
    unmet = [need for need in QDQ_NEEDS if need not in rules.takes and any(need in each.needs for each in left)]
    obstacles = ", or with ".join(QDQ_NEEDS[need] for need in unmet)
    cause = f"MIGraphX {version} makes no int8 kernel of a product with {obstacles}"
    if options := dict.fromkeys(_REMEDIES[need] for need in unmet if need in _REMEDIES):
        cause += f". Quantize with quantize.py {' '.join(options)}"
    return _Int8Kernels(products - sum(each.count for each in left), products, cause)
