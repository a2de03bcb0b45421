"""The verdict on one output."""

import ml_dtypes
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tensors import numbers_of, tensor_from
from runner.accuracy.tolerance.compare import Criteria, compare_output, compare_outputs, worst_status
from runner.accuracy.tolerance.pairs import OutputSample
from runner.records import Status
from runner.specs.model import Tolerance
from tests.rigs.models import spec_of, weights

PASS, FAIL, INCONCLUSIVE = Status.PASS, Status.FAIL, Status.INCONCLUSIVE
FP16 = OutputProperties(precision="fp16", half="fp16")


def judged(actual, expected, traits=None, **criteria):
    return compare_output("y", [OutputSample(actual, expected)], traits or OutputProperties(), Criteria(**criteria))


def softmax(logits):
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("scale", [1e-20, 1e-4, 1, 5000, 1e20])
def test_the_default_holds_at_any_scale(scale):
    expected = weights(4, 100, spread=scale)
    assert judged(expected + weights(4, 100, seed=1, spread=scale * 2e-6), expected).status is PASS
    assert judged(expected * np.float32(1.002), expected).status is FAIL
    assert judged(np.zeros_like(expected), expected).status is FAIL


def test_a_small_row_is_not_hidden_by_a_large_one():
    expected = weights(2, 64, spread=1) * np.float32([[1000], [0.01]])
    actual = expected * np.float32([[1], [1.5]])
    result = judged(actual, expected)
    assert (result.status, result.max_diff_at[:3]) == (FAIL, "[1,")


def test_one_wrong_value_among_a_million_fails_and_is_located():
    expected = weights(1000, 1000, spread=1)
    actual = expected.copy()
    actual[17, 42] += 0.01
    result = judged(actual, expected)
    assert (result.status, result.max_diff_at, result.mismatch_share) == (FAIL, "[17,42]", 1e-6)


@pytest.mark.parametrize("traits", [OutputProperties(), FP16])
def test_small_probabilities_count_beside_a_large_one(traits):
    logits = weights(1, 1000, spread=0.3)
    logits[0, 0] = 9
    expected = softmax(logits)
    actual = expected.copy()
    actual[0, 1:] = actual[0, :0:-1]
    traits = msgspec.structs.replace(traits, is_probability=True)
    assert np.allclose(actual, expected, 1e-3, 1e-3)
    assert judged(actual, expected, traits).status is FAIL
    assert judged(expected * np.float32(1 + 1e-6), expected, traits).status is PASS


def test_a_negative_probability_fails_where_the_reference_has_none():
    expected = np.float32([[1, 0, 0]])
    assert judged(np.float32([[1, -0.2, 0]]), expected, OutputProperties(is_probability=True)).status is FAIL


