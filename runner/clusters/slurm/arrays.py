"""Turn jobs into Slurm arrays, and those into `sbatch` options."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from runner.clusters.slurm.commands import ClusterLimits
from runner.clusters.slurm.submission import Array
from runner.kinds.registry import kind_of
from runner.records import Schedule
from runner.results.rows import planned_rounds
from runner.scheduling.batches import Batch, batches_of
from runner.scheduling.gpu_pool import needs_gpus
from runner.specs.job import ClusterSpec, Job

# Room in a task's time limit for starting, judging and waiting on the cache.
_SLACK_S = 600
# Slurm counts threads, so this is often four cores: enough for a compiler, a reference or a GPU runtime's threads.
_CPUS_PER_GPU_OR_TASK = 8
_CPU_OPTION = re.compile(r"-c[0-9]*|--(cpus-per-|mincpus).*|--exclusive")


def arrays_of(jobs: Sequence[Job], schedule: Schedule, limits: ClusterLimits) -> list[Array]:
    """Plan the arrays: first the prepare steps and references, which need no GPU, and then a task for each batch."""
    return [*_prepare_arrays(jobs, schedule, limits), *_run_arrays(jobs, schedule, limits)]


def _prepare_arrays(jobs: Sequence[Job], schedule: Schedule, limits: ClusterLimits) -> Iterator[Array]:
    by_model: dict[str, list[str]] = {}
    for job in jobs:
        if kind_of(job).sources(job):
            by_model.setdefault(job.model, []).append(job.id)
    minutes = _minutes(schedule.build_timeout_s or math.inf, limits)
    for tasks in _chunks([tuple(job_ids) for job_ids in by_model.values()], limits):
        yield Array("prepare", tasks, 0, minutes, cpus=_cpus(0, limits))


def _run_arrays(jobs: Sequence[Job], schedule: Schedule, limits: ClusterLimits) -> Iterator[Array]:
    """An array's tasks all get the same GPUs and time, so group the batches by what they request."""
    by_request: dict[Array, list[tuple[str, ...]]] = {}
    for batch in batches_of(jobs, schedule):
        gpus = max(_gpus(job, limits) for job in batch)
        cpus = _cpus(gpus, limits, pinned=max(len(job.container.cpus) for job in batch))
        minutes = _minutes(_longest_s(batch, schedule), limits)
        request = Array("run", (), gpus, minutes, cpus=cpus, nodes=batch[0].nodes, options=batch[0].cluster_options)
        by_request.setdefault(request, []).append(tuple(job.id for job in batch))
    for request, batches in by_request.items():
        for tasks in _chunks(batches, limits):
            yield replace(request, tasks=tasks)


def sbatch_options(
    array: Array, name: str, cluster: ClusterSpec, parallel: int | None, after: Sequence[str]
) -> list[str]:
    """List the options that submit an array, to start once the arrays in `after` have ended."""
    options = [f"--nodes={array.nodes}", f"--ntasks={array.nodes}", "--export=ALL", "--chdir=/", "--output=/dev/null"]
    options.append("--no-requeue")  # a task that is cut off becomes a row with its reason
    resources = {
        "ntasks-per-node": 1 if array.nodes > 1 else None,
        "gres": f"gpu:{array.gpus}" if array.gpus else None,
        "cpus-per-task": None if _user_chose_cpus((*array.options, *cluster.options)) else array.cpus,
        "time": array.minutes,
    }
    placing = {
        "partition": cluster.partition,
        "constraint": cluster.constraint,
        "account": cluster.account,
        "dependency": f"afterany:{':'.join(after)}" if after else None,
    }
    # Of two like options, sbatch takes the later.
    options += [*_as_options(resources), *array.options, *_as_options(placing), *cluster.options]
    indexes = f"0-{len(array.tasks) - 1}"
    if parallel:
        indexes += f"%{parallel}"
    # dlm finds its tasks by these two, so they come after the user's.
    return [*options, f"--job-name={name}", f"--array={indexes}"]


def _as_options(settings: Mapping[str, object]) -> list[str]:
    return [f"--{key}={value}" for key, value in settings.items() if value]


def _gpus(job: Job, limits: ClusterLimits) -> int:
    if not needs_gpus(job):
        return 0
    return limits.gpus_on_a_node if job.gpus == "all" else job.gpus


def _cpus(gpus: int, limits: ClusterLimits, *, pinned: int = 0) -> int | None:
    """Choose a task's CPUs on a node: not so many that its other GPUs stand idle, unless its entry names more."""
    if limits.cpus_on_a_node is None:
        return None
    least = min(pinned, limits.cpus_on_a_node)
    if not gpus:
        return max(least, min(_CPUS_PER_GPU_OR_TASK, limits.cpus_on_a_node))
    return max(least, gpus * min(_CPUS_PER_GPU_OR_TASK, limits.cpus_per_gpu or 1))


def _user_chose_cpus(options: Sequence[str]) -> bool:
    """Whether to leave out --cpus-per-task, which sbatch refuses beside --cpus-per-gpu or --tres-per-task=cpu.

    See https://github.com/SchedMD/slurm/blob/284c3b95f08a/src/common/slurm_opt.c#L5727
    """
    if os.environ.get("SBATCH_CPUS_PER_GPU") or any(map(_CPU_OPTION.fullmatch, options)):
        return True
    words = " ".join([*options, f"--tres-per-task={os.environ.get('SBATCH_TRES_PER_TASK', '')}"])
    return bool(re.search(r"--tres-per-task[= ](\S*,)?cpu[:=]", words))


def _longest_s(batch: Batch, schedule: Schedule) -> float:
    one_round = sum(kind_of(job).longest_launch_s(job) or math.inf for job in batch) * (schedule.retries + 1)
    further_rounds = schedule.rounds_budget_s + one_round if schedule.rounds == "auto" else 0
    seconds = one_round * planned_rounds(schedule) + further_rounds
    if any(job.in_container for job in batch):  # the node may have to build or pull the image
        seconds += schedule.build_timeout_s or math.inf
    return seconds


def _minutes(seconds: float, limits: ClusterLimits) -> int | None:
    """Choose a task's time limit. Over the partition's own, the task would wait for ever."""
    if math.isinf(seconds):
        return limits.minutes
    minutes = math.ceil((seconds + _SLACK_S) / 60)
    return min(minutes, limits.minutes or minutes)


def _chunks(tasks: list[tuple[str, ...]], limits: ClusterLimits) -> Iterator[tuple[tuple[str, ...], ...]]:
    for start in range(0, len(tasks), limits.array_size):
        yield tuple(tasks[start : start + limits.array_size])
