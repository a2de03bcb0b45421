"""Find runs in a results folder: by name, by age, by label, or by the run that they repeat."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from runner.errors import UsageError, suggest
from runner.results.store import PLAN, read_stored, run_folders
from runner.specs.base import Frozen

_RUNS_SEARCHED_FOR_A_HINT = 100


class Heading(Frozen, frozen=True):
    """The little of a plan that it takes to find its run."""

    started: str = ""
    labels: dict[str, str] = {}
    parent: str | None = None


def heading_of(folder: Path) -> Heading:
    """It is empty for a run that cannot be read."""
    try:
        return read_stored(folder / PLAN, Heading)
    except UsageError:
        return Heading()


def named_folder(results: Path, name: str) -> Path | None:
    """Find the run whose folder has exactly this name or path."""
    return next((folder for folder in (results / name, Path(name)) if name and (folder / PLAN).is_file()), None)


def find_run(results: Path, name: str) -> Path:
    """Find a run by its id, the start of its id, its folder, `latest`, or a label as `KEY=VALUE`."""
    if folder := named_folder(results, name):
        return folder
    folders = run_folders(results)
    if not folders:
        raise UsageError(f"there is no run '{name}': {results} holds none", "Start one, or give --results DIR.")
    if name == "latest":
        return newest_first(folders)[0]
    matching = [folder for folder in folders if folder.name.startswith(name)]
    if name and len(matching) == 1:
        return matching[0]
    if "=" in name:
        return _newest_with_label(results, name)
    recent = [folder.name for folder in folders[-10:]]
    raise UsageError(f"there is no run '{name}' in {results}", suggest(name, ["latest", *recent]))


def with_label(folders: Sequence[Path], label: str) -> Iterator[Path]:
    name, _, value = label.partition("=")
    return (folder for folder in folders if heading_of(folder).labels.get(name) == value)


def newest_first(folders: Sequence[Path]) -> list[Path]:
    """Sort runs by their plans: an id orders runs only to the second, and a copy may have any name."""
    return sorted(folders, key=start_of)[::-1]


def start_of(folder: Path) -> str:
    with suppress(OSError), (folder / PLAN).open("rb") as file:
        if early := re.search(rb'"started": ?"([^"]+)"', file.read(512)):
            return early[1].decode(errors="replace")
    return heading_of(folder).started


def present_place(stored: str, neighbour: Path) -> Path:
    """Where a run that its neighbour names is now. The two folders may have been moved or copied together."""
    beside = neighbour.with_name(Path(stored).name)
    return beside if beside.is_dir() else Path(stored)


def _newest_with_label(results: Path, label: str) -> Path:
    folders = newest_first(run_folders(results))
    rerun = None
    for folder in with_label(folders, label):
        # A rerun has its parent's labels and few of its jobs.
        if not heading_of(folder).parent:
            return folder
        rerun = rerun or folder
    if rerun:
        return rerun
    labels = (heading_of(folder).labels for folder in folders[:_RUNS_SEARCHED_FOR_A_HINT])
    known = {f"{name}={value}" for found in labels for name, value in found.items()}
    raise UsageError(
        f"no run in {results} has the label {label}", suggest(label, known) or "Set one with `dlm run --label`."
    )
