"""onnxruntime's real MIGraphX provider on Debian's real MIGraphX. Only HIP and the GPU's kernels are stood in for.

The wheels are third-party builds of upstream, not AMD's: they are pinned by hash, and serve only tests.
"""

import io
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from runner.releases import migraphx_ref
from runner.support.cache import cached_folder, content_key, file_sha256
from runner.support.environments import python_with
from runner.support.files import locked
from tests.rigs.needs import need_program, unavailable
from tests.rigs.rocm import ensure_rocm_base

PROVIDER = "MIGraphXExecutionProvider"
OLD, NEW = "1.23.2", "1.27.1"
"""Versions of onnxruntime. The first is that of ROCm 7.1 and 7.2."""

_WHEEL_SHA256 = {
    OLD: "6e0914c8b4904922223e06acf55861be4d4757069b647a46288c6948ff302d6c",
    NEW: "4a178713a67dbcd1a952edb89d60e856ec70538f8f9848c89745ae2328305b6d",
}
_WHEEL_PYTHON = "3.11"
_HERE = Path(__file__).parent
_TIMEOUT_S = 500
# The older wheel asks for an executable stack, which glibc no longer gives a library by default.
_TUNABLES = "glibc.rtld.execstack=2"

# Debian's MIGraphX needs that suite's C library, which the base's own programs accept too.
_IMAGE = f"""
FROM {{base}}
COPY root/ /
ENV GLIBC_TUNABLES={_TUNABLES} STAND_IN_NEEDS_DEVICES=1
"""


def provider_wheel(version=OLD):
    def download(folder):
        pinned = folder / "requirements.txt"
        pinned.write_text(f"onnxruntime-migraphx=={version} --hash=sha256:{_WHEEL_SHA256[version]}\n")
        options = ["--no-deps", "--only-binary=:all:", f"--python-version={_WHEEL_PYTHON}", "--quiet"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, "--dest", folder, "-r", pinned], check=True)

    if sys.platform != "linux" or not Path("/usr/lib/x86_64-linux-gnu").is_dir():
        unavailable("the MIGraphX provider's wheels are for Debian on x86-64")
    (wheel,) = cached_folder("wheels", _WHEEL_SHA256[version], download).glob("*.whl")
    return wheel


def provider_python(version=OLD):
    """A program that serves as a release's `python:`."""
    python = python_with([str(provider_wheel(version)), "numpy<2"], timeout_s=_TIMEOUT_S)
    command = shlex.join([*migraphx_ref.loader_command(_migraphx(), _stand_ins()), str(python)])

    def write(folder):
        (folder / "python").write_text(f'#!/bin/sh\nGLIBC_TUNABLES={_TUNABLES} exec {command} "$@"\n')
        (folder / "python").chmod(0o755)

    return cached_folder("rigs", content_key(command, _TUNABLES), write) / "python"


def ensure_provider_base(client, base_image):
    """An image in the place of AMD's base for ROCm 7.1."""
    migraphx, stand_ins = _migraphx(), _stand_ins()
    with locked(Path(tempfile.gettempdir(), "dlm-test-provider-base.lock")):
        dockerfile = _IMAGE.format(base=ensure_rocm_base(client, base_image))
        name = f"dlm-test-provider:{content_key(dockerfile, stand_ins.name)[:8]}"
        if not client.images.list(name):
            context = _build_context(dockerfile, migraphx / "lib", stand_ins)
            client.images.build(fileobj=context, custom_context=True, tag=name, forcerm=True, rm=True)
    return name


def _build_context(dockerfile, libraries, stand_ins):
    files = {
        f"root/usr/lib/x86_64-linux-gnu/{path.name}": path
        for path in libraries.glob("*.so*")
        if "migraphx" not in path.name
    }
    rocm = [libraries / "libmigraphx_c.so.3.0", *libraries.glob("migraphx/lib/*"), *stand_ins.glob("lib*")]
    files |= {f"root/opt/rocm/lib/{path.name}": path for path in rocm}
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, path in files.items():
            archive.add(path, name)
        for name, text in (("Dockerfile", dockerfile), ("root/opt/rocm/.info/version", "7.1.1\n")):
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    context.seek(0)
    return context


def _migraphx():
    need_program("apt-get")
    return migraphx_ref.unpacked(migraphx_ref.PACKAGES, timeout_s=_TIMEOUT_S)


def _stand_ins():
    """A folder with `libamdhip64.so.7` and `libmigraphx_c.so.3`."""
    migraphx = _migraphx()

    def build(folder):
        core = max(migraphx.glob("lib/migraphx/lib/libmigraphx.so.*"))
        symbols = subprocess.run([need_program("nm"), "-D", core], capture_output=True, text=True, check=True).stdout
        (simplify_qdq,) = (word for word in symbols.split() if word.startswith("_ZNK") and "simplify_qdq5apply" in word)
        _link(folder / "libamdhip64.so.7", _HERE / "hip.c", f"-Wl,--version-script={_HERE / 'hip.map'}")
        # Linking to a library of the real file's name gets past the name that the stand-in shares with it.
        _link(real_name := folder / "libmigraphx_c.so.3.0", "-xc", "/dev/null")
        options = (f'-DSIMPLIFY_QDQ="{simplify_qdq}"', "-Wl,--no-as-needed", real_name)
        _link(folder / "libmigraphx_c.so.3", _HERE / "gpu_target.c", *options)
        real_name.unlink()

    sources = [file_sha256(_HERE / name) for name in ("hip.c", "hip.map", "gpu_target.c")]
    return cached_folder("rigs", content_key(sources, migraphx.name), build)


def _link(library, *arguments):
    options = ["-std=gnu11", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run([need_program("gcc"), *options, *arguments], check=True)
