"""What an image has installed. It is looked up once for each image, which needs no Python for it."""

from __future__ import annotations

import re
from pathlib import Path

import msgspec

from runner.errors import MachineError, SetupError
from runner.releases import transfers
from runner.releases.engine_client import script_container
from runner.releases.packages import named_packages, rocm_package, version_key
from runner.specs.base import Frozen
from runner.support import apptainer, progress
from runner.support.cache import cached_folder, content_key
from runner.support.processes import run_process

_TIMEOUT_S = 300
_RELEVANT_PACKAGES = re.compile(
    r"(lib)?(migraphx|miopen|rocblas|hipblas|rocm-core|rocm-llvm|hip-runtime|amdhip|hsa-rocr|comgr|rccl|composablekernel"
    r"|cudnn|cublas|cuda-cudart|nvinfer|nccl).*|libc6|glibc|musl|libstdc\+\+6?"
)
# From ROCm 7.13 a name holds the release and the architecture, as amdrocm-blas10.1-gfx942 and amdrocm10-migraphx do.
_RELEVANT_THEROCK_PACKAGES = re.compile(r"amdrocm\d*-(base|blas|dnn|llvm|migraphx|rccl|runtime)[\d.]*(-gfx\w+)?")
_SCRIPT = """
for root in "${ROCM_PATH:-/opt/rocm}" /opt/rocm; do
    for file in .info/version .info/version-dev core/.info/version; do echo "rocm $(cat "$root/$file")"; done
    for file in "$root"/core-*/.info/version; do echo "rocm-core $(cat "$file")"; done
done
(. /etc/os-release && echo "os $PRETTY_NAME")
echo "cuda $CUDA_VERSION"
dpkg-query -W -f 'system ${Package} ${Version}\\n' || rpm -qa --qf 'system %{NAME} %{VERSION}-%{RELEASE}\\n'
for python in python3 python; do
    $python -c '
import os, sys
print("python %d.%d.%d" % sys.version_info[:3])
for folder in filter(os.path.isdir, sys.path):
    print("".join("metadata %s\\n" % name for name in sorted(os.listdir(folder)) if name.endswith("-info")))
' && echo "command $python" && break
done
echo end
"""


class Contents(Frozen, frozen=True):
    packages: dict[str, str] = {}
    python: str = "python3"
    """The command that starts its Python, if it has one."""


def contents_of(image_id: str, name: str, *, sif: Path | None = None) -> Contents:
    """List an image of the container engine, or with `sif` one of Apptainer's."""

    def look(folder: Path) -> None:
        if sif:
            command = [*apptainer.exec_command(), str(sif), "/bin/sh", "-c", f"exec 2>/dev/null; {_SCRIPT}"]
            ending = run_process(command, timeout_s=_TIMEOUT_S, env=apptainer.environment({}))
        else:
            with script_container(image_id, _SCRIPT) as container:
                ending = run_process(transfers.request("start", container), timeout_s=_TIMEOUT_S, cwd=transfers.HOME)
        if not (ending.succeeded and ending.output.endswith("end\n")):
            raise SetupError(ending.output.strip().rpartition("\n")[2] or f"the listing {ending}")
        (folder / "contents.json").write_bytes(msgspec.json.encode(parse_contents(ending.output)))

    try:
        folder = cached_folder("images", content_key(image_id, _SCRIPT), look)
    except (MachineError, SetupError) as error:
        progress.warn(f"the records will not list the packages of {name}: {error.cause}")
        return Contents()
    return msgspec.json.decode((folder / "contents.json").read_bytes(), type=Contents)


def parse_contents(listing: str) -> Contents:
    lines: dict[str, list[str]] = {}
    for kind, _, value in (line.strip().partition(" ") for line in listing.splitlines()):
        if value:
            lines.setdefault(kind, []).append(value)
    rocm_versions = lines.get("rocm") or sorted(lines.get("rocm-core", [""]), key=version_key, reverse=True)
    packages: dict[str, str] = {
        **named_packages(lines.get("metadata", ())),
        **_system_packages(lines.get("system", [])),
        **{kind: lines[kind][0] for kind in ("os", "python", "cuda") if kind in lines},
        **rocm_package(rocm_versions[0]),
    }
    return Contents(packages, "python" if lines.get("command") == ["python"] else "python3")


def _system_packages(lines: list[str]) -> dict[str, str]:
    """List the relevant packages under names that stay the same from release to release."""
    versions: dict[str, set[str]] = {}
    for name, _, version in (line.partition(" ") for line in lines):
        if not version:
            continue
        if match := _RELEVANT_THEROCK_PACKAGES.fullmatch(name):
            versions.setdefault(f"amdrocm-{match[1]}", set()).add(version)
        elif _RELEVANT_PACKAGES.fullmatch(name):
            versions.setdefault(name, set()).add(version)
    return {f"system:{name}": ", ".join(sorted(found, key=version_key)) for name, found in versions.items()}
