"""The `dlm check` command that runs a reproducer's folder the way that its job ran."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from runner.assets.sources import obtain
from runner.errors import UsageError
from runner.kinds.model.engine_choice import engine_name
from runner.kinds.model.external_engine import find_engine_file
from runner.kinds.model.kind import model_of
from runner.records import Attempt, Status
from runner.releases.table import find_release
from runner.reports.words import option_words
from runner.specs.job import Job
from runner.specs.model import EngineSpec
from runner.support.secrets import masked

TABLE_FILE = "calibration.table"


def check_command(job: Job, attempt: Attempt) -> str:
    """Return the command that runs the job within its reproducer's folder. It needs no suite."""
    options = [*_release_options(job, attempt), *_engine_options(job), *_job_options(job, attempt)]
    words = [word for name, value in options for word in _option_words(name, value)]
    return masked(shlex.join(["dlm", "check", ".", *words]))


def library_files(job: Job) -> dict[str, Path]:
    """Return the job's operator libraries, by their paths within a reproducer."""
    return {
        f"operators/{number}/{path.name}": path for number, path in enumerate(map(obtain, model_of(job).custom_ops))
    }


def is_portable(job: Job, attempt: Attempt) -> bool:
    """Whether the command names the release. Else it must be run in an environment like the release's."""
    return _builtin_name(job) not in (None, "local") or bool(attempt.image)


def migraphx_target(job: Job) -> str:
    """Return the target that MIGraphX compiles this job for."""
    return model_of(job).engine.target or job.release.target or ("gpu" if job.vendor else "ref")


def _option_words(name: str, value: object) -> tuple[str, ...]:
    if value is True:
        return (name,)
    return option_words(name, str(value))


def _builtin_name(job: Job) -> str | None:
    release = job.release
    pinned = [f"ort-{found[1]}" for line in release.pip if (found := re.fullmatch(r"onnxruntime ?== ?(\S+)", line))]
    for name in (release.name, *pinned):
        with suppress(UsageError):
            builtin = find_release(name, {})
            if name in pinned or builtin == replace(release, gpu=builtin.gpu):
                return name
    return None


def _release_options(job: Job, attempt: Attempt) -> Iterator[tuple[str, object]]:
    name = _builtin_name(job)
    if attempt.image and not (name and job.executor == job.release.default_executor):
        # Only a registry's digest can be pulled elsewhere.
        yield "--image", attempt.image_digest if "@" in (attempt.image_digest or "") else attempt.image
        name = None
    elif name:
        yield "--release", name
    has_gpu = bool(name and find_release(name, {}).gpu)
    if bool(job.vendor) != has_gpu:
        yield "--device", "gpu" if job.vendor else "cpu"


def _engine_options(job: Job) -> Iterator[tuple[str, object]]:
    engine, usual, name = model_of(job).engine, EngineSpec(), engine_name(job)
    if file := find_engine_file(name):
        yield "--engine", f"./{file.name}"  # the reproducer holds a copy
    elif name != "ort" or job.release.engine:
        yield "--engine", name
    if name == "migraphx":
        yield "--target", migraphx_target(job)
    elif name != "ort" and (target := engine.target or job.release.target):
        yield "--target", target
    fields = ["precision", "optimization", "threads", "max_cpu_share"]
    if name == "ort":
        fields.insert(0, "provider")
    for field in fields:
        value = getattr(engine, field)
        if value != getattr(usual, field):
            yield f"--{field.replace('_', '-')}", value
    yield from (("--provider-option", f"{key}={text}") for key, text in engine.provider_options.items())
    yield from (("--session-option", f"{key}={text}") for key, text in engine.session_options.items())
    yield from (("--compile-arg", argument) for argument in engine.compile_args)
    if not engine.offload_copy:
        yield "--disable-offload-copy", True
    if engine.exhaustive_tune:
        yield "--exhaustive-tune", True
    yield from (("--custom-ops", name) for name in library_files(job))
    if engine.calibration_table:
        yield "--calibration-table", TABLE_FILE


def _job_options(job: Job, attempt: Attempt) -> Iterator[tuple[str, object]]:
    if job.fast_math:
        yield "--fast-math", True
    if (layers := model_of(job).layers) is not None:
        yield "--layers", "on" if layers else "off"
    if limits := {name: limit for name, limit in asdict(model_of(job).tolerance).items() if limit is not None}:
        yield "--tolerance", json.dumps(limits).replace('"', "")
    if attempt.verdict.status is Status.TIMEOUT:
        yield "--timeout", f"{job.timeout_s:g}"
    yield from (("--env", f"{name}={text}") for name, text in (job.release.env | job.env).items())
    yield from (("--secret", name) for name in job.secrets)
