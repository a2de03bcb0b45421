"""Sound engines pass and planted faults fail, at each precision; the reference never saturates."""

import logging

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from runner.accuracy.graph.reading import Graph, read_graph
from runner.accuracy.reference.cpu_reference import open_reference
from runner.accuracy.reference.exact_kernels import avoid_saturation
from runner.records import Status
from runner.specs.model import EngineSpec
from tests.rigs import faults
from tests.rigs.models import judge_outputs, prepare_here, run_engine, samples_of, save_model, weights

EXACT_KERNELS = {"session.x64quantprecision": "1"}
LAYERS = 6


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._samples = iter({"x": weights(8, 32, seed=seed, spread=1)} for seed in range(8))

    def get_next(self):
        return next(self._samples, None)


@pytest.fixture(scope="module")
def nets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nets")
    body = "".join(f"m{n} = MatMul(h{n}, w{n}) h{n + 1} = Relu(m{n}) " for n in range(LAYERS))
    text = f"(float[batch,32] x) => (float[batch,32] y) {{ h0 = Identity(x) {body} y = MatMul(h{LAYERS}, last) }}"
    layers = {f"w{n}": weights(32, 32, seed=n, spread=0.25) for n in range(LAYERS)}
    plain = save_model(folder / "fp32.onnx", text, last=weights(32, 32, seed=99), **layers)
    logging.disable(logging.WARNING)
    quantization.quantize_dynamic(plain, folder / "dynamic.onnx")
    for name, form in (("qdq", quantization.QuantFormat.QDQ), ("operators", quantization.QuantFormat.QOperator)):
        settings = {"activation_type": quantization.QuantType.QUInt8, "op_types_to_quantize": ["MatMul", "Relu"]}
        quantization.quantize_static(plain, folder / f"{name}.onnx", Calibration(), form, **settings)
    logging.disable(logging.NOTSET)
    return {path.stem: path for path in folder.glob("*.onnx")}


def status_of(prepared, model, **settings):
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    (result,) = judge_outputs(prepared, run_engine(content, samples_of(prepared, "inputs"), **settings))
    return result.status


@pytest.mark.parametrize("name", ["fp32", "qdq", "operators", "dynamic"])
def test_sound_kernels_pass_and_each_kind_of_fault_fails(nets, tmp_path, name):
    for seed in range(5):
        prepared = prepare_here(nets[name], tmp_path, seed=seed, dims={"batch": 4})
        assert status_of(prepared, nets[name], session_options=EXACT_KERNELS) is Status.PASS
    assert prepared.facts.outputs["y"].precision == ("fp32" if name == "fp32" else "int8")
    expected, random = samples_of(prepared, "expected"), np.random.default_rng(0)
    (scaled,) = judge_outputs(prepared, [{"y": each["y"] * np.float32(1.08)} for each in expected])
    (swapped,) = judge_outputs(prepared, faults.with_wrong_row(expected, random))
    assert (scaled.status, swapped.status) == (Status.FAIL, Status.FAIL)
    assert "measured rounding" in scaled.tolerance
    assert status_of(prepared, faults.plant(onnx.load(nets[name]), "transposed weight", random)) is Status.FAIL


@pytest.mark.parametrize(("sources", "status"), [(4, Status.PASS), (1000, Status.FAIL)])
def test_twice_the_noise_is_chance_only_where_it_has_few_sources(tmp_path, sources, status):
    text = f"""(float[1,{sources}] x) => (float[1,1000] y) {{
        q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero) y = MatMul(d, w) }}"""
    model = save_model(tmp_path / "m.onnx", text, scale=0.05, zero=np.uint8(128), w=weights(sources, 1000))
    prepared = prepare_here(model, tmp_path / "prepared")
    outputs, noise = samples_of(prepared, "expected"), samples_of(prepared, "spread")[0]["y"][""][0]
    outputs[0] = {"y": outputs[0]["y"] + 2 * noise * np.float32([1, -1] * 500)}

    assert judge_outputs(prepared, outputs)[0].status is status


def test_an_engine_may_keep_in_floating_point_what_the_model_quantizes(nets, tmp_path):
    unrounded = faults.skipping_quantization(onnx.load(nets["qdq"]))
    for seed in range(5):
        prepared = prepare_here(nets["qdq"], tmp_path, seed=seed, dims={"batch": 4})
        assert status_of(prepared, unrounded, optimization="off") is Status.PASS


