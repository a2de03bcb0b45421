"""The verdicts on all the metrics of one report, which share one chance of a false alarm."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

import msgspec

from runner.analysis.changes import Change
from runner.analysis.environments import why_not_comparable
from runner.analysis.estimates import Noise
from runner.analysis.metric_changes import Judgement, MetricSamples
from runner.analysis.metrics import Readings, headlines, is_score, leader_of, min_change, readings_of
from runner.analysis.noise import pooled
from runner.analysis.spreads import Spreads
from runner.analysis.summaries import JobKey, MetricKey
from runner.records import Row, Status
from runner.specs.base import Frozen

LOOKS = (5, 10, 20, 40)
"""The rounds after which `--rounds auto` decides."""
FALSE_ALARM_CHANCE = 0.04
"""The chance that a report has any false regression. It lies under 1 in 20 because the t tests are not exact."""
_BOUND_TAIL = 0.05
_HEADLINE_SHARE = 0.8


class Match(Frozen, frozen=True):
    """One job on both sides of a comparison."""

    baseline: Row
    candidate: Row
    paired: bool
    looks: int = 1
    """How often its verdicts may have been looked at while rounds were added."""
    history_keys: tuple[JobKey, ...] = ()


class MetricChanges(Frozen, frozen=True):
    changes: list[Change]
    undecided: bool
    """Whether more rounds are called for."""


class _MatchedMetrics:
    """The metrics of one match."""

    def __init__(self, match: Match, spreads: Spreads) -> None:
        self._match = match
        self._old, self._new = readings_of(match.baseline), readings_of(match.candidate)
        self._headlines = headlines(self._old)
        self._obstacles = {
            scores: why_not_comparable(match.baseline, match.candidate, for_scores=scores) for scores in (False, True)
        }
        self.samples = {
            name: self._samples_of(name, spreads)
            for name in self._old
            if name in self._new and not self._why_not_comparable(name)
        }
        self.tested = {name for name, samples in self.samples.items() if samples.is_tested}
        self.pooled: dict[str, Noise] = {}

    def outcome(self, level: float) -> MetricChanges:
        levels = self._levels(level / self._match.looks)
        judged = {name: self._judge(name, levels.get(name, 0.0)) for name in self.samples}
        for name, own in judged.items():
            # Once the median has moved, the job has raised its alarm, and the figures that follow it add no risk.
            leader = leader_of(name, levels)
            if leader and own.suspect:
                again = self._judge(name, levels[leader])
                if again.verdict != "inconclusive" and again.verdict == judged[leader].verdict:
                    judged[name] = again
        undecided = any(
            found.verdict == "inconclusive" and (name in self._headlines or found.suspect)
            for name, found in judged.items()
        )
        for name in self._old:
            if name in self._new and name not in judged:
                judged[name] = Judgement("inconclusive", f"not comparable: {self._why_not_comparable(name)}")
            elif name not in self._match.candidate.metrics and self._candidate_passed:
                judged[name] = Judgement("inconclusive", "the candidate does not report it")
        return MetricChanges([self._change(name, found) for name, found in judged.items()], undecided)

    @property
    def _candidate_passed(self) -> bool:
        return self._match.candidate.status in (Status.PASS, Status.XPASS)

    def _why_not_comparable(self, name: str) -> str:
        old, new = self._old[name], self._new[name]
        if old.unit != new.unit:
            return f"another unit ({old.unit or 'none'}, then {new.unit or 'none'})"
        if old.better != new.better:
            return f"another direction ({old.better} was better, then {new.better})"
        return self._obstacles[is_score(name)]

    def _samples_of(self, name: str, spreads: Spreads) -> MetricSamples:
        old, new = self._old[name], self._new[name]
        rounds = [number for number in old.by_round if number in new.by_round] if self._match.paired else []
        before, after = ([side.by_round[number] for number in rounds or side.by_round] for side in (old, new))
        keys = ((key, MetricKey(name, old.unit, old.better)) for key in self._match.history_keys)
        known = (spreads[key] for key in keys if key in spreads)
        return MetricSamples(
            before,
            after,
            paired=bool(rounds),
            better=new.better,
            min_change=min_change(self._match.candidate.job, name),
            is_score=is_score(name),
            spread=max(known, key=lambda spread: len(spread.values), default=None),
        )

    def _levels(self, level: float) -> dict[str, float]:
        """Split the job's chance of a false alarm, and give most of it to the metrics that it is run for."""
        main, others = self.tested & self._headlines, self.tested - self._headlines
        if not (main and others):
            return {name: level / len(self.tested) for name in self.tested}
        levels = dict.fromkeys(main, level * _HEADLINE_SHARE / len(main))
        return levels | dict.fromkeys(others, level * (1 - _HEADLINE_SHARE) / len(others))

    def _judge(self, name: str, level: float) -> Judgement:
        samples = self.samples[name]
        found = samples.judge(level=level, tail=_BOUND_TAIL / self._match.looks, pooled=self.pooled.get(name))
        doubts = dict.fromkeys((*self._match.baseline.warnings, *self._match.candidate.warnings))
        if not doubts or is_score(name) or found.verdict not in ("regressed", "improved"):
            return found
        # Rounds show the noise of a disturbed machine. The history knows nothing of it.
        verdict = found.verdict if samples.noise else "inconclusive"
        return msgspec.structs.replace(found, verdict=verdict, reason=f"measured in doubt: {'; '.join(doubts)}")

    def _change(self, name: str, found: Judgement) -> Change:
        old, new, job = self._old[name], self._new.get(name), self._match.candidate.job
        samples = self.samples.get(name)
        before, after = (samples.before, samples.after) if samples else (_values(old), _values(new))
        return Change(
            model=job.model,
            variant=job.variant,
            release=job.release.name,
            kind="metric",
            metric=name,
            verdict=found.verdict,
            reason=found.reason,
            ratio=found.ratio,
            interval=found.interval,
            baseline=median(before),
            candidate=median(after) if after else None,
            unit=old.unit,
            better=old.better,
            headline=name in self._headlines,
            comparable=bool(samples) or new is None,
            launches=(len(before), len(after)),
            rounds_needed=found.rounds_needed,
            baseline_status=self._match.baseline.status,
            candidate_status=self._match.candidate.status,
            baseline_job=self._match.baseline.job.id,
            candidate_job=job.id,
        )


def judge_matches(matches: Sequence[Match], spreads: Spreads, share: float = 1.0) -> list[MetricChanges]:
    """Return the changes of each match. Together they take `share` of a report's chance of a false alarm."""
    all_metrics = [_MatchedMetrics(match, spreads) for match in matches]
    by_metric: dict[str, dict[_MatchedMetrics, Noise]] = {}
    for metrics in all_metrics:
        for name, samples in metrics.samples.items():
            if samples.noise:
                by_metric.setdefault(name, {})[metrics] = samples.noise
    for name, noises in by_metric.items():
        for metrics, noise in zip(noises, pooled(list(noises.values())), strict=True):
            metrics.pooled[name] = noise
    level = FALSE_ALARM_CHANCE * share / max(1, sum(bool(metrics.tested) for metrics in all_metrics))
    return [metrics.outcome(level) for metrics in all_metrics]


def _values(readings: Readings | None) -> list[float]:
    return list(readings.by_round.values()) if readings else []
