import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from runner.records import CaseResult, Gpu, Metric, Status
from runner.reports import csv as csv_report
from runner.reports import json as json_report
from runner.reports import junit, markdown
from runner.reports.text import one_line
from tests.rigs.reports import (
    HOSTILE_NAMES,
    cases,
    model_row,
    nights,
    run_of,
    script_row,
    series_of,
    two_releases,
    unlaunched_row,
)

names = st.one_of(st.sampled_from(HOSTILE_NAMES), st.text(min_size=1, max_size=40))
markup = st.text("\\`*_[]()<>|~$#!&:/.-+=aw1 ", min_size=1, max_size=12)


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def hostile_run(name):
    tests = (CaseResult(name, Status.FAIL, name),)
    metrics = {name: Metric(-1.0, name)}
    return run_of(
        script_row(name, "fail", release=name, variant={name: name}, reason=name, tests=tests, metrics=metrics)
    )


def test_json_has_the_documented_fields():
    row = model_row("conv", variant={"batch": 1, "fast_math": False}, rounds=3, gpus=(Gpu(1, "amd", "0000:03:00.0"),))
    document = strict_json(json_report.render_run(run_of(row), ()))
    (job,) = document["jobs"]
    assert (document["schema"], document["run"]) == (1, "20261225-051411-ab12")
    assert (job["model"], job["release"], job["status"]) == ("conv", "local", "pass")
    assert job["variant"] == {"batch": 1, "fast_math": False}
    assert job["metrics"]["latency_p50"] == {"value": row.metrics["latency_p50"].value, "unit": "ms", "better": "lower"}
    assert job["gpus"][0]["pci"] == "0000:03:00.0"
    assert job["workload"]["model_sha256"] == "ab" * 32
    assert [each["samples_ms"] for each in job["rounds"]] == [list(each.verdict.samples_ms) for each in row.launches]
    assert [attempt["round"] for attempt in job["attempts"]] == [1, 2, 3]


def test_the_manual_names_every_field_of_a_job():
    manual = (Path(__file__).parents[2] / "docs" / "results.md").read_text()
    document = strict_json(json_report.render_run(*two_releases()))
    fields = {*document, *document["jobs"][0], *document["changes"][0], *document["comparisons"][0]}
    assert {field for field in fields if f"`{field}`" not in manual} == set()


def test_json_has_null_for_what_is_not_finite():
    run = run_of(model_row("conv", "fail", diff=float("nan")), model_row("bert", "fail", diff=float("inf")))
    jobs = strict_json(json_report.render_run(run, ()))["jobs"]
    assert [job["metrics"]["max_diff"]["value"] for job in jobs] == [None, None]


@given(st.one_of(names, st.just("[\n 1,\n 2\n]")))
def test_json_keeps_any_name_as_it_is(name):
    (job,) = strict_json(json_report.render_run(hostile_run(name), ()))["jobs"]
    assert job["model"] == job["reason"] == job["tests"][0]["name"] == name


def test_json_of_a_comparison():
    run, comparisons = two_releases()
    changes = strict_json(json_report.render_comparisons(comparisons))["changes"]
    assert [(change["model"], change["metric"], change["verdict"]) for change in changes[:3]] == [
        ("broken", "status", "new-failure"),
        ("mended", "status", "fixed"),
        ("slower", "latency_p50", "regressed"),
    ]
    assert changes[2]["interval"][0] < changes[2]["ratio"] < changes[2]["interval"][1]
    assert strict_json(json_report.render_run(run, comparisons))["changes"] == changes


