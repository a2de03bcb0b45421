"""One job to a GPU, across every dlm process and user of the machine.

A lease is a lock on an empty file in a folder that all users share. The kernel drops it when its last holder dies.
"""

from __future__ import annotations

import os
import stat
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from runner.errors import MachineError
from runner.machine.sysfs import host_root
from runner.records import Gpu
from runner.support.files import try_lock

_SHARED = stat.S_ISVTX | stat.S_IRWXO


class Lease:
    def __init__(self, gpus: Sequence[Gpu], fds: Sequence[int]) -> None:
        self.gpus = tuple(gpus)
        self.fds = tuple(fds)
        """A process that inherits these holds the lease too."""

    def release(self) -> None:
        fds, self.fds = self.fds, ()
        for descriptor in fds:
            os.close(descriptor)


def gpu_key(gpu: Gpu) -> str:
    """Return a name for the GPU that every process on the machine agrees on."""
    key = f"amd-renderD{gpu.render_minor}" if gpu.vendor == "amd" else f"nvidia-{gpu.uuid}"
    return _on_this_host(key)


def _on_this_host(key: str) -> str:
    root = host_root().resolve()
    return key if root == Path("/") else f"{key}-{zlib.crc32(os.fsencode(root)):08x}"


def lease_folder() -> Path:
    """Find the folder of the locks. It depends on the machine alone, since `TMPDIR` and access differ by user."""
    for folder in (host_root() / "run/lock", Path("/run/lock")):
        with suppress(OSError):
            if folder.stat().st_mode & _SHARED == _SHARED:
                return folder
    return Path("/tmp")


def try_lease(gpus: Sequence[Gpu]) -> Lease | None:
    """Lease all of these GPUs, or none if one is taken."""
    return _try_locks(gpus, sorted({f"gpu-{gpu_key(gpu)}" for gpu in gpus}))


def try_lease_network() -> Lease | None:
    """Lease the host's network, for a job that may listen on any of its ports."""
    return _try_locks((), [_on_this_host("host-network")])


def _try_locks(gpus: Sequence[Gpu], names: Sequence[str]) -> Lease | None:
    with ExitStack() as taken:
        fds = []
        for name in names:
            path = lease_folder() / f"dlm-{name}.lock"
            descriptor = _open(path)
            taken.callback(os.close, descriptor)
            if not (try_lock(descriptor) and _is_at(descriptor, path)):
                return None
            fds.append(descriptor)
        taken.pop_all()
    return Lease(gpus, fds)


def _open(path: Path) -> int:
    remedy = "Ask its owner or root to remove it, and check that every user may create files in its folder."
    try:
        if not os.path.lexists(path):
            _create(path)
        # Without O_CREAT, which `fs.protected_regular` refuses for another user's file in a sticky folder.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise MachineError(f"cannot open the lock file {path}: {error.strerror}", remedy) from error
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise MachineError(f"the lock file {path} is not a plain file", remedy)
    return descriptor


def _create(path: Path) -> None:
    """Create the file so that it is readable by all from the start, whatever the umask."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".dlm-") as file, suppress(FileExistsError):
        os.fchmod(file.fileno(), 0o444)
        os.link(file.name, path)


def _is_at(descriptor: int, path: Path) -> bool:
    """Whether the file is still at its path. A lock on a removed file excludes nobody."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except OSError:
        return False
