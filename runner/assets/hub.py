"""Fetch one file of the Hugging Face hub, with the settings that the hub's own client takes from the environment.

The client gives the token and its cache, but not the transfer: `hf_hub_download` never gives up on a trickle, checks
no checksum, ignores REQUESTS_CA_BUNDLE, and refuses a mirror that is a plain file server.
"""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from urllib.parse import quote

from runner.assets.download import DownloadRequest, download, shown, verify
from runner.errors import SetupError
from runner.support import secrets

_DEFAULT_ENDPOINT = "https://huggingface.co"


def fetch_hub_file(repository: str, revision: str, file: str, folder: Path, sha256: str | None = None) -> str:
    """Fetch a file into the folder. Returns its commit, where the hub names it, and else the revision."""
    endpoint, token = (os.environ.get("HF_ENDPOINT") or _DEFAULT_ENDPOINT).rstrip("/"), _token()
    access = "that your token may read it" if token else "set HF_TOKEN if it is private or gated"
    denied = f"Check the repository's name, and {access}."
    missing = f"Check that {repository} on {shown(endpoint)} has that file at revision {revision}."
    request = DownloadRequest(
        url=f"{endpoint}/{quote(repository)}/resolve/{quote(revision, safe='')}/{quote(file)}",
        name=f"{repository}/{file}",
        sha256=sha256,
        token=token,
        remedies={401: denied, 403: denied, 404: missing},
        timeout_variables=("DLM_DOWNLOAD_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"),
    )
    if not _is_set("HF_HUB_OFFLINE"):
        return download(request, folder / file).commit or revision
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_in_hub_cache(repository, revision, file), folder / file)
    verify(request, folder / file, sha256)
    return revision


def _token() -> str | None:
    from huggingface_hub import get_token

    try:
        token = None if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") else get_token()
    except Exception as error:  # it may read a file or sign in somewhere, and each version has other errors for that
        cause = f"cannot get the Hugging Face token ({type(error).__name__})"
        raise SetupError(cause, "Sign in again, or set HF_TOKEN.") from None
    if not token:
        return None
    secrets.hide(token)
    if not re.fullmatch(r"[!-~]+", token):
        raise SetupError("the Hugging Face token holds a space, or a character that no token has", "Check HF_TOKEN.")
    return token


def _in_hub_cache(repository: str, revision: str, file: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    try:
        path = try_to_load_from_cache(repository, file, revision=revision)
    except ValueError as error:
        raise SetupError(f"{repository} is not the name of a repository: {error}") from None
    if not isinstance(path, str):
        cause = f"{repository}/{file} is neither in dlm's cache nor in the hub client's, and HF_HUB_OFFLINE is set"
        raise SetupError(cause, "Run once without it.")
    return path


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "on", "yes", "true")
