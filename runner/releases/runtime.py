"""Make a release ready to run, or say what that would take."""

from __future__ import annotations

import sys

from msgspec.structs import replace

from runner.errors import SetupError, UsageError
from runner.releases import migraphx_ref
from runner.releases.local import local_runtime
from runner.specs.base import ExecutorName, runs_in_container
from runner.specs.images import image_file, is_archive
from runner.specs.mad import OWN_RELEASE
from runner.specs.release import Release, Runtime
from runner.support.environments import has_environment
from runner.support.secrets import masked


def prepare_release(
    release: Release, executor: ExecutorName, *, timeout_s: float, registry: str | None = None, refresh: bool = False
) -> Runtime:
    """Install, build or pull whatever is missing. With a registry, images come from where `dlm build --push` put them.
    With `refresh`, an image or its base is pulled even where it is present.

    Raises `SetupError`, or `MachineError` where no container engine answers.
    """
    if mismatch := _mismatch(release, executor):
        raise SetupError(*mismatch)
    if executor == "apptainer":
        from runner.releases.sif_images import sif_runtime

        return sif_runtime(release, timeout_s=timeout_s, registry=registry, refresh=refresh)
    if runs_in_container(executor):
        from runner.releases.images import image_runtime

        runtime = image_runtime(release, timeout_s=timeout_s, registry=registry, refresh=refresh)
        return replace(runtime, executor=executor)
    if release.builtin:
        runtime = migraphx_ref.prepare(timeout_s=timeout_s)
        return replace(runtime, env=runtime.env | release.env)
    return local_runtime(release, timeout_s=timeout_s)


def check_executor(release: Release, executor: ExecutorName) -> None:
    """Raise `UsageError` where the release cannot run under this executor."""
    if mismatch := _mismatch(release, executor):
        raise UsageError(*mismatch)


def describe_release(release: Release, executor: ExecutorName) -> str:
    """Say in one line where the release would come from, for a dry run."""
    if release.image and (path := image_file(release.image)):
        return f"the archive {path}, converted for Apptainer once" if is_archive(release.image) else f"the file {path}"
    if runs_in_container(executor):
        from runner.releases.recipes import describe_image

        return masked(describe_image(release)) + (", and converted for Apptainer" if executor == "apptainer" else "")
    if release.builtin:
        return migraphx_ref.describe()
    if release.pip:
        state = "cached" if has_environment(release.pip) else "to be installed"
        return masked(f"an environment with {' '.join(release.pip)} ({state})")
    return f"the environment of {release.python}" if release.python else f"dlm's own environment ({sys.executable})"


def planned_image(release: Release) -> str:
    """Return the name that the release's image has, or will have once it is built. No engine is asked."""
    from runner.releases.recipes import recipe_of

    try:
        return release.image or recipe_of(release).tag
    except SetupError:  # `describe_release` says why
        return f"<the image of {release.name}>"


def _mismatch(release: Release, executor: ExecutorName) -> tuple[str, str] | None:
    """Return the cause and the remedy if the release cannot run under this executor."""
    in_container = runs_in_container(executor)
    if executor == "docker" and release.default_executor == "apptainer":
        return f"only Apptainer takes the image {release.image}", "Leave --executor out."
    if not in_container and release.name == OWN_RELEASE and runs_in_container(release.default_executor):
        return f"a MAD model runs in its image, and so not under --executor {executor}", "Use docker or apptainer."
    if not in_container and runs_in_container(release.default_executor):
        return (
            f"the release {release.name} is an image, so it cannot run under --executor {executor}",
            "For the software on this machine use `--release local`, with `--device gpu` for its GPUs.",
        )
    if not in_container and release.name.startswith("rocm-") and release.args and not release.pip:
        return (
            f"the suite's release {release.name} has build arguments, and no built-in release has that name",
            "Give it an `image:` or a `dockerfile:`, or put the arguments under the nearest built-in release's name.",
        )
    if in_container and release.python:
        return (
            f"the release {release.name} is a Python on this machine, so it cannot run under --executor {executor}",
            "List its packages under `pip:`, and dlm builds an image of them.",
        )
    return None
