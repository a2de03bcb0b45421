"""A model of a MAD or madengine suite."""

from __future__ import annotations

from typing import Literal

from runner.specs.base import Frozen, Vendor

WORKSPACE = "/myworkspace"
UNNAMED_METRIC = "performance"
SECRET_MARK = "MAD_SECRETS"
"""A variable with this in its name is a secret."""
OWN_RELEASE = "mad"
"""The release's name where each model runs on the base image that its own Dockerfile names."""


class MadStep(Frozen, frozen=True):
    """A bash script of the project. bash interprets `args`, as it does under madengine."""

    path: str
    args: str = ""


class MadData(Frozen, frozen=True):
    name: str
    provider: Literal["local", "custom", "none"]
    home: str
    """Where the job finds it."""
    step: MadStep | None = None
    """What a custom provider runs in `home`."""
    mirror: str | None = None
    """The host's folder that keeps a custom provider's files between runs."""


class MadBuild(Frozen, frozen=True):
    """How a model's image is made, on whichever base the release names."""

    dockerfile: str
    context: str
    args: dict[str, str] = {}
    secret_args: tuple[str, ...] = ()
    named_contexts: dict[str, str] = {}
    rebuild: str = ""


class MadSpec(Frozen, frozen=True, tag="mad"):
    """Paths of scripts and Dockerfiles are relative to the project's folder, as models.json has them."""

    project_folder: str
    scripts: str = ""
    args: str = ""
    options: dict[str, str] = {}
    """From `name:key=value` and from a matrix. Each follows `args` as `--key value`."""
    dockerfile: str = ""
    """The start of the Dockerfiles' paths."""
    dockercontext: str = ""
    url: str = ""
    cred: str = ""
    data: tuple[str, ...] = ()
    multiple_results: str = ""
    training_precision: str = ""
    docker_run_options: str = ""
    is_deprecated: bool = False
    log_error_pattern_scan: bool = True
    log_error_patterns: tuple[str, ...] | None = None
    """Default: madengine's."""
    log_error_benign_patterns: tuple[str, ...] = ()

    # Planning fills in the rest, from the project's other files and the additional context.
    build: MadBuild | None = None
    base_docker: str = ""
    vendor: Vendor = "amd"
    guest_os: str = "UBUNTU"
    providers: tuple[MadData, ...] = ()
    pre_scripts: tuple[MadStep, ...] = ()
    post_scripts: tuple[MadStep, ...] = ()
    pipeline: str = ""
    build_number: str = "0"
    keep_model_dir: bool = False
    skip_model_run: bool = False
    refusal: str = ""
    """Why dlm cannot run this model. It becomes the reason of an `error` row."""

    docker_build_arg: dict[str, str] = {}
    distributed: dict[str, str] = {}
    """madengine's settings of that name. A nested one is spelled `primus.backend`."""
    slurm: dict[str, str] = {}
    image: str = ""
    """One that was built beforehand, and stands in for the Dockerfile."""
    images: dict[str, str] = {}
    """Those of a build manifest, by the name of each one's Dockerfile."""
    tools: tuple[str, ...] = ()
    """The names of the bundled tools that it runs with."""

    @property
    def launcher(self) -> str:
        return self.distributed.get("launcher", "torchrun")

    @property
    def all_args(self) -> str:
        options = (f"--{key} {value}".rstrip() for key, value in self.options.items())
        return " ".join(filter(None, (self.args, *options)))

    @property
    def work_folder(self) -> str:
        """The script's folder within the workspace."""
        name = self.url.rstrip("/").rpartition("/")[2]
        return "run_directory" if name in ("", ".", "..") else name
