"""A suite that has been read and checked."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.specs.base import Setting
from runner.specs.job import ClusterSpec, Job, Toggles
from runner.specs.release import Release
from runner.suite.document import Node
from runner.suite.source_keys import SourceResolver

BUILT_IN_DATA = ("imagenet", "squad", "sst2", "stsb")
"""Names that `--data` always takes, so that one command line serves many suites."""
UNPLACED = Release("")
"""The release of an entry's job until it is planned."""


@dataclass(frozen=True)
class Entry:
    job: Job
    """What its jobs have in common. `gpus` is how many it wants on a GPU release."""
    matrix: dict[str, tuple[Setting, ...]] = field(default_factory=dict)
    description: str = ""
    warnings: tuple[str, ...] = ()
    """To be shown when it is selected."""
    generator: Path | None = None
    """The get_models_json.py that listed it."""

    @property
    def name(self) -> str:
        return self.job.model


@dataclass(frozen=True)
class Suite:
    path: Path
    entries: tuple[Entry, ...]
    releases: dict[str, Release] = field(default_factory=dict)
    toggles: Toggles = field(default_factory=dict)
    cluster: ClusterSpec = field(default_factory=ClusterSpec)
    default_tags: tuple[str, ...] = ()
    default_releases: tuple[tuple[str, Node], ...] = ()
    """Each with its place, for the message about a name that no table holds."""
    data: dict[str, str] = field(default_factory=dict)
    secret_values: dict[str, str] = field(default_factory=dict, repr=False)
    """What the suite gives for names that it marks as secret. No job or release holds these."""


@dataclass(frozen=True)
class Surroundings:
    """What an entry may refer to in the rest of its suite."""

    sources: SourceResolver
    toggles: Toggles
    data_names: Collection[str]
    default_matrix: Mapping[str, tuple[Node, ...]]
