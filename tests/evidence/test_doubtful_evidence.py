"""What dlm half understands is never dropped, and what is no evidence is not taken for some."""

import json

import pytest

from runner.specs.script import MetricSpec
from tests.rigs.evidence import judged, statuses

METRIC = "performance: 1 fps\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\nKeyError: 7\n'


@pytest.mark.parametrize(
    ("line", "status"),
    [
        *((f"performance: {value} latency", "fail") for value in ("nanms", "-nan(ind)", "inf", "None", "null", "N/A")),
        ("performance:  images/sec", "fail"),
        ("performance: tensor(3.2) latency", "error"),
        ("performance: np.float64(nan) latency", "error"),
        ("performance: inference is slow", "pass"),
        ("performance: none of these options change it", "pass"),
        ("  performance:", "pass"),
        ("  performance: null", "pass"),
        ("Model performance:  latency summary", "pass"),
        ("Baseline performance: none found", "pass"),
        ("== short test summary info ==\n1 passed in 0.10s\n12:00:01 ERROR loader.py - cache miss", "pass"),
        (TRACEBACK.replace("KeyError: 7", "AssertionError: \nNot equal\n x: 1\n y: 2"), "inconclusive"),
        ("Model performance:  accuracy 0.93", "pass"),
        ("performance:  samples per second", "fail"),
        ("performance: 5 load_s, performance: nan images/sec", "fail"),
        ("all-reduce performance: nan GB/s", "fail"),
        ("3 skipped in 0.01s", "inconclusive"),
        ("[----------] Global test environment set-up.\nt.cc:1: Skipped\nno gpu\n[----------] Global", "inconclusive"),
        ("FAILED test_a.py::test_new - assert 0", "fail"),
        ("\x1b[31m\x1b[1m1 failed\x1b[0m, \x1b[32m2 passed\x1b[0m\x1b[31m in 0.12s\x1b[0m", "fail"),
        ("===== 2 passed, 1 error in 75.12s (0:01:15) =====", "fail"),
        ("2 passed, 1 xfailed in 0.12s", "pass"),
        ("retried after 1 failed in 0.12s", "pass"),
        ("no tests ran in 0.01s", "inconclusive"),
        ("FAILED (failures=1, skipped=2)", "fail"),
        ("50% tests passed, 1 tests failed out of 2", "fail"),
        ("100% tests passed, 0 tests failed out of 2", "pass"),
        ("==1==ERROR: LeakSanitizer: detected memory leaks", "fail"),
        ("Jan 01 12:00:00 FAILED: verify", "fail"),
        ("2027-01-01T12:00:00.5Z FAILED: verify", "fail"),
        (TRACEBACK, "inconclusive"),
        ("".join(f"[rank0]: {line}\n" for line in TRACEBACK.splitlines()), "inconclusive"),
    ],
)
@pytest.mark.parametrize("by_line", [False, True])
def test_a_line_beside_a_metric(line, status, by_line):
    assert judged(f"{METRIC}{line}\n", by_line=by_line).status == status


@pytest.mark.parametrize(
    "output",
    [
        "performance: 0 images/sec\n",
        "performance: -3 ms latency\n",
        f"{METRIC}performance: 1.2k tokens/s\n",
        TRACEBACK + METRIC,
        f"{METRIC}Exception ignored in atexit callback: f\n{TRACEBACK}",
        METRIC + TRACEBACK.replace("<module>", "handle"),
        f"{METRIC}s.sh: line 1: 12 Segmentation fault      ./a\n",
        f"{METRIC}s.sh: line 1: 12 Aborted                 ./a\n",
        f"{METRIC}s.sh: line 2: check: command not found\n",
        f"{METRIC}Memory access fault by GPU node-2 (Agent handle: 0x55)\n",
        f"{METRIC}a.cc:1:41: runtime error: signed integer overflow\n",
        f"{METRIC}performance: ERROR images/sec\n",
        METRIC + TRACEBACK.replace("KeyError: 7", "KeyboardInterrupt"),
    ],
)
def test_a_doubt_beside_a_pass_is_a_warning(output):
    verdict = judged(output)
    assert (verdict.status, len(verdict.warnings)) == ("pass", 1)