def test_the_tolerance_follows_the_precision():
    expected = weights(8, 32, spread=1)
    half, brain = (expected.astype(kind).astype(np.float32) for kind in (np.float16, ml_dtypes.bfloat16))
    assert [judged(each, expected).status for each in (half, brain)] == [FAIL, FAIL]
    assert judged(half, expected, FP16).status is PASS
    assert judged(brain, expected, OutputProperties(precision="bf16", half="bf16")).status is PASS
    assert judged(half * np.float32(1.03), expected, FP16).status is FAIL


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.ones((1, 3)), np.ones((3, 3)), "the shape [1,3], and the reference has [3,3]"),
        (np.ones(()), np.ones(1), "the shape []"),
        (np.ones(0), np.ones(3), "the shape [0]"),
        (np.ones(3, np.float16), np.ones(3, np.float32), "the type float16"),
        (np.ones(3, np.uint16), tensor_from(np.ones(3), "bfloat16"), "the reference has bfloat16"),
        (None, np.ones(3), "is absent"),
        ([np.ones(3)], [np.ones(3), np.ones(3)], "has 1 item"),
        ([np.ones(3), np.ones(2)], [np.ones(3), np.ones(3)], "at [1]"),
        ({"cat": 0.5}, {"dog": 0.5}, "the key 'cat'"),
        ({1: 1}, {1: 1.0}, "another type"),
        ([{"a": 0.5, "b": 0.25}], [{"b": 0.5, "a": 0.5}], "at [0]['b']"),
        (np.int64([1_000_001]), np.int64([1_000_000]), "1000001 against 1000000"),
        (np.int64([2**62 + 1]), np.int64([2**62]), "differs"),
        (np.array([True, False]), np.array([True, True]), "False against True at [1]"),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), "'b' against 'c'"),
        (np.float32([1, np.nan]), np.float32([1, 2]), "nan against 2"),
        (np.float32([1, np.inf]), np.float32([1, 2]), "inf against 2"),
        (np.float32([1, np.inf]), np.float32([1, -np.inf]), "inf against -inf"),
        (np.float32([1, 2]), np.float32([np.nan, 2]), "1 against nan at [0]"),
        (np.float32([np.inf, 2]), np.float32([np.nan, 2]), "inf against nan at [0]"),
        (np.float32([np.nan, 3]), np.float32([np.nan, 2]), "3 against 2"),
        (np.complex64([1 + 1j]), np.complex64([1 - 1j]), "differs"),
    ],
)
def test_what_fails_under_any_usual_tolerance(actual, expected, words):
    result = judged(actual, expected, tolerance=Tolerance(atol=1e-2, rtol=1e-2))
    assert result.status is FAIL
    assert words in result.reason.replace("is outside", "differs")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.float32([np.nan, np.nan]), "NaN in 100%"),
        (np.float32([np.inf, np.nan]), "NaN or infinite"),
        (np.float32([np.inf]), "infinite"),
        (np.ones((2, 0)), "empty"),
        ([], "empty"),
        (None, "empty"),
    ],
)
def test_what_is_no_evidence(value, words):
    result = judged(value, value)
    assert result.status is INCONCLUSIVE
    assert words in result.reason
    assert "--range" in result.reason


def test_matching_infinities_among_numbers_pass():
    masked = np.float32([1, -np.inf])
    assert judged(masked, masked).status is PASS


