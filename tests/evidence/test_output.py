import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.kinds.script.evidence import collected
from runner.kinds.script.evidence.output import OutputReader
from runner.records import Metric
from runner.specs.script import MetricSpec
from tests.rigs.evidence import judged, statuses


@pytest.mark.parametrize(
    ("line", "name", "metric"),
    [
        ("performance: 12.5 step_ms", "step_ms", Metric(12.5, "ms", "lower")),
        ("performance: 1e3 images/sec", "images/sec", Metric(1000, "images/s", "higher")),
        ("performance: 7 samples_per_second", "samples_per_second", Metric(7, "samples/s", "higher")),
        ("performance: 7 tokens per second", "tokens per second", Metric(7, "tokens/s", "higher")),
        ("performance: 4 ms_per_token", "ms_per_token", Metric(4, "ms/token", "lower")),
        ("performance: 3 ms latency", "latency", Metric(3, "ms", "lower")),
        ("performance: 3ms step", "step", Metric(3, "ms", "lower")),
        ("performance: 14.16/s, samples", "samples", Metric(14.16, "1/s", "higher")),
        ("performance: -0.5 loss (epoch 3)", "loss", Metric(-0.5, "", "lower")),
        ("performance: 91.2% accuracy", "accuracy", Metric(91.2, "%", "higher")),
        ("performance: 0.1 error_rate", "error_rate", Metric(0.1, "", "lower")),
        ("performance: 512 peakMemory_MiB", "peakMemory_MiB", Metric(512, "MiB", "lower")),
        ("performance: 900 GB/s", "GB/s", Metric(900, "GB/s", "higher")),
        ("performance: 5 widgets", "widgets", Metric(5, "", None)),
        ("performance: 1,234.5 fps", "fps", Metric(1234.5, "fps", "higher")),
        ("performance: 12,5 wall_s", "wall_s", Metric(12.5, "s", "lower")),
        ("12:00:01 [rank 0] \x1b[32mperformance:\x1b[0m 2 qps\r", "qps", Metric(2, "qps", "higher")),
        ("performance: 42\nnext line", "performance", Metric(42, "", None)),
        ("+ echo 'performance: 1 a_ms'\nperformance: 1 a_ms\nperformance: 2 a_ms", "a_ms", Metric(2, "ms", "lower")),
    ],
)
def test_performance_line(line, name, metric):
    verdict = judged(line + "\n")
    assert (verdict.status, verdict.metrics) == ("pass", {name: metric})


@pytest.mark.parametrize(
    "line",
    ["performance: good", "low_performance: 3 x", "performance:\n3 x", "performance: 2nd try", "performance: info"],
)
def test_other_lines_are_no_evidence(line):
    assert judged(line + "\n").status == "inconclusive"


def test_the_suite_decides_unit_and_direction():
    verdict = judged("performance: 5 time_saved\n", specs={"time_saved": MetricSpec(unit="min", better="higher")})
    assert verdict.metrics == {"time_saved": Metric(5, "min", "higher")}


@pytest.mark.parametrize("value", ["nan", "-inf", "Infinity"])
def test_a_metric_that_is_no_number_fails_even_if_a_later_one_is(value):
    verdict = judged(f"performance: {value} loss\nperformance: 1 loss\n")
    assert verdict.status == "fail"
    assert "for loss" in verdict.reason


def test_a_number_that_reads_two_ways_is_refused():
    verdict = judged("performance: 1,234 fps\n")
    assert (verdict.status, verdict.metrics) == ("error", {})


def test_an_exit_status_fails_a_script_and_keeps_its_metrics():
    verdict = judged("performance: 1 fps\n", exit_code=3)
    assert (verdict.status, verdict.reason, list(verdict.metrics)) == ("fail", "exited with status 3", ["fps"])


def test_exit_code_only_passes_silence_but_not_a_printed_failure():
    assert judged("10 PASSED, 0 FAILED\nFAILED: 0\n", exit_code_only=True).status == "pass"
    assert judged("FAILED: MIGraphX is not within tolerance.\n", exit_code_only=True).status == "fail"
    assert judged("PASSED: MIGraphX meets tolerance\n").status == "pass"


