"""Make a job's inputs and reference once, in a child process, and find them again by content."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.accuracy.blocks import map_file
from runner.accuracy.graph.model_files import weight_checksums
from runner.accuracy.inputs.stored_layout import set_folders, value_files
from runner.accuracy.model_info import (
    FACTS_FILE,
    Habit,
    ModelInfo,
    Part,
    ReferenceRequest,
    sample_file,
)
from runner.assets.external_weights import with_weights
from runner.errors import SetupError
from runner.specs.model import EngineSpec, ModelSpec, Tolerance
from runner.specs.sources import PathSource
from runner.support import progress
from runner.support.cache import cached_folder, content_key, file_sha256
from runner.support.cached_child import ChildResult, run_child
from runner.support.units import duration_text
from runner.worker.values import Values

# Raise it with any change to the inputs that are drawn, or to what an entry holds.
_METHOD = 17
_KIND = "references"
_LOG_FILE = "log.txt"
_LARGEST_SMALL_CASE_BYTES = 1 << 20


@dataclass(frozen=True)
class CachedReference:
    folder: Path
    facts: ModelInfo

    @property
    def log(self) -> Path:
        """What the reference printed."""
        return self.folder / _LOG_FILE

    def path(self, part: Part, group: int = 0, sample: int = 0) -> Path:
        return self.folder / sample_file(part, group, sample)

    def values(self, part: Part, group: int = 0, sample: int = 0) -> Values:
        """Load one of a sample's files. The result is empty where the reference left no such file."""
        path = self.path(part, group, sample)
        return map_file(path) if path.exists() else {}


