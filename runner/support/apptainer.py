"""Find Apptainer, and start it so that the caller's own settings cannot reach into a container."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping

from runner.errors import MachineError
from runner.support import run_memory
from runner.support.processes import run_process

_TIMEOUT_S = 60
# Any other, such as APPTAINER_BIND, APPTAINER_ROCM or http_proxy, would change what the job sees.
_KEPT_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "HOME", "USER", "TMPDIR", "APPTAINER_TMPDIR", "APPTAINER_CONFIGDIR")


def is_installed() -> bool:
    return shutil.which("apptainer") is not None


def find_program() -> str:
    if (program := shutil.which("apptainer")) is None:
        raise MachineError("there is no `apptainer` on PATH", "Install it, or load its module.")
    return program


def build_settings() -> dict[str, str]:
    """How this Apptainer was installed: its folders and its configuration file."""
    known = run_memory.remembered("apptainer")
    if "build" not in known:
        lines = run_process(["apptainer", "buildcfg"], timeout_s=_TIMEOUT_S).output.splitlines()
        known["build"] = dict(line.partition("=")[::2] for line in lines)
    return dict(known["build"])


def runs_setuid() -> bool:
    """Whether it gets its rights from a setuid program. Otherwise it uses a user namespace, or the caller is root."""
    return os.getuid() != 0 and os.path.exists(f"{build_settings().get('LIBEXECDIR')}/apptainer/bin/starter-suid")


def exec_command() -> list[str]:
    """The start of a command that runs in a container with its own processes, /dev, /tmp, home and variables."""
    words = ["apptainer", "--quiet", "exec", "--contain", "--pid", "--cleanenv", "--no-eval"]
    words += ["--no-mount", "hostfs,cwd", "--no-rocm", "--no-nv"]  # whatever the site's apptainer.conf says
    if os.getuid() == 0:  # root would get every capability, and is refused where the host withholds one
        words.append("--no-privs")
    return words


def environment(for_container: Mapping[str, str]) -> dict[str, str]:
    """Apptainer's own environment. It hands on the prefixed variables, which so stay off every command line."""
    own = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    return own | {f"APPTAINERENV_{name}": value for name, value in for_container.items()}


def complaint(output: str) -> str:
    """What Apptainer says of why it gave up."""
    said = re.findall(r"^(?:\x1b\[\d+m)?(?:FATAL|ERROR) *:(?:\x1b\[0m)? *(.*)", output, re.MULTILINE)
    return "; ".join(dict.fromkeys(said)) or output.strip().rpartition("\n")[2]
