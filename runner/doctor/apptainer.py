"""Whether Apptainer can run a container for this user."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from runner.errors import MachineError
from runner.support import apptainer
from runner.support.processes import run_process

_TIMEOUT_S = 60
_NEEDED = re.compile(r"^(allow pid ns|mount (proc|dev|tmp)) *= *no", re.MULTILINE)
_NEEDED_BY_USERS = re.compile(
    r"^((user bind control|allow container sif) *= *no|limit container \w+ *= *\S.*)", re.MULTILINE
)


def apptainer_version() -> str:
    """Raises `MachineError` where it is missing or does not start."""
    program = apptainer.find_program()
    ending = run_process([program, "--version"], timeout_s=_TIMEOUT_S)
    if not ending.succeeded:
        raise MachineError(f"{program} {ending}: {apptainer.complaint(ending.output)}", "Install it again.")
    return f"{ending.output.strip().rpartition(' ')[2]} ({program})"


def apptainer_obstacle() -> MachineError | None:
    """Find what would keep it from starting one of dlm's containers."""
    file = apptainer.build_settings().get("APPTAINER_CONF_FILE", "")
    with suppress(OSError):
        configuration = Path(file).read_text(errors="replace")
        if found := _NEEDED.search(configuration) or (os.getuid() != 0 and _NEEDED_BY_USERS.search(configuration)):
            return MachineError(f"{file} says `{found[0]}`, which may stop dlm's jobs", "Ask the site about it.")
    if os.getuid() == 0 or apptainer.runs_setuid():
        return None
    remedy = "Ask the site to allow that, or to install apptainer-suid."
    namespaces = Path("/proc/sys/user/max_user_namespaces")
    if not namespaces.exists() or namespaces.read_text().strip() == "0":
        return MachineError("it needs user namespaces, which this machine does not allow", remedy)
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return MachineError("it mounts an image through /dev/fuse, which you may not open", remedy)
    return None