@pytest.mark.parametrize("type_name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "complex64"])
def test_nan_passes_in_the_references_places_only(type_name):
    expected, moved = (tensor_from(np.float32(each), type_name) for each in ([1, np.nan, 2], [np.nan, 1, 2]))
    assert [judged(each, expected).status for each in (expected, moved)] == [PASS, FAIL]


def test_an_output_of_nothing_but_nan_is_evidence_only_where_nan_was_fed():
    nan, number = np.float32([np.nan]), np.float32([1])
    assert [judged(each, nan).status for each in (nan, number)] == [INCONCLUSIVE, INCONCLUSIVE]
    assert [judged(each, nan, nan_is_meant=True).status for each in (nan, number)] == [PASS, FAIL]


@pytest.mark.parametrize("width", [2, 1000])
def test_no_output_passes_at_a_low_cosine_however_wide_its_rounding(width):
    expected = np.resize(np.float32([1, 0]), width)
    turned = np.resize(np.float32([0.39, 0.92]), width)
    wide = {"": [np.full(width, 0.9, np.float32), np.zeros(0)]}
    samples = [OutputSample(expected * 9, expected * 9, wide), OutputSample(turned, expected, wide)]
    result = compare_output("y", samples, OutputProperties(precision="int8"), Criteria())
    assert (result.status, round(result.cosine, 2)) == (INCONCLUSIVE, 0.39)


def test_the_figures():
    result = judged(np.float32([[3, 4], [2, 1]]), np.float32([[3, 4], [0, 1]]))
    assert (result.max_diff, result.max_diff_at, result.mismatch_share) == (2, "[1,0]", 0.25)
    assert (result.rms_error, result.top1_agreement) == (0.25, 0.5)
    assert result.cosine == pytest.approx(26 / (30 * 26) ** 0.5)


@given(st.floats(1e-6, 10), st.integers(0, 100))
def test_the_passing_tolerance_passes_and_is_tight(size, seed):
    expected = weights(50, seed=seed, spread=3).astype(np.float64)
    actual = expected + size * weights(50, seed=seed + 1, spread=1)
    needed = judged(actual, expected).passing_tolerance
    assert judged(actual, expected, tolerance=Tolerance(needed, needed)).status is PASS
    assert judged(actual, expected, tolerance=Tolerance(needed * 0.9, needed * 0.9)).status is FAIL


@pytest.mark.parametrize(
    ("tolerance", "status"),
    [
        (Tolerance(atol=0.6), PASS),
        (Tolerance(atol=0.4), FAIL),
        (Tolerance(rtol=0.6), PASS),
        (Tolerance(atol=0.1, mismatch=0.25), PASS),
        (Tolerance(mismatch=0.25), PASS),
        (Tolerance(mismatch=0.2), FAIL),
        (Tolerance(rms=0.07), PASS),
        (Tolerance(rms=0.06), FAIL),
        (Tolerance(cosine=0.99), PASS),
        (Tolerance(cosine=0.999), FAIL),
        (Tolerance(top1=1), PASS),
        (Tolerance(top1=1, atol=0.1), FAIL),
    ],
)
def test_stated_limits_replace_the_default(tolerance, status):
    assert judged(np.float32([[1.5, 2, 3, 4]]), np.float32([[1, 2, 3, 4]]), tolerance=tolerance).status is status


def test_argmax_goes_row_by_row():
    expected = np.float32([[9, 1], [1, 2]])
    assert judged(expected * 3, expected, argmax=True).status is PASS
    assert "first in row 1" in judged(np.float32([[9, 1], [2, 1]]), expected, argmax=True).reason
    assert judged(np.float32([[9, np.nan], [1, 2]]), expected, argmax=True).status is FAIL
    assert judged(np.float32([[5], [7]]), np.float32([[1], [2]]), argmax=True).status is FAIL


def test_integers_take_only_a_tolerance_of_their_own():
    actual, expected = [{"n": np.int64([6])}], [{"n": np.int64([5])}]
    shared, own = spec_of("", tolerance=Tolerance(atol=1)), spec_of("", output_tolerances={"n": Tolerance(atol=1)})
    statuses = [
        compare_outputs(actual, expected, [{}], {"n": OutputProperties()}, spec)[0].status for spec in (shared, own)
    ]
    assert statuses == [FAIL, PASS]


def test_every_output_and_sample_counts():
    good, bad, nan = (np.float32([number]) for number in (1, 2, np.nan))
    expected = [{"first": good, "unknown": nan, "lost": good, "last": good}] * 2
    actual = [expected[0], {"last": good, "unknown": nan, "first": bad}]
    results = compare_outputs(actual, expected, [{}, {}], dict.fromkeys(expected[0], OutputProperties()), spec_of(""))
    assert [result.status for result in results] == [FAIL, INCONCLUSIVE, FAIL, PASS]
    assert results[0].max_diff_at == "[0] of sample 1"
    assert [worst_status(each) for each in ([PASS, INCONCLUSIVE], [FAIL, INCONCLUSIVE], [])] == [
        INCONCLUSIVE,
        FAIL,
        INCONCLUSIVE,
    ]


@given(arrays.arrays(np.float32, 8))
def test_bfloat16_rounds_as_the_library_does(numbers):
    with np.errstate(all="ignore"):
        expected = numbers.astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(numbers_of(tensor_from(numbers, "bfloat16")), expected)


@given(
    st.data(),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    st.sampled_from(["float16", "float32", "float64", "int64", "uint8", "bool", "complex64"]),
    st.builds(OutputProperties, precision=st.sampled_from(["fp32", "int8"]), is_probability=st.booleans()),
    st.booleans(),
)
def test_any_values_get_a_verdict_that_can_be_stored(data, shape, type_name, traits, argmax):
    actual, expected = (data.draw(arrays.arrays(type_name, shape)) for _ in range(2))
    result = judged(actual, expected, traits, argmax=argmax)
    assert msgspec.json.decode(msgspec.json.encode(result), type=type(result)) == result
    same = np.asarray(abs(expected))
    assert judged(same, same, traits).status is not FAIL
