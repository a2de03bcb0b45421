"""MAD suites in real containers. Each `test_fault_*` is a fault that madengine has."""

import csv
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.rigs.command import Dlm, Result
from tests.rigs.gpus import GpuHost
from tests.rigs.suites import MadProject, serving_git

ON_CPU = ("--device", "cpu", "--format", "json")
ODD_NAME = 'it\'s $(touch /myworkspace/hit) `touch hit`; "a" <b>'
HEADER = "model,performance,metric"


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "dlm-results" not in path.parts)
    return {path: path.read_bytes() for path in paths}


def log_of(job):
    return Path(job["log"]).read_text()


def left_by(job):
    out = Path(job["log"]).with_name("out")
    return sorted(str(path.relative_to(out)) for path in out.rglob("*") if not path.is_dir())


def values_of(job):
    return {name: metric["value"] for name, metric in job["metrics"].items()}


@dataclass
class Night:
    dlm: Dlm
    result: Result
    files_before: dict

    def __getitem__(self, name):
        (job,) = (job for job in self.result.jobs if job["model"] == name)
        return job


@pytest.fixture(scope="module")
def night(base_image, tmp_path_factory):
    """One run of a suite that has a model for each fault."""
    project = MadProject(tmp_path_factory.mktemp("mad"), base_image)
    project.add("typo", dockerfile="docker/plane")
    project.add("writer", f"printf '{HEADER}\\na,1,fps\\n' >../shared.csv", multiple_results="shared.csv")
    idle = project.add("idle", "true", multiple_results="shared.csv")
    for stale in (project.folder, idle):
        (stale / "shared.csv").write_text(f"{HEADER}\nold,9,fps\n")
    project.add("m", 'echo "performance: $2 fps"')
    rows = f"{HEADER},batch\\ngood,5,fps,8\\nbad,OOM,fps,16\\n"
    project.add("parts", f"printf '{rows}' >$MAD_OUTPUT_CSV; touch big.bin a_output.csv", multiple_results="r.csv")
    project.add("counts", "echo '10 PASSED, 0 FAILED'; echo 'performance: 3 fps'")
    project.add("scanned", "echo '9 PASSED, 10 FAILED'; echo 'performance: 3 fps'")
    project.add("unitless", "echo 'performance: 42'; echo finished")
    project.add("failing", "echo first words; echo 'RuntimeError: it broke' >&2; exit 3")
    project.add("deleter", "rm -rf ../scripts ../notes.txt; echo x >../models.json; echo performance: 1 fps")
    project.add(ODD_NAME, 'printf "<%s>\\n" "$MAD_MODEL_NAME"; echo performance: 1 fps')
    project.add("linker", "ln -s /etc/passwd r.csv", multiple_results="r.csv")
    project.add("hanger", "echo about to hang; sleep 600", timeout=5)
    for name in ("notes.txt", "run_directory/mine.txt", "scripts/common/tools.json", "scripts/common/pre_scripts/a.sh"):
        project.write(name, "the user's own")
    dlm, before = Dlm(project.folder), files_in(project.folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DLM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield Night(dlm, dlm("run", "--tags", "all", "m:bs=1", "m:bs=2", "--jobs", "2", *ON_CPU), before)


def test_fault_a_mistyped_dockerfile_gets_a_red_row(night):
    assert (night.result.status, night["typo"]["status"]) == (1, "error")
    assert "there is no Dockerfile docker/plane.*. Did you mean 'docker/plain'?" in night["typo"]["reason"]


def test_fault_a_model_never_takes_anothers_results_file(night):
    assert (night["writer"]["status"], values_of(night["writer"])) == ("pass", {"a: fps": 1})
    assert (night["idle"]["status"], night["idle"]["metrics"]) == ("fail", {})
    assert "did not write its multiple_results file" in night["idle"]["reason"]


def test_fault_variants_of_a_model_stay_apart(night):
    jobs = [job for job in night.result.jobs if job["model"] == "m"]
    assert [(job["variant"], values_of(job)) for job in jobs] == [
        ({}, {}),
        ({"bs": 1}, {"fps": 1}),
        ({"bs": 2}, {"fps": 2}),
    ]
    assert jobs[0]["status"] == "inconclusive"


def test_fault_a_failed_sub_result_fails_its_job(night):
    job = night["parts"]
    assert (job["status"], values_of(job)) == ("fail", {"good: fps": 5})
    assert [(test["name"], test["status"]) for test in job["tests"]] == [("good: fps", "pass"), ("bad: fps", "fail")]


def test_fault_a_count_of_no_failures_passes_the_log_scan(night):
    assert (night["counts"]["status"], night["scanned"]["status"]) == ("pass", "fail")
    assert "9 PASSED, 10 FAILED" in night["scanned"]["reason"]


def test_fault_a_bare_number_takes_no_unit_from_the_next_line(night):
    assert night["unitless"]["metrics"] == {"performance": {"value": 42, "unit": "", "better": None}}


def test_fault_a_failing_scripts_output_is_kept(night):
    assert night["failing"]["reason"].startswith("exited with status 3: RuntimeError: it broke")
    assert "first words" in log_of(night["failing"])
    assert (night["hanger"]["status"], "about to hang" in log_of(night["hanger"])) == ("timeout", True)


def test_fault_no_file_in_the_users_folder_changes(night):
    assert night["deleter"]["status"] == "pass"
    assert files_in(night.dlm.folder) == night.files_before


def test_fault_a_models_name_reaches_no_shell(night):
    assert f"<{ODD_NAME}>" in log_of(night[ODD_NAME])
    assert (night[ODD_NAME]["status"], left_by(night[ODD_NAME])) == ("pass", [])


def test_only_what_a_job_made_is_kept_and_no_link_is_followed(night):
    assert left_by(night["parts"]) == ["a_output.csv", "r.csv"]
    assert (night["linker"]["status"], "follows no link" in night["linker"]["reason"]) == ("error", True)


def test_a_night_goes_to_perf_csv_and_comes_back(night, tmp_path):
    assert night.dlm("report", "-o", tmp_path / "perf.csv").stderr.startswith("Wrote")
    with (tmp_path / "perf.csv").open() as file:
        rows = [(r["model"], r["args"], r["performance"], r["metric"], r["status"]) for r in csv.DictReader(file)]
    assert rows[:8] == [
        ("typo", "", "", "", "FAILURE"),
        ("writer_a", "", "1", "fps", "SUCCESS"),
        ("idle", "", "", "", "FAILURE"),
        ("m", "", "", "", "FAILURE"),
        ("m", "--bs 1", "1", "fps", "SUCCESS"),
        ("m", "--bs 2", "2", "fps", "SUCCESS"),
        ("parts_good", "", "5", "fps", "SUCCESS"),
        ("parts_bad", "", "OOM", "fps", "FAILURE"),
    ]
    assert night.dlm("history", "import", tmp_path / "perf.csv").status == 0
    series = night.dlm("history", "--format", "json").json["series"]
    assert [len(one["points"]) for one in series if one["variant"] == {"bs": 2}] == [2]


def test_fault_two_runs_in_one_folder_keep_their_own_results(dlm, base_image, tmp_path_factory):
    meeting = tmp_path_factory.mktemp("meeting")
    script = f"""
        printf '{HEADER}\\nx,%s,fps\\n' "$MINE" >../r.csv
        touch /meeting/$MINE
        until [ -e /meeting/1 ] && [ -e /meeting/2 ]; do sleep 0.1; done
    """
    MadProject(dlm.folder, base_image).add("m", script, multiple_results="r.csv")
    context = json.dumps({"docker_mounts": {"/meeting": str(meeting)}})
    runs = [dlm.start("run", *ON_CPU, "-c", context, "--env", f"MINE={mine}") for mine in (1, 2)]
    assert [values_of(dlm.finish(run).job) for run in runs] == [{"x: fps": 1}, {"x: fps": 2}]


def test_the_layout_variables_data_and_hooks_that_scripts_expect(dlm, base_image, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    host, project = GpuHost(outside / "host", 3), MadProject(dlm.folder, base_image)
    (outside / "pictures").mkdir()
    (outside / "pictures/cat").write_text("miaow\n")
    project.write("scripts/common/say.sh", 'echo "said $* in $PWD"')
    project.write("scripts/common/fetch.sh", 'echo "$1" >fetched')
    project.write("scripts/common/tools.json", {"tools": {"tracer": {"cmd": "echo tracing &&", "env_vars": {"T": 1}}}})
    custom = {"path": "scripts/common/fetch.sh", "args": "woof", "mirrorlocal": str(outside)}
    project.write(
        "data.json", {"pictures": {"local": {"path": str(outside / "pictures")}}, "sounds": {"custom": custom}}
    )
    script = """
        echo "args: $1|$2|$3"; echo "as $(id -u) in $PWD with $(cat helper.txt) and $(ls /dev/dri | xargs)"
        cat /data_dlm_0/cat /data_dlm_1/fetched; touch /data_dlm_0/new || echo read-only
        env | grep -E '^(MAD_|JENKINS|T=|OUTER=|EXTRA=)' | sort >../env.txt; touch trace.json
        echo 'performance: 1.5e2 samples_per_second'; echo 'performance: 7 samples_per_second'
    """
    fields = {"n_gpus": "2", "data": "pictures,sounds", "additional_docker_run_options": "-e EXTRA=1"}
    (project.add("m", script, args="'a b' $MAD_RUNTIME_NGPUS", **fields) / "helper.txt").write_text("help")
    context = {
        "pre_scripts": [{"path": "scripts/common/say.sh", "args": "before"}],
        "post_scripts": [{"path": "scripts/common/say.sh", "args": "after"}],
        "encapsulate_script": "env OUTER=1",
        "tools": [{"name": "tracer"}],
        "docker_gpus": "1-2",
    }
    env = host.env | {"BUILD_NUMBER": 7, "MAD_SECRETS_TOKEN": "hush-hush"}
    job = dlm("run", "--tags", "m:fast", "--additional-context", repr(context), "--format", "json", env=env).job
    assert (job["status"], job["metrics"]["samples_per_second"]["value"]) == ("pass", 150)
    said = [line for line in log_of(job).splitlines() if line and not line.startswith(("[dlm]", "touch:", "perf"))]
    assert said == [
        *("said before in /myworkspace/run_directory", "tracing", "args: a b|2|--fast"),
        "as 0 in /myworkspace/run_directory with help and renderD129 renderD130",
        *("miaow", "woof", "read-only", "said after in /myworkspace/run_directory"),
    ]
    out = Path(job["log"]).with_name("out")
    seen = dict(line.split("=", 1) for line in (out / "env.txt").read_text().splitlines())
    assert seen.pop("MAD_SYSTEM_GPU_PRODUCT_NAME") == job["gpus"][0]["name"]
    assert seen == {
        "MAD_MODEL_NAME": "m",
        "JENKINS_BUILD_NUMBER": "7",
        "MAD_GPU_VENDOR": "AMD",
        "MAD_GUEST_OS": "UBUNTU",
        "MAD_SYSTEM_NGPUS": "3",
        "MAD_RUNTIME_NGPUS": "2",
        "MAD_SYSTEM_GPU_ARCHITECTURE": "gfx90a",
        "MAD_DATANAME": "pictures,sounds",
        "MAD_DATAHOME": "/data_dlm_0,/data_dlm_1",
        "MAD_MULTI_NODE_RUNNER": "torchrun --standalone --nproc_per_node=2",
        "MAD_SECRETS_TOKEN": "hush-hush",
        "T": "1",
        "OUTER": "1",
        "EXTRA": "1",
    }
    assert (out / "run_directory/trace.json").exists()
    assert (outside / "sounds/fetched").read_text() == "woof\n"
    assert not [path for path in (dlm.folder / "dlm-results").rglob("*.json") if "hush" in path.read_text()]


def test_a_failed_hook_is_named_and_a_skipped_run_is_no_pass(dlm, base_image):
    project = MadProject(dlm.folder, base_image)
    project.write("hook.sh", '[ "$1" != "$MAD_MODEL_NAME" ] || { echo "error: no $1"; exit 4; }')
    for name in ("before", "after"):
        project.add(name)
    hooks = {
        f"{when}_scripts": [{"path": "hook.sh", "args": name}] for when, name in (("pre", "before"), ("post", "after"))
    }
    assert [(job["status"], job["reason"]) for job in dlm("run", *ON_CPU, "-c", hooks).jobs] == [
        ("error", "a pre-script exited with status 4: error: no before"),
        ("fail", "a post-script exited with status 4: error: no after"),
    ]
    skipped = dlm("run", *ON_CPU, "--tags", "after", "--skip-model-run").job
    assert (skipped["status"], skipped["metrics"]) == ("skipped", {})


def test_a_url_is_cloned_with_its_credentials(dlm, base_image, tmp_path_factory):
    source = tmp_path_factory.mktemp("git")
    (source / "work").mkdir()
    (source / "work/value.txt").write_text("12")
    git = ["git", "-c", "user.name=dlm", "-c", "user.email=dlm@example.invalid", "-C", source / "work"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add a value"], ["clone", "--bare", ".", "../net"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    subprocess.run(["git", "-C", source / "net", "update-server-info"], check=True)
    commit = subprocess.run([*git, "rev-parse", "HEAD"], check=True, capture_output=True, text=True).stdout.strip()
    project = MadProject(dlm.folder, base_image)
    project.write("credential.json", {"lab": {"username": "robot", "password": "p@ss $word"}})
    with serving_git(source, "robot", "p@ss $word") as address:
        script = 'echo "$lab_USERNAME $lab_PASSWORD in $PWD"; echo "performance: $(cat value.txt) fps"'
        project.add("allowed", script, url=f"{address}/net/", cred="lab")
        project.add("stranger", url=f"{address}/net")
        result = dlm("run", *ON_CPU, "--env", "no_proxy=127.0.0.1", "--keep-model-dir")
    allowed, stranger = result.jobs
    assert (values_of(allowed), "robot *** in /myworkspace/net" in log_of(allowed)) == ({"fps": 12}, True)
    assert (stranger["status"], stranger["reason"].startswith("cloning the model's url exited")) == ("error", True)
    assert commit in dlm("report", "--format", "perf-csv").stdout
    stored = [path for path in (dlm.folder / "dlm-results").rglob("*") if path.is_file() and not path.is_symlink()]
    assert "net/value.txt" in left_by(allowed)
    assert not [path for path in stored if b"p@ss" in path.read_bytes()]


def test_rocm_picks_the_base_and_the_converted_suite_runs_the_same(dlm, base_image):
    project = MadProject(dlm.folder, "absent.invalid/base:1")
    project.write("models.json", [])
    project.write("scripts/net/bench.py", "import os\nprint('performance:', os.environ['SPEED'], 'fps')")
    project.write("scripts/net/models.json", [{"name": "a", "dockerfile": "../../docker/plain", "scripts": "bench.py"}])
    argv = ("run", "--rocm", "6.0", "-c", '{"docker_env_vars": {"SPEED": 9}}', *ON_CPU)
    first = dlm(*argv, env={"DLM_BASE_IMAGE": base_image}).job
    assert (first["model"], first["release"], values_of(first)) == ("net/a", "rocm-6.0", {"fps": 9})
    assert dlm("init", "--from", "models.json").status == 0
    (dlm.folder / "scripts/net/models.json").unlink()
    second = dlm(*argv, "--baseline", "latest", env={"DLM_BASE_IMAGE": base_image})
    assert (second.status, second.job["id"], values_of(second.job)) == (0, first["id"], {"fps": 9})


def test_without_a_gpu_nothing_runs_unless_asked(dlm, project):
    project.add("m")
    result = dlm("run")
    assert (result.status, "--device cpu" in result.stderr) == (3, True)
    assert "--network host" in dlm("run", "--dry-run").stdout


def test_a_scripts_folder_that_links_out_of_the_project_is_an_error(dlm, base_image, tmp_path_factory):
    project = MadProject(dlm.folder, base_image)
    scripts, elsewhere = project.add("m"), tmp_path_factory.mktemp("elsewhere") / "m"
    scripts.rename(elsewhere)
    scripts.symlink_to(elsewhere)
    job = dlm("run", *ON_CPU).job
    assert (job["status"], "a link that leads out of the project" in job["reason"]) == ("error", True)


def test_a_results_file_in_a_subfolder_is_kept(dlm, base_image):
    project = MadProject(dlm.folder, base_image)
    project.add("m", f"mkdir logs; printf '{HEADER}\\na,1,fps\\n' >logs/r.csv", multiple_results="logs/r.csv")
    job = dlm("run", *ON_CPU).job
    assert (job["status"], "r.csv" in left_by(job)) == ("pass", True)


def test_a_container_that_cannot_start_leaves_no_copy_of_the_project(dlm, base_image):
    project = MadProject(dlm.folder, base_image)
    project.add("m", additional_docker_run_options="--network no-such-network")
    job = dlm("run", *ON_CPU).job
    assert job["status"] == "error"
    assert "no-such-network" in job["reason"]
    assert left_by(job) == []
