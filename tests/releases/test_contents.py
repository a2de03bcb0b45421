"""The version of ROCm and its packages, in an image and on the host, in each of AMD's layouts."""

import os
import subprocess

import pytest

from runner.releases import transfers
from runner.releases.contents import Contents, contents_of, parse_contents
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


def test_a_script_runs_in_an_image_in_one_request(docker_client, discard):
    name = f"tiny-{os.urandom(4).hex()}:1"
    discard(import_tiny_image(docker_client, name, {"greeting": "hello"}))

    assert subprocess.check_output(transfers.request("run", name, "cat /greeting")) == b"hello"
    assert docker_client.api.containers(all=True, filters={"ancestor": name}) == []


def test_an_image_that_has_gone_costs_only_its_list_of_packages(docker_client, empty_cache, capfd):
    assert contents_of("sha256:" + "0" * 64, "gone") == Contents()
    assert "will not list the packages of gone: No such image" in capfd.readouterr().err


def test_an_engine_that_has_gone_costs_only_the_list_of_packages(tmp_path, monkeypatch, empty_cache, capfd):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    assert contents_of("sha256:" + "0" * 64, "box") == Contents()
    assert "will not list the packages of box: no container engine answers" in capfd.readouterr().err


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
