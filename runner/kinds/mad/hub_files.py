"""Recognise what Hugging Face's client has downloaded, and what a script has changed of it since."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from runner.support.files import UnsafeFile, read_untrusted

HUB_ENTRY = re.compile(r"(models|datasets|spaces)--.+")
# The client marks a `local_dir` so, and since 2.0 the files that several entries share.
HUB_MARKS = (".cache/huggingface/download", "/.huggingface-shared-blobs")

_CHECKSUM = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LARGEST_READ_BYTES = 1 << 20


def is_in_hub_entry(name: str) -> bool:
    return any(map(HUB_ENTRY.fullmatch, name.split("/")))


def is_clients_own(root: Path, name: str) -> bool:
    """Whether a path below `root` is a download of the client's, or its record of one."""
    return is_in_hub_entry(name) or "/.cache/huggingface/" in f"/{name}" or bool(_recorded_checksum(root, name))


def is_edited(root: Path, name: str) -> bool:
    """Whether a small file is no longer what the client downloaded, as after a script cut a model's layers."""
    path = root / name
    if path.is_symlink():
        return False
    if is_in_hub_entry(name) and "/snapshots/" in name:  # `sed -i` puts a file in place of the client's link
        return any(other.is_symlink() for other in path.parent.iterdir())
    checksum = path.name if path.parent.name == "blobs" else _recorded_checksum(root, name)
    if not _CHECKSUM.fullmatch(checksum):
        return False
    content = _small_file(root, name)
    as_in_git = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return checksum not in (as_in_git.hexdigest(), hashlib.sha256(content).hexdigest())


def _recorded_checksum(root: Path, name: str) -> str:
    """A `local_dir` has a record for each file, whose lines are the commit, the checksum and the time."""
    for folder in Path(name).parents:
        record = folder / HUB_MARKS[0] / f"{Path(name).relative_to(folder)}.metadata"
        if lines := _small_file(root, str(record)).split()[1:]:
            return lines[0].decode(errors="replace")
    return ""


def _small_file(root: Path, name: str) -> bytes:
    try:
        return read_untrusted(root, name, limit_bytes=_LARGEST_READ_BYTES) or b""
    except UnsafeFile:
        return b""
