"""Which card a number in SLURM_JOB_GPUS stands for, on the capture of eight MI210 and against Slurm's own answer."""

import os
import re
import socket
import subprocess
import sys

import pytest

from runner.errors import MachineError
from runner.machine.gpus import discover_gpus
from runner.machine.slurm_grant import granted_gpus, read_grant
from runner.support.units import parse_indexes
from tests.rigs.gpus import GpuHost, make_node, nvidia_host
from tests.rigs.needs import need_program, need_root

BY_BUS = [130, 131, 129, 128, 134, 135, 133, 132]
"""The capture's render nodes on the buses 03, 26, 43, 63, 83, a3, c3 and e3."""
BY_FILE = list(range(128, 136))
FILES = "File={dri}/renderD[128-135]"

# gres.conf, the node's Gres in slurm.conf, whether Slurm detects the GPUs, and the render node of each number.
CONFIGURATIONS = [
    ("AutoDetect=rsmi", "gpu:8", True, BY_BUS),
    (f"AutoDetect=rsmi\nName=gpu {FILES}", "gpu:8", True, BY_BUS),
    (f"NodeName=n[1-2] AutoDetect=rsmi Name=gpu Type=mi210 {FILES}", "gpu:mi210:8", True, BY_BUS),
    ("NodeName=n1 autodetect=RSMI\nAutoDetect=off", "gpu:8", True, BY_BUS),
    ("Include gpus.conf", "gpu:8", True, BY_BUS),
    ("AutoDetect=rsmi\nName=gpu File={dri}/renderD[128,132,134]", "gpu:3", True, [128, 134, 132]),
    ("AutoDetect=rsmi\nName=gpu File={dri}/renderD135", "gpu:8", True, BY_BUS),
    ("AutoDetect=rsmi", "gpu:4", True, [130, 131, 129, 128]),
    ("AutoDetect=rsmi", "gpu:2", True, [129, 128]),
    (f"AutoDetect=rsmi\nNodeName=n1 AutoDetect=off Name=gpu {FILES}", "gpu:8", False, BY_FILE),
    (f"NodeName=n2 AutoDetect=rsmi\nNodeName=n1 Name=gpu \\\n  {FILES} # AutoDetect=rsmi", "gpu:8", False, BY_FILE),
    ("Name=gpu File={dri}/renderD135\nName=gpu File={dri}/renderD[128-131]", "gpu:3", False, [135, 128, 129]),
    (
        "Name=gpu Type=a File={dri}/renderD[128-129]\nName=gpu Type=b File={dri}/renderD134",
        "gpu:b:1,gpu:a:2",
        False,
        [134, 128, 129],
    ),
]


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(gres_conf, gres=None):
        if gres_conf is not None:
            (tmp_path / "gres.conf").write_text(gres_conf.format(dri=tmp_path / "dev/dri") + "\n")
        (tmp_path / "gpus.conf").write_text("AutoDetect=rsmi\n")
        lines = [
            *("ClusterName=rig", f"SlurmctldHost={socket.gethostname()}(127.0.0.1)", "GresTypes=gpu"),
            *("SelectType=select/cons_tres", "ProctrackType=proctrack/linuxproc", "SlurmdParameters=config_overrides"),
            *([f"NodeName=DEFAULT Gres={gres}", "NodeName=n[1-2] NodeAddr=127.0.0.1 Port=[1-2]"] if gres else []),
        ]
        (tmp_path / "slurm.conf").write_text("\n".join(lines) + "\n")
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        monkeypatch.setenv("SLURMD_NODENAME", "n1")

    return write


@pytest.fixture
def mi210s(test_data, tmp_path, monkeypatch):
    (tmp_path / "sys/class/kfd/kfd").mkdir(parents=True)
    (tmp_path / "sys/class/kfd/kfd/topology").symlink_to(test_data / "kfd-topology/mi210-x8")
    for name in ("kfd", *(f"dri/renderD{minor}" for minor in BY_FILE)):
        make_node(tmp_path / "dev" / name)
    monkeypatch.setenv("DLM_HOST_ROOT", str(tmp_path))
    return discover_gpus()


@pytest.fixture
def minors(monkeypatch):
    def granted(numbers, gpus):
        monkeypatch.setenv("SLURM_JOB_GPUS", str(numbers))
        return [gpu.render_minor for gpu in granted_gpus(gpus)]

    return granted


@pytest.mark.parametrize(("gres_conf", "gres", "_", "expected"), CONFIGURATIONS)
def test_each_number_is_the_card_that_slurm_means(mi210s, configure, minors, gres_conf, gres, _, expected):
    configure(gres_conf, gres)

    for number, minor in enumerate(expected):
        assert minors(number, mi210s) == [minor]
        assert read_grant(mi210s).assumption == ""
    with pytest.raises(MachineError, match="not among"):
        minors(len(expected), mi210s)


