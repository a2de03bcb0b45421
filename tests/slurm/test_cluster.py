"""`--cluster slurm` on a real two-node Slurm, from a host that has neither a GPU nor an engine."""

import signal

import pytest

from tests.rigs.command import wait_until
from tests.rigs.leftovers import SPAN, containers_of, marked_processes, new_mark, overlaps, spans
from tests.rigs.slurm import ON_SLURM

pytestmark = pytest.mark.slow


def rows(result):
    return [(job["id"], job["status"], job["reason"], job["metrics"].get("fps")) for job in result.jobs]


def test_rows_equal_a_local_runs_on_both_nodes_with_no_gpu_shared(dlm, cluster, base_image):
    dlm.write("s.sh", SPAN + "exit ${1:-0}")
    dlm.write(
        "models.yaml",
        """
        cluster: {partition: gpu, constraint: fast, options: [--comment=nightly]}
        models:
          - {name: m, script: s.sh, matrix: {n: [1, 2, 3, 4, 5]}, env: {SECONDS_EACH: 2}}
          - {name: fails, script: s.sh, args: "3"}
          - {name: wide, script: s.sh, gpus: 2}
          - {name: skipped, script: s.sh, requires: [migraphx]}
        """,
    )
    release = ("--image", base_image, "--device", "gpu")

    remote = dlm(*ON_SLURM, *release, env=cluster.env)
    local = dlm("run", *release, "--format", "json", env=cluster.gpus.env)

    assert (remote.status, rows(remote)) == (1, rows(local))
    assert [job["status"] for job in remote.jobs] == ["pass"] * 5 + ["fail", "pass", "skipped"]
    ran = remote.jobs[:-1]
    assert overlaps(spans(ran)) == []
    seen = {(job["host"]["name"], gpu) for job in ran for gpu, _, _ in spans([job])}
    assert seen == {("n1", 0), ("n1", 1), ("n2", 2), ("n2", 3)}
    assert "nightly fast" in cluster("squeue", "--states=all", "--format=%k %f")


def test_a_model_is_prepared_by_a_task_and_its_pairs_stay_on_one_gpu(dlm, cluster, empty_cache):
    dlm.write("s.sh", SPAN)
    dlm.write(
        "models.yaml",
        """
        releases: {a: {python: python3, gpu: amd}, b: {python: python3, gpu: amd}}
        models: [{name: m, script: s.sh, matrix: {n: [1, 2]}, env: {SECONDS_EACH: 0}}]
        """,
    )
    paired = dlm(*ON_SLURM, "--release", "a", "--release", "b", "--rounds", "3", env=cluster.env)
    (dlm.folder / "models.yaml").unlink()
    model = dlm(*ON_SLURM, "--tags", "smoke-conv-fp32", env=cluster.env)

    for pair in (paired.jobs[:2], paired.jobs[2:]):
        assert (len(spans(pair)), len({gpu for gpu, _, _ in spans(pair)})) == (6, 1)
    assert {job["status"] for job in model.jobs} == {"pass"}
    assert "1 prepare task" in model.stderr


def test_a_task_gets_its_share_of_cpus_unless_the_user_chose(dlm, cluster):
    dlm.write("s.sh", 'echo "performance: $SLURM_CPUS_ON_NODE cpus"')
    dlm.write("models.yaml", "models: [{name: one, script: s.sh}, {name: none, script: s.sh, gpus: 0}]")

    usual = dlm(*ON_SLURM, "--device", "gpu", env=cluster.env)
    chosen = dlm(*ON_SLURM, "--device", "gpu", "--tags", "one", "--sbatch=--cpus-per-gpu=3", env=cluster.env)

    assert [job["metrics"]["cpus"]["value"] for job in (*usual.jobs, chosen.job)] == [2, 4, 3]


def test_no_task_makes_an_image_that_the_nodes_gpus_cannot_run(dlm, cluster):
    dlm.write("Dockerfile", "FROM scratch\n")
    dlm.write("s.sh", SPAN)
    dlm.write(
        "models.yaml",
        """
        releases: {new: {dockerfile: Dockerfile, gpu: amd, archs: [gfx950]}, old: {python: python3, gpu: amd}}
        models: [{name: m, script: s.sh, files: {DATA: s.sh}, env: {SECONDS_EACH: 0}}]
        """,
    )

    result = dlm(*ON_SLURM, "--release", "new", "--release", "old", "--rounds", "2", env=cluster.env)

    assert [job["status"] for job in result.jobs] == ["error", "pass"]
    assert "release new has no kernels for GPU" in result.jobs[0]["reason"]
    assert "1 prepare task" in result.stderr
    assert [log for log in dlm.folder.glob("dlm-results/*/slurm/*/*.log") if "building" in log.read_text()] == []