@pytest.mark.parametrize(
    ("precision", "code"), [("fp16", onnx.TensorProto.FLOAT16), ("bf16", onnx.TensorProto.BFLOAT16)]
)
def test_a_conversion_passes_only_where_it_was_asked_for(nets, tmp_path, precision, code):
    converted = faults.rounding_every_result(onnx.load(nets["fp32"]), code)
    asked = prepare_here(nets["fp32"], tmp_path / "asked", engine=EngineSpec(precision=precision))
    assert status_of(asked, converted, optimization="off") is Status.PASS
    assert status_of(prepare_here(nets["fp32"], tmp_path / "plain"), converted, optimization="off") is Status.FAIL


def test_a_quantized_output_may_flip_a_step_but_not_be_shifted_by_one(tmp_path):
    text = "(float[64] x) => (uint8[64] y) { t = Tanh(x) y = QuantizeLinear(t, scale, zero) }"
    prepared = prepare_here(save_model(tmp_path / "m.onnx", text, scale=0.01, zero=np.uint8(128)), tmp_path / "entry")
    expected = samples_of(prepared, "expected")
    (flipped,) = judge_outputs(prepared, [{"y": each["y"] + (np.arange(64) % 20 == 0)} for each in expected])
    (shifted,) = judge_outputs(prepared, [{"y": each["y"] + 1} for each in expected])
    assert (flipped.status, shifted.status) == (Status.PASS, Status.FAIL)
    assert "zero point" in shifted.reason


def test_the_limit_widens_where_the_model_magnifies_rounding(tmp_path):
    """A softmax of logits in the thousands turns their last bits into a visible share of a probability."""
    text = "(float[8,64] x) => (float[8,64] y) { m = MatMul(x, w) far = Add(m, offset) y = Softmax(far) }"
    path = save_model(tmp_path / "m.onnx", text, w=weights(64, 64), offset=8000.0)
    prepared = prepare_here(path, tmp_path / "entry")
    exact = [np.exp(each["x"].astype(np.float64) @ weights(64, 64)) for each in samples_of(prepared, "inputs")]
    (result,) = judge_outputs(prepared, [{"y": np.float32(each / each.sum(1, keepdims=True))} for each in exact])
    assert result.status is Status.PASS
    assert result.rms_error > 1e-5


def test_each_output_has_its_own_traits(tmp_path):
    text = """(float[4] x) => (float[] plain, float[] half, float[] rounded, float[] noisy, int64[] size, float[] p) {
        w = DequantizeLinear(stored, scale) plain = Mul(x, w)
        h = Cast<to=10>(x) half = Cast<to=1>(h)
        q = QuantizeLinear(x, scale) rounded = DequantizeLinear(q, scale)
        r = RandomNormalLike(x) noisy = Add(x, r) size = Shape(noisy)
        s = Softmax(x) p = Identity(s)
    }"""
    prepared = prepare_here(
        save_model(tmp_path / "m.onnx", text, stored=np.int8([1, 2, 3, 4]), scale=0.1), tmp_path / "e"
    )
    traits = prepared.facts.outputs
    assert [traits[name].precision for name in ("plain", "half", "rounded")] == ["fp32", "fp16", "int8"]
    assert [name for name in traits if traits[name].random_node] == ["noisy"]
    assert [name for name in traits if traits[name].is_probability] == ["p"]
    results = judge_outputs(prepared, samples_of(prepared, "expected"))
    assert [result.name for result in results if result.status is not Status.PASS] == ["noisy"]


def test_an_integer_that_rounding_decides_is_inconclusive_and_any_other_fails(tmp_path):
    text = "(float16[2000,2] x) => (int64[2000] y) { s = Add(x, far) y = ArgMax<axis=1, keepdims=0>(s) }"
    prepared = prepare_here(save_model(tmp_path / "m.onnx", text, far=np.float16(30)), tmp_path / "entry")
    exact = [{"y": (each["x"] + np.float16(30)).argmax(1)} for each in samples_of(prepared, "inputs")]
    exact[0]["y"][abs(np.diff(prepared.values("inputs")["x"])).argmin()] ^= 1
    assert judge_outputs(prepared, exact)[0].status is not Status.FAIL
    assert judge_outputs(prepared, [{"y": 1 - each["y"]} for each in exact])[0].status is Status.FAIL


