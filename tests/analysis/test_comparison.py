import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import regressions
from runner.analysis.changes import Difference
from runner.analysis.comparison import compare_releases, compare_rows, compare_runs, undecided_jobs
from runner.analysis.spreads import spreads_before
from runner.analysis.summaries import summarize
from runner.records import Host
from runner.specs.job import KnownFailure
from runner.specs.script import MetricSpec
from tests.rigs.tracking import MI250, MI300, job_row, model_metrics, noisy, run_of

KNOWN = {"xfail": (KnownFailure("TICKET-1"),)}


@pytest.fixture
def draw():
    return random.Random(1)


def side_by_side(before, after, *, metric="latency_p50", rounds=1, **fields):
    rows = (job_row(release=name, metrics={metric: values}, **fields) for name, values in (("a", before), ("b", after)))
    (comparison,) = compare_releases(run_of(*rows, rounds=rounds), {})
    (change,) = comparison.changes
    return change


def nightly(before, after, history=()):
    """Rows of two runs, after the runs of the rows in `history`."""
    *earlier, baseline, candidate = (run_of(row, night=night) for night, row in enumerate((*history, before, after)))
    return compare_runs(baseline, candidate, spreads_before(candidate.plan, map(summarize, (*earlier, baseline))))


def verdicts(comparison):
    return {change.metric: change.verdict for change in comparison.changes}


def regressed(comparison):
    return {(change.model, change.metric) for change in comparison.changes if change.verdict == "regressed"}


@pytest.mark.parametrize(
    ("metric", "factor", "verdict"),
    [
        ("latency_p50", 1.2, "regressed"),
        ("latency_p50", 0.8, "improved"),
        ("throughput", 1.2, "improved"),
        ("throughput", 0.8, "regressed"),
        ("compile_time", 1.2, "regressed"),
        ("peak_memory", 1.2, "regressed"),
        ("latency_p50", 1.0, "unchanged"),
    ],
)
def test_each_metric_is_judged_in_its_own_direction(draw, metric, factor, verdict):
    change = side_by_side(noisy(draw, 100, 10, 0.01), noisy(draw, 100 * factor, 10, 0.01), metric=metric)
    assert change.verdict == verdict
    assert change.interval[0] <= change.ratio <= change.interval[1]
    assert change.ratio == pytest.approx(factor, rel=0.02)


def test_a_sure_change_that_is_too_small_is_no_regression(draw):
    change = side_by_side(noisy(draw, 10, 20, 0.001), noisy(draw, 10.1, 20, 0.001))
    assert (change.verdict, change.interval[0] > 1) == ("unchanged", True)


def test_pairs_cancel_what_a_round_shares(draw):
    load = noisy(draw, 10, 8, 0.5)
    slower = [value * draw.gauss(1.1, 0.005) for value in load]
    assert side_by_side(load, slower).verdict == "regressed"
    assert verdicts(nightly(job_row(values=load), job_row(values=slower))) == {"latency_p50": "inconclusive"}


def test_the_rounds_that_are_said_to_settle_a_timing_mostly_do(draw):
    settled = []
    for _ in range(40):
        change = side_by_side(noisy(draw, 10, 10, 0.05), noisy(draw, 10, 10, 0.05))
        if rounds := change.rounds_needed:
            assert f"about {rounds} rounds" in change.reason
            again = side_by_side(noisy(draw, 10, rounds, 0.05), noisy(draw, 10, rounds, 0.05))
            settled.append(again.verdict == "unchanged")
    assert len(settled) > 30
    assert sum(settled) > 0.6 * len(settled)


@pytest.mark.parametrize("after", [[10.0], [30.0], [10.0, 10.0]])
def test_too_few_launches_are_inconclusive_even_when_equal(after):
    change = side_by_side([10.0] * len(after), after)
    assert (change.verdict, change.interval, change.ratio) == ("inconclusive", None, pytest.approx(after[0] / 10))
    assert "--rounds" in change.reason


@pytest.mark.parametrize("rounds", [3, 5, 6, 10])
def test_a_plain_slowdown_is_found_in_a_large_report(draw, rounds):
    def row(model, release):
        latencies = noisy(draw, 15 if (model, release) == (7, "b") else 10, rounds)
        return job_row(f"m{model}", release=release, metrics=model_metrics(draw, latencies))

    (comparison,) = compare_releases(run_of(*(row(model, name) for model in range(100) for name in "ab")), {})
    assert {model for model, _ in regressed(comparison)} == {"m7"}
    assert {("m7", "latency_p50"), ("m7", "throughput")} <= regressed(comparison)


