import os
from contextlib import suppress

import pytest

from tests.rigs.registry import Registry, import_tiny_image
from tests.rigs.rocm import ensure_rocm_base
from tests.rigs.suites import in_folder

__all__ = ["in_folder"]


@pytest.fixture
def base(docker_client):
    """A tiny image of the test's own. Whatever is built on it is removed afterwards."""
    name = f"tiny-{os.urandom(4).hex()}:1"
    import_tiny_image(docker_client, name, {"name": name})
    first = docker_client.api.inspect_image(name)["Id"]
    yield name
    remove_with_descendants(docker_client, first)


def remove_with_descendants(client, image_id):
    images = client.api.images(all=True)
    doomed = [image_id]
    for parent in doomed:
        doomed += [image["Id"] for image in images if image["ParentId"] == parent]
    for image in reversed(doomed):
        with suppress(OSError):
            client.api.remove_image(image, force=True)


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path / "registry") as running:
        yield running


@pytest.fixture(scope="session")
def rocm_base(docker_client, base_image):
    return ensure_rocm_base(docker_client, base_image)


@pytest.fixture
def discard(docker_client):
    """Takes images to remove after the test."""
    images = []
    yield images.append
    for image in images:
        docker_client.api.remove_image(image, force=True)