def test_the_typed_documents_hold_what_the_json_says():
    run, comparisons = two_releases()
    history = [series_of("m", nights(12), step_at=6)]
    document = json_report.run_document(run, comparisons)
    slower = next(job for job in document.jobs if (job.model, job.release) == ("slower", "new"))
    assert slower.status == "pass"
    assert slower.metrics["latency_p50"].value == pytest.approx(12, rel=0.05)
    for typed, text in (
        (document, json_report.render_run(run, comparisons)),
        (json_report.comparisons_document(comparisons), json_report.render_comparisons(comparisons)),
        (json_report.history_document(history), json_report.render_history(history)),
    ):
        assert msgspec.json.decode(text, type=type(typed)) == typed


def test_json_and_csv_of_a_history():
    runs = nights(12)
    history = [series_of("=conv", runs, step_at=6), series_of("bert", runs[3:])]
    first, second = strict_json(json_report.render_history(history))["series"]
    assert first["points"][6] == {"run": runs[6].run, "value": history[0].values[6]}
    assert (first["changes"][0]["run"], first["changes"][0]["ratio"]) == (runs[6].run, 1.2)
    assert len(second["points"]) == 9
    rows = csv_rows(csv_report.render_history(history))
    assert len(rows) == 21
    assert [(row["model"], row["run"], row["ratio"]) for row in rows if row["change"]] == [
        ("'=conv", runs[6].run, "1.2")
    ]
    assert float(rows[-1]["value"]) == pytest.approx(history[1].values[-1])
    assert strict_json(json_report.render_history([]))["series"] == []


def test_csv_has_a_line_a_job_and_a_column_a_metric():
    run = run_of(
        model_row("conv"), script_row("unit", metrics={"status": Metric(-2.5)}), unlaunched_row("x", "skipped")
    )
    conv, unit, skipped = csv_rows(csv_report.render_run(run, ()))
    assert (conv["latency_p50 (ms)"], unit["latency_p50 (ms)"]) == ("1.9", "")
    assert (unit["status"], unit["status (metric)"], skipped["status"]) == ("pass", "-2.5", "skipped")


def test_csv_keeps_the_metrics_past_its_last_column(monkeypatch):
    monkeypatch.setattr(csv_report, "MAX_METRIC_COLUMNS", 2)
    run = run_of(model_row("a"), model_row("b", metrics={"rare": Metric(7.0)}))
    assert [row["other_metrics"] for row in csv_rows(csv_report.render_run(run, ()))] == ["", "rare=7.0"]


@given(st.sampled_from(["", "=", "+", "-", "@", "\t=", " ="]), names)
def test_no_csv_cell_is_a_formula(start, name):
    header, row = csv.reader(io.StringIO(csv_report.render_run(hostile_run(start + name), ())))
    assert len(header) == len(row)
    assert [cell for cell in (*header, *row) if cell.lstrip().startswith(("=", "+", "-", "@"))] == ["-1.0"]


def test_csv_of_a_comparison():
    rows = {row["model"]: row for row in csv_rows(csv_report.render_comparisons(two_releases()[1]))}
    assert (rows["broken"]["before"], rows["broken"]["after"]) == ("pass", "fail")
    assert float(rows["slower"]["interval_low"]) < 1.2 < float(rows["slower"]["interval_high"])


def junit_tree(run, comparisons=()):
    return ElementTree.fromstring(junit.render_run(run, comparisons).encode())


def outcomes(tree):
    kinds = ("failure", "error", "skipped")
    return {
        case.get("name"): next((kind for kind in kinds if case.find(kind) is not None), "passed")
        for case in tree.iter("testcase")
    }


def test_junit_shows_as_passed_only_what_passed():
    tree = junit_tree(run_of(*(script_row(str(status), status) for status in Status)))
    by_outcome = {}
    for name, outcome in outcomes(tree).items():
        by_outcome.setdefault(outcome, set()).add(name)
    assert by_outcome == {
        "passed": {"pass", "xpass"},
        "failure": {"fail"},
        "error": {"unsupported", "timeout", "oom", "crash", "error", "cancelled"},
        "skipped": {"inconclusive", "skipped", "xfail", "pending", "running"},
    }
    assert (tree.get("tests"), tree.get("failures"), tree.get("errors")) == ("14", "1", "6")


