"""One job on both nodes of a real Slurm, and a job under Apptainer as a task."""

import csv
import json
import signal
from pathlib import Path

import psutil
import pytest

from tests.rigs.command import wait_until
from tests.rigs.leftovers import containers_of, marked_processes, new_mark
from tests.rigs.slurm import ON_SLURM
from tests.rigs.suites import MadProject

pytestmark = pytest.mark.slow

# Each rank sends the other a random number, and both report the sum. FAULT says what rank 1 does before it sends.
EXCHANGE = """
    import os, random, socket, sys, time
    rank, address = int(os.environ["NODE_RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    print("sees", *sorted(os.listdir("/dev/dri")) if os.path.isdir("/dev/dri") else (), "of", os.environ["NNODES"])
    if rank == 0:
        peer, _ = socket.create_server(address).accept()
    else:
        while (peer := socket.socket()).connect_ex(address):
            time.sleep(0.05)
    open(os.environ["DLM_OUT"] + "/met", "w").close()
    fault = os.environ.get("FAULT") if rank == 1 else None
    if fault == "waits":
        time.sleep(600)
    elif fault == "raises":
        raise ValueError("rank 1 is wrong")
    own = random.randrange(10**6)
    peer.sendall(b"%8d" % own)
    if rank == 0 and os.environ.get("FAULT") == "waits":
        time.sleep(600)
    if not (answer := peer.recv(8)):
        raise ConnectionResetError("Connection closed by peer")
    print("sum", own + int(answer))
    if fault == "lingers":
        time.sleep(600)
    if os.environ.get("FAULT") != "silent":
        print(f"performance: {100 + rank} samples_per_second\\nperformance: {10 + 2 * rank} latency_ms")
"""


def two_nodes(dlm, *entries):
    mark = new_mark()
    dlm.write("s.py", EXCHANGE)
    defaults = {"script": "s.py", "nodes": 2, "env": {"MARK": mark}}
    dlm.write("models.yaml", json.dumps({"defaults": defaults, "models": entries}))
    return mark


def node_logs(job):
    return [
        Path(job["log"]).with_name(node["log"].split("/")[0]).joinpath("log.txt").read_text()
        for node in job["details"]["nodes"]
    ]


def values_of(job):
    return {name: metric["value"] for name, metric in job["metrics"].items() if not name.startswith("gpu_")}


def check_exchange(job):
    assert (job["status"], values_of(job)) == ("pass", {"samples_per_second": 201, "latency_ms": 11}), job["reason"]
    first, second = ([line for line in log.splitlines() if line.startswith(("sees", "sum"))] for log in node_logs(job))
    assert (first[0], second[0]) == ("sees renderD128 renderD129 of 2", "sees renderD130 renderD131 of 2")
    assert first[1] == second[1]
    assert ([node["name"] for node in job["details"]["nodes"]], len(job["gpus"])) == (["n1", "n2"], 4)


def test_ranks_exchange_data_and_each_ending_names_its_node(dlm, cluster, base_image, docker_client):
    mark = two_nodes(
        dlm,
        {"name": "sound", "gpus": 2, "limits": {"samples_per_second": {"min": 150}}},
        {"name": "silent", "env": {"FAULT": "silent"}},
        {"name": "raises", "env": {"FAULT": "raises"}},
        {"name": "lingers", "env": {"FAULT": "lingers"}, "timeout": 8},
    )

    result = dlm(*ON_SLURM, "--image", base_image, "--device", "gpu", env=cluster.env)

    sound, silent, raises, lingers = result.jobs
    check_exchange(sound)
    assert [job["status"] for job in (silent, raises, lingers)] == ["inconclusive", "fail", "timeout"]
    assert raises["reason"].startswith("on node n2 (rank 1): exited with status 1: ValueError: rank 1 is wrong")
    assert lingers["reason"].startswith("on node n2 (rank 1): timed out after 8s")
    assert Path(raises["log"]).read_text().endswith("ValueError: rank 1 is wrong\n")
    assert (marked_processes(mark), containers_of(docker_client, result.json["run"])) == ([], [])


