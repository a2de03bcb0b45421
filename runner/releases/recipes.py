"""All that decides a release's image, and the name that follows from it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from runner.errors import SetupError
from runner.releases.context import context_files, digest_of
from runner.releases.dockerfile import Dockerfile
from runner.releases.network import PROXY_VARIABLES
from runner.releases.table import BASE_IMAGE, REQUIREMENTS, WHEEL_URL, mirrored
from runner.releases.verification import verification_text
from runner.specs.release import Release
from runner.support.bundled import bundled
from runner.support.cache import content_key
from runner.support.environments import local_paths
from runner.support.secrets import LOGIN_IN_ADDRESS, masked_long

NAMED_CONTEXTS = ".dlm-contexts"
"""The folder of the context that holds a release's further contexts."""

# Where the built-in Dockerfiles put the wheels that they are given.
_WHEEL_FOLDER = "/opt/dlm"
# The newest Python that has a wheel, for onnxruntime before each of these versions.
_PYTHON_FOR_ORT_BEFORE = {(1, 12): "3.9", (1, 15): "3.10", (1, 17): "3.11"}
_USUAL_PYTHON = "3.12"


@dataclass(frozen=True)
class Recipe:
    release: Release
    dockerfile: Dockerfile
    context: Path
    files: dict[str, Path]
    args: dict[str, str]
    secret_args: tuple[str, ...]
    """Arguments that reach the RUN steps only."""
    bases: tuple[str, ...]
    tag: str
    """Follows from all but the bases' content and the secrets' values, so it is known without an engine."""

    @property
    def unused_args(self) -> list[str]:
        """The arguments that the Dockerfile does not declare. MAD offers every Dockerfile the same ones."""
        unused = self.release.args.keys() - self.dockerfile.argument_names - set(PROXY_VARIABLES)
        return sorted(name for name in unused if not name.startswith("MAD_"))


def recipe_of(release: Release) -> Recipe:
    try:
        path = (
            Path(release.dockerfile)
            if release.dockerfile
            else bundled("dockerfiles", f"{release.builtin or 'cpu'}.Dockerfile")
        )
        dockerfile = Dockerfile.from_file(path)
        context = Path(release.context) if release.context else path.parent
        if not context.is_dir():
            raise SetupError(f"the build context {context} is not a folder", "Correct the release's `context:`.")
        given = release.args if release.dockerfile or release.builtin else _pip_arguments(release)
        args = {
            name: value for name, value in given.items() if name in dockerfile.argument_names - set(PROXY_VARIABLES)
        }
        files = context_files(context, dockerfile.sources(), dockerfile=path) | _named_files(release, dockerfile)
        if path.parent == bundled("dockerfiles"):
            args, wheels = _with_local_wheels(args)
            files |= wheels
        images = dockerfile.base_images(args)
        public = {
            name: value if value in images else masked_long(LOGIN_IN_ADDRESS.sub("@", value))
            for name, value in args.items()
            if name not in release.secret_args
        }
        hidden = {*release.secret_args, *(name for name in public if public[name] != args[name])}
        secret_args = tuple(sorted(hidden & dockerfile.argument_names))
        key = content_key(
            dockerfile.directives, list(map(str, dockerfile.instructions)), digest_of(files), public, secret_args
        )
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}, which the build needs: {error.strerror}") from error
    bases = tuple(image for image in images if image not in release.named_contexts)
    return Recipe(release, dockerfile, context, files, args, secret_args, bases, tag_for(release, key))


def tag_for(release: Release, key: str) -> str:
    words = re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)*", release.name.lower()[:64])
    return f"{'-'.join(['dlm', *words])}:{key[:12]}"


def describe_image(release: Release) -> str:
    if release.image:
        return f"the image {release.image}, pulled when absent"
    try:
        recipe = recipe_of(release)
    except SetupError as error:
        return f"an image that cannot be built: {error.cause}"
    requirements = (line for line in recipe.args.get(REQUIREMENTS, "").splitlines() if not line.startswith("-"))
    installed = recipe.args.get(WHEEL_URL) or " ".join(" ".join(requirements).split())
    text = f"the image {recipe.tag}, built when absent from {recipe.dockerfile.name}"
    if recipe.bases:
        text += f" on {', '.join(recipe.bases)}"
    if installed:
        text += f" with {installed}"
    if mark := verification_text(release):
        text += f" ({mark})"
    return text


def _pip_arguments(release: Release) -> dict[str, str]:
    """Make the CPU image's arguments for a `pip` release. `local` gets the versions that dlm has."""
    requirements = release.pip or tuple(f"{name}=={metadata.version(name)}" for name in ("onnxruntime", "numpy"))
    base = mirrored({BASE_IMAGE: f"python:{_python_for(requirements)}-slim-bookworm"})
    return {**base, REQUIREMENTS: "\n".join(requirements), **release.args}


def _python_for(requirements: Iterable[str]) -> str:
    pinned = re.search(r"^onnxruntime[\w-]*\s*==\s*(\d{1,3})\.(\d{1,3})", "\n".join(requirements), re.MULTILINE)
    if pinned:
        for first_without, python in _PYTHON_FOR_ORT_BEFORE.items():
            if (int(pinned[1]), int(pinned[2])) < first_without:
                return python
    return _USUAL_PYTHON


def _with_local_wheels(args: dict[str, str]) -> tuple[dict[str, str], dict[str, Path]]:
    """Add the wheels on this machine to the context, and make the arguments name them there."""
    wheels: dict[str, Path] = {}

    def moved(line: str) -> str:
        if paths := local_paths(line):
            path = paths[0]
            if path.suffix != ".whl":
                raise SetupError(f"{path} cannot go into an image", "Make a wheel of it, or write a Dockerfile.")
            wheels[path.name] = path.resolve()
            return f"{_WHEEL_FOLDER}/{path.name}"
        if line.endswith(".whl") and "://" not in line.removeprefix("file://"):
            raise SetupError(f"there is no wheel at {line}", "Give its address, or its absolute path.")
        return line

    lists = {name: args[name].splitlines() for name in (REQUIREMENTS, WHEEL_URL) if name in args}
    return args | {name: "\n".join(map(moved, lines)) for name, lines in lists.items()}, wheels


def _named_files(release: Release, dockerfile: Dockerfile) -> dict[str, Path]:
    used = {origin for instruction in dockerfile.instructions for origin in instruction.origins}
    folders = {name: Path(folder).resolve() for name, folder in release.named_contexts.items() if name in used}
    files = {f"{NAMED_CONTEXTS}/{name}": folder for name, folder in folders.items()}
    for name, folder in folders.items():
        files |= {f"{NAMED_CONTEXTS}/{name}/{file}": path for file, path in context_files(folder, ["."]).items()}
    return files
