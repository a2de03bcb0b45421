"""What each kind of job tells the suite about its entries. A kind's `suite_rules.py` holds one, as `RULES`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from runner.errors import UsageError
from runner.kinds.registry import kind_name, kind_names, module_of
from runner.specs.job import Job, WorkSpec
from runner.specs.release import Release
from runner.specs.request import RunRequest, Selection
from runner.suite.contents import Entry, Suite, Surroundings
from runner.suite.matrix_rules import MatrixRules
from runner.suite.value_types import Key, Values


class SuiteRules(ABC):
    """A kind gives `keys`, `markers` and `make_spec`. The defaults of the rest do nothing."""

    keys: tuple[Key, ...]
    """Its own keys. No two kinds have a key of the same name."""
    markers: tuple[str, ...]
    """Those of its keys that make an entry one of this kind. An entry has exactly one."""
    exclusive_keys: tuple[tuple[str, str], ...] = ()
    """Pairs of which an entry has at most one. Giving one drops the suite's default of the other."""
    release_keys: tuple[str, ...] = ()
    """Those of its keys that a release may have too."""
    builds_own_image = False
    """Whether each entry has a Dockerfile of its own, so that build options apply on any release."""
    matrix: MatrixRules = MatrixRules()

    @abstractmethod
    def make_spec(self, values: Values, around: Surroundings) -> WorkSpec:
        """What the entry is to run, from the values of its keys. Raises `SuiteError`."""

    def label(self, job: Job) -> str:
        """What `dlm list` calls it."""
        return kind_name(job)

    def offered_source(self, values: Values) -> Values | None:
        """The file that other entries get with `{model: NAME}`."""
        return None

    def data_name(self, job: Job) -> str | None:
        """The name under which `--data` gives it its data. It is also one of its tags."""
        return None

    def with_seed_and_data(self, job: Job, seed: int | None, data: Mapping[str, str]) -> Job:
        """The job with `--seed` and `--data` applied."""
        return job

    def in_modes(self, entry: Entry, selection: Selection) -> Entry | None:
        """The entry with `--generate`, `--profile` and the like applied, or None where they mean nothing for it."""
        return None

    def on_release(self, job: Job, release: Release) -> tuple[Job, Release | None]:
        """The job on a chosen release, and what it really runs on. None is for a job that cannot run at all."""
        return job, release


class ProjectRules(SuiteRules):
    """Further rules of a kind that another tool's projects are written for, with that tool's files and flags."""

    @abstractmethod
    def read_project(self, path: Path, text: str) -> Suite | None:
        """The suite, if the file is such a project's."""

    @abstractmethod
    def with_options(self, entry: Entry, typed: str) -> Entry:
        """The entry that `--tags NAME:OPTIONS` selects."""

    @abstractmethod
    def adjusted_request(self, request: RunRequest, selected: Sequence[Entry]) -> RunRequest:
        """The request with the tool's flags turned into dlm's options. Raises `UsageError` for one of no effect."""

    @abstractmethod
    def completed(
        self,
        selected: Sequence[Entry],
        suite: Suite,
        request: RunRequest,
        releases: Sequence[Release],
        secret_names: set[str],
    ) -> list[Entry]:
        """The selected entries, with what the project's other files and the flags add to those of this kind."""

    @abstractmethod
    def warning(self, job: Job) -> str:
        """What to say about a planned job before anything runs, if anything."""

    def manifest_text(self, suite: Path, built: Sequence[tuple[Job, str, str | None]]) -> str:
        """The tool's list of jobs, each with its image and the name that was pushed. Raises `UsageError`."""
        raise UsageError("this kind of project has no build manifest")

    def closing_hint(self, run_folder: str) -> str:
        """What to say after a run that wrote no report, where the other tool would have left one."""
        return ""


@cache
def all_rules() -> tuple[SuiteRules, ...]:
    return tuple(_rules_named(name) for name in kind_names())


def project_rules() -> list[ProjectRules]:
    return [rules for rules in all_rules() if isinstance(rules, ProjectRules)]


def rules_of(job: Job) -> SuiteRules:
    return _rules_named(kind_name(job))


def _rules_named(kind: str) -> SuiteRules:
    module = module_of(kind, "suite_rules")
    if module is None:
        raise UsageError(f"this dlm cannot plan jobs of the kind '{kind}'", f"Its kinds are {', '.join(kind_names())}.")
    rules: SuiteRules = module.RULES
    return rules
