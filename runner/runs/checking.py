"""The jobs of `dlm check`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from runner.errors import UsageError
from runner.kinds.model.check import needs_gpu, spec_on, with_model
from runner.machine.gpus import discover_gpus
from runner.runs.release_choice import chosen_releases
from runner.runs.selection import jobs_without_suite
from runner.specs.job import Job
from runner.specs.request import CheckOptions, NamedModel, ReleaseOptions


def check_jobs(check: CheckOptions, options: ReleaseOptions) -> list[Job]:
    """One job for each model on each chosen release."""
    releases = chosen_releases(options)
    if check.spec.save_golden and len(check.models) * len(releases) > 1:
        raise UsageError("--save-golden keeps the outputs of one model on one release", "Check them one by one.")
    specs = {release.name: spec_on(release, check, on_cpu=options.device == "cpu") for release in releases}

    is_left_open = options.device is None and not options.release_choices
    if is_left_open and needs_gpu(specs["local"]) and discover_gpus():
        options = replace(options, device="gpu")

    jobs = []
    for model in _without_second_graphs(check.models) if check.spec.generate else check.models:
        for job in jobs_without_suite(model.name, check.spec, options, fast_math=check.fast_math):
            jobs.append(replace(job, work=with_model(specs[job.release.name], model)))
    return jobs


def _without_second_graphs(models: Sequence[NamedModel]) -> list[NamedModel]:
    """Either of a decoder's two graphs stands for both, so a folder that has them is one job."""
    from runner.kinds.model.generation.files import with_sibling

    by_graphs: dict[tuple[Path, ...], NamedModel] = {}
    for model in models:
        by_graphs.setdefault(tuple(with_sibling(Path(model.path))), model)
    return list(by_graphs.values())
