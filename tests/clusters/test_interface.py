"""A cluster is added as one folder, with no other module changed."""

import subprocess
import sys
import textwrap

import pytest

from runner import clusters
from runner.clusters import registry
from runner.doctor.checks import machine_checks
from runner.errors import MachineError, UsageError
from runner.records import Plan, Schedule, Status
from runner.results.store import RunFolder, is_detached, new_run_id, read_run, submitted_to, timestamp
from runner.scheduling.launcher import Launcher
from runner.specs.job import ClusterSpec, Job
from runner.specs.release import Release
from runner.specs.script import ScriptSpec

TOY = '''
    """A queue of one task for each job. A task runs when it is first asked about, and one named `lost` never does."""

    from runner.clusters.interface import Cluster
    from runner.clusters.jobs import jobs_to_submit
    from runner.clusters.monitor import TaskMonitor
    from runner.clusters.tasks import Task, TaskFiles
    from runner.errors import MachineError
    from runner.records import Status, Verdict
    from runner.results.store import RunFolder, submission_file
    from runner.scheduling.launcher import Launcher
    from runner.scheduling.scheduler import Scheduler


    class Monitor(TaskMonitor):
        def __init__(self, folder, launcher):
            file = submission_file(folder.path, "toy")
            names = file.read_text().split()
            tasks = [Task(name, (name,), TaskFiles(file.parent, 0, index)) for index, name in enumerate(names)]
            super().__init__(folder, launcher, tasks)

        def task_states(self):
            return {name: "queued" for name in self._open if name != "lost"}

        def assess(self, task, state):
            if state is None:
                return Verdict(Status.ERROR, "the toy lost it")
            Scheduler(self._folder, self._launcher, [self._jobs[task.id]]).run()
            task.files.settled.touch()
            return "running"


    class CLUSTER(Cluster):
        def __init__(self, spec):
            if spec.partition == "down":
                raise MachineError("the toy does not answer")
            super().__init__(spec)

        def run(self, folder, launcher, *, detach):
            file = submission_file(folder.path, self.spec.name)
            file.parent.mkdir(exist_ok=True)
            file.write_text(" ".join(job.id for job in jobs_to_submit(folder, launcher)))
            if not detach:
                Monitor(folder, launcher).wait()

        @staticmethod
        def catch_up(run_folder):
            folder = RunFolder(run_folder)
            with Launcher(folder.plan.schedule) as launcher:
                return Monitor(folder, launcher).settle()

        @staticmethod
        def find_client():
            return "built in"
'''


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "clusters/toy").mkdir(parents=True)
    (tmp_path / "clusters/toy/cluster.py").write_text(textwrap.dedent(TOY))
    monkeypatch.setattr(clusters, "__path__", [*clusters.__path__, str(tmp_path / "clusters")])
    yield ClusterSpec(name="toy")
    for name in ("runner.clusters.toy", "runner.clusters.toy.cluster"):
        sys.modules.pop(name, None)


def submit(spec, tmp_path, *, detach):
    (tmp_path / "s.sh").write_text("echo 'performance: 1 fps'\n")
    work = ScriptSpec(str(tmp_path / "s.sh"), str(tmp_path))
    jobs = (
        Job("good", "good", Release("local"), work),
        Job("lost", "lost", Release("local"), work),
        Job("skipped", "skipped", Release("local"), work, skip_reason="not today"),
    )
    plan = Plan(new_run_id(), timestamp(), jobs, cluster=spec)
    with Launcher(Schedule()) as launcher, RunFolder.create(tmp_path / "results", plan) as folder:
        registry.open_cluster(spec).run(folder, launcher, detach=detach)
    return folder.path


def statuses(run_folder):
    return [row.status for row in read_run(run_folder).rows]


def test_a_new_cluster_gives_every_job_a_row(toy, tmp_path):
    run_folder = submit(toy, tmp_path, detach=False)

    assert registry.cluster_names() == ("slurm", "toy")
    assert statuses(run_folder) == [Status.PASS, Status.ERROR, Status.SKIPPED]
    assert not read_run(run_folder).live


def test_a_detached_run_stays_live_until_it_has_caught_up(toy, tmp_path):
    run_folder = submit(toy, tmp_path, detach=True)
    assert (is_detached(run_folder), statuses(run_folder)[:2]) == (True, [Status.PENDING] * 2)
    with pytest.raises(UsageError, match="still going"), RunFolder.reopen(run_folder):
        pass

    registry.catch_up(run_folder)
    assert (is_detached(run_folder), statuses(run_folder)[:2]) == (True, [Status.PASS, Status.ERROR])
    registry.catch_up(run_folder)
    assert not read_run(run_folder).live

    with RunFolder.reopen(run_folder):
        assert submitted_to(run_folder) is None


def test_a_detached_run_of_a_cluster_that_this_dlm_lacks_is_read_with_a_warning(toy, tmp_path):
    run_folder = submit(toy, tmp_path, detach=True)
    code = "import sys, pathlib, runner.clusters.registry as r; r.catch_up(pathlib.Path(sys.argv[1]))"

    done = subprocess.run([sys.executable, "-c", code, run_folder], capture_output=True, text=True, check=True)

    assert "may be out of date: this dlm has no cluster 'toy'" in done.stderr
    assert is_detached(run_folder)


def test_a_cluster_that_is_down_or_unknown_is_refused(toy):
    with pytest.raises(MachineError, match="does not answer"):
        registry.open_cluster(ClusterSpec(name="toy", partition="down"))
    with pytest.raises(UsageError, match="Did you mean 'slurm'"):
        registry.open_cluster(ClusterSpec(name="slrum"))


def test_doctor_checks_every_cluster(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    checks = {check.name: (check.status, check.detail) for check in machine_checks([])}

    assert checks["toy"] == ("ok", "built in")
    assert checks["slurm"] == ("absent", "there is no sbatch, which --cluster slurm needs")


def test_listing_the_clusters_and_catching_up_with_a_plain_run_import_no_cluster(tmp_path):
    code = (
        "import sys, pathlib, runner.clusters.registry as r; r.cluster_names(); r.catch_up(pathlib.Path(sys.argv[1]));"
        "print([name for name in sys.modules if 'slurm' in name or 'scheduling' in name])"
    )

    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)

    assert done.stdout == "[]\n"
