"""A release's image: found, pulled or built, once however many runs ask for it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any

from docker import APIClient, DockerClient
from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag

from runner.errors import SetupError, suggest
from runner.releases import transfers
from runner.releases.building import build
from runner.releases.contents import contents_of
from runner.releases.context import context_files, digest_of
from runner.releases.instrumenting import IMAGE_LABEL
from runner.releases.origins import ImageOrigin, origin_of, remember_pull
from runner.releases.recipes import Recipe, recipe_of, tag_for
from runner.releases.verification import failed_pull_remedy
from runner.specs.release import Release, Runtime
from runner.support import progress, stopping
from runner.support.cache import cache_root, content_key
from runner.support.docker_client import connect
from runner.support.files import locked

_REBUILD_LABEL = "dlm.rebuild"
_OWN_NAME = re.compile(r"(.*/)?dlm(-[a-z0-9.-]+)?:[0-9a-f]{12}(-[0-9a-f]{8})?")

_Image = dict[str, Any]
"""What `docker image inspect` shows."""


def image_runtime(release: Release, *, timeout_s: float, registry: str | None = None, refresh: bool = False) -> Runtime:
    """Find, pull or build a release's image. With `refresh`, it or its bases are pulled even if present."""
    with _engine() as api:
        supplier = _Supplier(api, stopping.Deadline(timeout_s), refresh)
        name, image = supplier.pushed(release, registry) if registry else supplier.own(release)
        origin = origin_of(name, image, api.api_version)
    contents = contents_of(image["Id"], name)
    return Runtime(
        executor="docker",
        python=(contents.python,),
        env=release.env,
        image=name,
        image_id=image["Id"],
        image_digest=origin.digest,
        packages=contents.packages,
        build_seconds=supplier.seconds,
    )


def push_release(release: Release, runtime: Runtime, registry: str, *, timeout_s: float) -> str:
    """Put the image where `image_runtime` looks when it is given this registry, and return that name."""
    name = name_in_registry(registry, release)
    with _engine() as api:
        api.tag(str(runtime.image_id), *parse_repository_tag(name))
    transfers.push(name, stopping.Deadline(timeout_s))
    return name


def built_images(client: DockerClient) -> list[str]:
    """List the names that dlm gave to images, and the ids of its unfinished and replaced ones.

    The label alone would not do, since an image that someone builds on one of these inherits it.
    """
    named = [tag for image in client.api.images() for tag in image.get("RepoTags") or () if _OWN_NAME.fullmatch(tag)]
    nameless = client.api.images(quiet=True, filters={"dangling": True, "label": IMAGE_LABEL})
    return [*sorted(named), *map(str, nameless)]


def name_in_registry(registry: str, release: Release) -> str:
    """Name the image in a registry, without the base's identity, which a node could learn only by pulling it."""
    tag = tag_for(release, content_key(release.image)) if release.image else recipe_of(release).tag
    return f"{registry.rpartition('://')[2].rstrip('/')}/{tag}"


class _Supplier:
    def __init__(self, api: Any, deadline: stopping.Deadline, refresh: bool) -> None:
        self.seconds = 0.0
        """Spent on pulling and building."""
        self._api = api
        self._deadline = deadline
        self._refresh = refresh

    def own(self, release: Release) -> tuple[str, _Image]:
        return (release.image, self._present(release.image)) if release.image else self._built(recipe_of(release))

    def pushed(self, release: Release, registry: str) -> tuple[str, _Image]:
        """Pull the image that was pushed. The registry is always asked, since a new push keeps the name."""
        name = name_in_registry(registry, release)
        try:
            with self._making(name):
                self._pull(name)
        except SetupError as error:
            if self._find(name):
                progress.warn(f"{error.cause}; the copy that was pulled before is used")
            elif release.image:
                return self.own(release)
            else:
                remedy = f"Run `dlm build --push {registry}` with the same releases and options."
                raise SetupError(error.cause, remedy, log=error.log) from error
        return name, self._api.inspect_image(name)

    def _present(self, name: str) -> _Image:
        found = self._find(name)
        if not found:
            with self._making(name):
                if not self._find(name):
                    self._pull(name)
        elif self._refresh:
            self._pull_again(name, origin_of(name, found, self._api.api_version))
        else:
            return found
        return dict(self._api.inspect_image(name))

    def _pull_again(self, name: str, origin: ImageOrigin) -> None:
        """Refresh an image, unless it came from no registry."""
        if origin.is_known and not origin.digest:
            return
        try:
            with self._making(name):
                self._pull(name)
        except SetupError as error:
            if origin.is_known:
                raise
            progress.warn(f"{error.cause}; it may have been built here, so the engine's copy is used")

    def _pull(self, name: str) -> None:
        transfers.pull(name, self._deadline)
        remember_pull(name, self._api.inspect_image(name))

    def _built(self, recipe: Recipe) -> tuple[str, _Image]:
        for unused in recipe.unused_args:
            hint = suggest(unused, recipe.dockerfile.argument_names)
            progress.warn(f"{recipe.dockerfile.name} has no ARG {unused}, so its value has no effect. {hint}".strip())
        try:
            bases = [self._present(base) for base in recipe.bases]
        except SetupError as error:
            if self._refresh or recipe.release.rebuild or not (earlier := self._find(recipe.tag)):
                remedy = f"{error.remedy} {failed_pull_remedy(recipe.release)}".strip()
                raise SetupError(error.cause, remedy, log=error.log) from error
            progress.warn(f"{error.cause}; the image that was built on it before is used")
            return recipe.tag, earlier
        configs = [base.get("Config") or {} for base in bases]
        if any(config.get("OnBuild") for config in configs):  # such steps may read any file
            recipe = replace(recipe, files=context_files(recipe.context, ["."]) | recipe.files)
        name = f"{recipe.tag}-{content_key([base['Id'] for base in bases], digest_of(recipe.files))[:8]}"
        labels = {_REBUILD_LABEL: content_key(recipe.release.rebuild)} if recipe.release.rebuild else {}
        if not (image := self._find(name, labels)):
            with self._making(name):
                if not self._find(name, labels):
                    variables = [entry.partition("=")[0] for config in configs for entry in config.get("Env") or ()]
                    build(recipe, name, self._deadline, use_cache=not labels, labels=labels, base_variables=variables)
            image = self._api.inspect_image(name)
        if recipe.tag not in (image.get("RepoTags") or ()):
            self._api.tag(image["Id"], *parse_repository_tag(recipe.tag))
        return name, image

    def _find(self, name: str, labels: dict[str, str] | None = None) -> _Image | None:
        try:
            image: _Image = self._api.inspect_image(name)
        except NotFound:
            return None
        has_labels = (labels or {}).items() <= ((image.get("Config") or {}).get("Labels") or {}).items()
        return image if has_labels else None

    @contextmanager
    def _making(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        with _turn_for(name):
            yield
        self.seconds += time.monotonic() - started


def _turn_for(name: str) -> AbstractContextManager[None]:
    """Lock an image's name on this node. The nodes of a cluster share the cache, and not their images."""
    lock = cache_root() / "images" / f"{content_key(name, os.uname().nodename)}.lock"
    return locked(lock, on_wait=lambda: progress.say(f"waiting for another run that is making {name}"))


@contextmanager
def _engine() -> Iterator[APIClient]:
    with closing(connect()) as client:
        try:
            yield client.api
        except APIError as error:
            raise SetupError(f"the container engine refused: {error.explanation}", "Check the image's name.") from error
        except (DockerException, OSError) as error:
            raise SetupError(f"cannot make the image ready: {error}") from error
