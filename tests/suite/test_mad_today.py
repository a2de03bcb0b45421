"""What today's MAD models rely on, as far as planning shows it."""

import json

import pytest

from runner.errors import UsageError
from runner.kinds.mad.bundled_tools import BUNDLED_TOOLS
from runner.kinds.mad.kind import KIND
from runner.kinds.mad.launchers import launcher_variables
from runner.kinds.mad.work import results_details
from runner.kinds.script.nodes import joined
from runner.kinds.work import Nodes
from runner.records import Metric, Status, Verdict
from runner.runs.selection import select_jobs
from tests.rigs.suites import planned, request_of

LISTED = {"dockerfile": "../../../../docker/plain", "scripts": "run.sh", "tags": ["deep"]}


def with_context(**context):
    return "--additional-context", json.dumps(context)


@pytest.mark.parametrize(
    ("tag", "names"),
    [
        ("x", ["x", "A/b/x"]),
        ("y", ["A/b/y"]),
        ("A/b", ["A/b/x", "A/b/y"]),
        ("A/b/deep", ["A/b/x", "A/b/y"]),
        ("A/c/made:n=1", ["A/c/made"]),
    ],
)
def test_short_names_and_nested_projects(project, tag, names, capsys):
    project.add("x")
    project.write(
        "scripts/A/scripts/b/models.json", [{"_comment": "remark"}, *({"name": n, "_why": 1} | LISTED for n in "xy")]
    )
    listing = "from madengine.utils.discover_models import CustomModel\n"
    listing += "list_models = lambda: [CustomModel('made', '../../../../docker/plain')]"
    project.write("scripts/A/scripts/c/get_models_json.py", listing)

    jobs = planned("--tags", tag)

    assert [(job.model, job.work.refusal) for job in jobs] == [(name, "") for name in names]
    assert jobs[-1].work.scripts.startswith("scripts/A/scripts/")
    assert capsys.readouterr().err == ""


def test_a_deep_file_of_another_tool_stops_nothing(project, capsys):
    project.add("m")
    project.write("scripts/m0/config/models.json", {"llama": {"layers": 32}})
    assert [job.model for job in planned()] == ["m"]
    assert "config gives no models" in capsys.readouterr().err


@pytest.mark.parametrize(("text", "chosen"), [(None, "None"), ("1\n", "1")])
def test_ctx_test_chooses_a_dockerfile(project, text, chosen):
    project.add("m", dockerfile="docker/t")
    for value in ("1", "None"):
        project.write(f"docker/t.{value}.Dockerfile", f"# CONTEXT {{'ctx_test': '{value}'}}\nFROM x\n")
    if text:
        project.write("ctx_test", text)
    (job,) = planned()
    assert job.release.dockerfile.endswith(f"t.{chosen}.Dockerfile")


def test_a_models_build_arguments_lie_under_the_contexts(project):
    project.add("m", docker_build_arg={"A": "own", "B": "own"}, data="huggingface")
    project.write("data.json", {"_comment": "x", "huggingface": {}})
    (job,) = planned(*with_context(docker_build_arg={"B": "given"}, _note="x", debug=False, docker_gpus="all"))
    assert (job.release.args, job.work.refusal) == ({"A": "own", "B": "given"}, "")


@pytest.mark.parametrize(
    ("context", "gpus", "nodes", "options"),
    [
        ({}, 2, 2, ()),
        ({"n_gpus": -1}, "all", 2, ()),
        ({"slurm": {}}, 8, 2, ("--time=1:00:00", "--exclusive")),
        ({"slurm": {"nodes": 4, "gpus_per_node": 4, "exclusive": False}}, 4, 4, ("--time=1:00:00",)),
        (
            {"slurm": {"gpus_per_node": 4, "nodelist": ["a", "b"]}, "gpu_count": 1},
            1,
            2,
            ("--time=1:00:00", "--nodelist=a,b", "--exclusive"),
        ),
    ],
)
def test_what_a_model_asks_of_slurm(project, context, gpus, nodes, options):
    project.add("m", n_gpus=2, slurm={"nodes": 2, "gpus_per_node": 8, "time": "1:00:00"})
    selected = select_jobs(request_of(*with_context(**context)))
    (job,) = selected.jobs
    assert (job.gpus, job.nodes, job.cluster_options) == (gpus, nodes, options)
    assert selected.adjusted.cluster.cluster == ("slurm" if "slurm" in context else None)