def test_excluding_one_printed_failure_hides_no_other():
    assert statuses(judged("FAILED: a\nFAILED: b\n", excluded=["a"])) == {"a": "skipped", "b": "fail"}
    assert judged("FAILED: a\n" * 20 + "FAILED: b\n", excluded=["a"], exit_code_only=True).status == "fail"


def test_programs_side_by_side_are_not_crashes():
    verdict = judged("[ RUN      ] A.a\n[ RUN      ] B.b\n[       OK ] A.a (1 ms)\n[       OK ] B.b (2 ms)\n")
    assert statuses(verdict) == {"A.a": "pass", "B.b": "pass"}


def test_a_crash_counts_when_the_script_goes_on_to_another_program():
    verdict = judged("[ RUN      ] A.a\nSegmentation fault\n[ RUN      ] B.b\n[       OK ] B.b (2 ms)\n")
    assert (verdict.status, statuses(verdict)) == ("crash", {"A.a": "crash", "B.b": "pass"})


PARITY = """
Testing: device=cuda, float16=False, formula=0
[OK] Passed_cases=100/100; Max_diff=9.5e-07; Diff_count=100
Testing: device=cuda, float16=False, formula=2
[FAILED] Passed_cases=0/100; Max_diff=0.00047; Diff_count=100
"""


def test_parity_lines_decide_despite_exit_0():
    verdict = judged(PARITY)
    assert verdict.status == "fail"
    assert statuses(verdict) == {
        "parity device=cuda, float16=False, formula=0": "pass",
        "parity device=cuda, float16=False, formula=2": "fail",
    }
    assert verdict.metrics["max_diff"].value == 0.00047


def test_an_excluded_parity_line_does_not_count():
    verdict = judged(PARITY, excluded=["parity *formula=2"])
    assert (verdict.status, verdict.metrics["max_diff"].value) == ("pass", 9.5e-07)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("Passed_cases=99/100; Max_diff=0.1", "fail"),
        ("[OK] Passed_cases=5/5; Max_diff=nan; Diff_count=0", "fail"),
        ("[OK] Passed_cases=0/0; Max_diff=0", "inconclusive"),
    ],
)
def test_parity_counts_outrank_the_flag(line, status):
    assert judged(line).status == status


ENDED = "dlm: migraphx-driver {} exited with status 0\n"
TOLERANCES = "Reading: m.onnx\nrms_tol: 0.001\natol: 0.001\nrtol: 0.001\n"
SUCCESS = "MIGraphX verification passed successfully.\n"
LOGGED = "2026-05-01 10:00:00.123456 [{}] [/src/verify_args.cpp:88] {}"


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize(
    ("output", "status", "message"),
    [
        pytest.param("Reading: m.onnx\n" + ENDED.format("verify"), "pass", "", id="5.7 is silent"),
        pytest.param("Reading: m.onnx\nFAILED: m.onnx\nerror: 0.3\n", "fail", "error: 0.3", id="5.7"),
        pytest.param(TOLERANCES + SUCCESS * 2, "pass", "", id="6.0"),
        pytest.param(TOLERANCES + SUCCESS + "FAILED: m.onnx\nRMS Error: 0.316\n", "fail", "0.316", id="6.0 one of two"),
        pytest.param(TOLERANCES + ENDED.format("verify"), "inconclusive", "no verdict", id="6.0 without verdict"),
        pytest.param(TOLERANCES + "Ref data is all zeros\n" + SUCCESS, "inconclusive", "all zeros", id="zeros"),
        pytest.param(
            TOLERANCES
            + LOGGED.format("ERROR", "FAILED: m.onnx\n")
            + LOGGED.format("ERROR", "Shape mismatch {1} != {2}\n")
            + LOGGED.format("INFO", SUCCESS),
            "fail",
            "Shape mismatch {1} != {2}",
            id="logger",
        ),
    ],
)
def test_driver_verify(output, status, message, by_line):
    verdict = judged(output, by_line=by_line)
    assert (verdict.status, statuses(verdict)) == (status, {"verify m.onnx": status})
    assert message in verdict.tests[0].message


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("Rate: 500/sec\nTotal time: 2ms\n", {}),
        ("Rate: 5e2 inferences/sec\nTotal time: 2ms\nOverhead time: -0.1ms, 3ms\n", {}),
        (
            "Rate: 500 inferences/sec\nTotal time: 2ms (Min: 1ms, Max: 9ms, Mean: 3ms, Median: 2.5ms)\n"
            "Percentiles (90%, 95%, 99%): (4ms, 5ms, 6ms)\n",
            {"latency_mean": 3, "latency_p50": 2.5, "latency_p90": 4, "latency_p95": 5, "latency_p99": 6},
        ),
    ],
)
def test_driver_perf(report, expected, by_line):
    verdict = judged(f"Reading: m.onnx\nBatch size: 1\n{report}Total instructions time: 7ms\n", by_line=by_line)
    values = {name: metric.value for name, metric in verdict.metrics.items()}
    assert (verdict.status, values) == ("pass", {"throughput": 500, "total_time": 2, **expected})


