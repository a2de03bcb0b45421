"""Names and values that say where and how something ran. An empty value is not shown."""

from __future__ import annotations

import shlex

from runner.records import Gpu, Host, Row, Run
from runner.reports.baselines import labels_text
from runner.reports.text import path_text
from runner.support.units import count_text, duration_text, size_text


def about_run(run: Run) -> list[tuple[str, str]]:
    plan = run.plan
    gpus = {_joined(gpu.name, gpu.arch): None for row in run.rows if row.shown for gpu in row.shown.gpus}
    return [
        ("started", plan.started),
        ("command", shlex.join(plan.command)),
        ("in", plan.folder),
        ("suite", plan.suite or ""),
        ("labels", labels_text(plan.labels)),
        ("baseline", plan.chosen_baseline.choice if plan.chosen_baseline else plan.baseline or ""),
        ("rerun of", plan.parent or ""),
        ("reruns", ", ".join(run.reruns)),
        ("host", _host_text(plan.host)),
        ("GPUs", "; ".join(gpus)),
        ("results", run.folder),
        ("dlm", plan.dlm_version),
    ]


def where_it_ran(row: Row) -> list[tuple[str, str]]:
    launch = row.shown
    if launch is None:
        return []
    verdict = launch.verdict
    return [
        ("host", launch.host.name),
        *((f"GPU {gpu.index}", _gpu_text(gpu)) for gpu in launch.gpus),
        ("image", launch.image_digest or launch.image or ""),
        *verdict.software.items(),
        *verdict.workload.items(),
        ("seed", str(verdict.details.get("seed", ""))),
        ("time", duration_text(row.seconds)),
        ("owner", row.job.owner),
        ("log", path_text(row.log) if row.log else ""),
    ]


def _host_text(host: Host) -> str:
    cores = count_text(host.cores, "core") if host.cores else ""
    memory = size_text(host.memory_bytes) if host.memory_bytes else ""
    return _joined(host.name, host.os, host.kernel, host.cpu, cores, memory, host.driver and f"driver {host.driver}")


def _gpu_text(gpu: Gpu) -> str:
    return _joined(gpu.name, gpu.arch, gpu.pci)


def _joined(*parts: str) -> str:
    return ", ".join(part for part in parts if part)
