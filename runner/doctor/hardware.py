"""`dlm doctor --hardware`: real jobs that test what stand-in GPUs cannot."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from runner.doctor.checks import Check
from runner.doctor.gpu_listing import listing_script, mismatch
from runner.errors import MachineError, UsageError
from runner.kinds.model import probes
from runner.machine.architectures import effective_arch
from runner.machine.drivers import version_numbers
from runner.machine.gpus import VENDOR_NAMES, discover_gpus
from runner.machine.sensors import Sampler, SensorReading, open_sensors
from runner.machine.slurm_grant import granted_gpus
from runner.records import Attempt, Gpu, Phase, Schedule, Status
from runner.releases.packages import host_rocm
from runner.releases.table import builtin_releases
from runner.scheduling.caveats import driver_caveats
from runner.scheduling.gpu_choice import choose_gpus, may_take_integrated, rocm_env, suitable_releases
from runner.scheduling.launcher import Launcher
from runner.specs.base import ExecutorName
from runner.specs.job import Job
from runner.specs.release import Release
from runner.specs.script import ScriptSpec
from runner.suite.contents import UNPLACED
from runner.suite.jobs import Target, placed
from runner.suite.loading import load_suite
from runner.suite.planning import Overrides, plan_jobs
from runner.suite.selecting import select
from runner.support import progress
from runner.support.bundled import bundled
from runner.support.files import read_tail

_PLAIN_RELEASE = re.compile(r"rocm-[0-9]+(\.[0-9]+)+")
_LISTING_TIMEOUT_S = 300
_MAX_LISTING_BYTES = 4 << 20
_PRECISION_MODELS = ("smoke-conv-fp32", "smoke-conv-fp16", "smoke-conv-int8", "smoke-transformer-fp32")
_SHOWN_PACKAGES = ("rocm", "onnxr")
_DYNAMIC_MODEL = "generated-conv-dynamic"


def gpus_to_test(device: str | None) -> list[Gpu]:
    """Return this machine's GPUs, or raise if the hardware checks cannot run."""
    gpus = discover_gpus()
    if not gpus:
        raise MachineError("--hardware needs a GPU, and this machine has none", "Plain `dlm doctor` may say why.")
    if device == "cpu":
        raise UsageError("--hardware tests the GPUs, so it cannot go with --device cpu", "Leave one of them out.")
    return gpus


def check_hardware(
    present: Sequence[Gpu],
    releases: Sequence[Release],
    *,
    executor: ExecutorName | None,
    env: Mapping[str, str],
    timeout_s: float | None,
) -> list[Check]:
    """Test the GPUs with each release. The jobs' logs stay in a temporary folder, which the last check names."""
    folder = Path(tempfile.mkdtemp(prefix="dlm-hardware-"))
    overrides = Overrides(timeout_s=timeout_s, env=dict(env))
    checks = list(_sensors(present))
    for number, release in enumerate(releases, start=1):
        vendor = release.gpu or present[0].vendor
        gpus = [gpu for gpu in present if gpu.vendor == vendor]
        if not gpus:
            cause = f"{release.name} needs an {VENDOR_NAMES[vendor]} GPU, and this machine has none"
            raise MachineError(cause, "Name a release for its GPUs, or none.")
        target = Target(replace(release, gpu=vendor), executor)
        job_env = rocm_env(release, executor or release.default_executor, env)
        choice = choose_gpus(target.release, job_env, granted_gpus(gpus), takes_integrated=may_take_integrated(present))
        if not choice.usable:
            raise MachineError(choice.cause, choice.remedy)
        if choice.unfit:
            checks.append(Check("gpus", "warning", f"not tested: {choice.cause}", choice.remedy))
        if vendor == "amd":
            checks += [Check("driver", "warning", caveat.cause, caveat.remedy) for caveat in driver_caveats(release)]
        usable = sorted(choice.usable, key=lambda gpu: gpu.index)
        # ROCm lists a GPU under its overridden architecture.
        as_listed = [replace(gpu, arch=effective_arch(gpu, job_env)) for gpu in usable]
        checks += _Tester(target, as_listed, folder / str(number), overrides).checks()
    return [*checks, Check("logs", "ok", str(folder))]


def release_of_the_host(gpu: Gpu) -> str:
    """Name the release to test with by default: the last one of the host's ROCm series that is no newer than its."""
    if gpu.vendor == "nvidia":
        return "cuda"
    version = host_rocm().get("rocm", "")
    wanted = version_numbers(version)
    plain = filter(_PLAIN_RELEASE.fullmatch, builtin_releases())
    names = {version_numbers(name.removeprefix("rocm-")): name for name in plain}
    if earlier := [known for known in names if known[:2] == wanted[:2] and known <= wanted]:
        return names[max(earlier)]
    found = f"the table has none for this host's ROCm {version}" if version else "this host has no ROCm to go by"
    example = (suitable_releases({gpu.arch}) or ["rocm-6.4"])[-1].removeprefix("rocm-")
    raise UsageError(f"--hardware needs a release to test with, and {found}", f"Name one, such as --rocm {example}.")


def _sensors(gpus: Sequence[Gpu]) -> Iterator[Check]:
    with ExitStack() as stack:
        readings = {gpu.pci: read() for gpu, read in open_sensors(gpus, stack).items()}
    for pci in dict.fromkeys(gpu.pci for gpu in gpus):
        now = readings.get(pci, SensorReading())
        values = {
            "use": now.use_percent,
            "memory": now.memory_bytes,
            "power": now.power_w,
            "temperature": now.temperature_c,
        }
        if missing := [name for name, value in values.items() if value is None]:
            yield Check("sensors", "warning", f"{pci} does not report {', '.join(missing)}", "Rows will lack these.")
        else:
            yield Check(
                "sensors", "ok", f"{pci}: {now.use_percent}% in use, {now.power_w:.0f} W, {now.temperature_c:.0f} °C"
            )


