"""Slurm's own commands. None of these needs `slurmdbd`."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from runner.errors import MachineError, SetupError
from runner.specs.job import ClusterSpec
from runner.support.processes import run_process

_TIMEOUT_S = 120
_DEFAULT_ARRAY_LIMIT = 1001
_FINAL_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
)


@dataclass(frozen=True)
class ClusterLimits:
    array_size: int = _DEFAULT_ARRAY_LIMIT
    minutes: int | None = None
    gpus_on_a_node: int = 1
    cpus_on_a_node: int | None = None
    """The most that every node of the partition can give a task."""
    cpus_per_gpu: int | None = None
    """The most that a task can take for each GPU and still leave every other GPU of its node as many."""


@dataclass(frozen=True)
class TaskState:
    state: str
    reason: str
    node: str
    exit_code: int

    @property
    def is_final(self) -> bool:
        return self.state in _FINAL_STATES


def read_limits(cluster: ClusterSpec) -> ClusterLimits:
    """Ask Slurm what a task may request. Raises `MachineError` if Slurm cannot be reached."""
    for name in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
        if not shutil.which(name):
            raise MachineError(f"--cluster slurm needs `{name}`, which is not on PATH", "Submit from a login node.")
    try:
        configuration = _slurm("scontrol", "show", "config")
        partitions = _slurm("sinfo", "--noheader", "--exact", "--format=%P|%l|%G|%c|%B")
    except SetupError as error:
        raise MachineError(error.cause, "Check that `sinfo` works here.") from error
    return parse_limits(configuration, partitions, _chosen_partition(cluster))


def _chosen_partition(cluster: ClusterSpec) -> str | None:
    """Find the partition as sbatch does: from the last option that names one, or else from the environment."""
    chosen = cluster.partition or os.environ.get("SBATCH_PARTITION")
    for option, following in pairwise((*cluster.options, "")):
        if match := re.fullmatch(r"(?:-p|--partition=?)(.*)", option):
            chosen = match[1] or following
    return chosen


def parse_limits(configuration: str, partitions: str, chosen: str | None) -> ClusterLimits:
    """Read the limits of the chosen partitions, or of the default one, from the output of scontrol and sinfo."""
    sizes = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)([0-9]{1,9})", configuration, re.MULTILINE)
    minutes, gpus, cpus, cpus_per_gpu = [], [1], [], []
    lines = re.findall(r"^([^|\n]+)\|([^|\n]*)\|([^|\n]*)(.*)$", partitions, re.MULTILINE)
    for name, time_limit, resources, cpu_limits in lines:
        if not _is_chosen(name, chosen):
            continue
        limit_minutes = _parse_minutes(time_limit)
        if limit_minutes is not None:
            minutes.append(limit_minutes)
        node_gpus = sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?([0-9]{1,6})(?=[,(]|$)", resources)))
        gpus.append(node_gpus)
        # The node's CPUs, and the partition's MaxCPUsPerNode unless that is UNLIMITED.
        if numbers := re.findall(r"\|([1-9][0-9]{0,8})", cpu_limits):
            node_cpus = min(map(int, numbers))
            cpus.append(node_cpus)
            if node_gpus:
                cpus_per_gpu.append(max(1, node_cpus // node_gpus))
    return ClusterLimits(
        array_size=max(1, min(map(int, sizes), default=_DEFAULT_ARRAY_LIMIT)),
        minutes=min(minutes, default=None),
        gpus_on_a_node=max(gpus),
        cpus_on_a_node=min(cpus, default=None),
        cpus_per_gpu=min(cpus_per_gpu, default=None),
    )


def _is_chosen(partition: str, chosen: str | None) -> bool:
    if chosen:
        return partition.rstrip("*") in chosen.split(",")
    return partition.endswith("*")  # sinfo marks the default partition so


def _parse_minutes(time_limit: str) -> int | None:
    """Round `[DAYS-][HOURS:]MINUTES:SECONDS` up to minutes. Anything else, such as `infinite`, gives None."""
    clock = re.fullmatch(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-9]{2})", time_limit)
    if clock is None:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
    return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def submit(arguments: Sequence[str], env: Mapping[str, str]) -> str:
    """Submit an array and return its id. Raises `SetupError` with Slurm's message if it refuses."""
    output = _slurm("sbatch", "--parsable", *arguments, env=env)
    if not (match := re.search(r"^([0-9]+)(?:;.*)?$", output, re.MULTILINE)):
        raise SetupError(f"sbatch gave no job id: {output.strip()}")
    return match[1]


def task_states(name: str) -> dict[tuple[str, int], TaskState]:
    """Ask for the tasks' states, by array id and index. Slurm forgets a task `MinJobAge` seconds after its end."""
    fields = ("ArrayJobID", "ArrayTaskID", "State", "exit_code", "NodeList", "Reason")
    layout = ",".join(f"{field}:0|" for field in fields)
    output = _slurm("squeue", "--noheader", "--all", "--array", "--states=all", f"--name={name}", f"--Format={layout}")
    lines = re.findall(r"^([0-9]+)\|([0-9]+)\|(\w+)\|([0-9]*)[^|\n]*\|([^|\n]*)\|(.*)\|$", output, re.MULTILINE)
    return {
        (array, int(index)): TaskState(state, reason, node, _exit_code(int(status or 0)))
        for array, index, state, status, node, reason in lines
    }


def node_addresses(node_list: str) -> dict[str, str]:
    """Expand a list such as `n[1-2]` into each node's name and address, in Slurm's order."""
    known = dict(_node_fields(node_list, "%o"))
    return {name: known.get(name, name) for name in _slurm("scontrol", "show", "hostnames", node_list).split()}


def lost_nodes(node_list: str) -> list[str]:
    """Those of the nodes that are down or do not answer."""
    return [name for name, state in dict(_node_fields(node_list, "%T")).items() if re.search(r"down|fail|\*", state)]


def _node_fields(node_list: str, field: str) -> list[tuple[str, str]]:
    output = _slurm("sinfo", "--noheader", "--all", "--Node", f"--nodes={node_list}", f"--format=%N|{field}")
    return re.findall(r"^([^|\s]+)\|(\S+)$", output, re.MULTILINE)


def cancel_command(name: str) -> list[str]:
    return ["scancel", f"--name={name}"]


def cancel_task(array_id: str, index: int) -> None:
    _slurm("scancel", f"{array_id}_{index}")


def _exit_code(status: int) -> int:
    """Decode squeue's field, which is the exit code or, in older versions, the raw status of `wait`.

    See `_print_job_exit_code` in https://github.com/SchedMD/slurm/blob/284c3b95f08a/src/squeue/print.c
    """
    return status >> 8 if status > 255 else status


def _slurm(*argv: str, env: Mapping[str, str] | None = None) -> str:
    # SQUEUE_PARTITION and the like would hide the run's tasks:
    # https://github.com/SchedMD/slurm/blob/284c3b95f08a/src/squeue/opts.c#L507
    env = env or {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_"))}
    ending = run_process(argv, timeout_s=_TIMEOUT_S, env=env)
    if not ending.succeeded:
        last_lines = ending.output.strip().splitlines()[-4:]
        message = "; ".join(line.removeprefix(f"{argv[0]}: error: ") for line in last_lines)
        raise SetupError(f"{argv[0]} {ending}: {message}")
    return ending.output
