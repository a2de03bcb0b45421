import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import change_points
from runner.analysis.change_points import find_steps
from runner.analysis.changes import Difference
from runner.analysis.metrics import compared_readings
from runner.analysis.summaries import in_order, summarize
from runner.analysis.trends import trends
from runner.kinds.script.evidence.metric_names import unit_of
from runner.records import Host
from tests.rigs.tracking import MI250, MI300, job_row, noisy, run_of


def steps_in(*stretches, noise=0.01, min_change=0.03):
    draw = random.Random(0)
    values = [value for level, count in stretches for value in noisy(draw, level, count, noise)]
    return find_steps(np.array(values), min_change)


def history(*runs):
    return trends(in_order(map(summarize, runs)), lambda _job, _metric: True)


@pytest.mark.parametrize(
    ("stretches", "steps"),
    [
        ([(10, 200)], []),
        ([(10, 4), (20, 4)], [4]),
        ([(10, 100), (12, 3)], [100]),
        ([(10, 100), (12, 2)], []),
        ([(10, 50), (30, 1), (10, 50)], []),
        ([(10, 50), (30, 3), (10, 50)], []),
        ([(10, 40), (30, 4), (10, 40), (10.6, 40)], [84]),
        ([(10, 200), (10.2, 200)], []),
        ([(10, 150), (10.6, 10), (10, 150)], [150, 160]),
        ([(10, 20), (12, 20), (9, 30), (15, 8)], [20, 40, 70]),
        ([(10, 8), (12, 8), (14, 8), (16, 8)], [8, 16, 24]),
        ([(-5, 20), (-4, 20)], [20]),
        ([(0, 20), (3, 20)], [20]),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_lasting_steps_are_found_where_they_are(stretches, steps, noise):
    assert steps_in(*stretches, noise=noise) == steps


def test_a_coarse_timer_makes_no_steps():
    draw = np.random.default_rng(0)
    shares = (0.02, 0.1, 0.3, 0.5) * 25
    assert sum(bool(find_steps(10.0 + (draw.random(200) < share), 0.03)) for share in shares) <= 1


def test_false_alarms_and_hits():
    false_alarms, hits = change_points.measure(change_points.CASES[0], 600)
    assert false_alarms <= 0.01
    assert hits >= 0.95


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False) | st.floats(1, 2), st.integers(1, 9)), max_size=9
    )
)
def test_any_series_gives_steps_in_order(stretches):
    values = np.array([level for level, count in stretches for _ in range(count)])
    steps = find_steps(values, 0.03)
    assert all(np.diff([0, *steps, len(values)]) >= 3) or not steps


def test_a_change_point_has_its_size_first_run_and_cause():
    draw = random.Random(0)

    def night(number):
        level, version = (12, "2") if number >= 12 else (10, "1")
        metrics = {"latency_p50": noisy(draw, level, 3), "throughput": noisy(draw, level, 3)}
        row = job_row(metrics=metrics, release="nightly", image_digest=f"sha256:{number}", packages={"miopen": version})
        return run_of(row, night=number)

    runs = [night(number) for number in range(20)]
    latency, throughput = history(*reversed(runs))
    (point,) = latency.changes
    assert [run.run for run in latency.runs] == [run.plan.run for run in runs]
    assert (point.run, point.position, point.ratio) == (runs[12].plan.run, 12, pytest.approx(1.2, rel=0.03))
    assert point.differences == (
        Difference("image digest", "sha256:11", "sha256:12"),
        Difference("package miopen", "1", "2"),
    )
    assert (point.regressed, throughput.changes[0].regressed) == (True, False)


@pytest.mark.parametrize(
    "other", [{"host": Host("lab2")}, {"gpus": (MI300,)}, {"variant": {"batch": 4}}, {"release": "b"}, {"unit": "s"}]
)
def test_series_stay_apart(other):
    rows = [job_row(values=[10], gpus=(MI250,))] * 8 + [job_row(values=[20], **{"gpus": (MI250,), **other})] * 8
    found = history(*(run_of(row, night=night) for night, row in enumerate(rows)))
    assert [(series.values, series.changes) for series in found] == [([10] * 8, ()), ([20] * 8, ())]


def test_equal_gpus_and_hosts_under_one_machine_label_share_a_series():
    second = type(MI250)(1, "amd", pci="0000:83:00.0", arch=MI250.arch, name=MI250.name)
    rows = job_row(gpus=(MI250,), host=Host("ci-8f3")), job_row(gpus=(second,), host=Host("ci-11a"))
    (series,) = history(*(run_of(row, night=night, labels={"machine": "ci"}) for night, row in enumerate(rows)))
    assert (series.machine, series.gpu, len(series.values)) == ("ci", "MI250 gfx90a", 2)


def test_failed_and_profiled_nights_leave_gaps():
    rows = (
        job_row(values=[1]),
        job_row(values=[2], status="fail"),
        job_row(values=[3], wrapper=("x",)),
        job_row(values=[4]),
    )
    (series,) = history(*(run_of(row, night=night) for night, row in enumerate(rows)))
    assert series.values == [1, 4]


def test_the_suites_min_change_holds_in_the_history():
    runs = (run_of(job_row(values=[11 if night > 9 else 10], min_change=0.2), night=night) for night in range(20))
    assert history(*runs)[0].changes == ()


@pytest.mark.parametrize("recovered", range(3, 40, 2))
def test_the_steps_of_a_short_exact_series_are_not_its_noise(recovered):
    assert steps_in((90, 8), (85, 6), (90, recovered), noise=0) == [8, 14]


@pytest.mark.parametrize("unit", ["tokens/J", "mJ/token", "tokens/kW", "images/GB"])
def test_a_unit_keeps_its_case_and_joins_the_runs_that_stored_it_in_lower_case(unit):
    assert unit_of(unit) == unit
    old, new = (job_row(unit=spelling) for spelling in (unit.lower(), unit))
    (series,) = history(run_of(old), run_of(new, night=1))
    assert (series.unit, len(series.values)) == (unit, 2)
    assert compared_readings(old) == compared_readings(new)