PRODUCTS = {
    "MatMulInteger": ("int32", "MatMulInteger(x, w)", (64, 8)),
    "QLinearMatMul": ("{0}", "QLinearMatMul(x, one, zero, w, one, none, wide, zero)", (64, 8)),
    "QLinearConv": ("{0}", "QLinearConv(x, one, zero, w, one, none, wide, zero)", (8, 2, 1, 64)),
}


@pytest.mark.parametrize("activations", ["uint8", "int8"])
@pytest.mark.parametrize("operator", PRODUCTS)
def test_the_reference_multiplies_no_signed_weights_and_stays_exact(tmp_path, operator, activations):
    """Only signed weights reach the kernels that saturate, so this holds on a CPU of either kind."""
    result_type, call, shape = PRODUCTS[operator]
    text = f"({activations}[1,2,3,64] x) => ({result_type.format(activations)}[] y) {{ y = {call} }}"
    random = np.random.default_rng(0)
    constants = {"one": 1.0, "wide": 65536.0, "zero": np.dtype(activations).type(3), "none": np.int8(0)}
    path = save_model(tmp_path / "m.onnx", text, w=random.integers(100, 128, shape, np.int8), **constants)
    feeds = {"x": (np.iinfo(activations).max - random.integers(0, 20, (1, 2, 3, 64))).astype(activations)}
    np.testing.assert_array_equal(
        open_reference(path).run(feeds)["y"], ReferenceEvaluator(str(path)).run(None, feeds)[0]
    )
    graph = read_graph(path)
    avoid_saturation(graph)
    rewritten = Graph(graph.model)
    (product,) = (node for node in rewritten.nodes if node.op_type == operator)
    assert "int8" not in [rewritten.types[name] for name in product.input if name]


@pytest.mark.parametrize(
    ("type_name", "body"),
    [
        ("float", "y = Where(keep, m, lowest)"),
        ("float", "y = Add(m, mask)"),
        ("float", "a = Add(m, mask) y = LogSoftmax(a)"),
        ("float16", "h = Cast<to=10>(m) y = Add(h, half_mask)"),
        ("float", "e = Exp(m) y = Mul(e, boxes_and_scores)"),
    ],
)
def test_large_values_do_not_hide_the_small_ones_beside_them(tmp_path, type_name, body):
    keep = np.arange(16) > 0
    constants = {
        "keep": keep,
        "lowest": float(np.finfo(np.float32).min),
        "mask": np.where(keep, 0, -1e9).astype(np.float32),
        "half_mask": np.where(keep, 0, -1e4).astype(np.float16),
        "boxes_and_scores": np.where(keep, 1e-6, 640).astype(np.float32),
    }
    text = f"(float[20,32] x) => ({type_name}[20,16] y) {{ m = MatMul(x, w) {body} }}"
    right = weights(32, 16, spread=0.6 if "Exp" in body else None)
    sound = save_model(tmp_path / "sound.onnx", text, w=right, **constants)
    wrong = save_model(tmp_path / "wrong.onnx", text, w=np.where(keep, right / 2, right), **constants)
    for seed in range(3):
        prepared = prepare_here(sound, tmp_path / "entry", seed=seed)
        assert (status_of(prepared, sound), status_of(prepared, wrong)) == (Status.PASS, Status.FAIL)


def test_nodes_may_stand_in_any_order(tmp_path):
    text = """(float[4] x) => (float[4] y, float[4] z) {
        z = Add(x, r) y = Cast<to=1>(t) t = Tanh(h) h = Cast<to=10>(x) r = RandomNormalLike(x)
    }"""
    traits = prepare_here(save_model(tmp_path / "m.onnx", text), tmp_path / "entry").facts.outputs
    assert (traits["y"].precision, bool(traits["z"].random_node)) == ("fp16", True)


def test_a_threshold_stored_as_a_float_is_judged_as_a_boolean_is(tmp_path):
    text = "(float16[4000] x) => (float[4000] y) { s = Add(x, far) above = Greater(s, far) y = Cast<to=1>(above) }"
    prepared = prepare_here(save_model(tmp_path / "m.onnx", text, far=np.float16(30)), tmp_path / "entry")
    flipped = [{"y": each["y"].copy()} for each in samples_of(prepared, "expected")]
    nearest = abs(prepared.values("inputs")["x"]).argmin()
    flipped[0]["y"][nearest] = 1 - flipped[0]["y"][nearest]
    assert judge_outputs(prepared, flipped)[0].status is Status.INCONCLUSIVE
    assert judge_outputs(prepared, [{"y": 1 - each["y"]} for each in flipped])[0].status is Status.FAIL
