"""Turn a job's command into a launch: its environment, its wrapper and its devices."""

from __future__ import annotations

import os
import re

from msgspec.structs import replace

from runner.errors import SetupError, require_utf8
from runner.executors.launch import Launch, device_paths
from runner.kinds.registry import kind_of
from runner.kinds.work import Command, LaunchContext
from runner.machine.device_files import gives_gpus
from runner.machine.gpus import VISIBILITY_VARIABLES, device_nodes, visibility_env
from runner.machine.leases import gpu_key
from runner.specs.base import Setting
from runner.specs.job import ContainerSpec, Job
from runner.specs.release import Runtime
from runner.support import secrets
from runner.support.telemetry import telemetry_env

# Only the script can end the containers that it has started.
_OWN_CLEAN_UP_S = 30.0


def launch_of(
    job: Job, command: Command, context: LaunchContext, *, lease_fds: tuple[int, ...] = (), dry_run: bool = False
) -> Launch:
    """Build the launch of a command. A `dry_run` is for showing, so it holds no secret and inherits no variable."""
    runtime = context.runtime
    in_container = runtime.in_container
    env = _environment(job, command, context, dry_run=dry_run)
    if not dry_run:
        _check_visibility(job, env, len(context.gpus))
        require_utf8(*(mount.source for mount in context.mounts))
    options = _without_gpu_access(job.container) if in_container else job.container
    if options.network is None:
        options = replace(options, network="host" if context.nodes else kind_of(job).default_network)
    return Launch(
        argv=command.argv if command.holds_wrapper else (*job.wrapper, *command.argv),
        workdir=command.workdir,
        env=env,
        timeout_s=job.timeout_s,
        options=options,
        cores=context.cores,
        image=runtime.image_id or runtime.image or "",
        mounts=tuple(context.mounts),
        devices=tuple(device_nodes(context.gpus)) if in_container else (),
        nvidia_uuids=tuple(gpu.uuid for gpu in context.gpus if gpu.vendor == "nvidia"),
        gpu_keys=tuple(map(gpu_key, context.gpus)),
        lease_fds=lease_fds,
        job_id=job.id,
        image_digest=runtime.image_digest or "",
        grace_s=_OWN_CLEAN_UP_S if job.starts_own_tasks else 0,
    )


def gpu_access_of(options: ContainerSpec) -> list[str]:
    """List the devices and mounts that would undo a container's pinning. They are left out of its launch."""
    kept = _without_gpu_access(options)
    devices = [device for device in options.devices if device not in kept.devices]
    return devices + [f"{mount.source}:{mount.target}" for mount in options.mounts if mount not in kept.mounts]


def _without_gpu_access(options: ContainerSpec) -> ContainerSpec:
    return replace(
        options,
        devices=tuple(device for device in options.devices if not gives_gpus(*device_paths(device))),
        mounts=tuple(mount for mount in options.mounts if not gives_gpus(mount.source, mount.target)),
    )


def _environment(job: Job, command: Command, context: LaunchContext, *, dry_run: bool) -> dict[str, str]:
    """Collect the job's variables. Later sources win."""
    runtime = context.runtime
    env: dict[str, str] = {}
    if not runtime.in_container and not dry_run:
        env |= _inherited_env(job, command)
    env["PYTHONUNBUFFERED"] = "1"  # or the log of a job that hangs lacks its last lines
    env |= telemetry_env()
    env |= runtime.env
    env |= _job_variables(job, context)
    env |= job.env
    for name in job.secrets:
        env[name] = secrets.MASK if dry_run else secrets.value_of(name)
    env |= command.env
    env |= _rendezvous_variables(context)
    env |= visibility_env(context.gpus, runtime.executor)
    return env


def _rendezvous_variables(context: LaunchContext) -> dict[str, str]:
    """Tell one node of several where to meet the others, under the names that torchrun and madengine use."""
    if (nodes := context.nodes) is None:
        return {}
    rank, count = str(nodes.rank), str(len(nodes.addresses))
    return {
        "MASTER_ADDR": nodes.addresses[0],
        "MASTER_PORT": str(nodes.port),
        "NNODES": count,
        "WORLD_SIZE": count,
        "NODE_RANK": rank,
        "RANK": rank,
        "GPUS_PER_NODE": str(len(context.gpus)),
        "DLM_NODES": ",".join(nodes.addresses),
    }


def on_its_host(job: Job, image: str | None) -> tuple[Job, Runtime]:
    """A job that starts its own tasks, as it is launched: outside any container, and knowing its image by name."""
    job = replace(job, executor="local", container=ContainerSpec())
    return job, Runtime("local", env=job.release.env, image=image)


def _check_visibility(job: Job, env: dict[str, str], count: int) -> None:
    """Refuse a suite that chooses its GPUs by the host's numbers, which would leave the job with none."""
    if count == 0:
        return
    for name in VISIBILITY_VARIABLES:
        numbers = [int(word) for word in job.env.get(name, "").split(",") if re.fullmatch(r" *[0-9]{1,9} *", word)]
        if numbers and env[name] == job.env[name] and max(numbers) >= count:
            cause = f"{name}={env[name]} names a GPU that the job lacks: it has {count}, and they count from 0"
            raise SetupError(cause, "Leave that variable out, and choose GPUs with --gpus.")


def _inherited_env(job: Job, command: Command) -> dict[str, str]:
    dropped = set(VISIBILITY_VARIABLES)
    if job.release.pip:  # these would put the host's packages in front of the release's
        dropped |= {"PYTHONPATH", "PYTHONHOME"}
    return {name: value for name, value in os.environ.items() if name not in dropped} | {"PWD": command.workdir}


def _job_variables(job: Job, context: LaunchContext) -> dict[str, str]:
    settings: dict[str, Setting] = {
        **job.variant,
        "model": job.model,
        "release": job.release.name,
        "gpus": len(context.gpus),
        "fast_math": job.fast_math,
    }
    variables = {}
    for key, value in settings.items():
        name = "DLM_" + re.sub(r"[^A-Z0-9]", "_", key.upper())
        variables[name] = str(int(value)) if isinstance(value, bool) else str(value)
    return variables
