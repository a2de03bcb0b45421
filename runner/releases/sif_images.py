"""A release's image as a .sif file for Apptainer: taken as it is, or converted once and cached."""

from __future__ import annotations

import gzip
import json
import os
import re
import shutil
import tarfile
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from docker.errors import DockerException
from msgspec.structs import replace

from runner.errors import MachineError, SetupError
from runner.releases import transfers
from runner.releases.contents import contents_of
from runner.releases.images import image_runtime, name_in_registry
from runner.releases.recipes import recipe_of
from runner.specs.images import image_file, is_archive, is_only_for_apptainer
from runner.specs.release import Release, Runtime
from runner.support import apptainer, progress, stopping
from runner.support.cache import cache_root, cached_folder, content_key, file_sha256, is_cached, scratch_folder
from runner.support.docker_client import connect
from runner.support.files import locked, write_atomically
from runner.support.processes import run_process

_KIND = "sif"
_FILE = "image.sif"
_IN_ENGINE = "docker-daemon:"
_TIMEOUT_S = 120
_ON_LOOPBACK = re.compile(r"docker://(localhost|127\.0\.0\.1)[:/]")
_PULL_REMEDY = "Check the image's name. For a private registry, use `apptainer registry login`."


def sif_runtime(release: Release, *, timeout_s: float, registry: str | None = None, refresh: bool = False) -> Runtime:
    """Raises `SetupError`, or `MachineError` without Apptainer."""
    apptainer.find_program()
    converter = _Converter(timeout_s, refresh=refresh)
    name = _name_of(release)
    if image_file(name):
        sif = converter.from_file(name)
    elif name.startswith(_IN_ENGINE):
        sif = converter.from_engine(replace(release, image=name.removeprefix(_IN_ENGINE))) or _last_conversion(name)
    elif is_only_for_apptainer(name):
        sif = converter.pulled(name)
    elif registry:
        sif = converter.from_pushed(release, registry)
    else:
        sif = converter.from_engine(release) or converter.without_engine(release)
    checksum = f"sha256:{file_sha256(sif)}"
    contents = contents_of(checksum, name, sif=sif)
    return Runtime(
        executor="apptainer",
        python=(contents.python,),
        env=_misread_variables(sif, checksum) | release.env,
        image=name,
        image_id=str(sif),
        image_digest=checksum,
        packages=contents.packages,
        build_seconds=converter.seconds,
    )


class _Converter:
    def __init__(self, timeout_s: float, *, refresh: bool) -> None:
        self.seconds = 0.0
        self._deadline = stopping.Deadline(timeout_s)
        self._refresh = refresh

    def from_file(self, image: str) -> Path:
        path = Path(image_file(image) or image)
        try:
            if path.is_dir():
                raise SetupError(f"the image {path} is a folder", "Make a .sif of a sandbox with `apptainer build`.")
            if not path.is_file():
                raise SetupError(f"the image {path} is not a file", "Correct its path; every node must see it there.")
            key = content_key(file_sha256(path))
        except OSError as error:
            raise SetupError(f"the image {path} cannot be read: {error.strerror}") from error
        return self._converted(key, path.name, partial(_as_source, path)) if is_archive(image) else path

    def pulled(self, source: str) -> Path:
        """As with Docker, a name is pulled only when it is absent, or with `dlm build --pull`."""
        if not self._refresh and (known := _known(source)):
            return known
        key = content_key(source, os.urandom(8).hex() if self._refresh else "")
        return _remembered(source, self._converted(key, source, lambda _: source, _PULL_REMEDY))

    def from_pushed(self, release: Release, registry: str) -> Path:
        """The registry is always asked, since a new push keeps the name."""
        source = f"docker://{name_in_registry(registry, release)}"
        try:
            return _remembered(source, self._current(source))
        except SetupError as error:
            if known := _known(source):
                progress.warn(f"{error.cause}; the copy that was pulled before is used")
                return known
            if release.image:
                progress.warn(f"{error.cause}; {release.image} itself is used")
                return self.from_engine(release) or self.without_engine(release)
            remedy = f"Run `dlm build --push {registry}` with the same releases and options."
            raise SetupError(error.cause, remedy, log=error.log) from error

    def from_engine(self, release: Release) -> Path | None:
        """Convert what a Docker engine here has or can build. The nodes, which have none, then find it by its name."""
        try:
            with closing(connect()) as client:
                if release.image:
                    client.images.get(release.image)
        except (MachineError, DockerException, OSError):
            return None
        built = image_runtime(release, timeout_s=self._deadline.timeout_s, refresh=self._refresh)
        self.seconds += built.build_seconds
        sif = self._converted(content_key(built.image_id), _name_of(release), lambda _: f"{_IN_ENGINE}{built.image_id}")
        return _remembered(_IN_ENGINE + _name_of(release), sif)

    def without_engine(self, release: Release) -> Path:
        from_engine = _IN_ENGINE + _name_of(release)
        if release.image and (self._refresh or not _known(from_engine)):
            _note_of(from_engine).unlink(missing_ok=True)
            return self.pulled(f"docker://{release.image}")
        if known := _known(from_engine):
            return known
        remedy = (
            "On a machine with Docker, run `dlm build --push REGISTRY` and then give --registry here, "
            "or `dlm build --executor apptainer` with this DLM_CACHE. Or name an image with --image."
        )
        raise SetupError(f"the release {release.name} has to be built, and Apptainer builds no Dockerfile", remedy)

    def _current(self, source: str) -> Path:
        """Have Apptainer ask for the name's digest. It converts each digest once, into a cache of its own."""
        own_cache = cached_folder(_KIND, content_key(source, os.getuid()), lambda _: None, verify="none")
        with locked(own_cache / "pulling"), scratch_folder("unpacking") as scratch:
            plain = ["--no-https"] if _ON_LOOPBACK.match(source) else []  # as Docker has it
            command = [*apptainer.exec_command(), *plain, source, "/bin/sh", "-c", 'echo "sif: $APPTAINER_CONTAINER"']
            log = self._carry_out(source, command, scratch, _PULL_REMEDY, APPTAINER_CACHEDIR=str(own_cache))
        found = re.search(r"^sif: (.+)$", log, re.MULTILINE)
        if not (found and Path(found[1]).is_relative_to(own_cache.resolve())):
            raise SetupError(f"Apptainer did not keep {source} in its cache", "Unset APPTAINER_DISABLE_CACHE.")
        return Path(found[1])

    def _converted(self, key: str, name: str, source_in: Callable[[Path], str], remedy: str = "") -> Path:
        def convert(folder: Path) -> None:
            with scratch_folder("unpacking") as scratch:
                command = ["apptainer", "--nocolor", "build", "--disable-cache", str(folder / _FILE)]
                self._carry_out(name, [*command, source_in(scratch)], scratch, remedy)

        return cached_folder(_KIND, key, convert) / _FILE

    def _carry_out(self, name: str, command: Sequence[str], scratch: Path, remedy: str, **env: str) -> str:
        started = time.monotonic()
        # An image is unpacked first, which /tmp seldom has room for.
        env["APPTAINER_TMPDIR"] = os.path.abspath(os.environ.get("APPTAINER_TMPDIR") or scratch)
        outcome = transfers.carry_out(f"converting {name} for Apptainer", command, self._deadline, env)
        self.seconds += time.monotonic() - started
        if outcome.ending.timed_out:
            raise SetupError(f"converting {name} for Apptainer ran out of time", "Raise --build-timeout.")
        if not outcome.ending.succeeded:
            raise SetupError(f"cannot convert {name} for Apptainer: {apptainer.complaint(outcome.log)}", remedy)
        return outcome.log


