"""From attempts to rows: known failures, retries, rounds and damaged records."""

import json

import pytest
from msgspec.structs import replace

from runner.errors import ExitStatus, SetupError, UsageError
from runner.records import Attempt, CaseResult, Gpu, Metric, OutputResult, Plan, Schedule, Status, Verdict
from runner.results.lookup import find_run
from runner.results.rows import exit_status, needs_launch, row_of
from runner.results.store import RunFolder, read_run
from runner.scheduling.verdicts import setup_verdict, with_limits
from runner.specs.job import Job, KnownFailure
from runner.specs.release import Release
from runner.specs.script import MetricSpec, ScriptSpec


def job_with(*xfail):
    return Job("j", "m", Release("rocm-6.0"), ScriptSpec("s.sh", "/"), variant={"fast_math": True}, xfail=xfail)


def attempt(status, *, round=1, number=1, tests=None, ms=1.0):
    cases = tuple(CaseResult(name, Status(outcome)) for name, outcome in (tests or {}).items())
    verdict = Verdict(Status(status), "too far off", tests=cases, metrics={"t": Metric(ms, "ms", "lower")})
    return Attempt("j", verdict, round, number, gpus=(Gpu(0, "amd", arch="gfx1100"),))


@pytest.mark.parametrize(
    ("conditions", "launched", "shown"),
    [
        ({}, "fail", "xfail"),
        ({}, "pass", "xpass"),
        *(({}, other, other) for other in ("crash", "timeout", "oom", "error", "unsupported", "inconclusive")),
        ({"statuses": ("crash",)}, "crash", "xfail"),
        ({"statuses": ("crash",)}, "fail", "fail"),
        ({"releases": ("rocm-6.*",)}, "fail", "xfail"),
        ({"releases": ("6.0",)}, "fail", "xfail"),
        ({"releases": ("rocm-6.1",)}, "fail", "fail"),
        ({"releases": ("rocm-6.1",)}, "pass", "pass"),
        ({"archs": ("gfx11*",)}, "fail", "xfail"),
        ({"archs": ("gfx90a",)}, "fail", "fail"),
        ({"variant": {"fast_math": (True,)}}, "fail", "xfail"),
        ({"variant": {"fast_math": (False,)}}, "fail", "fail"),
        ({"match": "far off"}, "fail", "xfail"),
        ({"match": "NaN"}, "fail", "fail"),
        ({"tests": ("*",)}, "fail", "fail"),
    ],
)
def test_xfail_covers_only_what_it_states(conditions, launched, shown):
    assert row_of(job_with(KnownFailure("TICKET-12", **conditions)), [attempt(launched)]).status == shown


@pytest.mark.parametrize(
    ("launched", "tests", "shown", "marked"),
    [
        ("fail", {"A.x": "fail", "A.y": "pass", "B.x": "pass"}, "xfail", ["xfail", "pass", "pass"]),
        ("fail", {"A.x": "fail", "B.x": "fail"}, "fail", ["xfail", "fail"]),
        ("pass", {"A.x": "pass", "B.x": "pass"}, "xpass", ["xpass", "pass"]),
        ("pass", {"B.x": "pass"}, "pass", ["pass"]),
        ("crash", {"A.x": "fail", "A.y": "crash"}, "crash", ["xfail", "crash"]),
    ],
)
def test_xfail_by_test_name(launched, tests, shown, marked):
    row = row_of(job_with(KnownFailure("TICKET-12", tests=("A.*",))), [attempt(launched, tests=tests)])

    assert (row.status, [test.status for test in row.tests]) == (shown, marked)


def test_a_retry_that_passes_is_flaky_and_a_known_failure_is_not_retried():
    row = row_of(job_with(), [attempt("crash"), attempt("pass", number=2)])

    assert (row.status, row.flaky, len(row.attempts), len(row.launches)) == ("pass", True, 2, 1)
    assert needs_launch(job_with(), [attempt("fail")], 1, retries=1)
    assert not needs_launch(job_with(), [attempt("fail"), attempt("fail", number=2)], 1, retries=1)
    assert not needs_launch(job_with(KnownFailure("known")), [attempt("fail")], 1, retries=1)


