"""The version of ROCm and its packages, in an image and on the host, in each of AMD's layouts."""

import os

import pytest

from runner.releases.contents import contents_of, parse_contents
from runner.releases.packages import host_rocm
from tests.rigs.registry import import_tiny_image

LAYOUTS = [
    ({".info/version": "6.0.2-115\n", ".info/version-dev": "6.0.2-115\n"}, "6.0.2"),
    ({".info/version-dev": "5.7.1-98\n"}, "5.7.1"),
    ({".info/version": "7.14.0", ".info/version-dev": "7.14.0"}, "7.14.0"),
    ({"core-7.14/.info/version": "7.14.1", "core-10.0/.info/version": "10.0.0"}, "10.0.0"),
    ({"core/.info/version": "7.14.1\n", "core-10.0/.info/version": "10.0.0\n"}, "7.14.1"),
]


@pytest.mark.parametrize(("files", "version"), LAYOUTS)
def test_the_hosts_rocm(dlm, monkeypatch, files, version):
    for name, text in files.items():
        dlm.write(f"rocm/{name}", text)
    monkeypatch.setenv("ROCM_PATH", str(dlm.folder / "rocm"))
    assert host_rocm() == {"rocm": version}


@pytest.mark.parametrize(("files", "version"), LAYOUTS[2:])
def test_an_images_rocm(docker_client, discard, files, version):
    name = f"tiny-{os.urandom(4).hex()}:1"
    discard(import_tiny_image(docker_client, name, {f"opt/rocm/{path}": text for path, text in files.items()}))
    assert contents_of(docker_client.images.get(name).id, name).packages == {"rocm": version}


def test_therocks_packages_are_named_without_their_release():
    listing = """
        system amdrocm-blas10.1 10.1.0-1
        system amdrocm-blas10.1-gfx942 10.1.0-1
        system amdrocm-blas-dev10.1 10.1.0-1
        system amdrocm-runtime10.1 10.1.0-1
        system amdrocm-runtime7.14 7.14.1-2
        system amdrocm10-migraphx 2.18.0-1
        system amdrocm-jpeg10.1 10.1.0-1
        metadata onnxruntime_ep_migraphx-1.0.0+rocm10.1.0.dist-info
    """
    assert parse_contents(listing).packages == {
        "onnxruntime-ep-migraphx": "1.0.0+rocm10.1.0",
        "system:amdrocm-blas": "10.1.0-1",
        "system:amdrocm-migraphx": "2.18.0-1",
        "system:amdrocm-runtime": "7.14.1-2, 10.1.0-1",
    }
