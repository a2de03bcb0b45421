"""The check layer by layer: what it catches, what it lets pass, and what a row says of it."""

import numpy as np
import onnx
import pytest

from runner.accuracy.model_info import Habit
from runner.accuracy.reference.cpu_reference import open_graph
from runner.worker.engines.ort_saturation import saturates
from runner.worker.protocol import EngineSettings
from tests.rigs import faults
from tests.rigs.explain import explain
from tests.rigs.faulty_engines import checked, faulty_engine, scaling
from tests.rigs.layers import ProbeHere
from tests.rigs.models import QUICK, prepare_here, run_engine, save_model, weights
from tests.rigs.quantized import DEPTH, deep_network, packed_product

EXACT = {"session.x64quantprecision": "1"}


def probe_of(model, folder):
    return ProbeHere(model, prepare_here(model, folder / "reference", edge_cases=False), folder / "probe")


def results_of(probe, model=None, **settings):
    return run_engine(
        (model or probe.model).SerializeToString(), probe.inputs, **{"session_options": EXACT, **settings}
    )


def scaled(model, name, factor):
    faulty = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = (tensor for tensor in faulty.graph.initializer if tensor.name == name)
    old = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(old * factor, old.dtype), name))
    return faulty


@pytest.mark.parametrize(
    ("form", "tensor", "factor"),
    [("qdq", "w3_scale", 1.002), ("operator", "w3_scale", 1.002), ("dynamic", "w3_scale", 1.002), ("fp16", "w3", 1.02)],
)
def test_a_small_fault_is_found_in_its_own_layer_and_no_other(tmp_path, form, tensor, factor):
    probe = probe_of(deep_network(tmp_path / "model.onnx", form), tmp_path)
    assert len(probe.plan.layers) >= DEPTH
    for level in ("off", "all"):
        assert not probe.findings(results_of(probe, optimization=level))
    (wrong,) = probe.wrong(results_of(probe, scaled(probe.model, tensor, factor)))
    assert "'product3" in wrong.title


@pytest.mark.parametrize(
    "lookup",
    [
        "g = Gather(table, ids) e = DequantizeLinear(g, scale, zero)",
        "d = DequantizeLinear(table, scale, zero) e = Gather(d, ids)",
    ],
    ids=["dequantized after", "dequantized before"],
)
def test_a_normalisation_does_not_hide_a_wrong_zero_point_of_a_lookup(tmp_path, lookup):
    text = f"""(int64[2,8] ids) => (float[2,8,16] y) {{
        {lookup} s = Add(e, places) y = LayerNormalization(s, gain) }}"""
    constants = {"table": weights(50, 16, spread=30).astype(np.int8), "scale": 0.01, "zero": np.int8(1)}
    model = save_model(tmp_path / "model.onnx", text, places=weights(8, 16), gain=weights(16), **constants)
    probe = probe_of(model, tmp_path)
    assert not probe.wrong(results_of(probe))
    (wrong,) = probe.wrong(results_of(probe, scaled(probe.model, "zero", 2)))
    assert wrong.tensor == "s"


def test_an_engine_may_round_a_midpoint_the_other_way_and_may_not_truncate(tmp_path):
    text = "(float[8,64] x) => (int8[8,64] y) { r = Round(x) h = Add(r, half) y = QuantizeLinear(h, one, zero) }"
    probe = probe_of(save_model(tmp_path / "ties.onnx", text, half=0.5, one=1.0, zero=np.int8(0)), tmp_path)

    def rounded(shift):
        return [{"y": np.floor(feeds["x"].round() + shift).astype(np.int8)} for feeds in probe.inputs]

    assert [finding.outcome for finding in probe.findings(rounded(1))] == ["right"]
    assert probe.wrong(rounded(-1))


def test_an_engine_that_rounds_every_result_to_fp16_is_right(tmp_path):
    probe = probe_of(deep_network(tmp_path / "model.onnx", "fp16"), tmp_path)
    results = results_of(probe, faults.rounding_after_every_node(probe.model), optimization="off")
    assert not np.array_equal(results[0]["y"], results_of(probe)[0]["y"])
    assert not probe.wrong(results)


