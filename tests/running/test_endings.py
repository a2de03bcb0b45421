"""Each way in which a job can end gets its own status, and leaves nothing behind."""

from pathlib import Path

import pytest

from tests.rigs.executors import executor
from tests.rigs.leftovers import containers_of, marked_processes, new_mark

__all__ = ["executor"]


def test_each_ending_has_its_status_and_the_run_goes_on(dlm, release, executor, request):
    mark = new_mark()
    dlm.write(
        "models.yaml",
        f"""
        defaults: {{env: {{MARK: {mark}}}}}
        models:
          - {{name: hangs, script: hangs.sh, timeout: 3}}
          - {{name: segfault, script: signal.sh, args: SEGV}}
          - {{name: killed, script: signal.sh, args: KILL}}
          - {{name: inner-abort, script: inner.sh}}
          - {{name: greedy, script: greedy.py, memory: 64m}}
          - {{name: greedy-child, script: child.sh, memory: 64m}}
          - {{name: fails, script: fails.sh}}
          - {{name: silent, script: silent.sh}}
          - {{name: leaves-daemon, script: daemon.sh}}
        """,
    )
    dlm.write("hangs.sh", "trap '' TERM; setsid sleep 600 & echo last words; sleep 600")
    dlm.write("signal.sh", "echo 'performance: 1 fps'; kill -$1 $$")
    dlm.write("inner.sh", "sh -c 'kill -ABRT $$'; exit $?")
    dlm.write("greedy.py", "import time\nheld = b'x' * (300 << 20)\ntime.sleep(600)")
    dlm.write("child.sh", "python3 $DLM_SUITE/greedy.py; echo 'performance: 1 fps'")
    dlm.write("fails.sh", "echo 'performance: 1 fps'; exit 3")
    dlm.write("silent.sh", "true")
    dlm.write("daemon.sh", "(setsid sleep 600 &); echo 'performance: 1 fps'")

    result = dlm("run", *release, "--format", "json")

    assert result.statuses == {
        "hangs": "timeout",
        "segfault": "crash",
        "killed": "crash",
        "inner-abort": "crash",
        "greedy": "oom",
        "greedy-child": "oom",
        "fails": "fail",
        "silent": "inconclusive",
        "leaves-daemon": "pass",
    }
    assert result.status == 1
    jobs = {job["model"]: job for job in result.jobs}
    assert jobs["hangs"]["reason"].startswith("timed out after 3s in the run phase")
    assert Path(jobs["hangs"]["log"]).read_text().startswith("last words\n")
    assert "SIGSEGV" in jobs["segfault"]["reason"]
    assert "SIGABRT" in jobs["inner-abort"]["reason"]
    assert "64 MiB" in jobs["greedy"]["reason"]
    assert marked_processes(mark) == []
    if executor == "docker":
        assert containers_of(request.getfixturevalue("docker_client"), result.json["run"]) == []


def test_a_script_gets_its_variables_and_its_bytes_are_logged(dlm, release):
    dlm.write("models.yaml", "models: [{name: 'a b/$(c)', script: s.sh, matrix: {my-key: [x y], on_off: [on]}}]")
    dlm.write(
        "s.sh",
        r"""
        printf '%s|' "$DLM_MODEL" "$DLM_MY_KEY" "$DLM_ON_OFF" "$DLM_GPUS" "$DLM_FAST_MATH" "$(ls -A)" "$(cat)"
        [ "$(pwd -P)" = "$DLM_OUT" ] && [ -w "$HOME" ] && echo kept > kept.txt
        printf '\377\000\n' >&2
        printf 'performance: 2 fps'
        """,
    )

    job = dlm("run", *release, "--format", "json").job

    assert job["status"] == "pass"
    assert Path(job["log"]).read_bytes() == b"a b/$(c)|x y|1|0|0|||\xff\0\nperformance: 2 fps"
    assert Path(job["log"]).with_name("out").joinpath("kept.txt").read_text() == "kept\n"


def test_a_log_over_its_limit_keeps_both_ends_and_is_still_read(dlm, release):
    dlm.write("models.yaml", "models: [{name: loud, script: loud.sh}]")
    dlm.write("loud.sh", "echo first; seq 200000; echo 'performance: 7 fps'; seq 200000; echo last")

    job = dlm("run", *release, "--format", "json", env={"DLM_LOG_LIMIT": "8k"}).job

    log = Path(job["log"]).read_text()
    assert job["metrics"]["fps"]["value"] == 7
    assert (log[:6], log[-5:]) == ("first\n", "last\n")
    assert "left out" in log
    assert "performance" not in log
    assert len(log) < 8400


def test_secrets_reach_the_job_and_nothing_else(dlm, release):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, secrets: [ONE, TWO], env: {TWO: in-suite-2}}]")
    dlm.write(
        "s.sh",
        """
        echo "RuntimeError: $ONE $TWO $THREE"
        printf from-; sleep 0.1; echo env-1
        echo "performance: ${#ONE}${#TWO}${#THREE} lengths"; exit 1
        """,
    )
    options, env = (*release, "--secret", "THREE=typed-3"), {"ONE": "from-env-1"}

    results = [dlm("run", *options, *more, env=env) for more in (["--dry-run"], ["--live-output", "--format", "json"])]

    assert results[1].job["metrics"]["lengths"]["value"] == 10107
    stored = [path.read_text() for path in (dlm.folder / "dlm-results").rglob("*") if path.is_file()]
    for text in (*stored, *(result.stdout + result.stderr for result in results)):
        assert not [secret for secret in ("from-env-1", "in-suite-2", "typed-3") if secret in text]
    assert "m | RuntimeError: *** *** ***" in results[1].stderr


def test_a_missing_secret_is_refused_before_anything_runs(dlm):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, secrets: [NOT_SET_ANYWHERE]}]")
    dlm.write("s.sh", "true")

    result = dlm("run")

    assert (result.status, (dlm.folder / "dlm-results").exists()) == (2, False)
    assert "NOT_SET_ANYWHERE" in result.stderr


def test_a_wrapper_runs_around_the_job_and_keeps_its_files(dlm, release):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    dlm.write("s.sh", "echo 'performance: 2 fps'")

    job = dlm("run", *release, "--wrap", """sh -c '"$@" && echo traced > trace.csv' sh""", "--format", "json").job

    assert job["status"] == "pass"
    assert Path(job["log"]).with_name("out").joinpath("trace.csv").read_text() == "traced\n"
    assert "left out of comparisons" in job["notes"][0]


@pytest.mark.parametrize(
    ("limits", "status", "exit_status"),
    [("{fps: {min: 2}}", "pass", 0), ("{fps: {min: 3}}", "fail", 1), ("{fsp: {min: 1}}", "inconclusive", 4)],
)
def test_limits_on_metrics(dlm, limits, status, exit_status):
    dlm.write("models.yaml", f"models: [{{name: m, script: s.sh, limits: {limits}}}]")
    dlm.write("s.sh", "echo 'performance: 2 fps'")

    result = dlm("run", "--format", "json")

    assert (result.job["status"], result.status) == (status, exit_status)


def test_a_release_that_fails_costs_only_its_own_rows(dlm):
    dlm.write("models.yaml", "releases: {gone: {python: /no/such/python}}\nmodels: [{name: m, script: s.sh}]")
    dlm.write("s.sh", "echo 'performance: 2 fps'")

    result = dlm("run", "--release", "gone", "--release", "local", "--format", "json")

    assert [job["status"] for job in result.jobs] == ["error", "pass"]
    assert "/no/such/python" in Path(result.jobs[0]["log"]).read_text()
