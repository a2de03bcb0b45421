"""The Pythons on this machine that an environment could be made from."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.support.processes import run_process

OLDEST_MINOR = 9
"""The worker needs Python 3.9."""

_START_TIMEOUT_S = 60
_PROBE = "import sys, venv; print(sys.implementation.name, sys.version_info[1], sys.executable)"


@dataclass(frozen=True)
class Interpreter:
    path: Path
    minor: int

    def __str__(self) -> str:
        return f"3.{self.minor}"


def interpreters() -> Iterator[Interpreter]:
    """Yield one Python of each version: dlm's own, then older ones, then newer. It searches only on demand."""
    own = sys.version_info.minor
    yield Interpreter(Path(sys.executable), own)
    found = _installed()
    for minor in sorted(found.keys() - {own}, key=lambda minor: (minor > own, abs(minor - own))):
        for path in found[minor]:
            if working := _probe(path, minor):
                yield working
                break


def _installed() -> dict[int, list[Path]]:
    found: dict[int, list[Path]] = {}
    for folder in _program_folders():
        if not os.path.isdir(folder):
            continue
        for path in sorted(folder.glob("python3.*")):
            if (match := re.fullmatch(r"python3\.(\d{1,2})", path.name)) and int(match[1]) >= OLDEST_MINOR:
                found.setdefault(int(match[1]), []).append(path)
    return found


def _program_folders() -> list[Path]:
    """List the folders of pyenv, uv and conda, then PATH, whose pyenv shims are slow and often lead nowhere."""
    home = Path.home()

    def named(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default)

    conda_roots = [
        named("MAMBA_ROOT_PREFIX", home / "micromamba"),
        named("CONDA_EXE", home / "miniconda3/bin/conda").parent.parent,
        *(home / name for name in (".conda", "miniforge3", "anaconda3")),
    ]
    collections = [
        named("PYENV_ROOT", home / ".pyenv") / "versions",
        named("UV_PYTHON_INSTALL_DIR", named("XDG_DATA_HOME", home / ".local/share") / "uv/python"),
        *(root / "envs" for root in conda_roots),
    ]
    managed = [folder for root in collections if os.path.isdir(root) for folder in sorted(root.glob("*/bin"))]
    return [*managed, *(root / "bin" for root in conda_roots), *map(Path, os.get_exec_path())]


def _probe(path: Path, minor: int) -> Interpreter | None:
    ending = run_process([path, "-I", "-c", _PROBE], timeout_s=_START_TIMEOUT_S)
    match = re.search(rf"^cpython {minor} (.+)$", ending.output, re.MULTILINE)
    return Interpreter(Path(match[1]), minor) if ending.succeeded and match else None
