"""Pulls and digests under Docker's containerd store, whose answers are imitated on top of the real engine."""

import os

import pytest
from docker import APIClient
from docker.utils import parse_repository_tag

from runner.errors import SetupError
from runner.releases.origins import ImageOrigin, origin_of
from runner.releases.runtime import prepare_release
from runner.specs.release import Release
from tests.rigs.registry import import_tiny_image

ID = f"sha256:{'1' * 64}"
IN_CONTAINERD = {"Id": ID, "RepoDigests": [f"ubuntu@{ID}"]}


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize(
    ("image", "api_version", "origin"),
    [
        ({"Id": ID, "RepoDigests": []}, "1.41", ImageOrigin(None)),
        ({"Id": ID, "RepoDigests": ["ubuntu@sha256:22"]}, "1.41", ImageOrigin("ubuntu@sha256:22")),
        (IN_CONTAINERD, "1.51", ImageOrigin(None, is_known=False)),
        (IN_CONTAINERD, "1.53", ImageOrigin(None)),
        ({**IN_CONTAINERD, "Identity": {"Pull": [{"Repository": "docker.io/lab/other"}]}}, "1.53", ImageOrigin(None)),
        (
            {**IN_CONTAINERD, "Identity": {"Pull": [{"Repository": "docker.io/library/ubuntu"}]}},
            "1.53",
            ImageOrigin(f"ubuntu@{ID}"),
        ),
    ],
)
def test_only_a_registrys_digest_counts(image, api_version, origin):
    assert origin_of("ubuntu:24.04", image, api_version) == origin


def test_a_local_image_survives_a_refresh_and_a_pulled_one_keeps_its_digest(
    docker_client, registry, discard, monkeypatch, capsys
):
    local = f"{registry.address}/lab/local:1"
    discard(import_tiny_image(docker_client, local, {"mark": os.urandom(4).hex()}))
    source = import_tiny_image(docker_client, f"tiny-{os.urandom(4).hex()}:1", {"mark": os.urandom(4).hex()})
    remote = registry.publish(docker_client, source, "lab/remote:1")
    docker_client.api.remove_image(source)
    inspect = APIClient.inspect_image

    def with_a_digest_for_every_tag(api, name):
        image = inspect(api, name)
        return {**image, "RepoDigests": [f"{parse_repository_tag(tag)[0]}@{image['Id']}" for tag in image["RepoTags"]]}

    def prepare(image, refresh):
        return prepare_release(Release("own", image=image), "docker", timeout_s=0, refresh=refresh)

    monkeypatch.setattr(APIClient, "inspect_image", with_a_digest_for_every_tag)
    monkeypatch.setattr(APIClient, "api_version", "1.51")
    assert prepare(local, refresh=True).image_digest is None
    assert "it may have been built here" in capsys.readouterr().err

    pulled = prepare(remote, refresh=False)
    discard(remote)
    assert pulled.image_digest == prepare(remote, refresh=False).image_digest is not None
    registry.stop()
    with pytest.raises(SetupError, match="cannot pull"):
        prepare(remote, refresh=True)
