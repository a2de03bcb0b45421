"""`dlm accept`, and runs against the accepted results."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

import dlm as api
from runner.results.store import read_run
from runner.runs.comparing import baseline_for, comparisons_of
from tests.rigs.lab import accuracy, found, latency
from tests.rigs.tracking import job_row, noisy, run_of, store


def night(lab, **keywords):
    return lab.run(baseline="accepted", **keywords)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def accepted(lab):
    lab.set("a", accuracy(90), tags=["nightly"])
    lab.set("b", accuracy(90), tags=["nightly"])
    first = lab.run()
    api.accept()
    return first


@pytest.mark.usefixtures("accepted")
def test_a_regression_stays_red_until_it_is_accepted_and_says_since_when(lab):
    night(lab)
    lab.set("a", accuracy(50))
    lab.set("b", accuracy(50))
    first_bad = night(lab, labels={"build": 3})
    lab.killed_run()
    later = night(lab)
    assert (later.exit_status, {change.since.run for change in later.changes}) == (1, {first_bad.run})
    assert f"since run {first_bad.run} ({first_bad.started[:10]}, build=3)" in lab.command("report").stdout

    before = files_of(lab.results / later.run)
    assert lab.command("accept", "--tags", "a", "--reason", "TICKET-1", "--by", "qa").status == 0
    assert (files_of(lab.results / later.run), api.read_run().exit_status) == (before, 1)
    after = night(lab)
    assert found(after) == found(api.compare("accepted", later)) == {("b", "accuracy"): "regressed"}
    signature = after.comparisons[0].sources[0].accepted
    assert (signature.by, signature.reason, signature.when[:10]) == ("qa", "TICKET-1", after.started[:10])
    assert f"accepted by qa on {signature.when[:10]}: TICKET-1" in lab.command("accept", "--list").stdout

    lab.set("b", accuracy(90))
    assert night(lab, strict=True).exit_status == 0


@pytest.mark.usefixtures("accepted")
def test_a_new_failure_stays_new_and_an_acceptance_covers_only_that_failure(lab):
    lab.set("a", "echo 'ValueError: no size 12'; exit 1")
    first_bad, later = night(lab), night(lab)
    assert (found(later), later.changes[0].since.run) == ({("a", "status"): "new-failure"}, first_bad.run)

    assert "accepting 1 failure" in api.accept(tags="a").warnings[0]
    lab.set("a", "echo 'ValueError: no size 13'; exit 1")
    same = night(lab, strict=True)
    assert (same.exit_status, same.verdict, same.jobs[0].status) == (0, "clear", "fail")
    junit = ElementTree.fromstring(lab.command("report", "--format", "junit").stdout)
    assert (junit.get("failures"), "1 accepted failure" in lab.command("report").stdout) == ("0", True)

    for other in ("echo 'KeyError: weights'; exit 1", "kill -SEGV $$"):
        lab.set("a", other)
        assert found(night(lab)) == {("a", "status"): "new-failure"}
    lab.set("a", accuracy(50))
    assert found(night(lab)) == {("a", "status"): "fixed", ("a", "accuracy"): "regressed"}


def test_an_accepted_failure_of_some_tests_covers_no_other(lab):
    def failing(*names):
        tests = [{"name": name, "status": "fail" if name in names else "pass"} for name in "xyz"]
        lab.set("suite", f"echo '{json.dumps({'tests': tests})}' > \"$DLM_OUT/result.json\"")
        return night(lab).exit_status

    failing("x", "y")
    api.accept()
    assert (failing("x", "y"), failing("x"), failing("x", "z")) == (0, 0, 1)


def test_a_slow_drift_adds_up(lab):
    verdicts = {"latest": [], "accepted": []}
    for step in range(4):
        lab.set("net", latency(100 + 1.2 * step))
        verdicts["latest"].append(lab.run(rounds=3, baseline="latest").verdict)
        if not step:
            api.accept()
        verdicts["accepted"].append(api.compare("accepted", "latest").verdict)
    assert verdicts == {"latest": ["undecided", *["clear"] * 3], "accepted": [*["clear"] * 3, "not-clear"]}


@pytest.mark.parametrize("status", ["pass", "fail"])
def test_a_regression_that_noise_blurs_stays_red_until_it_comes_back(tmp_path, status):
    def verdict(number, values):
        run = run_of(job_row(values=values, status=status), night=number + 36500, rounds=5)  # after the acceptance
        plan = run.plan
        chosen = baseline_for(plan, tmp_path, "accepted")
        folder = store(tmp_path, run_of(*run.rows, night=number + 36500, rounds=5, chosen_baseline=chosen))
        (change,) = (one for one in comparisons_of(read_run(folder))[0].changes if one.kind == "metric")
        return change.verdict, change.since and change.since.run

    api.accept(store(tmp_path, run_of(job_row(values=[100] * 5, status=status), rounds=5)))
    blurred = [90, 99, 110, 120, 130]
    assert verdict(1, blurred) == ("inconclusive", None)
    assert verdict(2, [100] * 5)[0] == "unchanged"
    _, first_bad = verdict(3, [110] * 5)
    assert verdict(4, blurred) == verdict(5, blurred) == ("regressed", first_bad)
    assert verdict(6, [90, 99, 102, 120, 130]) == ("inconclusive", None)


@pytest.mark.usefixtures("accepted")
def test_a_missing_job_stays_open_until_it_is_back_or_its_absence_is_accepted(lab):
    lab.remove("b")
    assert night(lab, tags="a").verdict == "clear"
    night(lab)
    report = night(lab, tags="nightly")
    assert [(item.kind, item.model) for item in report.open] == [("missing", "b")]

    lab.set("b", accuracy(90), tags=["nightly"])
    assert lab.paste(report.open[0].command).status == 0
    assert api.read_run(merged=True).verdict == "clear"

    lab.remove("b")
    night(lab)
    assert (len(api.accept(tags="b").retired), night(lab).verdict) == (1, "clear")


@pytest.mark.usefixtures("accepted")
def test_what_was_never_accepted_is_open_and_new_accepts_no_regression(lab):
    lab.set("a", accuracy(50))
    lab.set("b", f"{accuracy(90)}; echo 'performance: 80 f1'")
    lab.set("c", accuracy(90))
    report = night(lab)
    assert {(item.kind, item.model) for item in report.open} == {("uncompared", "b"), ("uncompared", "c")}
    assert [lab.paste(item.command).status for item in report.open] == [0, 0]
    after = night(lab)
    assert (found(after), after.open) == ({("a", "accuracy"): "regressed"}, ())


def test_unfinished_jobs_keep_their_accepted_results(lab, accepted):
    with pytest.raises(api.UsageError, match="nothing to accept"):
        api.accept(lab.killed_run())
    assert {change.baseline_run for change in night(lab).changes} == {accepted.run}


def test_pruning_leaves_what_is_accepted(lab, accepted):
    later = lab.run()
    api.accept(tags="b")
    assert lab.command("history", "prune", "--keep", "0").status == 0
    kept = {(log.parts[-5], log.parts[-3][0]) for log in lab.results.glob("*/jobs/*/*/log.txt")}
    assert kept == {(accepted.run, "a"), (later.run, "b")}


def test_writers_at_once_lose_nothing(tmp_path):
    models = [f"m{number}" for number in range(24)]
    folder = store(tmp_path, run_of(*map(job_row, models)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda model: api.accept(folder, tags=model), models))
    assert api.compare("accepted", folder, results=tmp_path).comparisons[0].jobs_in_common == len(models)


def test_a_lost_run_fails_the_gate_and_a_damaged_acceptance_is_refused(lab, accepted):
    shutil.rmtree(accepted.folder)
    lost = night(lab)
    assert (lost.exit_status, lost.verdict) == (1, "not-clear")
    (file,) = lab.results.glob("acceptances/*")
    file.write_text("{")
    for command in (("run", "--baseline", "accepted"), ("history", "prune", "--keep", "0")):
        result = lab.command(*command)
        assert (result.status, f"{file.name} is damaged" in result.stderr) == (2, True)


@pytest.mark.usefixtures("accepted")
@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"tags": "nihgtly"}, "Did you mean 'nightly'"),
        ({"tags": "a+b"}, "no job has all the tags"),
        ({"run": "nope"}, "no run 'nope'"),
    ],
)
def test_bad_usage_accepts_nothing(lab, keywords, words):
    with pytest.raises(api.UsageError, match=words):
        api.accept(**keywords)
    assert len(list(lab.results.glob("acceptances/*"))) == 1


@pytest.mark.usefixtures("accepted")
def test_explain_says_what_changed_on_the_night_that_it_began(lab):
    last_good = night(lab)
    lab.set("a", '[ -z "$FAST" ] && score=90 || score=50; echo "performance: $score accuracy"')
    first_bad = night(lab, env={"FAST": 1})
    night(lab, env={"FAST": 1, "LATER": 1})

    (job,) = lab.command("explain", "--format", "json", "--budget", "0.01").json["jobs"]

    between = job["between_runs"]
    assert (between["last_good"], between["first_bad"]) == (last_good.run, first_bad.run)
    assert between["differences"] == ["env FAST: (none) -> 1"]
    undo, trend, _ = (command for _, command in between["steps"])
    assert (lab.paste(undo).status, lab.paste(trend).status) == (0, 0)


@pytest.mark.parametrize("levels", [(200, 100, 100, 200, 100), (200, 100) * 3, (*[100] * 8, 110, 100, 100, 110, 100)])
def test_regressions_that_were_fixed_do_not_pass_for_noise(tmp_path, levels):
    draw = random.Random(1)
    runs = [
        run_of(job_row(values=noisy(draw, level, 5, 0.003)), night=at)
        for at, level in enumerate((100, 100, *levels, 108))
    ]
    first, *_, last = [store(tmp_path, run) for run in runs]
    api.accept(first)
    assert found(api.compare("accepted", last, results=tmp_path)) == {("net", "latency_p50"): "regressed"}


def test_a_lucky_accepted_result_raises_no_alarm(tmp_path):
    runs = (
        run_of(job_row(values=[level + step for step in (-1, 0, 0, 0, 1)]), night=at)
        for at, level in enumerate((97, 100.3))
    )
    first, last = (store(tmp_path, run) for run in runs)
    api.accept(first)
    assert [api.compare(name, last, results=tmp_path).verdict for name in (first, "accepted")] == [
        "not-clear",
        "undecided",
    ]


@pytest.mark.parametrize("keys", [{}, {"xfail": "TICKET-1"}])
def test_a_failure_that_leaves_the_run_green_still_has_its_timings_gated(lab, keys):
    lab.set("net", latency(100), limits={"latency": {"max": 90}}, **keys)
    lab.run(rounds=3)
    api.accept()
    assert night(lab, rounds=3).verdict == "clear"
    lab.set("net", latency(900))
    first_bad, later = night(lab, rounds=3), night(lab, rounds=3)
    assert [(change.metric, change.since.run) for change in later.changes if change.since] == [
        ("latency", first_bad.run)
    ]


def test_an_accepted_failure_that_was_fixed_may_not_come_back(lab):
    lab.set("net", "exit 1")
    lab.run()
    api.accept()
    lab.set("net", accuracy(90))
    fixed = night(lab)
    lab.set("net", "exit 1")
    again = night(lab)
    assert (again.exit_status, f"fixed in run {fixed.run}" in again.changes[0].reason) == (1, True)
    api.accept()
    assert night(lab).exit_status == 0


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("libfoo1.so is missing", "conv2d_fp16 is missing", 1),
        ("boom", "a segmentation fault", 1),
        ("off by 0.5 at 0x7f3a in /tmp/tmpab1x/f after 20ms", "off by -1e-3 at 0x11 in /tmp/tmpzz/f after 7ms", 0),
    ],
)
def test_an_accepted_test_must_fail_with_its_message(lab, before, after, status):
    reports = []
    for message in (before, before, after):
        tests = [{"name": "x", "status": "pass"}, {"name": "y", "status": "fail", "message": message}]
        lab.set("suite", f"echo '{json.dumps({'tests': tests})}' > \"$DLM_OUT/result.json\"")
        reports.append(night(lab))
        if len(reports) == 1:
            api.accept()
    assert reports[-1].exit_status == status
    assert {change.since.run for change in reports[-1].changes if change.since} <= {reports[-1].run}


@pytest.mark.usefixtures("accepted")
def test_a_change_of_release_hides_no_missing_job_and_no_beginning(lab):
    lab.remove("b")
    lab.set("a", accuracy(50))
    first_bad = night(lab)
    assert night(lab, releases="new").changes[0].since.run == first_bad.run
    assert "accepting 1 regression" in api.accept(tags="a").warnings[0]
    assert found(night(lab, releases="new")) == {("b", "status"): "missing"}


def test_new_takes_no_job_that_has_a_result_on_another_release(lab, accepted):
    lab.set("a", accuracy(50))
    assert night(lab, releases=["mid", "new"]).exit_status == 1
    assert api.accept(new=True).accepted == ()


def test_a_job_s_own_suite_and_machine_come_first(lab):
    lab.set("a", accuracy(90))
    own = lab.run(labels={"machine": "fast"})
    api.accept()
    shutil.copy("models.yaml", "other.yaml")
    for keywords in ({}, {"models": "other.yaml", "labels": {"machine": "fast"}}):
        api.accept(lab.run(**keywords))
    assert night(lab, labels={"machine": "fast"}).changes[0].baseline_run == own.run


@pytest.mark.usefixtures("accepted")
def test_a_renamed_suite_still_misses_its_jobs(lab):
    lab.remove("b")
    shutil.move("models.yaml", "nightly.yaml")
    assert found(night(lab, models="nightly.yaml")) == {("b", "status"): "missing"}


def test_a_printed_accept_command_takes_in_no_other_variant(lab):
    lab.set("a", accuracy(90), matrix={"size": [1, 4]})
    lab.run()
    api.accept()
    lab.set("a", f'if [ "$DLM_SIZE" = 1 ]; then {accuracy(90)}; echo "performance: 1 f1"; else {accuracy(50)}; fi')
    assert lab.paste(night(lab).open[0].command).status == 0
    after = night(lab)
    assert (after.exit_status, after.open) == (1, ())


def test_two_releases_may_differ_as_they_did_when_accepted_and_no_more(lab):
    lab.set("slower", latency(100))
    lab.set("slower", latency(200), on="new")
    lab.set("broken", accuracy(90))
    lab.set("broken", "exit 1", on="new")
    lab.set("gone", accuracy(90), requires=["legacy"])
    keywords = {"releases": ["old", "new"], "rounds": 3, "strict": True}
    assert night(lab, **keywords).exit_status == 1
    api.accept()
    assert night(lab, **keywords).exit_status == 0
    assert "3 accepted differences between releases" in lab.command("report").stdout
    assert ElementTree.fromstring(lab.command("report", "--format", "junit").stdout).get("failures") == "0"
    lab.set("slower", latency(50))
    assert night(lab, **keywords).exit_status == 1


def test_a_new_machine_label_forgets_no_missing_job_and_a_second_suite_misses_none(lab, accepted):
    lab.command.write("quick.yaml", "models: [{name: a, script: job.sh, args: [a]}]")
    assert night(lab, models="quick.yaml").verdict == "clear"
    lab.remove("b")
    api.accept(night(lab, labels={"machine": "x"}), tags="a")
    assert found(night(lab, labels={"machine": "x"})) == {("b", "status"): "missing"}


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        (f"{latency(100)}; [ -e ran ] && echo 'error: other' || echo 'error: boom'; touch ran; exit 1", "not-clear"),
        ("echo 'error: boom'; exit 1", "undecided"),
        (f"{latency(100)}; echo 'performance: 5 fps'; echo 'error: boom'; exit 1", "undecided"),
        (latency(500), "not-clear"),
        (latency(100), "clear"),
    ],
)
def test_what_follows_an_accepted_failure_is_held_against_all_of_it(lab, script, verdict):
    lab.set("net", f"{latency(100)}; echo 'error: boom'; exit 1")
    api.accept(lab.run(rounds=3))
    lab.set("net", script)
    assert night(lab, rounds=3).verdict == verdict


def test_a_lost_run_that_no_job_needs_fails_nothing(lab, accepted):
    lab.set("b", "exit 1")
    api.accept(lab.run())
    shutil.rmtree(accepted.folder)
    assert night(lab).verdict == "clear"


def test_an_xfail_covers_other_messages_and_junit_shows_a_new_test_in_it(lab):
    def failing(**messages):
        tests = [{"name": name, "status": "fail", "message": message} for name, message in messages.items()]
        lab.set("suite", f"echo '{json.dumps({'tests': tests})}' > \"$DLM_OUT/result.json\"", xfail="TICKET-1")
        result = lab.command("run", "--baseline", "accepted", "--format", "junit")
        return result.status, ElementTree.fromstring(result.stdout).get("failures")

    failing(x="boom")
    api.accept()
    assert (failing(x="bang"), failing(x="boom", y="boom")) == ((0, "0"), (1, "1"))


def test_a_regression_from_zero_stays_red(lab):
    lab.set("net", "echo 'performance: 0 errors'")
    api.accept(lab.run(rounds=3))
    lab.set("net", "echo 'performance: 7 errors'")
    assert [night(lab, rounds=rounds).exit_status for rounds in (3, 3, 1)] == [1, 1, 1]
