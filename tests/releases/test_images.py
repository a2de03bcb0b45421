"""Building, pulling and pushing, against the real engine and a real registry."""

import base64
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from runner.errors import SetupError
from runner.releases import contents, transfers
from runner.releases.images import built_images, push_release
from runner.releases.runtime import planned_image, prepare_release
from runner.specs.release import Release
from tests.rigs.command import wait_until
from tests.rigs.needs import unavailable
from tests.rigs.registry import LOGIN, Registry, import_tiny_image
from tests.rigs.rocm import everything_in, output_of, private_certificate


def prepare(release, **options):
    return prepare_release(release, "docker", **{"timeout_s": 0, **options})


def write_suite(dlm, steps, release="{dockerfile: Dockerfile}"):
    dlm.write("Dockerfile", steps)
    dlm.write("job.sh", "cat /made; echo 'performance: 1 fps'")
    dlm.write(
        "models.yaml",
        f"defaults: {{release: own}}\nreleases: {{own: {release}}}\nmodels: [{{name: a, script: job.sh}}]",
    )


def containers_running(client, mark):
    return [one for one in client.api.containers(all=True, trunc=False) if mark in one["Command"]]


def test_an_image_is_built_once_and_again_after_its_base_changed(dlm, base, docker_client, monkeypatch):
    release = Release("own", dockerfile=str(dlm.write("Dockerfile", f"FROM {base}\nCOPY . /in\n")))
    first = prepare(release)
    assert first.build_seconds > 0
    assert "python" not in first.packages
    assert output_of(docker_client, first.image_id, "ls -A /in") == "Dockerfile\n"
    assert docker_client.images.get(planned_image(release)).id == first.image_id
    assert {first.image, planned_image(release)} <= set(built_images(docker_client))
    assert base not in built_images(docker_client)

    with monkeypatch.context() as patch:
        patch.delattr(transfers, "run_process")
        patch.delattr(contents, "run_process")
        assert prepare(release) == replace(first, build_seconds=0)

    docker_client.api.tag(first.image_id, *base.split(":"))
    assert prepare(release).image != first.image


def test_two_runs_build_once_and_a_failed_image_costs_only_its_jobs(dlm, base, docker_client):
    write_suite(dlm, f"FROM {base}\nRUN echo made > /made\n", "{dockerfile: Dockerfile}, bad: {dockerfile: Bad}")
    dlm.write("Bad", f"FROM {base}\nRUN echo 'E: Unable to locate package {base}' && exit 100\n")
    other = dlm.start("build")
    result = dlm("run", "--release", "bad,own", "--format", "json")
    assert (result.stderr + dlm.finish(other).stderr).count("building the image of own\n") == 1
    bad, own = result.jobs
    assert (result.status, bad["status"], own["status"]) == (1, "error", "pass")
    assert "exited with status 100" in bad["reason"]
    assert f"\nE: Unable to locate package {base}\n" in Path(bad["log"]).read_text()
    assert "FTP_PROXY" not in Path(bad["log"]).read_text()
    assert not containers_running(docker_client, base)


def test_build_says_why_it_failed_and_no_cache_repeats_a_step(dlm, base):
    write_suite(dlm, f"FROM {base}\nARG FAIL\nRUN [ -z $FAIL ] || {{ echo ERROR: $FAIL; exit 1; }}\n")
    failed = dlm("build", "--build-arg", "FAIL=planted", "--build-arg", "FIAL=1")
    assert (failed.status, "| ERROR: planted" in failed.stdout) == (1, True)
    assert "has no ARG FIAL, so its value has no effect. Did you mean 'FAIL'?" in failed.stderr
    first, again = (dlm("build", "--format", "json", *more).json["releases"][0] for more in ([], ["--no-cache"]))
    assert (first["image"], first["image_id"] == again["image_id"]) == (again["image"], False)
    assert dlm("build").stdout == f"own: {first['image']} (already there)\n"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_build_ends_with_dlm(dlm, base, docker_client, ending):
    write_suite(dlm, f"FROM {base}\nRUN trap '' TERM; sleep 900; echo {base}\n")
    process = dlm.start("build")
    wait_until(lambda: any(one["State"] == "running" for one in containers_running(docker_client, base)), 300)
    process.send_signal(ending)
    assert dlm.finish(process).status == (130 if ending == signal.SIGINT else -9)
    wait_until(lambda: not containers_running(docker_client, base))


def test_a_build_has_a_deadline(dlm, base, docker_client):
    release = Release("own", dockerfile=str(dlm.write("Dockerfile", f"FROM {base}\nRUN sleep 900; echo {base}\n")))
    with pytest.raises(SetupError, match="ran out of time"):
        prepare(release, timeout_s=4)
    wait_until(lambda: not containers_running(docker_client, base))


def _buildkit_path():
    for folder in os.get_exec_path():
        if Path(folder, "docker").exists():
            env = {**os.environ, "DOCKER_BUILDKIT": "1"}
            if (
                b"--secret"
                in subprocess.run([f"{folder}/docker", "build", "--help"], capture_output=True, env=env).stdout
            ):
                return f"{folder}:{os.environ['PATH']}"
    return unavailable("no `docker` command has BuildKit")


