"""Slurm runs that dlm 1.0 left on a cluster, and the old ways to call clusters, scheduling and doctor.

`queued-task-1/` holds what 1.0 wrote for `dlm run --cluster slurm --detach`, and the batch script that it gave sbatch.
Its paths are changed to a run in /srv/qa by a dlm in /opt/dlm. Never edit it.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import runner
from runner.errors import MachineError
from runner.records import Status, Verdict
from runner.results import store
from tests.rigs.gpus import GpuHost

QUEUED = Path(__file__).with_name("queued-task-1")


def old(module):
    return importlib.import_module(f"runner.{module}")


def relocated(name, folder):
    text = (QUEUED / name).read_text().replace("/srv/qa", str(folder))
    return text.replace("/opt/dlm", str(Path(runner.__file__).parents[1])).replace(
        "/opt/venv/bin/python", sys.executable
    )


@pytest.fixture
def queued(dlm, empty_cache, monkeypatch):
    """The folder of the detached run. Slurm has no word on its task unless the test writes `squeue.txt`."""
    plan, submission = relocated("plan.json", dlm.folder), relocated("submission.json", dlm.folder)
    name = json.loads(submission)["name"]
    folder = dlm.folder / "dlm-results" / json.loads(plan)["run"]
    dlm.write(folder / "plan.json", plan)
    dlm.write(folder / "slurm/submission.json", submission)
    (folder / "slurm" / name).mkdir()
    dlm.write(empty_cache / "marks" / name, "")
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("bin/squeue", f"#!/bin/sh\ncat {dlm.write('squeue.txt', '')}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{dlm.folder}/bin:{os.environ['PATH']}")
    return folder


def test_a_task_that_was_queued_before_an_upgrade_runs(dlm, queued):
    dlm.write("squeue.txt", "41|0|PENDING|0||Priority|\n")
    waiting = dlm("report", "--format", "json")
    assert (waiting.job["status"], store.is_detached(queued)) == ("pending", True)
    assert "1 pending (Priority)" in waiting.stderr

    submission = json.loads((queued / "slurm/submission.json").read_text())
    arguments = [queued / "slurm" / submission["name"], "0", sys.executable]
    arguments += [shared["path"] for shared in submission["shared_paths"]]
    env = {**os.environ, "SLURM_ARRAY_TASK_ID": "0"}
    assert subprocess.run(["sh", QUEUED / "task.sh", *arguments], env=env, cwd="/").returncode == 0

    job = dlm("report", "--format", "json").job
    assert (job["status"], job["metrics"]["fps"]["value"], store.is_live(queued)) == ("pass", 1, False)


def test_the_old_catch_up_gives_a_lost_task_its_row(queued):
    assert (queued / store.SUBMISSION).is_file()

    old("pipeline.slurm.monitor").catch_up(queued)

    (row,) = store.read_run(queued).rows
    assert (row.status, store.is_live(queued)) == (Status.CANCELLED, False)


def test_the_old_give_up_records_a_reason(queued):
    folder, bench = store.RunFolder(queued), old("pipeline.bench")
    (job,) = folder.plan.jobs
    refusal = bench.Refusal(Verdict(Status.ERROR, "no node"))

    old("pipeline.slurm.submission").give_up(folder, bench=bench.Bench(folder.plan.schedule), job=job, refusal=refusal)

    assert [attempt.verdict.reason for attempt in folder.attempts(job.id)] == ["no node"]


def test_a_rehearsal_is_a_dry_run(queued):
    plan, work, dry_run = store.read_plan(queued), old("pipeline.work"), old("pipeline.dry_run")
    place = work.Place(queued, old("specs.release").Runtime("local"))

    launch = old("pipeline.launching").launch_of(
        plan.jobs[0], work.Command(("true",), "/"), place=place, rehearsal=True
    )
    lines = dry_run.rehearsal_lines(plan.jobs, rehearsals=dry_run.rehearse(plan.jobs, plan.schedule, queued))

    assert "PATH" not in launch.env
    assert "  devices: the CPU" in lines


def test_the_old_hardware_checks_take_the_options_of_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("DLM_HOST_ROOT", str(GpuHost(tmp_path / "host", 1).root))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    parser = argparse.ArgumentParser()
    old("cli.doctor").add_arguments(parser)

    with pytest.raises(MachineError, match="cuda needs an NVIDIA GPU"):
        old("cli.doctor_hardware").hardware_checks(options=parser.parse_args(["--release", "cuda"]), suite=None)
