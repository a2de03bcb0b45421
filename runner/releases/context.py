"""The files that go into a build."""

from __future__ import annotations

import io
import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from docker.utils.build import PatternMatcher

from runner.specs.request import DEFAULT_RESULTS
from runner.support import stopping
from runner.support.cache import content_key, file_sha256
from runner.support.text import read_leniently

Files = Mapping[str, Path]
"""Each file, link and folder, by its name in the context."""

# Whether the owner may run it and others may read it. The other bits differ with the umask of a checkout.
_RELEVANT_MODE_BITS = stat.S_IXUSR | stat.S_IROTH


def context_files(folder: Path, patterns: Iterable[str], *, dockerfile: Path | None = None) -> dict[str, Path]:
    """List the files that the patterns reach and `.dockerignore` allows.

    dlm's results are left out too: a context that held them would have changed after every run.
    """
    ignored = PatternMatcher(_ignore_patterns(folder, dockerfile))
    wanted = {posixpath.normpath(f"/{pattern}").lstrip("/") for pattern in patterns}
    tops = {name for pattern in wanted for name in _matches(folder, pattern)}
    # Docker follows a link that COPY names, to wherever in the context it leads.
    if "" in wanted or any((folder / top).resolve() != folder.resolve() / top for top in tops):
        tops = set(os.listdir(folder))
    names = {name for top in tops for name in _walk(folder, top, ignored)}
    parents = {str(parent) for name in names for parent in Path(name).parents[:-1]}
    return {name: folder / name for name in sorted(names | parents)}


def digest_of(files: Files) -> str:
    return content_key([(os.fsencode(name), _identity(path)) for name, path in sorted(files.items())])


def write_archive(path: Path, files: Files, texts: Mapping[str, str]) -> None:
    # Docker's command line takes an archive that starts with a PAX header for a Dockerfile.
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, source in sorted(files.items()):
            stopping.check()
            archive.add(source, name, recursive=False, filter=_owned_by_root)
        for name, text in texts.items():
            entry, content = tarfile.TarInfo(name), text.encode(errors="replace")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def _ignore_patterns(folder: Path, dockerfile: Path | None) -> list[str]:
    paths = [folder / ".dockerignore"]
    if dockerfile:
        paths.insert(0, Path(f"{dockerfile}.dockerignore"))
    for path in paths:
        if path.is_file():
            text = read_leniently(path, str(path))
            lines = (line.strip() for line in text.splitlines())
            return [line for line in lines if line and not line.startswith("#")]
    return []


def _matches(folder: Path, pattern: str) -> list[str]:
    if "*" not in pattern and "?" not in pattern:
        return [pattern] if os.path.lexists(folder / pattern) else []
    return [str(path.relative_to(folder)) for path in folder.glob(re.sub(r"\*+", "*", pattern))]


def _walk(folder: Path, top: str, ignored: PatternMatcher) -> Iterator[str]:
    exceptions = [pattern.cleaned_pattern for pattern in ignored.patterns if pattern.exclusion]
    waiting = [top]
    while waiting:
        name = waiting.pop()
        path, is_ignored = folder / name, ignored.matches(name)  # type: ignore[arg-type]
        if path.is_symlink() or path.is_file():
            if not is_ignored:
                yield name
        elif path.is_dir() and not _holds_results(path):
            if not is_ignored:
                yield name
            if not is_ignored or any("*" in other or other.startswith(f"{name}/") for other in exceptions):
                waiting += (f"{name}/{child}" for child in os.listdir(path))


def _holds_results(path: Path) -> bool:
    runs = path.glob("20[0-9][0-9][0-9][0-9][0-9][0-9]-*-*/plan.json")
    return path.name == DEFAULT_RESULTS or (os.access(path, os.R_OK) and any(runs))


def _identity(path: Path) -> tuple[int, bytes]:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK, os.fsencode(os.readlink(path))
    checksum = file_sha256(path).encode() if stat.S_ISREG(mode) else b""
    return stat.S_IFMT(mode) | (mode & _RELEVANT_MODE_BITS), checksum


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
