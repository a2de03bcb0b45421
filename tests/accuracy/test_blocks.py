"""A large output is judged a block at a time, with the results of judging it whole."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from runner.accuracy import blocks
from runner.accuracy.model_info import OutputProperties
from runner.accuracy.tolerance import compare, pairs
from runner.accuracy.tolerance.rounding import measure_spread
from runner.specs.model import Tolerance
from runner.worker.values import BadValues, save_values
from tests.rigs.models import spec_of, weights

FAULTS = {
    "none": lambda values: values,
    "one value": lambda values: values + (np.arange(values.size) == values.size - 7).reshape(values.shape),
    "a NaN": lambda values: np.where(values == values.max(), np.nan, values),
    "a gain": lambda values: values * 1.03,
    "reversed": lambda values: values[..., ::-1],
}


def with_blocks_of(monkeypatch, size):
    for module in (blocks, pairs, compare):
        monkeypatch.setattr(module, "BLOCK_VALUES", size)


@given(arrays.array_shapes(min_dims=0, max_dims=4, max_side=9), st.integers(1, 50))
def test_blocks_cover_a_tensor_once_and_in_order(shape, size):
    tensor = np.arange(math.prod(shape)).reshape(shape)
    with pytest.MonkeyPatch.context() as monkeypatch:
        with_blocks_of(monkeypatch, size)
        parts = [(block.start, block.numbers(tensor)) for block in blocks.blocks_of(shape)]
    assert all(part.flat[0] == start and part.size <= size and part.ndim == len(shape) for start, part in parts)
    assert np.concatenate([part.ravel() for _, part in parts]).tolist() == list(range(tensor.size))


@pytest.mark.parametrize("shape", [(40, 50), (2, 30, 40), (2, 1500), (3000,)])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", None), ("int8", None), ("fp32", Tolerance(atol=0.01, top1=1))]
)
def test_blocks_give_the_verdict_and_figures_of_the_whole(monkeypatch, shape, fault, precision, tolerance):
    properties, noise = {"y": OutputProperties(precision=precision)}, 1e-6 if precision == "fp32" else 0.05
    expected = [{"y": weights(*shape, seed=seed, spread=1)} for seed in range(2)]

    def rounded(outputs, seed):
        return {"y": outputs["y"] + weights(*shape, seed=seed, spread=noise)}

    def judged():
        spreads = [
            measure_spread(each, [rounded(each, seed) for seed in range(10, 14)], properties) for each in expected
        ]
        actual = [{"y": np.float32(FAULTS[fault](rounded(each, 9)["y"]))} for each in expected]
        (result,) = compare.compare_outputs(
            actual, expected, spreads, properties, spec_of("", tolerance=tolerance or Tolerance())
        )
        return msgspec.structs.asdict(result) | {"reason": "", "mismatch_share": round(result.mismatch_share, 1)}

    whole = judged()
    with_blocks_of(monkeypatch, 256)
    assert judged() == pytest.approx(whole)
    assert whole["status"] == ("pass" if fault == "none" else "fail")


def test_a_large_file_is_mapped_and_checked_like_one_that_is_read(tmp_path):
    values, path = {"flag": np.array([True]), "y": weights(1200, 1000)}, tmp_path / "large.values"
    save_values(path, values)
    mapped = blocks.map_file(path)
    blocks.release_pages()
    np.testing.assert_equal(mapped, values)
    assert not mapped["y"].flags.writeable
    (tmp_path / "short.values").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BadValues, match="cut short"):
        blocks.map_file(tmp_path / "short.values")
