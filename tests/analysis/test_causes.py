from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.records import CaseResult, Status
from runner.reports.formats import FORMATS
from runner.results.failure_groups import group_failures
from runner.results.log_causes import known_cause, log_detail, relevant_lines
from tests.rigs.reports import run_of, script_row


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("MIOpen Error: /src/ocl/convolutionocl.cpp:275: No invoker was registered", "MIOpen error"),
        ("rocBLAS error: Could not initialize Tensile host", "rocBLAS error"),
        (
            "rocBLAS error: Cannot read /x/TensileLibrary.dat: No such file or directory for GPU arch : gfx1",
            "no kernels",
        ),
        ("ImportError: libmigraphx_c.so.3: cannot open shared object file: No such file", "missing library"),
        ("A module that was compiled using NumPy 1.x cannot be run in", "numpy mismatch"),
        ("what():  src/targets/gpu/device_name.cpp:45: get_device_id: No device", "no access to the GPU"),
        ("Unable to open /dev/kfd read-write: Permission denied", "no access to the GPU"),
        ("ERROR: No matching distribution found for onnxruntime==0.0", "package not available"),
        ("run.sh: line 2: $'\\r': command not found", "Windows line ends"),
    ],
)
def test_known_causes(line, name):
    cause = known_cause(f"starting\n\x1b[31m  {line}\x1b[0m\r\nexiting\n")
    assert cause.name.startswith(name)
    assert cause.line == line


def test_a_cause_outranks_what_it_brings_about():
    log = "ModuleNotFoundError: No module named 'x'\nOSError: [Errno 28] No space left on device\n"
    assert known_cause(log).name == "full disk"


def test_a_healthy_log_has_no_cause():
    assert known_cause("MIOpen(HIP): Warning [SQLiteBase] Missing system database\nmiopenStatusSuccess\n") is None


def test_a_cause_is_quoted_from_the_middle_of_an_endless_line():
    line = known_cause("x" * 100_000 + " MIOpen Error: bad " + "y" * 100_000).line
    assert "MIOpen Error: bad" in line
    assert len(line) <= 400


def test_telling_lines_of_a_traceback():
    log = 'loading\nTraceback (most recent call last):\n  File "a.py", line 1\n    raise ValueError(x)\nValueError: 3\n'
    assert relevant_lines(log) == ["ValueError: 3"]


def test_telling_lines_of_a_build_put_the_first_error_first():
    log = """Step 3/5 : RUN make || echo "error: no"
    error: subprocess-exited-with-error
    a.c:1:2: warning: unused variable
    a.c:3:4: error: 'x' undeclared
    a.c:9:4: error: 'x' undeclared
    10 PASSED, 0 FAILED
    E: Sub-process failed
    """
    assert relevant_lines(log, most=2) == ["a.c:3:4: error: 'x' undeclared", "E: Sub-process failed"]


def test_without_an_error_the_last_lines_tell_most():
    assert relevant_lines("one\ntwo\n\nthree\n-----\n", most=2) == ["two", "three"]


def failed(name, message=""):
    return CaseResult(name, Status.FAIL, message)


def test_numbers_and_source_lines_do_not_split_a_group_but_words_do():
    tests = [
        failed("Conv.a", "checkers.cc:10: Failure\nThe difference is 0.5 at 0x7f3a"),
        failed("Pad.b", "Pad.b: wrong shape"),
        failed("Gemm.c", "other.cc:77\nThe difference is -nan at 0x11"),
        CaseResult("Conv.d", Status.PASS),
        CaseResult("Conv.e", Status.XFAIL),
    ]
    groups = group_failures(tests)
    assert [(group.title, group.tests) for group in groups] == [
        ("Conv (1), Gemm (1)", (tests[0], tests[2])),
        ("Pad.b", (tests[1],)),
    ]


def test_the_log_supplies_a_cause_only_to_the_tests_that_printed_it():
    log = "".join(
        f"[ RUN      ] {name}\n{printed}\n[  FAILED  ] {name}\n"
        for name, printed in (("A.a", "MIOpen Error: x:1"), ("B.b", "MIOpen Error: x:2"), ("C.c", ""))
    )
    groups = group_failures([failed("A.a", "one"), failed("B.b", "two"), failed("C.c", "three")], log + "rocBLAS error")
    assert [(group.title, group.message) for group in groups] == [
        ("MIOpen error in A (1), B (1)", "MIOpen Error: x:1"),
        ("C.c", "three"),
    ]


def test_failures_without_a_message_go_by_suite_and_quote_the_log():
    groups = group_failures([failed("Pool.a"), failed("Pool.b"), failed("Einsum.a")], "MIOpen Error: no kernel\n")
    assert [group.title for group in groups] == ["Pool", "Einsum.a"]
    assert groups[0].message == "no message; the log has: MIOpen Error: no kernel"


