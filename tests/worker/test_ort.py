"""The worker on the real onnxruntime: the newest, and the oldest on the oldest Python."""

import glob
import os
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from runner.support.cache import cached_folder
from runner.worker import protocol
from runner.worker.engines.ort_saturation import saturates
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings
from runner.worker.values import Bits, load_file
from tests.rigs.needs import unavailable
from tests.rigs.worker import ask, dense_answer, dense_model, make_model, normal, tensor

X = normal(2, 8)
# The CPU wheels carry this provider. It starts, and then takes no node, as MIGraphX does on a model it dislikes.
IDLE_PROVIDER = "AzureExecutionProvider"


def oldest_python():
    found = glob.glob(os.path.expanduser("~/.pyenv/versions/3.9*/bin/python")) or [shutil.which("python3.9")]
    if not found[0]:
        unavailable("Python 3.9 is not installed")

    def make(folder):
        subprocess.run([found[0], "-m", "venv", folder], check=True)
        packages = ["--no-deps", "onnxruntime==1.16.3", "numpy<2", "packaging"]
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "--no-compile", *packages], check=True)

    return cached_folder("tests", "python3.9-ort1.16.3", make, verify="pyvenv.cfg") / "bin/python"


@pytest.fixture(params=["newest", pytest.param("oldest", marks=pytest.mark.slow)])
def python(request):
    return (sys.executable if request.param == "newest" else oldest_python(),)


def session_of(nodes, inputs, outputs, settings=None, **options):
    model = make_model(nodes, inputs, outputs, **options)
    return Session(model.SerializeToString(), EngineSettings(**(settings or {})))


def test_every_step_of_a_request(tmp_path, python):
    groups = {"batch=1": ({"x": X[:1]}, {"x": X[1:]}), "batch=2": ({"x": X},)}
    answer = ask(
        tmp_path,
        dense_model(),
        groups,
        python=python,
        batches=[{"x": normal(5, 8)}],
        batch_outputs=("t",),
        reference_provider="CPUExecutionProvider",
        engine={"probe_saturation": True},
    )
    response = answer.response
    assert (answer.exit_code, answer.log, response.finished, response.failure) == (0, "", True, None)
    np.testing.assert_allclose(answer.outputs(0, 1)["y"], dense_answer(X[1:]), atol=1e-5)
    np.testing.assert_allclose(load_file(answer.out / protocol.reference_file(1, 0))["y"], dense_answer(X), atol=1e-5)
    assert [(group.name, group.outputs_written, len(group.samples_ms)) for group in response.groups] == [
        ("batch=1", 2, 3),
        ("batch=2", 1, 3),
    ]
    assert {name: value.shape for name, value in load_file(answer.out / protocol.batch_file(0)).items()} == {
        "t": (4, 5)
    }
    assert min(response.load_ms, response.compile_ms, response.groups[1].first_run_ms) > 0
    assert 10 << 20 < response.peak_memory_bytes < 500 << 20
    assert response.software["provider"] == "CPUExecutionProvider"
    assert response.software["u8s8"] in ("exact", "saturates")
    saturating = response.software["u8s8"] == "saturates"
    assert response.exact_written == (answer.out / protocol.exact_file(1, 0)).exists() == saturating
    assert (response.software["onnxruntime"] == "1.16.3") == response.software["python"].startswith("3.9")
    assert response.cpu_share is None
    assert not (answer.out / "scratch").exists()


def test_device_resident_timing_and_operator_times(tmp_path, python):
    model = dense_model()
    model.graph.node[0].name = 'a "quoted" \\ name\non two lines'
    response = ask(
        tmp_path, model, {"x": X}, python=python, engine={"offload_copy": False}, profile_operators=True
    ).response
    assert len(response.groups[0].samples_ms) == 3
    assert response.options["timed"] == "device-resident"
    assert set(response.operator_ms) == {"MatMul", "Relu", "Transpose"}


