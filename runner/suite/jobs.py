"""Name a job, put it on a release, and change one of its settings."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from msgspec.structs import replace

from runner.results.known_failures import release_matches
from runner.specs.base import ExecutorName, Setting, setting_text
from runner.specs.job import Job, Toggles
from runner.specs.release import Release
from runner.suite import settings
from runner.suite.document import Node
from runner.suite.rules import rules_of
from runner.support.secrets import masked_long, masked_passwords

_LONGEST_SLUG = 100
_HASH_DIGITS = 10
_USUAL_REQUIREMENTS = ("migraphx", "migraphx-driver", "migraphx-ep", "rocm-ep", "ort-tests", "cuda", "nvidia", "docker")


@dataclass(frozen=True)
class Target:
    """A release, and what the command line says about running on it."""

    release: Release
    executor: ExecutorName | None = None
    on_cpu: bool = False


def job_id(model: str, release_name: str, variant: Mapping[str, Setting]) -> str:
    """Readable where the names allow it; the hash keeps apart those that read alike."""
    point = sorted((key, setting_text(value)) for key, value in variant.items())
    words = (model, *(f"{key}-{value}" for key, value in point), release_name)
    slug = re.sub(r"[^A-Za-z0-9_.]+", "-", masked_passwords(masked_long("_".join(words))))[:_LONGEST_SLUG].strip("-.")
    digest = hashlib.sha256(json.dumps([model, release_name, point]).encode()).hexdigest()[:_HASH_DIGITS]
    return f"{slug}-{digest}"


def placed(job: Job, target: Target) -> Job:
    """The job on a release. Until now, `job.gpus` has said how many GPUs it wants where there are any."""
    job, release = rules_of(job).on_release(job, target.release)
    executor = target.executor
    if release is None:  # nothing is to be built or leased for it
        release, executor = Release(target.release.name), None
    vendor = release.gpu if job.gpus and not target.on_cpu else None
    job = replace(
        job,
        id=job_id(job.model, release.name, job.variant),
        release=release,
        executor=executor or release.default_executor,
        vendor=vendor,
        gpus=job.gpus if vendor else 0,
    )
    return replace(job, skip_reason=job.skip_reason or _reason_on_release(job))


def on_release(job: Job, release: Release) -> Job:
    """The same job on another release. It stays on the CPU, or in a container, where it was put there on purpose."""
    stays_in_container = job.executor != job.release.default_executor and not release.python
    stays_on_cpu = bool(job.release.gpu and not job.vendor)
    target = Target(release, job.executor if stays_in_container else None, on_cpu=stays_on_cpu)
    own_reason = "" if job.skip_reason == _reason_on_release(job) else job.skip_reason
    return placed(replace(job, gpus=job.gpus or 1, skip_reason=own_reason), target)


def with_setting(job: Job, key: str, value: Setting, toggles: Toggles) -> Job:
    """The job at another point, as `--set key=value` would give it. Raises `UsageError` where that has no meaning."""
    key, text = settings.canonical_key(key), setting_text(value)
    like = [job.variant[key]] if key in job.variant else []
    (value,) = settings.read_values(job, key, [Node.from_option(f"{key}={text}", text)], toggles, like=like)
    variant = {**job.variant, key: value}
    changed = settings.applied(job, key, value, toggles)
    return replace(changed, variant=variant, id=job_id(job.model, job.release.name, variant))


def _reason_on_release(job: Job) -> str:
    """Say why the job's release cannot take it. The text is empty where it can."""
    device = "gpu" if job.vendor else "cpu"
    for skip in job.skip_on:
        if release_matches(job.release.name, skip.releases) and skip.device in (None, device):
            return skip.reason
    return _unmet_requirements(job)


def _unmet_requirements(job: Job) -> str:
    provided = {*job.release.provides, job.executor, *(("gpu", job.vendor) if job.vendor else ())}
    missing = [name for name in job.requires if name not in provided]
    if not missing:
        return ""
    meant = [] if missing[0] in _USUAL_REQUIREMENTS else get_close_matches(missing[0], _USUAL_REQUIREMENTS, 1, 0.8)
    hint = f". Did you mean '{meant[0]}'?" if meant else ""
    return f"requires {', '.join(missing)}, which {job.release.name} does not provide{hint}"
