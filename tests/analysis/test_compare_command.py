import shutil
import subprocess
import sys

import pytest

from tests.rigs.tracking import job_row, run_of, store

SUITE = """
    releases:
      old: {python: %(python)s}
      same: {python: %(python)s}
      slow: {python: %(python)s, env: {LATENCY: 20}}
    models:
      - {name: net, script: net.sh}
"""


@pytest.fixture
def results(tmp_path):
    return tmp_path / "dlm-results"


@pytest.fixture
def suite(dlm):
    dlm.write("net.sh", 'echo "performance: ${LATENCY:-10}.0$((RANDOM % 10)) latency_ms"\nexit ${STATUS:-0}\n')
    dlm.write("models.yaml", SUITE % {"python": sys.executable})


def found(result):
    return [(change["model"], change["metric"], change["verdict"]) for change in result.json["changes"]]


def test_two_runs_by_id_folder_or_latest(dlm, results, tmp_path):
    old = store(
        tmp_path / "elsewhere", run_of(job_row("a", [10] * 5), job_row("b", metrics={}), job_row("c", metrics={}))
    )
    new = store(results, run_of(job_row("a", [15] * 5), job_row("b", metrics={}, status="crash"), night=1))
    result = dlm("compare", old, "latest", "--format", "json")
    assert result.status == 1
    assert found(result) == [
        ("b", "status", "new-failure"),
        ("a", "latency_p50", "regressed"),
        ("c", "status", "missing"),
    ]
    slower = result.json["changes"][1]
    assert (slower["variant"], slower["ratio"], slower["interval"]) == (
        {},
        pytest.approx(1.5),
        pytest.approx([1.5, 1.5]),
    )
    backwards = dlm("compare", new.name, old)
    assert (backwards.status, "unpaired" in backwards.stdout) == (0, True)


def test_one_launch_fails_the_gate_only_with_a_history(dlm, results):
    before, after = (
        store(results, run_of(job_row(values=[value]), night=night)) for night, value in ((10, 10), (11, 13))
    )
    alone = dlm("compare", before, after, "--format", "json")
    assert (alone.status, found(alone)) == (0, [("net", "latency_p50", "inconclusive")])
    for night in range(10):
        store(results, run_of(job_row(values=[10 + night % 3 / 10]), night=night))
    for night in range(12, 22):
        store(results, run_of(job_row(values=[10 + night % 3 * 10]), night=night))
    assert dlm("compare", before, after).status == 1


def test_runs_with_no_job_in_common_do_not_pass(dlm, results):
    runs = (store(results, run_of(job_row(model), night=night)) for night, model in enumerate("ab"))
    result = dlm("compare", *runs)
    assert (result.status, "no job in common" in result.stdout) == (4, True)


def test_releases_of_one_run(dlm, results):
    values = {"rocm-5.7": 10, "rocm-6.0": 20, "rocm-6.1": 10}
    store(results, run_of(*(job_row(release=name, values=[value] * 5) for name, value in values.items()), rounds=5))
    every = dlm("compare", "--run", "latest", "--format", "json")
    assert (every.status, [verdict for *_, verdict in found(every)]) == (1, ["regressed", "unchanged", "improved"])
    chosen = dlm("compare", "--run", "latest", "6.0", "rocm-6.1", "--format", "json")
    assert (chosen.status, found(chosen)) == (0, [("net", "latency_p50", "improved")])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "Give two runs"),
        (("latest",), "Give two runs"),
        (("latest", "nope"), "no run 'nope'"),
        (("--run", "latest"), "no job on two releases"),
        (("--run", "latest", "local", "locl"), "Did you mean 'local'"),
        (("--run", "latest", "local", "local"), "both sides"),
    ],
)
def test_bad_usage(dlm, results, arguments, words):
    store(results, run_of(job_row()))
    result = dlm("compare", *arguments)
    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_report_follows_a_moved_baseline_and_does_not_pass_without_one(dlm, results, tmp_path):
    baseline = store(results, run_of(job_row(values=[10] * 5)))
    store(results, run_of(job_row(values=[5] * 5), night=1, baseline=str(baseline)))
    moved = results.rename(tmp_path / "moved")
    followed = dlm("report", "--results", moved, "--format", "json")
    assert (followed.status, found(followed)) == (0, [("net", "latency_p50", "improved")])
    shutil.rmtree(moved / baseline.name)
    lost = dlm("report", "--results", moved)
    assert (lost.status, "Nothing was compared" in lost.stdout) == (1, True)


@pytest.mark.usefixtures("suite")
def test_real_rounds_until_decided(dlm):
    result = dlm(
        "run", "--release", "old", "--release", "same", "--release", "slow", "--rounds", "auto", "--format", "json"
    )
    assert (result.status, [verdict for *_, verdict in found(result)]) == (1, ["unchanged", "regressed", "regressed"])
    assert [len(job["rounds"]) for job in result.jobs] == [5, 5, 5]
    assert {"name": "env LATENCY", "before": "", "after": "20", "models": []} in result.json["comparisons"][1][
        "differences"
    ]


@pytest.mark.usefixtures("suite")
def test_real_runs_against_a_baseline(dlm):
    first = dlm("run", "--release", "old", "--rounds", "5", "--format", "json").json["run"]
    assert dlm("run", "--release", "slow", "--baseline", first).status == 0
    assert dlm("run", "--release", "slow", "--rounds", "5", "--baseline", first).status == 1
    assert dlm("run", "--release", "same", "--rounds", "5", "--baseline", first).status == 0


def test_a_baseline_with_no_job_in_common_does_not_pass(dlm):
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("models.yaml", "models: [{name: a, script: s.sh}, {name: b, script: s.sh}]")
    assert dlm("run", "--tags", "a").status == 0
    assert (dlm("run", "--tags", "b", "--baseline", "latest").status, dlm("report").status) == (4, 4)


def test_comparing_needs_no_numpy():
    code = "import sys, runner.cli.compare, runner.analysis.comparison; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
