"""Files of values that users bring, and the readers of ONNX's messages."""

import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from runner.accuracy.graph.protos import TYPE_NAMES, message_of, tensor_message, tensor_value, value_of
from runner.accuracy.inputs.stored import read_inputs, read_set, write_test_data
from runner.accuracy.model_info import ModelInfo, Operator, Port
from runner.accuracy.reference.runners import OnnxRunner
from runner.accuracy.tensors import numbers_of
from runner.accuracy.unsupported import with_culprit
from runner.errors import SetupError
from tests.rigs.models import QUICK, judge_outputs, prepare_here, save_model, weights

PORTS = [Port("a:0", "float32", (2,)), Port("b", "int32", (2,))]
SUB = "(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"


@pytest.mark.parametrize("code", [code for code in TYPE_NAMES if code in onnx.TensorProto.DataType.values()])
def test_tensors_of_every_type_read_and_write_as_onnx_has_them(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    array = (
        np.array(["a", "é", ""], object)
        if dtype == np.dtype(object)
        else np.array([1, 1, 0 if code != 24 else 2]).astype(dtype)
    )
    for tensor in (numpy_helper.from_array(array), helper.make_tensor("", code, [3], array.tolist())):
        value = tensor_value(tensor)
        assert numbers_of(value).tolist() == array.tolist()
        assert numpy_helper.to_array(tensor_message(value)).tolist() == array.tolist()


@pytest.mark.parametrize(
    ("value", "type_name"),
    [
        ([{"cat": 0.5}, {"dog": 0.25}], "sequence(map(string,float32))"),
        ({3: 0.5}, "map(int64,float32)"),
        ([], "sequence(float32)"),
        (None, "optional(float32)"),
        (np.float32([1]), "optional(float32)"),
        ([np.int64([1])], "optional(sequence(int64))"),
    ],
)
def test_nested_values_come_back(value, type_name):
    assert value_of(message_of(value, "v", type_name).SerializeToString(), type_name) == value


def test_stored_tensors_match_by_name_else_by_position(tmp_path):
    a, b = np.float32([1, 2]), np.int32([3, 4])
    write_test_data(tmp_path / "named", [({"b": b, "a:0": a}, {})])
    write_test_data(tmp_path / "numbered", [({"": a, "other": b}, {})])
    for folder in ("named", "numbered"):
        values = read_set(tmp_path / folder / "test_data_set_0", "input", PORTS)
        assert {name: value.tolist() for name, value in values.items()} == {"a:0": [1, 2], "b": [3, 4]}


def test_writing_replaces_the_old_sets_and_nothing_else(tmp_path):
    sample = ({"x": np.ones(1)}, {"y": np.ones(1)})
    write_test_data(tmp_path, [sample] * 3)
    (tmp_path / "notes.txt").touch()
    write_test_data(tmp_path, [sample])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "test_data_set_0"]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"a": np.float32([1, 2])}, "no file for the input 'b'"),
        ({"a": np.float32([1, 2, 3]), "b": np.float32([1, 2])}, "does not fit"),
        ({name: np.float32([1, 2]) for name in "abc"}, "input_2.pb, but the model has 2 inputs"),
    ],
)
def test_test_data_of_another_model_is_refused(tmp_path, inputs, words):
    write_test_data(tmp_path, [(inputs, {})])
    with pytest.raises(SetupError, match=words):
        prepare_here(save_model(tmp_path / "m.onnx", SUB), tmp_path / "entry", stored=tmp_path)


def test_a_set_without_outputs_gets_the_reference(tmp_path):
    write_test_data(tmp_path, [({"a": np.float32([5, 7]), "b": np.float32([1, 2])}, {})])
    prepared = prepare_here(save_model(tmp_path / "m.onnx", SUB), tmp_path / "entry", stored=tmp_path)
    assert prepared.values("expected")["y"].tolist() == [4, 5]


def test_stored_outputs_are_as_exact_as_their_decimals(tmp_path):
    a, b = np.float32([0.151056, 0.30001]), np.float32([0, 0])
    statuses = []
    for stored in ([0.1511, 0.3], [0.151101, 0.30001]):
        write_test_data(tmp_path, [({"a": a, "b": b}, {"y": np.float32(stored)})])
        prepared = prepare_here(save_model(tmp_path / "m.onnx", SUB), tmp_path / "entry", stored=tmp_path)
        statuses.append(judge_outputs(prepared, [{"y": a - np.float32([1e-5, 0])}])[0].status.value)
    assert statuses == ["pass", "fail"]


def test_stored_outputs_that_ignore_their_inputs_are_seen(tmp_path):
    write_test_data(tmp_path, [({"a": weights(2, seed=n), "b": weights(2, seed=n)}, {"y": weights(2)}) for n in (1, 2)])
    assert prepare_here(save_model(tmp_path / "m.onnx", SUB), tmp_path / "entry", stored=tmp_path).facts.is_constant


