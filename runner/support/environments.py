"""Virtual environments that hold given packages: made once, cached, and made again when damaged."""

from __future__ import annotations

import os
import re
import shlex
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from runner.errors import SetupError
from runner.support import progress, stopping
from runner.support.cache import cached_folder, content_key, file_sha256, is_cached
from runner.support.files import locked, remove_tree
from runner.support.interpreters import OLDEST_MINOR, Interpreter, interpreters
from runner.support.processes import Ending, run_process
from runner.support.secrets import masked
from runner.support.units import duration_text

_KIND = "environments"
_INVENTORY = "inventory.json"
# These would make pip see another environment's packages, or install somewhere else.
_MISLEADING_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
# Building one of these from source takes long and mostly fails, where another Python has a wheel.
_WHEELS_ONLY = "numpy,onnx,onnxruntime,scipy,tokenizers,torch,tensorflow,tensorflow-cpu"
_NO_WHEEL = re.compile(r"No matching distribution found for (.+)|requires a different Python|not a supported wheel")
_NO_INDEX = re.compile(r"Retrying \(Retry|Could not fetch URL|ProxyError|NewConnectionError")
_BUILD_LEFTOVERS = re.compile(r"(^|/)(\.[^/]*|build|dist|__pycache__|[^/]*\.egg-info)/")

_Inventory = dict[str, tuple[int, int, int]]
"""The size, time stamp and checksum of each file."""


def python_with(requirements: Sequence[str], *, timeout_s: float) -> Path:
    """Return the Python of an environment with these requirements, each a line of a requirements file.

    It is dlm's own version of Python where that has wheels for them all. Raises `SetupError`.
    """
    key = _key(requirements)

    def obtain() -> Path:
        return cached_folder(_KIND, key, lambda new: _make(new, requirements, timeout_s), verify=_INVENTORY)

    folder = obtain()
    if not _is_intact(folder):
        with locked(folder.with_suffix(".mending")):
            if not _is_intact(folder):
                (folder / _INVENTORY).unlink(missing_ok=True)
            obtain()
    return folder / "bin/python"


def has_environment(requirements: Sequence[str]) -> bool:
    return is_cached(_KIND, _key(requirements))


def local_paths(requirement: str) -> list[Path]:
    """List the files and folders of this machine that a requirement names."""
    words = [requirement.strip(), *re.split(r"[\s=@]+", requirement)]
    names = dict.fromkeys(word.removeprefix("file://") for word in words)
    return [Path(name) for name in names if ("/" in name or name.endswith((".whl", ".txt"))) and os.path.exists(name)]


def _key(requirements: Sequence[str]) -> str:
    contents = [
        file_sha256(file) for requirement in requirements for path in local_paths(requirement) for file in _files(path)
    ]
    return content_key(list(requirements), contents, sys.base_prefix, sys.version_info[:2], os.uname().machine)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in files if not _BUILD_LEFTOVERS.search(str(file.relative_to(path))))


def _make(folder: Path, requirements: Sequence[str], timeout_s: float) -> None:
    wanted = masked(" ".join(requirements)) or "an empty environment"
    deadline = stopping.Deadline(timeout_s)
    log, tried = [], []
    with progress.activity(f"installing {wanted}") as activity:
        for interpreter in interpreters():
            ending, output = _install(folder, interpreter, requirements, deadline, activity)
            log.append(output)
            if ending.succeeded:
                (folder / _INVENTORY).write_bytes(msgspec.json.encode(_take_inventory(folder)))
                return
            if ending.timed_out:
                cause = f"installing {wanted} took longer than {duration_text(timeout_s)}"
                raise SetupError(cause, "Check the connection to the package index.", log="".join(log))
            if _NO_INDEX.search(output):
                remedy = "Check the network, and the index, proxy and certificate in `pip config list`."
                raise SetupError(f"cannot install {wanted}: the package index does not answer", remedy, log=output)
            if not _NO_WHEEL.search(output):
                raise SetupError(f"cannot install {wanted}: pip {ending}", log="".join(log))
            tried.append(interpreter)
    match = _NO_WHEEL.search(log[0])
    missing = match[1].strip() if match and match[1] else wanted
    versions = ", ".join(map(str, sorted(tried, key=lambda interpreter: interpreter.minor)))
    raise SetupError(
        f"{missing} has no wheel for the Pythons on this machine ({versions})",
        f"Check the version, or install a Python from 3.{OLDEST_MINOR} up that it supports; "
        "dlm finds those on PATH and those of pyenv, uv and conda.",
        log="".join(log),
    )


