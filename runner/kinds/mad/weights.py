"""Keep the weights that a script leaves in its private workspace, and give them to later jobs.

Under madengine the workspace outlasts the job, and scripts use it as a cache. Here such an entry moves to the
project's lasting cache when the job ends. A later workspace gets folders of its own with links to the large files, so
what a job writes beside the weights stays private while it runs.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from runner.kinds.mad.hub_files import HUB_ENTRY, HUB_MARKS, is_clients_own, is_edited, is_in_hub_entry
from runner.kinds.mad.workspace import Workspace
from runner.support.files import locked, remove_tree

_SHARED = "workspace"
_WEIGHTS = re.compile(r".*\.(safetensors|gguf|bin|pt|pth|ckpt|distcp|onnx|h5|msgpack|nemo)")
_FOR_ALL_JOBS = re.compile(r"(?i)(?<![a-z])(weights|models|cache|pretrained|downloads?|hub)(?![a-z])")
_WRITTEN_BY_THE_RUN = re.compile(
    r"(?i)(?<![a-z])(out(puts?)?|results?|logs?|runs?|saved?|checkpoints?|ckpts?|traces?|trained|(fine)?tuned|work|tmp)"
    r"(?![a-z])"
)
_REPORT = re.compile(
    r"(?i).*\.(log|out)|(.*/(results?|logs?|outputs?)/.*|.*(?<![a-z])(out(puts?)?|results?|logs?|reports?|perf(ormance)?"
    r"|bench(mark)?|metrics?|scores?|summary|timings?|latency|throughput|accuracy|fps|eval)[-_\d]*)"
    r"\.(txt|csv|tsv|jsonl?|xml|html)"
)
_SMALLEST_WEIGHTS_BYTES = 1 << 20
_NEVER_KEPT = re.compile(r"token|stored_tokens|.*\.incomplete")
"""What `hf auth login` leaves, and half a download, to which two jobs must not both add."""
_MAX_SEARCHED = 5_000


class KeptWeights:
    def __init__(
        self, cache: Path, cache_for_job: str, workspace: Workspace, *, job_id: str, private: Collection[str]
    ) -> None:
        """`private` has the paths in the workspace that are the job's own, whatever they hold."""
        self.cache = cache
        self.reused: list[str] = []
        """The entries that it was given and that no download vouches for: an earlier launch may have made them."""
        self._cache_for_job = cache_for_job
        self._workspace = workspace
        self._own_shelf = f"{_SHARED}-{job_id}"
        self._private = private
        self._began = time.time()
        self._shelves: dict[str, str] = {}
        """For each entry that it was given, the cache's folder that takes what the job adds."""

    def provide(self) -> None:
        """Put each kept entry into the workspace, where the project has nothing of that name.

        Of an entry that both shelves hold, it gets the files of both, and its own where they have the same name.
        """
        root = self._workspace.root
        with locked(self.cache.with_name("keeping.turn")):
            for shelf in (self._own_shelf, _SHARED):
                for stored in _entries_of(self.cache / shelf):
                    name = unquote(stored.name, errors="surrogateescape")
                    # Jobs can write in the cache, so its names are not trusted.
                    is_inside = ".." not in name.split("/") and (root / name).parent.resolve().is_relative_to(
                        root.resolve()
                    )
                    is_projects = os.path.lexists(root / name) and name not in self._shelves
                    if not is_inside or is_projects or self._holds_private(name):
                        continue
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    self._shelves.setdefault(name, shelf)
                    self._mirror(stored, name)
                    if name not in self.reused and (shelf != _SHARED or not _is_hub_cache(name, stored)):
                        self.reused.append(name)

    def keep(self, *, passed: bool) -> list[str]:
        """Move the job's new weights to the cache, and return their names. Raises `OSError`."""
        kept = []
        for name in [*self._shelves, *self._new_entries("")]:
            path = self._workspace.root / name
            if not (changed := [inner for inner in _files_in(path) if not self._workspace.is_unchanged(inner)]):
                continue
            # Hugging Face's client never leaves half a file under its final name. Another download may.
            is_hub = _is_hub_cache(name, path)
            if is_hub or (passed and (name in self._shelves or _holds_weights(name, path))):
                lasting = self._lasting(name, changed)
                usual = self._shelves.get(name, _SHARED if is_hub or _FOR_ALL_JOBS.search(name) else self._own_shelf)
                shelf = self._own_shelf if any(map(self._is_right_for_this_job_alone, lasting)) else usual
                if self._store(name, shelf, lasting, leaves_small_files=not is_hub):
                    kept.append(name)
        return [name for name in kept if name != ".locks"]

    def drop_from(self, work_folder: str) -> None:
        """Remove the downloads from a work folder that is kept for a profiler's files."""
        work = self._workspace.root / work_folder
        if not work.is_symlink():
            for inner in [inner for inner in _below(work) if HUB_ENTRY.fullmatch(inner.name)]:
                remove_tree(inner)

    def _lasting(self, name: str, changed: list[Path]) -> list[Path]:
        """Leave out what a job wrote beside the weights, which a later one could take for its own result."""
        filled = {path.parent for path in changed if _is_large(path) and not self._is_report(path)}
        has_fetched = bool(filled) or name not in self._shelves

        def lasts(path: Path) -> bool:
            if _NEVER_KEPT.fullmatch(path.name):
                return True
            if is_clients_own(self._workspace.root, self._name_of(path)):
                return not (self._was_given(path) and self._is_edited(path))
            if self._is_report(path):
                return False
            return path.parent in filled if self._was_given(path) else has_fetched

        return list(filter(lasts, changed))

    def _is_right_for_this_job_alone(self, path: Path) -> bool:
        if is_clients_own(self._workspace.root, self._name_of(path)):
            return self._is_edited(path)
        return self._was_given(path) and not path.name.endswith(".lock")

    def _is_edited(self, path: Path) -> bool:
        return not _is_large(path) and is_edited(self._workspace.root, self._name_of(path))

    def _is_report(self, path: Path) -> bool:
        """tar and wget give a file the time that it had at its source."""
        return bool(_REPORT.fullmatch(self._name_of(path))) and path.lstat().st_mtime >= self._began

    def _was_given(self, path: Path) -> bool:
        return self._name_of(path) in self._workspace.copied

    def _name_of(self, path: Path) -> str:
        return str(path.relative_to(self._workspace.root))

    def _holds_private(self, name: str) -> bool:
        return any(f"{own}/".startswith(f"{name}/") for own in self._private)

    def _new_entries(self, parent: str) -> Iterator[str]:
        for entry in sorted(os.scandir(self._workspace.root / parent), key=lambda entry: entry.name):
            name = parent + entry.name
            if (entry.is_symlink() and not is_in_hub_entry(name)) or name in self._private or name in self._shelves:
                continue
            if name not in self._workspace.copied and not self._holds_private(name):
                yield name
            elif entry.is_dir(follow_symlinks=False):
                yield from self._new_entries(f"{name}/")

    def _mirror(self, stored: Path, name: str) -> None:
        path = self._workspace.root / name
        if os.path.lexists(path) and not _are_folders(stored, path):
            return
        if stored.is_symlink():
            shutil.copy2(stored, path, follow_symlinks=False)
        elif stored.is_dir():
            path.mkdir(exist_ok=True)
            for inner in stored.iterdir():
                self._mirror(inner, f"{name}/{inner.name}")
        # A data set may have too many small files to copy.
        elif _is_large(stored) or (stored.parent.name == "blobs" and "models--" not in name):
            path.symlink_to(f"{self._cache_for_job}/{stored.relative_to(self.cache)}")
        elif stored.is_file():
            shutil.copy2(stored, path)
        else:
            return
        self._workspace.note_as_copied(name)

    def _store(self, name: str, shelf: str, changed: list[Path], *, leaves_small_files: bool) -> bool:
        """Add an entry's changed files to the cache at one stroke, and say whether any was large."""
        folder, entry = self.cache / shelf, self._workspace.root / name
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
        arrived = folder / f".{os.urandom(4).hex()}.partial"
        stored = folder / quote(name, safe="", errors="surrogateescape")
        has_large_file = any(map(_is_large, changed))
        try:
            for path in changed:
                target = arrived / path.relative_to(entry)
                target.parent.mkdir(parents=True, exist_ok=True)
                if _NEVER_KEPT.fullmatch(path.name):
                    path.unlink()
                elif leaves_small_files and not _is_large(path):  # it may be a report
                    shutil.copy2(path, target, follow_symlinks=False)
                else:
                    shutil.move(path, target)
            with locked(self.cache.with_name("keeping.turn")):
                if os.path.lexists(arrived):
                    _merge(arrived, stored)
        finally:
            remove_tree(arrived)
        self._workspace.note_folders_as_copied(name)
        return has_large_file or name not in self._shelves


