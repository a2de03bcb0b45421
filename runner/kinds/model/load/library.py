"""Get LoadGen's wheel for a release's Python, and unpack it into the cache, from where it is mounted."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path

from runner.errors import SetupError
from runner.specs.release import Runtime
from runner.support import progress
from runner.support.cache import cached_folder, content_key
from runner.support.pip_settings import pip_env
from runner.support.processes import run_process
from runner.support.secrets import masked

PACKAGE, VERSION = "mlcommons-loadgen", "6.0.17"

_PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13")
"""Those that this version has wheels for."""
_GLIBCS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_24", "manylinux2014")
_TIMEOUT_S = 600.0
_REMEDY = f"Check the package index in `pip config list`, or add {PACKAGE} to the release, and dlm uses that."


def loadgen_for(runtime: Runtime) -> Path | None:
    """Return the folder of LoadGen's module, or None where the release has its own. Raises `SetupError`."""
    if PACKAGE in runtime.packages:
        return None
    is_own_python = not runtime.in_container and sys.executable in runtime.python
    version = platform.python_version() if is_own_python else runtime.packages.get("python")
    if not version:
        raise SetupError("the release shows no Python that LoadGen could be fetched for", "Choose one that has Python.")
    return _unpacked(".".join(version.split(".")[:2]))


def fetch_loadgen() -> None:
    """Download it for every Python, for a node without a network whose release has not been looked at yet."""
    for python in _PYTHONS:
        _unpacked(python)


def _unpacked(python: str) -> Path:
    machine = os.uname().machine

    def install(folder: Path) -> None:
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--no-input", "--no-user"]
        command += ["--disable-pip-version-check", "--only-binary=:all:", f"--python-version={python}"]
        command += [*(f"--platform={glibc}_{machine}" for glibc in _GLIBCS), "--target", str(folder)]
        with progress.activity(f"fetching LoadGen {VERSION} for Python {python}"):
            ending = run_process([*command, f"{PACKAGE}=={VERSION}"], timeout_s=_TIMEOUT_S, env=pip_env())
        if not ending.succeeded:
            cause = f"cannot fetch {PACKAGE} {VERSION} for the release's Python {python} on {machine}"
            raise SetupError(cause, _REMEDY, log=masked(ending.output))

    return cached_folder("loadgen", content_key(VERSION, python, machine), install)
