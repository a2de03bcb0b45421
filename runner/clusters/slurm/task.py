"""One Slurm task: the ordinary path of its jobs, on its node. Run as `task.py SUBMISSION_FOLDER ARRAY INDEX`."""

from __future__ import annotations

import sys
from pathlib import Path

from runner.clusters.jobs import give_up, prepare_jobs
from runner.clusters.slurm.nodes.launcher import NodesLauncher
from runner.clusters.slurm.on_node import TaskLauncher, refusal_on_node, start_on_node
from runner.clusters.slurm.submission import Submission
from runner.clusters.tasks import TaskFiles
from runner.errors import DlmError, Interrupted
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.scheduling.scheduler import Scheduler
from runner.support import stopping
from runner.support.secret_references import revealed


def run_task(submission_folder: Path, number: int, index: int) -> int:
    """Run one task and return its exit status. It takes over the signals, so it needs a process of its own."""
    files = TaskFiles(submission_folder, number, index)
    start_on_node(lambda: files.settled.exists() or files.revoked.exists())
    try:
        folder = RunFolder(submission_folder.parents[1])
        submission = Submission.from_run(folder.path)
        if submission.name == submission_folder.name and not files.revoked.exists():
            _run_jobs(folder, submission, number, index, files)
            files.settled.touch()
    except Interrupted:
        return 128 + (stopping.received_signal() or 0)
    finally:
        files.stopped.touch()
    return 0


def _run_jobs(folder: RunFolder, submission: Submission, number: int, index: int, files: TaskFiles) -> None:
    array = submission.arrays[number]
    jobs = [job for job in folder.plan.jobs if job.id in array.tasks[index]]
    if array.kind == "run" and any(job.needs_cluster for job in jobs):
        launcher: Launcher = NodesLauncher(folder, submission, files)
    else:
        launcher = TaskLauncher(folder, submission)
    with launcher:
        try:
            jobs = revealed(jobs)
            if array.kind == "prepare":
                prepare_jobs(folder, launcher, jobs)
                return
            launcher.check(jobs)
            Scheduler(folder, launcher, jobs).run()
        except DlmError as error:
            for job in jobs:
                give_up(folder, launcher, job, refusal_on_node(error, job, f"on node {launcher.host.name}, "))


if __name__ == "__main__":
    sys.exit(run_task(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
