"""Files from an address or from the Hugging Face hub, each kept in a cache folder with the files that belong to it."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urljoin

from runner.assets.download import DownloadRequest, download, shown
from runner.assets.external_weights import weight_files
from runner.assets.hub import fetch_hub_file
from runner.errors import SetupError
from runner.specs.sources import HubSource, UrlSource
from runner.support import progress, secrets
from runner.support.cache import cache_root, cached_folder, content_key, is_cached

RemoteSource = UrlSource | HubSource

_KIND = "downloads"
_LONGEST_FILE_NAME_BYTES = 200


def fetch(source: RemoteSource) -> Path:
    def fill(folder: Path) -> None:
        if isinstance(source, HubSource):
            _fetch_from_hub(source, folder)
        else:
            _fetch_from_url(source, folder)

    file_name = _file_name(source)
    return cached_folder(_KIND, _key(source), fill) / file_name


def already_fetched(source: RemoteSource) -> Path | None:
    return cache_root() / _KIND / _key(source) / _file_name(source) if is_cached(_KIND, _key(source)) else None


def name_of(source: RemoteSource) -> str:
    return f"{source.repository}/{source.file}" if isinstance(source, HubSource) else shown(source.url)


def _key(source: RemoteSource) -> str:
    """Make the cache key, without the hub's address or a pinned file's query: a mirror or new signature is free."""
    checksum = source.sha256 and source.sha256.lower()
    if isinstance(source, HubSource):
        return content_key(source.repository, source.revision, source.file, sorted(source.with_files), checksum)
    return content_key(shown(source.url) if checksum else source.url, checksum)


def _file_name(source: RemoteSource) -> str:
    if isinstance(source, HubSource):
        return _inside(source.file, named_by=source.repository)
    name = unquote(shown(source.url)).rpartition("/")[2]
    is_usable = name and name.isprintable() and not name.startswith(".")
    return name if is_usable and len(name.encode()) <= _LONGEST_FILE_NAME_BYTES else "download"


def _fetch_from_url(source: UrlSource, folder: Path) -> None:
    name, file = name_of(source), folder / _file_name(source)
    if not re.match(r"https?://", source.url, re.IGNORECASE):
        raise SetupError(f"cannot download {name}", "Give an http:// or https:// address, or a path.")
    address = secrets.with_password(source.url)
    download(DownloadRequest(address, name, source.sha256), file)
    for location in weight_files(file):
        weights = _inside(location, named_by=name)
        if not (folder / weights).exists():
            url = urljoin(address, quote(weights))
            remedies = {404: f"{name} keeps its weights in that file, which must be served beside it."}
            download(DownloadRequest(url, shown(url), remedies=remedies), folder / weights)
            progress.warn(f"no checksum covers {weights}, which holds the weights of {name}")


def _fetch_from_hub(source: HubSource, folder: Path) -> None:
    file = _file_name(source)
    companions = [_inside(name, named_by=source.repository) for name in source.with_files]
    # A branch may move between two requests, so the other files come from this one's commit.
    revision = fetch_hub_file(source.repository, source.revision, file, folder, source.sha256)
    for location in weight_files(folder / file):
        companions.append(posixpath.join(posixpath.dirname(file), _inside(location, named_by=name_of(source))))
    for name in companions:
        if not (folder / name).exists():
            fetch_hub_file(source.repository, revision, name, folder)


def _inside(name: str, *, named_by: str) -> str:
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or not name.isprintable():
        raise SetupError(f"{named_by}: {name!r} is not a file name inside its folder", "dlm fetches no such file.")
    return str(path)
