"""The Dockerfiles that dlm ships, built and run for real on stand-in bases."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.rigs.gpus import GpuHost
from tests.rigs.rocm import (
    file_server,
    git_server,
    output_of,
    private_certificate,
    rocm_wheel,
    shared_library,
    write_wheel,
)

pytestmark = pytest.mark.timeout(1800)

BASE_PYTHON = "3.11"


def test_minilm_int8_passes_in_the_cpu_image(dlm, base_image):
    options = ["--tags", "minilm-int8", "--release", "cpu", "--base-image", base_image]
    result = dlm("run", *options, "--format", "json")
    assert (result.status, result.job["status"]) == (0, "pass"), result.job["reason"]
    assert result.job["metrics"]["latency_p50"]["value"] > 0
    (built,) = dlm("build", *options, "--format", "json").json["releases"]
    assert (built["seconds"], built["packages"]["onnxruntime"]) == (0, "1.23.2")


def test_rocm_6_0_from_pull_to_table(dlm, docker_client, rocm_base, registry, tmp_path, discard):
    base = registry.publish(docker_client, rocm_base, "rocm/dev-ubuntu-22.04:6.0.2-complete")
    wheel = rocm_wheel(tmp_path / "amd/rocm-rel-6.0.2", BASE_PYTHON)
    certificate = private_certificate(tmp_path)
    host = GpuHost(tmp_path / "host", 2)
    run = ["run", "--tags", "int8+smoke", "--rocm", "6.0", "--format", "json"]
    with file_server(tmp_path / "amd", certificate=certificate) as server:
        env = {"DLM_IMAGE_MIRROR": registry.address, "DLM_WHEEL_MIRROR": server.url, "CURL_CA_BUNDLE": certificate}

        refused = dlm(*run, env=env)
        assert (refused.status, docker_client.images.list(base)) == (3, [])
        assert "--device cpu" in refused.stderr
        assert "--dry-run" in refused.stderr

        on_cpu = dlm(*run, "--device", "cpu", env=env)
    assert [job["status"] for job in on_cpu.jobs] == ["pass", "pass"], on_cpu.jobs[0]["reason"]
    assert f"pulling {base}" in on_cpu.stderr
    assert server.requests == [f"/rocm-rel-6.0.2/{wheel.name}"]
    (built,) = dlm("build", "--rocm", "6.0", "--format", "json", env=env).json["releases"]
    discard(built["image_id"])
    discard(base)
    wanted = {"rocm": "6.0.2", "onnxruntime-rocm": "1.17.0", "numpy": "1.26.4", "system:migraphx": "2.8.0"}
    assert wanted.items() <= built["packages"].items()

    on_gpus = dlm(*run, "--wrap", """sh -c 'echo nodes: /dev/kfd* /dev/dri/*; exec "$@"' sh""", env={**env, **host.env})
    assert on_gpus.status == 1
    for job in on_gpus.jobs:
        assert (job["status"], "MIGraphXExecutionProvider" in job["reason"]) == ("error", True)
        assert not [name for name in job["metrics"] if name.startswith("latency")]
        (gpu,) = job["gpus"]
        nodes = re.findall("^nodes: (.*)", Path(job["log"]).read_text(), re.MULTILINE)
        assert nodes == [f"/dev/kfd {host.render_node(gpu['index'])}"]


def test_the_cuda_image_takes_a_wheel_from_disk(dlm, base_image, discard):
    wheel = write_wheel(dlm.folder / "rc 1/onnxruntime_gpu-9.0-py3-none-any.whl", "onnxruntime_gpu", "9.0", {})
    result = dlm("build", "--release", "cuda", "--base-image", base_image, "--wheel-url", wheel, "--format", "json")
    (built,) = result.json["releases"]
    assert built["packages"].get("onnxruntime-gpu") == "9.0", built["reason"]
    discard(built["image_id"])


def test_a_pip_release_is_an_image_under_docker(dlm, base_image, discard):
    write_wheel(dlm.folder / "gadget-1.0-py3-none-any.whl", "gadget", "1.0", {"gadget.py": "answer = 42"})
    dlm.write(
        "models.yaml", "releases: {old: {pip: [./gadget-1.0-py3-none-any.whl]}}\nmodels: [{name: a, script: a.py}]"
    )
    dlm.write("a.py", "import gadget; print('performance:', gadget.answer, 'answers')")
    options = ["--release", "old", "--executor", "docker", "--format", "json"]
    job = dlm("run", *options, env={"DLM_BASE_IMAGE": base_image}).job
    assert (job["status"], job["metrics"]["answers"]["value"]) == ("pass", 42), job["reason"]
    discard(dlm("build", *options, env={"DLM_BASE_IMAGE": base_image}).json["releases"][0]["image_id"])


_BUILD_SCRIPT = """#!/bin/sh
mkdir -p build/Linux/Release/dist && cp *.whl build/Linux/Release/dist && cd build/Linux/Release
printf '#!/bin/sh\\necho "%s"\\n' "$*" > onnxruntime_test_all && chmod 700 onnxruntime_test_all
"""


_EIGEN = "e7248b26a1ed53fa030c5c459f7ea095dfd276ac/eigen-e7248b26a1ed53fa030c5c459f7ea095dfd276ac.zip"
_OTHER_DEPENDENCIES = "# eigen;https://gitlab.com/libeigen\nre2;https://example.invalid/re2.zip;aa77\n"


def test_the_source_build_keeps_its_unit_tests(dlm, docker_client, rocm_base, discard):
    """A stand-in repository, whose build.sh makes a test program that prints the build's options."""
    source = dlm.write("source/build.sh", _BUILD_SCRIPT).parent
    (source / "build.sh").chmod(0o755)
    on_gitlab = f"eigen;https://gitlab.com/libeigen/eigen/-/archive/{_EIGEN};be8be39fdbc6e60e94fa7870b280707069b5b81a"
    dlm.write("source/cmake/deps.txt", f"{on_gitlab}\n{_OTHER_DEPENDENCIES}")
    torch = write_wheel(dlm.folder / "torch-2.6.0-py3-none-any.whl", "torch", "2.6.0", {})
    write_wheel(source / "onnxruntime_rocm-1.16.0-py3-none-any.whl", "onnxruntime_rocm", "1.16.0", {})
    git = "git init -qb rc && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(git, shell=True, cwd=source, check=True)
    with git_server(source) as url:
        args = {"ORT_REPOSITORY": url, "ORT_REF": "rc", "BUILD_PACKAGES": "", "BUILD_REQUIREMENTS": "packaging"}
        args["REQUIREMENTS"] = torch
        options = [
            f"--build-arg={name}={value}" for name, value in {**args, "GPU_ARCHITECTURES": "gfx90a;gfx942"}.items()
        ]
        result = dlm("build", "--rocm", "5.7", "--base-image", rocm_base, *options, "--format", "json")
    (built,) = result.json["releases"]
    assert built["packages"].get("onnxruntime-rocm") == "1.16.0", built["reason"]
    discard(built["image_id"])
    given = output_of(docker_client, built["image"], "cd $ORT_TEST_DIR && ./onnxruntime_test_all", user="1234")
    assert "--skip_tests" in given
    assert "--use_migraphx --migraphx_home /opt/rocm --use_rocm --rocm_home /opt/rocm --rocm_version=6.0.2" in given
    assert given.endswith("CMAKE_HIP_ARCHITECTURES=gfx90a;gfx942\n")
    on_mirror = f"eigen;https://github.com/eigen-mirror/eigen/archive/{_EIGEN};61418a349000ba7744a3ad03cf5071f22ebf860a"
    dependencies = output_of(docker_client, built["image"], "cat $ORT_SOURCE_DIR/cmake/deps.txt")
    assert dependencies == f"{on_mirror}\n{_OTHER_DEPENDENCIES}"
    assert built["packages"]["torch"] == "2.6.0"


