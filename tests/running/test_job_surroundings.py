"""What a job is given beside its command: devices, groups and variables. And when its GPU's use is counted."""

import os
import struct
from pathlib import Path

import pytest

from runner.executors.container_options import ContainerOptions
from runner.executors.engine import EngineTraits
from runner.executors.launch import Launch
from runner.kinds.model.work import WorkerLaunch
from runner.kinds.work import LaunchContext
from runner.machine.device_files import gives_gpus
from runner.machine.gpus import device_nodes, discover_gpus
from runner.records import Gpu
from runner.scheduling.caveats import engine_caveats
from runner.specs.release import Runtime
from tests.rigs.models import save_model, weights
from tests.rigs.needs import need_root
from tests.rigs.registry import TINY_IMAGE, import_tiny_image


@pytest.fixture(scope="module")
def tiny_image(docker_client):
    if not docker_client.images.list(TINY_IMAGE):
        import_tiny_image(docker_client, TINY_IMAGE)
    return TINY_IMAGE


def test_an_entrys_devices_and_mounts_add_no_gpu(dlm, gpu_host, tiny_image):
    root = gpu_host(2).root
    dlm.write("s.sh", "echo $(ls -d /dev/dri/* /dev/extra 2>/dev/null); echo 'performance: 1 fps'")
    dlm.write(
        "models.yaml",
        f"""
        defaults: {{script: s.sh, network: none}}
        models:
          - {{name: usual, devices: ["{root}/dev/kfd:/dev/kfd", "{root}/dev/dri:/dev/dri", "/dev/null:/dev/extra"]}}
          - {{name: mounted, mounts: ["{root}/dev/dri:/dev/dri"]}}
          - {{name: none, gpus: 0, devices: ["{root}/dev/dri/renderD128:/dev/dri/renderD128"]}}
        """,
    )

    result = dlm("run", "--image", tiny_image, "--device", "gpu", "--gpus", "1", "--format", "json")

    seen = [Path(job["log"]).read_text().splitlines()[0] for job in result.jobs]
    assert seen == ["/dev/dri/renderD129 /dev/extra", "/dev/dri/renderD129", ""]
    for job in result.jobs:
        assert job["status"] == "pass"
        assert job["notes"][0].startswith("not passed to the container")
        assert f"warning: {job['notes'][0]}" in result.stderr


def test_mads_docker_options_add_no_gpu(dlm, gpu_host):
    gpu_host(1)
    dlm.write("scripts/m/run.sh", "true")
    options = "-v /dev:/dev --device /dev/./dri --device /dev/fuse:rwm"
    dlm.write("models.json", f'[{{"name": "m", "scripts": "scripts/m", "additional_docker_run_options": "{options}"}}]')

    job = dlm("run", "--models", "models.json", "--image", "dlm-absent:1", "--dry-run", "--format", "json").job

    assert [word for word in job["command"] if word.startswith("/dev")] == ["/dev/fuse:/dev/fuse"]
    assert "/dev/./dri, /dev:/dev" in job["warnings"][0]


@pytest.mark.parametrize(
    ("source", "target", "gives"),
    [
        ("/dev", "/dev", True),
        ("/dev/", "/host/dev", True),
        ("/dev//dri/", "/dev//dri/", True),
        ("/dev/dri/renderD130", "/gpu", True),
        ("/dev/nvidia1", "/dev/nvidia1", True),
        ("nvidia.com/gpu=all", "nvidia.com/gpu=all", True),
        ("/tmp", "/dev/dri", True),
        ("{root}/link", "/gpus", True),
        ("/dev/dri/renderD140", "/dev/dri/renderD128", True),
        ("/dev/dri/renderD140", "/dev/dri/renderD140", False),
        ("/dev/kfd", "/dev/kfd", False),
        ("/dev/nvidiactl", "/dev/nvidiactl", False),
        ("/dev/shm", "/dev/shm", False),
        ("/dev/infiniband", "/dev/infiniband", False),
        ("{root}", "/data", False),
    ],
)
def test_the_paths_that_give_gpus(gpu_host, source, target, gives):
    host = gpu_host(1)
    host.write("sys/class/drm/renderD128/device/vendor", "0x1002\n")
    host.write("sys/class/drm/renderD140/device/vendor", "0x8086\n")
    (host.root / "link").symlink_to("dev/dri")

    assert gives_gpus(source.format(root=host.root), target) == gives


