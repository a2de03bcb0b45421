"""Jobs are prepared side by side, and never beside a launch."""

import signal
import threading

import pytest

from runner.scheduling.preparing import progress_text
from runner.support import capacity
from runner.support.processes import Ending
from tests.rigs.command import wait_until
from tests.rigs.leftovers import marked_processes, new_mark

TWO = {"DLM_PREPARE_JOBS": 2}


@pytest.fixture
def suite(dlm, empty_cache):
    """A job for each name, whose file is made by `step` with that name as $1. All log to one file."""

    def write(step, names, settings=""):
        dlm.write(
            "step.sh", f"cd {dlm.folder}; echo begins $1 >> log\n{step}\necho ends $1 >> log; echo x > $DLM_OUT/f"
        )
        dlm.write("s.sh", "echo job >> $DLM_SUITE/log; echo 'performance: 1 fps'")
        entry = "{{name: m{0}, script: s.sh, files: {{F: {{prepare: step.sh, args: [{1}], output: f{2}}}}}}}"
        dlm.write("models.yaml", f"models: [{', '.join(entry.format(*each, settings) for each in enumerate(names))}]")

    return write


def log_of(dlm):
    return (dlm.folder / "log").read_text().splitlines()


def test_steps_run_together_a_shared_one_once_and_all_before_any_job(dlm, suite):
    suite("until [ $(grep -c begins log) -ge 2 ]; do sleep 0.02; done", "aabc", ", timeout: 60")
    result = dlm("run", "--format", "json", env=TWO)
    assert [job["status"] for job in result.jobs] == ["pass"] * 4
    assert "another run" not in result.stderr
    log = log_of(dlm)
    assert [line.split()[0] for line in log[:3]] == ["begins", "begins", "ends"]
    assert (len(log), log[6:]) == (10, ["job"] * 4)


def test_a_step_that_fails_costs_only_its_own_jobs(dlm, suite):
    suite("[ $1 = a ] || exit 3", "abba")
    jobs = dlm("run", "--format", "json", env=TWO).jobs
    assert [job["status"] for job in jobs] == ["pass", "error", "error", "pass"]
    assert "step.sh exited with status 3" in jobs[2]["reason"]


def test_a_shared_step_that_times_out_is_waited_for_once(dlm, suite):
    suite("sleep 600", "aaa", ", timeout: 1")
    jobs = dlm("run", "--format", "json", env=TWO).jobs
    assert ["timed out after 1s" in job["reason"] for job in jobs] == [True] * 3
    assert log_of(dlm) == ["begins a"]


def test_a_step_that_is_killed_beside_another_is_tried_again_alone(dlm, suite):
    waits = "until [ $(grep -c begins log) -ge 2 ]; do sleep 0.02; done"
    suite(f"{waits}; [ $1 = a ] || [ -e tried ] || {{ touch tried $DLM_OUT/half; kill -KILL $$; }}", "ab")
    result = dlm("run", "--format", "json", env=TWO)
    assert [job["status"] for job in result.jobs] == ["pass", "pass"]
    assert "was killed by SIGKILL beside other work, and is tried again alone" in result.stderr
    assert log_of(dlm)[2:5] == ["ends a", "begins b", "ends b"]
    assert not list(dlm.folder.rglob("half"))


def test_an_interrupt_ends_every_step_and_the_run_can_be_resumed(dlm, suite):
    mark = new_mark()
    suite("[ -e go ] || sleep 600", "abc")
    process = dlm.start("run", "--format", "json", env={**TWO, "MARK": mark})
    wait_until(lambda: (dlm.folder / "log").exists() and len(log_of(dlm)) == 2)
    process.send_signal(signal.SIGINT)
    assert [job["status"] for job in dlm.finish(process).jobs] == ["cancelled"] * 3
    assert not marked_processes(mark)
    dlm.write("go", "")
    assert dlm("run", "--resume", "latest").status == 0


def test_one_at_a_time_on_request_and_a_bad_count_is_refused(dlm, suite):
    suite("sleep 0.1", "ab")
    assert dlm("run", env={"DLM_PREPARE_JOBS": 1}).status == 0
    assert log_of(dlm)[:4] == ["begins a", "ends a", "begins b", "ends b"]
    refused = dlm("run", env={"DLM_PREPARE_JOBS": "many"})
    assert (refused.status, "DLM_PREPARE_JOBS is 'many'" in refused.stderr) == (2, True)


@pytest.mark.parametrize(("free_gib", "together"), [(3, 1), (4, 2)])
def test_processes_wait_for_memory(tmp_path, monkeypatch, free_gib, together):
    monkeypatch.setenv("DLM_PREPARE_JOBS", "8")
    monkeypatch.setattr(capacity, "free_memory_bytes", lambda: free_gib << 30)
    with (tmp_path / "model").open("wb") as file:
        file.truncate(128 << 20)
    running, most = [], []

    def run():
        running.append(1)
        wait_until(lambda: len(running) == together or most)
        threading.Event().wait(0.05)
        most.append(len(running))
        running.pop()
        return Ending(0)

    def work():
        capacity.share_in_this_thread()
        capacity.run_when_free("", run, inputs=[tmp_path], reset=list)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(most), max(most)) == (4, together)


def test_the_estimate_goes_by_the_jobs_that_needed_work():
    assert progress_text(10, [0.01, 0.01], 5) == "2 ready"
    assert progress_text(10, [0.01, 0.01, 9, 10], 10) == "4 ready, about 30s left"
