"""MIGraphX's C API and `ref` target from Debian's packages, without Docker, root or a GPU.

Only Debian's unstable suite has them. They are unpacked into the cache with that suite's C and C++ libraries, and dlm's
own Python is started through that suite's loader.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from runner.errors import SetupError
from runner.specs.release import Runtime
from runner.support import progress, stopping
from runner.support.cache import cached_folder, content_key, is_cached
from runner.support.files import remove_tree
from runner.support.processes import Ending, run_process

PACKAGES = ("libmigraphx-c3", "migraphx-tools")

_KIND = "migraphx-ref"
_SUITE = "sid"
_DEFAULT_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_VERSIONS = "packages.json"
# Gigabytes that only the GPU target needs.
_GPU_PACKAGE = re.compile(r"hip|roc|miopen")
_UNUSED = ("lib/migraphx/lib/libmigraphx_gpu.*", "lib/migraphx/lib/libmigraphx_device.*", "lib/gconv")
_USE_DOCKER = "Or use --executor docker."

# The host's proxy and certificates count. Its hooks, pins and exceptions to signature checks do not.
_APT_SETTINGS = """
#clear APT::Update;
#clear APT::Default-Release;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::CNF;
#clear Acquire::IndexTargets::deb::Contents-deb;
Acquire::Languages "none";
Acquire::AllowInsecureRepositories "false";
APT::Get::AllowUnauthenticated "false";
APT::Update::Error-Mode "any";
Dir::Etc::SourceList "{0}/sources.list";
Dir::Etc::SourceParts "{0}/none";
Dir::Etc::Preferences "{0}/none/preferences";
Dir::Etc::PreferencesParts "{0}/none";
Dir::State "{0}";
Dir::State::Lists "{0}/lists";
Dir::State::status "{0}/status";
Dir::Cache "{0}";
"""


def prepare(*, timeout_s: float) -> Runtime:
    """Unpack the packages unless they are cached, and return the runtime. Raises `SetupError`."""
    folder = unpacked(PACKAGES, timeout_s=timeout_s)
    packages = msgspec.json.decode((folder / _VERSIONS).read_bytes(), type=dict[str, str])
    return Runtime(executor="local", python=(*loader_command(folder), sys.executable), packages=packages)


def check_available() -> None:
    """Raise `SetupError` if the packages are not cached, and this machine lacks what fetches them."""
    if not is_cached(_KIND, _key(PACKAGES)):
        _check_programs()
        _find_keyring()


def describe() -> str:
    state = "cached" if is_cached(_KIND, _key(PACKAGES)) else "about 30 MB to download"
    return f"MIGraphX from Debian {_SUITE} ({state})"


def loader_command(folder: Path, *first: Path) -> tuple[str, ...]:
    """Make the start of a command that uses the unpacked libraries, after those in the `first` folders."""
    libraries = folder / "lib"
    if re.search(r"[:;$]", str(libraries)):
        raise SetupError(f"the loader cannot take the path {libraries}", "Set DLM_CACHE to a path without : ; or $.")
    command = [str(min(libraries.glob("ld-linux*.so*")))]
    command += ["--library-path", ":".join(map(str, (*first, libraries, libraries / "migraphx/lib")))]
    if " " not in str(libraries):  # which would split the list
        # conda's Python looks in its own folder first, where these may be too old.
        command += ["--preload", f"{libraries}/libgcc_s.so.1:{libraries}/libstdc++.so.6"]
    return tuple(command)


def unpacked(packages: Sequence[str], *, timeout_s: float) -> Path:
    """Return a cached folder with the `lib` and `bin` of these packages, and of those that they need on a CPU."""
    return cached_folder(_KIND, _key(packages), lambda folder: _make(folder, packages, timeout_s))


def _key(packages: Sequence[str]) -> str:
    return content_key(list(packages), _SUITE, os.environ.get("DLM_DEBIAN_MIRROR"), os.uname().machine)


def _check_programs() -> None:
    for program in ("apt-get", "apt-cache", "dpkg-deb"):
        if not shutil.which(program):
            raise SetupError(f"without Docker, migraphx-ref needs {program}", f"Install apt. {_USE_DOCKER}")


def _find_keyring() -> Path:
    keyring = Path(os.environ.get("DLM_DEBIAN_KEYRING") or _DEFAULT_KEYRING)
    if not keyring.is_file():
        remedy = f"Install debian-archive-keyring, or name a copy in DLM_DEBIAN_KEYRING. {_USE_DOCKER}"
        raise SetupError(f"Debian's signing keys are not in {keyring}", remedy)
    return keyring


def _make(folder: Path, packages: Sequence[str], timeout_s: float) -> None:
    _check_programs()
    with progress.activity("fetching MIGraphX from Debian"), tempfile.TemporaryDirectory(prefix="dlm-apt-") as scratch:
        apt = _PrivateApt(Path(scratch), stopping.Deadline(timeout_s))
        apt.update()
        archives = apt.download(packages)
        for archive in archives:
            apt.run("dpkg-deb", "--extract", archive, folder / "root")
    min(folder.glob("root/usr/lib/*-linux-gnu")).rename(folder / "lib")
    if (folder / "root/usr/bin").is_dir():
        (folder / "root/usr/bin").rename(folder / "bin")
    for leftover in (folder / "root", *(path for pattern in _UNUSED for path in folder.glob(pattern))):
        remove_tree(leftover)
    versions = {name: unquote(version) for name, version, _ in (archive.name.split("_") for archive in archives)}
    (folder / _VERSIONS).write_bytes(msgspec.json.encode(versions))


class _PrivateApt:
    """apt with a source list and state of its own. It checks the index's signature and each package's checksum."""

    def __init__(self, folder: Path, deadline: stopping.Deadline) -> None:
        self._folder = folder
        self._deadline = deadline
        self._options: tuple[str, ...] = ("-c", str(folder / "apt.conf"))
        keyring = _find_keyring()
        mirror = os.environ.get("DLM_DEBIAN_MIRROR") or self._hosts_mirror()
        if not re.fullmatch(r"[a-z+]+:[^\s#\[\]]+", mirror):
            raise SetupError("DLM_DEBIAN_MIRROR is not an address", "Give one such as https://mirror.example/debian.")
        folder.chmod(0o755)  # under root, apt downloads and checks as a user of its own
        for name in ("lists/partial", "none", "packages"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        own_keyring = shutil.copyfile(keyring, folder / f"keys{keyring.suffix if keyring.suffix == '.asc' else '.gpg'}")
        (folder / "sources.list").touch(0o600)
        (folder / "sources.list").write_text(f"deb [signed-by={own_keyring}] {mirror} {_SUITE} main\n")
        (folder / "apt.conf").write_text(_APT_SETTINGS.format(folder))

    def update(self) -> None:
        ending = self._attempt("apt-get", *self._options, "update")
        if "is expired" in ending.output:
            progress.warn(f"the mirror's index of Debian {_SUITE} has expired; it is used, as its signature is good")
            self._options += ("-o", "Acquire::Check-Valid-Until=false")
            ending = self._attempt("apt-get", *self._options, "update")
        if not ending.succeeded:
            remedy = "Check the network and that debian-archive-keyring is current, or set DLM_DEBIAN_MIRROR."
            raise SetupError(f"cannot get a signed index of Debian {_SUITE}: apt {ending}", remedy, log=ending.output)

    def download(self, packages: Sequence[str]) -> list[Path]:
        # Libraries' package names change with their versions, so the index is asked.
        listing = self.run("apt-cache", *self._options, "depends", "--important", *packages)
        needed = [name for name in re.findall(r"Depends: ([a-z0-9]\S+)", listing) if not _GPU_PACKAGE.search(name)]
        self.run("apt-get", *self._options, "download", *sorted({*packages, *needed, "zlib1g"}))
        return sorted((self._folder / "packages").glob("*.deb"))

    def run(self, *argv: str | Path) -> str:
        ending = self._attempt(*argv)
        if not ending.succeeded:
            raise SetupError(f"cannot fetch MIGraphX from Debian: {argv[0]} {ending}", log=ending.output)
        return ending.output

    def _attempt(self, *argv: str | Path) -> Ending:
        downloads = self._folder / "packages"
        return run_process(
            argv,
            timeout_s=self._deadline.timeout_s,
            env={**os.environ, "LC_ALL": "C"},
            cwd=downloads if downloads.is_dir() else None,
        )

    def _hosts_mirror(self) -> str:
        fields = ("--no-release-info", "--format", "$(COMPONENT) $(REPO_URI)")
        for line in self._attempt("apt-get", "indextargets", *fields).output.splitlines():
            component, _, address = line.partition(" ")
            if component == "main" and urlsplit(address).path.rstrip("/").endswith("/debian"):
                return address
        remedy = f"Set DLM_DEBIAN_MIRROR to one, such as https://mirror.example/debian. {_USE_DOCKER}"
        raise SetupError("this machine's apt sources name no Debian mirror", remedy)