def test_a_mad_model_on_two_nodes_gets_its_launcher_and_one_line_of_perf_csv(dlm, cluster, base_image):
    project = MadProject(dlm.folder, base_image)
    script = 'echo "$MAD_MULTI_NODE_RUNNER|$PIPELINE_MODEL_PARALLEL_SIZE|$MAD_COLLECT_METRICS"; python3 s.py'
    folder = project.add("m", script, n_gpus="-1", timeout=-1, distributed={"launcher": "megatron-lm", "nnodes": 2})
    project.write(folder / "s.py", EXCHANGE)
    context = {"_comment": "two nodes", "slurm": {"partition": "gpu", "gpus_per_node": 2, "time": "0:10:00"}}

    local = dlm("run", "--format", "json").job
    job = dlm("run", "-c", json.dumps(context), "--format", "json", env=cluster.env).job
    dlm("report", "-o", "perf.csv")

    assert (local["status"], local["reason"]) == (
        "error",
        "it needs 2 nodes, and this run has one machine. Add --cluster slurm.",
    )
    check_exchange(job)
    for rank, log in enumerate(node_logs(job)):
        assert (
            f"torchrun --nnodes=2 --nproc_per_node=2 --node_rank={rank} --master_addr=127.0.0.1 --master_port=" in log
        )
        assert f"|2|{'false' if rank else 'true'}\n" in log
    (line,) = csv.DictReader((dlm.folder / "perf.csv").read_text().splitlines())
    assert [line[column] for column in ("n_gpus", "nnodes", "gpus_per_node", "launcher", "performance")] == [
        *("4", "2", "2", "megatron-lm", "201")
    ]


def test_one_nodes_known_failure_or_lost_connection_does_not_hide_anothers_fault(dlm, cluster):
    known = "echo 'FAILED: known'; exit 1"
    cases = {
        "beside a known test": (known, "echo 'ValueError: new'; exit 7", {"test": "known"}),
        "a later test": (known, "sleep 5; echo 'FAILED: new'; exit 1", {"test": "known"}),
        "beside a known crash": ("kill -SEGV $$", "echo 'ValueError: new'; exit 1", {"status": "crash"}),
        "beside an abort": ("echo Connection reset by peer; kill -ABRT $$", "echo 'ValueError: new'; exit 1", None),
        "only the known": (known, "echo 'PASSED: other'", {"test": "known"}),
    }
    dlm.write("s.sh", 'shift $NODE_RANK; eval "$1"')
    entries = [
        {"name": name, "script": "s.sh", "nodes": 2, "args": ranks, "xfail": xfail and {"reason": "T-1", **xfail}}
        for name, (*ranks, xfail) in cases.items()
    ]
    dlm.write("models.yaml", json.dumps({"models": entries}))
    # As if dlm itself ran in an allocation, whose settings srun must not take.
    outer = {"SLURM_JOB_ID": "1", "SLURM_GPUS": "1"}

    *red, tolerated = dlm(*ON_SLURM, "--sbatch=--cpus-per-task=1", env=cluster.env | outer).jobs

    assert [(job["status"], job["reason"][:10], "new" in job["reason"]) for job in red] == [
        ("fail", "on node n2", True)
    ] * 4
    assert tolerated["status"] == "xfail"


def test_a_known_failure_hides_no_limit_and_a_waiting_rank_names_the_one_that_hangs(dlm, cluster):
    share, hangs = "echo performance: 100 fps", "echo 'ValueError: bad shape'; sleep 600"
    as_torchrun = "echo step 4; trap 'echo Received 15 death signal; echo SignalException: 15' TERM; sleep 600 & wait"
    known = {"xfail": {"reason": "T-1", "test": "known"}, "args": [f"{share}; echo 'FAILED: known'; exit 1", share]}
    entries = [
        {"name": "slow", "limits": {"fps": {"min": 500}}, **known},
        {"name": "fast", "limits": {"fps": {"min": 150}}, **known},
        {"name": "watchdog", "args": ["echo Watchdog caught collective operation timeout; exit 1", as_torchrun]},
        {"name": "late", "args": ["sleep 600", f"sleep 1; {hangs}"], "timeout": 3},
    ]
    dlm.write("s.sh", 'shift $NODE_RANK; eval "$1"')
    dlm.write("models.yaml", json.dumps({"defaults": {"script": "s.sh", "nodes": 2}, "models": entries}))

    slow, fast, watchdog, late = dlm(*ON_SLURM, "--sbatch=--cpus-per-task=1", env=cluster.env).jobs

    assert [job["status"] for job in (slow, fast, watchdog, late)] == ["fail", "xfail", "fail", "timeout"]
    assert "fps is 200 fps, under the limit 500" in slow["reason"]
    assert watchdog["reason"].startswith("n1 gave up waiting for the other ranks")
    assert "on n2: its last line was 'step 4'" in watchdog["reason"]
    assert "the log of n2 has ValueError: bad shape" in late["reason"]


def of_rank_1(mark, program):
    def is_wanted(process):
        env, words = process.info["environ"] or {}, process.info["cmdline"] or [""]
        if program == "script":
            return env.get("MARK") == mark and env.get("NODE_RANK") == "1" and words[0] == "python3"
        return env.get("TEST_RUN") == mark and env.get("SLURMD_NODENAME") == "n2" and words[1:3] == ["-m", program]

    (process,) = filter(is_wanted, psutil.process_iter(["environ", "cmdline"]))
    return process


