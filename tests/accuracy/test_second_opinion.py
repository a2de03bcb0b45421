"""A reference that can be wrong, and `onnx.reference`, which can be too."""

import numpy as np
import pytest

from runner.accuracy.inputs.stored import write_test_data
from runner.accuracy.opinion.asking import ask
from runner.worker.values import save_values
from tests.rigs.explain import explain
from tests.rigs.faulty_engines import checked, faulty_engine
from tests.rigs.models import save_model, weights

# onnxruntime pads this pool as if it had no dilation, and so gives 10 values.
WRONG_POOL = """(float[1,3,12] x) => (float[1,3,12] y) { t = Tanh(x)
    [pool] y = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(t) }"""
RIGHT_POOL = """padded = np.pad(np.tanh(inputs["x"]), [(0, 0), (0, 0), (2, 2)], constant_values=-np.inf)
outputs = [np.maximum.reduce([padded[..., start : start + 12] for start in (0, 2, 4)])]"""
DENSE = "(float[4,8] x) => (float[4,{}] y) {{ y = MatMul(x, w) }}"


def test_a_fault_of_the_reference_fails_its_own_build_and_no_sound_engine(dlm, tmp_path):
    model = save_model(tmp_path / "model.onnx", WRONG_POOL)
    sound = checked(dlm, model, "--engine", faulty_engine(tmp_path, running=RIGHT_POOL))
    assert (sound["status"], sound["details"]["second_opinion"]["finding"]) == ("pass", "reference-wrong")
    assert any("at fault at the MaxPool node 'pool'" in note for note in sound["notes"])

    own = checked(dlm, model)
    assert own["status"] == "fail"
    assert "onnxruntime is at fault at the MaxPool node 'pool'" in own["reason"]
    explained = explain(dlm)
    assert explained.finding("node")["subject"] == "MaxPool 'pool'"
    assert not list((tmp_path / explained.document["reproducer"]).rglob("output_*.pb"))


def test_an_engine_is_blamed_only_after_a_second_opinion(dlm, tmp_path):
    model = save_model(tmp_path / "model.onnx", DENSE.format(8), w=weights(8, 8))
    row = checked(dlm, model, "--engine", faulty_engine(tmp_path, running="outputs[0] *= 1.01"))
    assert row["status"] == "fail"
    assert row["reason"].endswith("onnx.reference agrees with the reference, so the fault is not the reference's")


def test_a_wrong_declaration_is_noted_and_fails_nothing(dlm, tmp_path):
    text = "(float[1,8] x) => (float[1,5] y) { n = NonZero(x) c = Cast<to=1>(n) r = Gather(c, one) y = Mul(r, x) }"
    row = checked(dlm, save_model(tmp_path / "model.onnx", text, one=[1]))
    assert row["status"] == "pass"
    assert any("the model declares [1,5]" in note and "the declaration is wrong" in note for note in row["notes"])


def test_wrong_stored_outputs_stay_a_failure_that_says_so(dlm, tmp_path):
    save_model(tmp_path / "case/model.onnx", DENSE.format(8), w=weights(8, 8))
    write_test_data(tmp_path / "case", [({"x": weights(4, 8)}, {"y": weights(4, 8)})])
    row = checked(dlm, "case")
    assert (row["status"], row["reason"].endswith("so check the stored outputs")) == ("fail", True)


def test_values_in_dispute_are_inconclusive_on_the_references_own_build(dlm, tmp_path):
    # onnxruntime clamps a position to the border before it weighs the pixels around it.
    text = '(float[1,1,6,6] x, float[1,8,8,2] g) => (float[1,1,8,8] y) { y = GridSample<mode="bicubic", '
    row = checked(dlm, save_model(tmp_path / "model.onnx", text + 'padding_mode="border">(x, g) }'))
    assert row["status"] == "inconclusive"
    assert "onnx.reference disagrees with the reference at the GridSample" in row["reason"]


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (17, "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)"),
        (17, "p, i = MaxPool<kernel_shape=[2,2]>(x) y = Cast<to=1>(i)"),
        (17, "y = ConvTranspose<group=2>(x, kernels, two)"),
        (11, "y = Softmax<axis=1>(x)"),
        (13, "y = BatchNormalization(x, two, two, two, two)"),
        (17, "r = Reshape(x, steps) y = GRU<hidden_size=1, clip=0.2>(r, gates, state)"),
    ],
)
def test_its_known_faults_accuse_nobody(tmp_path, opset, node):
    tensors = {"kernels": weights(2, 1, 3, 3), "two": np.float32([1, 2]), "steps": [10, 1, 7]}
    text = f"(float[1,2,5,7] x) => (float[] z) {{ {node} z = Neg(y) }}"
    model = save_model(
        tmp_path / "m.onnx", text, opset=opset, gates=weights(1, 3, 7), state=weights(1, 3, 1), **tensors
    )
    save_values(tmp_path / "inputs", {"x": weights(1, 2, 5, 7)})
    (answer,) = ask(model, [tmp_path / "inputs"]).answers
    assert (answer.problem, answer.differing, len(answer.unchecked)) == ("", {}, 1)