@pytest.mark.parametrize("builder", ["classic", "buildkit"])
def test_steps_get_the_proxy_certificate_and_secrets_and_the_image_keeps_none(dlm, base, docker_client, builder):
    certificate = private_certificate(dlm.folder)
    line = certificate.read_text().splitlines()[2]
    dlm.write("check", 'echo "$TOKEN $https_proxy $HTTPS_PROXY $PIP_INDEX_URL $MIRROR" | tr a-z A-Z >> /made\n')
    mount = "--mount=type=cache,target=/cache" if builder == "buildkit" else ""
    steps = f"""
        FROM {base}
        ARG TOKEN
        ARG MIRROR
        ARG HEADER
        ARG https_proxy
        ENV https_proxy=$https_proxy
        COPY check /
        RUN {mount} . /check; echo "the token is $TOKEN"; cat $SSL_CERT_FILE | tr a-zA-Z A-Za-z > /swapped
        RUN ["sh", "/check"]
    """
    write_suite(dlm, steps)
    env = {
        "TOKEN": "it's a $(token)",
        "LAB_API_KEY": "undeclared-word",
        "https_proxy": "http://me:proxy-word@proxy.invalid",
        "PIP_INDEX_URL": "https://me:index-word@index.invalid",
        "SSL_CERT_FILE": certificate,
        "PATH": _buildkit_path() if builder == "buildkit" else os.environ["PATH"],
    }
    options = [
        "--secret",
        "TOKEN",
        "--build-arg",
        f"TOKEN={env['TOKEN']}",
        "--build-arg",
        "MIRROR=ftp://me:mirror-word@x",
        "--build-arg",
        "HEADER=Bearer undeclared-word",
    ]
    result = dlm("build", *options, "--format", "json", env=env)
    (built,) = result.json["releases"]
    assert built["status"] == "pass", built
    try:
        given = [env["TOKEN"], env["https_proxy"], env["https_proxy"], env["PIP_INDEX_URL"], "ftp://me:mirror-word@x"]
        seen = output_of(docker_client, built["image"], "cat /made /swapped")
        assert seen.splitlines()[:2] == [" ".join(given).upper()] * 2
        assert line.swapcase() in seen
        kept = everything_in(docker_client, built["image"]) + (result.stdout + result.stderr).encode()
        for private in (
            "a $(token)",
            "proxy-word",
            "proxy.invalid",
            "index-word",
            "mirror-word",
            "undeclared-word",
            line,
        ):
            assert kept.count(private.encode()) == 0, private
    finally:
        docker_client.api.remove_image(built["image_id"], force=True)


def test_a_named_context_is_a_stage_of_its_own(dlm, base, docker_client):
    dlm.write("common/tool", "tool\n")
    steps = f"FROM {base}\nFROM {base}\nCOPY --from=tools tool /tool\nCOPY --from=0 /name /first\n"
    dockerfile = dlm.write("docker/Dockerfile", steps)
    runtime = prepare(Release("mad", dockerfile=str(dockerfile), named_contexts={"tools": str(dlm.folder / "common")}))
    assert output_of(docker_client, runtime.image_id, "cat /tool /first") == f"tool\n{base}"


def test_an_image_is_pulled_only_when_absent_and_with_the_users_login(docker_client, tmp_path, monkeypatch):
    mark = os.urandom(4).hex()
    local = import_tiny_image(docker_client, f"tiny-{mark}:1", {"opt/rocm/.info/version": f"6.4.1-{mark}"})
    with Registry(tmp_path / "registry", login=True) as registry:
        release = Release("rc5", image=registry.publish(docker_client, local, "lab/rc:5"))
        docker_client.api.remove_image(local)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        with pytest.raises(SetupError, match="docker login"):
            prepare(release)
        login = {"auth": base64.b64encode(":".join(LOGIN).encode()).decode()}
        (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.address: login}}))
        with pytest.raises(SetupError, match="Check the name and the tag"):
            prepare(replace(release, image=f"{release.image}6"))
        pulled = prepare(release)
    try:
        assert pulled.image_digest.startswith(f"{registry.address}/lab/rc@sha256:")
        assert pulled.packages == {"rocm": "6.4.1"}
        assert prepare(release).image_id == pulled.image_id
        with pytest.raises(SetupError, match="cannot pull"):
            prepare(release, refresh=True)
    finally:
        docker_client.api.remove_image(release.image)


def test_a_node_pulls_what_was_pushed_and_needs_no_base(dlm, base, docker_client, registry):
    remote_base = registry.publish(docker_client, base, "lab/base:1")
    write_suite(dlm, f"FROM {remote_base}\nRUN echo made > /made\n")
    release = Release("own", dockerfile=str(dlm.folder / "Dockerfile"))
    with pytest.raises(SetupError, match="dlm build --push"):
        prepare(release, registry=registry.address)
    (built,) = dlm("build", "--push", registry.address, "--format", "json").json["releases"]
    docker_client.api.remove_image(built["image_id"], force=True)
    docker_client.api.remove_image(remote_base)

    on_node = prepare(release, registry=registry.address)
    try:
        assert (on_node.image, on_node.image_id) == (built["pushed"], built["image_id"])
        assert not docker_client.images.list(remote_base)
        registry.stop()
        assert prepare(release, registry=registry.address).image_id == built["image_id"]
        with pytest.raises(SetupError, match="cannot push"):
            push_release(release, on_node, registry.address, timeout_s=3)
    finally:
        docker_client.api.remove_image(on_node.image_id, force=True)


def test_a_bad_name_and_a_missing_dockerfile_are_errors_of_their_jobs(dlm, docker_client):
    write_suite(dlm, "", "{image: 'Not/A:Name:'}, empty: {dockerfile: Dockerfile}")
    result = dlm("run", "--release", "own,empty", "--format", "json")
    assert [job["status"] for job in result.jobs] == ["error", "error"]
    assert "invalid reference format" in result.jobs[0]["reason"]
    assert "starts with FROM" in result.jobs[1]["reason"]
