"""onnxruntime's real WebGPU plug-in, on Mesa's software Vulkan driver. Debian 12's is too old for it."""

import subprocess

from runner.support.cache import cache_root, cached_folder
from tests.rigs.needs import need_program

PACKAGES = ["onnxruntime==1.32.0", "onnxruntime-ep-webgpu==0.4.0"]
_DRIVER = "mesa-lavapipe=26.2.3"


def webgpu_env():
    def install(folder):
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", folder / "mesa"]
        subprocess.run([need_program("micromamba"), "create", *options, _DRIVER, "libvulkan-loader"], check=True)
        # The loader alone, since the environment's other libraries must not take the place of the system's.
        (folder / "loader").mkdir()
        (folder / "loader/libvulkan.so.1").symlink_to("../mesa/lib/libvulkan.so.1")

    folder = cached_folder("rigs", _DRIVER.replace("=", "-"), install)
    return {
        "VK_ICD_FILENAMES": str(min(folder.glob("mesa/share/vulkan/icd.d/lvp_icd.*.json"))),
        "LD_LIBRARY_PATH": str(folder / "loader"),
        "LD_PRELOAD": str(folder / "mesa/lib/libstdc++.so.6"),
        "MESA_SHADER_CACHE_DIR": str(cache_root() / "shaders"),
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    }
