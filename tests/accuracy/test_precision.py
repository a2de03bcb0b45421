"""TF32, the products that each MIGraphX makes int8 kernels of, and the lowest cosine that passes."""

import numpy as np
import onnx
import pytest

from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tolerance.compare import Criteria, compare_output
from runner.accuracy.tolerance.pairs import OutputSample
from runner.assets.sources import obtain
from runner.kinds.model.precision import describe_precision
from runner.kinds.model.request import conversion_of
from runner.specs.job import Job
from runner.specs.model import EngineSpec
from runner.specs.release import Release
from runner.specs.sources import PreparedSource
from runner.support.bundled import bundled
from runner.worker.protocol import GroupResult, Response
from tests.rigs import faults
from tests.rigs.models import QUICK, judge_outputs, prepare_here, run_engine, samples_of, spec_of, weights

STEPS = bundled("scripts", "prepare")
MATMUL = ("--ops", "MatMul")


def generated(file):
    return PreparedSource(str(STEPS / "generate.py"), output=file)


def quantized(name, *options):
    sources = {"model": generated(f"{name}.onnx"), "samples": generated(f"{name}.npz")}
    return obtain(
        PreparedSource(str(STEPS / "quantize.py"), ("$model", "--calibration", "$samples", *options), sources)
    )


def statuses(prepared, model):
    outputs = run_engine(model.SerializeToString(), samples_of(prepared, "inputs"))
    return {str(result.status) for result in judge_outputs(prepared, outputs)}


@pytest.mark.parametrize("name", ["conv", "transformer"])
def test_tf32_is_a_precision_of_its_own(tmp_path, name):
    path = obtain(generated(f"{name}.onnx"))
    as_fp32 = prepare_here(path, tmp_path / "fp32")
    as_tf32 = prepare_here(path, tmp_path / "tf32", engine=EngineSpec(precision="tf32"))
    rounded = faults.rounding_factors_to_tf32(onnx.load(path))
    assert (statuses(as_fp32, rounded), statuses(as_tf32, rounded)) == ({"fail"}, {"pass"})
    faulty = faults.plant(onnx.load(path), "zeroed weight", np.random.default_rng(0))
    assert statuses(as_tf32, faults.rounding_factors_to_tf32(faulty)) == {"fail"}


@pytest.mark.parametrize(
    ("vendor", "settings", "engine", "expected"),
    [
        ("nvidia", {}, {}, None),
        ("nvidia", {"fast_math": True}, {}, "tf32"),
        ("nvidia", {"fast_math": True}, {"provider_options": {"use_tf32": "0"}}, None),
        ("nvidia", {"fast_math": True, "env": {"NVIDIA_TF32_OVERRIDE": "0"}}, {}, None),
        ("nvidia", {}, {"provider_options": {"use_tf32": "1"}}, "tf32"),
        ("amd", {"fast_math": True}, {}, None),
    ],
)
def test_the_reference_knows_when_tf32_may_run(vendor, settings, engine, expected):
    job = Job("id", "m", Release("r"), spec_of("m.onnx", engine=EngineSpec(**engine)), vendor=vendor, **settings)
    assert conversion_of(job) == expected


# The counts are those of src/simplify_qdq.cpp at ROCm 6.0.2 and 6.1.0.
@pytest.mark.parametrize(
    ("model", "options", "on_2_8", "on_2_9", "remedy"),
    [
        ("conv", (), 0, 5, "--per-tensor"),
        ("conv", ("--per-tensor",), 4, 5, "transposed"),
        ("transformer", MATMUL, 4, 16, "--per-tensor --flatten"),
        ("transformer", (*MATMUL, "--per-tensor"), 4, 16, "--flatten"),
        ("transformer", (*MATMUL, "--per-tensor", "--flatten", "--float-results"), 16, 16, ""),
    ],
)
def test_a_row_says_what_an_old_migraphx_runs_in_fp32(tmp_path, model, options, on_2_8, on_2_9, remedy):
    facts = prepare_here(quantized(model, *options), tmp_path, samples=1).facts

    def report(version):
        response = Response(groups=(GroupResult(outputs_written=1),), software={"target": "gpu", "migraphx": version})
        return describe_precision(spec_of(""), facts, response)

    old, newer = report("2.8.0"), report("2.9.0")
    assert [each.details["int8_products"]["ran"] for each in (old, newer)] == [on_2_8, on_2_9]
    assert old.details["precision"] == ("int8" if on_2_8 else "fp32")
    assert (bool(old.notes), newer.notes) == (bool(remedy), ())
    assert remedy in "".join(old.notes)
    assert "does not show" in report("unknown").notes[0]


def test_without_its_optimiser_onnxruntime_runs_a_qdq_model_in_fp32(dlm):
    model = quantized("conv", "--activations", "uint8")
    fused, plain = (
        dlm("check", model, "--optimization", level, "--format", "json", *QUICK).job for level in ("all", "off")
    )
    assert (fused["details"]["precision"], fused["details"]["int8_products"]) == ("int8", {"ran": 5, "of": 5})
    assert (plain["status"], plain["details"]["precision"]) == ("pass", "fp32")
    assert "all of its quantized products ran in fp32" in plain["notes"][0]


def test_no_output_passes_at_a_low_cosine():
    """Rounding moves one sample of eight very far, which the others hide from the pooled measure."""
    samples = []
    for number, noise in enumerate([1.2] + [0.02] * 7):
        expected = weights(1, 256, seed=number, spread=1)
        actual = expected * (0.6 if noise > 1 else 1) + weights(1, 256, seed=100 + number, spread=noise)
        samples.append(OutputSample(actual, expected, {"": [np.full((1, 256), noise, np.float32), np.zeros(0)]}))
    result = compare_output("y", samples, OutputProperties(precision="int8"), Criteria())
    assert result.cosine < 0.55
    assert (result.status, "has a cosine of only" in result.reason) == ("inconclusive", True)


def test_a_failure_leads_with_its_largest_error_and_its_cosine():
    expected = np.array([[3, 0, 0, 4]], np.float32)
    result = compare_output(
        "y", [OutputSample(expected * np.float32([1, 1, 1, 0]), expected)], OutputProperties(), Criteria()
    )
    assert result.reason.startswith("is off by up to 4, at a cosine of 0.6: it differs")
