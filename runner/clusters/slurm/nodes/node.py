"""One node's share of a launch. srun starts it as `node.py ATTEMPT_FOLDER RANK SHARED_PATH...`."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from runner.clusters.slurm.nodes import files
from runner.clusters.slurm.on_node import TaskLauncher, refusal_on_node, start_on_node
from runner.clusters.slurm.submission import FIRST_MISSING_PATH_STATUS, Submission
from runner.errors import DlmError, Interrupted
from runner.kinds.work import Nodes
from runner.records import Attempt, Status, Verdict
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.scheduling.refusals import Refusal
from runner.specs.job import Job
from runner.support import stopping
from runner.support.secret_references import revealed

_POLL_S = 0.1


def main(attempt_folder: Path, rank: int, shared_paths: list[str]) -> int:
    for position, path in enumerate(shared_paths):
        if not os.path.exists(path):
            return FIRST_MISSING_PATH_STATUS + position
    order = msgspec.json.decode((attempt_folder / files.ORDER).read_bytes(), type=files.Order)
    own_folder = files.node_folder(attempt_folder, rank)

    def beat_and_look() -> bool:
        with suppress(OSError):
            (own_folder / files.HEARTBEAT).write_text(str(time.time()))
        return any(files.is_there(Path(path)) for path in order.stop_files)

    start_on_node(beat_and_look)
    try:
        run = RunFolder(Path(order.run_folder))
        (job,) = (job for job in run.plan.jobs if job.id == order.job)
        with TaskLauncher(run, Submission.from_run(run.path)) as launcher:
            try:
                attempt = _take_part(launcher, revealed(job), order, rank, own_folder)
            except DlmError as error:
                attempt = launcher.refuse(job, refusal_on_node(error, job), own_folder)
            files.store_attempt(own_folder, attempt)
    except Interrupted:
        return 128 + (stopping.received_signal() or 0)
    return 0


def _take_part(launcher: Launcher, job: Job, order: files.Order, rank: int, folder: Path) -> Attempt:
    launcher.check([job])
    ready = launcher.prepare(job)
    if isinstance(ready, Refusal):
        return launcher.refuse(job, ready, folder)
    if order.only_prepare:
        gpus = tuple(launcher.pool.usable_by(job)[: launcher.pool.count_for(job)])
        return Attempt(job.id, Verdict(Status.PASS), gpus=gpus, host=launcher.host, image=ready.runtime.image)

    with launcher.allocate(job) as allocation:
        # All start together, so that one node's pull of the image counts against no other's timeout.
        files.mark_ready(folder, allocation.gpus)
        while not files.is_there(folder.with_name(files.START)):
            stopping.sleep(_POLL_S)
        nodes = Nodes(order.addresses, rank, order.port)
        return launcher.launch(job, ready, dataclasses.replace(allocation, nodes=nodes), folder)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
