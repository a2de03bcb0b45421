import os
import time
from contextlib import suppress

import psutil
import pytest

from runner.doctor.hardware import _Tester, release_of_the_host
from runner.errors import UsageError
from runner.machine.gpus import discover_gpus
from runner.machine.leases import try_lease
from runner.records import Gpu
from runner.releases.table import find_release
from runner.suite.jobs import Target
from runner.suite.planning import Overrides
from tests.rigs.gpus import ROCMINFO
from tests.rigs.registry import import_tiny_image


@pytest.fixture
def no_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}


def checks(result, name):
    return [(check["status"], check["detail"]) for check in result.json["checks"] if check["name"] == name]


def test_a_bare_machine_is_sound_and_told_what_it_lacks(dlm, no_engine):
    result = dlm("doctor", env=no_engine)
    assert result.status == 0
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "ok release local can run here" in lines
    assert any("release migraphx-ref" in line for line in lines)
    assert "absent release cpu it needs a container engine" in lines
    assert "absent release rocm-X.Y it needs an AMD GPU" in lines
    assert "Start Docker or set DOCKER_HOST" in result.stdout


def test_a_named_release_that_cannot_run_and_a_bad_cache_exit_3(dlm, no_engine):
    result = dlm("doctor", "--rocm", "6.0", "--format", "json", env={**no_engine, "DLM_CACHE": dlm.write("file", "")})
    assert result.status == 3
    assert checks(result, "release rocm-6.0") == [("problem", "it needs an AMD GPU")]
    assert checks(result, "cache")[0][0] == "problem"


def test_gpus_are_listed_with_their_holders(dlm, gpu_host, no_engine):
    gpu_host(2)
    lease = try_lease(discover_gpus()[1:])
    env = {**no_engine, "HIP_VISIBLE_DEVICES": 1, "https_proxy": "http://me:hunter22@127.0.0.1:1"}
    output = " ".join(dlm("doctor", env=env).stdout.split())
    lease.release()
    assert "1 amd 0000:11:00.0 gfx90a 64 GiB renderD129 Stand-in GPU" in output
    assert "other runs hold GPU 1" in output
    assert "jobs do not inherit HIP_VISIBLE_DEVICES" in output
    assert "the proxy http://me:***@127.0.0.1:1" in output


def test_a_card_without_its_driver(dlm, gpu_host, no_engine):
    host = gpu_host(0)
    host.write("sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002\n")
    host.write("sys/bus/pci/devices/0000:03:00.0/class", "0x038000\n")
    assert "modprobe amdgpu" in dlm("doctor", env=no_engine).stdout


def test_a_release_is_held_against_the_gpus_and_the_driver(dlm, gpu_host, no_engine):
    gpu_host(3, gfx_target_version=[100306, 90010, 120001], driver="6.16.13")
    dlm.write(
        "models.yaml",
        """
        releases:
          old: {python: python3, gpu: amd, rocm: 6.0.2, archs: [gfx90a]}
          other: {python: python3, gpu: amd, archs: [gfx942]}
        models: [{name: m, script: s.sh}]
        """,
    )
    result = dlm("doctor", "--release", "old", "--release", "other", "--format", "json", env=no_engine)
    assert result.status == 3
    assert [status for status, _ in checks(result, "release old")] == ["ok", "warning", "warning"]
    assert "no kernels for GPU 2 (gfx1201 at 0000:12:00.0)" in checks(result, "release old")[1][1]
    assert "amdgpu 6.16.13 with ROCm 6.3 or later" in checks(result, "release old")[2][1]
    assert "no kernels for GPU 1, 2 (gfx90a, gfx1201)" in checks(result, "release other")[0][1]
    assert checks(result, "integrated") == [
        ("ok", "GPU 0 (gfx1036 at 0000:10:00.0) is taken only when --gpus names it")
    ]
    assert "rocm-7.2" in checks(result, "rocm")[0][1]
    assert "rocm-6.0" not in checks(result, "rocm")[0][1]


@pytest.mark.parametrize(
    ("folder", "version", "release"),
    [
        ("", "6.2.2-116", "6.2.0"),
        ("", "6.3.0-39", "6.3"),
        ("", "7.1.1", "7.1.1"),
        ("", "7.2.9", "7.2.4"),
        ("core-7.13", "7.13.0", "7.13"),
        ("core-7.14", "7.14.0", "7.14"),
        ("core-10.0", "10.0.0", "10.0"),
        ("core-10.1", "10.1.3", "10.1"),
        ("core-10.2", "10.2.0", "10.2"),
    ],
)
def test_the_hardware_checks_take_therelease_of_the_host(dlm, gpu_host, monkeypatch, folder, version, release):
    gpu_host(1)
    dlm.write(f"rocm/{folder}/.info/version", version)
    monkeypatch.setenv("ROCM_PATH", str(dlm.folder / "rocm"))
    assert release_of_the_host(discover_gpus()[0]) in (f"rocm-{release}", f"rocm-{release}.0")


