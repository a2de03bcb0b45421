"""Make the images and environments that a request's jobs need, ahead of the run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from runner.errors import SetupError, UsageError
from runner.records import Status
from runner.releases.runtime import check_executor, describe_release, prepare_release
from runner.results.log_causes import relevant_lines
from runner.runs.selection import SelectedJobs, select_jobs
from runner.specs.base import ExecutorName, Frozen
from runner.specs.release import Release
from runner.specs.request import BuildOptions, RunRequest
from runner.suite.rules import ProjectRules, rules_of
from runner.support import progress
from runner.support.cache import cache_in_use, cache_root, content_key
from runner.support.files import write_atomically
from runner.support.secrets import masked


class BuildResult(Frozen, frozen=True):
    release: str
    executor: ExecutorName
    status: Status
    reason: str = ""
    description: str = ""
    seconds: float = 0.0
    image: str | None = None
    image_id: str | None = None
    python: str | None = None
    pushed: str | None = None
    packages: dict[str, str] = {}
    log: str | None = None


def build_releases(request: RunRequest, options: BuildOptions) -> list[BuildResult]:
    """Make each release once. One that fails does not stop the others."""
    selected = select_jobs(request)
    by_release = {content_key(job.release, job.executor): job for job in selected.jobs}
    wanted = by_release.values()
    for job in wanted:
        check_executor(job.release, job.executor)

    registry = None
    if options.push is not None:
        if not any(job.in_container for job in wanted):
            cause = "--push has nothing to push, since no chosen release is an image"
            raise UsageError(cause, "Add --executor docker.")
        if any(job.executor == "apptainer" for job in wanted):
            remedy = "Push with --executor docker; a run under Apptainer converts what --registry holds."
            raise UsageError("--push takes Docker's images, and not Apptainer's", remedy)
        registry = options.push or (selected.suite.cluster.registry if selected.suite else None)
        if not registry:
            remedy = "Name one after it, or as `cluster: {registry: ...}` in the suite."
            raise UsageError("--push needs a registry", remedy)

    if options.manifest:
        _manifest_text(selected, {})  # one that cannot be written is refused before hours of building

    with cache_in_use(), progress.live_display():
        results = {key: _make(job.release, job.executor, registry, options) for key, job in by_release.items()}
    if options.manifest and not options.dry_run:
        _write_manifest(Path(options.manifest).expanduser(), selected, results)
    return list(results.values())


def _manifest_text(selected: SelectedJobs, results: Mapping[str, BuildResult]) -> str:
    rules = rules_of(selected.jobs[0])
    is_one_project = all(rules_of(job) is rules for job in selected.jobs)
    if not (selected.suite and is_one_project and isinstance(rules, ProjectRules)):
        raise UsageError("--manifest-output is for MAD models", "Other suites find their images with --registry.")
    built = []
    for job in selected.jobs:
        result = results.get(content_key(job.release, job.executor))
        built.append((job, result.image or "", result.pushed) if result else (job, "", None))
    return rules.manifest_text(selected.suite.path, built)


def _write_manifest(path: Path, selected: SelectedJobs, results: Mapping[str, BuildResult]) -> None:
    """A manifest that lacked a model would cost that model its row."""
    if unbuilt := [result.release for result in results.values() if not result.image]:
        progress.warn(f"{path} is not written, since not every model has an image on {unbuilt[0]}")
        return
    try:
        write_atomically(path, _manifest_text(selected, results).encode())
    except OSError as error:
        raise UsageError(
            f"cannot write {path}: {error.strerror}", "The images are built; give another file."
        ) from error
    progress.say(f"Wrote {path}")


def _make(release: Release, executor: ExecutorName, registry: str | None, options: BuildOptions) -> BuildResult:
    result = BuildResult(release.name, executor, Status.PENDING)
    if options.dry_run:
        return replace(result, description=describe_release(release, executor))
    if options.no_cache:
        release = replace(release, rebuild=os.urandom(8).hex())
    try:
        runtime = prepare_release(release, executor, timeout_s=options.build_timeout, refresh=options.pull)
        result = replace(
            result,
            status=Status.PASS,
            seconds=round(runtime.build_seconds, 3),
            image=runtime.image,
            image_id=runtime.image_id,
            python=None if runtime.in_container else runtime.python[-1],
            packages=runtime.packages,
        )
        if registry and runtime.in_container:
            from runner.releases.images import push_release

            result = replace(result, pushed=push_release(release, runtime, registry, timeout_s=options.build_timeout))
    except SetupError as error:
        reason = "\n".join([str(error), *(f"| {line}" for line in relevant_lines(error.log) if line not in str(error))])
        return replace(result, status=Status.ERROR, reason=reason, log=_keep_log(release, error.log))
    return result


def _keep_log(release: Release, log: str) -> str | None:
    """Keep a release's last failure in the cache, since there is no run folder, and return its path."""
    path = Path(cache_root(), "build-logs", f"{content_key(release.name, release.dockerfile)}.txt")
    if not log:
        return None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, masked(log).encode(errors="replace"))
    except OSError:
        progress.say(log)
        return None
    return str(path)
