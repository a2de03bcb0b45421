"""A MAD job's private copy of its project, and what is kept of it afterwards."""

from __future__ import annotations

import fnmatch
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.errors import SetupError
from runner.results.store import PLAN
from runner.specs.request import DEFAULT_RESULTS
from runner.support import progress, stopping
from runner.support.cache import cache_root
from runner.support.files import remove_tree

PROJECT_MOUNT = "/dlm/suite"
LARGEST_COPIED_BYTES = 64 << 20
"""A larger file is linked to, read-only."""
MAX_FILES = 200_000

_TOOL_OUTPUTS = ("*_output.csv", "*_trace.csv")

_Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class Workspace:
    root: Path
    copied: dict[str, _Stamp]

    @classmethod
    def copy_of(
        cls, project: Path, root: Path, *, work_folder: str, private: Collection[str], seen_at: str = PROJECT_MOUNT
    ) -> Workspace:
        """Copy the project. `private` files hold secrets, so they are linked to and never lie in a run's folder."""
        copied: dict[str, _Stamp] = {}
        for name, is_folder, is_linked in _contents(project.resolve(), root.resolve(), work_folder, private):
            stopping.check()
            if len(copied) >= MAX_FILES:
                cause = f"the project {project} passes the limit of {MAX_FILES:,} files, and each job gets a copy"
                raise SetupError(cause, "Move its data elsewhere, and name that in data.json.")
            if is_linked:
                (root / name).symlink_to(f"{seen_at}/{name}")
            elif is_folder:
                (root / name).mkdir()
            else:
                shutil.copy2(project / name, root / name, follow_symlinks=False)
            copied[name] = _stamp(root / name)
        return cls(root, copied)

    def note_as_copied(self, name: str) -> None:
        """Have `tidy` remove a path, unless the job changes it."""
        self.copied[name] = _stamp(self.root / name)

    def note_folders_as_copied(self, name: str) -> None:
        for parent, _, _ in os.walk(self.root / name):
            self.note_as_copied(os.path.relpath(parent, self.root))

    def is_unchanged(self, path: Path) -> bool:
        return self.copied.get(str(path.relative_to(self.root))) == _stamp(path)

    def move_to(self, folder: Path) -> None:
        """Move what is left into the job's own folder."""
        for path in list(self.root.iterdir()):
            try:
                shutil.move(path, folder / path.name)
            except (OSError, RecursionError) as error:
                progress.warn(f"{path.name}, which a job left, could not be moved to {folder}: {error}")

    def tidy(self, work_folder: str, *, keep_work: bool, results: Collection[str]) -> None:
        """Leave what the job made or changed. The job has ended, and no link that it left is followed."""
        work = self.root / work_folder
        if not keep_work and work.is_dir() and not work.is_symlink():
            with suppress(OSError):
                kept = [
                    path for path in work.iterdir() if any(fnmatch.fnmatch(path.name, one) for one in _TOOL_OUTPUTS)
                ]
                kept += [self.root / name for name in results if name.startswith(f"{work_folder}/")]
                for path in kept:
                    if os.path.lexists(path) and path.parent.resolve().is_relative_to(work.resolve()):
                        os.replace(path, self.root / path.name)
            with suppress(OSError, RecursionError):
                remove_tree(work)
        with suppress(RecursionError):
            for parent, folders, files in os.walk(self.root, topdown=False):
                for name in (*files, *folders):
                    self._remove_if_unchanged(Path(parent, name))

    def _remove_if_unchanged(self, path: Path) -> None:
        with suppress(OSError):
            if (stamp := self.copied.get(str(path.relative_to(self.root)))) is None:
                return
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            elif _stamp(path) == stamp:
                path.unlink()


def _contents(
    project: Path, root: Path, work_folder: str, private: Collection[str]
) -> Iterator[tuple[str, bool, bool]]:
    """Yield each path, parents first, with whether it is a folder and whether to link to it."""
    left_out = {root.parent, cache_root().resolve(), project / work_folder}
    waiting = [project]
    while waiting:
        for entry in list(os.scandir(waiting.pop())):
            path = Path(entry.path)
            name, is_folder = str(path.relative_to(project)), entry.is_dir(follow_symlinks=False)
            if path in left_out or (is_folder and _is_dlms_own(path)):
                continue
            if name == ".git" or name in private or (is_folder and os.path.exists(path / "pyvenv.cfg")):
                yield name, is_folder, True
            elif entry.is_symlink():
                yield name, False, False
            elif not os.access(path, os.R_OK):  # such as what madengine's containers left; the job's root can read it
                yield name, is_folder, True
            elif is_folder:
                waiting.append(path)
                yield name, True, False
            elif entry.is_file():
                yield name, False, entry.stat().st_size > LARGEST_COPIED_BYTES


def _is_dlms_own(folder: Path) -> bool:
    is_run = os.path.exists(folder / PLAN) and os.path.exists(folder / "owner.lock")
    return is_run or folder.name in (DEFAULT_RESULTS, ".index") or folder.name.endswith(".partial")


def _stamp(path: Path) -> _Stamp:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns
