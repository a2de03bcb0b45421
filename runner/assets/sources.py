"""Turn any source into a file on this machine."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.assets import remote, steps
from runner.assets.external_weights import weight_files
from runner.errors import SetupError
from runner.specs.sources import PathSource, PreparedSource, Source
from runner.support import run_memory
from runner.support.cache import cache_root, content_key, file_sha256
from runner.support.environments import has_environment
from runner.support.secrets import masked
from runner.support.thread_locks import only_thread_on

# A step may read these beside a model, as the built-in ones do.
_COMPANION_FILES = ("config.json", "tokenizer.json", "preprocessor_config.json")
# A source that timed out, or took this long to fail, is not tried again in this run, for each job that shares it.
_COSTLY_FAILURE_S = 10.0


@dataclass(frozen=True)
class Download:
    name: str
    size_bytes: int | None
    cached: bool


def obtain(source: Source) -> Path:
    """Return a source's file or folder, downloading or preparing it unless it is cached. Raises `SetupError`."""
    identity = content_key(str(cache_root()), source)
    with only_thread_on(identity):
        return _obtain_unless_it_failed(source, identity)


def _obtain_unless_it_failed(source: Source, identity: str) -> Path:
    started = time.monotonic()
    costly_failures = run_memory.remembered("costly failures")
    if identity in costly_failures:
        raise costly_failures[identity].with_traceback(None)
    try:
        return _obtain(source)
    except SetupError as error:
        if time.monotonic() - started >= min(_COSTLY_FAILURE_S, _timeout_of(source)):
            costly_failures[identity] = error
        raise
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error


def _timeout_of(source: Source) -> float:
    return source.timeout_s if isinstance(source, PreparedSource) and source.timeout_s else math.inf


def download_only(source: Source) -> None:
    """Fetch all that `obtain` would, a step's packages too, so that it needs no network afterwards. Runs no step."""
    if not isinstance(source, PreparedSource):
        obtain(source)
        return
    for inner in source.sources.values():
        download_only(inner)
    if not _already_obtained(source):
        steps.python_of(source)


def downloads_of(source: Source) -> list[Download]:
    """List what the source needs from the network. Asks no server, and makes nothing."""
    return list(dict.fromkeys(_downloads(source)))


def _obtain(source: Source) -> Path:
    if isinstance(source, PathSource):
        return _checked_path(source)
    if isinstance(source, PreparedSource):
        paths = {name: obtain(inner) for name, inner in source.sources.items()}
        return steps.result_folder(source, _step_key(source, paths), paths) / source.output
    return remote.fetch(source)


def _checked_path(source: PathSource) -> Path:
    path = Path(source.path)
    if not path.exists():
        fault = f"is a link to {os.readlink(path)}, which does not exist" if path.is_symlink() else "does not exist"
        raise SetupError(f"{path} {fault}", "Paths in a suite are relative to the suite file.")
    if not (path.is_file() or path.is_dir()):
        raise SetupError(f"{path} is neither a file nor a folder")
    if source.sha256 and (checksum := file_sha256(path)) != source.sha256.lower():
        cause = f"the sha256 of {path} is {checksum}, not {source.sha256}"
        raise SetupError(cause, "If the file was meant to change, update `sha256`.")
    return path


def _downloads(source: Source) -> Iterator[Download]:
    if isinstance(source, PreparedSource):
        for inner in source.sources.values():
            yield from _downloads(inner)
        if source.pip:
            cached = has_environment(source.pip) or bool(_already_obtained(source))
            yield Download(masked(f"pip: {' '.join(source.pip)}"), None, cached)
    elif not isinstance(source, PathSource):
        yield Download(remote.name_of(source), source.size_bytes, cached=bool(_already_obtained(source)))


def _already_obtained(source: Source) -> Path | None:
    """Return what `obtain` would, where it has no work to do."""
    try:
        if isinstance(source, PathSource):
            return _checked_path(source)
        if not isinstance(source, PreparedSource):
            return remote.already_fetched(source)
        paths = {name: path for name, inner in source.sources.items() if (path := _already_obtained(inner))}
        folder = steps.finished_folder(_step_key(source, paths)) if len(paths) == len(source.sources) else None
    except (SetupError, OSError):
        return None
    return folder / source.output if folder else None


def _step_key(step: PreparedSource, paths: dict[str, Path]) -> str:
    return steps.step_key(step, {name: _content_of(step.sources[name], path) for name, path in paths.items()})


def _content_of(source: Source, path: Path) -> str:
    """Make a key for all that a step may read through this source."""
    if not isinstance(source, PathSource):
        entry = cache_root().joinpath(*path.relative_to(cache_root()).parts[:2])
        return content_key(str(path.relative_to(entry)), _checksums(entry))
    if path.is_dir():
        return content_key(_checksums(path))
    beside = [path.parent / name for name in (*weight_files(path), *_COMPANION_FILES)]
    return content_key(file_sha256(path), {file.name: file_sha256(file) for file in beside if file.is_file()})


def _checksums(folder: Path) -> dict[str, str]:
    checksums, visited = {}, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if os.path.realpath(Path(parent, name)) not in visited)
        for file in filter(Path.is_file, (Path(parent, name) for name in names)):
            checksums[os.fsencode(file.relative_to(folder)).hex()] = file_sha256(file)
    return checksums
