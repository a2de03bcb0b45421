"""Install requirements into a new virtual environment: with uv where that gives what pip would, else with pip."""

from __future__ import annotations

import re
import shlex
import sys
import textwrap
import venv
from pathlib import Path

from runner.errors import SetupError
from runner.support import progress, stopping
from runner.support.files import empty_folder
from runner.support.interpreters import OLDEST_MINOR, Interpreter, interpreters
from runner.support.pip_settings import pip_env, pip_settings
from runner.support.processes import Ending, run_process
from runner.support.secrets import masked
from runner.support.units import duration_text
from runner.support.uv_install import NeedsPip, check_installed, uv_install

# Building one of these from source takes long and mostly fails, where another Python has a wheel.
_WHEELS_ONLY = "numpy,onnx,onnxruntime,scipy,tokenizers,torch,tensorflow,tensorflow-cpu"
_NO_WHEEL = re.compile(r"No matching distribution found for (.+)|requires a different Python|not a supported wheel")
_NO_INDEX = re.compile(r"Retrying \(Retry|Could not fetch URL|ProxyError|NewConnectionError")
_UV_NO_WHEEL = re.compile(r"no wheels with a matching Python|has no usable wheels|does not satisfy Python")
_UV_CAUSE = re.compile(r"^\s*(?:error:|cause:|Caused by:|╰─▶) (.+)", re.MULTILINE)
_PIP_OPTIONS = (
    *("--no-compile", "--no-user", "--no-input", "--disable-pip-version-check"),
    *("--progress-bar=off", "--no-warn-script-location"),
)


class Installation:
    """Fills one folder, under one deadline. Where uv fails, pip tries: it accepts more, and its errors count."""

    def __init__(
        self, folder: Path, scratch: Path, lines: list[str], wanted: str, timeout_s: float, activity: progress.Activity
    ) -> None:
        self._folder = folder
        self._scratch = scratch
        self._lines = lines
        self._wanted = wanted
        self._timeout_s = timeout_s
        self._deadline = stopping.Deadline(timeout_s)
        self._activity = activity
        self._log = ""

    def run(self) -> None:
        """Raises `SetupError`."""
        try:
            self._with_uv()
        except NeedsPip as reason:
            progress.say(f"using pip for {self._wanted}: {reason}")
            self._with_pip()

    def _with_uv(self) -> None:
        """Raises `NeedsPip`."""
        uv = uv_install([f"--only-binary={_WHEELS_ONLY}", *self._lines], pip_settings(), self._scratch)
        for interpreter in interpreters():
            self._create(interpreter)
            ending, output = self._run([*uv.command, f"--python={self._folder / 'bin/python'}"], uv.env)
            if ending.succeeded:
                check_installed(self._folder)
                (self._folder / ".lock").unlink(missing_ok=True)
                return
            if not _UV_NO_WHEEL.search(output):
                raise NeedsPip(f"uv {ending}: {_last_cause(output)}")
        raise NeedsPip("uv found no wheel")

    def _with_pip(self) -> None:
        listing = self._scratch / "requirements.txt"
        listing.write_text("".join(f"{line}\n" for line in self._lines), encoding="utf-8")
        install = ["install", *_PIP_OPTIONS, f"--only-binary={_WHEELS_ONLY}", "-r", str(listing)]
        python = str(self._folder / "bin/python")
        tried, missing = [], ""
        for interpreter in interpreters():
            # dlm's own pip installs where it can, which spares a copy.
            uses_own = _own_pip_runs_on(interpreter)
            self._create(interpreter, with_pip=not uses_own)
            pip = [sys.executable, "-m", "pip", "--python", python] if uses_own else [python, "-m", "pip"]
            ending, output = self._run([*pip, *install], pip_env())
            if ending.succeeded:
                return
            if _NO_INDEX.search(output):
                cause = f"cannot install {self._wanted}: the package index does not answer"
                remedy = "Check the network, and the index, proxy and certificate in `pip config list`."
                raise SetupError(cause, remedy, log=self._log)
            if not (no_wheel := _NO_WHEEL.search(output)):
                raise SetupError(f"cannot install {self._wanted}: pip {ending}", log=self._log)
            missing = missing or (no_wheel[1] or self._wanted).strip()
            tried.append(interpreter)
        versions = ", ".join(map(str, sorted(tried, key=lambda interpreter: interpreter.minor)))
        raise SetupError(
            f"{missing} has no wheel for the Pythons on this machine ({versions})",
            f"Check the version, or install a Python from 3.{OLDEST_MINOR} up that it supports; "
            "dlm finds those on PATH and those of pyenv, uv and conda.",
            log=self._log,
        )

    def _create(self, interpreter: Interpreter, *, with_pip: bool = False) -> None:
        """Put an empty environment in place of whatever the folder holds."""
        empty_folder(self._folder)
        if interpreter.path == Path(sys.executable) and not with_pip:
            try:
                venv.EnvBuilder(symlinks=True).create(self._folder)  # which spares the start of a Python
            except ValueError as error:  # a colon in the path
                raise SetupError(str(error), "Set DLM_CACHE to another folder.") from None
            return
        command = [str(interpreter.path), "-I", "-m", "venv", str(self._folder)]
        ending, _ = self._run(command if with_pip else [*command, "--without-pip"], pip_env())
        if not ending.succeeded:
            raise SetupError(f"cannot install {self._wanted}: Python {interpreter}'s venv {ending}", log=self._log)

    def _run(self, command: list[str], env: dict[str, str]) -> tuple[Ending, str]:
        received = bytearray()

        def show(chunk: bytes) -> None:
            received.extend(chunk)
            self._activity.update(chunk.decode(errors="replace").strip().rpartition("\n")[2])

        ending = run_process(command, timeout_s=self._deadline.timeout_s, env=env, on_output=show)
        output = masked(received.decode(errors="replace"))
        self._log += f"$ {masked(shlex.join(command))}\n{output}"
        if ending.timed_out:
            cause = f"installing {self._wanted} took longer than {duration_text(self._timeout_s)}"
            raise SetupError(cause, "Check the connection to the package index.", log=self._log)
        return ending, output


def _last_cause(output: str) -> str:
    causes = _UV_CAUSE.findall(output)
    return textwrap.shorten(causes[-1] if causes else output, 200, placeholder=" ...")


def _own_pip_runs_on(interpreter: Interpreter) -> bool:
    from importlib import metadata

    from packaging.specifiers import SpecifierSet

    try:
        return SpecifierSet(metadata.metadata("pip")["Requires-Python"]).contains(str(interpreter))
    except metadata.PackageNotFoundError:
        return False
