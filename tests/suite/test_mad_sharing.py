"""What the jobs of a MAD project share, in real containers: weights, ports, tools and built images."""

import csv
import hashlib
import json
import signal
from pathlib import Path

import pytest

from tests.rigs.command import wait_until
from tests.rigs.gpus import GpuHost
from tests.rigs.registry import Registry, ensure_tiny_image
from tests.rigs.suites import MadProject

ON_CPU = ("--device", "cpu", "--format", "json")
FETCH = """
    export HF_HUB_CACHE=/myworkspace
    blob=$HF_HUB_CACHE/models--org--llm/blobs/0
    [ -f $blob ] || { echo fetching; mkdir -p ${blob%/*}; sleep 1; head -c 2M /dev/zero >$blob; }
    [ -f ../weights/a.safetensors ] || { echo copying; mkdir ../weights; cp $blob ../weights/a.safetensors; }
    mkdir ../output; cp $blob ../output/trained.pt
    printf "model,performance,metric\\n$MAD_MODEL_NAME,$(wc -c <$blob),bytes\\n" >../r.csv
    [ -z "$HANG" ] || { touch $DLM_SCRIPT_CACHE/hangs; sleep 600; }
"""
SERVE = """
    python3 - <<END
    import os, socket, time
    server = socket.create_server(("127.0.0.1", 38917))
    open("$DLM_SCRIPT_CACHE/$MAD_MODEL_NAME", "w").close()
    for _ in range(int("$PATIENCE") * 10):
        if len(os.listdir("$DLM_SCRIPT_CACHE")) > 1: break
        time.sleep(0.1)
    print("performance:", len(os.listdir("$DLM_SCRIPT_CACHE")), "begun")
    END
"""


@pytest.fixture
def project(dlm, base_image, empty_cache):
    return MadProject(dlm.folder, base_image)


def log_of(job):
    return Path(job["log"]).read_text()


def left_by(job):
    out = Path(job["log"]).with_name("out")
    return sorted(str(path.relative_to(out)) for path in out.rglob("*") if not path.is_dir())


def test_weights_are_fetched_once_and_results_stay_with_their_job(dlm, project, empty_cache):
    for name in "ab":
        project.add(name, FETCH, multiple_results="r.csv", args="--model_repo org/llm")

    first, second = (dlm("run", "--jobs", "2", *ON_CPU) for _ in range(2))

    jobs = [*first.jobs, *second.jobs]
    assert [{name: one["value"] for name, one in job["metrics"].items()} for job in jobs] == [
        {f"{name}: bytes": 2 << 20} for name in "abab"
    ]
    assert [sum(word in log_of(job) for job in jobs) for word in ("fetching", "copying")] == [1, 1]
    assert [left_by(job) for job in jobs] == [["output/trained.pt", "r.csv"]] * 4
    assert "-o perf.csv" in second.stderr
    assert ("scripts keep" in dlm("clean", "--dry-run").stdout, len(list(empty_cache.rglob("a.safetensors")))) == (
        False,
        1,
    )
    assert "scripts keep" in dlm("clean", "--cache", "--dry-run").stdout


def test_what_a_job_writes_beside_its_weights_is_its_own(dlm, project, empty_cache):
    script = """
        cd /myworkspace; mkdir -p llama hf/hub/models--a--b; echo secret >hf/token; echo $1 >llama/score.txt
        [ -e llama/model.bin ] && echo performance: $(head -1 llama/model.bin) found
        { echo $1$NIGHT; head -c 2M /dev/zero; } >new; mv new llama/model.bin
        echo performance: $(find llama -name score.txt | xargs cat) score
    """
    for name in "12":
        project.add(name, script, args=name)

    nights = [dlm("run", "--jobs", "2", "--env", f"NIGHT={night}", *ON_CPU).jobs for night in "123"]

    values = [[{name: one["value"] for name, one in job["metrics"].items()} for job in jobs] for jobs in nights]
    assert values[2] == [{"found": 12, "score": 1}, {"found": 22, "score": 2}]
    assert [left_by(job) for job in nights[2]] == [["llama/score.txt"]] * 2
    assert "began with what an earlier job left: llama" in " ".join(nights[1][0]["notes"])
    assert not list(empty_cache.rglob("token"))


