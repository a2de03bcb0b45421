"""Keep the weights that a script leaves in its private workspace, and give them to the project's later jobs.

Under madengine the workspace outlasts the job, and scripts use it as Hugging Face's cache. Here such an entry moves
to the project's lasting cache when the job ends, and each later workspace has a link to it.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from runner.kinds.mad.workspace import Workspace
from runner.specs.job import Job
from runner.specs.mad import MadSpec
from runner.support import progress
from runner.support.cache import content_key
from runner.support.files import locked, remove_tree

_FOLDER = "workspace"
_HUB_LOCKS = ".locks"
_HUB_ENTRY = re.compile(r"(models|datasets|spaces)--.+")
_HUB_NAME = re.compile(r"(?<![\w./-])\w[\w.-]*/\w[\w.-]*(?![\w./-])")
_NAMES_A_CACHE = re.compile(
    rb"HF_HOME|HF_\w*CACHE|HUGGINGFACE_HUB_CACHE|TRANSFORMERS_CACHE|TORCH_HOME|cache[_-]dir|local[_-]dir|/myworkspace"
)
_WEIGHTS = re.compile(r".*\.(safetensors|gguf|bin|pt|pth|ckpt|onnx|h5|msgpack|nemo)")
_WRITTEN_BY_THE_RUN = re.compile(
    r"(?i)(?<![a-z])(out(puts?)?|results?|logs?|runs?|saved?|checkpoints?|ckpts?|traces?)(?![a-z])"
)
_SMALLEST_WEIGHTS_BYTES = 1 << 20
_TOKEN_FILES = ("token", "stored_tokens")
_LARGEST_SCRIPT_BYTES = 1 << 20
_MAX_SEARCHED = 5_000


def may_fetch_weights(job: Job, spec: MadSpec, script: Path) -> bool:
    """Whether the model's variables, arguments or scripts name the workspace or a cache."""
    if _NAMES_A_CACHE.search(os.fsencode(" ".join((spec.all_args, *job.env, *job.env.values())))):
        return True
    for path in islice(script.parent.iterdir(), _MAX_SEARCHED):
        with suppress(OSError):
            is_script = path.suffix in (".sh", ".py", ".slurm") and path.is_file()
            if is_script and path.stat().st_size < _LARGEST_SCRIPT_BYTES and _NAMES_A_CACHE.search(path.read_bytes()):
                return True
    return False


class FirstFetch:
    """Lets jobs that may want the same weights take turns, until each has once run to its end."""

    def __init__(self, cache: Path, job: Job, spec: MadSpec) -> None:
        self._title = job.title
        self._done = cache.with_name("fetched") / content_key(job.model, spec.all_args)
        names = [name for name in _HUB_NAME.findall(spec.all_args) if not name.endswith((".yaml", ".yml", ".json"))]
        self._lock = self._done.with_name(f"{content_key(names[:1] or os.path.dirname(spec.scripts))}.turn")

    def wait_for_turn(self, held: ExitStack) -> None:
        if self._done.exists():
            return
        waiting = f"{self._title} waits for a job that may be fetching the same weights"
        with ExitStack() as stack:
            stack.enter_context(locked(self._lock, on_wait=lambda: progress.say(waiting)))
            if not self._done.exists():
                held.enter_context(stack.pop_all())

    def mark_done(self) -> None:
        with suppress(OSError):
            self._done.touch()


@dataclass(frozen=True)
class KeptWeights:
    cache: Path
    cache_for_job: str
    workspace: Workspace
    private: Collection[str]
    """Paths in the workspace that are the job's own, whatever they hold."""

    def link(self, *, shares_locks: bool) -> None:
        """Put a link to each kept entry into the workspace, where the project has nothing of that name."""
        folder = self._folder()
        if shares_locks:  # so that Hugging Face's client lets only one job fetch a file
            (folder / _HUB_LOCKS).mkdir(exist_ok=True)
        for stored in sorted(os.listdir(folder)):
            name = PurePosixPath(unquote(stored, errors="surrogateescape"))
            path = self.workspace.root / name
            # Jobs write in that folder, so its names are not trusted.
            is_inside = path.parent.resolve().is_relative_to(self.workspace.root.resolve()) and ".." not in name.parts
            if is_inside and not (
                os.path.lexists(path) or stored.endswith(".partial") or self._holds_private(str(name))
            ):
                with suppress(OSError):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    self._put_link(str(name))

    def keep(self, *, succeeded: bool) -> list[str]:
        """Move the job's new weights to the cache, and return their names. Raises `OSError`."""
        kept = []
        for name in list(self._new_entries("")):
            path = self.workspace.root / name
            # Hugging Face's client never leaves half a file under its final name. Another download may.
            if _is_hub_cache(name, path) or (succeeded and _holds_weights(name, path)):
                self._store(path, self._folder() / _stored_name(name))
                self._put_link(name)
                kept.append(name)
        return kept

    def _folder(self) -> Path:
        folder = self.cache / _FOLDER
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
        folder.mkdir(exist_ok=True)
        return folder

    def _put_link(self, name: str) -> None:
        self.workspace.add_link(name, f"{self.cache_for_job}/{_FOLDER}/{_stored_name(name)}")

    def _holds_private(self, name: str) -> bool:
        return any(f"{own}/".startswith(f"{name}/") for own in self.private)

    def _new_entries(self, parent: str) -> Iterator[str]:
        for entry in sorted(os.scandir(self.workspace.root / parent), key=lambda entry: entry.name):
            name = parent + entry.name
            if entry.is_symlink() or name in self.private:
                continue
            if name not in self.workspace.copied and not self._holds_private(name):
                yield name
            elif entry.is_dir():
                yield from self._new_entries(f"{name}/")

    def _store(self, path: Path, stored: Path) -> None:
        for token in (path / name for name in _TOKEN_FILES if path.is_dir()):
            if token.is_file():  # what `hf auth login` leaves in HF_HOME
                token.unlink()
        arrived = stored.with_name(f".{os.urandom(4).hex()}.partial")
        try:
            shutil.move(path, arrived)
            with locked(self.cache.with_name("keeping.turn")):
                _merge(arrived, stored)
        finally:
            remove_tree(arrived)


def _stored_name(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape")


def _merge(new: Path, stored: Path) -> None:
    """Add what is missing. What is there stays, since another job may be reading it."""
    if not os.path.lexists(stored):
        new.rename(stored)
    elif all(path.is_dir() and not path.is_symlink() for path in (new, stored)):
        for entry in list(new.iterdir()):
            _merge(entry, stored / entry.name)


def _below(path: Path) -> Iterator[Path]:
    found = (Path(parent, name) for parent, folders, files in os.walk(path) for name in (*folders, *files))
    yield path
    yield from islice(found, _MAX_SEARCHED)


def _is_hub_cache(name: str, path: Path) -> bool:
    if any(map(_HUB_ENTRY.fullmatch, name.split("/"))):
        return True
    return any(_HUB_ENTRY.fullmatch(inner.name) and inner.is_dir() for inner in _below(path))


def _holds_weights(name: str, path: Path) -> bool:
    """A checkpoint that the run itself wrote must not greet the next run, so its usual names are left out."""
    for inner in _below(path):
        if _WEIGHTS.fullmatch(inner.name) and inner.lstat().st_size >= _SMALLEST_WEIGHTS_BYTES:
            whole = PurePosixPath(name, inner.relative_to(path)).with_suffix("")
            if not _WRITTEN_BY_THE_RUN.search(str(whole).replace("hub/checkpoints", "hub")):
                return True
    return False