@pytest.mark.parametrize("form", ["qdq", "operator"])
def test_even_weights_pass_only_on_an_engine_with_that_habit_and_hide_no_fault(tmp_path, form):
    model = deep_network(tmp_path / "model.onnx", form)
    probe, habits = probe_of(model, tmp_path), (Habit("even-weights"),)
    even = onnx.ModelProto.FromString(probe.model.SerializeToString())
    (tensor,) = (tensor for tensor in even.graph.initializer if tensor.name == "w3_quantized")
    halved = np.rint(onnx.numpy_helper.to_array(tensor) / 2)
    tensor.CopyFrom(onnx.numpy_helper.from_array((halved * 2).astype(np.int8), tensor.name))

    (finding,) = probe.findings(results_of(probe, even), habits=habits)
    assert (finding.outcome, finding.habit.name) == ("right", "even-weights")
    assert probe.wrong(results_of(probe, even), habits=())
    assert probe.wrong(results_of(probe, scaled(even, "w3_scale", 1.005)), habits=habits)


@pytest.mark.parametrize("fused", [True, False])
def test_rounded_activations_pass_with_a_note_and_hide_no_fault(dlm, tmp_path, fused):
    model = packed_product(tmp_path / "model.onnx", fused=fused)
    row = checked(dlm, model)
    assert (row["status"], row["details"]["layers"]["habits"]) == ("pass", ["int8-activations"])
    assert checked(dlm, model, "--layers", "off")["status"] == "pass"
    probe = probe_of(model, tmp_path)
    assert probe.wrong(results_of(probe, scaled(probe.model, "scales", 1.002)))
    if not fused:
        remedied = checked(dlm, model, "--session-option", "session.qdq_matmulnbits_accuracy_level=1")
        assert (remedied["status"], remedied["details"]["layers"]["habits"]) == ("pass", [])


def test_the_reference_computes_the_exact_product_whatever_the_model_allows(tmp_path):
    model = packed_product(tmp_path / "model.onnx", fused=True)
    packed, scales = map(onnx.numpy_helper.to_array, onnx.load(model).graph.initializer)
    whole = np.stack([packed & 15, packed >> 4], -1).reshape(32, 3, 32) - 8.0
    exact = (whole * scales.reshape(32, 3, 1)).reshape(32, 96).T
    feeds = {"x": weights(4, 96, spread=1)}
    np.testing.assert_allclose(open_graph(onnx.load(model), model).run(feeds)["y"], feeds["x"] @ exact, atol=1e-5)


@pytest.mark.parametrize(("weight", "habit"), [("d", "rounded-bias"), ("w", "rounded-weights")])
def test_float_parameters_between_quantizers_are_rounded_by_design(tmp_path, weight, habit):
    text = f"""(float[64,8] x) => (float[64,32] y) {{
        q = QuantizeLinear(x, scale, zero) r = DequantizeLinear(q, scale, zero) d = DequantizeLinear(stored, coarse)
        g = Gemm(r, {weight}, b) o = QuantizeLinear(g, scale, zero) y = DequantizeLinear(o, scale, zero) }}"""
    tensors = {"stored": weights(8, 32, spread=3).astype(np.int8), "w": weights(8, 32), "b": weights(32)}
    probe = probe_of(
        save_model(tmp_path / "m.onnx", text, scale=0.05, coarse=0.1, zero=np.uint8(128), **tensors), tmp_path
    )
    (finding,) = probe.findings(results_of(probe))
    assert (finding.outcome, finding.habit.name) == ("right", habit)
    assert not probe.findings(results_of(probe, session_options={"session.disable_quant_qdq": "1"}))


def test_a_quantized_softmax_passes_with_its_habit_and_no_lower(tmp_path):
    text = """(float[64,4] x) => (float[64,4] y) {
        q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        s = Softmax(d) o = QuantizeLinear(s, step, none) y = DequantizeLinear(o, step, none) }"""
    tensors = {"scale": 0.05, "zero": np.uint8(128), "step": 1 / 255, "none": np.uint8(0)}
    probe = probe_of(save_model(tmp_path / "model.onnx", text, **tensors), tmp_path)
    (finding,) = probe.findings(results_of(probe))
    assert (finding.outcome, finding.habit.name) == ("right", "floored-softmax")
    assert probe.wrong(results_of(probe, scaled(probe.model, "step", 1.005)))


def test_a_habit_that_only_adds_up_over_fp16_layers_is_recognised(dlm, tmp_path):
    row = checked(dlm, packed_product(tmp_path / "model.onnx", fused=True, dtype=np.float16))
    assert (row["status"], any("8-bit activations" in note for note in row["notes"])) == ("pass", True)


