"""`--baseline latest` and `--baseline KEY=VALUE`."""

import shutil

import pytest

import dlm as api
from tests.rigs.lab import accuracy, found, latency


def test_a_rerun_hides_no_job_from_the_next_night(lab):
    lab.set("slow", latency(100))
    lab.set("flaky", "exit 1")
    first = lab.run(rounds=3)
    lab.set("flaky", latency(5))
    rerun = lab.run(rerun_failed="latest")
    lab.set("slow", latency(200))

    night = lab.run(rounds=3, baseline="latest")

    assert (night.exit_status, found(night)) == (1, {("slow", "latency"): "regressed"})
    assert {change.model: change.baseline_run for change in night.changes} == {"slow": first.run, "flaky": rerun.run}
    for name in ("table", "markdown", "html"):
        text = " ".join(lab.command("report", "--format", name).stdout.split())
        assert f"1 result from run {first.run} ({first.started[:10]}), of slow" in text


def test_a_killed_night_hides_no_job_from_the_next(lab):
    lab.set("net", accuracy(90))
    lab.run()
    lab.killed_run()
    lab.set("net", accuracy(10))
    assert found(lab.run(baseline="latest")) == {("net", "accuracy"): "regressed"}


@pytest.mark.parametrize("between", [{"script": "exit 1"}, {"requires": ["legacy"]}, {"wrap": "env"}])
def test_a_night_with_no_timing_hides_no_slowdown(lab, between):
    lab.set("net", latency(100))
    entry = dict(lab.entries["net"])
    lab.run(rounds=3)
    lab.set("net", between.pop("script", latency(100)), **between)
    lab.run()
    lab.entries["net"] = entry
    lab.set("net", latency(200))
    assert found(lab.run(rounds=3, baseline="latest"))["net", "latency"] == "regressed"


def test_a_crash_in_between_hides_no_missing_test(lab):
    def report(*names):
        tests = ", ".join(f'{{"name": "{name}", "status": "pass"}}' for name in names)
        return f"""echo '{{"tests": [{tests}]}}' > "$DLM_OUT/result.json" """

    for script in (report("a", "b"), "kill -SEGV $$", report("a")):
        lab.set("suite", script)
        night = lab.run(baseline="latest")
    assert (found(night)["suite", "b"], night.verdict) == ("missing", "undecided")


@pytest.mark.parametrize("choice", ["latest", "accepted", "build=1"])
def test_an_empty_folder_still_runs_and_says_that_nothing_was_compared(lab, choice):
    lab.set("net", accuracy(90))
    result = lab.command("run", "--baseline", choice)
    assert (result.status, "1 job: 1 pass" in result.stdout, "Nothing was compared" in result.stdout) == (4, True, True)


def test_a_job_that_left_the_suite_is_missing_once_and_one_that_was_not_selected_never(lab):
    for model in ("a", "b", "c"):
        lab.set(model, accuracy(90), tags=["nightly"] if model != "c" else [])
    lab.run()
    assert found(lab.run(tags="nightly", baseline="latest")) == {}
    lab.set("b", accuracy(90), tags=[])
    lab.killed_run(tags="nightly")
    assert found(lab.run(tags="nightly", baseline="latest")) == {("b", "status"): "missing"}
    assert lab.run(tags="nightly", baseline="latest").verdict == "clear"


def test_another_suite_s_jobs_and_an_experiment_s_variants_are_not_missing(lab):
    lab.set("net", accuracy(90))
    lab.run()
    lab.run(settings={"fast_math": "on"})
    lab.command.write("other.yaml", "models: [{name: other, script: job.sh, args: [net]}]")
    lab.run(models="other.yaml")
    assert lab.run(baseline="latest").verdict == "clear"


def test_a_job_meets_its_own_release_and_else_the_newest(lab):
    lab.set("net", accuracy(90))
    lab.set("net", accuracy(50), on="mid")
    old, mid = lab.run(releases="old"), lab.run(releases="mid")
    assert [change.baseline_run for change in lab.run(releases="new", baseline="latest").changes] == [mid.run]
    assert [change.baseline_run for change in lab.run(releases="old", baseline="latest").changes] == [old.run]


def test_another_machine_s_results_are_left_out(lab):
    lab.set("net", accuracy(90))
    own = lab.run(labels={"machine": "a"})
    lab.run(labels={"machine": "b"})
    assert lab.run(labels={"machine": "a"}, baseline="latest").changes[0].baseline_run == own.run


def test_a_label_picks_its_newest_run_with_that_run_s_reruns(lab):
    lab.set("net", accuracy(90))
    lab.set("flaky", "exit 1")
    labelled = lab.run(labels={"branch": "main"})
    lab.set("flaky", accuracy(90))
    lab.run(rerun_failed="latest")
    lab.set("net", accuracy(50))
    lab.run(labels={"branch": "other"})

    expected = {("net", "accuracy"): "regressed"}
    assert found(lab.run(baseline="branch=main")) == found(api.compare("branch=main", "latest")) == expected
    assert api.read_run("branch=main").run == labelled.run
    with pytest.raises(api.UsageError, match="Did you mean 'branch=main'"):
        lab.run(baseline="branch=mian")
    assert lab.run(baseline="branch=new", labels={"branch": "new"}).exit_status == 4


def test_a_report_keeps_its_baseline_when_moved_and_fails_without_a_part_of_it(lab):
    lab.set("a", accuracy(90))
    lab.set("b", accuracy(90))
    first = lab.run()
    lab.run(tags="b")
    lab.set("b", accuracy(50))
    night = lab.run(baseline="latest")
    lab.run()
    moved = lab.results.rename(lab.folder / "moved")
    assert api.read_run(night.run, results=moved).changes == night.changes

    lab.set("b", accuracy(90))
    shutil.rmtree(moved / first.run)
    lost = api.read_run(night.run, results=moved)
    assert (lost.exit_status, found(lost)) == (1, {("b", "accuracy"): "regressed"})
    assert f"Not compared: 1 job of run {first.run}" in lost.comparisons[0].notes[0]


def test_a_damaged_run_is_named_and_an_older_one_used(lab):
    lab.set("net", accuracy(90))
    lab.run()
    (lab.results / lab.run().run / "plan.json").write_text('{"started": "9999", ')
    lab.set("net", accuracy(50))
    night = lab.run(baseline="latest")
    assert (night.exit_status, "is damaged" in night.comparisons[0].notes[0]) == (1, True)


def test_a_resumed_run_is_not_its_own_baseline(lab):
    lab.set("net", accuracy(90))
    lab.run()
    lab.set("net", accuracy(50))
    assert lab.run(resume=lab.killed_run(), baseline="latest").exit_status == 1


def test_a_metric_that_is_back_after_a_night_without_it_is_open(lab):
    for script in (accuracy(90), "true", accuracy(10)):
        lab.set("net", f"{script}; echo 'performance: 80 f1'")
        night = lab.run(baseline="latest")
    assert [(item.kind, item.metric) for item in night.open] == [("uncompared", "accuracy")]


def test_an_empty_baseline_is_warned_of_and_with_strict_refused(lab):
    lab.set("net", accuracy(90))
    lenient, strict = lab.command("run", "--baseline", ""), lab.command("run", "--baseline", "", "--strict")
    assert (lenient.status, strict.status, "names nothing" in lenient.stderr) == (0, 2, True)
