"""One Slurm task: the ordinary path of its jobs, on its node. Run as `task.py SUBMISSION_FOLDER ARRAY INDEX`."""

from __future__ import annotations

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from runner.clusters.jobs import give_up, prepare_jobs
from runner.clusters.slurm.submission import Submission
from runner.clusters.tasks import SECRETS_VARIABLE, TaskFiles
from runner.errors import DlmError, Interrupted, MachineError, SetupError
from runner.executors.interface import EngineUnavailable
from runner.results.store import RunFolder
from runner.scheduling.gpu_pool import needs_gpus
from runner.scheduling.launcher import Launcher
from runner.scheduling.refusals import refusal_for
from runner.scheduling.scheduler import Scheduler
from runner.support import secrets, stopping
from runner.support.secret_references import revealed

_WATCH_INTERVAL_S = 0.5
_NO_ENGINE_REMEDY = (
    "An image needs a Docker or Podman on the node that you may use; dlm cannot use Apptainer or enroot. "
    "Choose other nodes with --partition or --constraint, or use a `python` or `pip` release."
)


def run_task(submission_folder: Path, number: int, index: int) -> int:
    """Run one task and return its exit status. It takes over the signals, so it needs a process of its own."""
    files = TaskFiles(submission_folder, number, index)
    stopping.catch_signals()
    if known := os.environ.pop(SECRETS_VARIABLE, ""):
        secrets.take_over(known)
    secrets.watch_environment()
    threading.Thread(target=_stop_when_revoked, args=(files,), daemon=True).start()
    try:
        folder = RunFolder(submission_folder.parents[1])
        submission = Submission.from_run(folder.path)
        if submission.name == submission_folder.name and not files.revoked.exists():
            _run_jobs(folder, submission, number, index)
            files.settled.touch()
    except Interrupted:
        return 128 + (stopping.received_signal() or 0)
    finally:
        files.stopped.touch()
    return 0


def _run_jobs(folder: RunFolder, submission: Submission, number: int, index: int) -> None:
    array = submission.arrays[number]
    jobs = [job for job in folder.plan.jobs if job.id in array.tasks[index]]
    schedule = replace(submission.schedule, parallel=None, gpu_indexes=None)
    with Launcher(schedule, run_id=folder.plan.run, registry=revealed(submission.registry)) as launcher:
        launcher.host = replace(launcher.host, name=os.environ.get("SLURMD_NODENAME", launcher.host.name))
        try:
            jobs = revealed(jobs)
            if array.kind == "prepare":
                prepare_jobs(folder, launcher, jobs)
                return
            if any(map(needs_gpus, jobs)) and not os.environ.get("SLURM_JOB_GPUS"):
                raise MachineError("Slurm granted the task no GPU", "Check that no sbatch option overrides --gres.")
            launcher.check(jobs)
            Scheduler(folder, launcher, jobs).run()
        except DlmError as error:
            remedy = _NO_ENGINE_REMEDY if isinstance(error, EngineUnavailable) else error.remedy
            refusal = refusal_for(SetupError(f"on node {launcher.host.name}, {error.cause}", remedy), "cluster")
            for job in jobs:
                give_up(folder, launcher, job, refusal)


def _stop_when_revoked(files: TaskFiles) -> None:
    """Stop when the submitter says so. Slurm cannot signal a task on a lost node, and would give its GPUs away."""
    with suppress(Interrupted):
        while not (files.settled.exists() or files.revoked.exists()):
            stopping.sleep(_WATCH_INTERVAL_S)
        stopping.request(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(run_task(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