def test_the_hardware_checks_do_not_take_another_series(dlm, gpu_host, monkeypatch):
    gpu_host(1)
    dlm.write("rocm/.info/version", "7.12.0")
    monkeypatch.setenv("ROCM_PATH", str(dlm.folder / "rocm"))
    with pytest.raises(UsageError, match=r"none for this host's ROCm 7\.12\.0. Name one, such as --rocm 6\.2\."):
        release_of_the_host(discover_gpus()[0])


def test_the_hardware_checks_need_a_gpu(dlm, no_engine):
    result = dlm("doctor", "--hardware", "--rocm", "6.0", env=no_engine)
    assert (result.status, result.stdout) == (3, "")
    assert "needs a GPU" in result.stderr


def test_the_hardware_checks_need_the_releases_kind_of_gpu(dlm, gpu_host, no_engine, tmp_path):
    gpu_host(1)
    result = dlm("doctor", "--hardware", "--release", "cuda", env={**no_engine, "TMPDIR": tmp_path})
    assert (result.status, result.stdout) == (3, "")
    assert "cuda needs an NVIDIA GPU" in result.stderr


def test_the_hardware_checks_find_a_container_that_sees_too_much(dlm, gpu_host, docker_client, tmp_path):
    gpu_host(2)
    leaky = ROCMINFO.replace("${ROCR_VISIBLE_DEVICES-$nodes}", "${nodes:+0 1}")
    image = import_tiny_image(docker_client, f"leaky-{os.urandom(4).hex()}:1", {"opt/rocm/bin/rocminfo": leaky})
    try:
        result = dlm("doctor", "--hardware", "--image", image, "--format", "json", env={"TMPDIR": tmp_path})
    finally:
        docker_client.api.remove_image(image, force=True)
    assert result.status == 1
    assert [status for status, _ in checks(result, "pinning")] == ["ok", "problem", "problem", "ok"]
    assert "a job on GPU 1: ROCm sees gfx90a at 10:00, gfx90a at 11:00" in checks(result, "pinning")[2][1]
    assert {status for status, _ in checks(result, "model")} == {"problem"}


@pytest.mark.slow
def test_the_hardware_checks_pass_where_all_works(dlm, gpu_host, no_engine, tmp_path):
    """MIGraphX's reference target stands in for the GPU, whose sensors show use while a worker lives."""
    host = gpu_host(1)
    dlm.write("rocm/bin/rocminfo", ROCMINFO).chmod(0o755)
    env = {**no_engine, "ROCM_PATH": tmp_path / "rocm", "TMPDIR": tmp_path}
    with (tmp_path / "progress.txt").open("w") as progress:
        doctor = dlm.start(
            "doctor", "--hardware", "--release", "migraphx-ref", "--format", "json", env=env, stderr=progress
        )
    while doctor.poll() is None:
        with suppress(psutil.Error):
            children = psutil.Process(doctor.pid).children()
            host.set_sensors(0, busy_percent=90 * any("launch.py" in " ".join(one.cmdline()) for one in children))
        time.sleep(0.2)
    result = dlm.finish(doctor)
    assert [check for check in result.json["checks"] if check["status"] == "problem"] == []
    assert result.status == 0
    assert checks(result, "pinning") == [("ok", "a job on no GPU sees none"), ("ok", "a job on GPU 0 sees just that")]
    assert ("ok", "smoke-conv-int8 with migraphx, on ref") in checks(result, "model")
    assert checks(result, "load")[0][0] == "ok"
    assert checks(result, "timeout") == [("ok", "a job that was ended left its GPU idle")]


def test_migraphx_ref_cannot_run_where_it_cannot_be_fetched(dlm, no_engine, tmp_path):
    env = {**no_engine, "DLM_CACHE": tmp_path / "empty", "DLM_DEBIAN_KEYRING": tmp_path / "none.gpg"}
    result = dlm("doctor", "--format", "json", env=env)
    assert [status for status, _ in checks(result, "release migraphx-ref")] == ["absent"]


def test_the_hardware_checks_load_no_saved_program(tmp_path):
    tester = _Tester(Target(find_release("migraphx-ref", {}), None), [Gpu(0, "amd")], tmp_path, Overrides())
    assert {job.work.recompile for _, job in tester._model_jobs()} == {True}
