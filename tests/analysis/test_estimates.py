"""The statistics, against SciPy's."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from runner.analysis.distributions import rank_sum_chances, signed_rank_chances, t_bound, t_tail
from runner.analysis.estimates import Noise, TwoSamples, estimate_by_ranks, noise_of
from runner.analysis.noise import between_runs, pooled


def normal(seed, count, center=0.0, sigma=1.0):
    draw = random.Random(seed)
    return [draw.gauss(center, sigma) for _ in range(count)]


@given(st.floats(-1e3, 1e3).filter(lambda t: abs(t) > 1e-3), st.floats(0.5, 5000))
def test_students_tail(t, df):
    assert t_tail(t, df) == pytest.approx(stats.t.sf(t, df), rel=1e-6, abs=1e-200)


@pytest.mark.parametrize("tail", [0.05, 1e-3, 1e-9])
@pytest.mark.parametrize("df", [1, 2.5, 9, 300])
def test_students_bound(tail, df):
    assert t_bound(tail, df) == pytest.approx(stats.t.isf(tail, df), rel=1e-5)


@pytest.mark.parametrize(("pairs", "tolerance"), [(3, 1e-12), (10, 1e-12), (40, 1e-12), (130, 2e-3)])
def test_signed_rank_chances(pairs, tolerance):
    exact = stats.wilcoxon(normal(pairs, pairs), alternative="less", method="exact")
    assert signed_rank_chances(pairs)[int(exact.statistic)] == pytest.approx(exact.pvalue, abs=tolerance)


@pytest.mark.parametrize(
    ("first", "second", "tolerance"), [(3, 3, 1e-12), (12, 5, 1e-12), (4, 30, 1e-12), (60, 50, 2e-3)]
)
def test_rank_sum_chances(first, second, tolerance):
    exact = stats.mannwhitneyu(normal(1, first), normal(2, second), alternative="less", method="exact")
    assert rank_sum_chances(first, second)[int(exact.statistic)] == pytest.approx(exact.pvalue, abs=tolerance)


@pytest.mark.parametrize("paired", [True, False])
def test_a_bound_excludes_zero_exactly_where_the_rank_test_rejects(paired):
    outcomes = set()
    for seed in range(60):
        before, after = normal(seed, 8), normal(-seed - 1, 8, center=0.8)
        sample = TwoSamples(before, after, paired, 1e-9)
        test = stats.wilcoxon if paired else stats.mannwhitneyu
        rejects = test(after, before, alternative="greater", method="exact").pvalue <= 0.05
        assert (estimate_by_ranks(sample, noise_of(sample), 0.05).low > 0) == rejects
        outcomes.add(rejects)
    assert outcomes == {True, False}


def test_unpaired_noise_is_welchs():
    before, after = normal(1, 5), normal(2, 9, center=1, sigma=3)
    sample = TwoSamples(before, after, False, 1e-9)
    noise, welch = noise_of(sample), stats.ttest_ind(after, before, equal_var=False)
    shift = sum(after) / 9 - sum(before) / 5
    assert (shift / math.sqrt(noise.variance / sample.rounds), noise.df) == pytest.approx((welch.statistic, welch.df))


@pytest.mark.parametrize("rounds", [3, 4, 5, 10])
def test_the_interval_covers_the_truth_nine_times_in_ten(rounds):
    covered = 0
    for seed in range(1000):
        sample = TwoSamples([0.0] * rounds, normal(seed, rounds, center=2), True, 1e-9)
        estimate = estimate_by_ranks(sample, noise_of(sample), 0.05)
        covered += estimate.low <= 2 <= estimate.high
    assert 870 <= covered <= 960


def test_jobs_that_agree_share_their_noise_and_an_outsider_keeps_its_own():
    draw = random.Random(0)
    alike = [Noise(draw.gammavariate(4.5, 1 / 4.5), 9) for _ in range(100)]
    *shared, outsider = pooled([*alike, Noise(6.0, 9)])
    assert outsider == Noise(6.0, 9)
    assert sum(noise.df > 18 for noise in shared) >= 95


def test_jobs_that_differ_or_are_few_borrow_nothing():
    different = [Noise(10.0**power, 9) for power in range(-10, 10)]
    assert pooled(different) == different
    assert pooled([Noise(1, 9), Noise(2, 9)]) == [Noise(1, 9), Noise(2, 9)]


def test_a_step_or_one_bad_night_is_not_noise_but_many_are():
    quiet = normal(3, 30, sigma=0.01)
    stepped = [value + (night >= 20) + (night == 7) for night, value in enumerate(quiet)]
    restless = [value + (night % 8 == 3) for night, value in enumerate(quiet)]
    assert between_runs(stepped).variance == pytest.approx(between_runs(quiet).variance, rel=0.3)
    assert between_runs(restless).variance > 0.2
