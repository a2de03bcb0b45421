"""Real Apptainer: where its images come from, and what its jobs see. The tests of endings run under it too."""

import gzip
import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.rigs.apptainer import with_own_dev
from tests.rigs.command import DLM
from tests.rigs.gpus import GpuHost
from tests.rigs.needs import need_program
from tests.rigs.registry import Registry, ensure_tiny_image, import_tiny_image
from tests.rigs.suites import MadProject

pytestmark = pytest.mark.usefixtures("apptainer")

RUN = ("run", "--executor", "apptainer", "--format", "json")
NO_ENGINE = {"DOCKER_HOST": "unix:///no/engine.sock"}
OTHER_USER = 65534


@pytest.fixture
def tiny(docker_client):
    return ensure_tiny_image(docker_client)


@pytest.fixture
def suite(dlm):
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")


def saved(docker_client, image, path):
    path.write_bytes(b"".join(docker_client.images.get(image).save(named=True)))
    return path


def log_of(job):
    return Path(job["log"]).read_text()


def test_a_model_passes_with_no_network(dlm, base_image):
    packages = sysconfig.get_path("purelib")
    entry = {"name": "m", "onnx": {"prepare": "dlm:prepare/generate.py", "output": "conv.onnx"}}
    entry |= {"mounts": [f"{packages}:/packages"], "env": {"PYTHONPATH": "/packages"}, "duration": "0.1s"}
    dlm.write("s.sh", "cat /proc/net/dev; echo performance: $(grep -c lo: /proc/net/dev) interfaces")
    dlm.write("models.yaml", json.dumps({"models": [entry, {"name": "s", "script": "s.sh", "network": "none"}]}))

    model, script = dlm(*RUN, "--image", base_image).jobs

    assert (model["status"], model["executor"], model["packages"]["os"][:6]) == ("pass", "apptainer", "Debian"), model
    assert model["metrics"]["latency_p50"]["value"] > 0
    assert (script["metrics"]["interfaces"]["value"], "eth" in log_of(script)) == (1, False)


def test_an_archive_is_converted_once_and_a_sif_file_never(dlm, suite, tiny, docker_client, empty_cache):
    archive = saved(docker_client, tiny, dlm.folder / "my image:1.tar")
    archive.write_bytes(gzip.compress(archive.read_bytes(), 1))
    image = ("--image", "docker-archive:my image:1.tar")

    first, second = (dlm("run", *image, "--format", "json", env=NO_ENGINE) for _ in range(2))
    (sif,) = empty_cache.glob("sif/*/image.sif")
    dlm.write("lab/models.yaml", "releases: {r: {image: '../a,b.sif'}}\nmodels: [{name: m, script: ../s.sh}]")
    shutil.move(sif, dlm.folder / "a,b.sif")
    third = dlm("run", "--models", "lab", "--release", "r", "--format", "json", env=NO_ENGINE)

    assert [(one.job["status"], "converting" in one.stderr) for one in (first, second, third)] == [
        ("pass", True),
        ("pass", False),
        ("pass", False),
    ]
    assert len({one.job["image_digest"] for one in (first, second, third)}) == 1