def test_layers_in_a_branch_are_cut_too(tmp_path):
    text = """(float[16,64] x) => (float[16,64] y) {
        y = If(yes) <then_branch = a() => (float[16,64] t) {
            p = MatMul(x, w) q = QuantizeLinear(p, scale, zero) d = DequantizeLinear(q, scale, zero) t = MatMul(d, v)
        }, else_branch = b() => (float[16,64] e) { e = Neg(x) }> }"""
    tensors = {"yes": np.array(True), "w": weights(64, 64), "v": weights(64, 64, seed=1), "zero": np.uint8(128)}
    probe = probe_of(save_model(tmp_path / "model.onnx", text, scale=0.05, **tensors), tmp_path)
    assert [layer.tensor for layer in probe.wrong(results_of(probe, scaled(probe.model, "w", 1.005)))] == ["q"]


def test_a_fault_that_rounding_hides_is_named_and_explained(dlm, tmp_path):
    model = deep_network(tmp_path / "model.onnx", "qdq")
    engine = faulty_engine(tmp_path, loading=scaling(model, "w3_scale", 1.01))
    assert checked(dlm, model, "--engine", engine, "--layers", "off")["status"] == "pass"
    row = checked(dlm, model, "--engine", engine)
    assert row["status"] == "fail"
    assert row["reason"].startswith("MatMul node 'product3' is off by up to ")
    assert "the only wrong layer" in row["reason"]
    assert [layer["nodes"] for layer in row["details"]["layers"]["wrong"]] == ["MatMul node 'product3'"]

    explained = explain(dlm)
    assert explained.finding("node")["summary"].startswith("The output first goes wrong at MatMul 'product3'")
    assert "the first wrong layer, MatMul node 'product3': fail" in explained.stderr


def test_the_probe_runs_once_and_its_finding_holds_in_every_round(dlm, tmp_path):
    count = f"open({str(tmp_path / 'loads')!r}, 'a').write('p' if is_probe else 'm')"
    model = deep_network(tmp_path / "model.onnx", "qdq")
    engine = faulty_engine(tmp_path, loading=f"{count}\n{scaling(model, 'w3_scale', 1.01)}")
    row = checked(dlm, model, "--engine", engine, "--rounds", "3")
    loads = (tmp_path / "loads").read_text()
    assert (row["status"], loads.count("p"), loads.count("m")) == ("fail", 1, len(row["attempts"]))
    assert {attempt["status"] for attempt in row["attempts"]} == {"fail"}


@pytest.mark.parametrize(
    ("trouble", "words"),
    [("raise NotImplementedError('too many inputs')", "too many inputs"), ("os.abort()", "killed")],
)
def test_an_engine_that_cannot_run_the_probe_gets_the_weaker_check(dlm, tmp_path, trouble, words):
    engine = faulty_engine(tmp_path, loading=f"if is_probe:\n    {trouble}")
    row = checked(dlm, deep_network(tmp_path / "model.onnx", "qdq"), "--engine", engine)
    (note,) = (note for note in row["notes"] if "only the weaker end-to-end check" in note)
    assert (row["status"], words in note) == ("pass", True)


def test_saturation_fails_with_a_remedy_that_works(dlm, tmp_path):
    model = deep_network(tmp_path / "model.onnx", "operator", reduce_range=False)
    row = checked(dlm, model)
    if saturates(EngineSettings()):
        assert (row["status"], row["reason"].count("session.x64quantprecision=1")) == ("fail", 1)
        row = checked(dlm, model, "--session-option", "session.x64quantprecision=1")
    assert row["status"] == "pass"


def test_only_coarse_models_are_checked_unless_asked(dlm, tmp_path):
    for form in ("fp32", "fp16", "dynamic"):
        deep_network(tmp_path / f"all/{form}.onnx", form)
    rows = dlm("check", "all", *QUICK, "--format", "json").jobs
    assert {row["model"] for row in rows if "layers" in row["details"]} == {"fp16", "dynamic"}
    assert checked(dlm, "all/fp32.onnx", "--layers", "on")["details"]["layers"]["checked"] == DEPTH


@pytest.mark.parametrize("executor", ["local", pytest.param("docker", marks=pytest.mark.slow)])
def test_a_probe_shares_the_models_external_weights(dlm, tmp_path, request, executor):
    model = deep_network(tmp_path / "model.onnx", "qdq")
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights.bin", size_threshold=1024)
    options, env = [], {}
    if executor == "docker":
        options, env = ["--release", "ort-1.23.2"], {"DLM_BASE_IMAGE": request.getfixturevalue("base_image")}
    row = dlm("check", model, *options, "--executor", executor, *QUICK, "--format", "json", env=env).job
    assert (row["status"], row["details"]["layers"]["checked"] > DEPTH) == ("pass", True)