class _Died(Exception):
    """The reference's process ended early, and left these inputs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder


@cache
def reference_version() -> str:
    """The distribution and version of the onnxruntime that makes references."""
    from importlib import metadata, util

    package = util.find_spec("onnxruntime")
    places = [str(Path(package.origin).parent.parent)] if package and package.origin else []
    found = [info for place in places for info in Path(place).glob("onnxruntime*.dist-info")]
    builds = [
        metadata.PathDistribution(info) for info in found if "genai" not in info.name and "extens" not in info.name
    ]
    return f"onnxruntime {builds[0].version}" if builds else f"onnxruntime {metadata.version('onnxruntime')}"


def prepare_reference(request: ReferenceRequest, *, timeout_s: float) -> CachedReference:
    """Return a job's inputs and reference, from the cache where they are there. Raises `SetupError`.

    A model that the reference cannot run still gets inputs, and groups with a `problem`.
    """
    request = replace(request, spec=_deciding_part(request.spec))
    try:
        key = _key_of(request)
        prepared = _cached(request, key, timeout_s)
        # Only the entry knows which files hold the weights, so those can enter the key no sooner.
        info = prepared.facts
        weights = weight_checksums(Path(request.model), info.weights)
        others = weight_checksums(Path(request.reference_model or request.model), info.reference_weights)
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from error
    if (weights, others) == (info.weights, info.reference_weights):
        return prepared
    return _cached(request, content_key(key, weights, others), timeout_s)


def prepare_habit(
    request: ReferenceRequest, first: CachedReference, habit: Habit, *, timeout_s: float
) -> CachedReference:
    """A second reference, for the inputs that `request` gave. It has no inputs of its own. Raises `SetupError`."""
    second = replace(request, spec=_deciding_part(request.spec), habit=habit, first_entry=str(first.folder))
    return _cached(second, content_key(first.folder.name, habit), timeout_s)


def _deciding_part(spec: ModelSpec) -> ModelSpec:
    """Return the settings that decide the inputs and reference. Jobs that differ in others share them."""
    precision = spec.engine.precision
    return ModelSpec(
        source=PathSource(""),
        format=spec.format,
        engine=EngineSpec(precision=None if precision == "fp32" else precision, verbose=spec.engine.verbose),
        inputs=spec.inputs,
        dims=spec.dims,
        matrix_dims=spec.matrix_dims,
        dynamic_batch=spec.dynamic_batch,
        fill=spec.fill,
        inputs_file=spec.inputs_file,
        samples=spec.samples,
        seed=spec.seed,
        edge_cases=spec.edge_cases,
        outputs=spec.outputs,
        output_tolerances=dict.fromkeys(spec.output_tolerances, Tolerance()),
    )


def _key_of(request: ReferenceRequest) -> str:
    files = [request.model, request.reference_model, request.spec.inputs_file, *request.custom_ops]
    checksums = [name and file_sha256(Path(name)) for name in files]
    sets = set_folders(Path(request.stored)) if request.stored else []
    if request.stored and not sets:
        raise SetupError(f"{request.stored} holds no test_data_set_N folder")
    stored = []
    for folder in sets:
        paths = [*value_files(folder, "input").values(), *value_files(folder, "output").values()]
        stored.append({path.name: file_sha256(path) for path in paths})
    versions = (_METHOD, reference_version(), request.tensorflow_python)
    formats = [name and name.endswith(".ort") for name in (request.model, request.reference_model)]
    return content_key(versions, replace(request.spec, inputs_file=None), checksums, formats, stored)


def _cached(request: ReferenceRequest, key: str, timeout_s: float) -> CachedReference:
    try:
        folder = cached_folder(_KIND, key, lambda empty: _make(request, key, empty, timeout_s))
    except _Died as death:
        folder = death.folder
    return CachedReference(folder, _info_in(folder))


def _make(request: ReferenceRequest, key: str, folder: Path, timeout_s: float) -> None:
    if _is_small_test_case(request):
        from runner.accuracy.reference.builder import ReferenceBuilder
        from runner.accuracy.reference.from_stored import fill_stored

        if fill_stored(ReferenceBuilder(request, folder), Path(request.stored or ""), may_run=False):
            return
    inputs = with_weights(request.model, request.reference_model, request.stored)
    with progress.activity(
        f"making the inputs and reference for {Path(request.model).name}", announce=False
    ) as activity:
        child = run_child(
            "runner.accuracy.reference.child", request, folder, activity, timeout_s=timeout_s, inputs=inputs
        )
    (folder / _LOG_FILE).write_text(child.log, errors="replace")
    if child.ending.succeeded:
        return
    how = how_it_ended(child, timeout_s)
    if not (folder / FACTS_FILE).exists():
        raise SetupError(f"the process that reads the model and makes its inputs {how}", log=child.log)
    raise _Died(_keep_unfinished(folder, key, how))


def _is_small_test_case(request: ReferenceRequest) -> bool:
    """Whether dlm's own process may read a stored case, which needs no engine to run and so no deadline.

    Such cases come by the thousand, and starting a child takes many times as long as reading one.
    """
    if not request.stored or request.tensorflow_python or request.reference_model:
        return False
    files = [Path(request.model), *Path(request.stored).glob("test_data_set_*/*.pb")]
    return sum(path.stat().st_size for path in files) <= _LARGEST_SMALL_CASE_BYTES


def _keep_unfinished(folder: Path, key: str, how: str) -> Path:
    """Cache what a child that died left, under a key of its own, so that the next run tries again."""
    info = _info_in(folder)
    groups = tuple(replace(group, problem=f"it {how}") if group.problem else group for group in info.groups)
    (folder / FACTS_FILE).write_bytes(msgspec.json.encode(replace(info, groups=groups)))
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.values"))

    def copy(target: Path) -> None:
        shutil.copytree(folder, target, dirs_exist_ok=True)

    return cached_folder(_KIND, content_key(key, groups, info.recipes, files), copy)


def how_it_ended(child: ChildResult, timeout_s: float) -> str:
    ending = child.ending
    if ending.timed_out:
        return f"took more than {duration_text(timeout_s)}, which `reference_timeout` or --reference-timeout extends"
    last_line = child.log.strip().rpartition("\n")[2][:300]
    return f"{ending}: {last_line}" if last_line else str(ending)


def _info_in(folder: Path) -> ModelInfo:
    return msgspec.json.decode((folder / FACTS_FILE).read_bytes(), type=ModelInfo)