def test_a_registrys_image_is_pulled_once_with_no_engine(dlm, suite, tiny, docker_client, empty_cache, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        docker_client.api.tag(tiny, f"{registry.address}/lab/tiny", "1")
        name = f"{registry.address}/lab/tiny:1"
        docker_client.api.push(name)
        docker_client.api.remove_image(name)
        pulled = dlm(*RUN, "--image", name, env=NO_ENGINE).job
        absent = dlm(*RUN, "--image", f"{registry.address}/lab/absent:1", env=NO_ENGINE).job
    again = dlm(*RUN, "--image", name, env=NO_ENGINE).job

    assert (pulled["status"], again["status"], absent["status"]) == ("pass", "pass", "error")
    assert "cannot convert" in absent["reason"]
    assert "MANIFEST_UNKNOWN" in absent["reason"]


def test_a_dockerfile_is_built_where_there_is_an_engine_and_found_where_there_is_none(dlm, suite, tiny, empty_cache):
    dlm.write("Dockerfile", f"FROM {tiny}\nENV ODD='a`b` $HOME' FROM_IMAGE=7\n")
    dlm.write("s.sh", """[ "$ODD" = 'a`b` $HOME' ] && echo performance: $FROM_IMAGE fps""")
    dlm.write("models.yaml", "releases: {r: {dockerfile: Dockerfile}}\nmodels: [{name: m, script: s.sh}]")

    before = dlm(*RUN, "--release", "r", env=NO_ENGINE).job
    built = dlm("build", "--release", "r", "--executor", "apptainer")
    after = dlm(*RUN, "--release", "r", env=NO_ENGINE).job

    assert (before["status"], "Apptainer builds no Dockerfile" in before["reason"]) == ("error", True)
    assert (built.status, after["status"], after["metrics"]["fps"]["value"]) == (0, "pass", 7)


def test_a_new_push_under_the_same_name_is_taken(dlm, docker_client, empty_cache, tmp_path):
    dlm.write("s.sh", "echo performance: $(cat /version) version")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    seen = []
    with Registry(tmp_path / "registry") as registry:
        name = f"{registry.address}/lab/moving:1"
        for version in "12":
            import_tiny_image(docker_client, name, {"version": version})
            built = dlm("build", "--image", name, "--push", registry.address, "--format", "json")
            for tag in (name, built.json["releases"][0]["pushed"]):
                docker_client.api.remove_image(tag)
            seen.append(dlm(*RUN, "--image", name, "--registry", registry.address, env=NO_ENGINE))
    seen.append(dlm(*RUN, "--image", name, "--registry", registry.address, env=NO_ENGINE))

    assert [one.job["metrics"].get("version", {}).get("value") for one in seen] == [1, 2, 2], seen
    assert "pulled before is used" in seen[-1].stderr


def test_a_file_is_found_again_by_the_repeat_command_and_from_another_folder(dlm, tiny, docker_client):
    saved(docker_client, tiny, dlm.folder / "i.tar")
    dlm.write("s.sh", "/bin/sleep $1; echo performance: 1 fps")
    entry = {"name": "m", "script": "s.sh", "args": "0.6", "timeout": 0.3}
    dlm.write(
        "models.yaml", json.dumps({"models": [entry, entry | {"name": "lost", "args": "9", "env": {"PATH": "/no"}}]})
    )
    elsewhere = dlm.write("other/i.tar", "another").parent

    first = dlm("run", "--image", "i.tar", "--format", "json")
    repeated = dlm(*shlex.split(first.jobs[0]["repeat"])[1:], "--format", "json")
    rerun = dlm(
        "run", "--rerun-failed", first.json["run"], "--results", "../dlm-results", "--format", "json", cwd=elsewhere
    )

    assert [job["status"] for job in (*first.jobs, repeated.job, *rerun.jobs)] == ["timeout"] * 5
    assert "performance" not in log_of(first.jobs[1])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("absent.sif", "is not a file"),
        ("text.sif", "could not start the container"),
        ("text.tar", "not a whole tar"),
        ("/etc", "is a folder"),
    ],
)
def test_a_bad_image_is_an_error_with_its_cause(dlm, suite, name, said):
    dlm.write("text.sif", "no image")
    dlm.write("text.tar", "no image")

    job = dlm(*RUN, "--image", name).job

    assert (job["status"], said in job["reason"]) == ("error", True), job["reason"]


def test_a_failure_to_read_an_images_variables_is_not_remembered(dlm, suite, empty_cache):
    dlm.write("text.sif", "no image")

    said = [dlm(*RUN, "--image", "text.sif").stderr for _ in range(2)]

    assert ["text.sif cannot be checked" in " ".join(text.split()) for text in said] == [True, True]


