"""Inputs that must agree with each other: a decoder's, lengths, patterns, and the variants of a matrix."""

import numpy as np
import pytest

from runner.errors import SetupError
from runner.specs.model import InputSpec
from tests.rigs.faulty_engines import checked
from tests.rigs.models import QUICK, prepare_here, samples_of, save_model, weights


def decoder(path, new="sequence", past="past_sequence", total="total_sequence", cache="past_key_values_0", extra=""):
    """A model that takes a mask of any length, as one that slices it does."""
    text = f"""(int64[batch,{new}] input_ids, int64[batch,{total}] attention_mask, float[batch,2,{past},4] {cache}_key,
                float[batch,2,{past},4] {cache}_value {extra}) => (float[] y) {{
        e = Gather(table, input_ids) m = Cast<to=1>(attention_mask) kv = Add({cache}_key, {cache}_value)
        a = ReduceSum<keepdims=0>(m) b = ReduceSum<keepdims=0>(kv) y = Sum(e, a, b) }}"""
    return save_model(path, text, table=weights(50, 4))


def lengths_in(prepared):
    """The new tokens, the past ones, and those that the mask covers, for the timed sample and each edge case."""
    rows = [list(group.shapes.values()) for group in prepared.facts.all_groups]
    return [(tokens[1], cache[2], mask[1]) for tokens, mask, cache, *_ in rows]


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"total": '"past_sequence + sequence"'},
        {"total": '"past_sequence + 1"'},
        {"total": "mask_length", "cache": "past_0"},
        {"total": "sequence", "cache": "kv_cache"},
        {"total": "?", "new": "?"},
    ],
)
def test_a_mask_covers_the_past_and_the_new_tokens(tmp_path, names):
    prepared = prepare_here(decoder(tmp_path / "model.onnx", **names), tmp_path / "made", dims={"past_sequence": 128})
    timed, *others = lengths_in(prepared)
    assert timed == (32, 128, 160)
    assert others
    assert all(new + past == total for new, past, total in others)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"dims": {"past_sequence": 0}}, (32, 0, 32)),
        ({"dims": {"total_sequence": 100, "sequence": 1}}, (1, 99, 100)),
        ({"dims": {"total_sequence": 100, "past_sequence": 90}}, (10, 90, 100)),
        ({"inputs": {"past_*": InputSpec(shape=(1, 2, 7, 4))}}, (32, 7, 39)),
    ],
)
def test_any_two_sizes_give_the_third(tmp_path, settings, expected):
    prepared = prepare_here(decoder(tmp_path / "model.onnx"), tmp_path / "made", edge_cases=False, **settings)
    assert (lengths_in(prepared), prepared.facts.notes) == ([expected], ())


def test_a_mask_that_the_user_made_too_short_is_noted(tmp_path):
    dims = {"sequence": 4, "past_sequence": 8, "total_sequence": 4}
    prepared = prepare_here(decoder(tmp_path / "model.onnx"), tmp_path / "made", dims=dims)
    assert prepared.facts.notes == ("the mask 'attention_mask' covers 4 tokens, of 8 past and 4 new ones",)


def test_the_cache_switch_and_the_counts_follow_the_past(tmp_path):
    model = decoder(tmp_path / "model.onnx", extra=", bool[1] use_cache_branch, int32[1] total_sequence_length")
    prepared = prepare_here(model, tmp_path / "made")
    samples = samples_of(prepared, "inputs")
    assert {(feeds["use_cache_branch"][0], feeds["total_sequence_length"][0]) for feeds in samples} == {(True, 64)}
    first_step = prepared.values("inputs", [group.name for group in prepared.facts.all_groups].index("empty-cache"))
    assert (first_step["use_cache_branch"][0], first_step["past_key_values_0_key"].size) == (False, 0)
    switched_off = prepare_here(model, tmp_path / "off", inputs={"use_cache_branch": InputSpec(fill=0)})
    assert lengths_in(switched_off)[0] == (32, 0, 32)


@pytest.mark.parametrize(("name", "shape"), [("x_lens", "n,t,80"), ("length", "n,80,t"), ("input_lengths", "n,t")])
def test_a_length_matches_its_axis(tmp_path, name, shape):
    text = f"(float[{shape}] x, int64[n] {name}) => (float[] y, int64[n] z) {{ y = Tanh(x) z = Abs({name}) }}"
    prepared = prepare_here(save_model(tmp_path / "model.onnx", text), tmp_path / "made", dims={"t": 50})
    assert [feeds[name].tolist() for feeds in samples_of(prepared, "inputs")] == [[50]] * 3
    (batch,) = (prepared.values("inputs", 1 + place)[name] for place, _ in enumerate(prepared.facts.edge_groups))
    assert batch[0] == 50
    assert 25 <= batch.min() < 50


