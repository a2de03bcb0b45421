"""Carry out the run flags of MAD and madengine."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from runner.errors import UsageError
from runner.kinds.mad.context import Context, read_context
from runner.kinds.mad.dockerfiles import BASE_DOCKER
from runner.kinds.mad.manifests import context_in_manifest
from runner.machine.gpus import discover_gpus
from runner.specs.base import USUAL_VENDOR
from runner.specs.mad import SECRET_MARK
from runner.specs.release import Release
from runner.specs.request import MadOptions, RunRequest
from runner.suite.document import Node, read_text
from runner.suite.value_types import Values
from runner.support import secrets


def refuse_flags(options: MadOptions) -> None:
    """Raise `UsageError` for any flag that was given, where no MAD model is selected."""
    for name, value in asdict(options).items():
        if value:
            option = f"--{name.replace('_', '-')}"
            raise UsageError(f"{option} is for MAD models, and none is selected", "See `dlm run --help`.")


def with_context_options(request: RunRequest) -> RunRequest:
    """The request with those keys of the additional context that are options in dlm: the image, GPUs and cluster."""
    values, _ = _read_contexts(request)
    if image := values.get("MAD_CONTAINER_IMAGE"):
        chosen = (Release(image, image=image),)
        if request.releases.release_choices not in ((), chosen):
            raise UsageError("MAD_CONTAINER_IMAGE contradicts --rocm, --release and --image", "Give one of them.")
        request = replace(request, releases=replace(request.releases, release_choices=chosen))
    if "slurm" in values:
        partition = request.cluster.partition or values["slurm"].get("partition")
        cluster = replace(request.cluster, cluster=request.cluster.cluster or "slurm", partition=partition)
        return replace(request, cluster=cluster)
    if values.get("docker_gpus") and request.running.gpus is None:
        request = replace(request, running=replace(request.running, gpus=values["docker_gpus"]))
    return request


def context_of(request: RunRequest) -> Context:
    """The additional context and the flags, as planning a MAD model needs them."""
    flags, releases = request.mad, request.releases
    values, other = _read_contexts(request)
    if releases.wheel_url:
        raise UsageError("--wheel-url has no effect on a MAD model's Dockerfile", "Use --build-arg.")
    if releases.wrap and (values.get("encapsulate_script") or values.get("tools")):
        raise UsageError("--wrap would replace the context's encapsulate_script and tools", "Give one of them.")

    build_args = dict(releases.build_arg)
    if releases.base_image:
        build_args[BASE_DOCKER] = releases.base_image
    return Context(
        values,
        other,
        build_args=build_args,
        data_file=_existing(flags.data_config, "--data-config", unless="data.json"),
        tools_file=_existing(flags.tools_config, "--tools-config", unless="scripts/common/tools.json"),
        mirror=flags.force_mirror_local and os.path.abspath(os.path.expanduser(flags.force_mirror_local)),
        rebuild=os.urandom(8).hex() if flags.clean_docker_cache else "",
        keep_model_dir=flags.keep_model_dir or request.running.keep_alive,
        skip_model_run=flags.skip_model_run,
        disable_skip_gpu_arch=flags.disable_skip_gpu_arch,
        ignore_deprecated=flags.ignore_deprecated,
        on_cluster=bool(request.cluster.cluster),
    )


def context_on(context: Context, releases: Sequence[Release], secret_names: Iterable[str]) -> Context:
    """The context with what the chosen releases and this machine's GPUs add to it."""
    gpus = discover_gpus()
    vendors = (context.values.get("gpu_vendor"), *(release.gpu for release in releases), *(gpu.vendor for gpu in gpus))
    vendor = next(filter(None, vendors), USUAL_VENDOR)
    return dataclasses.replace(
        context,
        vendor=vendor,
        architecture=next((gpu.arch for gpu in gpus if gpu.vendor == vendor), ""),
        secret_names=tuple(secret_names),
        uses_images=all(release.image for release in releases),
    )


def _read_contexts(request: RunRequest) -> tuple[Values, dict[str, Node]]:
    texts = []
    if file := request.mad.manifest_file:
        texts.append((file, context_in_manifest(Path(file).expanduser())))
    if file := request.mad.additional_context_file:
        texts.append((file, read_text(Path(file).expanduser(), file)))
    if request.mad.additional_context:
        texts.append(("--additional-context", request.mad.additional_context))
    values, other = read_context(*texts)

    # The run stores its request, so a secret in it is masked even where no job gets the value.
    build_args = dict(request.releases.build_arg)
    for variables in (values.get("docker_env_vars", {}), values.get("docker_build_arg", {}), build_args):
        for name, value in variables.items():
            secrets.watch(name, value)
            if SECRET_MARK in name:
                secrets.hide(value)
    return values, other


def _existing(name: str | None, option: str, *, unless: str) -> Path | None:
    """The file that an option names. Command lines often spell out the default, which need not exist."""
    if name is None or os.path.normpath(name) == unless:
        return None
    if not (path := Path(name).expanduser()).is_file():
        raise UsageError(f"{option}: there is no file '{name}'")
    return path