def test_rounds_show_their_median_their_worst_and_whether_all_are_done():
    three = Schedule(rounds=3)
    rounds = [attempt("pass", round=number, ms=ms) for number, ms in ((1, 9.0), (2, 1.0), (3, 2.0))]

    assert row_of(job_with(), rounds, schedule=three).metrics["t"].value == 2.0
    assert row_of(job_with(), [rounds[0], attempt("fail", round=2), rounds[2]], schedule=three).status == "fail"
    assert row_of(job_with(), rounds[:2], schedule=three).status == "cancelled"
    assert not needs_launch(job_with(), [attempt("timeout")], 2, retries=0)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["pass", "skipped"], ExitStatus.OK),
        (["pass", "inconclusive"], ExitStatus.INCONCLUSIVE),
        (["inconclusive", "error"], ExitStatus.FAILED),
        (["pass", "cancelled"], ExitStatus.FAILED),
    ],
)
def test_exit_status(statuses, expected):
    assert exit_status(row_of(job_with(), [attempt(status)]) for status in statuses) == expected


@pytest.fixture
def stored(tmp_path):
    with RunFolder.create(tmp_path, Plan("b", "2026-01-01T00:00:00.100Z", (job_with(),))) as folder:
        folder.record(attempt("pass"))
    return folder


def test_a_record_is_written_once(stored):
    with pytest.raises(FileExistsError):
        stored.record(attempt("fail"))

    assert read_run(stored.path).rows[0].status == "pass"


@pytest.mark.parametrize(("content", "words"), [(b'{"job": ', "damaged"), (b'{"schema": 99}', "newer format 99")])
def test_an_unreadable_record_is_reported_and_is_no_pass(stored, content, words):
    (stored.path / "jobs/j/1-1/record.json").write_bytes(content)

    run = read_run(stored.path)

    assert run.rows[0].status == "error"
    assert words in run.problems[0]


def test_a_plan_cannot_point_outside_its_folder(stored):
    plan = json.loads((stored.path / "plan.json").read_text())
    plan["jobs"][0]["id"] = "../../elsewhere"
    (stored.path / "plan.json").write_text(json.dumps(plan))

    with pytest.raises(UsageError, match="damaged"):
        read_run(stored.path)


def test_latest_is_the_last_to_start_whatever_its_name(stored, tmp_path):
    with RunFolder.create(tmp_path, Plan("a", "2026-01-01T00:00:00.200Z", (job_with(),))):
        pass

    assert find_run(tmp_path, "latest").name == "a"
    with pytest.raises(UsageError, match="Did you mean 'latest'"):
        find_run(tmp_path, "lastest")


@pytest.mark.parametrize(
    "both",
    [
        {"faults": ("too far off", "f1 is 3%")},
        {"tests": (CaseResult("a", Status.FAIL, "too far off"), CaseResult("b", Status.FAIL, "f1 is 3%"))},
        {"outputs": (OutputResult("a", Status.FAIL, "too far off"), OutputResult("b", Status.FAIL, "f1 is 3%"))},
    ],
)
def test_a_match_for_one_failure_does_not_cover_a_second(both):
    launch = Attempt("j", Verdict(Status.FAIL, "too far off. Also, f1 is 3%", **both))
    first, second = KnownFailure("T-1", match="far off"), KnownFailure("T-2", match="f1 is")

    assert row_of(job_with(first), [launch]).status == "fail"
    assert row_of(job_with(first, second), [launch]).status == "xfail"


def test_a_match_does_not_cover_a_broken_limit():
    job = replace(job_with(KnownFailure("T-1", match="far off")), metrics={"t": MetricSpec(max=0.5)})

    assert row_of(job, [Attempt("j", with_limits(job, attempt("fail").verdict))]).status == "fail"


def test_a_setup_error_does_not_quote_its_own_cause_from_the_log():
    error = SetupError("cannot pull base:1: manifest unknown", log="ERROR: manifest unknown\n")
    assert setup_verdict(error, "release").reason.count("manifest unknown") == 1


def test_the_median_of_rounds_is_taken_in_the_shown_unit():
    metrics = [Metric(1.1, "s"), Metric(990, "ms"), Metric(1200, "ms"), Metric(5, "MB")]
    rounds = [Attempt("j", Verdict(Status.PASS, metrics={"t": one}), at) for at, one in enumerate(metrics, start=1)]
    assert row_of(job_with(), rounds, schedule=Schedule(rounds=4)).metrics == {"t": Metric(1.1, "s")}