def test_a_zero_that_can_be_right_is_no_warning():
    assert judged("performance: 0 errors/s\nperformance: 0 loss\nperformance: -1 reward\n").warnings == ()


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("Hint: for best performance: 8 threads", []),
        ("To improve performance: 16 GB of memory are needed", []),
        ("this is bad for performance: 2 GPUs share a bus", []),
        ("best performance: 843 images/sec", ["images/sec"]),
        ("all reduce performance: 120 GB/s", ["GB/s"]),
        ("performance: 12.5 ± 0.3 step_ms", ["step_ms"]),
        ("BERT performance: 88.5 exact match", ["exact"]),
        ("GPU achieves peak performance: 45 TFLOPS", ["TFLOPS"]),
        ("resnet50 performance: 7 widgets", ["widgets"]),
        ("INFO performance: 3 step_ms after warm up", ["step_ms"]),
        ("performance: 12.5GB/s bandwidth", ["bandwidth"]),
    ],
)
def test_prose_is_no_metric(line, names):
    verdict = judged(f"{line}\n")
    assert (list(verdict.metrics), bool(verdict.notes)) == (names, not names)
    assert "threads" in judged("for best performance: 8 threads\n", specs={"threads": MetricSpec()}).metrics


@pytest.mark.parametrize(
    ("reported", "unit", "value"),
    [
        ("2.5 s m", "ms", 2500),
        ("0.02s m", "ms", 20),
        ("2.5 m (s)", "ms", 2500),
        ("2.5 m in seconds", "ms", 2500),
        ("2.5 s/iter m", "ms", 2500),
        ("3.2 m (min of 100 runs)", "ms", 3.2),
        ("2 min m", "seconds", 120),
        ("1024 MiB m", "GiB", 1),
        ("8 Gbps m", "GB/s", 1),
        ("120 tok/min m", "tokens/s", 2),
        ("30 img/s m", "fps", 30),
        ("2 s/it m", "ms/step", 2000),
        ("2 TFLOPS m", "GFLOP/s", 2000),
        ("50% m", "ratio", 0.5),
        ("7 m", "ms", 7),
        ("3 MB m", "ms", None),
        ("3 tokens/s m", "requests/s", None),
        ("3 it/s m", "s/it", None),
    ],
)
def test_a_reported_unit_is_converted_or_refused(reported, unit, value):
    verdict = judged(f"performance: {reported}\n", specs={"m": MetricSpec(unit=unit)})
    if value is None:
        assert (verdict.status, verdict.metrics, f"the entry's {unit}" in verdict.reason) == ("error", {}, True)
    else:
        assert (verdict.metrics["m"].value, verdict.metrics["m"].unit) == (value, unit)


@pytest.mark.parametrize(
    ("members", "status"),
    [
        ({"Status": "fail"}, "fail"),
        ({"STATUS": "Error", "Reason": "no device"}, "error"),
        ({"passed": False}, "fail"),
        ({"result": "FAILED"}, "fail"),
        ({"error": "no device"}, "fail"),
        ({"failures": 2}, "fail"),
        ({"errors": {"timeouts": 0}, "error": {"max_abs": 1e-6}, "failures": [1e-6]}, "pass"),
        ({"metrics": {"m": {"value": 1, "status": "fail"}}}, "fail"),
        ({"metrics": {"m": {"Value": 1, "Units": "MB"}}}, "error"),
        ({"error": 0.002, "errors": [], "failed": 0, "exception": None, "result": "a cat", "passed": 0}, "pass"),
    ],
)
def test_result_json_in_other_words(tmp_path, members, status):
    (tmp_path / "result.json").write_text(json.dumps(members))
    assert judged(METRIC, folder=tmp_path, specs={"m": MetricSpec(unit="ms")}).status == status


@pytest.mark.parametrize(
    ("counts", "cases", "status"),
    [
        ("", '<testcase name="a" status="timeout"/>', "fail"),
        ("", '<testcase name="a" status="run" result="interrupted"/>', "inconclusive"),
        ("", '<testcase name="a" status="odd"><failure/></testcase>', "fail"),
        ('tests="500"', '<testcase name="a"/>', "inconclusive"),
        ('tests="3" hostname="tbd"', '<testcase name="a"/>', "pass"),
        ('tests="3" doctest_version="2.4.9"', '<testcase name="a"/>', "pass"),
        ('tests="3" skipped="2"', '<testcase name="a"/>', "pass"),
        ('tests="2"', '<testsuite tests="1"><testcase name="a"/></testsuite><testcase name="b"/>', "pass"),
    ],
)
def test_junit_that_does_not_add_up(tmp_path, counts, cases, status):
    (tmp_path / "r.xml").write_text(f"<testsuite {counts}>{cases}</testsuite>")
    assert judged(METRIC, folder=tmp_path).status == status


