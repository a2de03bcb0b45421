"""Virtual environments that hold given packages: made once, cached, and made again when damaged."""

from __future__ import annotations

import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from runner.support import progress
from runner.support.cache import cached_folder, content_key, file_sha256, is_cached, scratch_folder
from runner.support.files import locked
from runner.support.secrets import masked

_KIND = "environments"
_INVENTORY = "inventory.json"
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
    from concurrent.futures import ThreadPoolExecutor

    from runner.support.installing import Installation

    wanted = masked(" ".join(requirements)) or "an empty environment"
    lines = [_as_line(requirement) for requirement in requirements]
    with progress.activity(f"installing {wanted}") as activity, ThreadPoolExecutor(1) as pool:
        with scratch_folder("installing") as scratch:
            scratch.chmod(0o700)  # an address among the requirements may hold a password
            Installation(folder, scratch, lines, wanted, timeout_s, activity).run()
            inventory = pool.submit(_take_inventory, folder)  # while the scratch folder is removed
        (folder / _INVENTORY).write_bytes(msgspec.json.encode(inventory.result()))


def _as_line(requirement: str) -> str:
    """Turn a path into an address, in which pip takes neither a space nor `#` for something else."""
    is_path = local_paths(requirement)[:1] == [Path(requirement.strip())]
    return Path(requirement.strip()).absolute().as_uri() if is_path else requirement


def _take_inventory(folder: Path) -> _Inventory:
    inventory = {}
    for path in _installed_files(folder):
        status = os.stat(path)
        inventory[path.removeprefix(f"{folder}/")] = (status.st_size, status.st_mtime_ns, _checksum(path))
    return inventory


def _installed_files(folder: Path) -> Iterator[str]:
    """Yield plain strings: for thousands of small files, a `Path` costs more than the checksum."""
    for parent, folders, files in os.walk(folder):
        with suppress(ValueError):
            folders.remove("__pycache__")
        yield from (f"{parent}/{name}" for name in files)


def _is_intact(folder: Path) -> bool:
    """Compare an environment with its inventory. Only the files whose time stamp has changed are read."""
    try:
        inventory = msgspec.json.decode((folder / _INVENTORY).read_bytes(), type=_Inventory)
        for name, (size, modified_ns, checksum) in inventory.items():
            path = f"{folder}/{name}"
            status = os.stat(path)
            if name.startswith("bin/") and os.path.islink(path):
                continue  # the interpreter may get updates, as long as it is there
            if status.st_size != size or (status.st_mtime_ns != modified_ns and _checksum(path) != checksum):
                return False
    except (OSError, msgspec.DecodeError):
        return False
    return True


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            checksum = zlib.crc32(block, checksum)
    return checksum
