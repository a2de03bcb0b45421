"""The things that `dlm doctor` looks at. None of them downloads anything or starts a container."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal

from docker.errors import DockerException

from runner import __version__
from runner.clusters.registry import cluster_class, cluster_names
from runner.doctor.apptainer import apptainer_obstacle, apptainer_version
from runner.errors import DlmError, MachineError, SetupError, UsageError
from runner.executors.engine import EngineTraits
from runner.executors.pool import ExecutorPool
from runner.machine import nvml
from runner.machine.cores import share_cores
from runner.machine.gpus import VENDOR_NAMES, VISIBILITY_VARIABLES, check_access
from runner.machine.host import describe_host
from runner.machine.leases import lease_folder, try_lease
from runner.machine.sensors import open_sensors
from runner.machine.slurm_grant import granted_numbers, read_grant
from runner.machine.sysfs import host_root, read_text
from runner.records import Gpu
from runner.releases import migraphx_ref
from runner.releases.network import host_network
from runner.releases.packages import python_packages
from runner.releases.recipes import recipe_of
from runner.releases.runtime import check_executor, describe_release, prepare_release
from runner.releases.table import find_release
from runner.scheduling.caveats import Caveat, driver_caveats, engine_caveats
from runner.scheduling.gpu_choice import choose_gpus, gpus_text, may_take_integrated, rocm_env, suitable_releases
from runner.specs.base import ExecutorName, Frozen
from runner.specs.images import image_file
from runner.specs.release import Release
from runner.suite.contents import Suite
from runner.suite.loading import load_suite
from runner.support.cache import cache_root
from runner.support.docker_client import connect
from runner.support.interpreters import interpreters
from runner.support.processes import run_process
from runner.support.units import count_text, size_text

_LOW_SPACE_BYTES = 5 << 30
_IMPORT_TIMEOUT_S = 120
_SAMPLE_RELEASES = {
    "local": "local",
    "ort-X.Y.Z": "ort-1.20.1",
    "migraphx-ref": "migraphx-ref",
    "cpu": "cpu",
    "rocm-X.Y": "rocm-6.0",
    "cuda": "cuda",
}
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_AMD_PCI_VENDOR = "0x1002"
_GPU_PCI_CLASSES = ("0x03", "0x12")


class Check(Frozen, frozen=True):
    name: str
    status: Literal["ok", "absent", "warning", "problem"]
    """What is `absent` is needed only by some releases."""
    detail: str
    remedy: str = ""


def machine_checks(gpus: Sequence[Gpu]) -> Iterator[Check]:
    host = describe_host()
    yield Check("dlm", "ok", f"{__version__} on Python {sys.version.split()[0]} ({sys.executable})")
    cores = count_text(host.cores, "core")
    yield Check("host", "ok", f"{host.os}, kernel {host.kernel}, {host.cpu}, {cores}, {size_text(host.memory_bytes)}")
    yield _reference()
    yield _cache()
    minors = sorted(interpreter.minor for interpreter in interpreters())
    yield Check("pythons", "ok", f"{', '.join(f'3.{minor}' for minor in minors)}, for `pip` and ort-X.Y.Z releases")
    yield _network()
    yield from _engine(gpus)
    yield _apptainer()
    if gpus:
        yield from _gpus(gpus, host.driver)
    else:
        yield _no_gpus()
    for name in cluster_names():
        yield _cluster(name)


def release_checks(
    named: Sequence[Release] | None,
    suite: Suite | None,
    gpus: Sequence[Gpu],
    earlier: Sequence[Check],
    *,
    executor: ExecutorName | None,
    device: str | None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Check]:
    """Check whether the named releases can run. With none named, check each kind of built-in one and the suite's."""
    releases = {release.name: release for release in named} if named else _sample_releases(suite, gpus)
    for title, release in releases.items():
        name = f"release {title}"
        where = executor or release.default_executor
        try:
            caveats = _check_release(release, where, None if device == "cpu" else gpus, earlier, env or {})
        except DlmError as error:
            yield Check(name, "problem" if named else "absent", error.cause, error.remedy)
            continue
        yield Check(name, "ok", describe_release(release, where) if named else "can run here")
        for caveat in caveats:
            yield Check(name, "warning", caveat.cause, caveat.remedy)


