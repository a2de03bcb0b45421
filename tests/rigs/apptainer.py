"""conda-forge's Apptainer, and a /dev of a test's own in which it finds stand-in GPUs."""

import os
import subprocess
import tempfile
from pathlib import Path

from runner.support.files import locked
from tests.rigs.needs import need_program, need_root

_PACKAGE = "apptainer=1.4.5"
# Apptainer binds a device only under its own path. /dev/fuse gets the mode that udev gives it.
_OWN_DEV = """
set -e
own=$(mktemp -d -p "$0"); mount -t tmpfs -o mode=755 none "$own"
cp -a /dev/null /dev/zero /dev/full /dev/*random /dev/tty /dev/ptmx /dev/fd /dev/std* /dev/loop* /dev/fuse "$own"
cp -a "$0"/nodes/* "$own"
chmod 666 "$own/fuse"
for folder in pts shm; do mkdir "$own/$folder"; mount --rbind "/dev/$folder" "$own/$folder"; done
mount --rbind "$own" /dev
exec "$@"
"""


def apptainer_folder():
    """A folder for PATH with only `apptainer` in it, installed where every user can read it."""
    need_root()
    folder = Path(tempfile.gettempdir(), f"dlm-test-{_PACKAGE.replace('=', '-')}")
    with locked(Path(f"{folder}.lock")):
        if not (folder / "only/apptainer").exists():
            options = [
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
                folder / "all",
            ]
            subprocess.run([need_program("micromamba"), "create", *options, _PACKAGE], check=True)
            (folder / "only").mkdir(exist_ok=True)
            # It gets none of the rights with which a test lets another user read dlm's installation.
            plain = f"setpriv --ambient-caps=-all --inh-caps=-all {folder}/all/bin/apptainer"
            (folder / "script").write_text(f'#!/bin/sh\nPATH={folder}/all/bin:$PATH exec {plain} "$@"\n')
            (folder / "script").chmod(0o755)
            (folder / "script").rename(folder / "only/apptainer")
    return folder / "only"


def with_own_dev(gpu_host):
    """The start of a command that finds the host's stand-in GPUs under /dev."""
    (gpu_host.root / "dev").rename(gpu_host.root / "nodes")
    os.symlink("/dev", gpu_host.root / "dev")
    return [need_program("unshare"), "--mount", "sh", "-c", _OWN_DEV, str(gpu_host.root)]
