"""Hand a run to Slurm from a host that needs neither a GPU nor Docker."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.clusters.jobs import give_up, jobs_to_submit
from runner.clusters.slurm import commands
from runner.clusters.slurm.arrays import arrays_of, sbatch_options
from runner.clusters.slurm.monitor import Monitor
from runner.clusters.slurm.submission import Array, SharedPath, Submission
from runner.clusters.tasks import SECRETS_VARIABLE
from runner.errors import SetupError
from runner.records import Schedule
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.scheduling.refusals import refusal_for
from runner.specs.job import ClusterSpec, Job
from runner.support import progress, secrets, stopping
from runner.support.cache import cache_root
from runner.support.processes import run_on_death
from runner.support.units import count_text

_TASK_SCRIPT = Path(__file__).with_name("task.sh")
_OF_AN_ALLOCATION = re.compile(r"SRUN_|SLURM_(?!CONF|CLUSTERS$|JWT$)")


def run_on_slurm(
    folder: RunFolder, launcher: Launcher, cluster: ClusterSpec, limits: commands.ClusterLimits, *, detach: bool
) -> None:
    """Submit the run's unfinished jobs. Unless it detaches, whatever ends dlm cancels the arrays too."""
    jobs = jobs_to_submit(folder, launcher)
    name = f"dlm-{folder.plan.run}-{os.urandom(2).hex()}"
    arrays = _arrays(jobs, launcher.schedule, cluster, limits)
    submission = Submission(name, launcher.schedule, arrays, _shared_paths(folder, name), cluster.registry)
    submission.store(folder.path)
    try:
        with run_on_death(commands.cancel_command(name)):
            for number in range(len(arrays)):
                submission = _submit_array(folder, launcher, cluster, submission, number)
            if detach:
                progress.say(f"left running on the cluster; `dlm report {folder.path}` shows how far it is")
            else:
                Monitor(folder, launcher, submission).wait()
    except BaseException:
        with stopping.deferred():
            Monitor(folder, launcher, submission).revoke()
        raise


def _arrays(
    jobs: Sequence[Job], schedule: Schedule, cluster: ClusterSpec, limits: commands.ClusterLimits
) -> tuple[Array, ...]:
    """Plan each job's task within the limits of its own partition, where it names one and the user does not."""
    by_partition: dict[tuple[str, ...], list[Job]] = {}
    for job in jobs:
        own = (option for option in job.cluster_options if option.startswith("--partition="))
        by_partition.setdefault(() if cluster.partition else tuple(own), []).append(job)
    arrays = []
    for own_options, its_jobs in by_partition.items():
        its_cluster = replace(cluster, options=(*own_options, *cluster.options))
        arrays += arrays_of(its_jobs, schedule, commands.read_limits(its_cluster) if own_options else limits)
    return tuple(arrays)


def _shared_paths(folder: RunFolder, name: str) -> tuple[SharedPath, ...]:
    # A node may have a cache of its own at the same path, so the test is for a file that only this one holds.
    cache_mark = cache_root() / "marks" / name
    cache_mark.parent.mkdir(parents=True, exist_ok=True)
    cache_mark.touch()
    installing = "Install dlm on a file system that the nodes share."
    paths = [
        SharedPath(str(folder.path), f"the results folder {folder.path.parent}", "Give --results a shared folder."),
        SharedPath(sys.executable, f"dlm's Python, {sys.executable}", installing),
        SharedPath(str(_TASK_SCRIPT), f"dlm's installation, {_TASK_SCRIPT.parents[2]}", installing),
        SharedPath(str(cache_mark), f"the cache {cache_root()}", "Set DLM_CACHE to a shared folder."),
    ]
    if suite := folder.plan.suite:
        paths.append(SharedPath(suite, f"the suite {suite}", "Move it to a shared folder."))
    return tuple(paths)


def _submit_array(
    folder: RunFolder, launcher: Launcher, cluster: ClusterSpec, submission: Submission, number: int
) -> Submission:
    array = submission.arrays[number]
    after = []
    if array.kind == "run":
        after = [other.slurm_id for other in submission.arrays if other.kind == "prepare" and other.slurm_id]
    arguments = sbatch_options(array, submission.name, cluster, launcher.schedule.parallel, after)
    arguments += [str(_TASK_SCRIPT), str(submission.folder(folder.path)), str(number), sys.executable]
    arguments += [shared.path for shared in submission.shared_paths]
    try:
        slurm_id = commands.submit(arguments, _task_environment(folder.plan.jobs))
    except SetupError as error:
        progress.warn(f"Slurm refused an array: {error}")
        if array.kind == "run":  # without a prepare array, each task prepares its own jobs
            asked = f"{count_text(array.nodes, 'node')} and {count_text(array.gpus, 'GPU')} a node"
            refusal = refusal_for(SetupError(f"Slurm refused the submission of {asked}: {error.cause}"), "submit")
            refused = {job_id for task in array.tasks for job_id in task}
            for job in folder.plan.jobs:
                if job.id in refused:
                    give_up(folder, launcher, job, refusal)
        return submission
    progress.say(f"submitted array {slurm_id}: {count_text(len(array.tasks), f'{array.kind} task')}")
    arrays = (*submission.arrays[:number], replace(array, slurm_id=slurm_id), *submission.arrays[number + 1 :])
    submission = replace(submission, arrays=arrays)
    submission.store(folder.path)
    return submission


def _task_environment(jobs: Sequence[Job]) -> dict[str, str]:
    inherited = dict(os.environ)
    if "SLURM_JOB_ID" in inherited:  # srun would take the settings of dlm's own allocation for the task's
        inherited = {name: value for name, value in inherited.items() if not _OF_AN_ALLOCATION.match(name)}
    for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        inherited.pop(name, None)
    names = {name for job in jobs for name in (*job.secrets, *job.release.secret_args) if secrets.is_known(name)}
    values = {name: secrets.value_of(name) for name in names}
    return {**inherited, **values, SECRETS_VARIABLE: secrets.for_another_process(), "DLM_CACHE": str(cache_root())}