def test_no_job_finds_another_jobs_result_or_edit_beside_the_weights(dlm, project):
    script = """
        d=/myworkspace/models/llama; mkdir -p $d; cd $d
        [ -f w.safetensors ] || { head -c 2M /dev/zero >w.safetensors; echo 80 >config.json; }
        echo performance: $(cat config.json) layers; echo performance: $(ls | wc -l) files
        echo 1 >result.txt; head -c 2M /dev/zero >>run.log
        [ $1 != edits ] || { echo 4 >config.json; echo 2 >x.txt; }
    """
    for name in ("fetches", "edits", "reads"):
        project.add(name, script, args=name)

    jobs = [dlm("run", "--tags", name, *ON_CPU).job for name in ("fetches", "edits", "reads")]

    assert [[one["value"] for one in job["metrics"].values()] for job in jobs] == [[80, 2]] * 3
    assert left_by(jobs[1]) == [f"models/llama/{name}" for name in ("config.json", "result.txt", "run.log", "x.txt")]


def test_a_download_is_kept_whole_whatever_its_files_are_named(dlm, project):
    names = ["benchmark/dev.json", "eval_results.json", "output_labels.txt", "utils/metrics.py", "w.pt"]
    fetch = (
        f"mkdir -p $d/utils $d/benchmark; cd $d; touch {' '.join(names)}; truncate -s 2M w.pt; touch -t 202001010000 e*"
    )
    project.add(
        "m", f"d=/myworkspace/models; [ -d $d ] || {{ {fetch}; }}; echo performance: $(find $d ! -type d | wc -l) n"
    )

    assert [dlm("run", *ON_CPU).job["metrics"]["n"]["value"] for _ in range(2)] == [len(names)] * 2


def test_a_job_that_edits_while_it_adds_weights_keeps_both_for_itself(dlm, project):
    start = "mkdir -p /myworkspace/models; cd /myworkspace/models"
    report = "echo performance: $(cat config.json) layers; echo performance: $(ls | wc -l) files"
    project.add("full", f"{start}; [ -e a.pt ] || {{ truncate -s 2M a.pt; echo 80 >config.json; }}; {report}")
    project.add("cuts", f"{start}; [ -e b.onnx ] || {{ truncate -s 2M b.onnx; echo 4 >config.json; }}; {report}")

    jobs = [dlm("run", "--tags", name, *ON_CPU).job for name in ("full", "cuts") * 2]

    assert [[one["value"] for one in job["metrics"].values()] for job in jobs] == [[80, 2], [4, 3]] * 2


def test_a_caches_own_bookkeeping_does_not_make_a_download_private(dlm, project):
    script = """
        mkdir -p /myworkspace/hf/hub/models--org--$1/blobs; cd /myworkspace/hf/hub; date +%N >version.txt
        [ -e models--org--$1/blobs/0 ] || { echo fetching; truncate -s 2M models--org--$1/blobs/0; }
        echo performance: 1 fps
    """
    for name, repository in zip("xyz", "abb", strict=True):
        project.add(name, script, args=repository)

    assert ["fetching" in log_of(dlm("run", "--tags", name, *ON_CPU).job) for name in "xyz"] == [True, True, False]


