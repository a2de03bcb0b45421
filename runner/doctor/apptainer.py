"""Whether Apptainer can run a container for this user."""

from __future__ import annotations

import os
from pathlib import Path

from runner.errors import MachineError
from runner.support import apptainer
from runner.support.processes import run_process

_TIMEOUT_S = 60


def apptainer_version() -> str:
    """Raises `MachineError` where it is missing or does not start."""
    program = apptainer.find_program()
    ending = run_process([program, "--version"], timeout_s=_TIMEOUT_S)
    if not ending.succeeded:
        raise MachineError(f"{program} {ending}: {apptainer.complaint(ending.output)}", "Install it again.")
    return f"{ending.output.strip().rpartition(' ')[2]} ({program})"


def apptainer_obstacle() -> MachineError | None:
    """Find what keeps an Apptainer without setuid from starting a container for a user other than root."""
    configuration = run_process(["apptainer", "buildcfg"], timeout_s=_TIMEOUT_S).output
    settings = dict(line.partition("=")[::2] for line in configuration.splitlines())
    if os.getuid() == 0 or Path(settings.get("LIBEXECDIR", "/"), "apptainer/bin/starter-suid").exists():
        return None
    remedy = "Ask the site to allow that, or to install apptainer-suid."
    namespaces = Path("/proc/sys/user/max_user_namespaces")
    if not namespaces.exists() or namespaces.read_text().strip() == "0":
        return MachineError("it needs user namespaces, which this machine does not allow", remedy)
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return MachineError("it mounts an image through /dev/fuse, which you may not open", remedy)
    return None
