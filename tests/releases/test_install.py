"""The scripts that install wheels inside the built-in Dockerfiles."""

import runpy
from types import SimpleNamespace

import pytest

from runner.releases.table import find_release, with_arguments
from runner.releases.verification import failed_download_remedy
from runner.support.bundled import bundled
from tests.rigs.rocm import file_server

install = SimpleNamespace(**runpy.run_path(str(bundled("dockerfiles", "install.py"))))
link_libraries = SimpleNamespace(**runpy.run_path(str(bundled("dockerfiles", "link_libraries.py"))))
AMDS_NAME = "onnxruntime_rocm-inference-1.17.0-cp310-cp310-linux_x86_64.whl"


def test_a_wheel_is_fetched_with_its_login_and_renamed(dlm, tmp_path, capsys):
    with file_server(dlm.write(f"served/{AMDS_NAME}", "wheel").parent, login="me:p@ss") as server:
        wheel = install.fetch(f"{server.url.replace('//', '//me:p%40ss@')}/{AMDS_NAME}?signature=abc", tmp_path)
    assert (wheel.name, wheel.read_text()) == ("onnxruntime_rocm-1.17.0-cp310-cp310-linux_x86_64.whl", "wheel")
    assert capsys.readouterr().out == f"Downloading {server.url}/{AMDS_NAME}\n"


def test_a_missing_wheel_is_asked_for_once(tmp_path):
    with file_server(tmp_path) as server, pytest.raises(SystemExit, match=r"ERROR: cannot download .* 404") as end:
        install.fetch(f"{server.url}/{AMDS_NAME}", tmp_path)
    assert server.requests == [f"/{AMDS_NAME}"]
    release = find_release("rocm-7.0.2", {})
    remedy = failed_download_remedy(release, str(end.value))
    assert "rocm-7.0.2's WHEEL_URL is not verified (seen only in third parties' files); --wheel-url" in remedy
    assert failed_download_remedy(with_arguments(release, {"WHEEL_URL": server.url}), str(end.value)) == ""


@pytest.mark.parametrize(
    ("wheel", "kept"),
    [
        ("onnxruntime-1.30.0-cp312-cp312-linux_x86_64.whl", ["onnxruntime-ep-migraphx==1.0.0+rocm10.1.0"]),
        ("onnxruntime_ep_migraphx-1.1.0-py3-none-any.whl", ["onnxruntime==1.29.0"]),
        ("onnxruntime_migraphx-1.23.2-cp312-cp312-linux_x86_64.whl", []),
    ],
)
def test_a_wheel_replaces_only_what_it_cannot_go_with(wheel, kept):
    others = ["--extra-index-url https://lab.example/onnxruntime/", "migraphx==2.18.0", "onnx"]
    requirements = [*others, "onnxruntime==1.29.0", "onnxruntime-ep-migraphx==1.0.0+rocm10.1.0"]
    assert [line for line in requirements if not install.is_replaced(line, wheel)] == [*others, *kept]


@pytest.mark.parametrize(
    ("rocm", "library"),
    [
        ("rocm/core-7.14", "packages/migraphx/lib/libmigraphx_c.so.3.0.71400"),
        ("rocm/core-10.1", "rocm/extras-10/lib/libmigraphx_c.so.3"),
        ("rocm", "rocm/lib/libmigraphx_c.so.3"),
    ],
)
def test_rocm_and_migraphx_are_found_in_each_layout(dlm, tmp_path, monkeypatch, rocm, library):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    places = (tmp_path / "links", tmp_path / "rocm", tmp_path / "packages")
    places[0].mkdir()
    with pytest.raises(SystemExit, match=r"the base has no ROCm .* --base-image"):
        link_libraries.main(*places)
    dlm.write(f"{rocm}/.info/version", "version")
    with pytest.raises(SystemExit, match="Add migraphx-libs to REQUIREMENTS"):
        link_libraries.main(*places)
    dlm.write(library, "library")
    link_libraries.main(*places)
    assert (tmp_path / "links/rocm/.info/version").read_text() == "version"
    assert (tmp_path / "links/migraphx/libmigraphx_c.so.3").read_text() == "library"
