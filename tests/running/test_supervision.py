"""The end of a job's output, a suspended dlm, and a supervisor that is killed."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from runner.machine.gpus import discover_gpus
from runner.machine.leases import try_lease
from tests.rigs.command import wait_until
from tests.rigs.executors import executor
from tests.rigs.leftovers import marked_processes, new_mark
from tests.rigs.registry import ensure_tiny_image

__all__ = ["executor"]

METRIC = "echo 'performance: 1 fps'"
ENDS = {
    "tee": f"exec > >(tee run.log) 2>&1; {METRIC}; seq 20000; echo 'FAILED: last'",
    "slow filter": f"exec > >(sleep 1.3; cat); {METRIC}; echo 'FAILED: last'",
    "tee and a server": f"exec > >(sort); sleep 600 & {METRIC}; echo 'FAILED: last'",
    "late writer": f"{METRIC}; (sleep 0.2; echo 'FAILED: last') &",
    "server": f"trap '' TERM; sleep 600 & {METRIC}",
    "piped server": f"echo a | while read -r _; do sleep 600 <&0 & done; {METRIC}",
    "deaf filter": f"{METRIC}; exec > >(sleep 600); echo 'FAILED: never read'",
    "quiet server": f"sleep 600 >/dev/null 2>&1 & {METRIC}",
    "stuck filter": f"{METRIC}; exec > >(sleep 600); echo 'FAILED: never read'",
}


def test_output_is_read_to_its_end_or_the_row_says_that_it_was_not(dlm, release):
    for name, script in ENDS.items():
        dlm.write(f"{name}.sh", script)
    entries = [f"{{name: {name}, script: {name}.sh, timeout: {4 if 'stuck' in name else 60}}}" for name in ENDS]
    dlm.write("models.yaml", f"models: [{', '.join(entries)}]")

    jobs = {job["model"]: job for job in dlm("run", *release, "--jobs", "9", "--format", "json").jobs}

    for name in ("tee", "slow filter", "tee and a server", "late writer"):
        assert (jobs[name]["status"], jobs[name]["tests"][0]["name"]) == ("fail", "last")
    killed = {name for name, job in jobs.items() if any("left running was killed" in note for note in job["notes"])}
    assert killed == {"server", "piped server", "tee and a server"}
    assert {jobs[name]["status"] for name in ("server", "piped server", "quiet server")} == {"pass"}
    for name in ("stuck filter", "deaf filter"):
        assert (jobs[name]["status"], "may be unread" in jobs[name]["reason"]) == ("inconclusive", True)


def test_an_image_with_only_a_posix_shell_is_read_to_its_end_too(dlm, docker_client):
    dlm.write("s.sh", f"{METRIC}; (sleep 0.2; echo 'FAILED: last') &")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    assert dlm("run", "--image", ensure_tiny_image(docker_client), "--format", "json").job["status"] == "fail"


def test_a_job_that_ends_while_dlm_is_suspended_is_no_timeout(dlm, release):
    mark = new_mark()
    waits = 'touch began; until [ -e "$DLM_SUITE/go" ]; do sleep 0.05; done'
    dlm.write("s.sh", f"{waits}; seq $1; {METRIC}")
    dlm.write(
        "models.yaml",
        f"""
        defaults: {{script: s.sh, timeout: 4, env: {{MARK: {mark}}}}}
        models: [{{name: quiet, args: "1"}}, {{name: loud, args: "5000000"}}]
        """,
    )
    process = dlm.start("run", *release, "--jobs", "2", "--format", "json")
    wait_until(lambda: len(list(dlm.folder.rglob("began"))) == 2)

    process.send_signal(signal.SIGSTOP)
    dlm.write("go", "")
    wait_until(lambda: not marked_processes(mark))  # the loud one waits for dlm until its deadline has passed
    process.send_signal(signal.SIGCONT)

    quiet, loud = dlm.finish(process).jobs
    assert (quiet["status"], quiet["seconds"] < loud["seconds"]) == ("pass", True)
    assert (loud["status"], "dlm was suspended" in loud["reason"]) == ("error", True)


def start_job_with_a_daemon(dlm):
    """Return dlm, the job's mark, and the pids of its guard, its supervisor and its daemon."""
    mark = new_mark()
    dlm.write("s.sh", "trap '' TERM; setsid sleep 600 & echo $PPID $! >pids.new; mv pids.new pids; sleep 600; true")
    dlm.write("models.yaml", f"models: [{{name: m, script: s.sh, env: {{MARK: {mark}}}}}]")
    process = dlm.start("run", "--device", "gpu", "--format", "json")
    (pids,) = wait_until(lambda: list(dlm.folder.rglob("pids")))
    supervisor, daemon = map(int, pids.read_text().split())
    wait_until(lambda: os.getsid(daemon) == daemon)
    return process, mark, {"guard": psutil.Process(supervisor).ppid(), "supervisor": supervisor, "daemon": daemon}


def is_gpu_free():
    if lease := try_lease(discover_gpus("amd")):
        lease.release()
    return lease is not None


@pytest.mark.parametrize("victims", [("supervisor",), ("supervisor", "dlm"), ("guard", "dlm")], ids=" and ".join)
def test_a_job_ends_when_its_supervisor_is_killed_and_keeps_its_gpu_until_then(dlm, gpu_host, victims):
    gpu_host(1)
    process, mark, pids = start_job_with_a_daemon(dlm)
    assert not is_gpu_free()

    for victim in victims:
        os.kill(pids.get(victim, process.pid), signal.SIGKILL)
    wait_until(is_gpu_free)

    assert marked_processes(mark) == []
    if "dlm" not in victims:
        job = dlm.finish(process).job
        assert (job["status"], "supervises the job was killed" in job["reason"]) == ("error", True)


def test_with_all_its_supervisors_killed_a_job_ends_and_its_daemon_keeps_the_gpu(dlm, gpu_host):
    gpu_host(1)
    process, mark, pids = start_job_with_a_daemon(dlm)
    try:
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in (process.pid, pids["guard"], pids["supervisor"]):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        process.wait()
        wait_until(lambda: len(marked_processes(mark)) == 1)
        assert (Path(f"/proc/{pids['daemon']}").exists(), is_gpu_free()) == (True, False)
    finally:
        os.kill(pids["daemon"], signal.SIGKILL)
    wait_until(is_gpu_free)


def test_a_stopped_supervisor_still_ends_its_job_at_the_timeout(dlm):
    mark = new_mark()
    dlm.write("s.sh", "kill -STOP $PPID; sleep 600")
    dlm.write("models.yaml", f"models: [{{name: m, script: s.sh, timeout: 1, env: {{MARK: {mark}}}}}]")
    assert (dlm("run", "--format", "json").job["status"], marked_processes(mark)) == ("timeout", [])