def test_one_wild_launch_does_not_hide_a_slowdown(draw):
    rows = [job_row(f"m{n}", noisy(draw, 10, 10), release=name) for n in range(99) for name in "ab"]
    rows += [job_row(values=[*noisy(draw, 10, 9), 50], release="a"), job_row(values=noisy(draw, 15, 10), release="b")]
    assert regressed(compare_releases(run_of(*rows), {})[0]) == {("net", "latency_p50")}


def test_evidence_that_convinces_alone_may_be_chance_among_many(draw):
    before, after = [10.0] * 6, [10.2, 11.9, 10.5, 11.4, 10.3, 11.0]
    assert side_by_side(before, after).verdict == "regressed"
    rows = [job_row(f"m{n}", noisy(draw, 10, 6, 0.05), release=name) for n in range(50) for name in "ab"]
    run = run_of(job_row(values=before, release="a"), job_row(values=after, release="b"), *rows)
    (change,) = (change for change in compare_releases(run, {})[0].changes if change.model == "net")
    assert (change.verdict, "may be chance" in change.reason) == ("inconclusive", True)


@pytest.mark.parametrize("rounds", [10, "auto"])
def test_equal_releases_seldom_raise_an_alarm(rounds):
    case = regressions.Case("", regressions.even(0.15), models=2, rounds=rounds)
    assert sum(map(bool, regressions.regressed_models(case, 300))) <= 15


def test_five_percent_is_found_at_two_percent_noise():
    case = regressions.Case(*regressions.QUIET, models=1, slowdown=1.05, all_metrics=True)
    assert sum(map(bool, regressions.regressed_models(case, 300))) >= 285


def test_a_suite_sets_the_change_that_matters(draw):
    before, after = noisy(draw, 10, 10, 0.001), noisy(draw, 10.5, 10, 0.001)
    assert side_by_side(before, after).verdict == "regressed"
    assert side_by_side(before, after, min_change=0.1).verdict == "unchanged"
    own = {"latency_p50": MetricSpec(min_change=0.01)}
    assert side_by_side(before, after, min_change=0.1, specs=own).verdict == "regressed"
    assert side_by_side(before, after, metric="latency_p50@4", min_change=0.1, specs=own).verdict == "regressed"
    assert side_by_side(before, after, metric="load_time").verdict == "unchanged"
    assert side_by_side([10] * 3, [10] * 3, min_change=0).verdict == "unchanged"
    assert side_by_side([10] * 3, [11] * 3, min_change=0.1).verdict == "regressed"


@pytest.mark.parametrize(
    ("after", "verdict"), [(90.0, "regressed"), (91.0, "unchanged"), (90.9, "unchanged"), (93, "improved")]
)
def test_a_score_needs_one_launch_and_ignores_the_timings_min_change(after, verdict):
    assert side_by_side([91.0], [after], metric="accuracy", min_change=0.2).verdict == verdict


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        ("F1_score", "unchanged"),
        ("val-acc", "unchanged"),
        ("time_to_accuracy", "inconclusive"),
        ("access", "inconclusive"),
    ],
)
def test_scores_are_told_by_name(metric, verdict):
    assert side_by_side([1], [1], metric=metric).verdict == verdict


def test_a_score_that_varies_is_judged_like_a_timing(draw):
    assert side_by_side([91, 80, 85], [84, 90, 79], metric="accuracy").verdict == "inconclusive"
    past = [job_row(metrics={"accuracy": [value]}) for value in (91, 85, 88, 84, 90, 86)]
    assert verdicts(nightly(past[-2], past[-1], past[:-2])) == {"accuracy": "inconclusive"}


@pytest.mark.parametrize(
    ("before", "after", "verdict", "ratio"),
    [
        (0, 0, "unchanged", None),
        (0, 4, "regressed", None),
        (4, 0, "improved", 0),
        (-5, -4, "regressed", None),
        (4, -4, "improved", -1),
    ],
)
def test_zero_and_negative_values(before, after, verdict, ratio):
    change = side_by_side([before] * 5, [after] * 5, metric="errors")
    assert (change.verdict, change.ratio) == (verdict, ratio)