def test_a_rate_from_another_program_is_not_the_drivers():
    assert judged("Reading: data.csv\nRate: 500/sec\nTotal time: 2ms\n").status == "inconclusive"


def test_a_failure_past_the_limit_on_tests_still_fails(monkeypatch):
    monkeypatch.setattr(collected, "MAX_TESTS", 10)
    verdict = judged("".join(f"[       OK ] S.t{n} (0 ms)\n" for n in range(50)) + "[  FAILED  ] S.last (0 ms)\n")
    assert (verdict.reason, len(verdict.tests)) == ("1 of 51 tests failed: S.last", 11)
    assert "only the first 10 tests" in verdict.notes[0]


def test_metrics_are_capped_but_for_those_that_the_suite_names():
    lines = "".join(f"performance: 1 m{n}\n" for n in range(1500))
    verdict = judged(lines, specs={"m1400": MetricSpec(max=3)})
    assert len(verdict.metrics) == 1001
    assert "m1400" in verdict.metrics
    assert verdict.notes == ("only the first 1,000 metrics are kept",)


def test_memory_does_not_grow_with_what_a_test_prints():
    reader, noise = OutputReader(), b"[info] a: Failure = x\n" * 10_000
    tracemalloc.start()
    reader.feed(b"[ RUN      ] A.a\n")
    for _ in range(200):
        reader.feed(noise)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(noise)


FRAGMENTS = st.sampled_from(
    [
        *(b"[ RUN      ] ", b"[       OK ] ", b"[  FAILED  ] ", b"[  SKIPPED ] ", b"[  PASSED  ] ", b"[==========] "),
        *(b"Running ", b"3 tests", b"A.b", b" (3 ms)", b"a.cc:1: Failure", b"performance: ", b"1e999", b"nan", b"1,"),
        *(b"5", b" ", b"x_ms", b"/", b" per ", b"FAILED: ", b"Reading: ", b"Batch size: 1\nRate: 1/sec\n", b"\xff"),
        *(b"Total time: 1ms", b"Passed_cases=1/", b"; Max_diff=", b"Running [ MIGraphX Version: 2. ]: d verify"),
        *(b"\n", b"\n", b"\n", b"\x1b[0m", b"Testing: device=", SUCCESS.encode(), b"rms_tol: 1", b"RMS Error: 1"),
    ]
)


@given(st.lists(FRAGMENTS | st.binary(max_size=3).filter(lambda noise: b"\r" not in noise), max_size=40).map(b"".join))
def test_any_output_gives_the_same_tests_however_it_is_cut(output):
    whole, cut = judged(output), judged(output, by_line=True)
    assert (whole.status, statuses(whole)) == (cut.status, statuses(cut))


@given(st.lists(FRAGMENTS, max_size=20).map(b"".join), st.lists(FRAGMENTS, max_size=20).map(b"".join))
def test_no_other_output_undoes_a_failure(before, after):
    assert judged(before + b"\n[  FAILED  ] Real.Test (1 ms)\n" + after).status.is_red
