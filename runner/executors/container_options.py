"""What a job's container may see and do, for the engine's API and as the equivalent `docker run` command."""

from __future__ import annotations

import getpass
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.executors.launch import Launch, device_paths
from runner.specs.job import Mount

HOME = "/tmp/dlm-home"
INIT_SCRIPT = Path(__file__).with_name("container_init.sh")
REPORT = re.compile(rb"dlm-report (\d+) (\d+) ([01]) (\d+) ([012])\n")
"""That script's last line: the exit status, kills for memory, whether it was cut short, milliseconds, `OutputEnd`."""
END_MARK = b"\x1edlm-end\x1e"
"""It follows the job's last output, which the engine may deliver after the report."""
# The container's own deadline is for when dlm is suspended, so it comes just after dlm's.
_DEADLINE_LAG_S = 1


@dataclass(frozen=True)
class ContainerOptions:
    launch: Launch
    rootless_engine: bool = False
    """In a rootless engine the container's root is the caller."""
    podman_engine: bool = False

    @property
    def caller(self) -> str:
        return "0:0" if self.rootless_engine else f"{os.getuid()}:{os.getgid()}"

    @property
    def user(self) -> str:
        return self.launch.options.user or self.caller

    @property
    def folders_to_hand_back(self) -> list[Mount]:
        if self.user == self.caller or (self.user == "root" and self.caller == "0:0"):
            return []
        return [mount for mount in self.launch.mounts if mount.writable]

    @property
    def groups(self) -> list[str]:
        """The extra groups, by number: a name such as `render` means another group in the image, or none."""
        if self.rootless_engine:  # there the host's numbers mean other groups too
            return []
        numbers = set() if self.launch.options.user else set(os.getgroups()) - {os.getgid()}
        for path, _ in self.launch.devices:
            with suppress(OSError):
                numbers.add(path.stat().st_gid)
        return [str(number) for number in sorted(numbers)]

    @property
    def env(self) -> dict[str, str]:
        if self.launch.options.user in ("root", "0", "0:0"):
            return self.launch.env
        # The image has no account for the caller, so programs that ask for a name or home get these.
        return {"HOME": HOME, "USER": _user_name(), **self.launch.env}

    @property
    def mounts(self) -> list[Mount]:
        """dlm's mounts and the user's. Where two have the same target, the user's wins."""
        by_target = {mount.target: mount for mount in (*self.launch.mounts, *self.launch.options.mounts)}
        return list(by_target.values())

    @property
    def devices(self) -> list[tuple[str, str]]:
        own = [(str(path), inside) for path, inside in self.launch.devices]
        taken = {inside for _, inside in own}
        return own + [paths for paths in map(device_paths, self.launch.options.devices) if paths[1] not in taken]

    def for_api(self, labels: dict[str, str], *, keep: bool) -> dict[str, Any]:
        launch, options = self.launch, self.launch.options
        deadline_s = math.ceil(launch.timeout_s) + _DEADLINE_LAG_S if launch.timeout_s else 0
        folders = [mount.target for mount in self.folders_to_hand_back]
        # A GPU is free only once the container has gone, so there the engine is waited for.
        ending = "keep" if keep else "exit" if launch.gpu_keys else "mark"
        settings = [str(deadline_s), self.caller, ending, str(len(folders)), *folders]
        host: dict[str, Any] = {
            "AutoRemove": True,
            "LogConfig": {"Type": "none"},
            "NetworkMode": options.network or "default",
            "Mounts": [
                {"Type": "bind", "Source": mount.source, "Target": mount.target, "ReadOnly": not mount.writable}
                for mount in self.mounts
            ],
            "Devices": [
                {"PathOnHost": path, "PathInContainer": inside, "CgroupPermissions": "rw"}
                for path, inside in self.devices
            ],
            "GroupAdd": self.groups,
            "CpusetCpus": ",".join(map(str, launch.cores)),
            "Memory": options.memory_bytes,
            "MemorySwap": options.memory_bytes,
            "ShmSize": options.shm_bytes,
            "IpcMode": options.ipc,
            "CapAdd": list(options.cap_add),
            "SecurityOpt": list(options.security_opt),
            "Ulimits": [{"Name": name, "Soft": soft, "Hard": hard} for name, (soft, hard) in options.ulimits.items()],
        }
        if launch.nvidia_uuids and self.podman_engine:
            # Podman ignores Docker's form of the request, and reads only CDI names:
            # https://github.com/podman-container-tools/podman/issues/22645
            names = [f"nvidia.com/gpu={uuid}" for uuid in launch.nvidia_uuids]
            host["DeviceRequests"] = [{"Driver": "cdi", "DeviceIDs": names}]
        elif launch.nvidia_uuids:
            host["DeviceRequests"] = [{"DeviceIDs": list(launch.nvidia_uuids), "Capabilities": [["gpu"]]}]
        return {
            "Image": launch.image,
            "Entrypoint": ["/bin/sh", "-c", INIT_SCRIPT.read_text(), "dlm"],
            "Cmd": [*settings, *launch.argv],
            "Env": [f"{name}={value}" for name, value in self.env.items()],
            "WorkingDir": launch.workdir,
            "User": self.user,
            "Labels": labels,
            "OpenStdin": True,
            "StdinOnce": True,
            "AttachStdin": True,
            "AttachStdout": True,
            "AttachStderr": True,
            "StopSignal": "SIGKILL",
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {key: value for key, value in host.items() if value},
        }

    def as_docker_run(self) -> list[str]:
        launch, options = self.launch, self.launch.options
        words = ["docker", "run", "--rm"]

        def add(flag: str, value: object) -> None:
            if value:
                words.extend([flag, str(value)])

        add("--user", self.user)
        for group in self.groups:
            add("--group-add", group)
        add("--network", options.network)
        for path, inside in self.devices:
            add("--device", f"{path}:{inside}")
        if launch.nvidia_uuids:
            add("--gpus", f'"device={",".join(launch.nvidia_uuids)}"')
        add("--cpuset-cpus", ",".join(map(str, launch.cores)))
        add("--memory", options.memory_bytes)
        add("--shm-size", options.shm_bytes)
        add("--ipc", options.ipc)
        for capability in options.cap_add:
            add("--cap-add", capability)
        for option in options.security_opt:
            add("--security-opt", option)
        for name, (soft, hard) in options.ulimits.items():
            add("--ulimit", f"{name}={soft}:{hard}")
        for mount in self.mounts:
            mode = "" if mount.writable else ":ro"
            add("--volume", f"{mount.source}:{mount.target}{mode}")
        for name, value in self.env.items():
            add("--env", f"{name}={value}")
        add("--workdir", launch.workdir)
        add("--entrypoint", launch.argv[0])
        return [*words, launch.image, *launch.argv[1:]]


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "dlm"
