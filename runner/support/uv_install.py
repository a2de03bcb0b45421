"""Have uv install what pip would, from where pip would.

uv reads none of pip's settings: https://docs.astral.sh/uv/pip/compatibility/. Whatever is not known here to mean the
same to both raises `NeedsPip`.
"""

from __future__ import annotations

import csv
import ipaddress
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PASSED_ON = (
    *("index-url", "extra-index-url", "no-index", "find-links", "trusted-host", "pre", "only-binary", "constraint"),
    *("cert", "client-cert", "proxy", "timeout", "retries", "keyring-provider"),
)
# These concern pip's output, its cache, or packages that are already there; or dlm overrides them for pip too.
_WITHOUT_EFFECT = (
    *("quiet", "verbose", "no-color", "progress-bar", "no-input", "root-user-action", "disable-pip-version-check"),
    *("no-warn-script-location", "no-warn-conflicts", "no-python-version-warning", "cache-dir", "no-cache-dir"),
    *("upgrade", "upgrade-strategy", "force-reinstall", "ignore-installed", "exists-action", "resume-retries"),
    *("user", "no-user", "compile", "no-compile", "require-virtualenv", "require-venv", "break-system-packages"),
)
_SWITCHES = ("no-index", "pre", "prefer-binary", "require-hashes", "no-deps", "ignore-requires-python")
_ON = ("y", "yes", "t", "true", "on", "1")
_OFF = ("n", "no", "f", "false", "off", "0")
_SHORT_OPTIONS = {"-i": "--index-url", "-f": "--find-links"}
_COMMENT = re.compile(r"(^|\s+)#.*")
_OPTION = re.compile(r"(^|\s)-")
_HOST_AND_PORT = re.compile(r"[\w.-]+(:\d+)?")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
# uv waits up to half a minute between tries. If these are too few, pip follows with all of its own.
_MAX_RETRIES = 2


class NeedsPip(Exception):
    """Only pip gives what was asked for. The text says why, and quotes no value, since that may hold a password."""


@dataclass(frozen=True)
class UvInstall:
    command: list[str]
    """It lacks only `--python`."""
    env: dict[str, str]


@dataclass
class _Sources:
    """Where packages come from, and which of them count."""

    index: str
    """Empty for the usual one."""
    extra_indexes: list[str]
    no_index: bool
    links: list[str]
    trusted_hosts: list[str]
    pre: bool
    only_binary: list[str] = field(default_factory=list)


def uv_install(lines: Sequence[str], settings: Mapping[str, str], scratch: Path) -> UvInstall:
    """Translate the lines of a requirements file and pip's settings. uv keeps all but the environment in `scratch`."""
    settings = _effective(settings)
    sources = _Sources(
        index=settings.get("index-url", ""),
        extra_indexes=settings.get("extra-index-url", "").split(),
        no_index="no-index" in settings,
        links=settings.get("find-links", "").split(),
        trusted_hosts=settings.get("trusted-host", "").split(),
        pre="pre" in settings,
        only_binary=[settings.get("only-binary", "")],
    )
    listing = scratch / "requirements.txt"
    listing.write_text("".join(f"{line}\n" for line in _take_options(lines, sources)), encoding="utf-8")

    command = [_program(), "pip", "install", "--no-config", "--no-sources", "--no-python-downloads", "--color=never"]
    # The cache goes with `scratch`, so the environment is left with the only link to each file.
    command += [f"--cache-dir={scratch / 'cache'}", "--link-mode=hardlink", "--system-certs"]
    command += ["--index-strategy=unsafe-best-match", f"--requirements={listing}"]
    command += _choice_options(sources) + _constraint_options(settings.get("constraint", "").split(), scratch)

    env = {name: value for name, value in os.environ.items() if not _is_withheld(name)}
    env |= {"UV_CREDENTIALS_DIR": str(scratch / "logins"), "UV_NO_HF_TOKEN": "1", "UV_NO_WRAP": "1"}
    env |= _address_variables(sources) | _certificate_variables(settings, scratch)
    env |= _proxy_variables(settings.get("proxy", "")) | _patience_variables(settings)
    return UvInstall(command, env)


def check_installed(folder: Path) -> None:
    """Raise `NeedsPip` where uv has filled an environment as pip would not have."""
    owners: dict[str, tuple[str, str]] = {}
    for info in sorted(folder.glob("lib/*/site-packages/*.dist-info")):
        package = info.name.partition("-")[0]
        _check_python_bound(package, info / "METADATA", folder)
        # uv writes packages side by side, so onnxruntime and onnxruntime-gpu would end as a mix of both.
        with (info / "RECORD").open(encoding="utf-8", errors="replace", newline="") as record:
            for name, checksum, *_ in (row for row in csv.reader(record) if len(row) > 1):
                owner, its_checksum = owners.setdefault(name, (package, checksum))
                if owner != package and not (checksum and checksum == its_checksum):
                    raise NeedsPip(f"{owner} and {package} both have {name}, and uv installs in no set order")


