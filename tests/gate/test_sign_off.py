"""The three states of the verdict, and the commands that settle it."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

import dlm as api
from runner.analysis.comparison import compare_releases
from runner.reports.formats import FORMATS
from runner.reports.sign_off import sign_off
from runner.specs.job import KnownFailure
from tests.rigs.lab import accuracy, found, latency
from tests.rigs.tracking import job_row, run_of

BOTH = ["old", "new"]


def two_releases(before, after, metric="latency_p50", **fields):
    rows = (
        job_row(release=name, metrics={metric: values}, **fields)
        for name, values in zip(BOTH, (before, after), strict=True)
    )
    run = run_of(*rows)
    return run, compare_releases(run, {})


@pytest.mark.parametrize(
    ("after", "state", "word"),
    [([10] * 5, "clear", "Clear"), ([50], "undecided", "Undecided"), ([50] * 5, "not-clear", "Not clear")],
)
def test_every_format_has_the_state(after, state, word):
    run, comparisons = two_releases([10] * len(after), after)

    def both(name):
        module = FORMATS[name].module
        return module.render_run(run, comparisons), module.render_comparisons(comparisons)

    assert all(f"Verdict: {word.lower()}" in FORMATS["table"].module.without_colour(text) for text in both("table"))
    assert all(f"**Verdict: {word.lower()}**" in text for text in both("markdown"))
    assert all(f'<p class="state">{word}</p>' in text for text in both("html"))
    assert {json.loads(text)["verdict"] for text in both("json")} == {state}
    assert {line["sign_off"] for text in both("csv") for line in csv.DictReader(io.StringIO(text))} == {state}
    junit = ElementTree.fromstring(FORMATS["junit"].module.render_run(run, comparisons))
    assert {one.get("value") for one in junit.iterfind(".//property[@name='verdict']")} == {state}


@pytest.mark.parametrize(
    ("before", "after", "state"),
    [
        ([10], [10], "undecided"),
        ([10, 10.3, 9.7, 10.4, 9.6], [10.3, 9.8, 10.1, 10, 9.9], "clear"),
        ([10, 14, 7, 12, 8], [13, 8, 10, 7, 12], "undecided"),
        ([10] * 5, [9, 9.5, 10.1, 8, 9], "clear"),
    ],
)
def test_an_inconclusive_timing_is_clear_only_with_a_large_regression_ruled_out(before, after, state):
    assert sign_off(*two_releases(before, after)).state == state


def test_the_release_with_a_slow_job_and_a_lost_one(lab):
    lab.set("steady", latency(10))
    lab.set("gone", latency(10), requires=["legacy"])
    lab.set("twice", latency(10))
    lab.set("twice", latency(20), on="new")
    lab.set("slow", latency(101), owner="perf-team")
    lab.set("slow", latency(500), on="new")

    report = lab.run(releases=BOTH)

    assert (report.verdict, report.exit_status) == ("undecided", 0)
    assert [(item.kind, item.model) for item in report.open] == [
        ("change", "slow"),
        ("change", "twice"),
        ("missing", "gone"),
        ("change", ""),
    ]
    assert "101 ms to 500 ms (4.95x)" in report.open[0].text
    for command in (("report",), ("compare", "--run", "latest")):
        assert (lab.command(*command).status, lab.command(*command, "--strict").status) == (0, 4)
    plain, strict = (lab.command("report", "--format", "junit", *flag).stdout for flag in ((), ("--strict",)))
    (failure,) = ElementTree.fromstring(strict).iter("failure")
    assert (ElementTree.fromstring(plain).get("failures"), failure.get("type")) == ("0", "undecided")
    assert ("(owner: perf-team)" in failure.text, report.open[0].command in failure.text) == (True, True)

    lab.set("gone", latency(10), requires=[])
    assert lab.paste(report.open[0].command).status == 1
    merged = api.read_run(merged=True)
    assert (set(found(merged)), merged.open) == ({("slow", "latency"), ("twice", "latency")}, ())


@pytest.mark.parametrize(("after", "status"), [(101, 0), (500, 1)])
def test_the_command_settles_two_runs_of_one_launch_in_any_results_folder(lab, after, status):
    lab.set("net", latency(101))
    first = lab.run(results="my results")
    lab.set("net", latency(after))
    lab.run(results="my results")
    (item,) = api.compare(first, "latest", results="my results").open
    assert lab.paste(f"{item.command} --strict").status == status
    assert api.read_run(merged=True, strict=True, results="my results").exit_status == status


def test_a_metric_with_no_direction_is_open_until_it_has_one(lab):
    lab.set("net", "echo 'performance: 100 rate'; echo 'performance: 7 workers'")
    lab.run(rounds=3)
    lab.set("net", "echo 'performance: 50 rate'; echo 'performance: 7 workers'")
    report = lab.run(rounds=3, baseline="latest")
    assert ([(item.kind, item.metric) for item in report.open], report.exit_status) == ([("moved", "rate")], 0)

    for spec, status in (({"better": "higher"}, 1), ({"compare": False}, 0)):
        lab.set("net", "echo 'performance: 50 rate'; echo 'performance: 7 workers'", metrics={"rate": spec})
        assert lab.run(rounds=3, baseline=report.comparisons[0].baseline.run, strict=True).exit_status == status


@pytest.mark.parametrize("name", ["f1", "rate"])
def test_a_metric_that_went_missing_is_open(lab, name):
    lab.set("net", f"{accuracy(90)}; echo 'performance: 80 {name}'")
    lab.set("net", accuracy(90), on="new")
    assert [(item.kind, item.metric) for item in lab.run(releases=BOTH).open] == [("missing", name)]


@pytest.mark.parametrize(
    "fields", [{"wrapper": ("rocprofv3",)}, {"status": "inconclusive"}, {"status": "skipped"}, {"status": "cancelled"}]
)
def test_what_was_not_compared_or_judged_is_not_clear(fields):
    assert sign_off(*two_releases([10] * 5, [10] * 5, **fields)).state == "undecided"


def test_a_fix_that_was_lost_again_shows(lab):
    lab.set("net", latency(20))
    lab.set("net", latency(10), on="mid")
    report = lab.run(releases=["old", "mid", "new"], rounds=3)
    sides = [(one.baseline.name, one.candidate.name, one.fails_gate) for one in report.comparisons]
    assert sides == [("old", "mid", False), ("old", "new", False), ("mid", "new", True)]
    for name in ("table", "html"):
        assert "2x regressed against mid" in lab.command("report", "--format", name).stdout
    assert "latency against the release before" in lab.command("report", "--format", "junit").stdout


def test_owners_are_in_markdown_and_junit():
    rows = [
        job_row("slow", [10] * 5, release="old", owner="perf-team"),
        job_row("slow", [20] * 5, release="new", owner="perf-team"),
        job_row("broken", status="fail", tests={"case": "fail"}, release="new", owner="kernel-team"),
    ]
    run = run_of(*rows)
    comparisons = compare_releases(run, {})
    markdown = FORMATS["markdown"].module.render_run(run, comparisons)
    assert "**broken on new**, owner: kernel-team" in markdown
    assert any("regressed" in line and "perf-team" in line for line in markdown.splitlines())
    junit = ElementTree.fromstring(FORMATS["junit"].module.render_run(run, comparisons))
    owners = [failure.text.splitlines()[-1] for failure in junit.iter("failure")]
    assert owners == ["owner: kernel-team", "owner: kernel-team", "owner: perf-team"]


def test_a_known_failure_s_timings_are_said_not_to_be_compared():
    run, comparisons = two_releases([10] * 5, [50] * 5, status="fail", xfail=(KnownFailure("TICKET-1"),))
    assert "1 known failure with no timings compared" in FORMATS["markdown"].module.render_run(run, comparisons)


def test_csv_has_what_is_open_about_no_one_row():
    first, _ = csv.DictReader(io.StringIO(FORMATS["csv"].module.render_run(*two_releases([10], [10]))))
    assert "too few launches" in first["open"]


@pytest.mark.parametrize(
    ("metric", "after", "state", "words"),
    [
        ("throughput", [400, 420, 950, 380, 990], "undecided", "-58.0%"),
        ("peak_memory", [1025, 1400, 1500, 1600, 1450], "undecided", "+45.0%"),
        ("load_time", [900, 1400, 1500, 1600, 800], "clear", "1 other metric seen a quarter worse"),
    ],
)
def test_a_large_change_of_a_side_metric_is_open_or_counted(metric, after, state, words):
    sides = zip(BOTH, ([1000] * 5, after), strict=True)
    run = run_of(*(job_row(release=name, metrics={"latency_p50": [10] * 5, metric: values}) for name, values in sides))
    comparisons = compare_releases(run, {})
    assert sign_off(run, comparisons).state == state
    assert words in FORMATS["html"].module.render_run(run, comparisons)
