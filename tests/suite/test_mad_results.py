"""A results file's rows: their verdicts, their names, and which earlier row each is compared with."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner.analysis.comparison import compare_runs
from runner.analysis.metrics import watched_readings
from runner.analysis.summaries import summarize
from runner.kinds.mad.output import MadOutput
from runner.kinds.mad.perf_csv import writing
from runner.kinds.mad.perf_csv.importing import import_perf_csv
from runner.kinds.mad.results_file import has_no_result, read_results
from runner.kinds.mad.work import results_details
from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.verdict import judge_script
from runner.records import Attempt, Metric, Plan, Run, Schedule, Status, Verdict
from runner.reports import markdown
from runner.reports.changes import change_lines
from runner.reports.table.changes import render_comparisons
from runner.reports.table.columns import without_colour
from runner.results.rows import row_of
from runner.results.store import read_run
from runner.scheduling.verdicts import with_limits
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.specs.release import Release
from runner.specs.script import MetricSpec
from runner.support.processes import Ending

JOB = Job("id", "serve", Release("mad"), MadSpec("/project"))
HEADER = "model,performance,metric"


def judged(text, job=JOB):
    evidence = Evidence(job.metrics)
    rows = read_results(text.encode(), "r.csv", evidence)
    verdict = judge_script(evidence, Ending(0), phase="", detail="", exit_code_only=False)
    details = results_details(rows, only_rows_failed=verdict.status is Status.FAIL)
    return with_limits(job, replace(verdict, details=details | {"step_seconds": {"run": 2.5}}))


def sweep(points, column="max_concurrency", slow=1.0, night=0):
    lines = (
        f"llm,{100 * point * slow},step,ms,{993 + point + night},{point},{night}.{point}1,r{night}{point}"
        for point in points
    )
    return "\n".join([f"{HEADER},unit,done,{column},accept_length,run_id", *lines])


def run_of(verdict, name="a"):
    def launch(number):
        metrics = {key: replace(one, value=one.value * (1 + number / 1e4)) for key, one in verdict.metrics.items()}
        return Attempt("id", replace(verdict, metrics=metrics), round=number)

    schedule = Schedule(rounds=5)
    row = row_of(JOB, [launch(number) for number in range(1, 6)], schedule=schedule)
    return Run(Plan(name, "", (JOB,), schedule), f"/results/{name}", (row,))


def changes(before, after):
    found = compare_runs(run_of(before), run_of(after, "b"), {}).changes
    return {(one.metric.partition("@")[2], one.verdict) for one in found if one.kind == "metric"}


@pytest.mark.parametrize(
    ("cells", "status", "word"),
    [
        *((f"5,fps,{word}", Status.PASS, "SUCCESS") for word in ("SUCCESS", "passed", "OK", "")),
        *((f"5,fps,{word}", Status.FAIL, "FAILURE") for word in ("TIMEOUT", "OOM", "partial", "0", "not ok")),
        *(
            (f"{text},fps,", Status.FAIL, "FAILURE")
            for text in ("nan", "-inf", "1e999", "OOM", "timed out", "CUDA_OOM", "OOMKilled")
        ),
        *((f"{text},fps,", Status.PASS, "SUCCESS") for text in ("0-3", "N/A", "default")),
        (",fps,", Status.PASS, "FAILURE"),
        (",fps,TIMEOUT", Status.FAIL, "FAILURE"),
        ("SKIP,fps,TIMEOUT", Status.FAIL, "FAILURE"),
        ("0,fps,SKIPPED", Status.PASS, "SKIPPED"),
    ],
)
def test_a_rows_verdict_is_the_same_in_the_job_and_after_an_import(cells, status, word):
    verdict = judged(f"{HEADER},status\na,1,other,SUCCESS\na,{cells}\n")
    Path("perf.csv").write_text(writing.render(run_of(verdict)))
    (folder,) = import_perf_csv(Path("perf.csv"), Path("results"))

    assert (verdict.status, verdict.details["results"][1]["status"]) == (status, word)
    assert read_run(folder).rows[0].status is status
    assert ("a: fps" in verdict.metrics) == (cells[0] == "5" and status is Status.PASS)
    assert bool(verdict.doubts) == (status is Status.PASS and cells[0] != "5" and word != "SKIPPED")


@pytest.mark.parametrize(("rows", "status"), [("a,,x,", Status.FAIL), ("a,0,x,SKIPPED", Status.INCONCLUSIVE)])
def test_a_file_with_no_result_is_no_pass(rows, status):
    assert judged(f"{HEADER},status\n{rows}\n").status is status


@pytest.mark.parametrize(
    ("values", "status"),
    [
        (("N/A", "n/a"), Status.INCONCLUSIVE),
        (("unknown", ""), Status.INCONCLUSIVE),
        (("N/A", "0-3"), Status.PASS),
        (("N/A", "PASS"), Status.PASS),
    ],
)
def test_a_sweep_of_placeholders_is_no_pass(values, status):
    text = "\n".join([f"{HEADER},status", *(f"a,{value},fps{n},SUCCESS" for n, value in enumerate(values))])
    Path("perf.csv").write_text(text)
    (folder,) = import_perf_csv(Path("perf.csv"), Path("results"))

    assert judged(text).status is read_run(folder).rows[0].status is status
    assert has_no_result(text.encode()) == (status is not Status.PASS)


@pytest.mark.parametrize(("line", "fails"), [("nan loss", True), ("-Inf", True), ("inference done", False)])
def test_a_metric_line_that_is_not_finite_fails(line, fails):
    evidence = Evidence()
    MadOutput(JOB.work, evidence).feed(f"performance: 1 fps\nperformance: {line}\n".encode())
    assert bool(evidence.failures) == fails


def test_a_row_is_named_by_its_point_and_has_its_columns_unit():
    assert judged(sweep([1, 8])).metrics == {
        "llm: step@max_concurrency=1": Metric(100, "ms", "lower"),
        "llm: step@max_concurrency=8": Metric(800, "ms", "lower"),
    }
    assert list(judged(sweep([8])).metrics) == ["llm: step"]


@pytest.mark.parametrize("column", ["max_concurrency", "Image Side", "qps"])
@pytest.mark.parametrize(("before", "after"), [([1, 8], [8, 4, 1]), ([8], [1, 8]), ([1, 8], [8, 1])])
def test_a_point_is_compared_with_itself_wherever_it_stands(column, before, after):
    points = {f"{column.lower().replace(' ', '_')}={point}" for point in before}
    old = judged(sweep(before, column))

    assert changes(old, judged(sweep(after, column, night=1))) == {(point, "unchanged") for point in points}
    assert changes(old, judged(sweep(after, column, slow=2))) == {(point, "regressed") for point in points}


def test_a_single_point_that_has_changed_is_missing_and_no_regression():
    assert changes(judged(sweep([1])), judged(sweep([8]))) == {("max_concurrency=1", "inconclusive")}


def test_a_run_that_numbered_its_rows_and_ignored_the_unit_still_compares():
    rows = judged(sweep([1, 8])).details["results"]
    metrics = {"llm: step": Metric(100), "llm: step #2": Metric(800)}
    stored = Verdict(Status.PASS, metrics=metrics, details={"results": rows})

    assert changes(stored, judged(sweep([4, 8, 1], slow=2))) == {(f"max_concurrency={n}", "regressed") for n in (1, 8)}
    assert summarize(run_of(stored)).layouts == summarize(run_of(judged(sweep([1, 8])))).layouts


def test_a_limit_on_the_plain_name_holds_for_each_point():
    job = replace(JOB, metrics={"llm: step": MetricSpec(max=0.5, unit="s")})

    assert judged(sweep([1, 4]), job).status is Status.PASS
    assert judged(sweep([1, 8]), job).reason == "llm: step@max_concurrency=8 is 0.8 s, over the limit 0.5"


@pytest.mark.parametrize("column", ["max_concurrency", "side"])
def test_each_night_of_a_sweep_is_imported_as_one_run(column):
    for night, points in enumerate(([1, 8], [1, 4, 8], [1, 4, 8])):
        text = sweep(points, column) + "\n" + sweep(points, column).partition("\n")[2].replace("llm", "other")
        lines = text.splitlines()
        verdict = judged("\n".join([lines[0], *sorted(lines[1:], key=lambda line: line.split(",")[5])]))
        run = replace(run_of(verdict), folder=str(Path(f"night{night}").absolute()))
        writing.append(Path("perf.csv"), run)

    runs = [read_run(folder) for folder in import_perf_csv(Path("perf.csv"), Path("results"))]

    assert [[len(row.metrics) for row in run.rows] for run in runs] == [[2, 2], [3, 3], [3, 3]]
    assert {run.rows[0].metrics[f"step@{column}=8"] for run in runs} == {Metric(800, "ms", "lower")}


def test_tables_name_a_point_by_what_sets_it_apart():
    run = run_of(judged(f"{HEADER},tp,bs\na,1,fps,2,1\na,2,fps,2,8\n"))

    assert list(run.rows[0].metrics) == ["a: fps@bs=1 tp=2", "a: fps@bs=8 tp=2"]
    assert [line.subject for line in change_lines(compare_runs(run, run, {}))] == ["a: fps @ bs=1", "a: fps @ bs=8"]


def test_the_terminal_breaks_no_word_of_a_point():
    def at(slow):
        rows = (f"Llama-3.1-8B,{slow * 1600},throughput_tot,tok/sec,{n},{n}0" for n in (8, 32))
        return judged("\n".join([f"{HEADER},unit,max_concurrency,num_prompts", *rows]))

    words = without_colour(render_comparisons([compare_runs(run_of(at(2)), run_of(at(1), "b"), {})])).split()

    assert {"Llama-3.1-8B:", "throughput_tot", "max_concurrency=32", "num_prompts=320"} <= set(words)


@pytest.mark.parametrize("render", [render_comparisons, markdown.render_comparisons])
def test_a_sweeps_unchanged_points_are_counted_and_not_listed(render):
    def at(fourth):
        return judged("\n".join([f"{HEADER},bs", *(f"a,{fourth if n == 4 else 9},fps,{n}" for n in range(1, 9))]))

    text = without_colour(render([compare_runs(run_of(at(9)), run_of(at(4), "b"), {})]))

    assert set(re.findall(r"bs=\d", text)) == {"bs=4"}
    assert "Not listed: 7 unchanged points of serve" in text


@pytest.mark.parametrize(
    ("unit", "shown", "end"), [("ms", "1.90 s", "(s, then ms)"), ("MB", "", "(s, then MB); it is now 1901 MB")]
)
def test_a_new_value_never_stands_with_the_old_unit(unit, shown, end):
    before, after = (judged(f"{HEADER},unit\na,{cells}\n") for cells in ("2,step,s", f"1900,step,{unit}"))

    (line,) = change_lines(compare_runs(run_of(before), run_of(after, "b"), {}))

    assert (line.label, line.before, line.after) == ("not comparable", "2.00 s", shown)
    assert line.reason.endswith(end)


def test_rounds_in_different_units_are_converted_before_they_are_compared():
    cells = ("1.1,step,s", "990,step,ms", "980,step,ms", "7,step,MB")
    launches = [Attempt("id", judged(f"{HEADER},unit\na,{one}\n"), round=n) for n, one in enumerate(cells, start=1)]

    (readings,) = watched_readings(row_of(JOB, launches)).values()

    assert (readings.unit, readings.by_round) == ("s", {1: 1.1, 2: 0.99, 3: 0.98})


def test_the_last_row_of_a_long_sweep_is_compared():
    def long(last):
        return judged("\n".join([f"{HEADER},bs", *(f"a,{last if n == 1100 else 9},fps,{n}" for n in range(1, 1101))]))

    assert ("bs=1100", "regressed") in changes(long(9), long(4))


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("9,ttft,ms", "0,ttft,ms", "inconclusive"),
        ("9,latency,", "-1,latency,", "inconclusive"),
        ("9,e2el,", "0,e2el,", "inconclusive"),
        ("0,tpot,ms", "0,tpot,ms", "unchanged"),
        ("0,ttft,ms", "9,ttft,ms", "inconclusive"),
        ("9,errors,", "0,errors,", "improved"),
        ("9,throughput,tok/sec", "0,throughput,tok/sec", "regressed"),
        ("9,throughput,tok/sec", "6,throughput,tokens/s", "regressed"),
        ("9,throughput,tok/sec", "6,throughput,tok/min", "inconclusive"),
        ("3.1,accept_length,", "1.9,accept_length,", "regressed"),
    ],
)
def test_only_measured_values_of_one_unit_are_compared(before, after, verdict):
    assert changes(*(judged(f"{HEADER},unit\na,{cells}") for cells in (before, after))) == {("", verdict)}


def test_a_command_names_a_row_only_by_the_options_that_set_it_apart():
    def night(number, flag=""):
        points = ((1, ""), (8, ""), (8, "--enforce-eager"))
        commands = (
            f"{bs},vllm serve {own} {flag} --port {number}{bs}{len(own)};bench --result-dir /tmp/tmp.{number}{len(own)}"
            for bs, own in points
        )
        return judged("\n".join([f"{HEADER},bs,cmd", *(f"a,{100 / number},fps,{cells}" for cells in commands)]))

    points = ("bs=1", "bs=8", "bs=8 cmd=--enforce-eager")
    assert changes(night(1), night(2, "--quiet")) == {(point, "regressed") for point in points}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["s -b 1 --kv auto", "s -b 2 --kv auto"], ["s -b 1 --kv auto", "s -b 2 --kv auto", "s -b 1 --kv fp8"]),
        (["s -b 1", "s -b 2"], ["s -b 1"]),
        (["s -b 1"], ["s -b 1", "s -b 1 --eager"]),
        (["s layers=1", "s layers=2"], ["s layers=1 log=1", "s layers=2 log=1"]),
        (["s -c /tmp/a.yaml >/tmp/log", "s -c /tmp/b.yaml >/tmp/log"],) * 2,
        (
            ["s -b 1 -o a_20270101.json", "s -b 2 -o b_20270101.json"],
            ["s -b 1 -o a_20270102.json", "s -b 2 -o b_20270102.json"],
        ),
    ],
)
def test_rows_that_only_their_commands_tell_apart_find_their_partners(before, after):
    old = [f"a,{100 * number},fps,{command}" for number, command in enumerate(before, 1)]
    new = [f"a,{80 * number},fps,{command}" for number, command in enumerate(after, 1)]

    runs = (run_of(judged("\n".join([f"{HEADER},cmd", *rows])), name) for rows, name in ((old, "a"), (new[::-1], "b")))

    ratios = [change.ratio for change in compare_runs(*runs, {}).changes if change.verdict == "regressed"]
    assert ratios == pytest.approx([0.8] * min(len(before), len(after)))


def test_a_header_that_comes_again_is_no_row():
    assert [test.name for test in judged(f"{HEADER}\na,1,x\n{HEADER}\na,2,y\n").tests] == ["a: x", "a: y"]
