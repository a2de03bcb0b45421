"""Where text leaves dlm: standard output, reports, stored records and what jobs wrote. Secrets are masked here.

Messages on standard error go through `progress.say`, and a plan, which must get its secrets back, through
`secret_references`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from runner.support import secrets
from runner.support.files import UnsafeFile, open_untrusted

_BLOCK_BYTES = 1 << 20
_SNIFFED_BYTES = 8192
_ANY_SIZE = 1 << 62
_LOGS_AND_REPORTS = (".log", ".out", ".err", ".xml", ".json", "log.txt")


def show(text: str, *, end: str = "\n") -> None:
    """Print for people, in the locale's encoding."""
    sys.stdout.write(secrets.masked_long(text) + end)


def show_bytes(text: str, encoding: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(encoded(text, encoding))
    sys.stdout.buffer.flush()


def encoded(text: str, encoding: str = "utf-8") -> bytes:
    """Make the content of a report."""
    return secrets.masked_long(text).encode(encoding, errors="replace")


def as_json(value: object) -> bytes:
    """Make the content of a record. Only its texts are masked, so it stays JSON whatever the secret."""
    content = msgspec.json.encode(value)
    if secrets.masked_bytes(content, secrets.LONG) == content:
        return content
    return msgspec.json.encode(_masked_within(msgspec.json.decode(content)))


def _masked_within(value: object) -> object:
    if isinstance(value, dict):
        return {_masked_within(key): _masked_within(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_masked_within(item) for item in value]
    return secrets.masked_long(value) if isinstance(value, str) else value


class StreamMasker:
    """Masks bytes that come in pieces, however they are cut."""

    def __init__(self, lengths: range) -> None:
        self._lengths = lengths
        self._held_back = b""
        """The end of an open line, unmasked, since it may yet turn out to start a secret or a longer one."""

    def masked(self, chunk: bytes) -> bytes:
        wanted = [os.fsencode(text) for text in secrets.hidden_texts(self._lengths)]
        if not wanted:
            return chunk
        content, longest = self._held_back + chunk, max(map(len, wanted))
        safe = max(content.rfind(b"\n") + 1, len(content) - longest + 1)
        window = max(0, safe - 8 * longest)
        for start, end in secrets.spans_of(content[window:], wanted):
            if start < safe - window < end:
                safe = window + start
        self._held_back = content[safe:]
        return secrets.masked_bytes(content[:safe], self._lengths)

    def rest(self) -> bytes:
        rest, self._held_back = self._held_back, b""
        return secrets.masked_bytes(rest, self._lengths)


class MaskedFile(NamedTuple):
    name: str
    error: str = ""
    """Why it still holds the secret."""


def mask_files(folder: Path, *, apart_from: Collection[str] = ()) -> Iterator[MaskedFile]:
    """Mask the logs and reports below a job's folder, following no link. Yields each text file that held a secret.

    Any other file is the job's data, which something may yet read, so it stays as it is.
    """
    wanted = [os.fsencode(text) for text in secrets.hidden_texts(secrets.LONG)]
    if not wanted:
        return
    for name in _files_below(folder):
        if name in apart_from:
            continue
        with suppress(OSError, UnsafeFile), open_untrusted(folder, name, limit_bytes=_ANY_SIZE) as file:
            if b"\0" in file.read(_SNIFFED_BYTES) or not _holds(file, wanted):
                continue
            if name.lower().endswith(_LOGS_AND_REPORTS):
                yield _rewrite(folder / name, name, file)
            else:
                yield MaskedFile(name, "dlm changes only logs and reports, so have the script remove it")


def _files_below(folder: Path) -> list[str]:
    """Before Python 3.12 `os.walk` recurses, and a job may leave folders deeper than that allows."""
    names, waiting = [], [""]
    while waiting:
        prefix = waiting.pop()
        with suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                else:
                    names.append(prefix + entry.name)
    return names


def _holds(file: BinaryIO, wanted: list[bytes]) -> bool:
    file.seek(0)
    before, longest = b"", max(map(len, wanted))
    while block := file.read(_BLOCK_BYTES):
        block = before + block
        if any(text in block for text in wanted):
            return True
        before = block[-longest:]
    return False


def _rewrite(path: Path, name: str, file: BinaryIO) -> MaskedFile:
    """Replace the file with a new one, so that a hard link to it elsewhere keeps its content."""
    partial, masker = path.with_name(f".{os.urandom(4).hex()}.partial"), StreamMasker(secrets.LONG)
    file.seek(0)
    try:
        with partial.open("xb") as copy:
            os.fchmod(copy.fileno(), os.fstat(file.fileno()).st_mode & 0o777)
            while block := file.read(_BLOCK_BYTES):
                copy.write(masker.masked(block))
            copy.write(masker.rest())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        return MaskedFile(name, error.strerror or str(error))
    return MaskedFile(name)
