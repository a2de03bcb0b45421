"""Whether an image came from a registry, and under which digest.

Docker's classic store gives a digest only to an image that was pulled or pushed. Its containerd store gives one to
every tagged image, and names the registries apart from that, from API 1.53 (moby/moby,
daemon/containerd/image_inspect.go and image_identity.go). For the engines in between, dlm notes its own pulls.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.utils import parse_repository_tag

from runner.releases.packages import version_key
from runner.support.cache import cache_root, content_key

_FIRST_API_WITH_IDENTITY = (1, 53)


@dataclass(frozen=True)
class ImageOrigin:
    digest: str | None
    """`repository@sha256:...`, where a registry is known to have had the image."""
    is_known: bool = True
    """False where the engine cannot tell a pulled image from one that was built here."""


def origin_of(name: str, image: Mapping[str, Any], api_version: str) -> ImageOrigin:
    """Tell where an image came from. `image` is what `docker image inspect` shows for that name."""
    digest = _listed_digest(name, image)
    if not digest or not _is_in_containerd_store(digest, image):
        return ImageOrigin(digest)
    pulls = (image.get("Identity") or {}).get("Pull") or ()
    if _repository(name) in (_repository(pull["Repository"]) for pull in pulls) or _note_of(digest).exists():
        return ImageOrigin(digest)
    return ImageOrigin(None, is_known=version_key(api_version) >= _FIRST_API_WITH_IDENTITY)


def remember_pull(name: str, image: Mapping[str, Any]) -> None:
    digest = _listed_digest(name, image)
    if digest and _is_in_containerd_store(digest, image):
        with suppress(OSError):  # without the note, records hold the image's id
            _note_of(digest).parent.mkdir(parents=True, exist_ok=True)
            _note_of(digest).touch()


def _listed_digest(name: str, image: Mapping[str, Any]) -> str | None:
    return next((one for one in image.get("RepoDigests") or () if _repository(one) == _repository(name)), None)


def _is_in_containerd_store(digest: str, image: Mapping[str, Any]) -> bool:
    """Tell the stores apart: an id is the digest of the manifest there, and of the settings in the classic one."""
    return bool(digest.partition("@")[2] == image["Id"])


def _repository(reference: str) -> str:
    """Return the repository without Docker Hub's prefix, which only some engines give."""
    return re.sub(r"^(docker\.io/)?(library/)?", "", parse_repository_tag(reference.partition("@")[0])[0])


def _note_of(digest: str) -> Path:
    return cache_root() / "images" / f"{content_key(digest)}.pulled"
