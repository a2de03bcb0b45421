"""A stand-in for a host with AMD GPUs: a folder for DLM_HOST_ROOT with a topology, sensors and device nodes."""

import os
import stat
import subprocess
from pathlib import Path

from tests.rigs.needs import need_program

FIRST_RENDER_MINOR = 128
VIDEO_MEMORY_BYTES = 64 << 30


class GpuHost:
    """`GpuHost(tmp_path / "host", 2)`, then `dlm(..., env=host.env)`. GPU n has `/dev/dri/renderD{128 + n}`.

    `gfx_target_version` may be a list, with one for each GPU. With `driver=None` it is the kernel's own.
    """

    def __init__(self, root, count, *, gfx_target_version=90010, driver="6.3.6"):
        self.root = Path(root)
        self.count = count
        self.env = {"DLM_HOST_ROOT": str(self.root)}
        self.write("sys/class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 2\nsimd_count 0\n")
        (self.root / "sys/module/amdgpu").mkdir(parents=True)
        if driver:
            self.write("sys/module/amdgpu/version", f"{driver}\n")
        (self.root / "run/lock").mkdir(parents=True)
        (self.root / "run/lock").chmod(0o1777)
        make_node(self.root / "dev/kfd")
        versions = gfx_target_version if isinstance(gfx_target_version, list) else [gfx_target_version] * count
        for index in range(count):
            self._add_gpu(index, versions[index])

    def pci(self, index):
        return f"0000:{0x10 + index:02x}:00.0"

    def render_node(self, index):
        """The GPU's device, as a container sees it."""
        return f"/dev/dri/renderD{FIRST_RENDER_MINOR + index}"

    def set_sensors(self, index, *, busy_percent=0, memory_bytes=10 << 20, watts=40, celsius=35):
        card = f"sys/bus/pci/devices/{self.pci(index)}"
        self.write(f"{card}/gpu_busy_percent", f"{busy_percent}\n")
        self.write(f"{card}/mem_info_vram_used", f"{memory_bytes}\n")
        self.write(f"{card}/hwmon/hwmon{index}/power1_average", f"{watts * 1_000_000}\n")
        self.write(f"{card}/hwmon/hwmon{index}/temp2_input", f"{celsius * 1000}\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)

    def _add_gpu(self, index, gfx_target_version):
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 416,
            "simd_per_cu": 4,
            "gfx_target_version": gfx_target_version,
            "vendor_id": 0x1002,
            "location_id": (0x10 + index) << 8,
            "domain": 0,
            "drm_render_minor": FIRST_RENDER_MINOR + index,
            "unique_id": 0xD1 << 48 | index,
        }
        node = f"sys/class/kfd/kfd/topology/nodes/{index + 1}"
        self.write(f"{node}/properties", "".join(f"{key} {value}\n" for key, value in properties.items()))
        self.write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {VIDEO_MEMORY_BYTES}\n")
        card = f"sys/bus/pci/devices/{self.pci(index)}"
        self.write(f"{card}/product_name", "Stand-in GPU\n")
        self.write(f"{card}/mem_info_vram_total", f"{VIDEO_MEMORY_BYTES}\n")
        self.write(f"{card}/hwmon/hwmon{index}/temp2_crit", "100000\n")
        self.set_sensors(index)
        make_node(self.root / self.render_node(index).lstrip("/"))


def make_node(path):
    """A copy of the null device. Without the right to make one, a link to it, which Docker follows too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.mknod(path, stat.S_IFCHR, os.stat(os.devnull).st_rdev)
        path.chmod(0o666)
    except PermissionError:
        path.symlink_to(os.devnull)


# Lists the GPUs that ROCm would find: those of ROCR_VISIBLE_DEVICES, else those that have a device node.
ROCMINFO = """#!/bin/sh
agent() { printf '*******\\nAgent %s\\n*******\\n  Name:   %s\\n  Device Type:   %s\\n  BDFID:   %s\\n' "$@"; }
agent 1 'Some CPU' CPU 0
nodes=$(ls /dev/dri 2>/dev/null | sed 's/renderD//' | while read -r minor; do echo $((minor - 128)); done)
for index in $(echo "${ROCR_VISIBLE_DEVICES-$nodes}" | tr , ' '); do
    agent $((index + 2)) gfx90a GPU $(((16 + index) * 256))
done
"""

# Two GPUs; the second has no power sensor, and is /dev/nvidia0.
# STAND_IN_USE sets the first one's use, and STAND_IN_BROKEN fails the start.
_NVML = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef long Gpu;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; } Pci;
int nvmlInitWithFlags(unsigned flags) { return getenv("STAND_IN_BROKEN") ? 18 : 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu *gpu) { *gpu = atol(uuid + strlen("GPU-stand-in-")); return 0; }
int nvmlDeviceGetUUID(Gpu gpu, char *text, unsigned size) { snprintf(text, size, "GPU-stand-in-%ld", gpu); return 0; }
int nvmlDeviceGetMinorNumber(Gpu gpu, unsigned *minor) { *minor = 2 - gpu; return 0; }
int nvmlDeviceGetName(Gpu gpu, char *text, unsigned size) { snprintf(text, size, "Stand-in H100"); return 0; }
int nvmlDeviceGetPciInfo_v3(Gpu gpu, Pci *pci) { pci->domain = 0; pci->bus = 0xa0 + gpu; pci->device = 0; return 0; }
int nvmlDeviceGetCudaComputeCapability(Gpu gpu, int *major, int *minor) { *major = 9; *minor = 0; return 0; }
int nvmlDeviceGetMemoryInfo(Gpu gpu, unsigned long long *bytes) {
    bytes[0] = 80ULL << 30; bytes[2] = 512 << 20; bytes[1] = bytes[0] - bytes[2]; return 0;
}
int nvmlDeviceGetUtilizationRates(Gpu gpu, unsigned *use) {
    use[0] = gpu == 1 && getenv("STAND_IN_USE") ? atoi(getenv("STAND_IN_USE")) : 0; return 0;
}
int nvmlDeviceGetPowerUsage(Gpu gpu, unsigned *milliwatts) { *milliwatts = 70500; return gpu == 1 ? 0 : 3; }
int nvmlDeviceGetTemperature(Gpu gpu, int sensor, unsigned *celsius) { *celsius = 41; return 0; }
int nvmlDeviceGetTemperatureThreshold(Gpu gpu, int kind, unsigned *celsius) { *celsius = 90; return 0; }
"""


def nvidia_host(root):
    """The environment of a host with a stand-in for NVIDIA's library, which the real Python binding then loads."""
    root = Path(root)
    make_node(root / "dev/nvidiactl")
    (root / "sys/module/nvidia").mkdir(parents=True)
    (root / "sys/module/nvidia/version").write_text("570.86.10\n")
    (root / "run/lock").mkdir(parents=True, exist_ok=True)
    (root / "run/lock").chmod(0o1777)
    command = [need_program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", root / "libnvidia-ml.so.1"]
    subprocess.run(command, input=_NVML, text=True, check=True)
    return {"DLM_HOST_ROOT": str(root), "LD_LIBRARY_PATH": str(root)}
