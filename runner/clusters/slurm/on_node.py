"""What every process of dlm does that Slurm starts on a node."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from runner.clusters.slurm.submission import Submission
from runner.clusters.tasks import SECRETS_VARIABLE
from runner.errors import DlmError, Interrupted, MachineError, SetupError
from runner.executors.interface import EngineUnavailable
from runner.machine.slurm_grant import granted_numbers
from runner.results.store import RunFolder
from runner.scheduling.gpu_pool import needs_gpus
from runner.scheduling.launcher import Launcher
from runner.scheduling.refusals import Refusal, refusal_for
from runner.specs.job import Job
from runner.support import secrets, stopping
from runner.support.secret_references import revealed

_WATCH_INTERVAL_S = 0.5
_NO_ENGINE_REMEDY = (
    "An image needs Docker or Podman on the node, or Apptainer with --executor apptainer. "
    "Choose other nodes with --partition or --constraint, or use a `python` or `pip` release."
)


class TaskLauncher(Launcher):
    def __init__(self, folder: RunFolder, submission: Submission) -> None:
        schedule = replace(submission.schedule, parallel=None, gpu_indexes=None)
        super().__init__(schedule, run_id=folder.plan.run, registry=revealed(submission.registry), in_allocation=True)
        self.host = replace(self.host, name=os.environ.get("SLURMD_NODENAME", self.host.name))

    def check(self, jobs: Sequence[Job]) -> None:
        if any(map(needs_gpus, jobs)) and not granted_numbers():
            raise MachineError("Slurm granted the task no GPU", "Check that no sbatch option overrides --gres.")
        super().check(jobs)


def start_on_node(must_stop: Callable[[], bool]) -> None:
    """Take over the signals and the submitter's secrets, and stop once `must_stop` says so.

    Slurm cannot signal a process on a lost node, and would give its GPUs away.
    """
    stopping.catch_signals()
    if known := os.environ.pop(SECRETS_VARIABLE, ""):
        secrets.take_over(known)
    secrets.watch_environment()

    def watch() -> None:
        with suppress(Interrupted):
            while not must_stop():
                stopping.sleep(_WATCH_INTERVAL_S)
            stopping.request(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def refusal_on_node(error: DlmError, job: Job, where: str = "") -> Refusal:
    lacks_engine = isinstance(error, EngineUnavailable) and job.executor != "apptainer"
    remedy = _NO_ENGINE_REMEDY if lacks_engine else error.remedy
    return refusal_for(SetupError(where + error.cause, remedy), "cluster")
