"""Untimed samples of other shapes and values: which a model gets, and what an engine that is wrong on one shows."""

import numpy as np
import pytest

from runner.specs.model import InputSpec
from tests.rigs.explain import explain
from tests.rigs.faulty_engines import checked, faulty_engine
from tests.rigs.models import prepare_here, samples_of, save_model, weights

IMAGE = "(float[n,2,h,w] x) => (float[n,2,h,w] y) { y = Tanh(x) }"
BRANCHES = """(float[4,8] x, int64 rate) => (float[4,8] y) {
    is_high = Equal(rate, high)
    [choice] y = If(is_high) <then_branch = a() => (float[4,8] t) { t = Tanh(x) },
                              else_branch = b() => (float[4,8] e) { e = Neg(x) }> }"""


def cases_of(tmp_path, text, settings=None, **tensors):
    """The first sample of each edge case by its name, and all that was prepared."""
    prepared = prepare_here(save_model(tmp_path / "model.onnx", text, **tensors), tmp_path / "made", **(settings or {}))
    numbered = enumerate(prepared.facts.edge_groups, start=len(prepared.facts.groups))
    return {group.name: prepared.values("inputs", number) for number, group in numbered}, prepared


def test_open_axes_get_a_batch_and_odd_unequal_sizes_and_the_timed_samples_stay(tmp_path):
    cases, prepared = cases_of(tmp_path, IMAGE)
    assert {name: feeds["x"].shape for name, feeds in cases.items()} == {
        "batch": (3, 2, 32, 32),
        "odd-sizes": (1, 2, 31, 29),
    }
    none, plain = cases_of(tmp_path / "off", IMAGE, {"edge_cases": False})
    assert not none
    np.testing.assert_equal(samples_of(prepared, "inputs"), samples_of(plain, "inputs"))


def test_what_the_user_gave_is_kept(tmp_path):
    assert not cases_of(tmp_path, IMAGE, {"dims": {"batch": 1, "h": 8, "w": 8}})[0]
    text = "(int64[16] x) => (int64[16] y) { y = Abs(x) }"
    assert not cases_of(tmp_path / "ranged", text, {"inputs": {"x": InputSpec(range=(0, 9))}})[0]


def test_a_case_that_the_reference_refuses_is_left_out_with_a_note(tmp_path):
    cases, prepared = cases_of(tmp_path, "(float[n,6] x) => (float[2,3] y) { y = Reshape(x, to) }", to=[2, 3])
    assert not cases
    (note,) = prepared.facts.edge_notes
    assert note.startswith("the edge case with a batch of 3 was left out: the reference refuses it (")
    assert "cannot be reshaped" in note


@pytest.mark.parametrize(
    ("text", "name", "is_special"),
    [
        ("(int64[16] x) => (int64[16] y) { y = Abs(x) }", "wide-integers", lambda x: ((x >> 31) == 1).any()),
        ("(float[4,16] x) => (float[4,16] y) { y = LayerNormalization(x, g) }", "offset", lambda x: x.min() > 2990),
        (
            "(float[4,16] x) => (float[4,16] y) { n = IsNaN(x) y = Where(n, g, x) }",
            "not-finite",
            lambda x: np.isnan(x).any(),
        ),
        (
            '(string[16] x) => (int64[16] y) { y = ai.onnx.ml.CategoryMapper<cats_strings=["elm", "oak"], '
            "cats_int64s=[1, 2]>(x) }",
            "known-values",
            lambda x: {"elm", "oak"} < set(x),
        ),
    ],
)
def test_values_follow_what_an_input_reaches(tmp_path, text, name, is_special):
    cases, prepared = cases_of(tmp_path, text, g=weights(16))
    assert list(cases) == [name]
    assert is_special(cases[name]["x"])
    assert not prepared.facts.is_constant


@pytest.mark.parametrize(
    "text",
    [
        "(int64[16] x) => (int64[16] y) { y = Mul(x, x) }",
        "(int64[16] x) => (int32[16] y) { c = Cast<to=3>(x) y = Cast<to=6>(c) }",
        "(float[16] x) => (float[16] y) { n = LayerNormalization(x, g) y = Add(n, x) }",
        "(float[16] x) => (float[16] y, bool[16] n) { n = IsNaN(x) y = Relu(x) }",
    ],
)
def test_no_special_value_goes_where_sound_engines_differ(tmp_path, text):
    assert not cases_of(tmp_path, text, g=weights(16))[0]


def test_each_branch_runs_or_is_noted(tmp_path):
    cases, prepared = cases_of(tmp_path, BRANCHES, high=np.int64(16000))
    assert 16000 in [feeds["rate"] for feeds in cases.values()]
    assert prepared.facts.edge_notes == ("the timed sample runs the else branch of the If node 'choice'",)
    _, fixed = cases_of(tmp_path / "fixed", BRANCHES, {"inputs": {"rate": InputSpec(fill=1)}}, high=np.int64(16000))
    assert "no sample runs the then branch of the If node 'choice'" in fixed.facts.edge_notes


def test_a_fault_on_an_edge_case_is_named_and_explained(dlm, tmp_path):
    model = save_model(tmp_path / "model.onnx", IMAGE)
    engine = faulty_engine(tmp_path, running="outputs[0][1:] = outputs[0][:1]")
    assert checked(dlm, model, "--engine", engine, "--edge-cases", "off")["status"] == "pass"
    row = checked(dlm, model, "--engine", engine)
    assert row["status"] == "fail"
    assert row["reason"].startswith("on the edge case with a batch of 3: output 'y' is off by up to ")
    assert explain(dlm).finding("node")["subject"] == "Tanh 'y'"


def test_sound_edge_cases_run_in_the_first_round_only(dlm, tmp_path):
    log = f"len(inputs['x']) > 1 and open({str(tmp_path / 'batches')!r}, 'a').write('.')"
    model = save_model(tmp_path / "model.onnx", IMAGE)
    row = checked(dlm, model, "--engine", faulty_engine(tmp_path, running=log), "--rounds", "3")
    assert (row["status"], len(row["attempts"]), (tmp_path / "batches").read_text()) == ("pass", 3, ".")


def test_an_engine_that_goes_wrong_on_later_calls_fails(dlm, tmp_path):
    engine = faulty_engine(tmp_path, running="outputs[0] += self.calls > 3")
    row = checked(dlm, save_model(tmp_path / "model.onnx", IMAGE), "--engine", engine, "--edge-cases", "off")
    assert (row["status"], row["reason"][:16]) == ("fail", "after the timing")


def test_an_engine_that_lacks_a_shape_passes_with_a_note(dlm, tmp_path):
    engine = faulty_engine(tmp_path, running="if len(inputs['x']) > 1:\n    raise NotImplementedError('one at a time')")
    row = checked(dlm, save_model(tmp_path / "model.onnx", IMAGE), "--engine", engine)
    assert row["status"] == "pass"
    assert any(note.startswith("the edge case with a batch of 3 was not checked") for note in row["notes"])
