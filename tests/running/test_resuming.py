"""`--resume` completes a run, and changes nothing that had finished."""

import csv
import shutil
from pathlib import Path

import pytest

import dlm as api
from runner.records import Attempt, Schedule, Status, Verdict
from runner.results import rounds
from runner.results.rows import next_round
from tests.rigs.models import save_model, weights
from tests.rigs.tracking import job_row


@pytest.fixture(autouse=True)
def _in_its_folder(dlm, monkeypatch):
    monkeypatch.chdir(dlm.folder)


def cut_off(run, pattern):
    """Make the run one that died before these attempts."""
    folder = Path(run.folder)
    (folder / "ended.json").unlink()
    for attempt in list(folder.glob(f"jobs/{pattern}")):
        shutil.rmtree(attempt)


def test_more_retries_apply_only_to_what_had_no_result(dlm):
    dlm.write("s.sh", "exit 1")
    dlm.write("models.yaml", "models: [{name: done, script: s.sh}, {name: half, script: s.sh}]")
    cut_off(api.run(rounds=2), "half*/2-1")

    done, half = api.run(resume="latest", retries=1).jobs

    assert [(one.round, one.number) for one in done.attempts] == [(1, 1), (2, 1)]
    assert [(one.round, one.number) for one in half.attempts] == [(1, 1), (2, 1), (2, 2)]


@pytest.mark.parametrize(("edited", "named"), [("s.sh", "script"), ("data", "file DATA"), ("m.onnx", "model")])
def test_rounds_of_two_versions_are_no_pass(dlm, edited, named):
    graph = "(float[2,4] x) => (float[2,4] y) { y = MatMul(x, w) }"
    save_model(dlm.folder / "m.onnx", graph, w=weights(4, 4))
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("data", "")
    entry = "onnx: m.onnx, iterations: 1" if named == "model" else "script: s.sh, files: {DATA: data}"
    dlm.write("models.yaml", f"models: [{{name: m, {entry}}}]")
    first = api.run(rounds=2)
    cut_off(first, "*/2-1")

    if named == "model":
        save_model(dlm.folder / "m.onnx", graph, w=weights(4, 4, seed=1))
    else:
        dlm.write(edited, "echo 'performance: 2 fps'")
    (job,) = api.run(resume="latest").jobs

    assert (first.jobs[0].status, job.status) == ("pass", "inconclusive")
    assert f"the {named} changed before round 2" in job.reason


def test_perf_csv_gets_each_run_s_lines_once_though_they_equal_another_s(dlm):
    def models():
        return [line["model"] for line in csv.DictReader((dlm.folder / "perf.csv").read_text().splitlines())]

    dlm.write("models.yaml", "models: [{name: a, script: absent.sh}, {name: b, script: absent.sh}]")
    dlm("run", "-o", "perf.csv")
    cut_off(api.run(), "b*")
    dlm("report", "-o", "perf.csv")
    assert models() == ["a", "b", "a"]

    dlm("run", "--resume", "latest", "-o", "perf.csv")
    dlm("report", "-o", "perf.csv")
    assert models() == ["a", "b", "a", "b"]

    (dlm.folder / "perf.csv").unlink()
    dlm("report", "-o", "perf.csv")
    assert models() == ["a", "b"]


def test_each_round_is_looked_at_a_fixed_number_of_times(monkeypatch):
    job, asked = job_row().job, []
    needs_launch = rounds.Rounds.needs_launch
    monkeypatch.setattr(rounds.Rounds, "needs_launch", lambda *args: asked.append(args) or needs_launch(*args))
    attempts = [Attempt(job.id, Verdict(Status.PASS), round=number) for number in range(1, 1001)]

    so_far = rounds.Rounds(job, [], retries=0)
    for attempt in attempts:
        assert so_far.next_round(1000) == attempt.round
        so_far.add(attempt)

    assert len(asked) <= 2 * len(attempts)
    assert (so_far.next_round(1000), next_round(job, attempts[:-1], Schedule(rounds=1000))) == (None, 1000)


def test_a_run_of_an_earlier_dlm_doubles_no_line_either(dlm):
    dlm.write("models.yaml", "models: [{name: a, script: absent.sh}]")
    dlm("run", "-o", "perf.csv")
    (plan,) = dlm.folder.glob("dlm-results/*/plan.json")
    plan.write_text(plan.read_text().replace(',"notes_exports":true', ""))
    shutil.rmtree(plan.with_name("exported"))

    dlm("run", "--resume", "latest", "-o", "perf.csv")

    assert len((dlm.folder / "perf.csv").read_text().splitlines()) == 2