# Each lays out config.json as Hugging Face's client does, under the checksum that git gives it.
CONFIG_SHA = hashlib.sha1(b"blob 3\0" + b"80\n").hexdigest()
IN_LOCAL_DIR = f"""
    mkdir -p /myworkspace/llm/.cache/huggingface/download; cd /myworkspace/llm
    [ -e config.json ] || {{ echo fetching; echo 80 >config.json; }}
    printf 'commit\\n{CONFIG_SHA}\\n1.5\\n' >.cache/huggingface/download/config.json.metadata
"""
IN_HUB_CACHE = f"""
    d=/myworkspace/models--a--b; mkdir -p $d/blobs $d/snapshots/c; cd $d/snapshots/c
    blob=../../blobs/{CONFIG_SHA}
    [ -e config.json ] || {{ echo fetching; echo 80 >$blob; ln -s $blob config.json; }}
    [ -e vocab.txt ] || {{ echo a >$d/blobs/v; ln -s ../../blobs/v vocab.txt; }}
"""


@pytest.mark.parametrize(
    ("fetch", "edit"),
    [
        (IN_LOCAL_DIR, "sed -i s/80/4/ config.json"),
        (IN_HUB_CACHE, "sed -i s/80/4/ config.json"),
        (IN_HUB_CACHE, "echo 4 >config.json"),
    ],
    ids=["local_dir", "link replaced", "through the link"],
)
def test_a_download_that_one_model_edits_is_whole_for_the_others(dlm, project, fetch, edit):
    report = "    echo performance: $(cat config.json) layers\n"
    for name in ("cuts", "cuts_later"):
        project.add(name, f"{fetch}    {edit}\n{report}")
    project.add("full", fetch + report)

    jobs = [dlm("run", "--tags", name, *ON_CPU).job for name in ("cuts", "full", "cuts_later", "full")]

    assert [job["metrics"]["layers"]["value"] for job in jobs] == [4, 80, 4, 80]
    assert ["fetching" in log_of(job) for job in jobs] == [True, True, False, False]


def test_what_a_job_adds_to_a_cache_that_the_project_holds_is_kept_with_its_links(dlm, project):
    project.write("models--a--b/blobs/old", "")
    project.write("models--a--b/snapshots/c/old", "")
    project.add("m", f"{IN_HUB_CACHE}    echo performance: $(cat config.json) layers\n")

    jobs = [dlm("run", *ON_CPU).job for _ in range(2)]

    assert [("fetching" in log_of(job), left_by(job)) for job in jobs] == [(True, []), (False, [])]
    assert jobs[1]["metrics"]["layers"]["value"] == 80


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_run_that_is_cut_short_leaves_no_weights_in_its_folder(dlm, project, empty_cache, number):
    project.add("m", FETCH, env_vars={"HANG": "1"})
    process = dlm.start("run", *ON_CPU)
    wait_until(lambda: list(empty_cache.glob("scripts/*/files/hangs")))

    process.send_signal(number)
    dlm.finish(process)

    assert not list((dlm.folder / "dlm-results").rglob("blobs"))
    if number == signal.SIGINT:
        assert len(list(empty_cache.glob("scripts/*/files/workspace/models--org--llm/blobs/0"))) == 1
    else:
        wait_until(lambda: f"{empty_cache}/workspaces/" in dlm("clean", "--dry-run").stdout)


def test_a_native_script_has_a_lasting_cache_on_the_host_and_in_a_container(dlm, base_image, empty_cache):
    dlm.write("s.sh", 'echo >>"$DLM_SCRIPT_CACHE/seen"; echo performance: $(wc -l <"$DLM_SCRIPT_CACHE/seen") runs')
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")

    def count(*release):
        return dlm("run", *release, "--format", "json").job["metrics"]["runs"]["value"]

    assert [count(), count("--image", base_image), count()] == [1, 2, 3]
    assert dlm("clean", "--cache", env={"DOCKER_HOST": "unix:///no/engine.sock"}).status == 0
    assert count() == 1


