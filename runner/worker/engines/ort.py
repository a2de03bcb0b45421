"""onnxruntime, on any provider, with proof of which one did the work."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import onnxruntime

from runner.worker.engines.migraphx_api import loaded_version
from runner.worker.engines.ort_config import ProviderConfig
from runner.worker.engines.ort_declined import remedy_for, why_no_node
from runner.worker.engines.ort_options import MIGRAPHX_PROVIDER, OPENVINO_PROVIDER, TENSORRT_PROVIDER, WEBGPU_PROVIDER
from runner.worker.engines.ort_profile import Profile, take_profile
from runner.worker.engines.ort_programs import ProviderCache, provider_cache
from runner.worker.engines.ort_saturation import saturates
from runner.worker.engines.ort_session import GPU_PROVIDERS, Session, provider_config, run_errors
from runner.worker.engines.rocm import rocm_version
from runner.worker.engines.settings import note_unused
from runner.worker.failures import EngineFailure
from runner.worker.journal import Journal
from runner.worker.protocol import CPU_PROVIDER, Request
from runner.worker.values import Values

_RUNS_FOR_CPU_SHARE = 3
_RUNS_FOR_OPERATORS = 21
_PROFILING_S = 3.0
_COMPILE_OPEN_SHAPES_IN_RUN = (MIGRAPHX_PROVIDER, TENSORRT_PROVIDER, OPENVINO_PROVIDER)


class Ort:
    """Runs onnxruntime. One session serves the profile and the timing, since compiling for a GPU can take minutes."""

    def __init__(self, request: Request, journal: Journal) -> None:
        self._request = request
        self._settings = request.engine
        self._journal = journal
        self._is_profiling = False
        self._compiled_on: Values | None = None
        self._is_compiled_for_task = False
        self._building_ms = 0.0
        self._cache: ProviderCache | None = None
        self._has_compiled_in_run = False
        self.on_gpu = self._settings.provider in GPU_PROVIDERS
        journal.add_software({"onnxruntime": onnxruntime.__version__})
        note_unused(self._settings, ["compile_args"], journal)
        if self._settings.provider == CPU_PROVIDER:
            note_unused(self._settings, ["calibration_table", "provider_options"], journal)
        if self.on_gpu and (version := rocm_version()):
            journal.add_software({"rocm": version})

    def open(self) -> Session:
        if not hasattr(self, "_session"):
            self._create_session()
        return self._session

    def prepare(self, inputs: Values) -> None:
        self.open()
        if self._compiles_in_run and (self._compiled_on is None or _shapes(inputs) != _shapes(self._compiled_on)):
            self._compile_by_running(inputs)

    def run(self, inputs: Values, names: Sequence[str]) -> Values:
        if self._needs_calibration(inputs):
            self._calibrate(inputs)
        self._drop_stray_programs()
        return self._session.run(inputs, names)

    def profile(self, inputs: Values) -> None:
        if not self._is_profiling:
            return
        self._journal.enter("profile")
        self._run_for_profile(inputs)
        profile = self._end_profile()
        self._keep(profile)
        self._refuse_cpu_work(profile)
        self._journal.enter("run")

    def end_profile_of(self, names: Sequence[str]) -> None:
        """Like `profile`, for runs that the caller has made. Each has the name of its profile, or none."""
        if not self._is_profiling:
            return
        whole = self._end_profile()
        for name in dict.fromkeys(filter(None, names)):
            self._journal.profile_name = name
            profile = whole.of_runs_named(name, names)
            self._keep(profile)
            self._refuse_cpu_work(profile)

    @contextmanager
    def timed_call(self, inputs: Values, names: Sequence[str]) -> Iterator[Callable[[], object]]:
        self._drop_stray_programs()
        with run_errors():
            if self._settings.offload_copy:
                yield self._session.call(inputs, names)
            else:
                yield self._session.resident_call(inputs, names)

    def _keep(self, profile: Profile) -> None:
        self._journal.update(operator_counts=profile.operator_counts())
        if self._request.profile_operators:
            self._journal.update(operator_ms=profile.operator_ms())
        if self._request.profile:
            self._journal.record_profile(profile.node_times(), profile.typical_events())

    @property
    def _times_operators(self) -> bool:
        return self._request.profile or self._request.profile_operators

    @property
    def _compiles_in_run(self) -> bool:
        provider = self._settings.provider
        if provider in _COMPILE_OPEN_SHAPES_IN_RUN:
            return not self._request.model.has_fixed_shapes
        return provider == WEBGPU_PROVIDER

    def _create_session(self) -> None:
        # One call parses and compiles. The profile tells their times apart, and an error's text tells which failed.
        self._journal.enter("compile")
        request = self._request
        config = provider_config(self._settings, request.model)
        self._cache = provider_cache(config, request, self._journal)
        self._make_session(config)
        if self._cache and self._cache.was_stale:
            del self._session
            self._make_session(config)
        self._is_profiling = True
        self._describe()
        if self._settings.provider == CPU_PROVIDER and not (self._times_operators or request.count_operators):
            self._end_profile()

    def _make_session(self, config: ProviderConfig) -> None:
        prefix = str(self._journal.scratch / "profile")
        with self._building("session"):
            started = time.perf_counter()
            self._session = Session(self._request.model.path, self._settings, profile_prefix=prefix, config=config)
            self._building_ms = (time.perf_counter() - started) * 1e3

    def _building(self, build: object) -> AbstractContextManager[None]:
        return self._cache.building(build) if self._cache else nullcontext()

    def _drop_stray_programs(self) -> None:
        """After a node on the CPU, a shape may depend on the values. Any run may then compile and save a program."""
        if self._cache and self._journal.response.cpu_share != 0:
            self._cache.empty()

    def _needs_calibration(self, inputs: Values) -> bool:
        """Whether these inputs need a new session.

        The MIGraphX provider calibrates on its first input and clips wider ones, which would look like a fault.

        So each sample gets a session of its own. A task is calibrated on its first batch.
        """
        if not self._session.config.calibrates_on_first_input or inputs is self._compiled_on:
            return False
        return not (self._journal.progress.phase == "task" and self._is_compiled_for_task)

    def _calibrate(self, inputs: Values) -> None:
        phase = self._journal.progress.phase
        del self._session  # frees the GPU's memory first
        self._session = Session(self._request.model.path, self._settings, about=self._request.model)
        self._compile_by_running(inputs)
        self._journal.enter(phase)

    def _compile_by_running(self, inputs: Values) -> None:
        self._is_compiled_for_task = self._journal.progress.phase == "task"
        self._journal.enter("compile")
        self._compiled_on = None
        # The provider names the programs of a session's first shapes in another way.
        build = (self._has_compiled_in_run, _shapes(inputs))
        self._has_compiled_in_run = True
        try:
            with self._building(build):
                started = time.perf_counter()
                self._session.run(inputs, self._request.kept_outputs)
                elapsed_ms = (time.perf_counter() - started) * 1e3
        except EngineFailure as failure:
            # The session stands, so other shapes get their own turn.
            self._journal.enter("run")
            if failure.is_in_log:
                raise EngineFailure("unsupported", failure.message, "compile", is_in_log=True) from failure
            raise
        if self._journal.response.compile_ms is None:
            self._building_ms += elapsed_ms
        self._compiled_on = inputs

    def _run_for_profile(self, inputs: Values) -> None:
        # On another provider, every job is profiled alike, so that `profile` changes none of its figures.
        if self._request.profile_operators or (self._request.profile and self._settings.provider == CPU_PROVIDER):
            runs = _RUNS_FOR_OPERATORS
        else:  # on the CPU provider, the run that is done already shows the operators
            runs = 0 if self._settings.provider == CPU_PROVIDER else _RUNS_FOR_CPU_SHARE
        deadline = time.monotonic() + _PROFILING_S
        with run_errors():
            call = self._session.call(inputs, self._request.kept_outputs)
            for _ in range(runs):
                call()
                if time.monotonic() > deadline:
                    break

    def _describe(self) -> None:
        journal, config, native = self._journal, self._session.config, self._session.native
        journal.add_software({"provider": native.get_providers()[0]})
        if self._settings.provider == MIGRAPHX_PROVIDER:
            journal.add_software({"migraphx": loaded_version()})
            if self._request.model.dynamic_inputs:
                journal.note("the MIGraphX provider compiled once for each size; --engine migraphx has a dynamic batch")
        journal.update(converted_to=config.converted_to, fast_math=config.fast_math)
        journal.add_options(
            {
                "optimization": self._settings.optimization,
                "threads": str(native.get_session_options().intra_op_num_threads or "default"),
                "timed": self._what_is_timed(),
                **config.session_options,
                **config.provider_options,
                **config.environment,
            }
        )
        if self._settings.probe_saturation and self._settings.provider == CPU_PROVIDER:
            journal.add_software({"u8s8": "saturates" if saturates(self._settings) else "exact"})
        for note in config.notes:
            journal.note(note)

    def _what_is_timed(self) -> str:
        if self._settings.offload_copy:
            return "with copies"
        if self._session.keeps_outputs_on_gpu or self._settings.provider == CPU_PROVIDER:
            return "device-resident"
        self._journal.note(f"under {self._settings.provider}, a timed run includes copying its outputs to the host")
        return "with copies of the outputs"

    def _end_profile(self) -> Profile:
        self._is_profiling = False
        profile = take_profile(self._session.native.end_profiling())
        self._journal.record_build(profile.load_ms, max(0.0, self._building_ms - (profile.load_ms or 0.0)))
        return profile

    def _refuse_cpu_work(self, profile: Profile) -> None:
        settings, share = self._settings, profile.cpu_share
        provider = settings.provider
        if provider == CPU_PROVIDER:
            return
        if share is None:
            raise EngineFailure("error", f"onnxruntime's profile is empty, so nothing shows that {provider} ran")
        self._journal.update(cpu_share=share)
        operators = list(profile.operator_ms(CPU_PROVIDER))
        if profile.is_all_on_cpu:
            self._journal.add_software({"provider": CPU_PROVIDER})
            self._journal.update(converted_to=())
            reason = why_no_node(self._session, self._request.model, settings, operators, self._journal.scratch)
            if share > settings.max_cpu_share:
                raise EngineFailure("unsupported", reason, ends_job=True)
            self._journal.note(reason)
        elif share > settings.max_cpu_share:
            raise EngineFailure(
                "error",
                f"{share:.0%} of the time under {provider} ran on the CPU ({', '.join(operators[:5])}), "
                f"and `max_cpu_share` allows {settings.max_cpu_share:.0%}. {remedy_for(operators)}",
            )


def _shapes(inputs: Values) -> dict[str, object]:
    return {name: getattr(value, "shape", None) for name, value in inputs.items()}
