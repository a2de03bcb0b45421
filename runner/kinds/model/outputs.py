"""Judge the outputs that a worker left for one group of samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from runner.accuracy.blocks import map_values
from runner.accuracy.model_info import Part
from runner.accuracy.reference.cached import CachedReference
from runner.accuracy.tensors import holds_nan
from runner.accuracy.tolerance.compare import compare_outputs, worst_status
from runner.records import OutputResult, Status
from runner.specs.model import ModelSpec, Tolerance
from runner.support.files import UnsafeFile, open_untrusted, read_untrusted
from runner.worker import protocol
from runner.worker.values import BadValues, Values

MAX_OUTPUT_BYTES = 8 << 30
"""The limit on the outputs of one run. Where there is a reference, it is far lower: see `size_limit_beside`."""
_MAX_NAMED = 3
_MAX_PROGRESS_BYTES = 64 * 1024
_Message = TypeVar("_Message", protocol.Progress, protocol.Response)


class UnreadableOutputs(Exception):
    pass


@dataclass(frozen=True)
class Outputs:
    """The files of one launch. Every method may raise `UnreadableOutputs`."""

    spec: ModelSpec
    prepared: CachedReference
    out: Path
    file_name: Callable[[int, int], str] = protocol.output_file

    def compare(self, group: int) -> list[OutputResult]:
        info = self.prepared.facts
        results = compare_outputs(*self.sides(group), info.outputs, self.spec)
        if any(result.status is Status.INCONCLUSIVE for result in results) and self._feeds_nan(group):
            results = compare_outputs(*self.sides(group), info.outputs, self.spec, nan_is_meant=True)
        return [replace(result, case=info.all_groups[group].name) for result in results]

    def sides(self, group: int) -> tuple[list[Values], list[Values], list[Values]]:
        """Each sample's outputs, their reference, and how far rounding moves that."""
        return self.actual(group), self.expected(group), self._stored("spread", group)

    def against(self, second: CachedReference) -> Outputs:
        """The same outputs, to be held against a reference with an engine's habit."""
        spec = replace(self.spec, reference_provider=None)
        if self.spec.reference_model:  # the tolerances are then for what the coarser model costs
            spec = _with_default_tolerances(spec)
        return Outputs(spec, second, self.out, self.file_name)

    def agrees_with_itself(self, group: int) -> bool | None:
        """Whether the outputs match the tested model's own reference, where a finer model is the main one.

        It is None where there is no such reference, or it decides nothing.
        """
        if not self.prepared.path("own-expected", group).exists():
            return None
        spec = _with_default_tolerances(self.spec)
        sides = (self.actual(group), self._stored("own-expected", group), self._stored("own-spread", group))
        status = worst_status(each.status for each in compare_outputs(*sides, self.prepared.facts.own_outputs, spec))
        return None if status is Status.INCONCLUSIVE else status is Status.PASS

    def is_right_on_exact_kernels(self, group: int) -> bool:
        exact = Outputs(self.spec, self.prepared, self.out, protocol.exact_file)
        if (agrees := exact.agrees_with_itself(group)) is not None:
            return agrees
        return worst_status(each.status for each in exact.compare(group)) is Status.PASS

    def with_inputs(self) -> Iterator[tuple[Values, Values]]:
        for number, group in enumerate(self.prepared.facts.groups):
            for sample in range(group.samples):
                actual = self._read(self.file_name(number, sample), MAX_OUTPUT_BYTES)
                yield self.prepared.values("inputs", number, sample), actual

    def expected(self, group: int) -> list[Values]:
        if not self.spec.reference_provider:
            return self._stored("expected", group)
        samples = range(self.prepared.facts.all_groups[group].samples)
        return [self._read(protocol.reference_file(group, each), MAX_OUTPUT_BYTES) for each in samples]

    def actual(self, group: int) -> list[Values]:
        samples = range(self.prepared.facts.all_groups[group].samples)
        return [self._read(self.file_name(group, each), self._limit_bytes(group, each)) for each in samples]

    def _feeds_nan(self, group: int) -> bool:
        return any(holds_nan(value) for feeds in self._stored("inputs", group) for value in feeds.values())

    def _stored(self, part: Part, group: int) -> list[Values]:
        return [
            self.prepared.values(part, group, each) for each in range(self.prepared.facts.all_groups[group].samples)
        ]

    def _limit_bytes(self, group: int, sample: int) -> int:
        return size_limit_beside(self.prepared.path("expected", group, sample))

    def _read(self, name: str, limit_bytes: int) -> Values:
        return read_values(self.out, name, limit_bytes)


def size_limit_beside(expected: Path) -> int:
    """Return the size limit of an output file, which leaves room for an output of the wrong shape."""
    return 4 * expected.stat().st_size + (256 << 20) if expected.exists() else MAX_OUTPUT_BYTES


def read_values(out: Path, name: str, limit_bytes: int) -> Values:
    """Read a file of values that a worker wrote. Raises `UnreadableOutputs`."""
    try:
        with open_untrusted(out, name, limit_bytes=limit_bytes) as file:
            return map_values(file)
    except UnsafeFile as error:
        raise UnreadableOutputs(f"the worker's outputs cannot be read: {error}") from error
    except (BadValues, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UnreadableOutputs(f"the worker's outputs in {name} cannot be read: {why}") from error


def read_message(out: Path, name: str, kind: type[_Message]) -> _Message:
    """Read a worker's progress or response, which is empty where it wrote none. Raises `UnreadableOutputs`."""
    try:
        content = read_untrusted(out, name, limit_bytes=protocol.MAX_RESPONSE_BYTES)
        return kind() if content is None else msgspec.json.decode(content, type=kind)
    except (UnsafeFile, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UnreadableOutputs(f"the worker's {name} cannot be read: {error}") from error


def is_timing(out: Path) -> bool:
    """Whether a worker that is running says that it is in its timed part."""
    try:
        content = read_untrusted(out, protocol.PROGRESS_FILE, limit_bytes=_MAX_PROGRESS_BYTES)
        return content is not None and msgspec.json.decode(content, type=protocol.Progress).phase == "timing"
    except (UnsafeFile, msgspec.DecodeError, ValueError, RecursionError):  # the verdict reports one that stays so
        return False


def remove_outputs(out: Path) -> None:
    """Remove the outputs of a job that passed. They repeat the reference, and would fill the disk."""
    for path in out.glob("*.values"):
        with suppress(OSError):
            path.unlink()


def summary(results: list[OutputResult]) -> tuple[Status, str]:
    """The worst status, with the reason of the first output that has it."""
    status = worst_status(result.status for result in results)
    first, *others = (result for result in results if result.status is status)
    if status is Status.PASS:
        return status, ""
    reason = f"output '{first.name}' {first.reason}"
    if status is Status.FAIL and first.passing_tolerance:
        reason += f" (a tolerance of {first.passing_tolerance:g} would pass)"
    if others:
        more = f" and {len(others) - _MAX_NAMED} more" if len(others) > _MAX_NAMED else ""
        names = ", ".join(f"'{other.name}'" for other in others[:_MAX_NAMED])
        reason += f". Also {'wrong' if status is Status.FAIL else 'inconclusive'}: {names}{more}"
    return status, reason


def _with_default_tolerances(spec: ModelSpec) -> ModelSpec:
    return replace(spec, tolerance=Tolerance(), output_tolerances={}, argmax=False)
