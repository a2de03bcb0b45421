"""The profilers and tracers that a context can name without defining them, under madengine's names."""

from __future__ import annotations

from pathlib import Path

TOOLS_FOLDER = Path(__file__).with_name("tools")
TOOLS_MOUNT = "/dlm/mad_tools"
POWER_LOG, MEMORY_LOG = "gpu_info_power_profiler", "gpu_info_vram_profiler"
"""dlm samples the GPUs for these two from outside the container."""

_ROCPROF = {
    "rocprof": "--runtime-trace",
    "rocprof_hip_only": "--hip-trace",
    "rocprof_sys": "--sys-trace",
    "rocprofv3_lightweight": "--hip-trace --kernel-trace --output-format json",
    "rocprofv3_perfetto": "--hip-trace --kernel-trace --memory-copy-trace --output-format pftrace",
    "rocprofv3_api_overhead": "--hip-trace --hsa-trace --marker-trace --stats --output-format json",
    "rocprofv3_communication": "--hip-trace --hsa-trace --kernel-trace --memory-copy-trace --rccl-trace"
    " --scratch-memory-trace --output-format pftrace",
    "rocprofv3_pc_sampling": "--hip-trace --kernel-trace --pc-sampling-beta-enabled --pc-sampling-unit time"
    " --pc-sampling-method host_trap --pc-sampling-interval 1000 --output-format json",
    "rocprofv3_agent": "--runtime-trace --stats --output-format csv -o rocprofv3_output",
    "rocprofv3_agent_counter": "--runtime-trace --stats --output-format csv -o rocprofv3_output"
    f" -i {TOOLS_MOUNT}/counters/instruction_mix.txt",
    "rocprofv3_compute": "--hip-trace --kernel-trace --output-format csv pftrace"
    f" -i {TOOLS_MOUNT}/counters/compute_bound.txt",
    "rocprofv3_memory": "--hip-trace --kernel-trace --memory-copy-trace --memory-allocation-trace"
    f" --output-format csv pftrace -i {TOOLS_MOUNT}/counters/memory_bound.txt",
    "rocprofv3_full": f"--sys-trace --stats --output-format csv pftrace -i {TOOLS_MOUNT}/counters/full_profile.txt",
}
_LIBRARIES = {
    "rocblas": {"ROCBLAS_LAYER": "6"},
    "hipblaslt": {"HIPBLASLT_LOG_MASK": "32"},
    "miopen": {"MIOPEN_ENABLE_LOGGING_CMD": "1"},
    "tensile": {"TENSILE_DB": "0x8000"},
    "rccl": {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,COLL", "RCCL_KERNEL_COLL_TRACE_ENABLE": "1"},
}

BUNDLED_TOOLS: dict[str, dict[str, object]] = {
    "rocprofv3": {"cmd": "rocprofv3 --runtime-trace --"},
    **{name: {"cmd": f"bash {TOOLS_MOUNT}/rocprof.sh {flags} --"} for name, flags in _ROCPROF.items()},
    **{
        f"{library}_trace": {"cmd": f"python3 {TOOLS_MOUNT}/library_trace.py {library}", "env_vars": variables}
        for library, variables in _LIBRARIES.items()
    },
    "rpd": {"cmd": f"bash {TOOLS_MOUNT}/rpd.sh"},
    "rocm_trace_lite": {"cmd": f"bash {TOOLS_MOUNT}/rtl.sh", "env_vars": {"RTL_MODE": "lite"}},
    "rocm_trace_lite_default": {"cmd": f"bash {TOOLS_MOUNT}/rtl.sh", "env_vars": {"RTL_MODE": "default"}},
    **{name: {} for name in (POWER_LOG, MEMORY_LOG, "therock_check")},
}
"""Each as tools.json would define it. `tools/setup.sh` checks or installs what it needs."""


def with_bundled_paths(command: str, project_folder: str) -> str:
    """Point a user's command at dlm's files, where it names one that only madengine puts into a project."""
    own = {f"counters/{path.name}": f"counters/{path.name}" for path in (TOOLS_FOLDER / "counters").iterdir()}
    for theirs, ours in {"rocprof_wrapper.sh": "rocprof.sh", "rtl_trace_wrapper.sh": "rtl.sh", **own}.items():
        if not Path(project_folder, "scripts/common/tools", theirs).exists():
            command = command.replace(f"../scripts/common/tools/{theirs}", f"{TOOLS_MOUNT}/{ours}")
    return command
