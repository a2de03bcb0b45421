import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.doctor import gpu_listing as listing
from runner.errors import MachineError
from runner.machine.gpus import check_access, device_nodes, discover_gpus, visibility_env
from runner.machine.host import describe_host
from runner.machine.leases import gpu_key
from runner.machine.sysfs import parse_properties
from runner.records import Gpu
from tests.rigs.gpus import nvidia_host


@pytest.fixture
def capture(test_data, tmp_path, monkeypatch):
    def read(name):
        (tmp_path / "sys/class/kfd/kfd").mkdir(parents=True)
        (tmp_path / "sys/class/kfd/kfd/topology").symlink_to(test_data / "kfd-topology" / name)
        monkeypatch.setenv("DLM_HOST_ROOT", str(tmp_path))
        gpus = discover_gpus()
        assert [gpu.index for gpu in gpus] == list(range(len(gpus)))
        assert len(set(map(gpu_key, gpus))) == len(gpus)
        return gpus

    return read


def test_an_old_driver_without_architecture_or_domain(capture):
    first, second = capture("vega10-2018")
    assert first == Gpu(0, "amd", "0000:19:00.0", "", "", "GPU-c34ec50444dd0a6c", 128, 17163091968, 64)
    assert (second.render_minor, second.uuid) == (129, "GPU-c34ec50444dd0a6d")


def test_gpus_come_in_the_order_of_hip_and_not_of_pci(capture):
    gpus = capture("mi210-x8")
    assert [gpu.pci[5:7] for gpu in gpus] == ["63", "43", "03", "26", "e3", "c3", "83", "a3"]
    assert [gpu.render_minor for gpu in gpus] == list(range(128, 136))
    assert {(gpu.arch, gpu.compute_units, gpu.memory_bytes) for gpu in gpus} == {("gfx90a", 104, None)}


def test_partitions_with_gaps_in_their_minors_and_two_domains(capture):
    gpus = capture("mi308-cpx")
    assert [gpu.render_minor for gpu in gpus] == [128 + 8 * card + part for card in range(8) for part in range(4)]
    cards = ["0000:0a", "0000:80", "0000:a4", "0000:c8", "0001:0b", "0001:81", "0001:a5", "0001:c9"]
    assert [gpu.pci for gpu in gpus] == [f"{card}:00.0" for card in cards for _ in range(4)]
    assert (gpus[0].uuid, gpus[20].uuid) == ("GPU-084cafeae17e7696", "GPU-0e805368d138ba99")
    assert [gpu.memory_bytes for gpu in gpus[:4]] == [51539607552] * 3 + [51522830336]
    assert {(gpu.arch, gpu.compute_units) for gpu in gpus} == {("gfx942", 20)}


def test_nodes_are_sorted_as_numbers_and_cards_may_differ(capture):
    gpus = capture("mi300x-cpx")
    assert [gpu.render_minor for gpu in gpus] == list(range(128, 191))
    assert [gpu.pci[5:7] for gpu in gpus[::8]] == ["05", "27", "47", "65", "85", "a7", "c7", "e5"]
    assert {(gpu.arch, gpu.compute_units) for gpu in gpus} == {("gfx942", 38)}


def test_a_host_without_gpus():
    assert discover_gpus() == []
    assert describe_host().driver == ""
    assert describe_host().cores == os.cpu_count()


def test_a_gpu_that_a_cgroup_hides_keeps_its_number_and_is_not_counted_by_rocm(gpu_host, monkeypatch):
    gpu_host(3)
    read_text = Path.read_text

    def denying(path, **options):
        if path.match("nodes/1/properties"):
            raise PermissionError
        return read_text(path, **options)

    monkeypatch.setattr(Path, "read_text", denying)
    gpus = discover_gpus("amd")
    assert [(gpu.index, gpu.render_minor) for gpu in gpus] == [(1, 129), (2, 130)]
    assert visibility_env(gpus[1:], "local") == {"ROCR_VISIBLE_DEVICES": "1"}


def test_a_container_gets_its_own_render_node_and_no_variable(gpu_host):
    host = gpu_host(4)
    chosen = discover_gpus()[3:]
    assert device_nodes(chosen) == [
        (host.root / "dev/kfd", "/dev/kfd"),
        (host.root / "dev/dri/renderD131", "/dev/dri/renderD131"),
    ]
    assert visibility_env(chosen, "docker") == {}
    assert describe_host().driver == "amdgpu 6.3.6"


