"""Build the image of a recipe."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import unquote

from runner.errors import SetupError
from runner.releases import transfers
from runner.releases.context import write_archive
from runner.releases.engine_client import ARGUMENTS_VARIABLE, DOCKERFILE_NAME
from runner.releases.instrumenting import Instrumented, instrument
from runner.releases.network import host_network
from runner.releases.recipes import NAMED_CONTEXTS, Recipe
from runner.releases.verification import failed_download_remedy
from runner.support import secrets, stopping
from runner.support.cache import cache_root
from runner.support.secrets import LOGIN_IN_ADDRESS

_LONGEST_STEP_SHOWN = 60
_SHORTEST_HIDDEN_PASSWORD = 6


def build(
    recipe: Recipe,
    tag: str,
    deadline: stopping.Deadline,
    *,
    use_cache: bool,
    labels: Mapping[str, str],
    base_variables: Collection[str],
) -> None:
    """Build and tag the image. Raises `SetupError`, whose log is the builder's output."""
    stages = {name: f"{NAMED_CONTEXTS}/{name}" for name in recipe.release.named_contexts}
    instrumented = instrument(
        recipe.dockerfile,
        host_network(recipe.release.args),
        {name: recipe.args.get(name) or secrets.value_of(name) for name in recipe.secret_args},
        stages={name: folder for name, folder in stages.items() if folder in recipe.files},
        labels=labels,
        base_variables=base_variables,
    )
    _hide_passwords(instrumented)
    args = {name: value for name, value in recipe.args.items() if name not in recipe.secret_args}
    with tempfile.TemporaryFile(dir=cache_root()) as nameless:  # so that a killed dlm leaves none of it behind
        archive = Path(f"/proc/{os.getpid()}/fd/{nameless.fileno()}")
        # The engine keeps what `.dockerignore` names from a `COPY .`; the user's own has been applied already.
        added = {DOCKERFILE_NAME: instrumented.text, ".dockerignore": f"{DOCKERFILE_NAME}\n.dockerignore\n"}
        write_archive(archive, {name: path for name, path in recipe.files.items() if name not in added}, added)
        if recipe.dockerfile.needs_buildkit:
            command = _buildkit_command(recipe, archive, tag, args, instrumented.private_args, use_cache)
            env = {**instrumented.private_args, "DOCKER_BUILDKIT": "1"}
        else:
            command = transfers.request("build", str(archive), tag, "cache" if use_cache else "no-cache")
            env = {ARGUMENTS_VARIABLE: json.dumps(args | instrumented.private_args)}
        outcome = transfers.carry_out(f"building the image of {recipe.release.name}", command, deadline, env)
    if not outcome.ending.succeeded:
        raise _failure(recipe, outcome)


def _hide_passwords(instrumented: Instrumented) -> None:
    """Mask the password of a proxy or an index, which programs also print outside its address."""
    for _, password in LOGIN_IN_ADDRESS.findall(" ".join(instrumented.private_args.values())):
        if len(password) >= _SHORTEST_HIDDEN_PASSWORD:
            secrets.hide(f"{password}\n{unquote(password)}")


def _buildkit_command(
    recipe: Recipe, archive: Path, tag: str, args: Mapping[str, str], from_env: Collection[str], use_cache: bool
) -> list[str]:
    """Make the `docker build` command, for `RUN --mount` and the like. The API has only the classic builder."""
    if not (docker := shutil.which("docker")):
        cause = f"{recipe.dockerfile.name} needs BuildKit, and there is no `docker` command"
        raise SetupError(cause, "Install Docker's command line with its buildx plugin.")
    command = [docker, "build", "--progress=plain", "--network=host", f"--file={DOCKERFILE_NAME}"]
    command += [f"--build-arg={name}={value}" for name, value in args.items()]
    command += [f"--build-arg={name}" for name in from_env]
    command.append(f"--tag={tag}")
    if not use_cache:
        command.append("--no-cache")
    command.append("-")
    return ["sh", "-c", 'exec <"$0" && exec "$@"', str(archive), *command]


def _failure(recipe: Recipe, outcome: transfers.TransferResult) -> SetupError:
    step = " ".join(outcome.step.split())
    step = step if len(step) <= _LONGEST_STEP_SHOWN else f"{step[: _LONGEST_STEP_SHOWN - 3]}..."
    subject = f"cannot build the image of {recipe.release.name}"
    if outcome.ending.timed_out:
        cause = f"{subject}: it ran out of time" + (f" in `{step}`" if step else "")
        return SetupError(cause, "Allow more with --build-timeout.", log=outcome.log)
    if "buildx component is missing" in outcome.log:
        cause = f"{subject}: {recipe.dockerfile.name} needs BuildKit"
        return SetupError(cause, "Install Docker's buildx plugin.", log=outcome.log)
    if status := re.search(r"(?:non-zero code|exit code|exit status):? (\d+)\s*\Z", outcome.log):
        cause = f"{subject}: `{step}` exited with status {status[1]}"
        return SetupError(cause, failed_download_remedy(recipe.release, outcome.log), log=outcome.log)
    return SetupError(f"{subject}: {outcome.reason}", log=outcome.log)