@pytest.mark.parametrize(("options", "patience", "begun"), [("", 60, [2, 2]), ("--network host", 1, [1, 2])])
def test_jobs_on_one_port_get_networks_of_their_own_or_take_turns(dlm, project, options, patience, begun):
    for name in "ab":
        project.add(name, SERVE, additional_docker_run_options=options, env_vars={"PATIENCE": patience})

    jobs = dlm("run", "--jobs", "2", *ON_CPU).jobs

    assert sorted(job["metrics"]["begun"]["value"] for job in jobs) == begun
    assert sum("one of its own" in " ".join(job["notes"]) for job in jobs) == (options == "")


def test_bundled_tools_leave_their_files_and_keep_the_scripts_status(dlm, project, tmp_path_factory):
    host = GpuHost(tmp_path_factory.mktemp("host"), 1)
    host.set_sensors(0, watts=123, memory_bytes=1 << 30)
    script = """
        for n in 1 1 2; do [ "$ROCBLAS_LAYER" = 6 ] && echo "./rocblas-bench -f gemm -m $n" >&2; done
        echo "MIOpen(HIP): Command [LogCmd] ./bin/MIOpenDriver conv -n $MIOPEN_ENABLE_LOGGING_CMD"
        echo performance: 1 fps; exit $1
    """
    stand_in = 'while [ "$1" != -- ]; do [ "$1" = -d ] && touch "$2/trace.json"; shift; done; shift; exec "$@"'
    project.write("bin/rocprofv3", f"#!/bin/sh\n{stand_in}\n").chmod(0o755)
    project.write("library_trace.csv", "an old one")
    project.add("good", script, args="0")
    project.add("bad", script, args="3")
    names = ["rocblas_trace", "miopen_trace", "rocprofv3_memory", "therock_check"]
    context = {"tools": [{"name": name} for name in (*names, "gpu_info_power_profiler", "gpu_info_vram_profiler")]}

    lacking = dlm("run", "--tags", "good", "-c", json.dumps(context), *ON_CPU).job
    context["docker_mounts"] = {"/opt/rocm/bin": "bin"}
    good, bad = dlm("run", "-c", json.dumps(context), "--format", "json", env=host.env).jobs

    def rows(name):
        return list(csv.DictReader(Path(good["log"]).with_name("out").joinpath(name).read_text().splitlines()))

    assert (lacking["status"], "needs rocprofv3, which the image lacks" in lacking["reason"]) == ("error", True)
    assert (good["status"], bad["status"], bad["reason"][:20]) == ("pass", "fail", "exited with status 3")
    assert [(row["library"], row["config"][-4:], row["calls"]) for row in rows("library_trace.csv")] == [
        ("rocblas", "-m 1", "2"),
        ("rocblas", "-m 2", "1"),
        ("miopen", "-n 1", "1"),
    ]
    assert [rows(f"gpu_info_{name}_profiler_output.csv")[0]["gpu0"] for name in ("power", "vram")] == ["123.0", "1.56"]
    assert "rocprof_output/trace.json" in left_by(good)
    assert "is not a TheRock build" in log_of(good)


def test_images_that_were_pushed_run_by_manifest_and_by_registry(dlm, docker_client, tmp_path_factory):
    project = MadProject(dlm.folder, ensure_tiny_image(docker_client))
    project.add("m", timeout=-1, args="--a", tags=["t"])
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        built = dlm("build", "--registry", registry.address, "--manifest-output", "build.json", "--format", "json")
        pushed = built.json["releases"][0]["pushed"]
        docker_client.api.remove_image(pushed)
        by_registry = dlm("run", "--registry", registry.address, *ON_CPU).job
        (dlm.folder / "docker/plain.ubuntu.amd.Dockerfile").unlink()
        by_manifest = dlm("run", "--manifest-file", "build.json", "--tags", "t", *ON_CPU).job
        docker_client.api.remove_image(pushed)

    assert (by_registry["image"], by_manifest["image"]) == (pushed, pushed)
    assert (by_manifest["spec"]["timeout_s"], by_manifest["spec"]["work"]["args"]) == (0, "--a")