def check_suite(path: str | None) -> tuple[Suite | None, Check]:
    """Load the suite. A fault is only a warning in one that the user did not name."""
    try:
        suite = load_suite(path)
    except UsageError as error:
        if path:
            raise
        return None, Check("suite", "warning", error.cause, error.remedy)
    return suite, Check("suite", "ok", f"{suite.path}: {count_text(len(suite.entries), 'entry', 'entries')}")


def _sample_releases(suite: Suite | None, gpus: Sequence[Gpu]) -> dict[str, Release]:
    own = suite.releases if suite else {}
    names = dict(_SAMPLE_RELEASES)
    if for_these_gpus := _releases_for(gpus):
        names["rocm-X.Y"] = for_these_gpus[-1]
    names |= {name: name for name in own}
    return {title: find_release(name, own) for title, name in names.items()}


def _releases_for(gpus: Sequence[Gpu]) -> list[str]:
    archs = {gpu.arch for gpu in gpus if gpu.vendor == "amd" and (not gpu.integrated or may_take_integrated(gpus))}
    return suitable_releases(archs) if archs and all(archs) else []


def _check_release(
    release: Release,
    executor: ExecutorName,
    gpus: Sequence[Gpu] | None,
    earlier: Sequence[Check],
    env: Mapping[str, str],
) -> list[Caveat]:
    """Return the release's caveats. Raises `DlmError` if it cannot run here."""
    check_executor(release, executor)
    caveats = []
    if release.gpu and gpus is not None:
        if not (suitable := [gpu for gpu in gpus if gpu.vendor == release.gpu]):
            raise MachineError(f"it needs an {VENDOR_NAMES[release.gpu]} GPU", "--device cpu runs it without one.")
        job_env = rocm_env(release, executor, env)
        choice = choose_gpus(release, job_env, suitable, takes_integrated=may_take_integrated(gpus))
        if not choice.usable:
            raise choice.error
        check_access(choice.usable, executor)
        if choice.unfit:
            caveats.append(Caveat(choice.cause, choice.remedy))
        if release.gpu == "amd":
            caveats += driver_caveats(release)
    _check_available(executor, earlier)
    if release.builtin and executor == "local":
        migraphx_ref.check_available()
    if release.dockerfile:
        recipe_of(release)
    if (path := image_file(release.image or "")) and not os.path.isfile(path):
        raise MachineError(f"the image {path} is not a file")
    if release.python:
        prepare_release(release, executor, timeout_s=_IMPORT_TIMEOUT_S)
    return caveats


def _check_available(executor: ExecutorName, earlier: Sequence[Check]) -> None:
    """Raise `MachineError` if the executor cannot be used. One that has no check under its name is opened to see."""
    statuses = [check.status for check in earlier if check.name == executor]
    if "absent" in statuses:
        raise MachineError("it needs Apptainer" if executor == "apptainer" else "it needs a container engine")
    if not statuses:
        with closing(ExecutorPool()) as executors:
            executors.get(executor)


def _cluster(name: str) -> Check:
    try:
        return Check(name, "ok", cluster_class(name).find_client())
    except MachineError as error:
        return Check(name, "absent", error.cause, error.remedy)


