"""Remove the logs, tensors and other files of old launches. Their records stay, and so do reports and the history."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from runner.records import Run
from runner.results.store import RECORD
from runner.specs.base import Frozen
from runner.support.files import remove_tree


class Pruned(Frozen, frozen=True):
    files: int
    size_bytes: int
    problems: tuple[str, ...]


def prune(run: Run, *, keep_failed: bool, dry_run: bool, kept_jobs: Collection[str] = ()) -> Pruned:
    sizes: list[int] = []
    problems = []
    for row in run.rows:
        if row.job.id in kept_jobs or (keep_failed and (row.status.is_red or row.flaky)):
            continue
        for path in _removable_paths(Path(run.folder), row.job.id):
            try:
                found = list(_sizes(path))
                if not dry_run:
                    remove_tree(path)
                sizes += found
            except (OSError, RecursionError) as error:
                problems.append(f"cannot remove {path}: {getattr(error, 'strerror', None) or error}")
    return Pruned(len(sizes), sum(sizes), tuple(problems))


def _removable_paths(run_folder: Path, job_id: str) -> Iterator[Path]:
    """Yield all in a job's attempt folders but their records. No link is followed, as it leads out of the run."""
    job_folder = run_folder / "jobs" / job_id
    if _is_plain_folder(job_folder.parent) and _is_plain_folder(job_folder):
        for attempt in filter(_is_plain_folder, sorted(job_folder.iterdir())):
            yield from (path for path in sorted(attempt.iterdir()) if path.name != RECORD)


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _sizes(path: Path) -> Iterator[int]:
    if not _is_plain_folder(path):
        yield path.lstat().st_size
        return
    for parent, _, names in os.walk(path):
        yield from (os.lstat(os.path.join(parent, name)).st_size for name in names)
