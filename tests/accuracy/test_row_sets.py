"""Rows that a TopK or a NonMaxSuppression chose are matched as a set, as far as their scores tie."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.optimize import linear_sum_assignment

from runner.accuracy.tolerance.assignment import cheapest_pairs
from runner.specs.model import EngineSpec
from tests.rigs import faults
from tests.rigs.models import judge_outputs, prepare_here, run_engine, samples_of, save_model, weights

HEADS = "h = MatMul(x, w) raw = MatMul(h, to_score) s = Sigmoid(raw) b = MatMul(h, to_box) all = Sigmoid(b)"
BEST = f"""(float[600,16] x) => (float[80,4] boxes) {{ {HEADS}
    flat = Reshape(s, row) values, chosen = TopK(flat, count) boxes = Gather(all, chosen) }}"""
SUPPRESSED = f"""(float[600,16] x) => (float[] boxes) {{ {HEADS}
    scores = Reshape(s, by_class) corners = Reshape(all, by_picture)
    kept = NonMaxSuppression(corners, scores, count, half)
    chosen = Gather<axis=1>(kept, last) boxes = Gather(all, chosen) }}"""


def detector(path, text):
    shapes = {"row": [-1], "by_class": [1, 1, -1], "by_picture": [1, -1, 4], "count": [80], "last": np.int64(2)}
    heads = {"to_score": weights(16, 1, seed=1), "to_box": weights(16, 4, seed=2)}
    return save_model(path, text, w=weights(16, 16), half=np.float32([0.5]), **heads, **shapes)


def status_of(prepared, samples, change=lambda boxes: boxes):
    (result,) = judge_outputs(prepared, [{"boxes": change(outputs["boxes"])} for outputs in samples])
    return result.status


@pytest.mark.parametrize("text", [BEST, SUPPRESSED], ids=["TopK", "NonMaxSuppression"])
def test_rounding_may_reorder_rows_and_may_not_move_them(tmp_path, text):
    model = detector(tmp_path / "model.onnx", text)
    prepared = prepare_here(model, tmp_path / "made", engine=EngineSpec(precision="fp16"))
    in_fp16 = faults.rounding_every_result(onnx.load(model)).SerializeToString()
    rounded = run_engine(in_fp16, samples_of(prepared, "inputs"), optimization="off")
    pairs = zip(rounded, samples_of(prepared, "expected"), strict=True)
    assert max(abs(ours["boxes"] - theirs["boxes"]).max() for ours, theirs in pairs) > 0.1

    assert status_of(prepared, rounded) == "pass"
    assert status_of(prepared, rounded, lambda boxes: boxes + np.float32(0.05)) == "fail"
    assert status_of(prepared, rounded, lambda boxes: boxes[::-1]) == "fail"


def test_rows_whose_scores_are_apart_keep_their_order(tmp_path):
    prepared = prepare_here(detector(tmp_path / "model.onnx", BEST), tmp_path / "made")
    expected = samples_of(prepared, "expected")
    assert status_of(prepared, expected) == "pass"
    assert status_of(prepared, expected, lambda boxes: boxes[[5, 1, 2, 3, 4, 0, *range(6, 80)]]) == "fail"


@given(arrays.arrays(float, arrays.array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 9)))
def test_the_pairs_cost_as_little_as_scipys(costs):
    assert costs[cheapest_pairs(costs)].sum() == costs[linear_sum_assignment(costs)].sum()
