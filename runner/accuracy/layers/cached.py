"""Make a model's probe once, and examine each distinct set of results for it once, in child processes."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runner.accuracy.layers import info
from runner.accuracy.layers.info import ExamineRequest, Findings, LayerPlan, LayerRequest, ProbeRequest
from runner.accuracy.layers.screening import is_plainly_right
from runner.accuracy.model_info import Habit
from runner.accuracy.reference.cached import how_it_ended
from runner.assets.external_weights import with_weights
from runner.errors import SetupError
from runner.specs.model import Precision
from runner.support import progress
from runner.support.cache import cache_root, cached_folder, content_key, file_sha256
from runner.support.cached_child import run_child
from runner.worker.values import Values, load_file, save_values

# Raise it with any change to a probe, or to how its results are examined.
_METHOD = 3

ReadResults = Callable[[int], Values]
"""Returns an engine's results for one of a probe's samples."""


@dataclass(frozen=True)
class CachedProbe:
    folder: Path
    request: ProbeRequest
    plan: LayerPlan

    @classmethod
    def from_folder(cls, folder: Path, request: ProbeRequest) -> CachedProbe:
        return cls(folder, request, msgspec.json.decode((folder / info.PLAN_FILE).read_bytes(), type=LayerPlan))

    def suspects(self, read: ReadResults, converted_to: Precision | None) -> list[int]:
        """Return the layers that are not plainly right."""
        found: set[int] = set()
        for sample in range(self.plan.samples):
            actual, expected = read(sample), load_file(self.folder / info.expected_file(sample))
            for number, layer in enumerate(self.plan.layers):
                if not is_plainly_right(layer, actual.get(layer.output), expected[layer.output], converted_to):
                    found.add(number)
        return sorted(found)

    def save_results(self, read: ReadResults, layers: Sequence[int], prefix: Path) -> tuple[str, ...]:
        """Copy some layers' results into files of dlm's own, one for each sample."""
        names = [self.plan.layers[number].output for number in layers]
        paths = tuple(f"{prefix}-{sample}.values" for sample in range(self.plan.samples))
        for sample, path in enumerate(paths):
            results = read(sample)
            save_values(path, {name: results.get(name) for name in names})
        return paths

    def findings(
        self,
        actual: ReadResults,
        exact: ReadResults | None,
        converted_to: Precision | None,
        habits: tuple[Habit, ...],
        *,
        timeout_s: float,
    ) -> Findings:
        """Judge an engine's results. A layer with no finding is right. Raises `SetupError`."""
        if not (layers := self.suspects(actual, converted_to)):
            return Findings()
        with tempfile.TemporaryDirectory() as scratch:
            files = self.save_results(actual, layers, Path(scratch, "actual"))
            exact_files = self.save_results(exact, layers, Path(scratch, "exact")) if exact else ()
            request = ExamineRequest(
                self.request, str(self.folder), tuple(layers), files, exact_files, converted_to, habits
            )
            key = content_key([file_sha256(Path(name)) for name in (*files, *exact_files)], converted_to, habits)
            folder = _filled(self.folder / "findings", key, LayerRequest(examine=request), timeout_s)
        return msgspec.json.decode((folder / info.FINDINGS_FILE).read_bytes(), type=Findings)


def prepare_probe(request: ProbeRequest, within: Path, *, timeout_s: float) -> CachedProbe:
    """Return a probe, which is kept `within` the cache entry of its model's inputs. Raises `SetupError`."""
    key = content_key(_METHOD, replace(request, model="", custom_ops=()))
    return CachedProbe.from_folder(_filled(within / "layers", key, LayerRequest(probe=request), timeout_s), request)


def _filled(parent: Path, key: str, request: LayerRequest, timeout_s: float) -> Path:
    def make(folder: Path) -> None:
        inputs = with_weights(request.probe.model if request.probe else None)
        with progress.activity("running the reference layer by layer", announce=False) as activity:
            child = run_child(
                "runner.accuracy.layers.child", request, folder, activity, timeout_s=timeout_s, inputs=inputs
            )
        if not child.ending.succeeded:
            raise SetupError(f"the reference {how_it_ended(child, timeout_s)}", log=child.log)

    return cached_folder(str(parent.relative_to(cache_root())), key, make)
