"""The executor interface, and a launcher that can be used again in the same process."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import psutil
import pytest

from runner.doctor.checks import release_checks
from runner.errors import MachineError
from runner.executors import registry
from runner.executors.interface import EngineUnavailable, Executor
from runner.records import Plan, Schedule, Status
from runner.results.store import RunFolder, new_run_id, read_run, timestamp
from runner.scheduling.dry_run import plan_launches
from runner.scheduling.launcher import Launcher
from runner.scheduling.scheduler import Scheduler
from runner.specs.base import ExecutorName
from runner.specs.job import Job
from runner.specs.release import Release, Runtime
from runner.specs.script import ScriptSpec
from runner.support.processes import Ending


class ToyExecutor(Executor):
    """It has images of its own, and answers each command with the name of its image."""

    def open(self):
        self.events.append("open")

    def close(self):
        self.events.append("close")

    def run(self, launch, on_output, on_dropped):
        on_output(f"performance: {len(launch.mounts)} mounts\n{launch.image}\n".encode())
        on_dropped("memory")
        return Ending(exit_code=0)

    @staticmethod
    def command_line(launch):
        return ["toy", "exec", launch.image]

    @staticmethod
    def own_runtime(release, *, timeout_s, registry):
        return Runtime("toy", image=f"{release.image}.toy")

    @staticmethod
    def notes(options):
        return ["a toy has no network"]


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "toy_executor", sys.modules[__name__])
    monkeypatch.setitem(registry._EXECUTORS, "toy", "toy_executor:ToyExecutor")
    monkeypatch.setattr(ToyExecutor, "events", [], raising=False)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    return script_job(tmp_path, Release("r", image="some/image:1"), "toy")


def script_job(folder, release, executor):
    (folder / "s.sh").write_text("echo 'performance: 1 fps'\n")
    return Job("m", "m", release, ScriptSpec(str(folder / "s.sh"), str(folder)), executor=executor)


def test_every_executor_that_a_plan_can_name_is_registered():
    assert set(registry.executor_names()) == set(get_args(ExecutorName))
    assert all(issubclass(registry.executor_class(name), Executor) for name in registry.executor_names())


def test_a_new_executor_runs_an_image_with_no_docker(toy, tmp_path):
    with Launcher(Schedule()) as launcher:
        launcher.check([toy])
        attempts = [launcher.run_once(toy, tmp_path / name) for name in ("first", "second")]

    assert ToyExecutor.events == ["open", "close"]
    for attempt in attempts:
        assert (attempt.verdict.status, attempt.image) == (Status.PASS, "some/image:1.toy")
        assert attempt.verdict.metrics["mounts"].value > 0
        assert "a toy has no network" in attempt.verdict.notes
        assert "cannot limit a container's memory" in attempt.verdict.warnings[0]
    assert "some/image:1.toy" in (tmp_path / "first/log.txt").read_text()


def test_a_dry_run_shows_a_new_executors_command_without_opening_it(toy, tmp_path):
    (launch,) = plan_launches([toy], Schedule(), tmp_path)

    assert (launch.command, ToyExecutor.events) == (("toy", "exec", "some/image:1"), [])


def test_an_executor_that_cannot_be_opened_refuses_the_run_and_doctor_says_so(toy, monkeypatch):
    def fail(self):
        raise MachineError("toy was not found", "Install it.")

    monkeypatch.setattr(ToyExecutor, "open", fail)

    with Launcher(Schedule()) as launcher, pytest.raises(EngineUnavailable, match="toy was not found"):
        launcher.check([toy])
    (check,) = release_checks([toy.release], None, [], [], executor="toy", device=None)
    assert (check.status, check.detail, ToyExecutor.events) == ("problem", "toy was not found", [])


def assert_runs_leave_nothing_behind(job, results):
    def run():
        plan = Plan(new_run_id(), timestamp(), (job,), schedule=Schedule(rounds=2))
        with Launcher(plan.schedule, run_id=plan.run) as launcher, RunFolder.create(results, plan) as folder:
            launcher.check(plan.jobs)
            Scheduler(folder, launcher, plan.jobs).run()
        return [row.status for row in read_run(folder.path).rows]

    def held():
        process = psutil.Process()
        return process.num_fds(), set(threading.enumerate()), process.children()

    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(run).result() == [Status.PASS]  # the first also imports what it needs
        gc.collect()
        before = held()
        assert other_thread.submit(run).result() == [Status.PASS]
        assert held() == before


def test_local_runs_need_no_main_thread_and_leave_nothing_behind(tmp_path):
    assert_runs_leave_nothing_behind(script_job(tmp_path, Release("local"), "local"), tmp_path / "results")


def test_container_runs_need_no_main_thread_and_leave_nothing_behind(tmp_path, base_image):
    job = script_job(tmp_path, Release("r", image=base_image), "docker")
    assert_runs_leave_nothing_behind(job, tmp_path / "results")