def _reference() -> Check:
    installed = [name for name in python_packages(sys.path) if name.startswith("onnxruntime")]
    builds = [name for name in installed if name not in ("onnxruntime-extensions", "onnxruntime-genai")]
    probe = "import onnxruntime as o; print(o.__version__, 'with', ', '.join(o.get_available_providers()))"
    ending = run_process([sys.executable, "-c", probe], timeout_s=_IMPORT_TIMEOUT_S, cwd=Path("/"))
    answer = ending.output.strip().rpartition("\n")[2].replace("ExecutionProvider", "")
    reinstall = "Uninstall every onnxruntime package there, and install one."
    if not ending.succeeded:
        return Check("onnxruntime", "problem", f"it does not load in dlm's environment: {answer or ending}", reinstall)
    if len(builds) > 1:
        return Check("onnxruntime", "warning", f"{' and '.join(builds)} have overwritten each other's files", reinstall)
    return Check("onnxruntime", "ok", f"{answer}; it makes the references")


def _cache() -> Check:
    folder = cache_root()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Check(
            "cache", "problem", f"cannot write to {folder}: {error.strerror}", "Set DLM_CACHE to another folder."
        )
    free = shutil.disk_usage(folder).free
    if free < _LOW_SPACE_BYTES:
        remedy = "`dlm clean --cache` empties it, and DLM_CACHE moves it."
        return Check("cache", "warning", f"{folder} has only {size_text(free)} free", remedy)
    return Check("cache", "ok", f"{folder}, {size_text(free)} free")


def _network() -> Check:
    try:
        network = host_network({})
    except SetupError as error:
        return Check("network", "warning", error.cause, error.remedy)
    proxy = network.proxies.get("https_proxy") or network.proxies.get("http_proxy")
    index = network.pip_env.get("PIP_INDEX_URL")
    parts = [
        f"the proxy {proxy}" if proxy else "no proxy",
        count_text(network.certificates.count("BEGIN"), "private certificate"),
        f"the index {index}" if index else "pip's usual index",
    ]
    return Check("network", "ok", f"builds get {', '.join(parts)}")


def _engine(gpus: Sequence[Gpu]) -> Iterator[Check]:
    try:
        with closing(connect()) as client:
            info: dict[str, Any] = client.info()
            traits = EngineTraits.from_client(client)
            is_remote = not client.api.base_url.startswith("http+docker://localhost")
    except MachineError as error:
        yield Check("docker", "absent", error.cause, error.remedy)
        return
    except (DockerException, OSError) as error:
        yield Check("docker", "absent", f"the container engine does not answer: {error}", "Restart it.")
        return
    engine = f"{'Podman' if traits.podman_version else 'Docker'} {info.get('ServerVersion')} on {info.get('Name')}"
    if is_remote and info.get("Name") != os.uname().nodename:
        yield Check("docker", "warning", f"{engine} is another machine", "Jobs need the same files at the same paths.")
    else:
        yield Check("docker", "ok", f"{engine}, {info.get('Driver')} in {info.get('DockerRootDir')}")
    for caveat in engine_caveats(traits, gpus):
        yield Check("containers", "warning", caveat.cause, caveat.remedy)
    # Podman is not asked: a job's row says so where it drops the cores.
    if info.get("CPUSet") is False and not traits.podman_version:
        remedy = "Enable the cpuset control group; for a rootless engine, have systemd delegate it."
        yield Check("containers", "warning", "the engine cannot pin a container to cores", remedy)
    if not any(gpu.vendor == "nvidia" for gpu in gpus) or traits.ignores_gpu_requests:
        return
    if traits.podman_version:
        if not any(any(Path(folder).glob("*nvidia*")) for folder in _CDI_FOLDERS):
            remedy = "Make one with `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`."
            yield Check("toolkit", "warning", "Podman needs a CDI file for NVIDIA's GPUs, and none was found", remedy)
    elif not ("nvidia" in (info.get("Runtimes") or {}) or shutil.which("nvidia-container-runtime-hook")):
        yield Check(
            "toolkit", "warning", "containers cannot be given NVIDIA GPUs", "Install the NVIDIA Container Toolkit."
        )


def _apptainer() -> Check:
    try:
        version = apptainer_version()
    except MachineError as error:
        return Check("apptainer", "absent", error.cause, "Only --executor apptainer needs it.")
    if obstacle := apptainer_obstacle():
        return Check("apptainer", "warning", f"{version}: {obstacle.cause}", obstacle.remedy)
    return Check("apptainer", "ok", f"{version}, for --executor apptainer")


