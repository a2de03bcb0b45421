"""The worker on the real MIGraphX."""

import signal
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from runner.worker import protocol
from runner.worker.protocol import Axis
from runner.worker.values import load_file
from tests.rigs.migraphx import migraphx_python, old_gpu_python
from tests.rigs.worker import WEIGHT, ask, dense_answer, dense_model, make_model, normal, tensor

pytestmark = pytest.mark.slow

X = normal(2, 8)


def run(folder, model, groups, *, python=None, engine=None, **fields):
    engine = {"name": "migraphx", "target": "ref", "threads": None, **(engine or {})}
    return ask(folder, model, groups, python=python or migraphx_python(), engine=engine, **fields)


@pytest.mark.parametrize(
    ("precision", "least", "most"), [(None, 0, 1e-5), ("fp16", 1e-4, 1e-2), ("bf16", 3e-3, 0.1), ("int8", 3e-3, 0.1)]
)
def test_each_precision_rounds_as_much_as_it_should(tmp_path, precision, least, most):
    answer = run(tmp_path, dense_model(), {"x": X}, engine={"precision": precision})
    outputs = answer.outputs()
    assert least <= np.abs(outputs["y"] - dense_answer(X)).max() < most
    assert outputs["t"].tolist() == outputs["y"].T.tolist()
    assert answer.response.software["migraphx"].startswith("2.")
    assert answer.response.software["target"] == "ref"
    assert len(answer.response.groups[0].samples_ms) == 3


def test_int8_is_calibrated_to_the_inputs_scale(tmp_path):
    answer = run(tmp_path, dense_model(), {"x": 500 * X}, engine={"precision": "int8"})
    assert np.abs(answer.outputs()["y"] / 500 - dense_answer(X)).max() < 0.1
    assert "int8 was calibrated on inputs that it is also checked on" in answer.response.notes


def test_a_dynamic_batch_is_compiled_once_and_other_shapes_again(tmp_path):
    model = make_model(dense_model().graph.node[:2], [tensor("x", ["n", 8])], [tensor("y", ["n", 4])], {"w": WEIGHT})
    groups = {f"batch={n}": ({"x": normal(n, 8)},) for n in (1, 2, 4)}
    about = {"dynamic_inputs": {"x": (Axis(1, 4, (2,)), Axis(8, 8))}}
    answer = run(tmp_path, model, groups, about=about, batches=[{"x": normal(9, 8)}], python=old_gpu_python(tmp_path))
    for index, size in enumerate((1, 2, 4)):
        np.testing.assert_allclose(answer.outputs(index)["y"], dense_answer(normal(size, 8)), atol=1e-5)
    assert load_file(answer.out / protocol.batch_file(0))["y"].shape == (9, 4)
    assert answer.log.count("fast_math=") == 2


@pytest.mark.parametrize("numbering", ["new", "old"])
def test_every_type_passes_under_both_numberings(tmp_path, numbering):
    types = [*["?", "f2", "f4", "f8", "u1", "i1", "u2", "i2", "i4", "i8", "u4", "u8"], ml_dtypes.bfloat16]
    inputs = {f"x{index}": np.array([[1, 0, 3]]).astype(kind) for index, kind in enumerate(types)}
    nodes = [helper.make_node("Transpose", [name], [f"{name}t"], perm=[1, 0]) for name in inputs]
    codes = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in inputs.items()}
    model = make_model(
        nodes,
        [tensor(name, [1, 3], code) for name, code in codes.items()],
        [tensor(f"{name}t", [3, 1], code) for name, code in codes.items()],
    )
    outputs = run(tmp_path, model, inputs, python=old_gpu_python(tmp_path) if numbering == "old" else None).outputs()
    for (name, array), output in zip(inputs.items(), outputs.values(), strict=True):
        result = output.bits.view(getattr(ml_dtypes, output.type)) if hasattr(output, "bits") else output
        assert (result.dtype, result.tolist()) == (array.dtype, array.T.tolist()), name


def test_scalars_and_broadcast_outputs(tmp_path):
    nodes = [
        helper.make_node("Mul", ["x", "factor"], ["scaled"]),
        helper.make_node("ReduceMax", ["scaled"], ["largest"], keepdims=0),
        helper.make_node("Expand", ["factor", "shape"], ["spread"]),
    ]
    inputs = [tensor("x", [2, 8]), tensor("factor", []), tensor("unused", [1], TensorProto.INT64)]
    model = make_model(nodes, inputs, [tensor("largest", []), tensor("spread", [2, 2])], {"shape": np.array([2, 2])})
    outputs = run(tmp_path, model, {"x": X, "factor": np.float32(2), "unused": np.array([1])}).outputs()
    assert outputs["largest"].tolist() == 2 * X.max()
    assert outputs["spread"].tolist() == [[2, 2], [2, 2]]


def test_an_output_of_one_element_gets_the_rank_that_the_host_knows(tmp_path):
    nodes = [helper.make_node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])]
    model = make_model(nodes, [tensor("x", [2, 8])], [tensor("y", [2, 8], TensorProto.UINT8), tensor("scale", [])])
    outputs = run(tmp_path, model, {"x": X}, about={"output_ranks": {"y": 1, "scale": 0}}).outputs()
    assert (outputs["y"].shape, outputs["scale"].shape) == ((2, 8), ())


def test_an_unknown_operator_is_named_in_migraphxs_words(tmp_path):
    model = make_model([helper.make_node("Frobnicate", ["x"], ["y"])], [tensor("x", [2, 8])], [tensor("y", [2, 8])])
    answer = run(tmp_path, model, {"x": X})
    assert answer.response.failure == protocol.Failure("unsupported", "parse", "Unknown operator: Frobnicate")
    assert answer.log.count("Frobnicate") == 1


