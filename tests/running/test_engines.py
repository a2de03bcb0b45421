"""What needs a container engine of its own: restarts, cleaning, Podman, and other users."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.rigs.command import DLM, wait_until
from tests.rigs.engines import private_docker, private_podman
from tests.rigs.needs import need_program, unavailable
from tests.rigs.registry import TINY_IMAGE

pytestmark = pytest.mark.slow

RUN = ("run", "--image", TINY_IMAGE, "--format", "json")
STUCK = "[ -e $DLM_SUITE/mended ] && echo 'performance: 1 fps' && exit; trap '' TERM; touch started; sleep 600"
OTHER_USER = 54321


@pytest.fixture(scope="module")
def engine():
    with private_docker() as started:
        yield started


def start_stuck(dlm, engine, *options):
    dlm.write("stuck.yaml", "models: [{name: stuck, script: stuck.sh, network: host}]")
    dlm.write("stuck.sh", STUCK)
    process = dlm.start(*RUN, "--models", "stuck.yaml", *options, env=engine.env)
    wait_until(lambda: list(dlm.folder.glob("dlm-results/*/jobs/*/*/out/started")))
    return process


def test_a_restart_of_the_engine_is_an_error_that_a_retry_mends(dlm, engine):
    process = start_stuck(dlm, engine, "--retries", "1")

    dlm.write("mended", "")
    engine.restart()

    job = dlm.finish(process).job
    assert (job["status"], job["flaky"]) == ("pass", True)
    assert "ended from outside" in job["notes"][0]
    assert engine.containers() == []


def test_a_kept_container_holds_its_gpu_until_clean_which_spares_all_else(dlm, engine, gpu_host, empty_cache):
    gpu_host(1)
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, network: host}]")
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    live = start_stuck(dlm, engine)
    with engine.client() as client:
        stranger = client.api.create_container(TINY_IMAGE, ["true"])["Id"]

    too_many = dlm(*RUN, "--device", "gpu", "--keep-alive", "--set", "n=1,2", env=engine.env)
    kept = dlm(*RUN, "--device", "gpu", "--keep-alive", env=engine.env)
    waiter = dlm.start("run", "--device", "gpu", "--format", "json", env=engine.env)

    assert (too_many.status, kept.job["status"]) == (2, "pass")
    assert "docker exec" in kept.stderr
    assert any("the kept container" in line for line in waiter.stderr)
    assert dlm("clean", "--dry-run", env=engine.env).stdout.count("would remove the container") == 1
    assert len(engine.containers()) == 3

    cleaned = dlm("clean", "--all", env=engine.env)

    assert "a run is in progress" in cleaned.stderr
    assert dlm.finish(waiter).job["status"] == "pass"
    assert sorted(container["State"] for container in engine.containers()) == ["created", "running"]
    live.terminate()
    dlm.finish(live)
    with engine.client() as client:
        client.api.remove_container(stranger)


def test_another_user_gets_the_gpus_groups_and_owns_every_result(dlm, engine, gpu_host):
    host = gpu_host(1)
    for node in (host.root / "dev/kfd", host.root / "dev/dri/renderD128"):
        os.chown(node, 0, 4242)
        node.chmod(0o660)
    dlm.write(
        "models.yaml",
        """
        defaults: {network: host, script: s.sh}
        models: [{name: plain}, {name: as-root, user: root}, {name: third, user: "777"},
                 {name: late-root, user: root, timeout: 3, args: "600"}]
        """,
    )
    dlm.write(
        "s.sh",
        'set -e; cat /dev/dri/renderD128; mkdir d; touch d/f; echo "performance: $(id -u) uid"; sleep ${1:-0}',
    )
    os.chown(dlm.folder, OTHER_USER, OTHER_USER)
    dlm.folder.chmod(0o755)
    socket_group = (engine.folder / "engine.sock").stat().st_gid
    # The right to read, so that an installation under root's home serves; writing and signals are the user's own.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = [need_program("setpriv"), f"--reuid={OTHER_USER}", f"--regid={OTHER_USER}", f"--groups={socket_group}"]
    env = {**os.environ, **engine.env, "HOME": str(dlm.folder), "DLM_CACHE": str(dlm.folder / "cache")}

    done = subprocess.run(
        [*as_user, *reading, DLM, *RUN, "--device", "gpu"], cwd=dlm.folder, env=env, capture_output=True, text=True
    )

    assert done.stdout, done.stderr
    rows = [(job["status"], Path(job["log"]).read_text().split()[1]) for job in json.loads(done.stdout)["jobs"]]
    assert rows == [("pass", str(OTHER_USER)), ("pass", "0"), ("pass", "777"), ("timeout", "0")]
    files = list((dlm.folder / "dlm-results").rglob("*"))
    assert sum(path.name == "f" for path in files) == 4
    assert {path.stat().st_uid for path in files} == {OTHER_USER}


def test_a_row_claims_no_limit_that_the_engine_dropped(dlm, engine):
    if not os.path.ismount("/sys/fs/cgroup/cpuset"):
        unavailable("only cgroup v1 lets a test take one controller from an engine")
    dlm.write("s.sh", "grep Cpus_allowed_list /proc/self/status; echo 'performance: 1 fps'")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh, network: none, cpus: '0', memory: 256m}]")

    pinned = dlm(*RUN, env=engine.env).job
    with private_docker(without_cgroups=("cpuset", "memory")) as lacking:
        loose = dlm(*RUN, env=lacking.env).job
        doctor = dlm("doctor", env=lacking.env)

    assert Path(pinned["log"]).read_text().split()[1] == "0"
    assert (pinned["attempts"][0]["cores"], pinned["warnings"]) == ([0], [])
    assert (loose["status"], loose["attempts"][0]["cores"]) == ("pass", [])
    assert ["cannot pin" in loose["warnings"][0], "cannot limit" in loose["warnings"][1]] == [True, True]
    assert "the engine cannot pin a container to cores" in doctor.stdout


def test_podman_gives_the_same_rows_and_keeps_nothing(dlm, gpu_host):
    gpu_host(2)
    dlm.write(
        "models.yaml",
        """
        defaults: {network: none}
        models:
          - {name: passes, script: passes.sh, cpus: "0", memory: 256m}
          - {name: hangs, script: hangs.sh, timeout: 2}
          - {name: greedy, script: greedy.sh, memory: 32m}
        """,
    )
    dlm.write("passes.sh", "ls /dev/dri; echo 'performance: 1 fps'")
    dlm.write("hangs.sh", "trap '' TERM; sleep 600")
    dlm.write("greedy.sh", "held=0123456789; while :; do held=$held$held; done")

    with private_podman() as podman:
        result = dlm(*RUN, "--device", "gpu", env=podman.env)
        assert result.statuses == {"passes": "pass", "hangs": "timeout", "greedy": "oom"}, result.stdout
        assert Path(result.jobs[0]["log"]).read_text() == "renderD128\nperformance: 1 fps\n"
        assert (result.jobs[0]["attempts"][0]["cores"], result.jobs[0]["warnings"]) == ([0], [])
        assert podman.containers() == []

        start_stuck(dlm, podman).send_signal(signal.SIGKILL)
        wait_until(lambda: not podman.containers())