def _check_python_bound(package: str, metadata: Path, folder: Path) -> None:
    """uv ignores an upper bound in `Requires-Python`."""
    headers = metadata.read_text(encoding="utf-8", errors="replace").partition("\n\n")[0]
    bound = re.search(r"^Requires-Python:(.*(<|~=|==).*)", headers, re.MULTILINE | re.IGNORECASE)
    if not bound:
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    version = re.findall(r"^version = (.+)", (folder / "pyvenv.cfg").read_text(errors="replace"), re.MULTILINE)[0]
    try:
        fits = SpecifierSet(bound[1]).contains(version)
    except InvalidSpecifier:  # which pip ignores too
        return
    if not fits:
        raise NeedsPip(f"uv took a version of {package} that is not for Python {version}")


def _program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise NeedsPip("uv is not installed beside dlm") from None


def _effective(settings: Mapping[str, str]) -> dict[str, str]:
    """Leave out the settings that change nothing, and refuse those that uv lacks."""
    effective = {}
    for name, value in settings.items():
        if name in _WITHOUT_EFFECT or (name in _SWITCHES and value.lower() in _OFF):
            continue
        if name not in _PASSED_ON or (name in _SWITCHES and value.lower() not in _ON):
            raise _lacking(name)
        effective[name] = value
    # Without a prompt, pip's `auto` asks no keyring either.
    if effective.get("keyring-provider", "auto") not in ("auto", "disabled"):
        raise _lacking("keyring-provider")
    return effective


def _lacking(setting: str) -> NeedsPip:
    return NeedsPip(f"pip's setting `{setting}` cannot be passed to uv")


def _take_options(lines: Iterable[str], sources: _Sources) -> list[str]:
    """Apply the lines that are options, and return the others. uv would skip some, and rank the rest below settings."""
    requirements = []
    for line in (_COMMENT.sub("", line).strip() for text in lines for line in text.splitlines()):
        if line.startswith("-"):
            _apply_option(line, sources)
        elif _OPTION.search(line) or line.endswith("\\"):
            raise NeedsPip("a requirement has options of its own")
        else:
            requirements.append(line)
    return requirements


def _apply_option(line: str, sources: _Sources) -> None:
    line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda variable: os.environ.get(variable[1]) or variable[0], line)
    try:
        first, *values = shlex.split(line)
    except ValueError:
        raise NeedsPip("an option among the requirements has an unclosed quote") from None
    name, equals, attached = first.partition("=")
    if equals:
        values.insert(0, attached)
    match _SHORT_OPTIONS.get(name, name), values:
        case "--index-url", [address]:
            sources.index, sources.extra_indexes = address, []  # as in pip, it replaces them all
        case "--extra-index-url", [address]:
            sources.extra_indexes.append(address)
        case "--no-index", []:
            sources.no_index = True
        case "--find-links", [address]:
            sources.links.append(address)
        case "--trusted-host", [host]:
            sources.trusted_hosts.append(host)
        case "--pre", []:
            sources.pre = True
        case "--only-binary", [packages]:
            sources.only_binary.append(packages)
        case _:
            option = re.findall(r"^--[a-z-]*|^-.?", name)[0]
            raise NeedsPip(f"the line with `{option}` cannot be passed to uv")


def _choice_options(sources: _Sources) -> list[str]:
    packages = [name.strip() for name in ",".join(sources.only_binary).split(",") if name.strip()]
    if ":none:" in packages:
        raise _lacking("only-binary")
    options = [f"--only-binary={name}" for name in packages]
    if sources.no_index:
        options.append("--no-index")
    if sources.pre:
        options.append("--prerelease=allow")
    return options


def _constraint_options(files: Sequence[str], scratch: Path) -> list[str]:
    if not files:
        return []
    try:
        text = "\n".join(Path(file).read_text(encoding="utf-8-sig") for file in files)
    except (OSError, UnicodeDecodeError):
        raise NeedsPip("pip's setting `constraint` names no UTF-8 file on this machine") from None
    if any(_OPTION.search(_COMMENT.sub("", line)) for line in text.splitlines()):
        raise NeedsPip("a file in pip's setting `constraint` has options")
    joined = scratch / "constraints.txt"
    joined.write_text(text, encoding="utf-8")
    # uv splits the value of these options at spaces, which an address does not have.
    return [f"--constraints={joined.as_uri()}", f"--build-constraints={joined.as_uri()}"]