def test_a_cpu_job_is_shown_no_gpu():
    assert device_nodes([]) == []
    assert visibility_env([], "docker") == {"NVIDIA_VISIBLE_DEVICES": "void"}
    assert visibility_env([], "local") == {"ROCR_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}


def test_a_missing_device_node_is_named_and_shifts_the_others(gpu_host):
    (gpu_host(2).root / "dev/dri/renderD128").unlink()
    first, second = discover_gpus()
    with pytest.raises(MachineError, match="renderD128 is missing"):
        check_access([first], "docker")
    check_access([second], "local")
    assert visibility_env([second], "local") == {"ROCR_VISIBLE_DEVICES": "0"}


def test_nvidia_gpus_are_found_pinned_by_uuid_and_sampled(dlm, tmp_path):
    env = nvidia_host(tmp_path / "host")
    dlm.write("models.yaml", "models: [{name: seen, script: seen.sh}]")
    dlm.write("seen.sh", 'echo "sees $CUDA_VISIBLE_DEVICES"; echo "performance: 1 fps"')
    job = dlm("run", "--device", "gpu", "--gpus", "1", "--format", "json", env=env).job
    assert "sees GPU-stand-in-2\n" in Path(job["log"]).read_text()
    assert (job["metrics"]["gpu_memory"]["value"], job["metrics"]["gpu_temperature"]["value"]) == (512, 41)
    assert "gpu_power" not in job["metrics"]

    report = dlm("doctor", "--format", "json", env={**env, "STAND_IN_USE": 88}).json
    assert [(gpu["pci"], gpu["arch"], gpu["name"]) for gpu in report["gpus"]] == [
        ("0000:a1:00.0", "sm_90", "Stand-in H100"),
        ("0000:a2:00.0", "sm_90", "Stand-in H100"),
    ]
    assert report["host"]["driver"] == "nvidia 570.86.10"
    assert "busy now: GPU 0 (88% in use)" in [check["detail"] for check in report["checks"]]


def test_an_nvidia_driver_that_does_not_answer_is_explained(tmp_path, dlm):
    result = dlm("doctor", env={**nvidia_host(tmp_path / "host"), "STAND_IN_BROKEN": 1})
    assert "NVIDIA's driver does not answer" in result.stdout


@given(st.dictionaries(st.from_regex(r"[a-z_]{1,12}", fullmatch=True), st.integers(0, 2**64 - 1)), st.text())
def test_properties_are_read_whatever_stands_before_them(properties, noise):
    text = noise + "\n" + "".join(f"{key} {value}\n" for key, value in properties.items())
    assert properties.items() <= parse_properties(text).items()


_AGENT = (
    "*******\nAgent {}   \n*******\n  Name:    {}   \n  Device Type:   {} \n  BDFID:   {}\n  ISA 1\n      Name:  x\n"
)
_MI210 = Gpu(0, "amd", "0000:63:00.0", "gfx90a")


def test_what_rocm_sees_is_compared_with_what_was_given():
    output = _AGENT.format(1, "AMD EPYC", "CPU", 0) + _AGENT.format(2, "gfx90a", "GPU", 25344)
    assert listing.mismatch(output, "amd", [_MI210]) == ""
    assert listing.mismatch(output, "amd", []) == "ROCm sees gfx90a at 63:00, and the job was given none"
    assert "given gfx90a at 0000:43:00.0" in listing.mismatch(output, "amd", [Gpu(1, "amd", "0000:43:00.0", "gfx90a")])


@given(st.lists(st.sampled_from(["Agent 1\n", "  Device Type: GPU\n", "  BDFID: ", "\n"]) | st.text()))
def test_no_listing_without_the_gpu_agrees(pieces):
    assert listing.mismatch("".join(pieces), "amd", [_MI210]).startswith("ROCm sees")


def test_what_cuda_sees_is_compared_with_what_was_given():
    given = Gpu(0, "nvidia", "0000:1b:00.0", "sm_90")
    assert listing.mismatch("CUDA GPU: sm_90 at 1b:00\n", "nvidia", [given]) == ""
    assert listing.mismatch("", "nvidia", [given]) == "CUDA sees no GPU, and the job was given sm_90 at 0000:1b:00.0"
