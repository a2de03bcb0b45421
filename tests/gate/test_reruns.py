import shutil
from pathlib import Path

import pytest

import dlm as api
from tests.rigs.lab import accuracy, found, latency


@pytest.fixture
def parent(lab):
    """Its first job fails on the second release, and its second job on the first."""
    for model in ("a", "b", "c"):
        lab.set(model, latency(10))
    lab.set("a", "exit 1", on="new")
    lab.set("b", "exit 1", on="old")
    run = lab.run(releases=["old", "new"], rounds=3, labels={"build": 7, "kind": "rc"})
    lab.set("a", latency(10), on="new")
    return run


def test_a_rerun_keeps_its_parent_s_rounds_labels_and_order(lab, parent):
    rerun = lab.run(rerun_failed="latest", labels={"kind": "again"})
    assert (rerun.parent, rerun.labels) == (parent.run, {"build": "7", "kind": "again"})
    assert [len(job.rounds) for job in rerun.jobs] == [3, 3]
    heading = next(line for line in lab.command("report").stdout.splitlines() if line.startswith("model"))
    assert heading.split()[1:5] == ["old", "(baseline,", "CPU)", "new"]
    assert len(lab.run(rerun_failed="latest", rounds=1).jobs[0].rounds) == 1


def test_a_rerun_calls_no_other_release_the_baseline_and_misses_nothing(lab):
    lab.set("a", "exit 1")
    lab.set("b", "exit 1")
    lab.set("a", accuracy(1), on="old")
    lab.set("b", accuracy(1), on="old")
    lab.set("b", accuracy(1), on="new")
    lab.run(releases=["old", "mid", "new"])
    lab.set("a", accuracy(1))
    lab.set("b", accuracy(1))
    assert lab.run(rerun_failed="latest").verdict == "clear"
    for name in ("table", "html"):
        text = lab.command("report", "--format", name).stdout
        assert ("(baseline" in text, ">baseline<" in text) == (False, False)


def test_the_merged_report_has_each_job_s_last_result_and_marks_it(lab, parent):
    first = lab.run(rerun_failed="latest")
    lab.set("b", latency(10), on="old")
    second = lab.run(rerun_failed="latest")
    killed = lab.killed_run(rerun_failed=parent)

    merged = api.read_run(second, merged=True, strict=True)

    assert (merged.run, merged.reruns) == (parent.run, (first.run, second.run, killed.name))
    assert (merged.counts, merged.verdict, merged.exit_status) == ({"pass": 6}, "clear", 0)
    marks = {job.model: (job.rerun.run, job.rerun.earlier_status) for job in merged.jobs if job.rerun}
    assert marks == {"a": (first.run, "fail"), "b": (second.run, "fail")}
    assert all(Path(attempt.log).is_file() for job in merged.jobs for attempt in job.attempts)
    assert "Unpaired: the launches of 2 jobs" in merged.comparisons[0].notes[0]
    assert api.read_run(parent).exit_status == 1
    for name in ("table", "markdown", "html", "csv", "junit"):
        assert f"result of run {first.run}" in lab.command("report", "--merged", "--format", name).stdout

    api.accept(merged=True)
    assert lab.run(releases=["old", "new"], rounds=3, baseline="accepted").verdict == "clear"


def test_a_job_that_passes_its_rerun_slowly_is_a_regression_of_the_merged_report(lab, parent):
    lab.set("a", latency(20), on="new")
    lab.set("b", latency(10), on="old")
    assert lab.run(rerun_failed=parent).exit_status == 0
    assert found(api.read_run(merged=True)) == {("a", "latency"): "regressed"}


def test_a_rerun_without_its_parent_cannot_be_merged(lab, parent):
    lab.run(rerun_failed=parent)
    shutil.rmtree(parent.folder)
    with pytest.raises(api.UsageError, match="which is gone"):
        api.read_run(merged=True)


def test_a_rerun_of_auto_rounds_on_one_release_gets_the_first_five(lab):
    lab.set("a", latency(10))
    lab.set("a", "exit 1", on="new")
    progress = lab.command("run", "--release", "old,new", "--rounds", "auto", "--rounds-budget", "10m").stderr
    assert "round 5 of at most 40, for 1 job, 9m" in progress
    assert "running a on old, round 5, 9m" in progress
    lab.set("a", latency(10), on="new")
    assert len(lab.run(rerun_failed="latest").jobs[0].rounds) == 5


def test_a_skip_replaces_no_failure(lab):
    lab.set("a", "exit 1")
    lab.run()
    lab.set("a", "exit 1", requires=["legacy"])
    lab.run(rerun_failed="latest")
    assert api.read_run(merged=True).verdict == "not-clear"


def test_a_regression_is_not_rerun_for_what_else_is_open(lab):
    lab.set("a", f"{accuracy(90)}; echo 'performance: 1 f1'")
    lab.run()
    lab.set("a", accuracy(10))
    assert [item.command for item in lab.run(baseline="latest").open] == [""]
    lab.set("a", f"{accuracy(90)}; echo 'performance: 1 f1'")
    lab.run(rerun_undecided="latest")
    assert api.read_run(merged=True).verdict == "not-clear"


def test_a_rerun_s_baseline_holds_for_the_whole_merged_run_also_in_a_copy(lab):
    lab.set("a", accuracy(90))
    lab.set("b", accuracy(90))
    api.accept(lab.run())
    lab.set("a", "exit 1")
    lab.set("b", accuracy(50))
    lab.run()
    lab.set("a", accuracy(90))
    assert lab.run(rerun_failed="latest", baseline="accepted").verdict == "clear"
    shutil.copytree(lab.results, "copy")
    assert found(api.read_run(merged=True, results="copy")) == {("b", "accuracy"): "regressed"}
    assert len(api.accept(merged=True, results="copy").accepted) == 2


def test_an_inconclusive_job_that_has_regressed_is_not_rerun(lab):
    limits = {"f1": {"min": 0.5}}
    lab.set("a", f"{accuracy(90)}; echo 'performance: 1 f1'", limits=limits)
    lab.run()
    lab.set("a", accuracy(10))
    night = lab.run(baseline="latest")
    assert (night.jobs[0].status, night.verdict) == ("inconclusive", "not-clear")
    lab.set("a", f"{accuracy(90)}; echo 'performance: 1 f1'")
    lab.run(rerun_undecided="latest")
    assert api.read_run(merged=True).verdict == "not-clear"