def test_junit_has_a_case_for_each_test_under_a_name_of_its_own():
    tests = cases(passed=1, failed=1, skipped=1)
    tree = junit_tree(run_of(script_row("unit", "fail", release="rocm-6.0", tests=(*tests, tests[0]))))
    assert outcomes(tree) == {
        "unit": "failure",
        "Passed.Case0": "passed",
        "Failed.Case0": "failure",
        "Skipped.Case0": "skipped",
        "Passed.Case0 #2": "passed",
    }
    assert {case.get("classname") for case in tree.iter("testcase")} == {"rocm-6_0.unit"}
    assert [tree[0].get(count) for count in ("tests", "failures", "errors", "skipped")] == ["5", "2", "0", "1"]


def test_junit_does_not_fail_the_tests_of_a_known_failure():
    assert junit_tree(run_of(script_row("unit", "xfail", tests=cases(failed=2)))).get("failures") == "0"


def test_junit_fails_a_regression_and_quotes_the_log(tmp_path):
    tree = junit_tree(*two_releases(tmp_path))
    failures = {case.get("classname"): case.find("failure") for case in tree.iterfind(".//testcase[failure]")}
    assert set(failures) == {"new.broken", "new.slower"}
    assert "MIOpen Error: no solver found" in failures["new.broken"].text
    assert failures["new.slower"].get("message").startswith("regressed: ")


@given(names)
def test_junit_is_well_formed_whatever_the_names(name):
    assert junit_tree(hostile_run(name)).get("failures") == "2"


def test_junit_stays_within_what_gitlab_reads():
    tests = tuple(CaseResult(f"T.{number}", Status.FAIL, "x" * 6000) for number in range(6000))
    assert len(junit.render_run(run_of(script_row("unit", "fail", tests=tests)), ())) < 15_000_000


def markdown_tokens(text):
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    return [token for block in blocks for token in (block, *(block.children or ()))]


@given(st.one_of(names, markup))
def test_a_name_is_text_in_markdown(name):
    tokens = markdown_tokens(markdown.render_run(hostile_run(f"m{name}m" if not one_line(name) else name), ()))
    assert not {token.type for token in tokens} & {
        "html_inline",
        "html_block",
        "link_open",
        "image",
        "code_inline",
        "em_open",
        "s_open",
    }
    first_cell = next(tokens[at + 1] for at, token in enumerate(tokens) if token.type == "td_open")
    if one_line(name) and len(name) < 500:
        assert "".join(child.content for child in first_cell.children) == one_line(name)


def test_markdown_gives_the_verdict_first():
    text = markdown.render_run(*two_releases())
    assert text.startswith("## ✗ new against old: 1 new failure, 1 regression\n")
    assert "| ✗ **new failure** | broken |" in text
    assert sum(token.type == "table_open" for token in markdown_tokens(text)) == 3


def test_a_long_markdown_report_fits_a_step_summary_and_keeps_its_failures():
    row = model_row("模型" * 40)
    rows = [replace(row, job=replace(row.job, id=str(number))) for number in range(5000)]
    text = markdown.render_run(run_of(*rows, model_row("last", "fail", reason="wrong")), ())
    assert markdown.MAX_BYTES * 0.9 < len(text.encode()) <= markdown.MAX_BYTES < 2**20 / 3
    assert "| last | local | ✗ **fail** |" in text
    shown = len(re.findall(r"^\| (?:模|last)", text, re.MULTILINE))
    assert f"{5001 - shown:,} more entries are left out" in text
    assert "dlm explain" in text


def test_markdown_of_a_history():
    text = markdown.render_history([series_of("conv", nights(20), step_at=10)])
    assert text.startswith("## ✗ 1 regression and 0 improvements in 20 runs")
    assert "| package onnxruntime | 1.19.2 | 1.20.1 |" in text
