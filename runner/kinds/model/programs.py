"""Keep the programs that an engine compiled, so that later rounds and runs load them.

A launch leaves them in its own folder. They enter the cache only if it passed, and leave it when a launch goes wrong.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from runner.errors import SetupError
from runner.kinds.model.engine_choice import engine_name, provider_of
from runner.kinds.model.kind import model_of
from runner.kinds.work import LaunchContext
from runner.machine.host import describe_host
from runner.records import Metric, Status, Verdict
from runner.results.store import timestamp
from runner.specs.base import Frozen
from runner.specs.job import Job
from runner.specs.model import BUILD_METRICS, SAVED_PROGRAM
from runner.support.cache import cache_root, cached_folder, content_key, file_sha256
from runner.support.files import UnsafeFile, empty_folder, locked, open_untrusted, remove_tree, write_atomically
from runner.support.units import parse_size, size_text
from runner.worker.engines.ort_options import MIGRAPHX_PROVIDER
from runner.worker.engines.programs import file_stamp, steering_variables
from runner.worker.protocol import PROGRAMS_FOLDER, Programs, Response

DEFAULT_LIMIT = "20g"
_KIND = "programs"
_FILES, _INDEX, _LOCK = "files", "index.json", "index.lock"
_FILE_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}-[\w.+-]+", re.ASCII)
# The provider fails where it cannot save. A launch may hold several programs, each with all the weights.
_ROOM_IN_MODELS = 10
_FIGURES = f"{', '.join(BUILD_METRICS[:-1])} and {BUILD_METRICS[-1]}"


class _Index(Frozen, frozen=True):
    checksums: dict[str, str]
    compiled: str
    metrics: dict[str, Metric]
    """The `BUILD_METRICS` of the launch that compiled."""


@dataclass(frozen=True)
class SavedPrograms:
    """The programs of one model, release, GPU architecture and set of options, as one launch finds them."""

    folder: Path
    limit_bytes: int
    index: _Index | None
    was_damaged: bool

    def for_worker(self, context: LaunchContext, out: str) -> Programs:
        saved = context.mount(self.folder / _FILES, at="/dlm/programs") if self.index else ""
        return Programs(saved, f"{out}/{PROGRAMS_FOLDER}")

    def adopt(self, out: Path, verdict: Verdict, *, adds: bool) -> None:
        """Copy a launch's programs into the cache, beside those that it loaded or else in their place.

        Raises `OSError`, `SetupError` and `UnsafeFile`.
        """
        new = out / PROGRAMS_FOLDER
        names = sorted(filter(_FILE_NAME.fullmatch, os.listdir(new))) if new.is_dir() else []
        if not names:
            return
        cached_folder(_KIND, self.folder.name, lambda folder: (folder / _FILES).mkdir())
        with locked(self.folder / _LOCK):
            index = _read_index(self.folder) if adds else None
            if adds and index is None:  # another launch has found them wrong meanwhile
                return
            if index is None:
                _empty(self.folder)
                index = _Index({}, timestamp(), {n: m for n, m in verdict.metrics.items() if n in BUILD_METRICS})
            checksums = dict(index.checksums)
            try:
                for name in names:
                    checksums[name] = self._copy(out, name)
                write_atomically(self.folder / _INDEX, msgspec.json.encode(replace(index, checksums=checksums)))
            except BaseException:
                _empty(self.folder)
                raise
        _keep_within(self.limit_bytes)

    def discard(self) -> None:
        _discard(self.folder)

    def _copy(self, out: Path, name: str) -> str:
        """Copy one program, and return its checksum. Another launch may be reading the file that it replaces."""
        room_bytes = self.limit_bytes - _size_of(self.folder)
        partial, target = self.folder / _FILES / ".partial", self.folder / _FILES / name
        with open_untrusted(out, f"{PROGRAMS_FOLDER}/{name}", limit_bytes=1 << 62) as source:
            if os.fstat(source.fileno()).st_size > room_bytes:
                raise UnsafeFile(f"it is larger than the {size_text(self.limit_bytes)} that DLM_PROGRAM_LIMIT allows")
            with partial.open("wb") as file:
                shutil.copyfileobj(source, file)
        partial.replace(target)
        return file_sha256(target)


def saved_programs(
    job: Job, context: LaunchContext, model_files: Sequence[Path], content: tuple[str, ...]
) -> SavedPrograms | None:
    """Return where this launch's programs are kept, or None where it just compiles. Raises `SetupError`."""
    if not _may_save(job) or not (limit_bytes := _limit_bytes()):
        return None
    if shutil.disk_usage(context.out).free < _ROOM_IN_MODELS * sum(file.stat().st_size for file in model_files):
        return None
    folder = cache_root() / _KIND / _key(job, context, content)
    index, was_damaged = None, False
    if (folder / _INDEX).exists():
        with suppress(OSError), locked(folder / _LOCK):
            index = _read_index(folder)
            if index and _is_whole(folder, index):
                os.utime(folder / _INDEX)  # the least recently used go first
            else:
                index, was_damaged = None, (folder / _INDEX).exists()
                _empty(folder)
    return SavedPrograms(folder, limit_bytes, index, was_damaged)


