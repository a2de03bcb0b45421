import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.kinds.script.evidence import junit, result_files
from runner.records import CaseResult, Metric, Status
from tests.rigs.evidence import judged, statuses

PASSING = '<testsuite name="s"><testcase classname="A" name="a"/></testsuite>'


def with_file(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return judged("performance: 1 fps\n", folder=folder)


def test_result_json_gives_metrics_and_tests(tmp_path):
    document = {
        "metrics": {"gain": {"value": 2, "unit": "x", "better": "higher"}, "step_ms": 1.5, "loss": "0.25"},
        "tests": [{"name": "a", "status": "PASSED", "seconds": 2}, {"name": "b", "status": "fail", "message": "no"}],
    }
    verdict = with_file(tmp_path, "result.json", b"\xef\xbb\xbf" + json.dumps(document).encode())
    assert (verdict.status, verdict.reason) == ("fail", "1 of 2 tests failed: b")
    assert verdict.tests == (CaseResult("a", Status.PASS, "", 2), CaseResult("b", Status.FAIL, "no"))
    assert verdict.metrics["gain"] == Metric(2, "x", "higher")
    assert verdict.metrics["step_ms"] == Metric(1.5, "ms", "lower")
    assert verdict.metrics["loss"].value == 0.25


@pytest.mark.parametrize(
    ("content", "status", "reason"),
    [
        ('{"metrics": {"loss": NaN}}', "fail", "nan for loss"),
        ('{"metrics": {"loss": {"value": 1e999}}}', "fail", "inf for loss"),
        ('{"status": "fail", "reason": "diverged"}', "fail", "diverged"),
        ('{"status": "inconclusive", "reason": "diverged", "metrics": {"a": 1}}', "inconclusive", "diverged"),
        ('{"status": "faild", "metrics": {"a": 1}}', "error", "Did you mean 'fail'?"),
        ('{"status": "error", "reason": "no data"}', "error", "no data"),
        ('{"tests": []}', "inconclusive", "no test ran"),
        ('{"tests": [{"name": "a", "status": "skipped"}]}', "inconclusive", "1 test skipped"),
        ('{"tests": [{"name": "a", "status": "fial"}]}', "error", "Did you mean 'fail'?"),
        ('{"tests": [{"name": "a"}]}', "error", "tests[0]"),
        ('{"Tests": [{"name": "a", "status": "fail"}]}', "error", "write 'tests'"),
        ('{"tests": [{"name": "a", "status": "fail"}], "tests": []}', "error", "same key twice"),
        ('{"metrics": {"a": true}}', "error", "metric 'a'"),
        ('{"metrics": {"a": {"value": 1, "better": "less"}}}', "error", "lower or higher"),
        ('{"metrics": {"a": 1', "error", "not JSON (line 1"),
        ("", "error", "not JSON"),
        ("[]", "error", "must hold an object"),
        pytest.param("[" * 100_000, "error", "sensible depth", id="deep"),
    ],
)
def test_a_doubtful_result_json_is_never_a_pass(tmp_path, content, status, reason):
    verdict = with_file(tmp_path, "result.json", content)
    assert verdict.status == status
    assert reason in verdict.reason


@pytest.mark.parametrize("name", ["result.json", "junit.xml"])
@pytest.mark.parametrize("kind", ["link", "pipe", "huge"])
def test_only_plain_files_of_a_sensible_size_are_read(tmp_path, name, kind):
    out = tmp_path / "out"
    out.mkdir()
    if kind == "link":
        (tmp_path / "other").write_text(PASSING if name == "junit.xml" else '{"metrics": {"outside": 1}}')
        (out / name).symlink_to(tmp_path / "other")
    elif kind == "pipe":
        os.mkfifo(out / name)
    else:
        (out / name).touch()
        os.truncate(out / name, 1 << 40)
    verdict = judged(folder=out, exit_code_only=True)
    assert (verdict.status, verdict.metrics, verdict.tests) == ("error", {}, ())
    assert ("limit" if kind == "huge" else "not a plain file") in verdict.reason


def test_a_linked_folder_is_not_searched(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "junit.xml").write_text(PASSING)
    (tmp_path / "out/up").symlink_to(tmp_path)
    assert judged(folder=tmp_path / "out").status == "inconclusive"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_junit_outcomes(tmp_path, encoding):
    report = """<?xml version="1.0"?><testsuites><testsuite name="outer"><testsuite name="inner" failures="1">
        <testcase classname="m" name="passes[a-1]" time="0.5"><system-out>failure</system-out></testcase>
        <testcase classname="m" name="fails"><failure message="1 != 2">trace</failure><skipped/></testcase>
        <testcase classname="m" name="errs"><error>boom</error></testcase>
        <testcase name="skips"><skipped message="no GPU"/></testcase>
        <testcase classname="m" name="disabled" status="notrun"/>
        <testcase classname="ctest" name="ctest" status="fail"/>
    </testsuite></testsuite></testsuites>"""
    verdict = with_file(tmp_path, "build/reports/x.xml", report.encode(encoding))
    assert verdict.tests == (
        CaseResult("m.passes[a-1]", Status.PASS, "", 0.5),
        CaseResult("m.fails", Status.FAIL, "1 != 2\ntrace"),
        CaseResult("m.errs", Status.FAIL, "boom"),
        CaseResult("inner.skips", Status.SKIPPED, "no GPU"),
        CaseResult("m.disabled", Status.SKIPPED),
        CaseResult("ctest", Status.FAIL),
    )


BOMB = (
    '<!DOCTYPE t [<!ENTITY a "aaaaaaaaaa"><!ENTITY b "&a;&a;&a;&a;&a;">]><testsuite><testcase name="&b;"/></testsuite>'
)


@pytest.mark.parametrize(
    ("content", "status", "reason"),
    [
        ('<testsuite name="s" tests="0"/>', "inconclusive", "no test ran"),
        ('<testsuite name="s" tests="3" failures="2"/>', "fail", "counts 2 failed"),
        ('<testsuite name="s"><error message="import failed"/></testsuite>', "fail", "import failed"),
        ('<testsuite><testcase name="a"><failure>\x1b[31mred</failure></testcase></testsuite>', "fail", "red"),
        (PASSING[:-5], "error", "not well-formed"),
        ("", "error", "not well-formed"),
        ('<?xml version="1.0" encoding="nonsense"?>' + PASSING, "error", "cannot be used"),
        (BOMB, "error", "does not expand"),
        pytest.param("<testsuite>" * 200, "error", "nested 100 deep", id="deep"),
        pytest.param('<testsuite name="' + "x" * (10 << 20), "error", "one tag is longer", id="long tag"),
    ],
)
def test_a_doubtful_junit_file_is_never_a_pass(tmp_path, content, status, reason):
    verdict = with_file(tmp_path, "junit.xml", content)
    assert verdict.status == status
    assert reason in verdict.reason


def test_other_xml_is_passed_over(tmp_path):
    (tmp_path / "model.xml").write_text("<net")
    verdict = with_file(tmp_path, "test-coverage.xml", "<coverage/>")
    assert (verdict.status, verdict.notes) == ("pass", ())


def test_limits_on_elements_and_files_are_refusals(tmp_path, monkeypatch):
    monkeypatch.setattr(junit, "MAX_ELEMENTS", 1)
    assert "the limit is 1 elements" in with_file(tmp_path, "a.xml", PASSING).reason
    monkeypatch.setattr(result_files, "MAX_ENTRIES", 1)
    assert "too many" in with_file(tmp_path, "b.xml", PASSING).reason


def test_brackets_in_an_exclusion_are_plain_text(tmp_path):
    cases = '<testcase name="t[1]"><failure/></testcase><testcase name="t1"/>'
    (tmp_path / "a.xml").write_text(f"<testsuite>{cases}</testsuite>")
    verdict = judged(folder=tmp_path, excluded=["t[1]"], exit_code=1)
    assert (verdict.status, statuses(verdict)) == ("pass", {"t[1]": "skipped", "t1": "pass"})
    assert judged(folder=tmp_path, excluded=["t[1]"], exit_code=2).status == "fail"


def test_a_fault_beside_failed_tests_is_a_test_of_its_own(tmp_path):
    (tmp_path / "result.json").write_text("{")
    verdict = judged("[  FAILED  ] A.a (1 ms)\n", folder=tmp_path)
    assert statuses(verdict) == {"A.a": "fail", "outside any test": "fail"}


@pytest.mark.parametrize(("exit_code", "is_a_fault"), [(1, False), (8, False), (124, True), (127, True), (143, True)])
def test_a_shells_own_exit_status_beside_failed_tests_is_a_fault(exit_code, is_a_fault):
    verdict = judged("[  FAILED  ] A.a (1 ms)\n", exit_code=exit_code)
    assert ("outside any test" in statuses(verdict)) == is_a_fault


WORDS = st.sampled_from(["metrics", "tests", "name", "status", "value", "unit", "better", "seconds", "pass", "\ud800"])
DOCUMENTS = st.recursive(
    WORDS | st.floats() | st.integers() | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)
TAGS = ["testsuite", "testsuites", "testcase", "failure", "error", "skipped", "x"]
ELEMENTS = st.recursive(
    st.sampled_from(["", "text", "&amp;", "<", "\0"]),
    lambda inner: st.builds(
        lambda tag, attribute, children: f"<{tag} {attribute}>{''.join(children)}</{tag}>",
        st.sampled_from(TAGS),
        st.sampled_from(["", 'name="a"', 'time="nan"', 'failures="1e999"', 'errors="1"', 'status="notrun"']),
        st.lists(inner, max_size=3),
    ),
)


@given(DOCUMENTS, ELEMENTS)
def test_any_files_give_a_verdict_that_can_be_stored_and_hides_no_failure(document, elements):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "junit.xml").write_text(f"<testsuite>{elements}</testsuite>")
        assert "<failure" not in elements or judged(folder=Path(scratch)).status.is_red
        verdict = with_file(Path(scratch), "result.json", json.dumps(document))
    repr(verdict).encode()
    json.dumps([metric.value for metric in verdict.metrics.values()], allow_nan=False)
