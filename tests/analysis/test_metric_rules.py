"""Directions, absolute floors, and the ratio that stands beside two values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dlm
from runner.analysis.comparison import compare_rows
from runner.kinds.script.evidence.metric_names import direction_of, unit_of
from runner.records import Attempt, Metric, Status, Verdict
from runner.reports.formats import ANALYSIS_FORMATS, FORMATS
from runner.results.rows import row_of
from runner.runs.history import read_history
from runner.specs.request import HistoryRequest
from runner.specs.script import MetricSpec, ScriptSpec
from tests.rigs.tracking import job_row, run_of, store


def script_row(name, value, unit="", **fields):
    """Its metric is stored with no direction."""
    job = job_row(work=ScriptSpec("run.sh", "/suite"), **fields).job
    verdict = Verdict(Status.PASS, metrics={name: Metric(value, unit), "gpu_power": Metric(value, "W")})
    return row_of(job, [Attempt(job.id, verdict, round=number) for number in range(1, 6)])


@pytest.mark.parametrize(
    ("names", "better"),
    [
        (
            "itl_p50 mean_itl p99_tpot median_e2el ttft_p90 tbt step_ms_p99 epoch_minutes",
            "lower",
        ),
        ("miss_rate error_rate errors/s", "lower"),
        ("ndcg free_memory_mb", "higher"),
        (
            "goodput request_goodput output_throughput mfu slo_attainment cache_hit_rate tokens_per_gpu_per_second",
            "higher",
        ),
        ("rate request_rate workers min_value max_concurrency total_input_tokens w b", None),
    ],
)
def test_directions_from_names(names, better):
    assert {name: direction_of(name, unit_of(name)) for name in names.split()} == dict.fromkeys(names.split(), better)


@pytest.mark.parametrize(
    ("units", "better"),
    [
        ("ms µs μs min h s/it ms/token MiB W J/token", "lower"),
        ("tok/s req/min 1/s GB/s tok/s/gpu tokens/J Hz", "higher"),
    ],
)
def test_directions_from_units(units, better):
    assert {unit: direction_of("rate", unit) for unit in units.split()} == dict.fromkeys(units.split(), better)


def test_a_stored_metric_gets_a_direction_that_was_not_known_then():
    (change,) = compare_rows(script_row("goodput", 100), script_row("goodput", 50))
    assert (change.verdict, change.better) == ("regressed", "higher")


@pytest.mark.parametrize(
    ("metric", "unit", "before", "small", "large"),
    [
        ("peak_memory", "MiB", 48.0, 49.6, 60),
        ("host_rss", "GB", 0.05, 0.055, 0.07),
        ("load_time", "ms", 0.6, 3, 12),
        ("compile_time", "ms", 4, 6, 15),
        ("latency_p50", "ms", 0.007, 0.008, 0.01),
        ("error_rate", "%", 0.1, 0.12, 0.2),
        ("error_rate", "%", 0, 0.01, 0.2),
        ("abs_diff", "", 1e-7, 3e-7, 1e-4),
    ],
)
def test_a_change_must_pass_its_metric_s_floor(metric, unit, before, small, large):
    def verdict(after, **fields):
        rows = (job_row(metrics={metric: [value] * 5}, unit=unit, **fields) for value in (before, after))
        return compare_rows(*rows)[0].verdict

    assert (verdict(small), verdict(large)) == ("unchanged", "regressed")
    assert verdict(small, specs={metric: MetricSpec(min_difference=0)}) == "regressed"


@pytest.mark.parametrize(("after", "verdict"), [(0.008, "unchanged"), (0.02, "regressed")])
def test_a_throughput_has_the_floor_of_its_latency(after, verdict):
    rows = (job_row(metrics={"latency_mean": [ms] * 5, "throughput": [1000 / ms] * 5}) for ms in (0.007, after))
    assert {change.verdict for change in compare_rows(*rows)} == {verdict}


@pytest.mark.parametrize(("name", "unit"), [("kernel_time", "ns"), ("model_size", "MB")])
def test_a_script_s_small_times_and_sizes_have_no_floor(name, unit):
    assert compare_rows(script_row(name, 1, unit), script_row(name, 2, unit))[0].verdict == "regressed"


def test_the_history_has_the_floor_too(tmp_path):
    for night, value in enumerate([48] * 6 + [50] * 6 + [90] * 6):
        store(tmp_path, run_of(job_row(metrics={"peak_memory": [value]}, unit="MiB"), night=night))
    assert [point.position for point in dlm.history(tmp_path).series[0].changes] == [12]


def test_a_metric_with_no_direction_has_a_history_that_a_later_direction_continues(tmp_path):
    for night in range(12):
        store(tmp_path, run_of(script_row("rate", 100 if night < 6 else 50), night=night))
    history = read_history(HistoryRequest(str(tmp_path)))
    assert [(series.metric, series.better, series.changes[0].ratio) for series in history] == [("rate", None, 0.5)]
    for name in set(ANALYSIS_FORMATS) - {"json"}:
        text = FORMATS[name].module.render_history(history)
        assert ("changed" in text, "improved" in text) == (True, False)

    store(tmp_path, run_of(script_row("rate", 50, specs={"rate": MetricSpec(better="higher")}), night=12))
    (series,) = dlm.history(tmp_path).series
    assert (len(series.points), series.changes[0].regressed) == (13, True)


def test_a_ratio_follows_the_two_medians_where_the_pairs_say_otherwise():
    before, after = [0.0701, 0.0500, 0.0800, 0.0550, 0.0900], [0.0665, 0.0560, 0.0880, 0.0600, 0.0950]
    (change,) = compare_rows(job_row(values=before), job_row(values=after))
    assert (change.baseline, change.candidate, change.ratio) == (0.0701, 0.0665, pytest.approx(0.0665 / 0.0701))
    assert change.verdict == "inconclusive"


@given(st.lists(st.tuples(st.floats(1, 2), st.floats(0.9, 1.3)), min_size=1, max_size=12))
def test_no_ratio_or_verdict_contradicts_the_values_beside_it(pairs):
    before, after = [value for value, _ in pairs], [value * factor for value, factor in pairs]
    (change,) = compare_rows(job_row(values=before), job_row(values=after))
    assert change.ratio == pytest.approx(change.candidate / change.baseline)
    assert change.verdict != ("improved" if change.ratio >= 1 else "regressed")