def with_programs(verdict: Verdict, response: Response, programs: SavedPrograms | None, out: Path) -> Verdict:
    """Keep or discard a launch's programs as its verdict says, and let the verdict hold no figure of loading."""
    is_loaded, notes, problems = response.loaded_program, [], []
    index = programs.index if programs and is_loaded else None
    if response.refused_program:
        problems.append("a saved program did not load, so the model was compiled again")
    if programs and programs.was_damaged:
        problems.append("a saved program was damaged, so the model was compiled again")
    if programs and verdict.status is Status.PASS:
        try:
            programs.adopt(out, verdict, adds=is_loaded)
        except (OSError, SetupError, UnsafeFile) as error:
            why = error.strerror if isinstance(error, OSError) else getattr(error, "cause", error)
            problems.append(f"the compiled program was not saved: {why}")
    elif programs and verdict.status.is_red:
        programs.discard()
    with suppress(OSError):
        remove_tree(out / PROGRAMS_FOLDER)

    record: dict[str, Any] = {"problems": problems} if problems else {}
    if is_loaded:
        metrics = {name: metric for name, metric in verdict.metrics.items() if name not in BUILD_METRICS}
        verdict = replace(verdict, metrics=metrics)
        record["metrics"] = msgspec.to_builtins(index.metrics) if index else {}
        notes.append(_loading_note(index, is_discarded=verdict.status.is_red))
    if not record:
        return verdict
    return replace(verdict, notes=(*verdict.notes, *notes), details={**verdict.details, SAVED_PROGRAM: record})


def _loading_note(index: _Index | None, *, is_discarded: bool) -> str:
    if index is None:
        return f"the provider's cache held this compiled program, so {_FIGURES} were not measured"
    loaded = f"it ran the program that an earlier launch compiled ({index.compiled}), whose {_FIGURES} these are"
    return f"{loaded}; the next launch compiles again" if is_discarded else f"{loaded}; --recompile measures them again"


def _may_save(job: Job) -> bool:
    spec, name = model_of(job), engine_name(job)
    is_limited = any(metric.has_limit for name, metric in job.metrics.items() if name in BUILD_METRICS)
    if spec.recompile or spec.engine.verbose or is_limited:
        return False
    if name == "ort":
        return provider_of(job) == MIGRAPHX_PROVIDER
    return name in ("migraphx", "onnx-mlir")


def _key(job: Job, context: LaunchContext, content: tuple[str, ...]) -> str:
    spec, runtime = model_of(job), context.runtime
    image = runtime.image_id or runtime.image or ""
    # Apptainer's image is a file, which may be replaced under its name.
    release = (image, file_stamp(Path(image)) if os.path.isabs(image) else "", runtime.python, runtime.packages)
    inherited = {} if runtime.in_container else steering_variables(os.environ)
    environment = (inherited, {name: value for name, value in runtime.env.items() if name != "PATH"}, job.env)
    # A program for the CPU may use all of its instructions, and another processor compiles at another speed.
    hardware = (describe_host().cpu, [(gpu.arch, gpu.name, gpu.compute_units) for gpu in context.gpus])
    engine = (engine_name(job), spec.engine, job.release.target, job.vendor, job.fast_math, spec.nhwc)
    surroundings = (job.container.mounts, job.wrapper, os.getuid())
    return content_key(ascii((content, release, environment, hardware, engine, surroundings)))


def _limit_bytes() -> int:
    try:
        return parse_size(os.environ.get("DLM_PROGRAM_LIMIT") or DEFAULT_LIMIT)
    except ValueError as error:
        raise SetupError(f"DLM_PROGRAM_LIMIT: {error}") from error


def _read_index(folder: Path) -> _Index | None:
    try:
        return msgspec.json.decode((folder / _INDEX).read_bytes(), type=_Index)
    except (OSError, ValueError, msgspec.DecodeError):
        return None


def _is_whole(folder: Path, index: _Index) -> bool:
    try:
        return {file.name: file_sha256(file) for file in (folder / _FILES).iterdir()} == index.checksums
    except OSError:
        return False


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in (folder / _FILES).iterdir())


def _empty(folder: Path) -> None:
    """Remove an entry's programs. Its folders stay, since a container may be about to mount them."""
    (folder / _INDEX).unlink(missing_ok=True)
    (folder / _FILES).mkdir(exist_ok=True)
    empty_folder(folder / _FILES)


def _discard(folder: Path) -> None:
    if (folder / _INDEX).exists():
        with suppress(OSError), locked(folder / _LOCK):
            _empty(folder)


def _keep_within(limit_bytes: int) -> None:
    entries = []
    for index in (cache_root() / _KIND).glob(f"*/{_INDEX}"):
        with suppress(OSError):  # another run is changing it
            entries.append((index.stat().st_mtime, _size_of(index.parent), index.parent))
    total_bytes = 0
    for _, size_bytes, folder in sorted(entries, reverse=True):
        total_bytes += size_bytes
        if total_bytes > limit_bytes:
            _discard(folder)
