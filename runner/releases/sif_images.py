"""A release's image as a .sif file for Apptainer: taken as it is, or converted once and cached."""

from __future__ import annotations

import os
import tarfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from docker.errors import DockerException

from runner.errors import MachineError, SetupError
from runner.releases import transfers
from runner.releases.contents import contents_of
from runner.releases.images import image_runtime, name_in_registry
from runner.releases.recipes import recipe_of
from runner.specs.images import image_file, is_only_for_apptainer
from runner.specs.release import Release, Runtime
from runner.support import apptainer, progress, stopping
from runner.support.cache import cache_root, cached_folder, content_key, file_sha256, is_cached, scratch_folder
from runner.support.docker_client import connect
from runner.support.files import write_atomically

_KIND = "sif"
_FILE = "image.sif"


def sif_runtime(release: Release, *, timeout_s: float, registry: str | None = None, refresh: bool = False) -> Runtime:
    """Raises `SetupError`, or `MachineError` without Apptainer."""
    apptainer.find_program()
    converter = _Converter(timeout_s, refresh=refresh)
    name = release.image or recipe_of(release).tag
    if path := image_file(name):
        sif = converter.from_file(Path(path))
    elif is_only_for_apptainer(name):
        sif = converter.pulled(name, name)
    elif registry:
        sif = converter.from_pushed(release, name, registry)
    else:
        sif = converter.from_engine(release, name) or converter.without_engine(release, name)
    checksum = f"sha256:{file_sha256(sif)}"
    contents = contents_of(checksum, name, sif=sif)
    return Runtime(
        executor="apptainer",
        python=(contents.python,),
        env=release.env,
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

    def from_file(self, path: Path) -> Path:
        try:
            if not path.is_file():
                raise SetupError(f"the image {path} is not a file", "Correct its path; every node must see it there.")
            if path.suffix == ".sif":
                return path
            return self._converted(content_key(file_sha256(path)), path.name, lambda folder: _as_source(path, folder))
        except OSError as error:
            raise SetupError(f"the image {path} cannot be read: {error.strerror}") from error

    def pulled(self, source: str, name: str) -> Path:
        """As with Docker, a name is pulled only when it is absent, or with `dlm build --pull`."""
        if not self._refresh and (known := _known(source)):
            return known
        key = content_key(source, os.urandom(8).hex() if self._refresh else "")
        return _remembered(source, self._converted(key, name, lambda _: source))

    def from_pushed(self, release: Release, name: str, registry: str) -> Path:
        try:
            return self.pulled(f"docker://{name_in_registry(registry, release)}", name)
        except SetupError as error:
            if release.image:
                return self.from_engine(release, name) or self.without_engine(release, name)
            remedy = f"Run `dlm build --push {registry}` with the same releases and options."
            raise SetupError(error.cause, remedy, log=error.log) from error

    def from_engine(self, release: Release, name: str) -> Path | None:
        """Convert what a Docker engine here has or can build. The nodes, which have none, then find it by its name."""
        try:
            with closing(connect()) as client:
                if release.image:
                    client.images.get(name)
        except (MachineError, DockerException, OSError):
            return None
        built = image_runtime(release, timeout_s=self._deadline.timeout_s, refresh=self._refresh)
        self.seconds += built.build_seconds
        sif = self._converted(content_key(built.image_id), name, lambda _: f"docker-daemon:{built.image_id}")
        return _remembered(f"docker://{name}", sif)

    def without_engine(self, release: Release, name: str) -> Path:
        if release.image:
            return self.pulled(f"docker://{name}", name)
        if known := _known(f"docker://{name}"):
            return known
        remedy = (
            "On a machine with Docker, run `dlm build --push REGISTRY` and then give --registry here, "
            "or `dlm build --executor apptainer` with this DLM_CACHE. Or name an image with --image."
        )
        raise SetupError(f"the release {release.name} has to be built, and Apptainer builds no Dockerfile", remedy)

    def _converted(self, key: str, name: str, source_in: Callable[[Path], str]) -> Path:
        def convert(folder: Path) -> None:
            started = time.monotonic()
            # An image is unpacked first, which /tmp seldom has room for.
            with scratch_folder("unpacking") as scratch:
                env = {"APPTAINER_TMPDIR": os.environ.get("APPTAINER_TMPDIR") or str(scratch)}
                command = [
                    "apptainer",
                    "--nocolor",
                    "build",
                    "--disable-cache",
                    str(folder / _FILE),
                    source_in(scratch),
                ]
                outcome = transfers.carry_out(f"converting {name} for Apptainer", command, self._deadline, env)
            if not outcome.ending.succeeded:
                cause = "it ran out of time" if outcome.ending.timed_out else apptainer.complaint(outcome.log)
                remedy = "Check the image's name. For a private registry, use `apptainer registry login`."
                raise SetupError(f"cannot convert {name} for Apptainer: {cause}", remedy, log=outcome.log)
            self.seconds += time.monotonic() - started

        return cached_folder(_KIND, key, convert) / _FILE


def _as_source(archive: Path, scratch: Path) -> str:
    """Name an archive for `apptainer build`, by a link, since a colon in its path would start a tag."""
    try:
        with tarfile.open(archive) as opened:
            names = {os.path.normpath(name) for name in opened.getnames()}
    except (tarfile.TarError, EOFError) as error:
        raise SetupError(f"the image {archive} is not a whole tar archive", "Copy it again.") from error
    if not names & {"manifest.json", "oci-layout"}:
        raise SetupError(f"the archive {archive} holds no image", "Make it with `docker save` or `podman save`.")
    (scratch / "image.tar").symlink_to(archive)
    return f"{'docker' if 'manifest.json' in names else 'oci'}-archive:{scratch / 'image.tar'}"


def _note_of(source: str) -> Path:
    return cache_root() / _KIND / "names" / content_key(source)


def _known(source: str) -> Path | None:
    """The file that this name last stood for."""
    with suppress(OSError, ValueError):
        if is_cached(_KIND, key := _note_of(source).read_text()):
            return cache_root() / _KIND / key / _FILE
    return None


def _remembered(source: str, sif: Path) -> Path:
    try:
        _note_of(source).parent.mkdir(exist_ok=True)
        write_atomically(_note_of(source), sif.parent.name.encode())
    except OSError as error:
        progress.warn(f"other machines will not find {sif} by its name: {error.strerror}")
    return sif