@pytest.mark.parametrize(
    ("provider", "kind", "complaint"),
    [
        ("MIGraphXExecutionProvider", "error", "has no MIGraphXExecutionProvider"),
        (IDLE_PROVIDER, "unsupported", "took no node, so all of the model ran on the CPU"),
    ],
)
def test_cpu_work_is_never_filed_under_another_provider(tmp_path, python, provider, kind, complaint):
    response = ask(tmp_path, dense_model(), {"x": X}, python=python, engine={"provider": provider}).response
    assert response.failure.kind == kind
    assert response.software.get("provider") != provider
    assert complaint in response.failure.message
    (group,) = response.groups
    assert (group.outputs_written, group.first_run_ms, group.samples_ms) == (0, None, ())


def test_a_provider_that_is_listed_but_cannot_start_is_an_error(tmp_path, python):
    """A wheel built for a GPU lists its provider also where the GPU's libraries are missing."""
    (tmp_path / "sitecustomize.py").write_text(
        "import onnxruntime\n"
        "onnxruntime.get_available_providers = lambda: ['MIGraphXExecutionProvider', 'CPUExecutionProvider']\n"
    )
    engine = {"provider": "MIGraphXExecutionProvider"}
    answer = ask(tmp_path, dense_model(), {"x": X}, python=python, engine=engine, env={"PYTHONPATH": str(tmp_path)})
    assert answer.response.failure.kind == "error"
    assert "MIGraphXExecutionProvider did not start" in answer.response.failure.message
    assert "provider" not in answer.response.software


def test_an_entry_can_allow_cpu_work(tmp_path):
    response = ask(tmp_path, dense_model(), {"x": X}, engine={"provider": IDLE_PROVIDER, "max_cpu_share": 1}).response
    assert (response.failure, response.cpu_share) == (None, 1.0)


def test_fast_math_changes_the_result(tmp_path, python):
    nodes = [
        helper.make_node("Add", ["x", "bias"], ["sum"]),
        helper.make_node("Div", ["sum", "root2"], ["scaled"]),
        helper.make_node("Erf", ["scaled"], ["erf"]),
        helper.make_node("Add", ["erf", "one"], ["gate"]),
        helper.make_node("Mul", ["sum", "gate"], ["gated"]),
        helper.make_node("Mul", ["gated", "half"], ["y"]),
    ]
    weights = {"bias": normal(64), "root2": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = make_model(nodes, [tensor("x", [1, 8, 64])], [tensor("y", [1, 8, 64])], weights)
    inputs = {"x": 2 * normal(1, 8, 64, seed=2)}
    off, on = (ask(tmp_path, model, inputs, python=python, engine={"fast_math": fast}) for fast in (False, True))
    assert 1e-4 < np.abs(off.outputs()["y"] - on.outputs()["y"]).max() < 1e-3


def test_a_size_that_cannot_run_fails_alone(tmp_path):
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    model = make_model(nodes, [tensor("x", ["n", 8])], [tensor("y", [16, "m"])], {"shape": np.array([16, -1])})
    answer = ask(tmp_path, model, {f"batch={n}": ({"x": normal(n, 8)},) for n in (1, 2)}, batches=[{"x": X[:1]}])
    odd, even = answer.response.groups
    assert (odd.failure.kind, odd.failure.phase) == ("fail", "run")
    assert "cannot be reshaped" in odd.failure.message
    assert ".h:" not in odd.failure.message
    assert (even.failure, len(even.samples_ms)) == (None, 3)
    assert answer.response.failure.phase == "task"


@pytest.mark.parametrize(
    ("node", "element_type", "phase"),
    [
        (helper.make_node("Frobnicate", ["x"], ["y"], domain="org.example"), TensorProto.FLOAT, "parse"),
        (helper.make_node("Erf", ["x"], ["y"]), TensorProto.BFLOAT16, "compile"),
    ],
)
def test_a_model_that_cannot_load_is_unsupported(tmp_path, node, element_type, phase):
    model = make_model([node], [tensor("x", [2], element_type)], [tensor("y", [2], element_type)])
    failure = ask(tmp_path, model, {"x": normal(2)}).response.failure
    assert (failure.kind, failure.phase) == ("unsupported", phase)
    assert node.op_type in failure.message
    assert "ONNXRuntimeError" not in failure.message


def test_a_release_without_the_engine_gets_an_answer(tmp_path):
    failure = ask(tmp_path, dense_model(), {"x": X}, python=(sys.executable, "-S")).response.failure
    assert failure.kind == "error"
    assert "numpy" in failure.message


def test_missing_weights_are_an_error_of_the_set_up():
    model = dense_model()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="gone.bin")
    with pytest.raises(EngineFailure, match=r"gone\.bin") as raised:
        Session(model.SerializeToString(), EngineSettings())
    assert raised.value.kind == "error"