def _is_withheld(variable: str) -> bool:
    """Tell whether a variable would set uv up in a way that pip does not share."""
    is_of_python = variable in ("PYTHONPATH", "PYTHONHOME")
    is_of_uv = variable.startswith("UV_") or variable in ("SSL_CLIENT_CERT", "HTTP_TIMEOUT")
    return is_of_python or is_of_uv or variable.lower() in _PROXY_VARIABLES


def _address_variables(sources: _Sources) -> dict[str, str]:
    """Addresses go in variables, since anyone on the machine can read a process's arguments."""
    if not all(_HOST_AND_PORT.fullmatch(host) for host in sources.trusted_hosts):
        raise _lacking("trusted-host")
    trusted = [host.lower() for host in sources.trusted_hosts]
    links = [_address(link, trusted) for link in sources.links if _has_packages(link)]
    if any("," in link for link in links):
        raise _lacking("find-links")
    variables = {"UV_INSECURE_HOST": " ".join(trusted), "UV_FIND_LINKS": ",".join(links)}
    if not sources.no_index:
        variables["UV_EXTRA_INDEX_URL"] = " ".join(_address(index, trusted) for index in sources.extra_indexes)
        if sources.index:
            variables["UV_INDEX_URL"] = _address(sources.index, trusted)
    return {name: value for name, value in variables.items() if value}


def _local_path(location: str) -> Path | None:
    if location.startswith("file:"):
        return Path(unquote(re.sub(r"^file:(//(localhost)?)?", "", location)))
    return None if "://" in location else Path(os.path.expanduser(location))


def _has_packages(link: str) -> bool:
    """Tell whether pip would look there. It skips a folder that is missing, where uv fails."""
    path = _local_path(link)
    if path is None:
        return True
    if os.path.isdir(path) and any(path.glob("*.htm*")):
        raise NeedsPip("a folder in `find-links` has pages, which uv does not read")
    return os.path.exists(path)


def _address(location: str, trusted_hosts: Sequence[str]) -> str:
    if path := _local_path(location):
        return path.absolute().as_uri()
    try:
        parts = urlsplit(location)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise NeedsPip("the address of an index is malformed") from None
    if re.search(r"\s", location):
        raise NeedsPip("the address of an index has a space")
    is_trusted = host in trusted_hosts or f"{host}:{port}" in trusted_hosts or _is_loopback(host)
    if parts.scheme != "https" and not (parts.scheme == "http" and is_trusted):
        raise NeedsPip("uv would use an index that is neither https nor a `trusted-host`")
    return location


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _certificate_variables(settings: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Trust the authorities that are named to pip. Where none is, uv takes the system's."""
    variables = {}
    if "client-cert" in settings:
        variables["SSL_CLIENT_CERT"] = os.path.expanduser(settings["client-cert"])
    of_requests = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    named = {Path(os.path.expanduser(name)) for name in (settings.get("cert"), of_requests) if name}
    if not named:
        return variables
    try:
        bundle = b"\n".join(path.read_bytes() for path in sorted(named) if not path.is_dir())
    except OSError:
        raise NeedsPip("a file of certificates cannot be read") from None
    variables["SSL_CERT_DIR"] = os.pathsep.join(str(path) for path in named if path.is_dir())
    variables["SSL_CERT_FILE"] = ""
    if bundle:
        (scratch / "authorities.pem").write_bytes(bundle)
        variables["SSL_CERT_FILE"] = str(scratch / "authorities.pem")
    elif not variables["SSL_CERT_DIR"]:
        raise NeedsPip("a file of certificates is empty")
    return variables


def _proxy_variables(proxy: str) -> dict[str, str]:
    # Python prefers the name in lower case, and uv the one in upper case.
    given = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in _PROXY_VARIABLES}
    if proxy:
        # Which of them wins depends on the version of pip.
        if any(value not in ("", proxy) for name, value in given.items() if name != "no_proxy"):
            raise NeedsPip("pip's setting `proxy` and the proxy variables differ")
        given = {"http_proxy": proxy, "https_proxy": proxy}
    return {spelling: value for name, value in given.items() if value for spelling in (name, name.upper())}


def _patience_variables(settings: Mapping[str, str]) -> dict[str, str]:
    try:
        variables = {"UV_HTTP_RETRIES": str(min(int(settings.get("retries", _MAX_RETRIES)), _MAX_RETRIES))}
        if "timeout" in settings:
            seconds = str(math.ceil(float(settings["timeout"])))
            variables |= {"UV_HTTP_TIMEOUT": seconds, "UV_HTTP_CONNECT_TIMEOUT": seconds}
    except (ValueError, OverflowError):
        raise NeedsPip("pip's setting `timeout` or `retries` is not a number") from None
    return variables
