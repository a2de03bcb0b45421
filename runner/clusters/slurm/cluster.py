"""Slurm, as a `Cluster`."""

from __future__ import annotations

import shutil
from pathlib import Path

from runner.clusters.interface import Cluster
from runner.clusters.slurm.commands import read_limits
from runner.clusters.slurm.monitor import Monitor
from runner.clusters.slurm.submission import Submission
from runner.clusters.slurm.submitter import run_on_slurm
from runner.errors import MachineError
from runner.results.store import RunFolder
from runner.scheduling.launcher import Launcher
from runner.specs.job import ClusterSpec


class Slurm(Cluster):
    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__(spec)
        self._limits = read_limits(spec)

    def run(self, folder: RunFolder, launcher: Launcher, *, detach: bool) -> None:
        run_on_slurm(folder, launcher, self.spec, self._limits, detach=detach)

    @staticmethod
    def catch_up(run_folder: Path) -> str:
        submission = Submission.from_run(run_folder)
        return Monitor(RunFolder(run_folder), Launcher(submission.schedule), submission).settle()

    @staticmethod
    def find_client() -> str:
        sbatch = shutil.which("sbatch")
        if sbatch is None:
            raise MachineError("there is no sbatch, which --cluster slurm needs")
        return sbatch


CLUSTER = Slurm
