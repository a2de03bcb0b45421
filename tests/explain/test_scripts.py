import json
import signal
from pathlib import Path

import pytest

from tests.rigs.command import wait_until
from tests.rigs.explain import explain

TOGGLES = """
toggles:
  mlir: {on: {MLIR: 1}, off: {MLIR: 0}}
  nhwc: {on: {NHWC: 1}, off: {NHWC: 0}}
  gemm: {rocblas: {GEMM: rocblas}, hipblaslt: {GEMM: hipblaslt}}
"""


def run(dlm, script, *arguments, top="", entry="exit_code_only: true"):
    dlm.write("job.sh", script)
    dlm.write("models.yaml", f"{top}\nmodels:\n  - {{name: job, script: job.sh, {entry}}}\n")
    return dlm("run", *arguments)


def releases(count):
    """Releases `r1`, `r2` and so on, which tell a script their number."""
    return "releases:\n" + "".join(f"  r{n}: {{env: {{N: {n}}}}}\n" for n in range(1, count + 1))


def test_one_of_three_toggles_is_blamed_and_the_report_shows_it(dlm):
    matrix = "exit_code_only: true, matrix: {mlir: [on], nhwc: [on], gemm: [rocblas]}"
    assert "dlm explain" in run(dlm, '[ "$NHWC" = 0 ]', top=TOGGLES, entry=matrix).stdout
    before = dlm("history", "--format", "json").json
    explained = explain(dlm)
    finding = explained.finding("toggle")
    assert (finding["model"], finding["subject"], finding["summary"]) == ("job", "nhwc", "Passes with nhwc=off.")
    assert "It sets NHWC=0" in finding["evidence"]
    assert explained.job["command"].startswith("dlm run --tags job")
    assert dlm("history", "--format", "json").json == before
    assert len(dlm("report", "--format", "json").job["attempts"]) == 1
    assert "Passes with nhwc=off." in dlm("report", "--format", "html").stdout
    assert "Passes with nhwc=off." in dlm("explain").stdout
    assert len(dlm("report", "--format", "json").json["findings"]) == 1


@pytest.mark.parametrize("condition", ["", '&& [ "$DLM_FAST_MATH" = 0 ]'])
def test_two_toggles_that_only_cure_together(dlm, condition):
    run(dlm, f'[ "$MLIR" = 0 ] && [ "$GEMM" = hipblaslt ] {condition}', top=TOGGLES)
    assert explain(dlm).finding("toggle")["summary"] == "Passes with mlir=off gemm=hipblaslt."


def test_a_flaky_job_is_called_so_and_nothing_is_blamed(dlm):
    run(dlm, f"echo >> {dlm.folder}/count; [ $(($(wc -l < {dlm.folder}/count) % 3)) = 0 ]", top=TOGGLES)
    explained = explain(dlm)
    assert (explained.job["outcome"], explained.kinds, explained.document["reproducer"]) == ("flaky", [], None)


def test_a_cure_that_was_chance_is_not_reported(dlm):
    run(dlm, f"echo >> {dlm.folder}/count; [ $(wc -l < {dlm.folder}/count) = 5 ]")
    explained = explain(dlm)
    assert (explained.job["outcome"], explained.kinds) == ("no-cause", [])
    assert "with fast_math=on: further launches did not confirm that" in explained.job["tried"]


def test_a_job_that_was_fixed_loses_its_findings(dlm):
    run(dlm, '[ "$DLM_FAST_MATH" = 1 ]')
    assert explain(dlm).kinds == ["toggle"]
    dlm.write("job.sh", "true")
    assert explain(dlm).job["outcome"] == "not-reproduced"
    assert not dlm("report", "--format", "json").json["findings"]


def test_a_crash_is_bisected_past_a_release_that_cannot_be_made(dlm):
    top = releases(32).replace("r20: {", "r20: {python: /nonexistent/python, ")
    run(dlm, '[ $N -lt 21 ] || { echo "MIOpen Error: no solver"; kill -SEGV $$; }', "--release", "r32", top=top)
    explained = explain(dlm, "--releases", ",".join(f"r{n}" for n in range(1, 33)))
    release = explained.finding("release")
    assert release["subject"] == "r21"
    assert "r19 is the last good one. It may have begun in r20" in release["summary"]
    assert "env N: 19 -> 21" in release["evidence"]
    assert sum(line.startswith("on r") for line in explained.job["tried"]) <= 8
    assert explained.finding("log")["subject"] == "MIOpen error"
    assert "no solver" in Path(explained.document["reproducer"], "log.txt").read_text()


def test_the_runs_own_releases_are_bisected_for_the_tests_that_newly_fail(dlm):
    script = """
        [ $N -lt 2 ] && status=pass || status=fail
        echo '{"tests": [{"name": "Old", "status": "fail"}, {"name": "New", "status": "'$status'"}]}' > result.json
    """
    run(dlm, script, "--release", "r1,r2,r3", top=releases(3), entry="xfail: {reason: known, test: Old}")
    explained = explain(dlm)
    assert [(each["release"], each["subject"]) for each in explained.document["findings"]] == [
        ("r2", "r2"),
        ("r3", "r2"),
    ]