VALUES = st.lists(st.floats() | st.floats(9, 11) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=7)


@given(VALUES, VALUES, VALUES, st.sampled_from(["latency_p50", "accuracy"]), st.sampled_from([None, 0, 0.5, 1e-30]))
def test_any_values_give_a_sound_verdict(before, after, past, metric, min_change):
    def row(values):
        return job_row(metrics={metric: values}, specs={metric: MetricSpec(min_change=min_change)})

    history = [row([value]) for value in past]
    for change in (*compare_rows(row(before), row(after)), *nightly(row(before), row(after), history).changes):
        assert change.ratio is None or math.isfinite(change.ratio)
        if change.interval:
            low, high = change.interval
            assert low <= change.ratio <= high
            assert not (change.verdict in ("regressed", "improved") and low < 1 < high)


def test_separate_runs_say_that_they_are_unpaired(draw):
    comparison = nightly(job_row(values=noisy(draw, 10, 5)), job_row(values=noisy(draw, 12, 7)))
    assert (comparison.paired, comparison.fails_gate, comparison.changes[0].launches) == (False, True, (5, 7))
    assert "unpaired" in comparison.notes[0]


@pytest.mark.parametrize(
    ("noise", "after", "verdict"), [(0.01, 12, "regressed"), (0.3, 12, "inconclusive"), (0.002, 10, "unchanged")]
)
def test_one_launch_is_judged_by_the_history(draw, noise, after, verdict):
    history = [job_row(values=[value]) for value in noisy(draw, 10, 12, noise)]
    assert verdicts(nightly(job_row(values=[10]), job_row(values=[after]), history)) == {"latency_p50": verdict}


def test_another_machines_history_does_not_count(draw):
    history = [job_row(values=[value], host=Host("other")) for value in noisy(draw, 10, 12, 0.01)]
    assert verdicts(nightly(job_row(values=[10]), job_row(values=[12]), history)) == {"latency_p50": "inconclusive"}


def test_a_history_of_medians_does_not_flatter_one_launch():
    history = [job_row(values=[7, 10 + night / 100, 14]) for night in range(12)]
    assert verdicts(nightly(job_row(values=[10]), job_row(values=[12]), history)) == {"latency_p50": "inconclusive"}


def test_the_history_widens_the_bound_of_many_rounds(draw):
    before, after = job_row(values=noisy(draw, 10, 10, 0.005)), job_row(values=noisy(draw, 11, 10, 0.005))
    history = [job_row(values=noisy(draw, level, 10, 0.005)) for level in noisy(draw, 10, 12, 0.15)]
    (alone,), (widened,) = nightly(before, after).changes, nightly(before, after, history).changes
    assert (alone.verdict, widened.verdict) == ("regressed", "inconclusive")
    assert widened.interval[0] < alone.interval[0] < alone.interval[1] < widened.interval[1]
    assert "from run to run" in widened.reason


@pytest.mark.parametrize("levels", [(10, 15), (10, 15, 10), (10, 15, 10, 10, 7, 7)])
def test_earlier_experiments_do_not_pass_for_noise(draw, levels):
    *history, before, after = (
        job_row(metrics={"latency_p50": noisy(draw, level, 10, 0.005), "accuracy": [100 - level] * 10})
        for level in (10, *levels, 12)
    )
    expected = "regressed" if levels[-1] < 12 else "improved"
    assert verdicts(nightly(before, after, history)) == {"latency_p50": expected, "accuracy": expected}


def test_one_launch_on_a_busy_gpu_is_no_regression(draw):
    history = [job_row(values=[value]) for value in noisy(draw, 10, 12, 0.01)]
    (change,) = nightly(job_row(), job_row(values=[20], warnings=("the GPU was already busy",)), history).changes
    assert (change.verdict, "busy" in change.reason) == ("inconclusive", True)