def _entries_of(shelf: Path) -> list[Path]:
    if not _are_folders(shelf):
        return []
    return sorted(path for path in shelf.iterdir() if not path.name.endswith(".partial"))


def _are_folders(*paths: Path) -> bool:
    return all(path.is_dir() and not path.is_symlink() for path in paths)


def _merge(new: Path, stored: Path) -> None:
    if _are_folders(new, stored):
        for entry in list(new.iterdir()):
            _merge(entry, stored / entry.name)
    elif not (stored.parent.name == "blobs" and os.path.lexists(stored)):  # a blob is named by its content
        if new.is_dir() or stored.is_dir():
            remove_tree(stored)
        new.replace(stored)


def _is_large(path: Path) -> bool:
    with suppress(OSError):
        return not path.is_symlink() and path.is_file() and path.stat().st_size >= _SMALLEST_WEIGHTS_BYTES
    return False


def _walked(path: Path) -> Iterator[Path]:
    yield path
    if not path.is_symlink():
        yield from (Path(parent, name) for parent, folders, files in os.walk(path) for name in (*folders, *files))


def _below(path: Path) -> Iterator[Path]:
    return islice(_walked(path), _MAX_SEARCHED)


def _files_in(path: Path) -> Iterator[Path]:
    return (inner for inner in _walked(path) if inner.is_symlink() or inner.is_file())


def _is_hub_cache(name: str, path: Path) -> bool:
    if is_in_hub_entry(name):
        return True
    return any(HUB_ENTRY.fullmatch(inner.name) or str(inner).endswith(HUB_MARKS) for inner in _below(path))


def _holds_weights(name: str, path: Path) -> bool:
    """A checkpoint that the run itself wrote must not greet the next run, so its usual names are left out."""
    for inner in _below(path):
        if _WEIGHTS.fullmatch(inner.name) and _is_large(inner):
            whole = PurePosixPath(name, inner.relative_to(path)).with_suffix("")
            if not _WRITTEN_BY_THE_RUN.search(str(whole).replace("hub/checkpoints", "hub")):
                return True
    return False
