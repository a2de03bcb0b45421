"""The steps under scripts/prepare, on the generated models. The export needs PyTorch, and checks itself."""

import importlib
import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.specs.sources import PathSource, PreparedSource
from runner.support.bundled import bundled

STEPS = bundled("scripts", "prepare")


def generated(file):
    return PreparedSource(str(STEPS / "generate.py"), output=file)


def converted(script, name, *args, output="model.onnx"):
    sources = {"model": generated(f"{name}.onnx"), "samples": generated(f"{name}.npz")}
    return obtain(PreparedSource(str(STEPS / script), ("$model", *args), sources, output=output))


def relative_error(path, name):
    samples = np.load(obtain(generated(f"{name}.npz")))
    results = []
    for model in (obtain(generated(f"{name}.onnx")), path):
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        types = {"tensor(int64)": np.int64, "tensor(float)": np.float32}
        feeds = {value.name: samples[value.name].astype(types[value.type]) for value in session.get_inputs()}
        results.append(session.run(None, feeds)[0])
    return np.linalg.norm(results[1] - results[0]) / np.linalg.norm(results[0])


def checked(path):
    """The check includes that the nodes are in order."""
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert model.ir_version == 8
    assert {opset.domain: opset.version for opset in model.opset_import}[""] <= 17
    return model


def test_flattening_leaves_the_result_and_each_weights_product_two_axes():
    options = ("--calibration", "$samples", "--ops", "MatMul", "--per-tensor", "--flatten", "--float-results")
    path = converted("quantize.py", "transformer", *options)
    graph = checked(path).graph
    readers = {name: node.op_type for node in graph.node for name in node.input}
    assert "QuantizeLinear" not in {readers[node.output[0]] for node in graph.node if node.op_type == "MatMul"}
    assert sum(node.output[0].endswith("/product") for node in graph.node) == 12
    assert 0 < relative_error(path, "transformer") < 0.1


def test_fp16_keeps_the_interface_and_the_result():
    path = converted("to_fp16.py", "transformer")
    model = checked(path)
    assert {tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) > 1} == {TensorProto.FLOAT16}
    assert model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert 0 < relative_error(path, "transformer") < 5e-3


def test_fp16_never_rounds_the_squares_of_a_layer_normalisation():
    graph = onnx.shape_inference.infer_shapes(onnx.load(converted("to_fp16.py", "transformer"))).graph
    makers = {node.output[0]: node for node in graph.node}
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    roots = [node for node in graph.node if node.op_type == "Sqrt"]
    assert len(roots) == 5
    for node in roots:
        for operator in ("Add", "ReduceMean", "Pow", "Sub"):
            node = makers[node.input[0]]
            assert (node.op_type, types[node.output[0]]) == (operator, TensorProto.FLOAT)


@pytest.mark.parametrize(
    ("name", "args", "operator"),
    [
        ("conv", ("--calibration", "$samples"), "DequantizeLinear"),
        ("conv", ("--calibration", "$samples", "--method", "percentile", "--per-tensor"), "DequantizeLinear"),
        ("shufflenet", ("--calibration", "$samples", "--form", "operator"), "QLinearAdd"),
        ("transformer", ("--form", "dynamic"), "MatMulInteger"),
    ],
)
def test_int8_is_close_and_cannot_saturate(name, args, operator):
    path = converted("quantize.py", name, *args)
    model = checked(path)
    assert operator in {node.op_type for node in model.graph.node}
    tensors = map(numpy_helper.to_array, model.graph.initializer)
    largest_weight = max(np.abs(values.astype(int)).max() for values in tensors if values.dtype == np.int8)
    assert 0 < 2 * 255 * largest_weight <= np.iinfo(np.int16).max
    assert 0 < relative_error(path, name) < 0.08
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx"]


def test_the_calibration_table_holds_the_range_of_the_data():
    from onnxruntime.quantization.CalTableFlatBuffers.TrtTable import TrtTable

    args = ("--form", "table", "--calibration", "$samples")
    table = TrtTable.GetRootAs(converted("quantize.py", "conv", *args, output="calibration.flatbuffers").read_bytes())
    ranges = {entry.Key().decode(): float(entry.Value()) for entry in map(table.Dict, range(table.DictLength()))}
    assert ranges["image"] == pytest.approx(np.abs(np.load(obtain(generated("conv.npz")))["image"]).max())
    assert "logits" in ranges


