"""A release meets only the GPUs that it can use, and only an integrated one that was asked for."""

import pytest

from runner.machine.drivers import amdgpu_driver
from runner.machine.gpus import discover_gpus
from runner.scheduling.gpu_pool import GpuPool
from runner.specs.job import Job
from runner.specs.release import Release
from runner.specs.script import ScriptSpec
from tests.rigs.gpus import nvidia_host
from tests.rigs.leftovers import SPAN, spans
from tests.rigs.models import save_model, weights

MI210, MI300, NAVI_31, NAVI_48, RAPHAEL, STRIX_HALO = 90010, 90402, 110000, 120001, 100306, 110501
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


@pytest.fixture
def no_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}


def job_on(archs=(), release_env=None, **settings):
    release = Release("r", gpu="amd", archs=archs, env=release_env or {})
    return Job("j", "m", release, ScriptSpec("s.sh", "/"), **{"vendor": "amd", "gpus": 1, **settings})


@pytest.mark.parametrize(
    ("cards", "job", "named", "usable"),
    [
        ([MI210, NAVI_48], job_on(("gfx90a",)), None, [0]),
        ([MI210, NAVI_48], job_on(), None, [0, 1]),
        ([0], job_on(("gfx90a",)), None, [0]),
        ([RAPHAEL, NAVI_31], job_on(), None, [1]),
        ([RAPHAEL, NAVI_31], job_on(), (0,), [0]),
        ([RAPHAEL, NAVI_31], job_on(("gfx1100",)), (0, 1), [1]),
        ([STRIX_HALO, NAVI_48], job_on(("gfx1151",)), None, []),
        ([STRIX_HALO], job_on(("gfx1151",)), None, [0]),
        ([MI300, MI210], job_on(), None, [0, 1]),
        ([RAPHAEL], job_on(("gfx1030",), {OVERRIDE: "10.3.0"}), None, [0]),
        ([RAPHAEL, NAVI_31], job_on(("gfx1100",), env={OVERRIDE: "11.0.0"}), None, [1]),
        ([NAVI_31], job_on(("gfx90a",), {OVERRIDE: "11.0.0"}, env={OVERRIDE: "9.0.10"}), None, [0]),
        ([NAVI_31], job_on(("gfx1100",), env={OVERRIDE: "10.3.0"}), None, []),
        ([NAVI_48], job_on(("gfx1100",), env={f"{OVERRIDE}_1": "11.0.0"}), None, [0]),
        ([NAVI_31], job_on(env={OVERRIDE: "gfx1100"}), None, []),
    ],
)
def test_the_gpus_that_a_job_may_get(gpu_host, cards, job, named, usable):
    gpu_host(len(cards), gfx_target_version=cards)
    pool = GpuPool(named)

    assert [gpu.index for gpu in pool.usable_by(job)] == usable
    assert (bool(pool.misfit(job)), pool.reason_to_skip(job)) == (not usable, "")


def test_only_a_local_job_inherits_the_override(gpu_host, monkeypatch):
    gpu_host(1, gfx_target_version=110002)
    monkeypatch.setenv(OVERRIDE, "11.0.0")

    counts = [len(GpuPool().usable_by(job_on(("gfx1100",), executor=where))) for where in ("local", "docker")]

    assert counts == [1, 0]


def test_a_skipped_architecture_does_not_send_a_job_to_the_integrated_gpu(gpu_host):
    gpu_host(2, gfx_target_version=[RAPHAEL, NAVI_31])

    assert GpuPool().reason_to_skip(job_on(skip_archs=("gfx11*",))) == "it is not run on gfx1100"
    assert "needs 2 GPUs, and this run may use 1: GPU 0 (gfx1036" in GpuPool().shortage(job_on(gpus=2))
    assert [gpu.arch for gpu in discover_gpus()] == ["gfx1100", "gfx1036"]


def test_beside_an_nvidia_card_the_integrated_gpu_is_not_the_machines_gpu(dlm, gpu_host):
    env = nvidia_host(gpu_host(1, gfx_target_version=RAPHAEL).root)
    dlm.write("s.sh", "echo 'performance: 1 fps'")
    dlm.write("models.yaml", "{releases: {r: {python: python3, gpu: amd}}, models: [{name: m, script: s.sh}]}")

    usual = dlm("run", "--device", "gpu", "--format", "json", env=env).job
    refused = dlm("run", "--release", "r", env=env)
    named = dlm("run", "--release", "r", "--gpus", "0", "--format", "json", env=env).job

    assert usual["gpus"][0]["vendor"] == "nvidia"
    assert (refused.status, "as in --gpus 0" in refused.stderr) == (3, True)
    assert (named["status"], named["notes"]) == ("pass", ["GPU 0 is integrated graphics"])


