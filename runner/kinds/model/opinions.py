"""Ask `onnx.reference` about a job's groups of samples, with as few processes as will do."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from runner.accuracy.opinion.asking import ROUTINE, THOROUGH, Opinion, ask, is_small, is_within
from runner.accuracy.opinion.records import Answer, Budget, Dispute, Sample, strongest
from runner.accuracy.reference.cached import CachedReference
from runner.kinds.model.engine_choice import engine_name, provider_of
from runner.kinds.model.kind import model_of
from runner.kinds.model.opinion_record import OpinionRecord, with_records
from runner.records import Verdict
from runner.specs.job import Job
from runner.worker.protocol import CPU_PROVIDER


@dataclass(frozen=True)
class GroupOpinion:
    """What `onnx.reference` says of one group. Both fields have an item for each sample."""

    answers: tuple[Answer, ...]
    files: tuple[Path, ...]

    @property
    def problem(self) -> str:
        """Why some sample has no answer."""
        return next((answer.problem for answer in self.answers if answer.problem), "")

    @property
    def answered(self) -> int:
        return sum(not answer.problem for answer in self.answers)

    @property
    def unchecked(self) -> list[str]:
        return list(dict.fromkeys(operator for answer in self.answers for operator in answer.unchecked))

    def differs_on(self, output: str) -> bool:
        return any(output in answer.differing for answer in self.answers)

    def samples_agreed_on(self, output: str) -> list[int]:
        return [place for place, each in enumerate(self.answers) if not each.problem and output not in each.differing]

    def dispute_on(self, output: str) -> Dispute | None:
        return strongest(filter(None, (answer.differing.get(output) for answer in self.answers)))


@dataclass(frozen=True)
class Opinions:
    """The second opinions that the judging of one launch needs."""

    prepared: CachedReference
    model: Path
    """The one that the reference ran."""
    weights: tuple[str, ...] = ()
    """The names of its files of external weights."""
    custom_ops: tuple[str, ...] = ()
    records: list[OpinionRecord] = field(default_factory=list)
    """What the rulings on one launch have found so far."""
    # Before Python 3.12, a `cached_property` would let only one job's thread ask at a time:
    # https://github.com/python/cpython/issues/87634
    _routine: list[dict[int, GroupOpinion]] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, prepared: CachedReference, model: Path, other: Path | None, custom_ops: tuple[str, ...]) -> Opinions:
        """Return those of a job, whose reference runs the model `other` where there is one."""
        weights = prepared.facts.reference_weights if other else prepared.facts.weights
        return cls(prepared, other or model, tuple(weights), custom_ops)

    def noted_in(self, verdict: Verdict) -> Verdict:
        return with_records(verdict, self.records)

    def routine(self, group: int) -> GroupOpinion | None:
        """Return an opinion that costs little, or None where the model or the group is too large for one."""
        if not self._routine:
            self._routine.append(self._ask_routinely())
        return self._routine[0].get(group)

    def thorough(self, group: int) -> GroupOpinion:
        if (routine := self.routine(group)) and not routine.problem:
            return routine
        opinion = self._ask(self._samples(group), THOROUGH)
        return GroupOpinion(opinion.answers, tuple(map(opinion.path, range(len(opinion.answers)))))

    def _ask_routinely(self) -> dict[int, GroupOpinion]:
        if not is_small(self.model, self.weights, ROUTINE):
            return {}
        groups = enumerate(self.prepared.facts.all_groups)
        samples = {number: self._samples(number) for number, group in groups if not group.problem}
        samples = {number: own for number, own in samples.items() if all(is_within(ROUTINE, each) for each in own)}
        if not samples:
            return {}
        # Each group's first sample comes before any second one, since the time may run out.
        order = sorted((place, number) for number, own in samples.items() for place in range(len(own)))
        opinion = self._ask([samples[number][place] for place, number in order], ROUTINE)
        found = {}
        for number in samples:
            positions = [position for position, (_, group) in enumerate(order) if group == number]
            answers = tuple(opinion.answers[position] for position in positions)
            found[number] = GroupOpinion(answers, tuple(map(opinion.path, positions)))
        return found

    def _samples(self, group: int) -> list[Sample]:
        samples = []
        for number in range(self.prepared.facts.all_groups[group].samples):
            inputs, expected = (self.prepared.path(part, group, number) for part in ("inputs", "expected"))
            spread = self.prepared.path("spread", group, number)
            samples.append(Sample(str(inputs), str(expected), str(spread) if spread.exists() else ""))
        return samples

    def _ask(self, samples: list[Sample], budget: Budget) -> Opinion:
        return ask(
            self.model,
            samples,
            outputs=self.prepared.facts.outputs,
            weights=self.weights,
            custom_ops=self.custom_ops,
            budget=budget,
            within=self.prepared.folder,
        )


def ask_ahead(job: Job, opinions: Opinions) -> None:
    """Put the routine opinion in the cache, where the judging of a sound launch is going to ask for it."""
    spec = model_of(job)
    has_own_reference = spec.format == "onnx" and not (spec.reference_provider or opinions.prepared.facts.reference)
    if has_own_reference and engine_name(job) == "ort" and provider_of(job) == CPU_PROVIDER:
        opinions.routine(0)
