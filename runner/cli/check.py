"""`dlm check`: the accuracy and latency of model files, with no suite."""

from __future__ import annotations

import argparse

from msgspec.structs import replace

from runner.cli.check_options import add_check_options, fast_math_of, spec_of
from runner.cli.running import add_running_options, finish, run_jobs
from runner.cli.selection import add_release_options, chosen_releases, lone_jobs
from runner.errors import ExitStatus, UsageError
from runner.kinds.model.named_models import models_named
from runner.machine.gpus import discover_gpus
from runner.specs.job import Job
from runner.specs.model import ModelSpec
from runner.specs.sources import PathSource
from runner.worker.protocol import CPU_PROVIDER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_check_options(parser)
    add_release_options(parser)
    add_running_options(parser)


def main(options: argparse.Namespace) -> int:
    run = run_jobs(jobs_of(options), options)
    if run is None:
        return ExitStatus.OK
    if options.verbose or options.show_test_data:
        from runner.kinds.model.option_values import show_values

        show_values(run, everything=options.show_test_data)
    return finish(run, options)


def jobs_of(options: argparse.Namespace) -> list[Job]:
    models = models_named([*options.paths, *filter(None, (options.onnx, options.tf))])
    releases = chosen_releases(options)
    if options.save_golden and len(models) * len(releases) > 1:
        raise UsageError("--save-golden keeps the outputs of one model on one release", "Check them one by one.")
    by_release = {release.name: spec_of(options, release) for release in releases}
    if options.device is None and not options.release_choices and _needs_gpu(by_release["local"]) and discover_gpus():
        options.device = "gpu"
    jobs = []
    for model in models:
        for job in lone_jobs(model.name, by_release[releases[0].name], options, fast_math=fast_math_of(options)):
            spec = by_release[job.release.name]
            has_own_inputs = spec.inputs_file or spec.golden or spec.test_data
            test_data = spec.test_data if has_own_inputs else model.test_data
            jobs.append(replace(job, work=replace(spec, source=PathSource(model.path), test_data=test_data)))
    return jobs


def _needs_gpu(spec: ModelSpec) -> bool:
    return spec.engine.target == "gpu" or (spec.engine.provider or CPU_PROVIDER) != CPU_PROVIDER