def _publish(index, project, version, files=None, metadata=""):
    """Put a wheel where pip looks for it, given the folder's address as an index."""
    name = project.replace("-", "_")
    write_wheel(index / project / f"{name}-{version}-py3-none-any.whl", name, version, files or {}, metadata)


def test_rocm_10_finds_its_libraries_and_takes_its_own_plug_in(dlm, docker_client, base_image, tmp_path, discard):
    """The libraries need each other as AMD's do, and lie where AMD's do."""
    hip = shared_library(tmp_path / "base/core-10.1/lib", "libhiprtc.so.7")
    migraphx = shared_library(tmp_path, "libmigraphx_c.so.3", hip)
    onnxruntime = shared_library(tmp_path, "libonnxruntime.so.1")
    plugin = shared_library(tmp_path, "libmigraphx-ep.so", migraphx, onnxruntime)
    dlm.write("base/core-10.1/.info/version", "10.1.0")
    dlm.write("base/Dockerfile", f"FROM {base_image}\nCOPY core-10.1 /opt/rocm/core-10.1\n")
    base = docker_client.images.build(path=str(tmp_path / "base"), tag=f"dlm-test-therock:{os.getpid()}", rm=True)[0]

    usual, amd = tmp_path / "served/usual", tmp_path / "served/amd"
    _publish(usual, "onnxruntime", "1.29.0", {"onnxruntime/capi/libonnxruntime.so.1.29.0": onnxruntime.read_bytes()})
    _publish(usual, "onnxruntime", "1.32.0")
    _publish(usual, "onnxruntime-ep-migraphx", "0.0.0")
    for rocm, version in (("rocm10.1.0", "2.18.0"), ("rocm10.2.0", "2.19.0")):
        libraries = {"migraphx_libs/libmigraphx_c.so.3": migraphx.read_bytes()}
        _publish(amd / "migraphx/whl-next", "migraphx", f"{version}+{rocm}")
        _publish(amd / "migraphx/whl-next", "migraphx-libs", f"{version}+{rocm}", libraries)
        files = {"onnxruntime_ep_migraphx/libmigraphx-ep.so": plugin.read_bytes()}
        _publish(amd / "onnxruntime/whl-next", "onnxruntime-ep-migraphx", f"1.0.0+{rocm}", files)

    with file_server(tmp_path / "served") as server:
        env = {"PIP_INDEX_URL": f"{server.url}/usual", "DLM_WHEEL_MIRROR": f"{server.url}/amd"}
        result = dlm("build", "--rocm", "10.1,10.0", "--base-image", base.tags[0], "--format", "json", env=env)
    built, unpublished = result.json["releases"]
    assert built["status"] == "pass", built["reason"]
    discard(built["image_id"])
    discard(base.tags[0])
    wanted = {"rocm": "10.1.0", "onnxruntime": "1.29.0", "onnxruntime-ep-migraphx": "1.0.0+rocm10.1.0"}
    assert {**wanted, "migraphx-libs": "2.18.0+rocm10.1.0"}.items() <= built["packages"].items()
    load = "import ctypes, sys; [ctypes.CDLL(name) for name in sys.argv[1:]]; print(' loads')"
    script = f'cat $ROCM_PATH/.info/version; python3 -c "{load}" libmigraphx_c.so.3 /opt/dlm/venv/lib/*/*/*/*-ep.so'
    assert output_of(docker_client, built["image"], script, user="1234") == "10.1.0 loads\n"

    assert unpublished["status"] == "error"
    assert "rocm-10.0's REQUIREMENTS is not verified (seen in the vendor's own documents)" in unpublished["reason"]
    assert "migraphx==2.17.0+rocm10.0.0" in unpublished["reason"]


def test_a_base_that_cannot_be_pulled_is_said_to_be_unverified(dlm, docker_client, registry):
    table = dlm("build", "--rocm", "7.13", env={"DLM_IMAGE_MIRROR": registry.address})
    assert (table.status, f"cannot pull {registry.address}/rocm/dev-ubuntu-24.04:7.13.0" in table.stdout) == (1, True)
    assert "rocm-7.13's BASE_IMAGE is not verified (a guess" in table.stdout
    own = dlm("build", "--rocm", "7.13", "--base-image", f"{registry.address}/lab/absent:1")
    assert ("cannot pull" in own.stdout, "not verified" in own.stdout) == (True, False)
