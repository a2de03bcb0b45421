"""What the searches for one job's cause are given, and what they give back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from runner.explain.experiments import Experiment, ExperimentRunner
from runner.records import Finding, Row
from runner.specs.base import Variant
from runner.specs.job import Job, Toggles
from runner.specs.release import Release

Outcome = Literal["explained", "no-cause", "flaky", "not-reproduced", "unconfirmed"]


@dataclass(frozen=True)
class BetweenRuns:
    """What the records say of a job that got worse from one run to another."""

    last_good: str
    first_bad: str
    summary: str
    differences: tuple[str, ...]
    steps: tuple[tuple[str, str], ...]
    """What to run next: each command after its purpose."""


@dataclass(frozen=True)
class Case:
    """A job that is to be explained."""

    row: Row
    job: Job
    """The row's job, or that job on another release."""
    earlier: tuple[Release, ...] = ()
    later: tuple[Release, ...] = ()
    baselines: tuple[Job, ...] = ()
    """For a slowdown: the first of these that runs is what it is measured against."""
    metric: str | None = None
    """The metric that regressed, where that is known."""
    repeat_command: str = ""


@dataclass(frozen=True)
class Observation:
    """Whether an experiment showed the symptom."""

    state: Literal["present", "absent", "unclear"]
    """Unclear where the job went wrong in another way, or could not be judged."""
    text: str
    experiment: Experiment
    claim: str = ""
    """Where it is absent, how a sentence on the fix starts."""


class Symptom(Protocol):
    """What is wrong with a job. Each method may raise `OutOfTime`."""

    def look(self, job: Job, title: str) -> Observation:
        """Run the job, and say whether it shows the symptom."""

    def separates(self, good: Job, bad: Job, title: str) -> str | None:
        """Return evidence, from further launches, that the difference between two jobs is not chance."""


@dataclass(frozen=True)
class ExportedCase:
    """A reduced case that has been written into a reproducer's folder."""

    job: Job
    """The job that runs the folder."""
    command: str
    """What a reader types to run it."""
    remarks: tuple[str, ...]
    experiment: Experiment
    """The launch in which it showed the symptom."""


class ReducedCase(Protocol):
    """A small part of a job that still shows its symptom, such as a few nodes of a model."""

    def export(self, folder: Path) -> ExportedCase:
        """Write all that it takes to run this part into the folder."""


@dataclass
class Notes:
    """What one search found. It fills them as it goes, so that they hold when time runs out."""

    job: Job
    findings: list[Finding] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    cure: Variant = field(default_factory=dict)
    """The first settings that were found to fix the job."""
    last_good: Release | None = None
    reduced: ReducedCase | None = None
    """The smallest part of the job that was seen to fail. It becomes the reproducer."""

    def found(
        self, kind: Literal["toggle", "release", "node", "operator", "log"], subject: str, summary: str, *evidence: str
    ) -> None:
        job = self.job
        self.findings.append(
            Finding(job.model, kind, subject, summary, job.id, job.release.name, job.variant, evidence)
        )


@dataclass(frozen=True)
class ConfirmedCase:
    """A case whose symptom has been confirmed."""

    experiments: ExperimentRunner
    case: Case
    job: Job
    """The case's job, without what costs time and has no bearing on the symptom."""
    symptom: Symptom
    confirmation: Experiment
    toggles: Toggles


Search = Callable[[ConfirmedCase, Notes], None]
"""Looks for one kind of cause. It may raise `OutOfTime`, and is then called again with fresh notes."""


@dataclass(frozen=True)
class Explanation:
    """All that was found out about one job."""

    job: Job
    outcome: Outcome
    summary: str
    """What became of the attempt to confirm the symptom."""
    findings: tuple[Finding, ...] = ()
    tried: tuple[str, ...] = ()
    launches: int = 0
    reproducer: str | None = None
    command: str = ""
    """The command that shows the symptom again."""
    between_runs: BetweenRuns | None = None
