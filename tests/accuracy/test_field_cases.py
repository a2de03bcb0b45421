"""Faults from public reports, on the releases that have them and on sound ones, with no hints."""

import pytest

from tests.rigs.faulty_engines import checked
from tests.rigs.needs import need_program

pytestmark = pytest.mark.slow

ON_MIGRAPHX = ("--release", "migraphx-ref", "--executor", "local")


@pytest.fixture
def cases(test_data):
    return test_data / "field-cases"


@pytest.mark.parametrize(
    ("case", "release", "words"),
    [
        ("avgpool_odd", "ort-1.21.0", "odd sizes"),
        ("int64_clip", "ort-1.21.0", "wide integers in 'count'"),
        ("layernorm_offset", "ort-1.21.0", "an offset of 3000"),
        ("mha_bias_batch", "ort-1.21.0", "a batch of 3"),
        ("min_nan", "ort-1.17.3", "NaN in 'x'"),
        ("string_words", "ort-1.21.0", "the graph's own values in 'word'"),
        ("vad_rate", "ort-1.21.0", "the graph's own values in 'sr'"),
    ],
)
def test_an_edge_case_fails_the_faulty_release_alone(dlm, cases, case, release, words):
    faulty, sound = (checked(dlm, cases / case / "model.onnx", "--release", each) for each in (release, "local"))
    assert (faulty["status"], sound["status"]) == ("fail", "pass")
    assert faulty["reason"].startswith(f"on the edge case with {words}")


def test_the_reference_is_blamed_where_it_is_wrong(dlm, cases):
    need_program("apt-get")
    model = cases / "maxpool_same_dilated/model.onnx"
    on_ort, on_migraphx = checked(dlm, model), checked(dlm, model, *ON_MIGRAPHX)
    assert (on_ort["status"], on_migraphx["status"]) == ("fail", "pass")
    assert "onnxruntime is at fault at the MaxPool" in on_ort["reason"]


def test_products_with_packed_weights_pass_exact_or_rounded(dlm, cases):
    need_program("apt-get")
    assert checked(dlm, cases / "nbits_level4/model.onnx", *ON_MIGRAPHX)["status"] == "pass"
    rounded = checked(dlm, cases / "int4_dq_matmul/model.onnx")
    assert rounded["status"] == "pass"
    assert "session.qdq_matmulnbits_accuracy_level=1" in " ".join(rounded["notes"])


def test_shifted_boxes_fail_and_reordered_ones_pass(dlm, cases):
    need_program("apt-get")
    model, options = cases / "topk_boxes/model.onnx", (*ON_MIGRAPHX, "--fp16")
    shifted = checked(dlm, model.with_name("wrong_boxes.onnx"), "--reference-model", model, *options)
    assert (shifted["status"], checked(dlm, model, *options)["status"]) == ("fail", "pass")


def test_a_release_that_is_right_only_on_its_first_call_fails(dlm, cases):
    case = cases / "second_run"
    row = checked(dlm, case / "model.onnx", "--inputs", case / "inputs.npz", "--env", f"PYTHONPATH={case / 'stale'}")
    assert (row["status"], row["reason"][:16]) == ("fail", "after the timing")
