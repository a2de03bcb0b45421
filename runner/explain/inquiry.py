"""What the searches for one job's cause are given, and what they give back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from runner.explain.experiments import Experiment, ExperimentRunner
from runner.explain.symptoms import Symptom
from runner.records import Finding, Row
from runner.specs.base import Variant
from runner.specs.job import Job, Toggles
from runner.specs.release import Release

if TYPE_CHECKING:
    from runner.kinds.model.explain.subgraphs import FailingSubgraph

Outcome = Literal["explained", "no-cause", "flaky", "not-reproduced", "unconfirmed"]


@dataclass(frozen=True)
class Case:
    """A job that is to be explained."""

    row: Row
    job: Job
    """The row's, or that on another release."""
    earlier: tuple[Release, ...] = ()
    later: tuple[Release, ...] = ()
    baselines: tuple[Job, ...] = ()
    """For a slowdown: the first of these that runs is what it is measured against."""
    metric: str | None = None
    """The one that regressed, where that is known."""
    repeat_command: str = ""


@dataclass
class Notes:
    """What one search found. It fills them as it goes, so that they hold when time runs out."""

    job: Job
    findings: list[Finding] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    cure: Variant = field(default_factory=dict)
    last_good: Release | None = None
    specimen: FailingSubgraph | None = None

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

    lab: ExperimentRunner
    case: Case
    job: Job
    """The case's, without what costs time and has no bearing on the symptom."""
    symptom: Symptom
    confirmation: Experiment
    toggles: Toggles


@dataclass(frozen=True)
class Explanation:
    job: Job
    outcome: Outcome
    summary: str
    """What became of the attempt to confirm the symptom."""
    findings: tuple[Finding, ...] = ()
    tried: tuple[str, ...] = ()
    launches: int = 0
    reproducer: str | None = None
    command: str = ""
    """What shows the symptom again."""