TEXT = st.lists(
    st.sampled_from(["MIOpen Error", "error: ", "\n", "\r", "1", "[ RUN      ] a"]) | st.text(max_size=5)
).map("".join)


@given(st.lists(st.builds(CaseResult, TEXT, st.sampled_from(Status), TEXT), max_size=8), TEXT)
def test_every_failure_is_in_exactly_one_group(tests, log):
    grouped = [test for group in group_failures(tests, log) for test in group.tests]
    assert sorted(map(id, grouped)) == sorted(id(test) for test in tests if test.status.is_red)
    assert len(relevant_lines(log, most=2)) <= 2


@pytest.mark.parametrize(
    ("log", "detail"),
    [
        ("start\nValueError: no such size\ncleaning up\n", "ValueError: no such size"),
        ("start\nperformance: 1 fps\n", "its last line was 'performance: 1 fps'"),
        ("", ""),
    ],
)
def test_a_last_line_is_not_passed_off_as_the_cause(log, detail):
    assert log_detail(log) == detail


REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
OPERATORS = (*(f"Reduce{name}" for name in REDUCTIONS), "ArgMax", "Einsum", "GlobalAveragePool", "GlobalMaxPool")


def kernel_error(operator, error):
    return (
        f"Non-zero status code returned while running {operator} node. Name:'node_{operator}' Status Message: {error}"
    )


def miopen_error(operator, status="7: miopenStatusUnknownError"):
    place = (
        f"GPU=0 ; hostname=lab1 ; file=/src/providers/rocm/{operator.lower()}.cc ; line=12 ; expr=miopen{operator}(x);"
    )
    return kernel_error(operator, f"MIOPEN failure {status} ; {place}")


@pytest.mark.parametrize(
    "message_of",
    [
        miopen_error,
        lambda operator: kernel_error("Loop", miopen_error(operator)),
        lambda operator: kernel_error(operator, f"MIOpen(HIP): Error [Do] MIOpen{operator}.cl: ERROR (1)"),
        lambda operator: kernel_error(operator, "the allocator is closed"),
        lambda operator: f"MIOpen Error: handle.cpp:104: Failed to launch kernel for operator {operator}",
        lambda operator: f"Could not find an implementation for {operator}(13) node with name 'n_{operator}'",
    ],
)
def test_tests_that_share_a_root_error_are_one_group_with_their_operators_counted(message_of):
    operators = [OPERATORS[number % len(OPERATORS)] for number in range(134)]
    tests = [
        failed(
            f"{operator}Test.Case{number}",
            f"base_tester.cc:323\nRun failed but expected success: {message_of(operator)}",
        )
        for number, operator in enumerate(operators)
    ]
    tests.append(failed("Conv.Other", miopen_error("Conv", "3: miopenStatusBadParm")))

    shared, other = group_failures(tests)

    assert (len(shared.tests), dict(shared.operators)) == (134, Counter(operators))
    assert other.tests == (tests[-1],)


@pytest.mark.parametrize("name", ["table", "markdown", "html"])
def test_reports_count_the_operators_of_tests_and_of_jobs(name):
    tests = tuple(
        failed(f"T.{number}", miopen_error(operator)) for number, operator in enumerate(["Add", "Mul", "Add"])
    )
    jobs = [script_row(operator, "crash", reason=miopen_error(operator)) for operator in ("Conv", "Gemm")]
    text = FORMATS[name].module.render_run(run_of(script_row("unit", "fail", tests=tests), *jobs), [])
    assert ("Add (2), Mul (1)" in text, "Conv (1), Gemm (1)" in text) == (True, True)


def test_errors_behind_one_preamble_stay_apart_and_are_shown():
    preamble = "t.cc:3: Failure\nExpected equality of these values:\n  result\nRun failed but expected success: "
    errors = ["Type Error: invalid type", "protobuf parsing failed", kernel_error("Conv", "Input shape is invalid")]
    groups = group_failures([failed(f"T.{number}", preamble + error) for number, error in enumerate(errors * 2)])
    assert [group.message for group in groups] == [*errors[:2], "Input shape is invalid"]


@pytest.mark.parametrize(
    "said",
    [
        "W0101 api.py:753] Received 15 death signal, shutting down workers\nSignalException: Process 7 got signal: 15",
        "srun: forcing job termination\nslurmstepd-n1: error: *** STEP 56.2 ON n1 CANCELLED AT 2027-01-01 ***",
    ],
)
def test_what_a_launcher_says_of_dlms_own_stop_is_no_cause(said):
    assert log_detail(f"step 4\n{said}\n", was_stopped=True) == "its last line was 'step 4'"
    assert log_detail(f"step 4\n{said}\n") == said.partition("\n")[2]
