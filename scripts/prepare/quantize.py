"""Prepare step: quantize a model to int8, or write the calibration table that lets MIGraphX's provider do so."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from calibration import Feeds, Inputs, batches
from flatten import flatten_products
from model_files import copy_companions, load_model, opset_of, save_model
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType

# Scales for each channel need it.
_OLDEST_OPSET = 13
_METHODS = {
    "minmax": CalibrationMethod.MinMax,
    "entropy": CalibrationMethod.Entropy,
    "percentile": CalibrationMethod.Percentile,
}


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterator[Feeds]) -> None:
        self._feeds = feeds

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--form", choices=("qdq", "operator", "dynamic", "table"), default="qdq")
    parser.add_argument("--calibration", type=Path, help="a .npz file, a .txt file or a folder of images")
    parser.add_argument("--samples", type=int, default=100, help="the most samples to calibrate on")
    parser.add_argument("--method", choices=_METHODS, default="minmax")
    parser.add_argument("--ops", nargs="+", metavar="OPERATOR", help="quantize only these operators")
    parser.add_argument("--skip", nargs="+", default=[], metavar="TEXT", help="leave nodes with this in their name")
    parser.add_argument("--activations", choices=("int8", "uint8"), help="default: int8 for qdq, else uint8")
    parser.add_argument("--per-tensor", action="store_true", help="one scale for a weight, not one for each channel")
    parser.add_argument("--flatten", action="store_true", help="give a MatMul with weights a first factor of two axes")
    parser.add_argument("--float-results", action="store_true", help="for qdq: do not quantize the results of --ops")
    parser.add_argument("--full-range", action="store_true", help="8-bit weights: these saturate on x86 without VNNI")
    options = parser.parse_args()
    if options.form == "dynamic" and (options.calibration or options.activations == "int8"):
        parser.error("--form dynamic takes no calibration data, and its activations are uint8")
    if options.form != "dynamic" and not options.calibration:
        parser.error(f"--form {options.form} needs --calibration")
    if options.float_results and (options.form != "qdq" or not options.ops):
        parser.error("--float-results needs --form qdq and --ops")
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    return options


def _quantize(options: argparse.Namespace, source: Path, target: Path, reader: _Reader, skipped: list[str]) -> None:
    settings = {
        "op_types_to_quantize": options.ops,
        "nodes_to_exclude": skipped,
        "per_channel": not options.per_tensor,
        # Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits. Weights of 7 bits cannot overflow that.
        "reduce_range": not options.full_range,
        "weight_type": QuantType.QInt8,
        "use_external_data_format": True,
    }
    if options.form == "dynamic":
        quantization.quantize_dynamic(source, target, **settings)
        return
    # MIGraphX makes int8 kernels only of signed factors, and before ROCm 6.1 only with --per-tensor and --flatten.
    # Symmetric ones keep each ReLU a node. It would otherwise become a quantizer's clamp, which MIGraphX drops.
    is_signed = options.activations == "int8" if options.activations else options.form == "qdq"
    quantization.quantize_static(
        source,
        target,
        reader,
        quant_format=QuantFormat.QDQ if options.form == "qdq" else QuantFormat.QOperator,
        activation_type=QuantType.QInt8 if is_signed else QuantType.QUInt8,
        calibrate_method=_METHODS[options.method],
        extra_options={
            "ActivationSymmetric": is_signed,
            "OpTypesToExcludeOutputQuantization": options.ops if options.float_results else [],
        },
        **settings,
    )


def _write_table(options: argparse.Namespace, source: Path, scratch: Path, reader: _Reader) -> None:
    calibrator = quantization.create_calibrator(
        source,
        options.ops,
        augmented_model_path=str(scratch / "augmented.onnx"),
        calibrate_method=_METHODS[options.method],
        use_external_data_format=True,
        extra_options={"symmetric": True},
    )
    calibrator.collect_data(reader)
    quantization.write_calibration_table(calibrator.compute_data())


def main() -> None:
    options = _options()
    model = load_model(options.model)
    if opset_of(model) < _OLDEST_OPSET and options.form != "table":
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    if options.flatten:
        flatten_products(model)
    for text in options.skip:
        if not any(text in node.name for node in model.graph.node):
            raise SystemExit(f"error: --skip {text}: no node of {options.model} has that in its name")
    skipped = [node.name for node in model.graph.node if any(text in node.name for text in options.skip)]
    reader = _Reader(batches(options.calibration, Inputs(model), options.model.parent, options.samples))
    with tempfile.TemporaryDirectory(dir=".") as name:
        # The quantizer writes beside its input, which may lie in the cache or in a folder of the user's.
        scratch = Path(name).resolve()
        save_model(model, scratch / "source.onnx")
        if options.form == "table":
            _write_table(options, scratch / "source.onnx", scratch, reader)
            return
        _quantize(options, scratch / "source.onnx", scratch / "quantized.onnx", reader, skipped)
        quantized = load_model(scratch / "quantized.onnx")
    if not any(node.op_type.endswith(("QuantizeLinear", "DequantizeLinear")) for node in quantized.graph.node):
        raise SystemExit(f"error: nothing in {options.model} was quantized. Check --ops, and that it is float32.")
    save_model(quantized)
    copy_companions(options.model.parent)


if __name__ == "__main__":
    main()