def test_a_missing_target_or_library_names_the_way_out(tmp_path):
    failure = run(tmp_path, dense_model(), {"x": X}, engine={"target": "gpu"}).response.failure
    assert failure.kind == "error"
    assert "--target ref" in failure.message
    python = (
        *migraphx_python()[:1],
        "--inhibit-cache",
        "--library-path",
        str(tmp_path / "without"),
        migraphx_python()[-1],
    )
    (tmp_path / "without").mkdir()
    for library in Path(python[0]).parent.glob("*.so*"):
        if "migraphx" not in library.name:
            (tmp_path / "without" / library.name).symlink_to(library)
    failure = run(tmp_path, dense_model(), {"x": X}, python=python, env={"ROCM_PATH": str(tmp_path)}).response.failure
    assert failure.kind == "error"
    assert "--engine ort" in failure.message


def test_the_ref_target_says_that_it_has_no_fast_math(tmp_path):
    (note,) = run(tmp_path, dense_model(), {"x": X}, engine={"fast_math": True}).response.notes
    assert "no fast math" in note


def linear_model():
    """`ref` has no parameters for outputs, so an input stands in for the one that the GPU target adds."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "main:#output_0"], ["y"]),
    ]
    return make_model(
        nodes, [tensor("x", [2, 8]), tensor("main:#output_0", [2, 4])], [tensor("y", [2, 4])], {"w": WEIGHT}
    )


def test_without_offload_copy_buffers_are_on_the_device_and_no_copy_is_timed(tmp_path):
    engine = {"target": "gpu", "offload_copy": False, "fast_math": True, "exhaustive_tune": True}
    answer = run(tmp_path, linear_model(), {"x": X}, python=old_gpu_python(tmp_path), engine=engine)
    np.testing.assert_allclose(answer.outputs()["y"], X @ WEIGHT, atol=1e-5)
    calls = answer.log.splitlines()
    assert calls[:3] == ["offload_copy=0", "fast_math=1", "exhaustive_tune_flag=1"]
    checked_run, timed_runs = ["hipMemcpy 1", "finish", "hipMemcpy 2"], ["hipMemcpy 1", *["finish"] * 4]
    assert [call for call in calls if "Memcpy" in call or call == "finish"] == checked_run + timed_runs + checked_run
    assert calls[-2:] == ["hipFree"] * 2
    assert answer.response.options["timed"] == "device-resident"


def test_a_full_device_is_out_of_memory(tmp_path):
    engine = {"target": "gpu", "offload_copy": False}
    answer = run(
        tmp_path, linear_model(), {"x": X}, python=old_gpu_python(tmp_path), engine=engine, env={"HIP_IS_FULL": "1"}
    )
    assert answer.response.groups[0].failure.kind == "oom"


def test_a_crash_leaves_its_place_its_last_words_and_what_was_finished(tmp_path):
    groups = {f"batch={n}": ({"x": normal(n, 8)},) for n in (1, 2)}
    python, env = old_gpu_python(tmp_path), {"ABORT_AT_FINISH": "8"}
    answer = run(tmp_path, dense_model(), groups, python=python, engine={"target": "gpu"}, env=env)
    assert answer.exit_code == -signal.SIGABRT
    assert "offload_copy=1\nfast_math=0" in answer.log
    assert "Memory access fault" in answer.log
    assert answer.progress == protocol.Progress("timing", "batch=2")
    assert not answer.response.finished
    assert [(group.outputs_written, len(group.samples_ms)) for group in answer.response.groups] == [(1, 3), (1, 0)]


def frozen_graph(folder, bias):
    """`image` -> BiasAdd -> `biased` -> Relu -> `out`, in TensorFlow's GraphDef."""

    def field(number, content):
        if isinstance(content, int):
            return bytes([number << 3, content])
        length = len(content)
        return bytes([number << 3 | 2, *([length] if length < 128 else [length & 127 | 128, length >> 7])]) + content

    def node(name, operator, *inputs, **attributes):
        entries = [field(5, field(1, key.encode()) + field(2, value)) for key, value in attributes.items()]
        return field(
            1, field(1, name) + field(2, operator) + b"".join([*(field(3, text) for text in inputs), *entries])
        )

    def shape(*sizes):
        return b"".join(field(2, field(1, size)) for size in sizes)

    values = field(8, field(1, 1) + field(2, shape(len(bias))) + field(4, struct.pack(f"<{len(bias)}f", *bias)))
    path = folder / "graph.pb"
    path.write_bytes(
        node(b"image", b"Placeholder", dtype=field(6, 1), shape=field(7, shape(1, 2, 5, 3)))
        + node(b"bias", b"Const", dtype=field(6, 1), value=values)
        + node(b"biased", b"BiasAdd", b"image", b"bias")
        + node(b"out", b"Relu", b"biased")
    )
    return path


def test_a_tensorflow_graph_keeps_its_layout_and_its_output_can_be_chosen(tmp_path):
    image, bias = normal(2, 2, 5, 3), normal(3, seed=3)
    about = {"format": "tf", "outputs": ("biased:0", "out")}
    outputs = run(tmp_path, frozen_graph(tmp_path, bias), {"image": image}, about=about).outputs()
    np.testing.assert_array_equal(outputs["biased:0"], image + bias)
    np.testing.assert_array_equal(outputs["out"], np.maximum(image + bias, 0))
