import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from runner.assets.external_weights import weight_files
from runner.assets.sources import obtain
from runner.errors import SetupError
from runner.kinds.model.task_files import files_of
from runner.specs.sources import HubSource, UrlSource
from runner.specs.task import TaskSpec
from tests.rigs.assets import COMMIT, FileServer, sha256

WEIGHTS = np.arange(6, dtype=np.float32)


def external(location):
    tensor = numpy_helper.from_array(WEIGHTS, "w")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


def model_with(location):
    return helper.make_model(helper.make_graph([], "g", [], [], [external(location)])).SerializeToString()


def test_files_of_one_source_come_from_one_commit_and_only_once(server):
    server.add_to_hub("lab/net", "onnx/model.onnx", b"model")
    server.add_to_hub("lab/net", "tokenizer.json", b"{}")
    source = HubSource("lab/net", "onnx/model.onnx", with_files=("tokenizer.json",))
    path = obtain(source)
    assert (path.read_bytes(), (path.parent.parent / "tokenizer.json").read_bytes()) == (b"model", b"{}")
    assert obtain(source) == path
    paths = ["/lab/net/resolve/main/onnx/model.onnx", f"/lab/net/resolve/{COMMIT}/tokenizer.json"]
    assert [asked.path for asked in server.asked] == paths


def test_the_token_goes_to_the_hub_and_not_to_its_storage(server):
    with FileServer() as storage:
        server.add_to_hub("lab/net", "model.onnx", b"model", storage=storage)
        assert obtain(HubSource("lab/net", "model.onnx")).read_bytes() == b"model"
    assert server.asked[0].headers["Authorization"] == f"Bearer {os.environ['HF_TOKEN']}"
    assert "Authorization" not in storage.asked[0].headers


def test_the_token_goes_to_no_plain_address(server):
    obtain(UrlSource(server.add("/model.onnx", b"model")))
    assert "Authorization" not in server.asked[0].headers


@pytest.mark.parametrize(
    ("token", "cause"), [("hf_hunter2", "your token may read"), ("hf_hunter2 é", "Check HF_TOKEN")]
)
def test_a_refused_token_is_not_shown(server, token, cause, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", token)
    server.faults = [401]
    with pytest.raises(SetupError, match=cause) as failure:
        obtain(HubSource("lab/net", "model.onnx"))
    assert "hunter2" not in f"{failure.value} {capsys.readouterr()}"


def test_a_missing_file_names_the_revision(server):
    with pytest.raises(SetupError, match="has that file at revision refs/pr/1"):
        obtain(HubSource("lab/net", "model.onnx", "refs/pr/1"))
    assert server.asked[0].path == "/lab/net/resolve/refs%2Fpr%2F1/model.onnx"


def test_a_file_that_the_hub_lacks_is_asked_for_once_and_a_denied_one_is_an_error(server):
    server.add_to_hub("lab/net", "model.onnx", b"model")
    model, task = HubSource("lab/net", "model.onnx"), TaskSpec("image-classification")
    assert files_of(task, model) == {}
    asked = len(server.asked)
    assert (files_of(task, model), len(server.asked)) == ({}, asked)
    server.faults = [401] * 10
    with pytest.raises(SetupError, match=r"tokenizer\.json: the server answered 401"):
        files_of(TaskSpec("text-classification"), model)


def test_without_a_checksum_of_its_own_a_file_is_held_to_the_hubs(server):
    server.add_to_hub("lab/net", "model.onnx", b"damaged", checksum=sha256(b"model"))
    with pytest.raises(SetupError, match="as the hub says"):
        obtain(HubSource("lab/net", "model.onnx"))


def test_offline_the_hub_clients_cache_serves(server, tmp_path):
    snapshot = tmp_path / "hf/hub/models--lab--net/snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").write_bytes(b"model")
    script = (
        "from runner.assets.sources import obtain; from runner.specs.sources import HubSource\n"
        f"for name in 'model.onnx', 'other.onnx': print(obtain(HubSource('lab/net', name, '{COMMIT}')).read_text())"
    )
    env = {**os.environ, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert result.stdout == "model\n"
    assert "HF_HUB_OFFLINE is set" in result.stderr
    assert not server.asked


def test_external_weights_come_with_a_hub_model(server):
    server.add_to_hub("lab/net", "onnx/model.onnx", model_with("parts/w.bin"))
    server.add_to_hub("lab/net", "onnx/parts/w.bin", WEIGHTS.tobytes())
    model = onnx.load(obtain(HubSource("lab/net", "onnx/model.onnx")))
    assert numpy_helper.to_array(model.graph.initializer[0]).tolist() == WEIGHTS.tolist()


def test_external_weights_at_an_address_come_with_a_warning(server, capsys):
    source = UrlSource(server.add("/v1/model.onnx", model_with("w #1.bin")))
    with pytest.raises(SetupError, match="keeps its weights in that file"):
        obtain(source)
    server.add("/v1/w #1.bin", WEIGHTS.tobytes())
    assert obtain(source).with_name("w #1.bin").read_bytes() == WEIGHTS.tobytes()
    assert "no checksum covers w #1.bin" in capsys.readouterr().err


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "/tmp/w.bin", "w\0.bin", "."])
def test_weights_outside_the_models_folder_are_refused(server, location):
    server.add_to_hub("lab/net", "model.onnx", model_with(location))
    with pytest.raises(SetupError, match="not a file name inside its folder"):
        obtain(HubSource("lab/net", "model.onnx"))
    assert len(server.asked) == 1


def test_weights_are_found_wherever_a_tensor_can_be(tmp_path):
    branch = helper.make_graph([], "branch", [], [], [external("branch")])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=external("constant")),
        helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    sparse = helper.make_sparse_tensor(external("sparse"), helper.make_tensor("i", TensorProto.INT64, [1], [0]), [9])
    inline = numpy_helper.from_array(np.frombuffer(model_with("only bytes"), np.uint8), "inline")
    graph = helper.make_graph(nodes, "g", [], [], [external("top"), inline], sparse_initializer=[sparse])
    body = [helper.make_node("Constant", [], ["c"], value=external("function"))]
    model = helper.make_model(graph, functions=[helper.make_function("lab", "f", [], ["c"], body, [])])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert weight_files(tmp_path / "model.onnx") == ["branch", "constant", "function", "sparse", "top"]


@given(name=st.text(min_size=1), noise=st.binary(max_size=20), at=st.integers(0, 80))
def test_any_name_is_read_back_and_no_damage_raises(tmp_path, name, noise, at):
    file, content = tmp_path / "model.onnx", model_with(name)
    file.write_bytes(content)
    assert weight_files(file) == [name]
    for damaged in (noise, content[:at], content[:at] + noise + content[at + len(noise) :]):
        file.write_bytes(damaged)
        assert len(weight_files(file)) <= 1
