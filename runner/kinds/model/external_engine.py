"""Name an engine from outside dlm. Only the worker imports one, inside the release."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from runner.errors import SetupError
from runner.support.cache import file_sha256

_IDENTIFIER = r"[A-Za-z_]\w*"
FILE_FORM = rf"(.+\.py)(:{_IDENTIFIER})?"
"""`engines/mine.py` or `engines/mine.py:Class`."""
MODULE_FORM = rf"{_IDENTIFIER}(\.{_IDENTIFIER})*:{_IDENTIFIER}"
"""`package.module:Class`."""


@dataclass(frozen=True)
class EngineFile:
    path: Path
    name: str
    """As rows show it: `mine.py:Class`, with no folder."""
    sha256: str


def find_engine_file(engine: str) -> EngineFile | None:
    """Return the file of an engine that is named by one. Raises `SetupError`."""
    match = re.fullmatch(FILE_FORM, engine)
    if match is None:
        return None
    path, class_suffix = Path(match[1]), match[2] or ""
    try:
        return EngineFile(path, path.name + class_suffix, file_sha256(path))
    except FileNotFoundError as error:
        remedy = "Check the path: it is relative to the suite, or on the command line to the current folder."
        raise SetupError(f"the engine file {path} was not found", remedy) from error
    except OSError as error:
        raise SetupError(f"cannot read the engine file {path}: {error.strerror}", "Name a Python file.") from error