def test_arrays_as_people_save_them(tmp_path):
    np.savez_compressed(tmp_path / "named.npz", **{"a:0": np.array([1.5, 2], ">f8"), "b": [3, 4]})
    np.savez(tmp_path / "unnamed.npz", np.asfortranarray([1.5, 2]), [3.0, 4.0])
    for name in ("named.npz", "unnamed.npz"):
        values = read_inputs(tmp_path / name, PORTS)
        assert [(value.dtype, value.tolist()) for value in values.values()] == [("f4", [1.5, 2]), ("i4", [3, 4])]
    np.save(tmp_path / "lone.npy", ["é", "b"])
    assert read_inputs(tmp_path / "lone.npy", [Port("s", "string")])["s"].tolist() == ["é", "b"]
    np.savez(tmp_path / "bits.npz", x=np.uint16([0x3FC0]))
    assert numbers_of(read_inputs(tmp_path / "bits.npz", [Port("x", "bfloat16")])["x"]).tolist() == [1.5]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a:1": [1, 2]}, "Did you mean 'a:0'"),
        ({"b": [0.5, 1]}, "do not fit the input's int32"),
        ({"b": [2**40, 1]}, "do not fit"),
        ({"a:0": [1e300, 1]}, "do not fit"),
        ({"b": np.array([{}, {}], object)}, "Python objects"),
        ({}, "not a file of arrays"),
    ],
)
def test_arrays_that_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(SetupError, match=words):
        read_inputs(tmp_path / "in.npz", PORTS)


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    np.savez(folder / "in.npz", b=[1, 2])
    np.savez_compressed(folder / "packed.npz", b=[1, 2])
    np.save(folder / "in.npy", [1, 2])
    write_test_data(folder, [({"b": np.int32([1, 2])}, {})])
    text = "(int64[n] i, float[n,4] x) => (float[] y) { s=Add(i,one) g=Gather(w,s) m=MatMul(x,w) y=Mul(g,m) }"
    save_model(folder / "m.onnx", text, w=weights(4, 4), one=1)
    return folder


@given(
    st.sampled_from(["in.npz", "packed.npz", "in.npy", "test_data_set_0/input_0.pb", "m.onnx"]),
    st.lists(st.tuples(st.integers(0, 400), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3),
)
@example("m.onnx", [(38, b"\x00\x80", 2)])
def test_a_damaged_file_is_read_or_refused(sound_files, name, edits):
    content = bytearray((sound_files / name).read_bytes())
    for position, inserted, removed in edits:
        start = position % (len(content) + 1)
        content[start : start + removed] = inserted
    path = sound_files / "damaged" / name.rpartition("/")[2]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    with suppress(SetupError):
        if path.suffix == ".pb":
            assert set(read_set(path.parent, "input", PORTS)) <= {"a:0", "b"}
        elif path.suffix == ".onnx":
            subject = OnnxRunner(path)
            assert set(subject.traits({})) == set(subject.facts.all_outputs)
        else:
            assert set(read_inputs(path, PORTS[1:])) == {"b"}


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ("Unknown operator: QLinearAdd", "node 'add' (QLinearAdd, domain com.microsoft)"),
        ("error: 'onnx.Conv' op is not ranked", "the tensor 'sum' has no rank, since it comes from node 'add'"),
        ("failed to legalize operation 'onnx.Conv'", "the node that makes 'c' (Conv, domain ai.onnx)"),
        ("something went wrong", "outside standard ONNX, the model has node 'add'"),
    ],
)
def test_the_graph_names_what_an_engine_refuses(message, named):
    operators = (Operator("QLinearAdd", "com.microsoft", "add", "sum", False), Operator("Conv", "", "", "c", False))
    assert named in with_culprit(message, ModelInfo((), (), {}, operators=operators))


def test_dlms_own_process_reads_and_writes_sequences_without_importing_onnx(tmp_path):
    text = "(seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }"
    save_model(tmp_path / "case/model.onnx", text)
    values = [np.float32([1, 2]), np.float32([3, 4])]
    write_test_data(tmp_path / "case", [({"x": values}, {"y": values})])
    program = "import sys; from runner.cli.main import main; print(main(sys.argv[1:]), 'onnx' in sys.modules)"
    command = [sys.executable, "-c", program, "check", "case", "--save-golden", "golden", *QUICK]

    done = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "DLM_CACHE": "cache"}, capture_output=True, text=True
    )

    assert done.stdout.splitlines()[-1] == "0 False", done.stderr
    assert (tmp_path / "golden/test_data_set_0/output_0.pb").exists()