def _name_of(release: Release) -> str:
    return release.image or recipe_of(release).tag


def _as_source(archive: Path, scratch: Path) -> str:
    """Name an archive for `apptainer build`, which takes no compressed one, and no colon in its path."""
    plain = scratch / "image.tar"
    try:
        if _is_gzip(archive):
            with gzip.open(archive) as packed, plain.open("wb") as file:
                shutil.copyfileobj(packed, file)
        else:
            plain.symlink_to(archive)
        with tarfile.open(plain, "r:") as opened:
            names = {os.path.normpath(name) for name in opened.getnames()}
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SetupError(f"the image {archive} is not a whole tar archive", "Copy it again.") from error
    if not names & {"manifest.json", "oci-layout"}:
        raise SetupError(f"the archive {archive} holds no image", "Make it with `docker save` or `podman save`.")
    return f"{'docker' if 'manifest.json' in names else 'oci'}-archive:{plain}"


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _misread_variables(sif: Path, checksum: str) -> dict[str, str]:
    """The image's variables that Apptainer would spoil. It writes them as shell code, escaped twice.

    A `$` is then expanded, and a backquote breaks the whole file.
    """

    def read(folder: Path) -> None:
        assignments: list[str] = []
        for number in re.findall(r"^(\d+) .*JSON", _sif_output("list", sif), re.MULTILINE):
            with suppress(ValueError, AttributeError):
                assignments += json.loads(_sif_output("dump", number, sif)).get("Env") or ()
        all_are_lost = any("`" in text for text in assignments)
        spoilt = (text.partition("=") for text in assignments if all_are_lost or re.search(r'[$"\\]', text))
        (folder / "env.json").write_text(json.dumps({name: value for name, _, value in spoilt}))

    try:
        folder = cached_folder("images", content_key(checksum, "env"), read)
    except SetupError as error:  # it may be a bare file system, which runs all the same
        progress.warn(f"the variables of {sif} cannot be checked: {error.cause}")
        return {}
    return dict(json.loads((folder / "env.json").read_text()))


def _sif_output(*arguments: str | Path) -> str:
    ending = run_process(["apptainer", "--silent", "sif", *arguments], timeout_s=_TIMEOUT_S)
    if not ending.succeeded:
        raise SetupError(apptainer.complaint(ending.output) or f"apptainer sif {ending}")
    return ending.output


def _note_of(source: str) -> Path:
    return cache_root() / _KIND / "names" / content_key(source)


def _known(source: str) -> Path | None:
    """The file that this name last stood for."""
    with suppress(OSError, ValueError):
        place = Path(_note_of(source).read_text())
        if is_cached(_KIND, place.parts[0]) and (cache_root() / _KIND / place).is_file():
            return cache_root() / _KIND / place
    return None


def _last_conversion(source: str) -> Path:
    if known := _known(source):
        return known
    raise SetupError(f"no Docker engine here has {source.removeprefix(_IN_ENGINE)}", "Check the image's name.")


def _remembered(source: str, sif: Path) -> Path:
    try:
        if _known(source) != sif:
            _note_of(source).parent.mkdir(exist_ok=True)
            write_atomically(_note_of(source), bytes(sif.resolve().relative_to((cache_root() / _KIND).resolve())))
    except OSError as error:
        progress.warn(f"other machines will not find {sif} by its name: {error.strerror}")
    return sif
