"""A base whose apt key has expired, with real keys and a really signed source."""

import pytest

from runner.support.bundled import bundled
from tests.rigs.rocm import ensure_expired_rocm_base, file_server, output_of, write_wheel


@pytest.fixture(scope="module")
def expired_base(docker_client, base_image):
    return ensure_expired_rocm_base(docker_client, base_image)


def install(client, image, key, before="true"):
    """The output of the script that the Dockerfiles install packages with. The container has no network."""
    script = f'{before}; ROCM_KEY_URL=copy:{key} sh -c "$SCRIPT" sh migraphx; echo "status $?"'
    env = {"SCRIPT": bundled("dockerfiles", "apt_install.sh").read_text()}
    container = client.containers.run(image, ["sh", "-c", script], environment=env, network_mode="none", detach=True)
    try:
        container.wait()
        return container.logs().decode()
    finally:
        container.remove(force=True)


def test_an_old_base_builds_with_the_renewed_key_and_the_wheels_numpy(dlm, docker_client, expired_base, discard):
    """AMD's wheel for 6.2 demands the very numpy that it was built with."""
    served = dlm.write("served/rocm.gpg.key", output_of(docker_client, expired_base, "cat /srv/keys/renewed")).parent
    for version in ("1.24.4", "1.26.4", "2.1.0"):
        write_wheel(served / f"index/numpy/numpy-{version}-py3-none-any.whl", "numpy", version, {})
    wheel = served / "rocm-rel-6.2/onnxruntime_rocm-1.18.0-cp311-cp311-linux_x86_64.whl"
    write_wheel(wheel, "onnxruntime_rocm", "1.18.0", {}, "Requires-Dist: numpy==1.24.4\n")
    with file_server(served) as server:
        options = ["--base-image", expired_base, f"--build-arg=ROCM_KEY_URL={server.url}/rocm.gpg.key"]
        env = {"DLM_WHEEL_MIRROR": server.url, "PIP_INDEX_URL": f"{server.url}/index"}
        (built,) = dlm("build", "--rocm", "6.2", *options, "--format", "json", env=env).json["releases"]
    assert built["status"] == "pass", built["reason"]
    discard(built["image_id"])
    assert {"system:migraphx": "2.8.0", "numpy": "1.24.4"}.items() <= built["packages"].items()
    assert "/rocm.gpg.key" in server.requests


def test_a_key_that_a_source_names_is_renewed_where_it_lies(docker_client, expired_base):
    before = """mkdir -p /etc/apt/keyrings && gpg -q --import /etc/apt/trusted.gpg && rm /etc/apt/trusted.gpg
        gpg --armor --export > /etc/apt/keyrings/rocm.asc
        echo 'deb [signed-by=/etc/apt/keyrings/rocm.asc] file:/srv/apt ./' > /etc/apt/sources.list"""
    output = install(docker_client, expired_base, "/srv/keys/renewed", before)
    assert "EXPKEYSIG" in output
    assert output.count("Renewed the signing key") == 1
    assert output.endswith("status 0\n")


@pytest.mark.parametrize(
    ("key", "fault"),
    [("stranger", "holds no current copy"), ("expired", "holds no current copy"), ("absent", "cannot be downloaded")],
)
def test_no_other_key_will_do(docker_client, expired_base, key, fault):
    output = install(docker_client, expired_base, f"/srv/keys/{key}")
    assert (fault in output, "--build-arg ROCM_KEY_URL" in output, "Renewed" in output) == (True, True, False)
    assert output.endswith("status 1\n")


def test_a_stranger_beside_the_renewed_key_is_not_trusted(docker_client, expired_base):
    before = """cat /srv/keys/renewed /srv/keys/stranger > /srv/keys/both && cp -r /srv/apt /srv/other
        cp /srv/keys/strangers-InRelease /srv/other/InRelease; echo 'deb file:/srv/other ./' >> /etc/apt/sources.list"""
    output = install(docker_client, expired_base, "/srv/keys/both", before)
    assert "NO_PUBKEY" in output.partition("Renewed the signing key in /etc/apt/trusted.gpg")[2]
    assert output.endswith("status 100\n")


@pytest.mark.parametrize(("before", "status"), [("true", 0), ("rm /srv/apt/Packages", 100)])
def test_no_key_is_asked_for_unless_one_has_expired(docker_client, rocm_base, before, status):
    output = install(docker_client, rocm_base, "/absent", before)
    assert ("apt key" in output, output.endswith(f"status {status}\n")) == (False, True), output
