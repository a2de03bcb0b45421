"""What dlm asks of Slurm, and how it reads the answers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.clusters.slurm.arrays import arrays_of, sbatch_options
from runner.clusters.slurm.commands import ClusterLimits, parse_limits
from runner.clusters.slurm.submission import Array
from runner.errors import MachineError
from runner.machine.slurm_configuration import gpu_files
from runner.machine.slurm_grant import granted_gpus
from runner.records import Gpu, Schedule
from runner.specs.job import ClusterSpec, Job
from runner.specs.release import Release
from runner.specs.script import ScriptSpec

GPUS = [Gpu(index, "amd", render_minor=minor) for index, minor in enumerate((128, 129, 136, 137))]
PARTITIONS = (
    "gpu*|1-00:30:00|gpu:mi210:4(S:0-1),gpu:mi100:2\ngpu*|1-00:30:00|gpu:8\ndebug|15:00|(null)\nlong|infinite|gpu:2"
)


@pytest.mark.parametrize(
    ("partition", "minutes", "gpus"), [(None, 1470, 8), ("debug", 15, 1), ("long", None, 2), ("long,debug", 15, 2)]
)
def test_limits_of_the_chosen_partition(partition, minutes, gpus):
    configuration = "MaxArraySize            = 1001\nSchedulerParameters     = bf_continue,max_array_tasks=500\n"

    assert parse_limits(configuration, PARTITIONS, partition) == ClusterLimits(500, minutes, gpus)


def test_arrays_keep_to_the_size_limit_and_ask_for_gpus_and_time():
    def job(name, **settings):
        return Job(name, name, Release("r"), ScriptSpec("s.sh", "/"), vendor="amd", **settings)

    jobs = [*(job(f"s{n}", gpus=1, timeout_s=300) for n in range(3)), job("all", gpus="all", timeout_s=0)]

    arrays = arrays_of(jobs, Schedule(rounds=2), ClusterLimits(array_size=2, minutes=90, gpus_on_a_node=8))

    assert [(len(array.tasks), array.gpus, array.minutes) for array in arrays] == [(2, 1, 20), (1, 1, 20), (1, 8, 90)]


@pytest.mark.parametrize(
    ("nodes", "cpus"),
    [
        ("p*|infinite|gpu:8|128|UNLIMITED", [8, 8, 16]),
        ("p*|infinite|gpu:8|128|UNLIMITED\np*|infinite|gpu:4|12|UNLIMITED\nq|infinite|gpu:4|4|4", [8, 3, 6]),
        ("p*|infinite|gpu:2|128|6", [6, 3, 6]),
        ("p*|infinite|gpu:4|2|UNLIMITED", [2, 1, 2]),
    ],
)
def test_a_task_asks_for_cpus_but_leaves_each_gpu_of_its_node_a_share(nodes, cpus):
    jobs = [Job(str(n), "m", Release("r"), ScriptSpec("s.sh", "/"), vendor="amd", gpus=n) for n in range(3)]

    assert [array.cpus for array in arrays_of(jobs, Schedule(), parse_limits("", nodes, None))] == cpus


@pytest.mark.parametrize(
    ("options", "env", "asks"),
    [
        ("--qos=high --comment cpu --tres-per-task=gres/gpu:1", {}, True),
        ("-c 2", {}, False),
        ("-c2", {}, False),
        ("--cpus-per-gpu=2", {}, False),
        ("--tres-per-task gres/gpu:1,cpu=2", {}, False),
        ("--exclusive", {}, False),
        ("", {"SBATCH_CPUS_PER_GPU": "2"}, False),
    ],
)
def test_the_users_own_choice_of_cpus_stands_alone(monkeypatch, options, env, asks):
    for name, value in env.items():
        monkeypatch.setenv(name, value)

    words = sbatch_options(Array("run", (("a",),), cpus=8), "n", ClusterSpec(options=tuple(options.split())), None, [])

    assert ("--cpus-per-task=8" in words) == asks


@pytest.mark.parametrize(
    ("gres_conf", "grant", "minors"),
    [
        ("AutoDetect=rsmi", "1,3", [129, 137]),
        ("NodeName=a[01-03] Name=gpu File=/dev/dri/renderD[136-137] # two", "0", [136]),
        ("NodeName=a2 Name=gpu File=/dev/dri/renderD137\nName=gpu File=/dev/dri/renderD[128,136]", "1", [136]),
    ],
)
def test_a_task_keeps_to_the_granted_gpus(tmp_path, monkeypatch, gres_conf, grant, minors):
    (tmp_path / "gres.conf").write_text(gres_conf)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("SLURMD_NODENAME", "a02")
    monkeypatch.setenv("SLURM_JOB_GPUS", grant)

    assert [gpu.render_minor for gpu in granted_gpus(GPUS)] == minors

    monkeypatch.setenv("SLURM_JOB_GPUS", "7")
    with pytest.raises(MachineError, match="granted GPU 7"):
        granted_gpus(GPUS)


@given(st.text("[]-,019|:*gpu \n=", max_size=12))
def test_odd_answers_give_sound_values(text):
    assert parse_limits(f"MaxArraySize = {text}", f"p*|{text}|{text}", None).array_size >= 1
    assert all(gpu_files(f"Name=gpu File=d{text}", "n"))