@pytest.mark.parametrize(
    ("how", "status", "said"),
    [
        ("script killed", "crash", "on node n2 (rank 1): killed by SIGKILL in the run phase"),
        ("dlm killed", "error", "on node n2 (rank 1): its Slurm step was cancelled or killed"),
        ("node lost", "error", "on n2: the node was lost"),
        ("interrupted", "cancelled", "dlm got SIGINT"),
    ],
)
def test_when_one_node_ends_all_do(dlm, cluster, base_image, docker_client, how, status, said):
    mark = two_nodes(dlm, {"name": "m", "env": {"FAULT": "waits"}})
    process = dlm.start(*ON_SLURM, "--image", base_image, env=cluster.env | {"TEST_RUN": mark})
    wait_until(lambda: len(list(dlm.folder.glob("dlm-results/*/jobs/*/*/node-*/out/met"))) == 2)

    if how == "script killed":
        of_rank_1(mark, "script").kill()
    elif how == "dlm killed":
        of_rank_1(mark, "runner.clusters.slurm.nodes.node").kill()
    elif how == "node lost":
        cluster.kill_daemon("n2")
    else:
        process.send_signal(signal.SIGINT)
    result = dlm.finish(process)

    assert (result.job["status"], said in result.job["reason"]) == (status, True), result.job["reason"]
    assert result.job["reason"].endswith("; dlm stopped n1") == how.endswith("killed")
    wait_until(lambda: not (marked_processes(mark) or containers_of(docker_client, result.json["run"])), 20)


def test_a_script_that_calls_srun_itself_is_judged_by_its_own_new_rows(dlm, cluster, base_image):
    header = "model,n_gpus,nnodes,performance,metric,status"
    project = MadProject(dlm.folder, base_image)
    project.write("perf.csv", f"{header}\nold,1,1,5,fps,SUCCESS\n")
    shared = project.write("shared/perf_all.csv", f"{header}\nold,1,1,5,fps,FAILURE\n")
    fields = {"distributed": {"launcher": "slurm_multi", "nnodes": 2}, "env_vars": {"xP": "1"}, "args": "'a b'"}
    fields["slurm"] = {"nodes": 2, "gpus_per_node": 2, "results_dir": str(shared.parent)}
    on_each_node = "docker run --rm --network none $DOCKER_IMAGE_NAME echo $SLURMD_NODENAME"
    counting = f"nodes=$(srun sh -c '{on_each_node}' | sort -u | wc -l)"
    project.add("served", f'{counting}; echo "llm $1 $xP,4,2,$nodes,tok/s (con=8),SUCCESS" >>{shared}', **fields)
    anothers = (
        f"{shared.parent}/perf_$(squeue --noheader --states=all --format=%A | grep -vx $SLURM_JOB_ID | head -1).csv"
    )
    project.add("idle", f"cp {shared} {anothers}; echo performance: 1 fps", **fields)
    project.add("late", "trap 'sleep 1.5; echo tidied; exit' TERM; srun sleep 600 & wait", **fields, timeout=1)

    served, idle, late = dlm(*ON_SLURM, "--jobs", "1", env=cluster.env).jobs

    assert (served["status"], values_of(served), len(served["gpus"])) == ("pass", {"llm a b 1: tok/s (con=8)": 2}, 4)
    assert any("neither pins nor ends" in note for note in served["notes"])
    assert (idle["status"], "wrote no perf.csv" in idle["reason"]) == ("fail", True)
    assert (late["status"], "tidied" in Path(late["log"]).read_text()) == ("timeout", True)
    assert late["reason"].endswith("its last line was 'tidied'")


def test_apptainer_runs_as_a_task_on_nodes_with_no_engine(dlm, cluster, base_image, apptainer):
    mark = new_mark()
    dlm.write("s.py", EXCHANGE)
    dlm.write("hangs.sh", "trap '' TERM; setsid sleep 600 & sleep 600")
    dlm.write("crashes.sh", "kill -SEGV $$")
    model = {"name": "model", "onnx": {"prepare": "dlm:prepare/generate.py", "output": "conv.onnx"}, "duration": "0.1s"}
    model |= {"mounts": [f"{Path(pytest.__file__).parents[1]}:/packages"], "env": {"PYTHONPATH": "/packages"}}
    scripts = [{"name": "pair", "script": "s.py", "nodes": 2}, {"name": "crashes", "script": "crashes.sh"}]
    scripts.append({"name": "hangs", "script": "hangs.sh", "timeout": 2})
    dlm.write("models.yaml", json.dumps({"defaults": {"env": {"MARK": mark}}, "models": [model, *scripts]}))
    release = ("--image", base_image, "--executor", "apptainer")
    assert dlm("build", *release).status == 0

    env = cluster.env | {"PATH": f"{apptainer}:{cluster.env['PATH']}", "NODES_LACK_AN_ENGINE": "1"}
    result = dlm(*ON_SLURM, *release, env=env)

    assert result.statuses == {"model": "pass", "pair": "pass", "crashes": "crash", "hangs": "timeout"}, result.jobs
    assert marked_processes(mark) == []
