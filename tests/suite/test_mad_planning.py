"""From a MAD project and madengine's flags to ordinary jobs."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.errors import UsageError
from runner.kinds.mad.project import KNOWN_FIELDS
from runner.specs.job import Job, Mount
from runner.suite.jobs import on_release, with_setting
from runner.suite.starters import converted_project
from runner.support import secrets
from tests.rigs.gpus import GpuHost
from tests.rigs.suites import AMD_HEADER, MadProject, planned

GENERATOR = """
    from madengine.utils.discover_models import CustomModel

    class Late(CustomModel):
        def update_model(self):
            open("updated.txt", "a").write(self.name)
            self.args = "--late"

    def list_models():
        print("noise")
        return [Late(name=n, dockerfile="../../docker/plain", scripts="run.sh", tags=["made"]) for n in "xy"]
"""


def one_job(project, *argv, **fields):
    project.models.clear()
    project.add("m", **fields)
    (job,) = planned(*argv)
    return job


def with_context(**context):
    return "--additional-context", json.dumps(context)


@pytest.fixture
def lab(project):
    project.add("top", tags="fast, nightly", args="--size 1")
    listed = [{"name": "a", "tags": ["fast"]}, {"name": "b", "tags": ["slow"]}]
    project.write(
        "scripts/dir/models.json", [{"dockerfile": "../../docker/plain", "scripts": "run.sh"} | m for m in listed]
    )
    project.write("scripts/gen/get_models_json.py", GENERATOR)
    return project


@pytest.mark.parametrize(
    ("tags", "names"),
    [
        ("all", "top dir/a dir/b gen/x gen/y"),
        ("fast", "top dir/a"),
        ("dir/fast,dir/b", "dir/a dir/b"),
        ("dir/all made", "dir/a dir/b gen/x gen/y"),
    ],
)
def test_tag_forms(lab, tags, names):
    assert [job.model for job in planned("--tags", *tags.split())] == names.split()


def test_options_after_a_colon_are_arguments_and_a_variant(lab):
    first, second, third = planned("--tags", "top:bs=1:amp", "fast:lr=1e-3", "top:amp:bs=1")
    assert (first.work.all_args, first.variant) == ("--size 1 --bs 1 --amp", {"amp": "", "bs": 1})
    assert (second.work.all_args, third.work.all_args) == ("--size 1 --lr 1e-3", "--lr 1e-3")
    assert planned("--tags", "top", "--set", "amp=", "--set", "bs=1") == [first]
    assert with_setting(first, "bs", 2, {}).work.all_args == "--size 1 --bs 2 --amp"


def test_a_generated_model_is_updated_only_when_selected(lab):
    (job,) = planned("--model_name", "gen/y")
    assert (job.work.args, job.work.scripts, job.gpus) == ("--late", "scripts/gen/run.sh", "all")
    assert Path("updated.txt").read_text() == "y"
    assert not Path("scripts/gen/__pycache__").exists()


def test_the_converted_suite_has_the_same_jobs(lab):
    odd = {"args": "--a '1: #2'", "timeout": 10, "skip_gpu_arch": "gfx1, gfx2", "env_vars": {"A": "010", "B": 1.5}}
    lab.add("null", n_gpus=-1, is_deprecated=True, log_error_patterns=["no", "1"], owner="qa", **odd)
    jobs = planned("--rocm", "6.0")
    Path("lab").mkdir()
    for folder in (Path("lab"), Path()):
        (folder / "models.yaml").write_text(converted_project("models.json", folder))
        assert planned("--rocm", "6.0", "--models", folder) == jobs


@pytest.mark.parametrize(
    ("fields", "read", "value"),
    [
        ({"n_gpus": "-1"}, lambda job: job.gpus, "all"),
        ({"n_gpus": "many"}, lambda job: job.gpus, 1),
        ({"n_gpus": 0}, lambda job: job.vendor, None),
        ({"gpus_per_node": 4, "n_gpus": "2"}, lambda job: job.gpus, 4),
        ({"timeout": "60"}, lambda job: job.timeout_s, 60),
        ({"timeout": -1}, lambda job: job.timeout_s, 0),
        ({}, lambda job: job.timeout_s, 7200),
        ({"timeout": 0}, lambda job: job.timeout_s, 0),
        ({"skip_gpu_arch": "gfx908, gfx90a"}, lambda job: job.skip_archs, ("gfx908", "gfx90a")),
        ({"is_deprecated": True}, lambda job: job.skip_reason, "it is deprecated; --ignore-deprecated runs it"),
        ({"url": "https://git.example/a/net.git/"}, lambda job: job.work.work_folder, "net.git"),
        ({"url": "", "data": "", "cred": None}, lambda job: (job.work.refusal, job.work.data), ("", ())),
        ({"data": "unknown"}, lambda job: (job.work.refusal, job.work.providers), ("", ())),
        ({"dockercontext": "."}, lambda job: job.release.context == os.getcwd(), True),
        ({"distributed": {"launcher": "torchrun", "nnodes": 1}}, lambda job: job.work.refusal, ""),
        ({}, lambda job: (job.container.user, job.container.network, job.container.ipc), ("root", "host", "host")),
    ],
)
def test_fields(project, fields, read, value):
    assert read(one_job(project, **fields)) == value


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"nnodes": 2, "slurm": {"nodes": 3}}, "distributed.nnodes is 2, and slurm.nodes is 3"),
        ({"distributed": {"launcher": "deepsped"}}, "Did you mean 'deepspeed'?"),
        ({"distributed": {"launcher": "sglang-disagg"}}, "sglang-disagg cannot split 1 node"),
        ({"k8s": {"namespace": "a"}}, "madengine's k8s settings"),
        ({"data": "fra"}, "data.json has no entry 'fra'. Did you mean 'far'?"),
        ({"timeout": "soon"}, "models.json:2: m.timeout: 'soon' is not a duration"),
        ({"scripts": "../elsewhere/run.sh"}, "lies outside the project"),
        ({"dockerfile": "x" * 5000}, "there is no Dockerfile"),
        ({"distributed": {"launcher": "\ud800"}}, "'?' is not one of"),
        ({"cred": "nobody"}, "credential.json has no entry 'nobody'"),
        ({"data": "far"}, "does not fetch the data 'far' from nas or minio"),
        ({"dockerfile": "docker/other"}, "no Dockerfile fits gpu_vendor AMD"),
        ({"dockerfile": "docker/garbled"}, "garbled.Dockerfile:1: the CONTEXT line cannot be read"),
        ({"additional_docker_run_options": "--privileged"}, "does not support --privileged"),
        ({"additional_docker_run_options": "--device /dev/dri"}, "gives each job its own GPUs"),
        ({"additional_docker_run_options": "-e A=$(id)"}, "the shell code in 'A=$(id)'"),
        ({"additional_docker_run_options": "-v volume:/data"}, "named volumes"),
    ],
)
def test_what_dlm_does_not_carry_out_is_refused_by_name_for_that_model(project, fields, said, capsys):
    project.write("data.json", {"far": {"local": {"path": "absent"}, "nas": {"path": "a"}, "minio": {"path": "b"}}})
    project.write("docker/other.ubuntu.nvidia.Dockerfile", "FROM x")
    project.write("docker/garbled.Dockerfile", "# CONTEXT {'gpu_vendor'\nFROM x")
    job = one_job(project, "--tags", "nightly", tags=["nightly"], **fields)
    assert said in job.work.refusal
    assert said in capsys.readouterr().err
    assert (job.release.dockerfile, job.gpus) == (None, 0)


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (with_context(k8s={"namespace": "a"}), "k8s: dlm does not support this key"),
        (with_context(slurm={"nodes": 0}), "slurm.nodes: '0' does not fit"),
        (with_context(docker_env_var={}), "Did you mean 'docker_env_vars'?"),
        (with_context(tools=[{"name": "rdp"}]), "does not have the tool 'rdp'"),
        (with_context(pre_scripts=[{"path": "absent.sh"}]), "has no script absent.sh"),
        ((*with_context(MAD_CONTAINER_IMAGE="x"), "--rocm", "6.0"), "contradicts --rocm"),
        (("-c", "{'a': open('x')}"), "not valid JSON"),
        (("-f", "absent.json"), "absent.json: it cannot be read"),
        (("--manifest-file", "models.json"), "this is no build manifest"),
        (("--manifest-output", "m.json"), "`dlm build` writes one"),
        (("--release", "ort-1.20.1"), "has no base image"),
    ],
)
def test_what_is_wrong_for_every_model_stops_the_run(project, argv, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        one_job(project, *argv)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"models.json": '[\n{"name": "a"},\n]'}, "models.json:3: this is not valid JSON"),
        ({"models.json": '[\n{"name": "a"},\n\n{"name": "a"}]'}, "models.json:4: a: models.json:2 already has"),
        ({"models.json": "[{}]"}, "has no name"),
        ({"scripts/d/models.json": "[]", "scripts/d/get_models_json.py": ""}, "holds both"),
        ({"scripts/d/get_models_json.py": "import absent_module"}, "No module named 'absent_module'"),
    ],
)
def test_a_project_that_cannot_be_read(project, files, said):
    for name, text in {"models.json": "[]", **files}.items():
        project.write(name, text)
    with pytest.raises(UsageError, match=re.escape(said)):
        planned()


def test_an_unknown_field_is_named(project, capsys):
    one_job(project, timout=5)
    assert "neither madengine nor dlm reads the field 'timout'. Did you mean 'timeout'?" in capsys.readouterr().err


def test_the_context_chooses_between_dockerfiles_and_each_that_fits_is_a_job(project):
    for name, header in {
        "centos.amd.Dockerfile": "# CONTEXT {'guest_os': 'CENTOS'}",
        "tuned.Dockerfile": "# syntax=x\n# CONTEXT {'guest_os': 'UBUNTU', 'tuned': '1'}",
        "ubuntu.nvidia.Dockerfile": "",
        "txt": "a remark",
    }.items():
        project.write(f"docker/plain.{name}", f"{header}\nFROM x\n")
    project.add("m")

    def chosen(**context):
        return [Path(job.release.dockerfile).name.removeprefix("plain.") for job in planned(*with_context(**context))]

    assert chosen() == ["tuned.Dockerfile", "ubuntu.amd.Dockerfile"]
    assert [job.variant for job in planned()] == [{"dockerfile": f"plain.{name}"} for name in chosen()]
    assert chosen(tuned=0) == ["ubuntu.amd.Dockerfile"]
    assert chosen(guest_os="CENTOS") == ["centos.amd.Dockerfile"]
    assert chosen(gpu_vendor="NVIDIA", tuned=0) == ["ubuntu.nvidia.Dockerfile"]


def test_the_release_gives_the_base_image(project, monkeypatch):
    monkeypatch.setenv("DLM_HOST_ROOT", str(GpuHost(project.folder / "host", 1).root))
    own = one_job(project)
    assert (own.release.name, own.work.base_docker) == ("mad", "base:1")
    assert own.release.args == {"MAD_SYSTEM_GPU_ARCHITECTURE": "gfx90a"}
    old, new, image = planned("--rocm", "6.0,6.4", "--image", "ready:1")
    assert [job.release.args["BASE_DOCKER"] for job in (old, new)] == [
        "rocm/dev-ubuntu-22.04:6.0.2-complete",
        "rocm/dev-ubuntu-22.04:6.4.1-complete",
    ]
    assert (image.release.image, image.release.dockerfile, image.vendor) == ("ready:1", None, "amd")
    assert on_release(old, new.release) == new
    assert (old.release.rocm, "gfx1201" in old.release.archs, "gfx1201" in new.release.archs) == ("6.0.2", False, True)
    assert planned("--base-image", "rc:1")[0].work.base_docker == "rc:1"
    assert one_job(project, *with_context(MAD_CONTAINER_IMAGE="ready:1"), dockerfile="absent").release == image.release
    project.write("docker/fixed.Dockerfile", f"{AMD_HEADER}FROM x")
    assert "has no `ARG BASE_DOCKER`" in one_job(project, "--rocm", "6.0", dockerfile="docker/fixed").work.refusal


def test_the_context_on_the_command_line_is_laid_over_its_file(project):
    project.write("context.json", {"docker_env_vars": {"A": 1, "B": 1}, "model_args": "--x", "SHM_SIZE": "1g"})
    job = one_job(
        project, "-f", "context.json", "-c", "{'docker_env_vars': {'B': '2'}, 'docker_cpus': '0-1'}", args="--y"
    )
    assert ({name: job.env[name] for name in "AB"}, job.work.args) == ({"A": "1", "B": "2"}, "--x")
    assert (job.container.shm_bytes, job.container.ipc, job.container.cpus) == (1 << 30, None, (0, 1))


def test_run_options(project, monkeypatch):
    monkeypatch.setenv("DATA", "/srv/my data")
    options = (
        "--rm -v $DATA:/data:ro -v$(pwd)/out:/out --env=A=b=c --shm-size 2g --cap-add=SYS_ADMIN --ulimit memlock=-1:-1"
    )
    job = one_job(project, additional_docker_run_options=options)
    assert job.container.mounts == (Mount("/srv/my data", "/data"), Mount(f"{project.folder}/out", "/out", True))
    assert (job.env["A"], job.container.shm_bytes, job.container.ulimits) == ("b=c", 2 << 30, {"memlock": (-1, -1)})
    assert job.container.cap_add == ("SYS_PTRACE", "SYS_ADMIN")


def test_the_flags_of_all_three_versions(project):
    flags = "--keep_model_dir --clean-docker-cache --skip-model-run --disable-skip-gpu-arch --ignore-deprecated-flag"
    flags += " --data-config-file-name data.json --generate-sys-env-details True --log_level INFO --verbose -t m"
    job = one_job(project, *flags.split(), is_deprecated=True, skip_gpu_arch="gfx90a")
    assert (job.work.keep_model_dir, job.work.skip_model_run, job.skip_archs, job.skip_reason) == (True, True, (), "")
    assert job.release.rebuild


def test_model_dir_names_the_project(tmp_path, monkeypatch):
    MadProject(tmp_path / "elsewhere").add("far")
    monkeypatch.setenv("MODEL_DIR", "elsewhere")
    assert planned()[0].work.project_folder == f"{tmp_path}/elsewhere"


def test_no_secret_reaches_the_plan(project, monkeypatch):
    monkeypatch.setenv("MAD_SECRETS_HOST", "hush-host")
    monkeypatch.setenv("HF_TOKEN", "hush-token")
    project.write("credential.json", {"lab": {"username": "robot", "password": "hush-password"}})
    context = with_context(docker_env_vars={"MAD_SECRETS_A": "hush-a"}, docker_build_arg={"MAD_SECRETS_B": "hush-b"})
    job = one_job(
        project, *context, "--env", "MAD_SECRETS_C=hush-c", cred="lab", additional_docker_run_options="-e HF_TOKEN"
    )
    assert b"hush" not in msgspec.json.encode(job)
    assert {secrets.value_of(name) for name in job.secrets} == {
        f"hush-{n}" for n in ("host", "token", "password", "a", "c")
    }
    assert {"MAD_SECRETS_B", "MAD_SECRETS_HOST", "lab_PASSWORD"} <= set(job.release.secret_args)
    assert job.env["lab_USERNAME"] == job.release.args["lab_USERNAME"] == "robot"


WORDS = st.sampled_from(
    ["", "-1", "m", "/", "..", "-v a:/b", "-e", "--ulimit x", "'", "\ud800", "\0", "path", "name", "local"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
CONTEXT_KEYS = ("docker_env_vars", "docker_mounts", "docker_gpus", "tools", "pre_scripts", "data", "guest_os", "other")


@given(
    st.dictionaries(st.sampled_from(sorted(KNOWN_FIELDS)), JSON, max_size=2),
    st.dictionaries(st.sampled_from(CONTEXT_KEYS), JSON, max_size=1),
    st.text(":=, m/+", max_size=5),
)
def test_any_model_context_and_tag_are_planned_or_refused(project, fields, context, suffix):
    project.write("models.json", [{"name": "m", "scripts": "s", "dockerfile": "docker/plain", "data": "m"} | fields])
    with suppress(UsageError):
        jobs = planned("--tags", f"all{suffix}", *with_context(**context))
        assert jobs
        assert msgspec.json.decode(msgspec.json.encode(jobs), type=list[Job]) == jobs


@pytest.mark.parametrize("refused", ["", " --privileged"])
def test_secrets_written_in_a_field_are_in_no_plan(project, refused):
    options = f"-e MAD_SECRETS_X=written-1 -e HF_TOKEN='written 2' -e TOKENIZERS_PARALLELISM=false{refused}"
    job = one_job(project, additional_docker_run_options=options, url="https://bob:written%403@git.example/net")

    assert b"written" not in msgspec.json.encode(job).replace(str(project.folder).encode(), b"")
    assert "TOKENIZERS_PARALLELISM=false" in job.work.docker_run_options
    assert job.work.url == "https://git.example/net"
    assert secrets.value_of(f"{job.work.cred}_PASSWORD") == "written@3"


def test_the_mask_in_a_stored_command_is_not_taken_for_the_secret(project):
    job = one_job(project, *with_context(docker_env_vars={"MAD_SECRETS_STORED": secrets.MASK}))

    assert "MAD_SECRETS_STORED" in job.secrets
    assert not secrets.is_known("MAD_SECRETS_STORED")


def test_a_secret_is_masked_as_json_spells_it_too(project):
    option = with_context(docker_env_vars={"MAD_SECRETS_QUOTED": 'pa"ss\\word77'})
    one_job(project, *option)

    assert "word77" not in secrets.masked(option[1])


def test_a_mistyped_model_dir_selects_no_other_suite(project, monkeypatch):
    monkeypatch.setenv("MODEL_DIR", str(project.folder / "typo"))

    with pytest.raises(UsageError, match="MODEL_DIR names"):
        one_job(project)


def test_a_dry_run_shows_a_refusal_in_place_of_a_command(project, dlm):
    project.add("m", dockerfile="docker/plane")

    output = dlm("run", "--dry-run", cwd=project.folder).stdout

    assert "error: there is no Dockerfile docker/plane.*" in output
    assert "command:" not in output
