"""onnxruntime's real MIGraphX provider, on the real MIGraphX, through `dlm run`."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.rigs.models import save_model, weights
from tests.rigs.prepared import calibration_table, generated, quantized
from tests.rigs.rocm_on_cpu import NEW

pytestmark = pytest.mark.slow


def dense(folder, batch="n"):
    text = f"(float[{batch},32] x) => (float[{batch},16] y) {{ m = MatMul(x, w) y = Relu(m) }}"
    return save_model(folder / f"dense-{batch}.onnx", text, w=weights(32, 16))


def notes_of(job):
    return " | ".join(job["notes"])


def log_of(job):
    return Path(job["log"]).read_text()


def value_of(job, metric):
    return job["metrics"][metric]["value"]


def test_dropped_clamps_pass_but_a_lost_relu_and_a_wrong_scale_do_not(on_migraphx):
    sound = {"onnx": quantized("conv")}
    jobs = on_migraphx(
        {
            "sound": sound,
            "own-engine": {**sound, "engine": "migraphx"},
            "wrong-scale": {**sound, "env": {"STAND_IN_GAIN": "1.1"}},
            "lost-relu": {"onnx": quantized("conv", "--activations", "uint8")},
            "against-fp32": {**sound, "reference_model": generated("conv.onnx"), "tolerance": 1e-3},
        }
    )
    for job in (jobs["sound"], jobs["own-engine"]):
        assert job["status"] == "pass", job["reason"]
        assert "matched the reference without clamps" in notes_of(job)
        assert job["details"]["reference"].endswith("without clamps")
    assert jobs["sound"]["ran_on"] == "MIGraphX gpu0"
    assert [jobs[name]["status"] for name in ("wrong-scale", "lost-relu", "against-fp32")] == ["fail"] * 3
    assert "also misses the reference without the clamps" in jobs["wrong-scale"]["reason"]
    assert "a clamp that stood for a ReLU" in jobs["lost-relu"]["reason"]
    assert "as it is designed to" in jobs["against-fp32"]["reason"]


def test_the_verdict_is_the_same_however_a_file_spells_its_quantizers(on_migraphx, tmp_path):
    def model(name, *, zero=None, scale=0.01, spelled="zero", head="", tail="y = Identity(d)", external=False):
        """A product in int8, whose result is quantized over a range that is too narrow for it."""
        text = f"""(float[8,16] x) => ({"int64[8,1]" if "ArgMax" in tail else "float[8,16]"} y) {{
            same = Identity(zero) cast = Cast<to=2>(zero) z = Identity(signed)
            a = QuantizeLinear(x, step, z) b = DequantizeLinear(a, step, z) k = DequantizeLinear(w, step, z)
            {head or "p = MatMul(b, k)"}
            q = QuantizeLinear(p, scale, {spelled}) d = DequantizeLinear(q, scale, {spelled}) {tail} }}"""
        matrix = weights(16, 16, spread=15).astype(np.int8)
        constants = {"zero": np.int8(0) if zero is None else zero, "signed": np.int8(0), "step": 0.03, "scale": scale}
        path = save_model(tmp_path / name / "m.onnx", text, external=external, w=matrix, f=weights(16, 16), **constants)
        return {"onnx": path}

    sound = {
        "behind-identity": {"spelled": "same"},
        "external": {"external": True},
        "decision": {"tail": "y = ArgMax<axis=1>(d)"},
        "float-weights": {"head": "p = Gemm(b, f)"},
        "picture": {"head": "p = Identity(x)", "zero": np.uint8(0), "scale": 1 / 255, "tail": "y = MatMul(d, k)"},
    }
    lost = {
        "relu-behind-identity": {"zero": np.uint8(0), "spelled": "same"},
        "relu-behind-cast": {"zero": np.uint8(0), "spelled": "cast"},
        "relu-external": {"zero": np.uint8(0), "external": True},
        "clip": {"scale": 2 / 255},
    }
    jobs = on_migraphx({name: model(name, **options) for name, options in (sound | lost).items()})
    assert {name: jobs[name]["reason"] for name in sound} == dict.fromkeys(sound, "")
    assert [name for name in lost if "stood for a ReLU or a Clip" not in jobs[name]["reason"]] == []
    assert jobs["external"]["details"]["int8_products"] == {"ran": 1, "of": 1}
    assert "no product has two quantized factors" in notes_of(jobs["float-weights"])


def test_matching_the_second_reference_needs_the_same_evidence_as_matching_the_first(on_migraphx, tmp_path):
    def clamped(name, factor):
        text = """(float[8,16] x) => (float[8,16] y) {
            m = Mul(x, factor) p = Add(m, bias)
            q = QuantizeLinear(p, scale, zero) d = DequantizeLinear(q, scale, zero) y = Neg(d) }"""
        constants = {"factor": factor, "bias": weights(16, spread=3), "scale": 0.01, "zero": np.int8(0)}
        return {"onnx": save_model(tmp_path / f"{name}.onnx", text, **constants)}

    jobs = on_migraphx({"constant": clamped("zero", 0.0), "converted": {**clamped("one", 1.0), "precision": "fp16"}})
    assert [name for name, job in jobs.items() if "matched the reference without clamps" not in notes_of(job)] == []
    assert jobs["constant"]["status"] == "inconclusive"
    assert "no input that was tried changes any output" in jobs["constant"]["reason"]
    assert jobs["converted"]["status"] == "pass"
    assert "cannot show whether the engine converted" in notes_of(jobs["converted"])


def test_a_second_reference_that_rounding_drowns_decides_nothing(on_migraphx, tmp_path):
    text = """(float[2,16] x) => (float[2,16] y) {
        t = Tanh(x) q = QuantizeLinear(t, coarse, zero) d = DequantizeLinear(q, coarse, zero) y = Add(d, x) }"""
    model = save_model(tmp_path / "model.onnx", text, coarse=1e4, zero=np.int8(0))
    gains = {"near": "1.01", "far": "3"}
    jobs = on_migraphx(
        {name: {"onnx": model, "layers": False, "env": {"STAND_IN_GAIN": gain}} for name, gain in gains.items()}
    )
    assert [job["status"] for job in jobs.values()] == ["inconclusive", "fail"]
    assert re.match("against the reference without clamps, .* under rounding alone", jobs["near"]["reason"])
    assert "matched" not in notes_of(jobs["near"])


def test_a_row_counts_the_int8_kernels_that_migraphx_really_made(on_migraphx):
    forms = {
        "symmetric": quantized("transformer", "--ops", "MatMul"),
        "flat": quantized("transformer", "--ops", "MatMul", "--per-tensor", "--flatten", "--float-results"),
        "unsigned": quantized("transformer", "--ops", "MatMul", "--activations", "uint8"),
    }
    entries = {name: {"onnx": source, "layers": False, "edge_cases": False} for name, source in forms.items()}
    entries["converted"] = {**entries["flat"], "precision": "fp16"}
    jobs = on_migraphx(entries, "--env", "STAND_IN_PRINT=1")
    for name, count in {"symmetric": 16, "flat": 16, "unsigned": 0, "converted": 0}.items():
        assert jobs[name]["status"] == "pass", jobs[name]["reason"]
        assert len(re.findall(r"= quant_dot", log_of(jobs[name]))) == count
        assert jobs[name]["details"]["int8_products"] == {"ran": count, "of": 16}
    assert [job["details"]["precision"] for job in jobs.values()] == ["int8", "int8", "fp32", "fp16"]
    assert "all of its quantized products ran in fp32, not int8" in notes_of(jobs["unsigned"])


def test_precision_int8_differs_from_fp32_as_int8_does(on_migraphx, version):
    conv, transformer = (
        {"onnx": generated(f"{name}.onnx"), "precision": "int8", "calibration_table": calibration_table(name)}
        for name in ("conv", "transformer")
    )
    faulty = {**transformer, "env": {"STAND_IN_GAIN": "1.1"}}
    jobs = on_migraphx({"conv": conv, "transformer": transformer, "faulty": faulty}, version=version)
    for job in (jobs["conv"], jobs["transformer"]):
        assert job["status"] == "pass", job["reason"]
        assert 0.01 < value_of(job, "max_diff") < 0.3
        assert job["details"]["precision"] == "int8"
        assert "the calibration table's values are unused" in notes_of(job)
    assert jobs["faulty"]["status"] == "fail"


def test_no_row_carries_a_precision_that_did_not_run(on_migraphx, tmp_path):
    int8 = {"precision": "int8", "calibration_table": calibration_table("conv")}
    no_products = save_model(tmp_path / "tanh.onnx", "(float[n,32] x) => (float[n,32] y) { y = Tanh(x) }")
    decision = save_model(tmp_path / "sign.onnx", "(float[n,32] x) => (float[n,32] y) { y = Sign(x) }")
    by_option = {"provider_options": {"migraphx_fp16_enable": "1"}, "tolerance": 0.01}
    jobs = on_migraphx(
        {
            "nothing-to-convert": {"onnx": no_products, **int8},
            "decision": {"onnx": decision, "precision": "fp16"},
            "both": {"onnx": dense(tmp_path), "precision": "fp16", "env": {"ORT_MIGRAPHX_BF16_ENABLE": "true"}},
            "fixed-shapes": {"onnx": dense(tmp_path, 2), **int8},
            "by-option": {"onnx": dense(tmp_path), **by_option},
            "unread-option": {"onnx": dense(tmp_path), "provider_options": {"migraphx_save_compiled_model": "1"}},
        }
    )
    assert {name: (job["status"], job["details"]["precision"]) for name, job in jobs.items()} == {
        "nothing-to-convert": ("inconclusive", "fp32"),
        "decision": ("pass", "fp16"),
        "both": ("error", "fp32"),
        "fixed-shapes": ("unsupported", "fp32"),
        "by-option": ("pass", "fp16"),
        "unread-option": ("unsupported", "fp32"),
    }
    assert "did not convert the model" in jobs["nothing-to-convert"]["reason"]
    assert "cannot show whether the engine converted" in notes_of(jobs["decision"])
    assert "would then do neither" in jobs["both"]["reason"]
    assert "no open dimension" in jobs["fixed-shapes"]["reason"]
    assert "compute in fp16" in notes_of(jobs["by-option"])
    assert "does not read migraphx_save_compiled_model" in jobs["unread-option"]["reason"]


def test_a_cached_program_serves_only_its_own_precision_and_shapes(on_migraphx, tmp_path):
    cached = {"onnx": dense(tmp_path), "provider_options": {"migraphx_model_cache_dir": str(tmp_path / "programs")}}
    entries = {
        "fp32": cached,
        "fp16": {**cached, "precision": "fp16"},
        "wider": {**cached, "batch": 3},
        "again": {**cached, "precision": "fp16"},
    }
    jobs = on_migraphx(entries, version=NEW)
    assert [job["status"] for job in jobs.values()] == ["pass"] * 4, [job["reason"] for job in jobs.values()]
    assert value_of(jobs["fp32"], "max_diff") < 1e-5 < value_of(jobs["fp16"], "max_diff")
    assert [name for name, job in jobs.items() if "cache held" in notes_of(job)] == ["again"]
    assert [name for name, job in jobs.items() if "Model Compile" not in log_of(job)] == ["again"]


@pytest.mark.parametrize("batch", ["n", 2], ids=["in the first run", "as the session is made"])
def test_a_failure_to_compile_is_told_in_migraphxs_words(on_migraphx, tmp_path, batch):
    model = dense(tmp_path, batch)
    text = f"(float[{batch},2,4,4] x) => (float[{batch},2,6,6] y) {{ y = Resize<exclude_outside=1>(x, , scales) }}"
    resize = save_model(tmp_path / "resize.onnx", text, scales=np.array([1, 1, 1.5, 1.5], np.float32))
    jobs = on_migraphx(
        {
            "full": {"onnx": model, "env": {"STAND_IN_COMPILE_ERROR": "Memory not available to allocate buffer: 8"}},
            "broken": {"onnx": model, "env": {"STAND_IN_COMPILE_ERROR": "No solution for this layout"}},
            "unparsed": {"onnx": resize},
        }
    )
    assert [job["status"] for job in jobs.values()] == ["oom", "unsupported", "unsupported"]
    assert jobs["full"]["reason"] == "compiling failed: Memory not available to allocate buffer: 8"
    assert jobs["broken"]["reason"] == "compiling failed: No solution for this layout"
    assert re.match("parsing failed: .*exclude_outside", jobs["unparsed"]["reason"])


def test_compiling_in_the_first_run_counts_as_compiling(on_migraphx, tmp_path):
    slow = {"onnx": dense(tmp_path), "env": {"STAND_IN_COMPILE_S": "1"}}
    hung = {"onnx": dense(tmp_path), "env": {"STAND_IN_COMPILE_S": "600"}, "timeout": 8}
    sizes = {"onnx": dense(tmp_path), "dynamic_batch": {"min": 1, "max": 2}}
    jobs = on_migraphx({"slow": slow, "hung": hung, "sizes": sizes})
    assert value_of(jobs["slow"], "compile_time") >= 1000
    assert "in the compile phase" in jobs["hung"]["reason"]
    assert jobs["sizes"]["status"] == "pass"
    assert "compiled once for each size" in notes_of(jobs["sizes"])


def test_a_model_of_which_it_takes_no_node_is_unsupported(on_migraphx, tmp_path):
    chain = " ".join(f"t{step + 1} = Hardmax(t{step})" for step in range(11))
    text = f"(float[n,32] x) => (float[n,16] t11) {{ t0 = MatMul(x, w) {chain} }}"
    declined = {"onnx": save_model(tmp_path / "declined.onnx", text, w=weights(32, 16))}
    jobs = on_migraphx({"declined": {**declined, "dynamic_batch": {"min": 1, "max": 2}}})
    job = jobs["declined"]
    assert (job["status"], job["ran_on"]) == ("unsupported", "CPU")
    assert "it declines 11 Hardmax, and with more than 10 such nodes" in job["reason"]
    assert not [name for name in job["metrics"] if name.startswith("latency")]


def test_outputs_can_stay_on_the_gpu_with_any_option(on_migraphx, tmp_path, version):
    entry = {"onnx": dense(tmp_path), "offload_copy": False, "provider_options": {"device_id": "0"}}
    job = on_migraphx({"resident": entry}, version=version)["resident"]
    assert job["status"] == "pass", job["reason"]
    assert job["details"]["options"]["timed"] == "device-resident"
    assert re.fullmatch(r"2\.\d+\.\d+", job["software"]["migraphx"])
    assert job["details"]["fast_math"] is False
