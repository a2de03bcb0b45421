"""Launch a job on all the nodes of an allocation, from the first."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runner.clusters.slurm import commands
from runner.clusters.slurm.nodes import files, outcome
from runner.clusters.slurm.nodes.steps import Step, run_steps
from runner.clusters.slurm.on_node import TaskLauncher
from runner.clusters.slurm.submission import Submission
from runner.clusters.tasks import TaskFiles
from runner.errors import SetupError
from runner.records import Attempt, Phase, Status, Verdict
from runner.results.store import RunFolder, timestamp
from runner.scheduling.launcher import Allocation, PreparedJob
from runner.scheduling.launching import on_its_host
from runner.scheduling.refusals import refusal_for
from runner.specs.job import Job
from runner.specs.release import Runtime
from runner.support.files import write_atomically

_PORTS = range(1, 65536)


class NodesLauncher(TaskLauncher):
    def __init__(self, folder: RunFolder, submission: Submission, task_files: TaskFiles) -> None:
        super().__init__(folder, submission)
        self._run_folder = folder.path
        self._shared_paths = submission.shared_paths
        self._task_files = task_files

    def runtime(self, job: Job) -> Runtime:
        """Leave an image to the nodes, which all make it at once."""
        return Runtime(job.executor, env=job.release.env) if job.in_container else super().runtime(job)

    @contextmanager
    def allocate(self, job: Job, **keywords: Any) -> Iterator[Allocation]:
        if job.starts_own_tasks:
            with super().allocate(job, **keywords) as allocation:
                yield allocation
        else:
            yield Allocation()  # each node leases its own GPUs

    def launch(self, job: Job, ready: PreparedJob, allocation: Allocation, folder: Path) -> Attempt:
        blank = Attempt(job.id, Verdict(Status.ERROR), started=timestamp(), host=self.host)
        try:
            steps = self._ordered_steps(job, folder)
        except SetupError as error:
            return self.refuse(job, refusal_for(error, Phase.START), folder)
        run_steps(steps, folder)
        if job.starts_own_tasks and not any(step.ends_the_job for step in steps):
            return self._launch_on_host(job, ready, allocation, folder, steps)
        return outcome.joined_attempt(job, steps, blank, folder)

    def _ordered_steps(self, job: Job, folder: Path) -> list[Step]:
        nodes = commands.node_addresses(os.environ["SLURM_JOB_NODELIST"])
        if len(nodes) != job.nodes:
            cause = f"it needs {job.nodes} node(s), and Slurm granted {len(nodes)}"
            raise SetupError(cause, "Check that no sbatch option overrides --nodes.")
        names = sorted(nodes, key=lambda name: name != self.host.name)
        order = files.Order(
            run_folder=str(self._run_folder),
            job=job.id,
            addresses=tuple(nodes[name] for name in names),
            port=_port_for(job),
            stop_files=tuple(map(str, (folder / files.STOP, self._task_files.settled, self._task_files.revoked))),
            only_prepare=job.starts_own_tasks,
        )
        write_atomically(folder / files.ORDER, msgspec.json.encode(order), durable=True)
        return [Step(job, name, rank, folder, self._shared_paths) for rank, name in enumerate(names)]

    def _launch_on_host(
        self, job: Job, ready: PreparedJob, allocation: Allocation, folder: Path, steps: list[Step]
    ) -> Attempt:
        """Run a script that starts its own tasks, now that each node has the image."""
        prepared = [step.attempt for step in steps if step.attempt]
        if len(images := {attempt.image for attempt in prepared}) > 1:
            error = SetupError("the nodes built different images", "Use `dlm build --push` and --registry.")
            return self.refuse(job, refusal_for(error, Phase.RELEASE), folder)
        on_host, runtime = on_its_host(job, images.pop())
        attempt = super().launch(on_host, PreparedJob(runtime, ready.work), allocation, folder)
        verdict = replace(attempt.verdict, workload=attempt.verdict.workload | {"nodes": str(job.nodes)})
        return replace(attempt, verdict=verdict, gpus=tuple(gpu for one in prepared for gpu in one.gpus))


def _port_for(job: Job) -> int:
    """The entry's MASTER_PORT, or one that is free on this node, where another job may have the usual one."""
    if text := job.env.get("MASTER_PORT"):
        if not (text.isdecimal() and len(text) < 6 and int(text) in _PORTS):
            raise SetupError(f"MASTER_PORT is '{text}', which is no port", "Leave it out, and dlm takes a free one.")
        return int(text)
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
