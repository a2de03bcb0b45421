"""The software under test."""

from __future__ import annotations

from typing import Literal

from runner.specs.base import ExecutorName, Frozen, Vendor, runs_in_container
from runner.specs.images import is_only_for_apptainer

Verification = Literal["verified", "vendor-docs", "third-party", "pattern", "doubtful"]
"""What is known of an address, from the most to the least. Only `verified` means that it was fetched and built on."""


class Release(Frozen, frozen=True):
    """At most one of `image`, `dockerfile`, `pip`, `python` and `builtin` is set. With none, it is dlm's own."""

    name: str
    image: str | None = None
    dockerfile: str | None = None
    pip: tuple[str, ...] = ()
    python: str | None = None
    builtin: Literal["migraphx-ref"] | None = None
    """Software that dlm has a way of its own to install, and a Dockerfile of the same name for."""
    context: str | None = None
    """The build context. Default: the Dockerfile's folder."""
    args: dict[str, str] = {}
    secret_args: tuple[str, ...] = ()
    """Build arguments whose values are secrets. `support.secrets` holds those values, and `args` does not."""
    named_contexts: dict[str, str] = {}
    """Further folders, which the Dockerfile reads with `COPY --from=NAME`."""
    rebuild: str = ""
    """Any new text here has the image built again without Docker's cache: once, however many tasks ask for it."""
    gpu: Vendor | None = None
    provides: tuple[str, ...] = ()
    env: dict[str, str] = {}
    engine: str | None = None
    target: str | None = None
    """The engine and MIGraphX target of models that name none."""
    rocm: str = ""
    """The version of ROCm in it, such as 6.0.2. Empty where that is unknown."""
    archs: tuple[str, ...] = ()
    """The GPU architectures that it has kernels for, such as gfx90a. Empty where that is unknown: any GPU is taken."""
    verification: dict[str, Verification] = {}
    """For a built-in release, what is known of the addresses in each build argument that still has dlm's value."""

    @property
    def default_executor(self) -> ExecutorName:
        if self.image and is_only_for_apptainer(self.image):
            return "apptainer"
        return "docker" if self.image or self.dockerfile else "local"

    def is_built(self, *, in_container: bool) -> bool:
        """Whether dlm builds an image for it, so that build arguments apply."""
        return bool(self.dockerfile) or (in_container and not self.image)


class Runtime(Frozen, frozen=True):
    """A release that is ready to run."""

    executor: ExecutorName
    python: tuple[str, ...] = ("python3",)
    """The command that starts the release's Python."""
    env: dict[str, str] = {}
    image: str | None = None
    image_id: str | None = None
    image_digest: str | None = None
    """`repository@sha256:...`, for an image that a registry holds."""
    packages: dict[str, str] = {}
    build_seconds: float = 0.0

    @property
    def in_container(self) -> bool:
        return runs_in_container(self.executor)
