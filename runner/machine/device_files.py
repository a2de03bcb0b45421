"""Device files: which of them give a container a GPU, and who may open them."""

from __future__ import annotations

import os
import re
import stat
import struct
from contextlib import suppress
from pathlib import Path

from runner.machine.sysfs import host_root, read_text

_GPU_PATH = re.compile(r"/dev(/dri(/.*)?|/nvidia[0-9]+|/nvidia-caps(/.*)?)?")
_GPU_CDI_NAME = re.compile(r"([a-z.]+\.)?(amd|nvidia)\.com/.*=.*")
_GPU_PCI_VENDORS = ("0x1002", "0x10de")
# From the kernel's Documentation/admin-guide/devices.txt. NVIDIA's last two minors are its control devices.
_DRM_MAJOR = 226
_NVIDIA_MAJOR = 195
_FIRST_NVIDIA_CONTROL_MINOR = 254
_READ_WRITE = 0o6
_ACL_NAMED_USER = 2


def gives_gpus(source: str, target: str) -> bool:
    """Whether the host's `source`, put at `target` in a container, adds a GPU or covers one that dlm put there.

    /dev/kfd does neither: without a render node it reaches no GPU.
    """
    if _GPU_CDI_NAME.fullmatch(source):
        return True
    resolved = Path(os.path.realpath(source))
    if resolved.is_relative_to(root := host_root().resolve()):
        resolved = "/" / resolved.relative_to(root)
    inside = os.path.normpath(f"/{target.lstrip('/')}")
    if _is_another_vendors(resolved):
        return inside != str(resolved) and bool(_GPU_PATH.fullmatch(inside))
    return any(map(_GPU_PATH.fullmatch, (str(resolved), inside))) or _is_gpu_node(source)


def needs_a_further_group(path: Path) -> bool:
    """Whether the caller's own user and first group, which are all that a rootless container has, may not open it."""
    try:
        status = path.stat()
    except OSError:  # `check_access` reports it
        return False
    if status.st_mode & _READ_WRITE == _READ_WRITE:
        return False
    return status.st_uid != os.getuid() and status.st_gid != os.getgid() and not _acl_allows_the_caller(path)


def _acl_allows_the_caller(path: Path) -> bool:
    # The attribute holds a version, and then a tag, rights and an id for each entry (linux/posix_acl_xattr.h).
    try:
        entries = list(struct.iter_unpack("<HHI", os.getxattr(path, "system.posix_acl_access")[4:]))
    except (OSError, struct.error):
        return False
    allowed = [user for tag, rights, user in entries if tag == _ACL_NAMED_USER and rights & _READ_WRITE == _READ_WRITE]
    return os.getuid() in allowed


def _is_another_vendors(path: Path) -> bool:
    """Whether it is a GPU that dlm does not hand out, such as Intel's. One of unknown vendor is not."""
    if not path.is_relative_to("/dev/dri"):
        return False
    cards = host_root() / "sys/class/drm"
    nodes = list(cards.glob("renderD*")) if path == Path("/dev/dri") else [cards / path.name]
    return bool(nodes) and all(read_text(node / "device/vendor") not in ("", *_GPU_PCI_VENDORS) for node in nodes)


def _is_gpu_node(path: str) -> bool:
    """Whether it is a GPU's device node, under any name."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode):
            major, minor = os.major(status.st_rdev), os.minor(status.st_rdev)
            return major == _DRM_MAJOR or (major == _NVIDIA_MAJOR and minor < _FIRST_NVIDIA_CONTROL_MINOR)
    return False
