"""Find the compiled programs that an earlier launch saved, and leave new ones for the host to keep.

The host gives each model, release, GPU architecture and set of options a folder. A file's name adds what only the
worker knows: `BUILD-COMPILER-NAME`, where BUILD stands for the shapes and the environment, and COMPILER for the
files of the compiler that is really loaded.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from runner.worker.engines.native import loaded_libraries
from runner.worker.journal import Journal
from runner.worker.protocol import Programs, Request

MAX_PROGRAMS = 16
"""For one model. Each holds the weights, and a task may have a shape for every batch."""

_STEERING = (
    *("MIGRAPHX_", "ORT_", "MIOPEN_", "ROCBLAS_", "HIPBLASLT_", "TENSILE_", "MLIR_", "ONNX_MLIR_"),
    *("ROCM_", "HSA_", "HIP_", "HIPRTC_", "AMD_", "LD_LIBRARY_PATH", "LD_PRELOAD"),
)


def steering_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that may change what a compiler makes. One that names a file stands for its content too."""
    return {
        name: f"{value} {file_stamp(Path(value))}" if os.path.isfile(value) else value
        for name, value in sorted(environment.items())
        if name.startswith(_STEERING) and not name.endswith("_VISIBLE_DEVICES")
    }


def file_stamp(path: Path) -> str:
    """Tell one build of a file from another without reading it. A developer's builds all have one version."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{path.name} {status.st_size} {status.st_mtime_ns}"


def migraphx_files() -> list[Path]:
    """List the loaded files of MIGraphX and its provider, and those that MIGraphX loads only when it needs them."""
    cores = loaded_libraries("libmigraphx.so")
    beside = [path for core in cores for path in core.parent.glob("libmigraphx*")]
    return [*beside, *loaded_libraries("libmigraphx_c."), *loaded_libraries("libonnxruntime_providers_migraphx")]


class ProgramStore:
    """The saved programs of one model. A `build` is whatever tells its programs apart, such as their shapes."""

    def __init__(self, folders: Programs, request: Request, journal: Journal) -> None:
        self._saved = Path(folders.saved) if folders.saved else None
        self._new = Path(folders.new)
        self._journal = journal
        self._model = (request.model.identity, steering_variables(os.environ))
        self._builds: set[str] = set()

    def find(self, build: object) -> list[Path]:
        """Return the files that were saved for this build, by whichever compiler.

        A launch that began by compiling loads nothing, so that all of its figures are those of compiling.
        """
        if self._saved is None or (self._builds and not self._journal.response.loaded_program):
            return []
        return sorted(self._saved.glob(f"{_digest(self._model, build)}-*"))

    def record(self, build: object, *, is_loaded: bool) -> None:
        """Say how a build is made. It is written at once, since loading may be what kills the worker."""
        if self._builds <= {key := _digest(self._model, build)}:
            self._journal.update(loaded_program=is_loaded)
            self._journal.save()
        self._builds.add(key)

    def record_refusal(self) -> None:
        self._journal.update(refused_program=True)

    @property
    def has_room(self) -> bool:
        return len(self._builds) <= MAX_PROGRAMS

    def keep(self, build: object, compiler: Iterable[Path], file: Path) -> None:
        """Move a new program to where the host looks for it."""
        name = f"{_digest(self._model, build)}-{_compiler_digest(compiler)}-{file.name}"
        partial = self._new / f".{os.urandom(4).hex()}.partial"
        try:
            self._new.mkdir(exist_ok=True)
            shutil.move(str(file), partial)
            partial.replace(self._new / name)
        except OSError as error:
            self._journal.note(f"the compiled program could not be saved: {error.strerror}")
            with suppress(OSError):
                partial.unlink()


def store_for(request: Request, journal: Journal) -> ProgramStore | None:
    return ProgramStore(request.programs, request, journal) if request.programs else None


def made_by(compiler: Iterable[Path], files: Iterable[Path]) -> list[Path]:
    """Return those of the saved files that this very compiler made."""
    digest = _compiler_digest(compiler)
    return [file for file in files if file.name.split("-")[1] == digest]


def own_name(saved: Path) -> str:
    """Return the name that the engine gave a saved file."""
    return saved.name.split("-", 2)[-1]


def _compiler_digest(files: Iterable[Path]) -> str:
    return _digest(sorted(set(map(file_stamp, files))))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