@pytest.mark.parametrize(
    ("link", "target", "status", "notes"),
    [
        ("reports", ".build", "fail", 0),
        ("latest", "/dlm/out/.build", "fail", 0),
        ("out.xml", ".build/junit.xml", "fail", 0),
        ("loop", ".", "pass", 0),
        ("test-results", "../outside", "error", 0),
        ("expected_results", "../outside", "pass", 1),
        ("data", "../outside", "pass", 1),
    ],
)
def test_a_report_behind_a_link(tmp_path, link, target, status, notes):
    for folder in ("out/.build", "outside"):
        (tmp_path / folder).mkdir(parents=True)
        report = f'<testsuite><testcase name="{folder}"><failure/></testcase></testsuite>'
        (tmp_path / folder / "junit.xml").write_text(report)
    (tmp_path / "out" / link).symlink_to(target)

    verdict = judged(METRIC, folder=tmp_path / "out")

    assert (verdict.status, len(verdict.notes), "outside" in statuses(verdict)) == (status, notes, False)


def test_a_limit_is_in_the_unit_of_its_name():
    assert (
        judged("performance: 2.5 s step_ms\n", specs={"step_ms": MetricSpec(max=20)}).metrics["step_ms"].value == 2500
    )


def test_ctest_s_list_names_what_its_programs_do_not():
    inner = "Test project /b\n[ RUN      ] A.Known\n[  FAILED  ] A.Known (0 ms)\n 1 FAILED TEST\n"
    listing = "The following tests FAILED:\n\t  1 - unit (Failed)\n\t  2 - gone (Not Run)\n"
    output = f"{inner}33% tests passed, 2 tests failed out of 3\n{listing}"

    assert statuses(judged(output, exit_code=8, by_line=True)) == {"A.Known": "fail", "gone": "fail"}
    assert "unit" in statuses(judged(output.replace("Test project /b\n", ""), exit_code=8))
    assert judged(output + "1 passed in 0.01s\n", exit_code=8, excluded=["A.Known", "gone"]).status != "fail"


def test_two_programs_may_run_a_test_of_one_name_at_once():
    start, end = "[ RUN      ] A.B\n", "[       OK ] A.B (0 ms)\n"
    assert (judged(2 * start + 2 * end).status, judged(2 * start + end).status) == ("pass", "crash")


@pytest.mark.parametrize(
    ("output", "others"),
    [
        ("FAILED suite/a/test_m.py::test_k[x[1] - y] - no\n1 failed in 0.10s\n1 failed in 0.10s\n", []),
        ("FAILED b/test_m.py::test_k[x[1] - y]\n", ["b/test_m.py::test_k[x[1] - y]"]),
        ("0% tests passed, 1 tests failed out of 1\nThe following tests FAILED:\n\t1 - c (Failed)\n", ["c"]),
        ("FAILED (failures=1)\n", ["outside any test"]),
        (TRACEBACK + 30 * TRACEBACK.replace("<module>", "test_k"), ["outside any test"]),
    ],
)
def test_a_failure_in_a_report_accounts_only_for_itself(tmp_path, output, others):
    case = '<testcase classname="a.test_m" name="test_k[x[1] - y]"><failure/></testcase>'
    (tmp_path / "r.xml").write_text(f'<testsuites><testsuite name="pytest">{case}</testsuite></testsuites>')
    assert list(statuses(judged(output, folder=tmp_path, exit_code=1)))[1:] == others


@pytest.mark.parametrize(("count", "status"), [(1, "pass"), (2, "fail")])
def test_a_count_in_result_json_may_sum_up_its_tests(tmp_path, count, status):
    tests = [{"name": "a", "status": "pass"}, {"name": "known", "status": "fail"}]
    (tmp_path / "result.json").write_text(json.dumps({"tests": tests, "failed": count, "success": False}))
    assert judged(folder=tmp_path, excluded=["known"]).status == status
