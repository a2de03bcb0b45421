"""The releases that a request chooses, with its build options applied."""

from __future__ import annotations

import os
from collections.abc import Mapping

from msgspec.structs import replace

from runner.errors import UsageError
from runner.releases.table import BASE_IMAGE, WHEEL_URL, find_release, with_arguments
from runner.runs.given_secrets import provide_secrets
from runner.specs.base import USUAL_VENDOR, runs_in_container
from runner.specs.images import with_whole_path
from runner.specs.release import Release
from runner.specs.request import ReleaseOptions
from runner.suite.contents import Suite
from runner.suite.document import Node
from runner.suite.jobs import Target
from runner.suite.rules import rules_of


def chosen_releases(options: ReleaseOptions, suite: Suite | None = None) -> list[Release]:
    """The releases in the order given, with `--device gpu` and the build options applied."""
    releases = list({release.name: release for release in _named_releases(options, suite)}.values())
    if options.device == "gpu" and not all(release.gpu for release in releases):
        from runner.machine.gpus import discover_gpus

        vendor = next((gpu.vendor for gpu in discover_gpus()), USUAL_VENDOR)
        releases = [replace(release, gpu=release.gpu or vendor) for release in releases]
    return _with_build_options(releases, options, suite)


def chosen_targets(options: ReleaseOptions, suite: Suite | None = None) -> list[Target]:
    on_cpu = options.device == "cpu"
    return [Target(release, options.executor, on_cpu) for release in chosen_releases(options, suite)]


def _named_releases(options: ReleaseOptions, suite: Suite | None) -> list[Release]:
    own = suite.releases if suite else {}
    if options.release_choices:
        return [
            located(one, os.getcwd()) if isinstance(one, Release) else find_release(one, own)
            for one in options.release_choices
        ]
    if suite and suite.default_releases:
        return [_default_release(name, node, own) for name, node in suite.default_releases]
    return [find_release("local", own)]


def located(release: Release, folder: str) -> Release:
    """Find an image that is a file from the folder in which it was named."""
    return replace(release, image=with_whole_path(release.image, folder)) if release.image else release


def _default_release(name: str, node: Node, own: Mapping[str, Release]) -> Release:
    try:
        return find_release(f"rocm-{name}" if name[0].isdigit() and name not in own else name, own)
    except UsageError as error:
        raise node.error(error.cause, error.remedy) from error


def _with_build_options(releases: list[Release], options: ReleaseOptions, suite: Suite | None) -> list[Release]:
    secret_names = provide_secrets(options, suite)
    args = dict(options.build_arg)
    if options.base_image:
        args[BASE_IMAGE] = options.base_image
    if options.wheel_url:
        args[WHEEL_URL] = options.wheel_url

    in_container = options.executor is not None and runs_in_container(options.executor)
    built = [release for release in releases if release.is_built(in_container=in_container)]
    if args and not built and not _entries_build_images(suite, releases):
        cause = f"{', '.join(args)} would have no effect, since no chosen release is built"
        raise UsageError(cause, "Choose one with --rocm or --release, or add --executor docker.")
    return [_with_args(release, args, secret_names) if release in built else release for release in releases]


def _entries_build_images(suite: Suite | None, releases: list[Release]) -> bool:
    if suite is None or all(release.image for release in releases):
        return False
    return any(rules_of(entry.job).builds_own_image for entry in suite.entries)


def _with_args(release: Release, args: dict[str, str], secret_names: set[str]) -> Release:
    release = with_arguments(release, args)
    secret_args = (*release.secret_args, *(name for name in release.args if name in secret_names))
    public = {name: value for name, value in release.args.items() if name not in secret_args}
    return replace(release, args=public, secret_args=tuple(dict.fromkeys(secret_args)))