def start_stuck(dlm, cluster, base_image, *options):
    mark = new_mark()
    dlm.write(
        "models.yaml", f"models: [{{name: m, script: s.sh, gpus: 2, matrix: {{n: [1, 2, 3]}}, env: {{MARK: {mark}}}}}]"
    )
    dlm.write(
        "s.sh", "trap '' TERM; touch started; until [ -e $DLM_SUITE/go ]; do sleep 0.2; done; echo 'performance: 1 fps'"
    )
    process = dlm.start(*ON_SLURM, "--image", base_image, "--device", "gpu", *options, env=cluster.env)
    wait_until(lambda: len(list(dlm.folder.glob("dlm-results/*/jobs/*/*/out/started"))) == 2)
    return process, mark


@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL", "scancel"])
def test_cancelling_leaves_no_container_and_no_missing_row(dlm, cluster, base_image, docker_client, how):
    process, mark = start_stuck(dlm, cluster, base_image)

    if how == "scancel":
        cluster("scancel", "--user=root")
    else:
        process.send_signal(getattr(signal, how))
    dlm.finish(process)
    if how == "SIGKILL":
        wait_until(lambda: not cluster("squeue", "--noheader"))

    report = dlm("report", "--format", "json", env=cluster.env)
    assert [job["status"] for job in report.jobs] == ["cancelled"] * 3
    assert marked_processes(mark) == []
    wait_until(lambda: not containers_of(docker_client, report.json["run"]))
    if how == "SIGINT":
        dlm.write("go", "")
        resumed = dlm("run", "--resume", "latest", "--format", "json", env=cluster.env)
        assert [job["status"] for job in resumed.jobs] == ["pass"] * 3


def test_a_lost_node_becomes_a_row_and_its_container_ends(dlm, cluster, base_image, docker_client):
    process, mark = start_stuck(dlm, cluster, base_image)

    cluster.kill_daemon("n2")
    assert any(line.startswith("error: m") for line in process.stderr)
    wait_until(lambda: len(containers_of(docker_client, run_id(dlm))) == 1)
    dlm.write("go", "")
    result = dlm.finish(process)

    assert sorted(job["status"] for job in result.jobs) == ["error", "pass", "pass"]
    assert any("on n2: the node was lost" in job["reason"] for job in result.jobs), result.jobs
    assert (marked_processes(mark), containers_of(docker_client, run_id(dlm))) == ([], [])


def test_a_detached_run_shows_how_far_it_is_and_its_pre_empted_task(dlm, cluster, base_image):
    process, _ = start_stuck(dlm, cluster, base_image, "--detach")

    def statuses():
        return [job["status"] for job in dlm("report", "--format", "json", env=cluster.env).jobs]

    assert dlm.finish(process).status == 0
    assert statuses() == ["running", "running", "pending"]

    cluster("sbatch", "--partition=urgent", "--gres=gpu:2", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: "error" in statuses())
    dlm.write("go", "")
    wait_until(lambda: sorted(statuses()) == ["error", "pass", "pass"])

    assert "pre-empted" in dlm("report", env=cluster.env).stdout


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (["--partition", "absent"], {}, "Slurm refused the submission"),
        (["--sbatch=--time=600"], {}, "can never start it (Partition"),
        (["--results", "{unshared}/results"], {}, "cannot see the results folder"),
        ([], {"DLM_CACHE": "{unshared}/cache"}, "cannot see the cache"),
        (["--release", "cuda"], {}, "needs an NVIDIA GPU"),
        (["--image", "dlm-absent:1"], {"NODES_LACK_AN_ENGINE": "1"}, "or Apptainer with --executor apptainer"),
    ],
)
def test_what_keeps_a_task_from_running_is_its_rows_reason(dlm, cluster, options, env, words):
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    env = {name: value.format(unshared=cluster.unshared) for name, value in env.items()}

    result = dlm(*ON_SLURM, *(word.format(unshared=cluster.unshared) for word in options), env=cluster.env | env)

    assert (result.status, result.job["status"]) == (1, "error")
    assert words in result.job["reason"]


def run_id(dlm):
    (folder,) = (dlm.folder / "dlm-results").glob("2*")
    return folder.name


def test_a_task_gets_and_masks_the_secrets_that_its_plan_lacks(dlm, cluster):
    dlm.write("s.sh", 'env; [ "$URL $OWN_TOKEN" = "a-typed-secret-1 in-suite-secret-2" ] && echo "performance: 1 fps"')
    dlm.write(
        "models.yaml",
        """
        models:
          - {name: m, script: s.sh, env: {OWN_TOKEN: in-suite-secret-2}}
          - {name: other, script: s.sh, secrets: [INHERITED]}
        """,
    )
    options = ("--tags", "m", "--secret", "KEY=typed-secret-1", "--env", "URL=a-typed-secret-1")

    job = dlm(*ON_SLURM, *options, env={**cluster.env, "INHERITED": "inherited-secret-3"}).job

    stored = b"".join(path.read_bytes() for path in (dlm.folder / "dlm-results").rglob("*") if path.is_file())
    assert (job["status"], b"INHERITED=***" in stored, b"-secret-" in stored) == ("pass", True, False)