def test_an_allocation_that_cannot_succeed_is_out_of_memory():
    nodes = [helper.make_node("ConstantOfShape", ["x"], ["y"])]
    session = session_of(nodes, [tensor("x", [1], TensorProto.INT64)], [tensor("y", ["n"])])
    with pytest.raises(EngineFailure) as raised:
        session.run({"x": np.array([2**50])})
    assert raised.value.kind == "oom"


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4"])
def test_types_that_numpy_lacks_go_in_and_come_out(name):
    numbers = np.array([[-3, -2, 0], [1, 2, 7], [4, -1, 3]], np.float32)
    narrow = numbers.astype(getattr(ml_dtypes, name))
    code = helper.np_dtype_to_tensor_dtype(narrow.dtype)
    nodes = [helper.make_node("Cast", ["a"], ["wide"], to=1), helper.make_node("Cast", ["b"], ["narrow"], to=code)]
    inputs, outputs = (
        [tensor("a", [3, 3], code), tensor("b", [3, 3])],
        [tensor("narrow", [3, 3], code), tensor("wide", [3, 3])],
    )
    session = session_of(nodes, inputs, outputs, opset=21, ir_version=10)
    feeds = {"a": Bits(name, narrow.view(f"u{narrow.itemsize}")), "b": numbers}
    results = session.run(feeds)
    assert list(results) == ["narrow", "wide"]
    assert results["wide"].tolist() == numbers.tolist()
    assert results["narrow"].bits.view(narrow.dtype).astype(float).tolist() == numbers.tolist()
    assert len(session.call(feeds)()) == 2


def test_strings_sequences_and_maps(tmp_path, python):
    nodes = [
        helper.make_node("Identity", ["s"], ["same"]),
        helper.make_node("SplitToSequence", ["x"], ["rows"]),
        helper.make_node("ZipMap", ["x"], ["scores"], domain="ai.onnx.ml", classlabels_strings=["a", "b"]),
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("same", "rows", "scores")]
    model = make_model(nodes, [tensor("s", [1], TensorProto.STRING), tensor("x", [2, 2])], outputs)
    inputs = {"s": np.array(["né"], object), "x": np.array([[1, 2], [3, 4]], np.float32)}
    results = ask(tmp_path, model, inputs, python=python).outputs()
    assert results["same"].tolist() == ["né"]
    assert [row.tolist() for row in results["rows"]] == [[[1, 2]], [[3, 4]]]
    assert results["scores"] == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]


def test_session_options_reach_the_session():
    options = {"enable_mem_pattern": "off", "execution_mode": "ORT_PARALLEL", "session.disable_prepacking": "1"}
    session = Session(dense_model().SerializeToString(), EngineSettings(session_options=options, threads=2))
    told = session.native.get_session_options()
    assert (told.enable_mem_pattern, told.execution_mode.name, told.intra_op_num_threads) == (False, "ORT_PARALLEL", 2)
    assert told.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"enable_mem_patern": "1"}, "Did you mean 'enable_mem_pattern'"),
        ({"execution_mode": "fast"}, "ORT_SEQUENTIAL"),
        ({"enable_mem_pattern": "2"}, "neither on nor off"),
    ],
)
def test_a_bad_session_option_is_named(options, complaint):
    with pytest.raises(EngineFailure, match=complaint):
        Session(dense_model().SerializeToString(), EngineSettings(session_options=options))


def test_the_remedy_for_saturation_is_seen():
    assert not saturates(EngineSettings(session_options={"session.x64quantprecision": "1"}))
