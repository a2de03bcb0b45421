"""Where and on what a job ran, and how two such places differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from runner.analysis.changes import Difference
from runner.analysis.metrics import launch_of
from runner.kinds.registry import known_kind
from runner.records import Attempt, Plan, Row
from runner.specs.base import setting_text
from runner.specs.job import Job

Environment = Mapping[str, Mapping[str, str]]
"""Facts by group. Those of the group "" go by their bare names."""

# A job that died early never reported these, which is not the same as having lost them.
_REPORTED_GROUPS = ("software", "package", "workload")
# These are listed as differences and no more: an edited comment or a build number must not switch a script's gate off.
_HARMLESS_WORKLOAD = ("script_sha256", "args")
_WORKLOAD_OF_SCORES = ("task_data",)
_WORKLOAD_WORDS = {
    "model_sha256": "model file",
    "shapes": "shape",
    "task_data": "data set",
    "engine_sha256": "engine file",
}


def machine_of(row: Row, plan: Plan) -> str:
    launch = launch_of(row)
    return plan.labels.get("machine") or (launch and launch.host.name) or plan.host.name


def gpu_of(row: Row) -> str:
    """Return the kind and number of the job's GPUs. Which of several equal ones it got does not matter."""
    return " or ".join(sorted({_gpu_text(launch) for launch in row.launches if launch.gpus}))


def environment_of(row: Row, plan: Plan) -> Environment:
    """Return where and on what a job ran. It is empty for a job that never ran."""
    launch = launch_of(row)
    if launch is None:
        return {}
    job = row.job
    host = launch.host if launch.host.name else plan.host
    general = {
        "image": launch.image or "",
        "image digest": launch.image_digest or "",
        "executor": job.executor,
        "host": host.name,
        "os": host.os,
        "kernel": host.kernel,
        "cpu": host.cpu,
        "gpu": gpu_of(row),
        "driver": host.driver,
        "dlm": plan.dlm_version,
    }
    return {
        "": general,
        "software": launch.verdict.software,
        "workload": launch.verdict.workload,
        "setting": _settings(job),
        "env": {**job.release.env, **job.env},
        "package": launch.packages,
        "label": plan.labels,
    }


def differences(before: Environment, after: Environment) -> list[Difference]:
    found = []
    for group, old in before.items():
        new = after.get(group, old)
        if old == new or (group in _REPORTED_GROUPS and not (old and new)):
            continue
        for name in {**old, **new}:
            if old.get(name, "") != new.get(name, ""):
                found.append(Difference(f"{group} {name}".lstrip(), old.get(name, ""), new.get(name, "")))
    return found


def merged_differences(by_model: Iterable[tuple[str, Sequence[Difference]]]) -> tuple[Difference, ...]:
    """List each difference once, with the models that it holds for."""
    everyone: set[str] = set()
    holders: dict[Difference, dict[str, None]] = {}
    for model, found in by_model:
        everyone.add(model)
        for difference in found:
            holders.setdefault(difference, {})[model] = None
    return tuple(
        difference if len(models) == len(everyone) else msgspec.structs.replace(difference, models=tuple(models))
        for difference, models in holders.items()
    )


def why_not_comparable(baseline: Row, candidate: Row, *, for_scores: bool) -> str:
    """Say how two jobs differ in their work or their hardware. It is empty where they do not."""
    old, new = launch_of(baseline), launch_of(candidate)
    if old is None or new is None:
        return ""
    facts = {"GPU": (gpu_of(baseline) or "none", gpu_of(candidate) or "none")}
    if not (old.gpus or new.gpus):
        facts["CPU"] = (old.host.cpu, new.host.cpu)
    for name, value in old.verdict.workload.items():
        if name not in _HARMLESS_WORKLOAD and (for_scores or name not in _WORKLOAD_OF_SCORES):
            facts[_WORKLOAD_WORDS.get(name, name)] = (value, new.verdict.workload.get(name, ""))
    return "; ".join(
        f"another {name} ({_brief(before)}, then {_brief(after)})"
        for name, (before, after) in facts.items()
        if before and after and before != after
    )


def _gpu_text(launch: Attempt) -> str:
    kinds = Counter(" ".join(dict.fromkeys(filter(None, (gpu.name, gpu.arch)))) or gpu.vendor for gpu in launch.gpus)
    return " + ".join(kind if count == 1 else f"{count} x {kind}" for kind, count in sorted(kinds.items()))


def _settings(job: Job) -> dict[str, str]:
    settings = {"fast_math": setting_text(job.fast_math)}
    if kind := known_kind(job):
        settings.update(kind.compared_settings(job))
    return settings


def _brief(value: str) -> str:
    is_checksum = len(value) == 64 and value.isalnum()
    return value[:12] if is_checksum else value