def test_a_rootless_engine_is_sent_no_host_group_and_the_user_is_told_of_closed_devices(gpu_host):
    need_root()
    node = gpu_host(1).root / "dev/kfd"
    rootless, gpus = EngineTraits(is_rootless=True), discover_gpus()
    launch = Launch(("true",), "/", {}, 0, devices=tuple(device_nodes(gpus)))
    os.chown(node, 4242, 4242)
    assert engine_caveats(rootless, gpus) == []

    node.chmod(0o660)
    assert "4242" in ContainerOptions(launch).groups
    assert ContainerOptions(launch, rootless_engine=True).groups == []
    assert engine_caveats(EngineTraits(), gpus) == []
    assert f"lacks the group that may open {node}" in str(*engine_caveats(rootless, gpus))

    nobody = 0xFFFFFFFF
    setfacl = [(1, 6, nobody), (2, 6, os.getuid()), (4, 6, nobody), (16, 6, nobody), (32, 0, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in setfacl)
    os.setxattr(node, "system.posix_acl_access", acl)
    assert engine_caveats(rootless, gpus) == []


def test_podman_is_asked_for_nvidias_gpus_by_their_cdi_names():
    options = ContainerOptions(Launch(("true",), "/", {}, 0, nvidia_uuids=("GPU-1",)), podman_engine=True)
    gpus = [Gpu(0, "nvidia")]

    requests = options.for_api({}, keep=False)["HostConfig"]["DeviceRequests"]

    assert requests == [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-1"]}]
    assert engine_caveats(EngineTraits(podman_version=(5, 10)), gpus) == []
    assert "Podman 4.9 ignores the request" in str(*engine_caveats(EngineTraits(podman_version=(4, 9)), gpus))


@pytest.mark.parametrize(("own", "values"), [(None, [1, 2, 1, 2, 3, 2]), ("0", [0, 2, 0, 2, 3, 2])])
def test_telemetry_is_off_in_every_job_unless_the_user_set_it(dlm, tiny_image, monkeypatch, own, values):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    dlm.write("s.sh", 'echo "performance: $ORT_DISABLE_TELEMETRY value"')
    dlm.write(
        "models.yaml",
        f"""
        releases:
          plain: {{image: "{tiny_image}"}}
          set: {{image: "{tiny_image}", env: {{ORT_DISABLE_TELEMETRY: 3}}}}
        defaults: {{script: s.sh, network: host}}
        models: [{{name: plain}}, {{name: set, env: {{ORT_DISABLE_TELEMETRY: 2}}}}]
        """,
    )
    releases = ["local", "plain", "set"]

    env = {"ORT_DISABLE_TELEMETRY": own} if own else {}
    jobs = dlm("run", *(f"--release={name}" for name in releases), "--format=json", env=env).jobs

    jobs.sort(key=lambda job: releases.index(job["release"]))
    assert [job["metrics"]["value"]["value"] for job in jobs] == values


def test_a_models_mean_use_leaves_out_what_comes_before_the_timing(dlm, gpu_host):
    """The wrapper stands for a long compile on an idle GPU, which is busy from then on."""
    card = gpu_host(1).root / "sys/bus/pci/devices/0000:10:00.0"
    dlm.write("compile.sh", f'sleep 0.6; echo 90 >{card}/gpu_busy_percent; exec "$@"')
    save_model(dlm.folder / "m.onnx", "(float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=weights(8, 8))
    dlm.write("models.yaml", f"models: [{{name: m, onnx: m.onnx, duration: 1.5s, wrap: sh {dlm.folder}/compile.sh}}]")

    job = dlm("run", "--device", "gpu", "--set", "provider=cpu", "--format", "json").job

    assert (job["status"], job["metrics"]["gpu_use"]["value"]) == ("pass", 90)


@pytest.mark.parametrize("content", [None, b"", b'{"phase": "compile"}', b'{"phase": 3}', b'{"group": "\xff"}', "pipe"])
def test_a_progress_file_that_does_not_say_timing_is_no_timing(tmp_path, content):
    place = LaunchContext(tmp_path, Runtime("local"))
    place.out.mkdir()
    if content == "pipe":
        os.mkfifo(place.out / "progress.json")
    elif content is not None:
        (place.out / "progress.json").write_bytes(content)

    assert not WorkerLaunch(None, place.out, None).is_timing()
