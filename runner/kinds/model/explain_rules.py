"""What `dlm explain` tries on a model: its engine's settings, cuts of its graph, and its operators' times."""

from __future__ import annotations

import os

from msgspec.structs import replace

from runner.explain.records import Case, ConfirmedCase, Search
from runner.explain.rules import ExplainRules, SettingChange
from runner.explain.symptoms import has_wrong_output
from runner.kinds.model.engine_choice import engine_name, provider_of
from runner.kinds.model.explain.check_command import migraphx_target
from runner.kinds.model.explain.operators import compare_operators
from runner.kinds.model.kind import model_of
from runner.records import Phase, Status, Verdict
from runner.specs.job import Job, Toggles
from runner.specs.model import TimingSpec, has_loaded_program
from runner.specs.sources import PathSource
from runner.worker.protocol import CPU_PROVIDER

_LEVELS = ("all", "extended", "basic", "off")
_TIMINGS = ("latency", "throughput", "time_per_token", "tokens_per_second")
_PHASES_OUTSIDE_THE_MODEL = ("", Phase.START, Phase.TASK, Phase.REFERENCE, "load")


class ModelRules(ExplainRules):
    has_independent_tests = False  # they are the sizes of one batch

    def is_named_by(self, job: Job, name: str) -> bool:
        """A model is also named by the path of its file, or of that file's folder."""
        source = model_of(job).source
        return isinstance(source, PathSource) and os.path.abspath(name) in (source.path, os.path.dirname(source.path))

    def lightened(self, job: Job, case: Case) -> Job:
        """An experiment saves no golden files, and spends no time on a task or on timing where those went well.

        It always compiles: the compiler may be what goes wrong, and only at times.
        """
        work = replace(model_of(job), save_golden=None, recompile=True)
        stored = case.row.shown.verdict if case.row.shown else None
        if stored and has_loaded_program(stored.details):  # its duration says nothing of how long compiling takes
            job = replace(job, timeout_s=case.job.timeout_s)
        if stored and (has_wrong_output(stored) or stored.status is Status.UNSUPPORTED):
            task = work.task if stored.phase == Phase.TASK else None
            return replace(job, metrics={}, work=replace(work, timing=TimingSpec(0, 1), task=task))
        if case.metric and case.metric.startswith(_TIMINGS):
            work = replace(work, task=None)
        return replace(job, work=work)

    def switches(self, job: Job, toggles: Toggles) -> list[SettingChange]:
        engine = model_of(job).engine
        changes: list[SettingChange] = []
        if engine.precision not in (None, "fp32"):
            changes.append(("precision", "fp32"))
        if engine.exhaustive_tune:
            changes.append(("exhaustive_tune", False))
        if not engine.offload_copy:
            changes.append(("offload_copy", True))
        return changes

    def lower_levels(self, job: Job) -> list[SettingChange]:
        """MIGraphX has no levels. Every other engine is given the setting, so an experiment shows if it matters."""
        if engine_name(job) == "migraphx":
            return []
        own = _LEVELS.index(model_of(job).engine.optimization)
        return [("optimization", level) for level in _LEVELS[own + 1 :]]

    def other_devices(self, job: Job) -> list[SettingChange]:
        """dlm knows the devices of onnxruntime and MIGraphX only."""
        name = engine_name(job)
        changes: list[SettingChange] = []
        if name == "ort" and provider_of(job) != CPU_PROVIDER:
            if job.vendor and "rocm-ep" in job.release.provides:
                changes.append(("provider", "ROCMExecutionProvider"))
            changes.append(("provider", CPU_PROVIDER))
        if name == "migraphx" and migraphx_target(job) != "ref":
            changes.append(("target", "ref"))
        return changes

    def failure_searches(self, confirmed: ConfirmedCase) -> dict[str, Search]:
        if not _can_be_cut(confirmed.job, confirmed.confirmation.verdict):
            return {}
        from runner.kinds.model.explain.nodes import NodeSearch

        return {"nodes": NodeSearch(confirmed)}

    def slowdown_searches(self, metric: str) -> dict[str, Search]:
        return {"operators": compare_operators} if metric.startswith(_TIMINGS) else {}


def _can_be_cut(job: Job, verdict: Verdict) -> bool:
    """Whether the failure lies in the graph, and not in a task's score, a limit on a metric or the set-up."""
    if model_of(job).format != "onnx" or model_of(job).generate or verdict.status is Status.ERROR:
        return False
    return has_wrong_output(verdict) or verdict.phase not in _PHASES_OUTSIDE_THE_MODEL


RULES = ModelRules()
