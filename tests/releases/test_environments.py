"""Releases without Docker. The wheels are made here, and pip is configured to look nowhere else."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runner.errors import SetupError
from runner.releases.runtime import describe_release, prepare_release
from runner.specs.release import Release
from runner.support import installing
from runner.support.environments import python_with
from runner.support.interpreters import interpreters
from tests.rigs.needs import unavailable
from tests.rigs.rocm import file_server, write_wheel


@pytest.fixture
def wheel(tmp_path, monkeypatch, empty_cache):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "my wheels").replace(" ", "%20").replace("/", "file:///", 1))

    def make(version, *, python="py3", answer=42):
        path = tmp_path / "my wheels" / f"gadget-{version}-{python}-none-any.whl"
        return write_wheel(path, "gadget", version, {"gadget.py": f"answer = {answer}\n"})

    return make


def answer_of(python):
    return subprocess.check_output([python, "-B", "-c", "import gadget; print(gadget.answer)"], text=True).strip()


def test_an_environment_is_made_once_and_mended_when_damaged(wheel, capsys, monkeypatch, tmp_path):
    wheel("1.0")
    (tmp_path / "elsewhere/gadget-1.0.dist-info").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("PIP_USER", "1")
    release = Release("old", pip=("gadget==1.0",), env={"A": "b"})
    assert describe_release(release, "local") == "an environment with gadget==1.0 (to be installed)"
    with ThreadPoolExecutor() as pool:
        runtime, _ = pool.map(lambda _: prepare_release(release, "local", timeout_s=0), range(2))
    assert capsys.readouterr().err.count("installing gadget==1.0\n") == 1
    assert (runtime.packages["gadget"], "pip" in runtime.packages) == ("1.0", False)
    assert (runtime.env["A"], runtime.env["PYTHONPATH"]) == ("b", "")
    folder = Path(runtime.env["VIRTUAL_ENV"])
    assert runtime.env["PATH"].startswith(f"{folder}/bin:")
    assert not list(folder.rglob("*.pyc"))
    assert {path.stat().st_nlink for path in folder.glob("lib/**/gadget.py")} == {1}

    (module,) = folder.glob("lib/*/site-packages/gadget.py")
    os.utime(module, (0, 0))
    assert prepare_release(release, "local", timeout_s=0).build_seconds == 0
    assert capsys.readouterr().err == ""

    module.write_text("answer = 13\n")
    assert answer_of(python_with(release.pip, timeout_s=0)) == "42"
    assert "damaged" in capsys.readouterr().err


def test_a_wheel_on_disk_counts_by_its_content(wheel):
    answers = [answer_of(python_with([str(wheel("1.0", answer=answer))], timeout_s=0)) for answer in (1, 2)]
    assert answers == ["1", "2"]


def test_another_python_is_taken_where_only_that_has_a_wheel(wheel):
    found = interpreters()
    next(found)
    other = next(found, None) or unavailable("there is only one version of Python")
    wheel("1.0", python=f"cp3{other.minor}")
    runtime = prepare_release(Release("old", pip=("gadget==1.0",)), "local", timeout_s=0)
    assert runtime.packages["python"].startswith(f"3.{other.minor}.")


def test_a_version_without_a_wheel_names_the_pythons_that_were_tried(wheel, monkeypatch, empty_cache):
    wheel("1.0", python="cp27")
    monkeypatch.setattr(installing, "interpreters", lambda: [next(interpreters())])
    with pytest.raises(SetupError, match=rf"gadget==1.0 has no wheel .* \(3.{sys.version_info.minor}\)") as raised:
        python_with(["gadget==1.0"], timeout_s=0)
    assert "No matching distribution" in raised.value.log
    assert not [entry for entry in empty_cache.glob("environments/*") if entry.is_dir()]


def test_an_index_that_is_down_is_not_taken_for_a_missing_wheel(tmp_path, monkeypatch, empty_cache):
    with file_server(tmp_path) as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", "//me:hunter22@"))
    monkeypatch.setenv("PIP_RETRIES", "1")
    with pytest.raises(SetupError, match="the package index does not answer") as raised:
        python_with(["gadget==1.0"], timeout_s=0)
    assert "hunter22" not in raised.value.log


def test_installing_has_a_deadline(wheel):
    wheel("1.0")
    with pytest.raises(SetupError, match=r"took longer than 0\.001s"):
        python_with(["gadget==1.0"], timeout_s=0.001)


def test_pythons_are_found_where_uv_and_conda_keep_them(tmp_path, monkeypatch):
    for name in ("PYENV_ROOT", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR", "MAMBA_ROOT_PREFIX", "CONDA_EXE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    for minor, folder in {41: ".local/share/uv/python/x/bin", 42: "miniforge3/envs/x/bin", 43: "shims"}.items():
        program = tmp_path / folder / f"python3.{minor}"
        program.parent.mkdir(parents=True)
        program.write_text("#!/bin/sh\nexit 127\n" if folder == "shims" else f'#!/bin/sh\necho cpython {minor} "$0"\n')
        program.chmod(0o755)
    assert [found.minor for found in interpreters()] == [sys.version_info.minor, 41, 42]


def test_local_and_python_releases_list_their_packages():
    own = prepare_release(Release("local"), "local", timeout_s=0)
    named = prepare_release(Release("mine", python=sys.prefix), "local", timeout_s=0)
    assert own.packages["onnxruntime"] == named.packages["onnxruntime"]
    assert own.packages["python"] == named.packages["python"] == sys.version.split()[0]


@pytest.mark.parametrize(("python", "cause"), [("/no/such/python", "there is no Python"), ("false", "does not work")])
def test_a_python_that_is_none_is_refused(python, cause):
    with pytest.raises(SetupError, match=cause):
        prepare_release(Release("mine", python=python), "local", timeout_s=0)
