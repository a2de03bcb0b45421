"""Make a generation's prompt and reference once, in a child process, and find them again by content."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec
from msgspec.structs import replace

from runner.accuracy.blocks import map_file
from runner.accuracy.generation import info
from runner.accuracy.generation.info import DecoderFiles, GenerationFacts, GenerationRequest
from runner.accuracy.generation.judging import GenerationJudge, Recorded
from runner.accuracy.graph.model_files import weight_checksums
from runner.accuracy.reference.cached import how_it_ended, reference_version
from runner.assets.external_weights import weight_files, with_weights
from runner.errors import SetupError
from runner.support import progress
from runner.support.cache import cached_folder, content_key, file_sha256
from runner.support.cached_child import run_child

# Raise it with any change to the prompts, or to what an entry holds.
_METHOD = 6


@dataclass(frozen=True)
class CachedGeneration:
    folder: Path
    facts: GenerationFacts

    def recorded(self, name: str) -> Recorded:
        return cast(Recorded, map_file(self.folder / name))

    def judge(self) -> GenerationJudge:
        misread = {part: self.recorded(info.misread_file(part)) for part in info.MISREAD_PARTS}
        rounded = self.recorded(info.ROUNDED_FILE) if (self.folder / info.ROUNDED_FILE).exists() else None
        expected, last = self.recorded(info.EXPECTED_FILE), self.recorded(info.MISREAD_LAST_FILE)
        return GenerationJudge(expected, misread, self.facts.rounding, self.facts.kept_steps, rounded, last)


def prepare_generation(request: GenerationRequest, *, timeout_s: float) -> CachedGeneration:
    """Raises `SetupError` and `OSError`."""

    def make(folder: Path) -> None:
        title = f"generating the reference for {Path(request.model.graphs[0]).name}"
        inputs = with_weights(*request.model.graphs)
        with progress.activity(title, announce=False) as activity:
            child = run_child(
                "runner.accuracy.generation.child", request, folder, activity, timeout_s=timeout_s, inputs=inputs
            )
        if not child.ending.succeeded:
            raise SetupError(f"the process that was {title} {how_it_ended(child, timeout_s)}", log=child.log)

    by_content = replace(
        request,
        model=_by_content(request.model),
        reference_model=request.reference_model and _by_content(request.reference_model),
        custom_ops=checksums_of(request.custom_ops),
    )
    folder = cached_folder("generations", content_key(_METHOD, reference_version(), by_content), make)
    return CachedGeneration(folder, msgspec.json.decode((folder / info.FACTS_FILE).read_bytes(), type=GenerationFacts))


def checksums_of(files: Iterable[str]) -> tuple[str, ...]:
    """Return the checksum of each file, followed by those of any external weights that it has."""
    return tuple(
        checksum
        for path in map(Path, files)
        for checksum in (file_sha256(path), *weight_checksums(path, weight_files(path)).values())
    )


def _by_content(files: DecoderFiles) -> DecoderFiles:
    return DecoderFiles(checksums_of(files.graphs), files.config and file_sha256(Path(files.config)))