def with_status(status):
    if status is None:
        return job_row("other", metrics={})
    if status in ("xfail", "xpass"):
        return job_row(status=status[1:], metrics={}, **KNOWN)
    return job_row(status=status, metrics={})


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        *(("pass", red, "new-failure") for red in ("fail", "crash", "oom", "timeout", "unsupported", "error")),
        *((other, "fail", "new-failure") for other in ("xpass", "xfail", "inconclusive", "skipped", "error", None)),
        *((old, "pass", "fixed") for old in ("fail", "xfail", "error")),
        *(("pass", gone, "missing") for gone in ("skipped", "cancelled", "inconclusive", None)),
        ("xfail", "xpass", "fixed"),
        ("fail", "inconclusive", "missing"),
        ("fail", "crash", "still-failing"),
        ("error", "error", "still-failing"),
        ("pass", "xfail", "still-failing"),
        ("skipped", "pass", "added"),
        (None, "pass", "added"),
        *((same, same, None) for same in ("pass", "skipped", "inconclusive")),
    ],
)
def test_statuses(before, after, verdict):
    comparison = nightly(with_status(before), with_status(after))
    assert [change.verdict for change in comparison.changes if change.model == "net"] == ([verdict] if verdict else [])
    assert comparison.fails_gate == (verdict == "new-failure")


def test_a_new_failing_test_shows_in_a_job_that_already_failed():
    before = {"same": "pass", "old": "fail", "mended": "fail", "broken": "pass", "gone": "pass", "off": "pass"}
    after = {"same": "pass", "old": "fail", "mended": "pass", "broken": "crash", "new": "pass", "off": "skipped"}
    comparison = nightly(job_row(status="fail", tests=before), job_row(status="fail", tests=after))
    assert [(change.metric, change.verdict) for change in comparison.changes] == [
        ("broken", "new-failure"),
        ("mended", "fixed"),
        ("gone", "missing"),
        ("off", "missing"),
        ("new", "added"),
        ("status", "still-failing"),
        ("old", "still-failing"),
    ]


def test_failed_and_profiled_jobs_keep_their_scores_and_lose_their_timings():
    good = job_row(metrics={"latency_p50": [10] * 5, "accuracy": [90] * 5})
    worse = {"latency_p50": [30] * 5, "accuracy": [50] * 5}
    assert verdicts(nightly(good, job_row(metrics=worse, status="fail"))) == {
        "status": "new-failure",
        "accuracy": "regressed",
    }
    profiled = nightly(good, job_row(metrics=worse, wrapper=("rocprofv3",)))
    assert verdicts(profiled) == {"accuracy": "regressed"}
    assert "wrapper" in profiled.notes[-1]


def test_a_metric_that_vanished_is_said_to_have():
    (change,) = nightly(job_row(), job_row(metrics={"other": [1]})).changes
    assert (change.metric, change.verdict, change.candidate) == ("latency_p50", "inconclusive", None)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({"gpus": (MI250,)}, {"gpus": (MI300,)}, "another GPU (MI250 gfx90a, then MI300X gfx942)"),
        ({"gpus": (MI250,)}, {"gpus": (MI250, MI250)}, "2 x MI250"),
        ({"gpus": (MI250,)}, {}, "then none"),
        ({}, {"host": Host("lab1", cpu="Other CPU")}, "another CPU"),
        ({"workload": {"model_sha256": "a" * 64}}, {"workload": {"model_sha256": "b" * 64}}, "another model file"),
        ({"workload": {"shapes": "x=1x3"}}, {"workload": {"shapes": "x=4x3"}}, "another shape (x=1x3, then x=4x3)"),
        ({"unit": "s"}, {}, "another unit"),
    ],
)
def test_other_work_or_hardware_is_not_comparable(before, after, words):
    comparison = nightly(job_row(values=[10] * 5, **before), job_row(values=[20] * 5, **after))
    (change,) = comparison.changes
    assert (change.verdict, change.comparable, change.ratio) == ("inconclusive", False, None)
    assert words in change.reason
    assert "Not comparable" in comparison.notes[-1]


def test_other_task_data_sets_only_the_scores_apart():
    rows = (
        job_row(metrics={"latency_p50": [value] * 5, "f1": [90 - value] * 5}, workload={"task_data": str(value)})
        for value in (10, 20)
    )
    assert verdicts(nightly(*rows)) == {"latency_p50": "regressed", "f1": "inconclusive"}


def test_an_edited_script_is_still_compared():
    rows = (job_row(values=[value] * 5, workload={"script_sha256": str(value)}) for value in (10, 20))
    comparison = nightly(*rows)
    assert comparison.fails_gate
    assert comparison.differences == (Difference("workload script_sha256", "10", "20"),)


