"""What comparisons and histories make of launches that loaded a saved program."""

from msgspec.structs import replace

from runner.analysis.comparison import compare_releases, compare_runs
from runner.analysis.summaries import summarize, unpack_layout
from runner.records import Metric
from runner.reports.settling import SettlingCommands
from runner.results.rows import row_of
from runner.specs.model import SAVED_PROGRAM
from tests.rigs.tracking import job_row, run_of


def row(compile_ms, *, compiles, release="local"):
    """Five rounds, of which the first compiles, or none."""
    loaded = {SAVED_PROGRAM: {"metrics": {"compile_time": {"value": compile_ms, "unit": "ms", "better": "lower"}}}}
    made = job_row(values=(10.0, 10.01, 10.02, 10.01, 10.0), release=release, details=loaded)
    first, *later = made.attempts
    if compiles:
        metrics = {**first.verdict.metrics, "compile_time": Metric(compile_ms, "ms", "lower")}
        first = replace(first, verdict=replace(first.verdict, metrics=metrics, details={}))
    return row_of(made.job, [first, *later])


def test_a_run_that_loaded_shows_the_figure_but_adds_no_evidence():
    before, after = run_of(row(900.0, compiles=True)), run_of(row(900.0, compiles=False), night=1)
    assert after.rows[0].metrics["compile_time"].value == 900
    assert [change.metric for change in compare_runs(before, after, {}).changes] == ["latency_p50"]
    in_history = [[key.name for key in unpack_layout(summarize(run).layouts[0]).metrics] for run in (before, after)]
    assert in_history == [["latency_p50", "compile_time"], ["latency_p50"]]


def test_a_release_that_compiles_slower_than_one_that_loaded_stays_open():
    run = run_of(row(900.0, compiles=False, release="a"), row(2700.0, compiles=True, release="b"), rounds=5)
    (comparison,) = compare_releases(run, {})
    (change,) = (change for change in comparison.changes if change.metric == "compile_time")
    assert (change.verdict, change.open, change.launches) == ("inconclusive", "change", (1, 1))
    assert SettlingCommands(run, [comparison]).rerun(comparison, needs_fix=False).endswith("--rounds 5 --recompile")
