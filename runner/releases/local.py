"""Releases that run without a container: dlm's own environment, one that exists, or one that pip fills."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import time
from pathlib import Path

import msgspec

from runner.errors import SetupError
from runner.releases.packages import host_rocm, python_packages
from runner.specs.release import Release, Runtime
from runner.support.environments import has_environment, python_with
from runner.support.processes import run_process

_START_TIMEOUT_S = 120
_MARK = "dlm-python "
_PROBE = f"import json, sys; print('\\n{_MARK}' + json.dumps(['%d.%d.%d' % sys.version_info[:3], sys.path]))"


def local_runtime(release: Release, *, timeout_s: float) -> Runtime:
    if release.pip:
        started, existed = time.monotonic(), has_environment(release.pip)
        python = python_with(release.pip, timeout_s=timeout_s)
        seconds = 0.0 if existed else time.monotonic() - started
        # Packages from elsewhere would stand in for the ones under test.
        isolating = {name: "" for name in ("PYTHONPATH", "PYTHONHOME") if name in os.environ}
        return _runtime(release, python, {"VIRTUAL_ENV": str(python.parent.parent), **isolating}, seconds)
    return _runtime(release, _existing_python(release.python) if release.python else Path(sys.executable), {}, 0.0)


def _existing_python(name: str) -> Path:
    """Find a Python by its path, on PATH, or in the folder of an environment."""
    path = Path(name).expanduser()
    if found := shutil.which(path / "bin/python" if path.is_dir() else path):
        return Path(found).absolute()
    raise SetupError(f"there is no Python at {name}", "Give the release's `python:` the path of one.")


def _runtime(release: Release, python: Path, env: dict[str, str], build_seconds: float) -> Runtime:
    # Scripts that call `python3` or a package's program get the release's.
    env = {**env, "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]), **release.env}
    version, search_path = _ask(python, env) if release.pip or release.python else (platform.python_version(), sys.path)
    packages = {"python": version, **python_packages(search_path), **host_rocm()}
    return Runtime(executor="local", python=(str(python),), env=env, packages=packages, build_seconds=build_seconds)


def _ask(python: Path, env: dict[str, str]) -> tuple[str, list[str]]:
    ending = run_process([python, "-c", _PROBE], timeout_s=_START_TIMEOUT_S, env={**os.environ, **env}, cwd=Path("/"))
    answer = ending.output.rpartition(_MARK)[2].partition("\n")[0]
    try:
        return msgspec.json.decode(answer, type=tuple[str, list[str]])
    except msgspec.DecodeError:
        cause = f"{python} does not work as a Python: it {ending}"
        raise SetupError(cause, "Give the release's `python:` the path of one.", log=ending.output) from None