@pytest.mark.parametrize(
    ("launcher", "count", "name", "value"),
    [
        ("torchrun", 1, "MAD_MULTI_NODE_RUNNER", "torchrun --standalone --nproc_per_node=4"),
        ("deepspeed", 1, "MAD_MULTI_NODE_RUNNER", "deepspeed --num_gpus=4"),
        ("vllm", 1, "MAD_MULTI_NODE_RUNNER", ""),
        ("vllm", 1, "VLLM_TENSOR_PARALLEL_SIZE", None),
        ("vllm", 2, "VLLM_DISTRIBUTED_BACKEND", "none"),
        ("sglang", 2, "SGLANG_TENSOR_PARALLEL_SIZE", "4"),
        ("torchtitan", 2, "TORCHTITAN_FSDP_ENABLED", "1"),
        ("sglang-disagg", 6, "SGLANG_DISAGG_PREFILL_NODES", "2"),
        ("sglang-disagg", 6, "SGLANG_DISAGG_DECODE_NODES", "3"),
        ("primus", 1, "PRIMUS_CONFIG_PATH", "a.yaml"),
    ],
)
def test_launchers(project, launcher, count, name, value):
    settings = {"launcher": launcher, "nnodes": count, "nproc_per_node": 4, "primus": {"config_path": "a.yaml"}}
    project.add("m", distributed=settings)
    (job,) = planned()
    nodes = Nodes(tuple(f"n{rank}" for rank in range(count)), 1, 1234) if count > 1 else None
    assert launcher_variables(job.work, 8, nodes).get(name) == value


@pytest.mark.parametrize(
    ("name", "metric", "value"),
    [
        ("tokens_per_second", Metric(1, "tokens/s", "higher"), 4),
        ("step", Metric(1, "ms", "lower"), 2),
        ("loss", Metric(1, "", "lower"), 2),
        ("peak_memory", Metric(1, "GB", "lower"), 3),
        ("max_diff", Metric(1, "", "lower"), 3),
        ("abs_error", Metric(1, "", "lower"), 3),
        ("latency_max_ms", Metric(1, "ms", "lower"), 3),
        ("min_accuracy", Metric(1, "", "higher"), 1),
        ("time_to_train_min", Metric(1, "", "lower"), 2),
        ("bandwidth_utilization_pct", Metric(1, "%", "higher"), 2),
        ("errors", Metric(1, "", "lower"), 4),
        ("power_w", Metric(1, "", "lower"), 4),
        ("memory_bandwidth", Metric(1, "GB/s", "higher"), 4),
    ],
)
def test_the_nodes_metrics_are_combined_by_what_they_measure(name, metric, value):
    reports = [{name: metric}, {name: Metric(3, metric.unit, metric.better)}, {}]
    assert joined([Verdict(Status.PASS, metrics=metrics) for metrics in reports]).metrics[name].value == value


def test_values_in_different_units_are_not_combined():
    whole = joined([Verdict(Status.PASS, metrics={"latency": Metric(2, unit)}) for unit in ("s", "ms")])
    assert (whole.status, whole.metrics) == (Status.ERROR, {})


def test_a_job_whose_other_node_failed_keeps_its_results_file(project):
    project.add("m", multiple_results="r.csv")
    (job,) = planned()
    rows = [{"model": "a", "metric": "fps", "performance": "1", "status": "SUCCESS"}]
    failed = Verdict(Status.FAIL, details=results_details([], only_rows_failed=False))

    whole = KIND.joined(job, [failed, Verdict(Status.PASS, details=results_details(rows, only_rows_failed=False))])

    assert (whole.status, whole.details["results"]) == (Status.FAIL, rows)


def test_every_bundled_tool_works_by_name_and_the_projects_own_wins(project):
    project.add("m")
    project.write("scripts/common/tools.json", {"tools": {"rpd": {"cmd": "mine"}}})
    (job,) = planned(*with_context(tools=[{"name": name} for name in BUNDLED_TOOLS]))
    assert (set(BUNDLED_TOOLS) - set(job.work.tools), "mine" in job.wrapper) == ({"rpd"}, True)


def test_madengines_manifest_names_the_models_their_images_and_the_context(project):
    project.add("unlisted")
    model = {"name": "dir/m", "scripts": "scripts/m0/run.sh", "n_gpus": "-1", "args": "--a", "tags": ["t"]}
    images = {f"ci-{n}": {"dockerfile": f"docker/{n}.Dockerfile", "registry_image": f"lab/ci:{n}"} for n in "ab"}
    context = {"docker_env_vars": {"A": "1", "MAD_SYSTEM_NGPUS": "8"}, "docker_gpus": "0-7", "gpu_renderDs": [128]}
    manifest = {"built_images": images, "built_models": dict.fromkeys(images, model), "context": context}
    project.write("build.json", manifest)

    jobs = planned("--manifest-file", "build.json", "--tags", "m")

    assert [(job.model, job.release.image, job.env, job.gpus) for job in jobs] == [
        ("dir/m", f"lab/ci:{name}", {"A": "1"}, "all") for name in "ab"
    ]
    with pytest.raises(UsageError, match="so does --models"):
        planned("--manifest-file", "build.json", "--models", "models.json")
