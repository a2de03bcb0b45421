"""Give ROCm and the wheels' libraries fixed paths, inside an image build: link_libraries.py FOLDER

Their real paths hold the versions of ROCm and Python, which a Dockerfile's ENV cannot look up. So FOLDER gets the
links `rocm`, `migraphx` and `onnxruntime`.
"""

import os
import sys
import sysconfig
from pathlib import Path

MIGRAPHX_LIBRARY = "libmigraphx_c.so.3"
ONNXRUNTIME_LIBRARY = "libonnxruntime.so.1"


def main(folder: Path, usual_rocm: Path, packages: Path) -> None:
    rocm = find_rocm(usual_rocm)
    links = {"rocm": rocm, "migraphx": find_migraphx(packages, rocm, usual_rocm)}
    links["onnxruntime"] = packages / "onnxruntime" / "capi"
    add_soname_link(links["migraphx"], MIGRAPHX_LIBRARY)
    add_soname_link(links["onnxruntime"], ONNXRUNTIME_LIBRARY)
    for name, target in links.items():
        (folder / name).symlink_to(target)
        print(f"{name} is in {target}")


def find_rocm(usual: Path) -> Path:
    """AMD's packages fill a folder such as core-10.1 and link `core` to it. Its archives have no such folder."""
    named = [Path(os.environ["ROCM_PATH"])] if os.environ.get("ROCM_PATH") else []
    for folder in (*named, usual / "core", usual, *sorted(usual.glob("core-*"))):
        if (folder / ".info" / "version").is_file():
            return folder.resolve()
    sys.exit(f"ERROR: the base has no ROCm in {usual} or $ROCM_PATH. Name one that has it with --base-image.")


def find_migraphx(packages: Path, rocm: Path, usual_rocm: Path) -> Path:
    """The wheel's libraries come before any that the base has."""
    pattern = f"{MIGRAPHX_LIBRARY}*"
    in_wheels = sorted(packages.glob(f"*migraphx*/**/{pattern}"))
    in_base = [*usual_rocm.glob(f"extras-*/lib/{pattern}"), *rocm.glob(f"lib/{pattern}")]
    if not (found := in_wheels or in_base):
        sys.exit(f"ERROR: neither the wheels nor the base have {MIGRAPHX_LIBRARY}. Add migraphx-libs to REQUIREMENTS.")
    return found[0].parent


def add_soname_link(folder: Path, soname: str) -> None:
    """A wheel cannot hold links. AMD's guide for ROCm 10.0 has the user make this one for the plug-in provider."""
    versions = sorted(folder.glob(f"{soname}.*"))
    if versions and not (folder / soname).exists():
        (folder / soname).symlink_to(versions[0].name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path("/opt/rocm"), Path(sysconfig.get_path("platlib")))