def test_a_feature_that_is_named_like_a_length_stays_random(tmp_path):
    text = "(float[n,9] table, int64[n,1] loan_length) => (float[] y) { f = Cast<to=1>(loan_length) y = Mul(table, f) }"
    assert (
        prepare_here(save_model(tmp_path / "m.onnx", text), tmp_path / "made").facts.recipes["loan_length"] == "random"
    )


def test_a_merged_decoder_passes_although_one_branch_leaves_an_output_empty(dlm, tmp_path):
    text = """(float[batch,new,4] inputs_embeds, float[batch,past,4] past_key, bool[1] use_cache_branch)
        => (float[] y, float[] encoder_key) {
        y, encoder_key = If(use_cache_branch) <
            then_branch = a() => (float[] t, float[] e) {
                t = Concat<axis=1>(past_key, inputs_embeds) e = Neg(nothing) },
            else_branch = b() => (float[] u, float[] f) { u = Neg(inputs_embeds) f = Tanh(inputs_embeds) }> }"""
    row = checked(dlm, save_model(tmp_path / "model.onnx", text, nothing=weights(0, 1, 4, spread=1)))
    assert (row["status"], row["details"]["edge_cases_passed"]["empty-cache"]) == ("pass", "an empty cache")


def test_counts_that_a_model_works_out_get_no_rounding_noise(tmp_path):
    # A speech model finds each phoneme's frames so.
    text = """(float[8,1] x) => (float[8,24] y) { a = Abs(x) frames = Ceil(a) ends = CumSum(frames, first)
        is_within = Less(steps, ends) path = Cast<to=1>(is_within) y = Mul(path, x) }"""
    model = save_model(tmp_path / "model.onnx", text, first=np.int64(0), steps=np.arange(24, dtype=np.float32))
    assert prepare_here(model, tmp_path / "made").values("spread")["y"][""][0].max() < 1e-4


def test_an_inputs_own_name_outranks_a_pattern_and_a_pattern_must_match(tmp_path):
    model = decoder(tmp_path / "model.onnx")
    inputs = {"past*": InputSpec(fill=1), "past*value": InputSpec(fill=2), "*": InputSpec(fill=0)}
    feeds = prepare_here(model, tmp_path / "made", inputs=inputs | {"input_ids": InputSpec(fill=3)}).values("inputs")
    assert [np.unique(value).tolist() for value in feeds.values()] == [[3], [0], [1], [2]]
    with pytest.raises(SetupError, match="no input of the model matches 'present\\*'"):
        prepare_here(model, tmp_path / "other", inputs={"present*": InputSpec(fill=1)})


def test_check_shows_the_shapes_that_it_chose(dlm, tmp_path):
    result = dlm("check", decoder(tmp_path / "model.onnx"), "--dim", "past_sequence=0", *QUICK)
    assert result.status == 0
    assert "input_ids [1,32], attention_mask [1,32], past_key_values_0_key [1,2,0,4]" in " ".join(result.stdout.split())


def test_a_matrix_changes_only_the_axes_that_it_names(dlm, tmp_path):
    # It takes a batch of one or a single token, as GroupQueryAttention does after a past.
    text = """(float[batch,tokens,4] x) => (float[batch,tokens,4] y) {
        sizes = Shape<end=2>(x) fewest = ReduceMin(sizes) gain = Gather(table, fewest) y = Mul(x, gain) }"""
    save_model(tmp_path / "model.onnx", text, table=weights(2))
    dlm.write("models.yaml", "models: [{name: m, onnx: model.onnx, iterations: 1, matrix: {batch: [1, 4]}}]")
    rows = dlm("run", "--format", "json").jobs
    assert all("no size but 1 was found for tokens" in " ".join(row["notes"]) for row in rows)
    assert [(row["status"], row["workload"]["shapes"]) for row in rows] == [
        ("pass", "x=[1,1,4]"),
        ("pass", "x=[4,1,4]"),
    ]


@pytest.mark.parametrize(("scale", "status"), [(0, "pass"), (0.5, "inconclusive")])
def test_an_output_is_random_only_if_runs_differ(dlm, tmp_path, scale, status):
    text = (
        "(float[4,32] x, float[1] scale) => (float[4,32] y) { r = RandomNormalLike(x) n = Mul(r, scale) y = Add(x, n) }"
    )
    assert checked(dlm, save_model(tmp_path / "model.onnx", text), "--fill", f"scale={scale}")["status"] == status