def test_no_release_is_blamed_where_all_fail(dlm):
    run(dlm, "exit 3", "--release", "r2", top=releases(2))
    result = dlm("explain", "--releases", "r1", "r2")
    assert "No cause was found" in result.stdout
    assert "earlier releases: none is free of it" in result.stdout


@pytest.mark.parametrize("rounds", [1, 5])
def test_a_slowdown_is_bisected(dlm, rounds):
    """With one round the run cannot tell, so the model is named."""
    script = 'echo "performance: $(( ($N < 3 || ${MLIR:-1} == 0 ? 1000 : 1500) + RANDOM % 10 )) step_ms"'
    top = releases(4) + "toggles: {mlir: {off: {MLIR: 0}, on: {MLIR: 1}}}"
    run(dlm, script, "--release", "r1,r4", "--rounds", rounds, top=top, entry="tags: [t]")
    explained = explain(dlm, *(["job"] if rounds == 1 else []), "--releases", "r1,r2,r3,r4")
    assert explained.finding("release")["subject"] == "r3"
    assert explained.finding("toggle")["summary"] == "step_ms recovers with mlir=off."


def test_a_named_model_that_is_as_fast_as_before_gets_no_finding(dlm):
    run(
        dlm,
        'echo "performance: $((1000 + RANDOM % 5)) step_ms"',
        "--release",
        "r1,r2",
        top=releases(2),
        entry="tags: [t]",
    )
    assert "Nothing to explain" in dlm("explain").stdout
    explained = explain(dlm, "job")
    assert (explained.job["outcome"], explained.kinds) == ("not-reproduced", [])


def test_a_set_up_error_is_quoted(dlm):
    run(dlm, "true", "--release", "gone", top="releases: {gone: {python: /nonexistent/python}}")
    explained = explain(dlm)
    assert "/nonexistent/python" in explained.finding("log")["summary"]
    assert explained.job["launches"] == 1


def test_the_budget_ends_an_experiment_and_the_stored_log_still_speaks(dlm):
    run(dlm, "echo 'libmigraphx.so.2: cannot open shared object file'; kill -ABRT $$")
    dlm.write("job.sh", "sleep 600")
    explained = explain(dlm, "--budget", "1")
    assert explained.job["outcome"] == "unconfirmed"
    assert explained.finding("log")["subject"] == "missing library"


def test_a_signal_keeps_what_was_found(dlm):
    script = f'[ $N = 1 ] && touch {dlm.folder}/waiting && sleep 600; [ "$DLM_FAST_MATH" = 1 ]'
    run(dlm, script, "--release", "r2", top=releases(2))
    process = dlm.start("explain", "--releases", "r1,r2")
    wait_until((dlm.folder / "waiting").exists)
    process.send_signal(signal.SIGINT)
    assert dlm.finish(process).status == 128 + signal.SIGINT
    assert [each["subject"] for each in dlm("report", "--format", "json").json["findings"]] == ["fast_math"]
    assert not list(dlm.folder.glob("dlm-results/*/explain/.experiments"))


def test_a_secret_is_asked_for_again_and_written_nowhere(dlm):
    run(dlm, 'echo "Error: $TOKEN"; kill -SEGV $$', "--secret", "TOKEN=hunter2-hunter2")
    assert dlm("explain").status == 2
    explained = explain(dlm, "--secret", "TOKEN=hunter2-hunter2")
    assert explained.kinds == ["log"]
    written = [path.read_text() for path in dlm.folder.glob("dlm-results/**/*") if path.is_file()]
    assert "hunter2" not in "".join([*written, json.dumps(explained.document), explained.stderr])


def test_bad_usage_is_refused_before_anything_runs(dlm):
    assert "there is no run" in dlm("explain").stderr
    run(dlm, "exit 1")
    for arguments, complaint in (
        (["jbo"], "Did you mean 'job'?"),
        (["--releases", "ort-1.19"], "Did you mean 'ort-1.19.0'?"),
        (["--releases", ","], "names no release"),
        (["--reproducers", "job.sh/below"], "cannot write in"),
    ):
        result = dlm("explain", *arguments)
        assert (result.status, result.stdout) == (2, "")
        assert complaint in result.stderr


def test_a_toggle_may_cure_by_unsetting_the_entrys_variable(dlm):
    top = "toggles: {bad: {on: {BAD: 1}, off: {}}}"
    run(dlm, '[ -z "$BAD" ]', top=top, entry="exit_code_only: true, env: {BAD: 1}")
    assert explain(dlm).finding("toggle")["summary"] == "Passes with bad=off."


def test_a_regression_from_zero_is_bisected(dlm):
    entry = "metrics: {errors: {better: lower}}"
    arguments = ("--release", "r1", "--release", "r3", "--rounds", "6")
    run(dlm, 'echo "performance: $((N > 1 ? 7 : 0)) errors"', *arguments, top=releases(3), entry=entry)
    assert explain(dlm, "--releases", "r1,r2,r3").finding("release")["subject"] == "r2"
