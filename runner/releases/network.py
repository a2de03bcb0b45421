"""What this machine needs in order to download: its proxies, private certificate authorities and package index."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from docker.utils.config import load_general_config
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from runner.errors import SetupError
from runner.support.pip_settings import pip_settings

MAX_CERTIFICATE_BYTES = 80_000
"""They travel in one environment variable, which Linux limits to 128 KiB."""

PROXY_VARIABLES = tuple(
    spelling
    for kind in ("http", "https", "ftp", "all", "no")
    for spelling in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
)

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_ADDED_TO_THE_SYSTEM = (
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/trust/anchors",
)
_SHIPPED_WITH_THE_SYSTEM = "/usr/share/ca-certificates/mozilla"
_PIP_OPTIONS = (
    "index-url",
    "extra-index-url",
    "trusted-host",
    "find-links",
    "proxy",
    "timeout",
    "retries",
)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


@dataclass(frozen=True)
class NetworkSettings:
    proxies: dict[str, str]
    pip_env: dict[str, str]
    certificates: str
    """The authorities that an image would not know, as PEM."""


def host_network(build_args: Mapping[str, str]) -> NetworkSettings:
    pip = {name: " ".join(value.split()) for name, value in pip_settings().items()}
    # A folder of wheels is not there inside a build.
    pip["find-links"] = " ".join(link for link in pip.get("find-links", "").split() if link.startswith("http"))
    pip_env = {f"PIP_{name.upper().replace('-', '_')}": pip[name] for name in _PIP_OPTIONS if pip.get(name)}
    return NetworkSettings(_proxies(build_args), pip_env, _private_certificates(pip.get("cert", "")))


def _proxies(build_args: Mapping[str, str]) -> dict[str, str]:
    """Find proxies in the arguments, the environment or Docker's `config.json`, and set them in both cases."""
    configured = load_general_config().get("proxies", {}).get("default", {})
    proxies = {}
    for name in PROXY_VARIABLES:
        in_config = configured.get(name.lower().replace("_proxy", "Proxy"))
        given = (source.get(spelling) for source in (build_args, os.environ) for spelling in (name, name.swapcase()))
        if value := next(filter(None, given), in_config):
            proxies[name] = value
    return proxies


def _private_certificates(pip_bundle: str) -> str:
    added = _certificates(path for folder in _ADDED_TO_THE_SYSTEM for path in Path(folder).rglob("*"))
    if chosen := os.environ.get("DLM_CA_BUNDLE"):
        if not (added := _certificates([Path(chosen).expanduser()])):
            raise SetupError(f"DLM_CA_BUNDLE names {chosen}, which holds no certificate", "Give it a PEM file.")
        trusted = set()
    else:
        trusted = _certificates(map(Path, filter(None, [pip_bundle, *map(os.environ.get, _BUNDLE_VARIABLES)])))
    public = _certificates(Path(_SHIPPED_WITH_THE_SYSTEM).glob("*")) | _certificates([Path(DEFAULT_CA_BUNDLE_PATH)])
    text = "".join(map(_as_pem, sorted(added | (trusted - public))))
    if len(text) > MAX_CERTIFICATE_BYTES:
        cause = f"the private certificates take {len(text):,} bytes, and the limit is {MAX_CERTIFICATE_BYTES:,}"
        raise SetupError(cause, "Set DLM_CA_BUNDLE to a file with only those that downloads need.")
    return text


def _certificates(paths: Iterable[Path]) -> set[str]:
    found: set[str] = set()
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            found.update("".join(body.split()) for body in _CERTIFICATE.findall(path.read_text(errors="replace")))
    return found


def _as_pem(body: str) -> str:
    lines = "\n".join(body[start : start + 64] for start in range(0, len(body), 64))
    return f"-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n"
