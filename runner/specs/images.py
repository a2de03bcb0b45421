"""The forms of an image's name that only Apptainer takes."""

from __future__ import annotations

import os
import re

_ARCHIVE = re.compile(r"(?:docker|oci)-archive:.+|.*\.(?:tar|tar\.gz|tgz)")
# No registry's name starts as a path does, and a tag may end in anything.
_IMAGE_FILE = re.compile(r"(?:docker|oci)-archive:(.+)|((?:/|~|\.\.?/).+|(?:.*/)?[^/:]*\.(?:sif|simg|tar|tar\.gz|tgz))")
_OWN_SOURCES = ("docker://", "oras://", "library://", "docker-daemon:")


def image_file(image: str) -> str | None:
    """The path in an image's name, where that names a .sif file or an archive."""
    match = None if image.startswith(_OWN_SOURCES) else _IMAGE_FILE.fullmatch(image)
    return (match[1] or match[2]) if match else None


def is_archive(image: str) -> bool:
    return bool(image_file(image) and _ARCHIVE.fullmatch(image))


def is_only_for_apptainer(image: str) -> bool:
    return image.startswith(_OWN_SOURCES) or image_file(image) is not None


def with_whole_path(image: str, folder: str | os.PathLike[str]) -> str:
    """Make a file's name hold in any folder. Any other image stays as it is."""
    path = image_file(image)
    if path is None:
        return image
    return image.removesuffix(path) + os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