def test_a_users_model_of_an_old_opset_with_external_weights_is_left_as_it_is(tmp_path):
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32), "w")
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 32]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)])
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.bin")
    (tmp_path / "config.json").write_text("{}")
    np.savez(tmp_path / "data.npz", x=np.ones((5, 32)))
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    sources = {"model": PathSource(str(tmp_path / "net.onnx")), "data": PathSource(str(tmp_path / "data.npz"))}
    path = obtain(PreparedSource(str(STEPS / "quantize.py"), ("$model", "--calibration", "$data"), sources))
    assert "QuantizeLinear" in {node.op_type for node in checked(path).graph.node}
    assert path.with_name("config.json").read_text() == "{}"
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((), "--form qdq needs --calibration"),
        (("--form", "dynamic", "--ops", "LSTM"), "was quantized"),
        (("--form", "dynamic", "--skip", "Head"), "no node"),
    ],
)
def test_a_quantization_that_would_mean_nothing_is_refused(args, cause):
    with pytest.raises(SetupError) as failure:
        converted("quantize.py", "conv", *args)
    assert cause in failure.value.log.splitlines()[-1]


@pytest.fixture
def read(monkeypatch, tmp_path):
    """The calibration batches that some data gives, for a model with these inputs."""
    monkeypatch.syspath_prepend(STEPS)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    calibration = importlib.import_module("calibration")

    def batches(data, element=TensorProto.FLOAT, most=100, **shapes):
        values = [helper.make_tensor_value_info(name, element, shape) for name, shape in shapes.items()]
        inputs = calibration.Inputs(helper.make_model(helper.make_graph([], "g", values, [])))
        return list(calibration.batches(tmp_path / data, inputs, tmp_path, most))

    return batches


def test_arrays_are_sampled_from_all_over_in_the_models_batches(read, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.arange(1000).reshape(-1, 1))
    batches = read("data.npz", most=20, x=[2, 1])
    assert [(batch["x"].shape, batch["x"].dtype) for batch in batches] == [((2, 1), np.float32)] * 10
    assert max(batch["x"].max() for batch in batches) > 500


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"y": np.ones((4, 3))}, "no array for the input x; it has y"),
        ({"x": np.ones(3)}, r"has the shape \[3\], and the model needs \[samples, 3\]"),
        ({"x": np.ones((1, 3))}, "holds 1 samples, and the model takes 2"),
        ({"x": np.array([{}])}, "cannot read"),
        ({"x": np.full((4, 3), np.nan)}, "not a number"),
    ],
)
def test_arrays_that_do_not_fit_are_named(read, tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(SystemExit, match=cause):
        read("data.npz", x=[2, 3])


@pytest.mark.parametrize(("shape", "channel_axis"), [(["n", 3, 8, 6], 1), (["n", 8, 6, 3], 3)])
def test_images_are_scaled_as_the_models_settings_say(read, tmp_path, shape, channel_axis):
    (tmp_path / "photos/red").mkdir(parents=True)
    Image.new("RGBA", (40, 30), (255, 0, 51, 255)).save(tmp_path / "photos/red/1.PNG")
    (tmp_path / "photos/red/._1.png").write_text("what macOS leaves")
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": 0.5, "image_std": [0.5, 0.5, 0.1]}))
    (batch,) = read("photos", x=shape)
    assert list(batch["x"].shape) == [1, *shape[1:]]
    assert np.allclose(np.moveaxis(batch["x"], channel_axis, -1), [1, -1, -3])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_of_text_become_padded_tokens(read, tmp_path, encoding):
    words = {"type": "WordPiece", "vocab": {"?": 0, "a": 1, "b": 2}, "unk_token": "?"}
    words |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 9}
    tokenizer = {"version": "1.0", "model": words, "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "data.txt").write_bytes("a b\r\n\r\nb b a a\r\n".encode(encoding))
    (batch,) = read("data.txt", TensorProto.INT64, input_ids=[2, 3], attention_mask=[2, 3], token_type_ids=[2, 3])
    assert {name: rows.tolist() for name, rows in batch.items()} == {
        "input_ids": [[1, 2, 0], [2, 2, 1]],
        "attention_mask": [[1, 1, 0], [1, 1, 1]],
        "token_type_ids": [[0, 0, 0], [0, 0, 0]],
    }
