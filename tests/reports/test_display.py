"""How reports show each kind of job, and which remarks they mark."""

import re

import pytest
from msgspec.structs import replace

from runner.analysis.comparison import compare_releases
from runner.analysis.summaries import summarize
from runner.records import Attempt, Metric, Status, Verdict
from runner.reports import csv, html, junit, markdown, table
from runner.results.rows import row_of
from runner.specs.job import CustomSpec
from tests.rigs import tracking
from tests.rigs.reports import cases, model_row, run_of, script_row

FUTURE = CustomSpec("future")


@pytest.mark.parametrize("report", [table, markdown, csv, junit, html])
def test_a_job_of_an_unknown_kind_is_shown_as_a_script_is(report):
    metrics = {"tokens_per_second": Metric(40, "", "higher"), "ttft": Metric(3, "ms", "lower")}
    script = script_row("m", "fail", reason="1 failed", metrics=metrics, tests=cases(passed=2, failed=1))
    future = replace(script, job=replace(script.job, work=FUTURE))

    assert report.render_run(run_of(future), ()) == report.render_run(run_of(script), ())
    assert "2/3 passed  40.0 tokens/s" in table.without_colour(table.render_run(run_of(future), ()))


def test_jobs_of_an_unknown_kind_are_compared_and_enter_the_history():
    values = [10.0, 10.1, 9.9, 10.05, 9.95, 10.0]
    old = tracking.job_row("m", values, release="old", work=FUTURE)
    new = tracking.job_row("m", [2 * value for value in values], release="new", work=FUTURE)
    run = tracking.run_of(old, new)

    (comparison,) = compare_releases(run, {})
    assert [change.verdict for change in comparison.changes] == ["regressed"]
    assert len(summarize(run).layouts) == 2


def marks(row):
    """The lines that the table paints as doubts, and the class and word of the flag in the HTML grid."""
    run = run_of(row, model_row("other"))
    painted = re.findall("\x1b\\[33m(.*?)\x1b", table.render_run(run, ()))
    return painted, re.findall(r'<span class="flag ?(\w*)" title="[^"]*">([^<]*)<', html.render_run(run, ()))


@pytest.mark.parametrize("note", ["warning signs are part of this data set", "flaky tests are left out", "not scored"])
def test_the_wording_of_a_note_does_not_mark_it(note):
    assert marks(model_row("m", notes=(note,))) == ([], [("", "note")])


@pytest.mark.parametrize(
    ("note", "flag"), [("not scored: it has no data", "not scored"), ("half of the layers were not reached", "doubt")]
)
def test_a_verdicts_doubt_is_marked_whatever_it_says(note, flag):
    job = model_row("m").job
    row = row_of(job, [Attempt(job.id, Verdict(Status.PASS, notes=("a fact", note), doubts=(note,)))])

    assert marks(row) == ([note], [("doubt", flag)])


def test_warnings_and_flaky_jobs_are_marked():
    job = model_row("m").job
    tries = [Attempt(job.id, Verdict(Status.CRASH, "SIGSEGV")), Attempt(job.id, Verdict(Status.PASS), number=2)]

    assert marks(row_of(job, tries)) == (["flaky: 1 of 2 launches went wrong (crash: SIGSEGV)"], [("doubt", "flaky")])
    assert marks(model_row("m", warnings=("it was hot",))) == (["warning: it was hot"], [("doubt", "warning")])
