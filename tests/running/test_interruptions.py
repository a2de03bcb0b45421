"""Whatever ends dlm, nothing keeps running, finished rows stay, and the run can be completed."""

import json
import signal

import pytest

from tests.rigs.command import wait_until
from tests.rigs.executors import executor
from tests.rigs.leftovers import containers_of, marked_processes, new_mark

__all__ = ["executor"]


def start_stuck_run(dlm, *options):
    mark = new_mark()
    dlm.write(
        "models.yaml",
        f"""
        defaults: {{env: {{MARK: {mark}}}}}
        models:
          - {{name: first, script: quick.sh}}
          - {{name: stuck, script: stuck.sh}}
          - {{name: last, script: quick.sh}}
        """,
    )
    dlm.write("quick.sh", "echo 'performance: 1 fps'")
    dlm.write(
        "stuck.sh",
        """
        [ -e $DLM_SUITE/mended ] && echo 'performance: 2 fps' && exit
        trap '' TERM INT HUP
        setsid sleep 600 &
        touch started
        sleep 600
        """,
    )
    process = dlm.start("run", *options, "--format", "json")
    wait_until(lambda: list(dlm.folder.glob("dlm-results/*/jobs/*/*/out/started")))
    assert marked_processes(mark)
    return process, mark


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_ends_everything_and_resume_completes_the_run(dlm, release, executor, number, request):
    process, mark = start_stuck_run(dlm, *release)
    (first_record,) = dlm.folder.glob("dlm-results/*/jobs/*/*/record.json")
    finished = first_record.read_bytes()

    process.send_signal(number)
    result = dlm.finish(process)

    def leftovers():
        run = json.loads(first_record.parents[3].joinpath("plan.json").read_text())["run"]
        containers = containers_of(request.getfixturevalue("docker_client"), run) if executor == "docker" else []
        return marked_processes(mark) + containers

    expected = {"first": "pass", "stuck": "cancelled", "last": "cancelled"}
    if number == signal.SIGKILL:
        wait_until(lambda: not leftovers())
    else:
        assert (result.status, result.statuses, leftovers()) == (128 + number, expected, [])
        assert number.name in result.jobs[1]["reason"]
    report = dlm("report", "--format", "json")
    assert (report.status, report.statuses) == (1, expected)

    dlm.write("mended", "")
    resumed = dlm("run", "--resume", "latest", "--format", "json")

    assert (resumed.status, resumed.statuses) == (0, dict.fromkeys(expected, "pass"))
    assert resumed.json["run"] == report.json["run"]
    assert list(first_record.parents[1].glob("*/record.json")) == [first_record]
    assert first_record.read_bytes() == finished


def test_a_live_run_shows_how_far_it_is_and_has_one_owner(dlm):
    start_stuck_run(dlm)

    report, second_owner = dlm("report", "--format", "json"), dlm("run", "--resume", "latest")

    assert report.statuses == {"first": "pass", "stuck": "running", "last": "pending"}
    assert second_owner.status == 2
    assert "still going" in second_owner.stderr


def test_a_job_keeps_its_deadline_while_dlm_is_suspended(dlm, release):
    process, mark = start_stuck_run(dlm, *release, "--tags", "stuck", "--timeout", "5")

    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not marked_processes(mark))
    process.send_signal(signal.SIGCONT)

    assert dlm.finish(process).job["status"] == "timeout"


def test_rerun_failed_takes_the_mended_suite_and_the_earlier_options(dlm):
    suite = "models: [{name: good, script: s.sh, env: {CODE: 0}}, {name: bad, script: s.sh, env: {CODE: %s}}]"
    dlm.write("other.yaml", suite % 1)
    dlm.write("s.sh", 'echo "performance: $DLM_SIZE$EXTRA fps"; [ $DLM_SIZE = 1 ] || exit $CODE')
    dlm("run", "--models", "other.yaml", "--set", "size=1,2", "--env", "EXTRA=5")

    still = dlm("run", "--rerun-failed", "latest", "--format", "json")
    dlm.write("other.yaml", suite % 0)
    mended = dlm("run", "--rerun-failed", "latest", "--format", "json")
    nothing = dlm("run", "--rerun-failed", "latest")

    assert (still.job["model"], still.job["variant"], still.job["status"]) == ("bad", {"size": 2}, "fail")
    assert (mended.job["status"], mended.job["metrics"]["fps"]["value"]) == ("pass", 25)
    assert nothing.status == 0
    assert "nothing to run again" in nothing.stderr


def test_under_nohup_a_hang_up_ends_nothing(dlm):
    dlm.write("s.sh", 'touch began; until [ -e "$DLM_SUITE/go" ]; do sleep 0.05; done; echo performance: 1 fps')
    dlm.write("models.yaml", "models: [{name: waits, script: s.sh}]")
    process = dlm.start("run", "--format", "json", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    wait_until(lambda: list(dlm.folder.rglob("began")))

    process.send_signal(signal.SIGHUP)
    dlm.write("go", "")

    result = dlm.finish(process)
    assert (result.status, result.statuses) == (0, {"waits": "pass"})