@pytest.mark.parametrize("command", [("run", "--tags", "smoke"), ("check", "m.onnx")])
def test_a_card_that_the_release_lacks_exits_3_before_the_engine_is_asked(dlm, gpu_host, no_engine, command):
    gpu_host(1, gfx_target_version=NAVI_48, driver="6.16.13")
    save_model(dlm.folder / "m.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8))

    result = dlm(*command, "--rocm", "6.0", env=no_engine)
    dry = dlm(*command, "--rocm", "6.0", "--dry-run", "--format", "json", env=no_engine)

    assert (result.status, (dlm.folder / "dlm-results").exists()) == (3, False)
    for text in (result.stderr, dry.jobs[0]["refused"]):
        assert "release rocm-6.0 has no kernels for GPU 0 (gfx1201 at 0000:10:00.0)" in text
        assert "rocm-7.1, rocm-7.2" in text


def test_releases_that_fit_run_and_their_pairs_share_a_gpu_that_suits_both(dlm, gpu_host, no_engine):
    gpu_host(3, gfx_target_version=[NAVI_48, MI210, MI300])
    dlm.write("s.sh", SPAN)
    dlm.write(
        "models.yaml",
        """
        releases:
          new: {python: python3, gpu: amd, archs: [gfx1201, gfx90a], rocm: 7.1.0}
          old: {python: python3, gpu: amd, archs: [gfx90a], rocm: 6.0.2}
          apart: {python: python3, gpu: amd, archs: [gfx942]}
          unfit: {image: "dlm-absent:1", gpu: amd, archs: [gfx950]}
        models: [{name: m, script: s.sh, env: {SECONDS_EACH: 0}}]
        """,
    )
    run = ("run", *(f"--release={name}" for name in ("new", "old", "apart", "unfit")), "--rounds=2", "--format=json")

    result = dlm(*run, env=no_engine)
    dry = dlm(*run, "--dry-run", env=no_engine)

    new, old, apart, unfit = result.jobs
    assert [job["status"] for job in result.jobs] == ["pass", "pass", "pass", "error"]
    assert [[gpu for gpu, _, _ in spans([job])] for job in (new, old, apart)] == [[1, 1], [1, 1], [2, 2]]
    assert [[gpu["index"] for gpu in job["gpus"]] for job in dry.jobs] == [[1], [1], [2], []]
    assert "release unfit has no kernels for GPU 0, 1, 2 (gfx1201, gfx90a, gfx942)" in unfit["reason"]
    too_old = "AMD supports the driver amdgpu 6.3.6 with ROCm 6.2 or earlier, and new has ROCm 7.1.0"
    assert (new["notes"], old["notes"]) == ([too_old], [])
    assert result.stderr.index(too_old) < result.stderr.index("running")
    assert too_old in dry.jobs[0]["warnings"][1]


@pytest.mark.parametrize(
    ("driver", "supported"),
    [
        ("6.3.6", "5.7.1 6.0.2 6.2.4"),
        ("6.10.5", "6.2.4 6.4.1"),
        ("6.12.12", "6.2.4 6.4.1 7.2.4"),
        ("6.16.13", "6.4.1 7.2.4 7.14.0 10.1.0"),
        ("6.18.4", "6.4.1 7.2.4 7.14.0 10.1.0"),
        ("6.19.14.31400000", "7.2.4 7.14.0 10.1.0"),
        ("7.1.0", "7.2.4 7.14.0 10.1.0"),
        ("5.18.13", "5.7.1 6.0.2"),
        (None, "5.7.1 6.0.2 6.2.4 6.4.1 7.2.4 7.14.0 10.1.0"),
        ("odd", "5.7.1 6.0.2 6.2.4 6.4.1 7.2.4 7.14.0 10.1.0"),
    ],
)
def test_the_releases_that_go_with_a_driver(gpu_host, driver, supported):
    gpu_host(1, driver=driver)
    versions = ("5.7.1", "6.0.2", "6.2.4", "6.4.1", "7.2.4", "7.14.0", "10.1.0")

    assert list(filter(amdgpu_driver().supports, versions)) == supported.split()
    assert amdgpu_driver().supports("")