def _no_gpus() -> Check:
    if problem := nvml.driver_problem():
        return Check(
            "gpus", "warning", f"NVIDIA's driver does not answer: {problem}", "Restart after an upgrade of it."
        )
    for device in sorted(host_root().glob("sys/bus/pci/devices/*")):
        if read_text(device / "vendor") == _AMD_PCI_VENDOR and read_text(device / "class").startswith(_GPU_PCI_CLASSES):
            remedy = "Load the driver with `sudo modprobe amdgpu`; in a container or a Slurm job, ask for the GPU."
            return Check("gpus", "warning", f"{device.name} is an AMD GPU, but the KFD topology lists none", remedy)
    return Check("gpus", "absent", "no AMD or NVIDIA GPU was found", "--device cpu runs a GPU release without one.")


def _gpus(gpus: Sequence[Gpu], driver: str) -> Iterator[Check]:
    found = count_text(len(gpus), "GPU")
    if driver:
        found += f", driver {driver}"
    if any(gpu.vendor == "amd" for gpu in gpus):
        found += "; AMD's are numbered as HIP does, and amd-smi may not"
    yield Check("gpus", "ok", found)
    integrated = [gpu for gpu in gpus if gpu.integrated]
    if integrated and not may_take_integrated(gpus):
        yield Check("integrated", "ok", f"{gpus_text(integrated)} is taken only when --gpus names it")
    if names := _releases_for(gpus):
        yield Check("rocm", "ok", f"the built-in releases for these GPUs are {', '.join(names)}")
    yield from _slurm_grant(gpus)
    try:
        check_access(gpus, "local")
    except MachineError as error:
        yield Check("gpu access", "warning", error.cause, error.remedy)
    if inherited := [name for name in VISIBILITY_VARIABLES if name in os.environ]:
        yield Check("gpu choice", "warning", f"jobs do not inherit {', '.join(inherited)}", "Choose GPUs with --gpus.")
    yield _leases(gpus)
    with ExitStack() as stack:
        loads = {gpu: read().load for gpu, read in open_sensors(gpus, stack).items()}
    if busy := [f"GPU {gpu.index} ({load})" for gpu, load in loads.items() if load]:
        yield Check("gpu load", "warning", f"busy now: {', '.join(busy)}", "Timings taken there will be flagged.")
    plan = share_cores([gpu for gpu in gpus if (gpu.vendor, gpu.integrated) == (gpus[0].vendor, gpus[0].integrated)])
    if share := plan.of(gpus[:1]):
        yield Check("cores", "ok", f"each GPU's job gets about {count_text(len(share), 'CPU')} of its own")
    else:
        yield Check(
            "cores", "warning", "too few for each GPU's job to have its own", "--jobs 1 gives steadier timings."
        )


def _slurm_grant(gpus: Sequence[Gpu]) -> Iterator[Check]:
    if not granted_numbers():
        return
    try:
        grant = read_grant([gpu for gpu in gpus if gpu.vendor == gpus[0].vendor])
    except MachineError as error:
        yield Check("slurm grant", "problem", error.cause, error.remedy)
        return
    detail = f"this Slurm job has {gpus_text(grant.gpus)}"
    yield Check("slurm grant", "warning" if grant.assumption else "ok", detail, grant.assumption)


def _leases(gpus: Sequence[Gpu]) -> Check:
    taken = []
    try:
        for gpu in gpus:
            if lease := try_lease([gpu]):
                lease.release()
            else:
                taken.append(str(gpu.index))
    except MachineError as error:
        return Check("leases", "problem", error.cause, error.remedy)
    held = f"other runs hold GPU {', '.join(taken)}" if taken else "no run holds a GPU"
    return Check("leases", "ok", f"{held}; the locks are in {lease_folder()}")