class _Tester:
    """The checks of one release."""

    def __init__(self, target: Target, gpus: Sequence[Gpu], folder: Path, overrides: Overrides) -> None:
        self._target = target
        self._release = target.release
        self._gpus = gpus
        self._vendor = gpus[0].vendor
        self._folder = folder
        self._overrides = overrides
        self._launches = 0

    def checks(self) -> Iterator[Check]:
        with Launcher(Schedule()) as launcher:
            job = self._listing_job(1)
            launcher.check([job])
            first = launcher.run_once(job, self._next_folder())
        if first.verdict.phase == Phase.RELEASE:
            yield self._failed("release", f"{self._release.name}: {first.verdict.reason}")
            return
        versions = [f"{name} {version}" for name, version in first.packages.items() if name.startswith(_SHOWN_PACKAGES)]
        yield Check("release", "ok", ", ".join([self._release.name, *versions]))
        yield self._pinning([])
        for gpu in self._gpus:
            yield self._pinning([gpu])
        if len(self._gpus) > 1:
            yield self._pinning(self._gpus)
        yield from self._models()

    def _models(self) -> Iterator[Check]:
        passing = []
        for title, job in self._model_jobs():
            verdict = self._launch(job, self._gpus[:1]).verdict
            if verdict.status is Status.PASS:
                passing.append(job)
                ran_on = verdict.software.get("provider") or verdict.software.get("target")
                yield Check("model", "ok", f"{title}, on {ran_on}")
            else:
                yield self._failed("model", f"{title}: {verdict.status}: {verdict.reason}")
        if passing:
            yield from self._under_load(passing[0])
        else:
            yield Check("load", "absent", "no model passed, so sensors and timeouts were not tested under load")

    def _pinning(self, gpus: Sequence[Gpu]) -> Check:
        verdict = self._launch(self._listing_job(len(gpus)), gpus).verdict
        given = f"GPU {', '.join(str(gpu.index) for gpu in gpus)}" if gpus else "no GPU"
        output = read_tail(self._log, _MAX_LISTING_BYTES)
        fault = mismatch(output, self._vendor, gpus) if verdict.status is Status.PASS else verdict.reason
        if fault:
            return self._failed("pinning", f"a job on {given}: {fault}")
        return Check("pinning", "ok", f"a job on {given} sees {'just that' if gpus else 'none'}")

    def _under_load(self, job: Job) -> Iterator[Check]:
        gpus = self._gpus[:1]
        with Sampler(gpus) as before:
            pass
        loaded = self._launch(probes.sustained(job), gpus)
        idle = before.metrics.get("gpu_use")
        use = loaded.verdict.metrics.get("gpu_use")
        if idle and use and use.value > idle.value:
            yield Check("load", "ok", f"the sensors showed {use.value:.0f}% use while {job.model} ran")
        else:
            yield self._failed(
                "load", f"the sensors showed no rise in the use of GPU {gpus[0].index} while {job.model} ran"
            )
        ended = self._launch(replace(probes.endless(job), timeout_s=2 * loaded.seconds), gpus)
        with Sampler(gpus) as afterwards:
            pass
        if ended.verdict.status is not Status.TIMEOUT:
            yield self._failed("timeout", f"an endless job gave {ended.verdict.status}: {ended.verdict.reason}")
        elif afterwards.warnings:
            yield self._failed("timeout", f"after a job was ended: {afterwards.warnings[0]}")
        else:
            yield Check("timeout", "ok", "a job that was ended left its GPU idle")

    def _listing_job(self, gpu_count: int) -> Job:
        script = listing_script(self._vendor)
        work = ScriptSpec(str(script), str(script.parent), exit_code_only=True)
        job = Job("", "listing", UNPLACED, work, gpus=gpu_count, timeout_s=_LISTING_TIMEOUT_S, env=self._overrides.env)
        return placed(job, self._target)

    def _model_jobs(self) -> Iterator[tuple[str, Job]]:
        suite = load_suite(str(bundled("models.yaml")))
        entries = select(suite.entries, [*_PRECISION_MODELS, _DYNAMIC_MODEL], [])
        jobs = {
            job.model: probes.recompiling(job) for job in plan_jobs(suite, entries, [self._target], self._overrides)
        }
        engines = [self._release.engine or "ort"]
        if "migraphx" in self._release.provides:
            engines.append("migraphx")
        for engine in dict.fromkeys(engines):
            for name, job in jobs.items():
                yield f"{name} with {engine}", probes.with_engine(job, engine)
            if not self._release.target:
                first = jobs[_PRECISION_MODELS[0]]
                title = f"{first.model} with {engine}, without offload copy"
                yield title, probes.without_offload_copy(probes.with_engine(first, engine))

    def _launch(self, job: Job, gpus: Sequence[Gpu]) -> Attempt:
        schedule = Schedule(gpu_indexes=tuple(gpu.index for gpu in gpus) or None)
        with Launcher(schedule) as launcher, progress.activity(f"running {job.title}"):
            return launcher.run_once(job, self._next_folder())

    def _next_folder(self) -> Path:
        self._launches += 1
        return self._log.parent

    @property
    def _log(self) -> Path:
        return self._folder / str(self._launches) / "log.txt"

    def _failed(self, name: str, detail: str) -> Check:
        return Check(name, "problem", detail, f"See {self._log}")