def test_a_job_gets_its_own_variables_as_typed_and_nothing_of_the_hosts(dlm, tiny):
    odd = "$(touch hit) `id` $HOME 'a' \"b\", c=d\\\ne"
    entry = {"name": "m", "script": "s.sh", "env": {"ODD": odd, "HOME": "/tmp/mine"}, "cap_add": ["SYS_PTRACE"]}
    dlm.write(
        "models.yaml",
        json.dumps({"models": [entry | {"shm_size": "1g", "user": "777", "mounts": ["s.sh:/tmp/dlm-home/a/s.sh"]}]}),
    )
    dlm.write("s.sh", 'printf %s "$ODD" >odd; env; ls /etc/leak /root/.cache; echo "performance: 1 fps"')
    host = {"LEAK": "1", "APPTAINERENV_LEAK": "1", "APPTAINER_BIND": "/etc:/etc/leak", "https_proxy": "http://leak"}

    job = dlm(*RUN, "--image", tiny, env=host).job

    log = log_of(job)
    assert Path(job["log"]).with_name("out").joinpath("odd").read_text() == odd
    assert ("HOME=/tmp/mine\n" in log, "LEAK=" in log, "proxy" in log) == (True, False, False)
    assert log.count("No such file") == 2
    assert job["notes"] == ["not applied under Apptainer: user, shm_size, cap_add"]


@pytest.fixture
def open_folder():
    """One that another user can enter."""
    with tempfile.TemporaryDirectory(prefix="dlm-user-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def test_another_user_sees_only_the_leased_gpu_and_owns_the_files(dlm, tiny, docker_client, open_folder):
    host, home = GpuHost(open_folder / "host", 3), open_folder / "home"
    home.mkdir()
    os.chown(home, OTHER_USER, OTHER_USER)
    saved(docker_client, tiny, home / "tiny.tar")
    (home / "s.sh").write_text(
        "set -e; ls /dev/kfd /dev/dri; cat /dev/dri/*; touch f /tmp/f\n"
        "if [ $1 = 0 ]; then touch ~/f; else head -c 70M /dev/zero >/large; fi\n"
        'echo "performance: $(id -u) uid"; sleep $1'
    )
    entries = [
        {"name": "m", "script": "s.sh", "args": "0"},
        {"name": "late", "script": "s.sh", "args": "600", "timeout": 3, "user": "root"},
    ]
    (home / "models.yaml").write_text(json.dumps({"models": entries}))
    # The right to read, so that an installation under root's home serves. Apptainer does not get it.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = [need_program("setpriv"), f"--reuid={OTHER_USER}", f"--regid={OTHER_USER}", "--clear-groups", *reading]
    command = [DLM, *RUN, "--image", "tiny.tar", "--device", "gpu", "--gpus", "1,2"]
    env = {**os.environ, **host.env, **NO_ENGINE, "HOME": str(home), "DLM_CACHE": str(home / "cache")}

    done = subprocess.run([*with_own_dev(host), *as_user, *command], cwd=home, env=env, capture_output=True, text=True)

    assert done.stdout, done.stderr
    jobs = json.loads(done.stdout)["jobs"]
    assert [(job["status"], job["metrics"].get("uid", {}).get("value")) for job in jobs] == [
        ("pass", OTHER_USER),
        ("timeout", OTHER_USER),
    ], [job["reason"] for job in jobs]
    for job in jobs:
        assert [word for word in log_of(job).split() if "renderD" in word] == [
            f"renderD{128 + job['gpus'][0]['index']}"
        ]
    assert {path.stat().st_uid for path in (home / "dlm-results").rglob("*")} == {OTHER_USER}


def test_a_gpu_that_apptainer_leaves_out_is_an_error(dlm, suite, tiny, gpu_host):
    gpu_host(1)

    job = dlm(*RUN, "--image", tiny, "--device", "gpu").job

    assert (job["status"], "/dev/kfd" in job["reason"]) == ("error", True), job["reason"]


def test_a_mad_model_may_write_in_its_image(dlm, base_image):
    MadProject(dlm.folder).add("m", "mkdir /data_of_mine && ls -d ~/.bashrc && pwd && echo performance: 1 fps")

    job = dlm(*RUN, "--image", base_image, "--device", "cpu").job

    assert (job["status"], "/root/.bashrc\n/myworkspace/run_directory" in log_of(job)) == ("pass", True)


def test_doctor_knows_it(dlm, apptainer):
    def check(**env):
        return {one["name"]: one for one in dlm("doctor", "--format", "json", env=env).json["checks"]}["apptainer"]

    without = os.pathsep.join(one for one in os.get_exec_path() if not Path(one, "apptainer").exists())
    assert (check()["status"], check()["detail"][:5], check(PATH=without)["status"]) == ("ok", "1.4.5", "absent")
