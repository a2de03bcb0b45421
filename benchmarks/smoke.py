"""The time from an empty cache to the smoke set's green table, against earlier commits of this repository."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import in_turns, line, measured
from tests.rigs.command import DLM

_ROOT = Path(__file__).resolve().parent.parent
_EARLIER = {"148e657": "the same checks, one by one", "ff951b1": "dlm 1.0"}


def checked_out(commit: str) -> Path:
    folder = Path(commit).absolute()
    folder.mkdir()
    archive = subprocess.run(["git", "-C", _ROOT, "archive", commit], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def smoke_seconds(source: Path) -> float:
    for folder in ("cache", "dlm-results"):
        shutil.rmtree(folder, ignore_errors=True)
    return measured(DLM, "run", env={"DLM_CACHE": str(Path("cache").absolute()), "PYTHONPATH": str(source)}).seconds


def smoke() -> Iterator[str]:
    for commit, title in _EARLIER.items():
        ratio, detail = in_turns(partial(smoke_seconds, _ROOT), partial(smoke_seconds, checked_out(commit)), turns=3)
        yield line(f"smoke set / {title}", ratio, "at most 0.5", ratio <= 0.5, detail)