@pytest.mark.parametrize(("gres_conf", "gres", "detects", "expected"), CONFIGURATIONS)
def test_slurm_itself_numbers_them_so(tmp_path, configure, gres_conf, gres, detects, expected):
    """Slurm's own fake_gpus.conf stands in for ROCm SMI, with the links that the rsmi plug-in makes in PCI order."""
    need_root()
    configure(gres_conf, gres)
    lines = []
    for position, minor in enumerate(BY_BUS):
        make_node(tmp_path / f"dev/dri/renderD{minor}")
        links = ",".join("-1" if other == position else "0" for other in range(8))
        lines.append(f"mi210|1|0|{links}|{tmp_path}/dev/dri/renderD{minor}\n")
    if detects:
        (tmp_path / "fake_gpus.conf").write_text("".join(lines))

    done = subprocess.run([need_program("slurmd"), "-G", "-N", "n1"], capture_output=True, text=True, check=True)

    listed = re.findall(r"Gres Name=gpu .*? File=\S*renderD(\S+)", done.stdout + done.stderr)
    assert [minor for span in listed for minor in parse_indexes(span.strip("[]"))] == expected, done


@pytest.mark.parametrize(("gres_conf", "gres", "_", "expected"), CONFIGURATIONS)
def test_under_constrain_devices_the_visible_cards_are_the_granted(
    mi210s, configure, minors, gres_conf, gres, _, expected
):
    configure(gres_conf, gres)
    hidden = set(expected[:-1])
    # A control group hides only the cards that Slurm manages.
    visible = [gpu for gpu in mi210s if gpu.render_minor not in hidden]

    if len(visible) > 1 and "File" not in gres_conf:
        with pytest.raises(MachineError, match="cannot tell which card"):
            minors(len(expected) - 1, visible)
    else:
        assert minors(len(expected) - 1, visible) == expected[-1:]


@pytest.mark.parametrize(
    ("gres_conf", "gres", "words"),
    [
        (None, None, "cannot tell which card that is: it found no gres.conf"),
        ("Name=gpu File=/dev/gpu[0-7]", "gpu:8", "cannot tell which card"),
        ("AutoDetect=rsmi", "gpu:9", "Slurm counts 9 GPUs here, and dlm finds 8"),
        ("AutoDetect=rsmi\nName=gpu File={dri}/renderD[128-136]", None, "Slurm counts 9 GPUs here, and dlm finds 8"),
        ("AutoDetect=nvml", "gpu:8", "AutoDetect=nvml, which finds no AMD GPU"),
    ],
)
def test_dlm_does_not_guess(mi210s, configure, minors, gres_conf, gres, words):
    configure(gres_conf, gres)

    with pytest.raises(MachineError, match=words):
        minors(0, mi210s)


def test_a_card_may_be_named_by_a_link_or_by_its_other_node(tmp_path, mi210s, configure, minors):
    (tmp_path / "dev/dri/pci-0000:03:00.0-render").symlink_to("renderD130")
    (tmp_path / "sys/class/drm/card1/device/drm/renderD128").mkdir(parents=True)
    lines = ("File={dri}/pci-0000:03:00.0-render", "File={dri}/card1", "MultipleFiles={dri}/card9,{dri}/renderD135")
    configure("\n".join(f"Name=gpu {line}" for line in lines))

    assert minors("0-2", mi210s) == [130, 128, 135]


def test_a_job_runs_on_the_granted_card_and_its_row_says_what_was_assumed(dlm, mi210s, configure):
    configure("AutoDetect=rsmi")
    dlm.write("s.sh", 'echo "performance: $ROCR_VISIBLE_DEVICES index"')
    dlm.write("models.yaml", "models: [{name: m, script: s.sh}]")

    job = dlm("run", "--device", "gpu", "--format", "json", env={"SLURM_JOB_GPUS": 0}).job
    doctor = dlm("doctor", env={"SLURM_JOB_GPUS": 0, "DOCKER_HOST": f"unix://{dlm.folder}/none.sock"})

    assert ([gpu["pci"] for gpu in job["gpus"]], job["metrics"]["index"]["value"]) == (["0000:03:00.0"], 2)
    assert "dlm assumed that Slurm manages all the node's GPUs" in job["notes"][0]
    assert "warning slurm grant this Slurm job has GPU 2 (gfx90a at 0000:03:00.0)" in " ".join(doctor.stdout.split())


def test_without_a_configuration_a_card_is_taken_only_where_both_orders_agree(tmp_path, configure, minors, monkeypatch):
    monkeypatch.setenv("DLM_HOST_ROOT", str(GpuHost(tmp_path / "host", 4).root))
    configure(None)

    assert minors("1,3", discover_gpus()) == [129, 131]
    assert "found no gres.conf" in read_grant(discover_gpus()).assumption


@pytest.mark.parametrize(
    ("gres_conf", "visible", "answer"),
    [
        ("AutoDetect=nvml", "0", "GPU-stand-in-1"),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-1]", "0", "GPU-stand-in-1"),
        ("AutoDetect=nvidia", "0", "GPU-stand-in-2"),
        ("Name=gpu File=/dev/nvidia[0-1]", "0", "GPU-stand-in-2"),
        ("AutoDetect=full", "0", "cannot tell which card"),
        ("AutoDetect=nvml", "MIG-1234", "granted a MIG instance"),
    ],
)
def test_nvidias_device_files_need_not_be_in_pci_order(tmp_path, configure, gres_conf, visible, answer):
    configure(gres_conf, "gpu:2")
    env = {**os.environ, **nvidia_host(tmp_path / "host"), "SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": visible}
    code = (
        "from runner.machine.gpus import discover_gpus; from runner.machine.slurm_grant import granted_gpus;"
        "print(*(gpu.uuid for gpu in granted_gpus(discover_gpus())))"
    )

    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    assert answer in (done.stdout or done.stderr.splitlines()[-1])
