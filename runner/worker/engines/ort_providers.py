"""Find a provider of onnxruntime: one that is built in, or a plug-in that a package `onnxruntime_ep_*` holds."""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime

from runner.worker.capabilities import version_of
from runner.worker.engines.ort_options import MIGRAPHX_PROVIDER, ROCM_PROVIDER
from runner.worker.failures import EngineFailure

_PLUGIN_PREFIX = "onnxruntime_ep_"
_AMD_VENDOR_ID = 0x1002
# Through 1.23, "cuda" is the GPU of whichever vendor the build is for. Later it is NVIDIA's.
_FIRST_WITH_VENDORS = (1, 24)


@dataclass(frozen=True)
class Provider:
    name: str
    library: Path | None = None
    plugin_device: Any = None
    """The `OrtEpDevice` that a plug-in is attached by."""

    def bind_on_gpu(self, binding: Any, output: str) -> None:
        """Have an output stay in the memory of this provider's GPU."""
        if self.plugin_device:
            memory = self.plugin_device.memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)
            _bind_by_vendor(binding, output, memory.device_id, memory.device_vendor_id)
        elif self.name in (MIGRAPHX_PROVIDER, ROCM_PROVIDER) and _knows_vendors():
            _bind_by_vendor(binding, output, 0, _AMD_VENDOR_ID)
        else:
            binding.bind_output(output, "cuda")


@cache
def find_provider(name: str) -> Provider:
    """Find a provider, and register it if it is a plug-in. Raises `EngineFailure`."""
    available = onnxruntime.get_available_providers()
    if name in available:
        short_name = name.removesuffix("ExecutionProvider").lower()
        library = Path(onnxruntime.__file__).parent / "capi" / f"libonnxruntime_providers_{short_name}.so"
        return Provider(name, library if library.is_file() else None)
    plugins, problems = _installed_plugins()
    if name in plugins:
        return _register(name, plugins[name])
    raise EngineFailure(
        "error",
        f"onnxruntime {onnxruntime.__version__} in this release has no {name}, only "
        f"{', '.join([*available, *plugins])}. {' '.join(problems)} Use a release that has it, or --device cpu.",
        "start",
    )


def _installed_plugins() -> tuple[dict[str, str], list[str]]:
    """Each provider's library, and why some packages did not say."""
    libraries: dict[str, str] = {}
    problems = []
    for package in sorted(found.name for found in pkgutil.iter_modules() if found.name.startswith(_PLUGIN_PREFIX)):
        try:
            module = importlib.import_module(package)
            names = module.get_ep_names()
            paths = (
                module.get_library_paths()
                if hasattr(module, "get_library_paths")
                else [module.get_library_path()] * len(names)
            )
            libraries.update(zip(names, paths))
        except Exception as error:  # another maker's code, which must not hide the plug-ins that work
            problems.append(f"The plug-in {package} cannot be used: {error}.")
    return libraries, problems


def _register(name: str, library: str) -> Provider:
    version = onnxruntime.__version__
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        cause = f"{name} is a plug-in, and onnxruntime {version} takes none"
        raise EngineFailure("error", f"{cause}. Use the onnxruntime that the plug-in was made for.", "start")
    try:
        onnxruntime.register_execution_provider_library(name, library)
    except Exception as error:  # onnxruntime's errors share no base of their own
        cause = f"onnxruntime {version} cannot load the plug-in for {name}: {error}"
        raise EngineFailure("error", cause, "start") from error
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    if not devices:
        cause = f"the plug-in for {name} finds no device that it can use"
        raise EngineFailure("error", f"{cause}. Check that the job has a GPU, and `dlm doctor`.", "start")
    return Provider(name, Path(library), devices[0])


def _knows_vendors() -> bool:
    return version_of(onnxruntime.__version__) >= _FIRST_WITH_VENDORS


def _bind_by_vendor(binding: Any, output: str, device_id: int, vendor_id: int) -> None:
    # The public `bind_output` takes no vendor.
    device = onnxruntime.OrtDevice.make("gpu", device_id, vendor_id)
    binding._iobinding.bind_output(output, device._get_c_device())