def test_differences_are_listed_once_with_the_models_that_they_hold_for():
    def run(version, driver, env, **crashed):
        shared = {"packages": {"numpy": version, "six": "1"}, "host": Host("lab1", driver=driver), "image": version}
        return run_of(
            job_row("a", software={"ort": version}, env=env, **shared),
            job_row("b", **{"software": {"ort": version}, **crashed}, **shared),
        )

    found = compare_runs(run("1", "6.2", {}), run("2", "6.3", {"X": "1"}, status="crash", software={}), {}).differences
    assert found == (
        Difference("image", "1", "2"),
        Difference("driver", "6.2", "6.3"),
        Difference("software ort", "1", "2", ("a",)),
        Difference("env X", "", "1", ("a",)),
        Difference("package numpy", "1", "2"),
    )


def test_runs_of_different_releases_match_by_model_and_variant():
    old = run_of(*(job_row(release="5.7", metrics={}, variant={"batch": n, "fast_math": False}) for n in (1, 4)))
    new = run_of(
        job_row(release="6.0", metrics={}, variant={"fast_math": False, "batch": 4}, status="fail"),
        job_row(release="6.0", metrics={}, variant={"fast_math": False, "batch": 1}),
    )
    (change,) = compare_runs(old, new, {}).changes
    assert (change.verdict, change.variant["batch"], change.baseline_status) == ("new-failure", 4, "pass")


def test_runs_with_several_releases_match_by_release():
    def run(**statuses):
        return run_of(*(job_row(release=name, status=status, metrics={}) for name, status in statuses.items()))

    changes = compare_runs(run(a="pass", b="fail", c="pass"), run(b="fail", a="pass", d="pass"), {}).changes
    assert {change.release: change.verdict for change in changes} == {
        "b": "still-failing",
        "c": "missing",
        "d": "added",
    }
    assert "no job in common" in compare_runs(run(a="pass", b="pass"), run(c="pass"), {}).notes[-1]


def test_each_release_meets_the_first():
    run = run_of(*(job_row(release=name, values=[value] * 5) for name, value in zip("cab", (10, 10, 20), strict=True)))
    found = [(one.baseline.name, one.candidate.name, one.paired, one.fails_gate) for one in compare_releases(run, {})]
    assert found == [("c", "a", True, False), ("c", "b", True, True)]


def test_auto_adds_rounds_for_the_undecided_only_and_ends(draw):
    values = {
        "quiet": (noisy(draw, 10, 40, 0.001), noisy(draw, 10, 40, 0.001)),
        "slower": (noisy(draw, 10, 40, 0.001), noisy(draw, 15, 40, 0.001)),
        "middling": (noisy(draw, 10, 40, 0.02), noisy(draw, 10.6, 40, 0.02)),
        "wild": (noisy(draw, 10, 40, 0.5), noisy(draw, 10, 40, 0.5)),
    }
    rounds = dict.fromkeys((*values, "alone", "broken"), 1)

    def run():
        rows = [
            job_row(model, side[: rounds[model]], release=name)
            for model, sides in values.items()
            for name, side in zip("ab", sides, strict=True)
        ]
        rows += [job_row("alone", [1] * rounds["alone"], release="a"), job_row("broken", status="fail", release="a")]
        return run_of(*rows, rounds="auto")

    while undecided := undecided_jobs(so_far := run()):
        for model in {row.job.model for row in so_far.rows if row.job.id in undecided}:
            assert {row.job.id for row in so_far.rows if row.job.model == model} <= undecided
            rounds[model] += 1
    assert rounds == {"quiet": 5, "slower": 5, "middling": 10, "wild": 40, "alone": 5, "broken": 1}
    timings = {change.model: change.verdict for change in compare_releases(run(), {})[0].changes if change.ratio}
    assert timings == {"quiet": "unchanged", "slower": "regressed", "middling": "regressed", "wild": "inconclusive"}


def test_the_report_of_an_auto_run_pays_for_its_looks():
    before, after = [10.0] * 5, [10.2, 11.9, 10.5, 11.4, 11.0]
    assert side_by_side(before, after).verdict == "regressed"
    assert side_by_side(before, after, rounds="auto").verdict == "inconclusive"