def _install(
    folder: Path,
    interpreter: Interpreter,
    requirements: Sequence[str],
    deadline: stopping.Deadline,
    activity: progress.Activity,
) -> tuple[Ending, str]:
    for leftover in folder.iterdir():
        remove_tree(leftover)
    listing = folder / "requirements.txt"
    listing.write_text("".join(f"{_as_line(requirement)}\n" for requirement in requirements), encoding="utf-8")
    output = bytearray()

    def show(chunk: bytes) -> None:
        output.extend(chunk)
        activity.update(chunk.decode(errors="replace").strip().rpartition("\n")[2])

    for command in _commands(folder, interpreter, listing):
        output.extend(os.fsencode(f"$ {shlex.join(command)}\n"))
        ending = run_process(command, timeout_s=deadline.timeout_s, env=pip_env(), on_output=show)
        if not ending.succeeded:
            break
    listing.unlink()  # an address in it may hold a password
    return ending, masked(output.decode(errors="replace"))


def _as_line(requirement: str) -> str:
    """Turn a path into an address, in which pip takes neither a space nor `#` for something else."""
    is_path = local_paths(requirement)[:1] == [Path(requirement.strip())]
    return Path(requirement.strip()).absolute().as_uri() if is_path else requirement


def _commands(folder: Path, interpreter: Interpreter, listing: Path) -> list[list[str]]:
    """List the commands that make an environment. dlm's own pip installs where it can, which spares a copy."""
    python = str(folder / "bin/python")
    create = [str(interpreter.path), "-I", "-m", "venv", str(folder)]
    install = ["install", "--no-compile", "--no-user", "--no-input", "--disable-pip-version-check"]
    install += ["--progress-bar=off", "--no-warn-script-location", f"--only-binary={_WHEELS_ONLY}", "-r", str(listing)]
    if _own_pip_runs_on(interpreter):
        return [[*create, "--without-pip"], [sys.executable, "-m", "pip", "--python", python, *install]]
    return [create, [python, "-m", "pip", *install]]


def _own_pip_runs_on(interpreter: Interpreter) -> bool:
    from importlib import metadata

    from packaging.specifiers import SpecifierSet

    try:
        return SpecifierSet(metadata.metadata("pip")["Requires-Python"]).contains(str(interpreter))
    except metadata.PackageNotFoundError:
        return False


def pip_env() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}
    # pip would look for this file in the new environment.
    if (own_settings := Path(sys.prefix, "pip.conf")).is_file():
        env.setdefault("PIP_CONFIG_FILE", str(own_settings))
    return env


def _take_inventory(folder: Path) -> _Inventory:
    inventory = {}
    for name in _installed_files(folder):
        status = (folder / name).stat()
        inventory[name] = (status.st_size, status.st_mtime_ns, _checksum(folder / name))
    return inventory


def _installed_files(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        with suppress(ValueError):
            folders.remove("__pycache__")
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in files)


def _is_intact(folder: Path) -> bool:
    """Compare an environment with its inventory. Only the files whose time stamp has changed are read."""
    try:
        inventory = msgspec.json.decode((folder / _INVENTORY).read_bytes(), type=_Inventory)
        for name, (size, modified_ns, checksum) in inventory.items():
            status = os.stat(f"{folder}/{name}")
            if name.startswith("bin/") and (folder / name).is_symlink():
                continue  # the interpreter may get updates, as long as it is there
            if status.st_size != size or (status.st_mtime_ns != modified_ns and _checksum(folder / name) != checksum):
                return False
    except (OSError, msgspec.DecodeError):
        return False
    return True


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
