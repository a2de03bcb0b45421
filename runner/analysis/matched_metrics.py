"""The metrics of one job on both sides of a comparison: their verdicts, and which of them leave it undecided."""

from __future__ import annotations

import math
from statistics import median

from msgspec.structs import replace

from runner.analysis.changes import Change, OpenKind
from runner.analysis.environments import why_not_comparable
from runner.analysis.estimates import Noise
from runner.analysis.metric_changes import ADVISED_ROUNDS, Judgement, MetricSamples
from runner.analysis.metrics import (
    UNSTEADY_MIN_CHANGE,
    Readings,
    compared_readings,
    headlines,
    is_from_earlier_run,
    is_score,
    leader_of,
    min_change,
    min_difference,
    needs_compiling,
)
from runner.analysis.spreads import Spreads, around_level
from runner.analysis.statuses import is_tolerated_failure
from runner.analysis.summaries import JobKey, MetricKey
from runner.kinds.registry import known_kind
from runner.records import Row, Status, without_point
from runner.specs.base import Better, Frozen
from runner.support.metric_units import converted

LARGE_CHANGE = 0.10
"""A main metric is undecided while it may be worse by this much, or by three times its smallest change."""
LARGE_SIDE_FACTOR, SUSPECT_SIDE_FACTOR = 2.0, 1.25
"""Any other is undecided where it looks this many times worse; or, if it is a steady one, a little less and suspect."""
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
    against_accepted: bool = False


class MetricChanges(Frozen, frozen=True):
    changes: list[Change]
    undecided: bool
    """Whether more rounds are called for."""


class MatchedMetrics:
    def __init__(self, match: Match, spreads: Spreads) -> None:
        self._match = match
        was_failure = match.against_accepted and match.baseline.status in (Status.FAIL, Status.XFAIL)
        self._is_tolerated = match.against_accepted and is_tolerated_failure(match.baseline, match.candidate)
        despite_failure = was_failure or self._is_tolerated
        self._old, self._new = (
            compared_readings(row, despite_failure=despite_failure) for row in (match.baseline, match.candidate)
        )
        for name, spec in match.candidate.job.metrics.items():
            if not spec.compare:
                self._old.pop(name, None)
        for name in [name for name in self._old if self._is_not_measured_again(name)]:
            del self._old[name]
        self._headlines = headlines([name for name in self._old if self._better(name)])
        self._obstacles = {
            scores: why_not_comparable(match.baseline, match.candidate, for_scores=scores) for scores in (False, True)
        }
        self._all_samples = {
            name: self._samples_of(name, spreads)
            for name in self._old
            if name in self._new and not self._why_not_comparable(name)
        }
        self.samples = {name: samples for name, samples in self._all_samples.items() if self._better(name)}
        """Of the metrics that can regress."""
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
        changes = [self._change(name, found, self._open_kind(name, judged)) for name, found in judged.items()]
        for name in self._old:
            if name not in judged and (change := self._unjudged_change(name, level)):
                changes.append(change)
        return MetricChanges(changes, undecided)

    def _needs_compiling(self, name: str) -> bool:
        return needs_compiling(self._match.baseline, name) or needs_compiling(self._match.candidate, name)

    def _is_not_measured_again(self, name: str) -> bool:
        """Whether the candidate loaded its program, and has no figure of compiling, or else the baseline's very own."""
        if not is_from_earlier_run(self._match.candidate, name):
            return False
        return name not in self._new or _values(self._new[name])[0] in _values(self._old[name])

    def _unjudged_change(self, name: str, level: float) -> Change | None:
        """Return what there is to say of a metric that has no direction, cannot be compared, or has gone."""
        if name in self._all_samples:
            found = self._all_samples[name].judge(level=level, tail=_BOUND_TAIL)
            is_seen = found.size and (found.suspect or found.interval is None)
            if found.verdict not in ("regressed", "improved") and not is_seen:
                return None
            reason = "it moved, and has no direction: give it `better` under the entry's `metrics`"
            return self._change(name, replace(found, verdict="inconclusive", reason=reason), "moved")
        if name in self._new:
            reason = f"not comparable: {self._why_not_comparable(name)}"
            return self._change(name, Judgement("inconclusive", reason), "uncompared")
        candidate = self._match.candidate
        may_be_green = candidate.status in (Status.PASS, Status.XPASS) or self._is_tolerated
        if name not in candidate.metrics and may_be_green:
            return self._change(name, Judgement("inconclusive", "the candidate does not report it"), "missing")
        return None

    def _open_kind(self, name: str, judged: dict[str, Judgement]) -> OpenKind | None:
        found = judged[name]
        if found.verdict != "inconclusive":
            return None
        if name in self._headlines:
            large = max(LARGE_CHANGE, 3 * min_change(self._match.candidate.job, name))
            is_open = found.interval is None or found.size > 0 or found.worst_size >= large
            return "change" if is_open else None
        leader = leader_of(name, judged)
        if leader and (judged[leader].verdict == "regressed" or judged[leader].size > 0):
            return None
        factor = 1 + found.size
        if found.size > 0 and self._better(name) == "higher":
            factor = 1 / (1 - found.size) if found.size < 1 else math.inf
        is_suspect = found.suspect and min_change(self._match.candidate.job, name) < UNSTEADY_MIN_CHANGE
        return "change" if factor >= (SUSPECT_SIDE_FACTOR if is_suspect else LARGE_SIDE_FACTOR) else None

    def _better(self, name: str) -> Better | None:
        """A direction that either side knows holds for both, since a suite may have been given it in between."""
        new = self._new.get(name)
        return (new and new.better) or self._old[name].better

    def _why_not_comparable(self, name: str) -> str:
        old, new = self._old[name], self._new[name]
        if old.unit != new.unit and converted(1.0, old.unit, new.unit) != 1:
            reason = f"another unit ({old.unit or 'none'}, then {new.unit or 'none'})"
            if converted(1.0, new.unit, old.unit) is None:  # the value then has no place beside the baseline's
                reason += f"; it is now {median(_values(new)):.4g} {new.unit}".rstrip()
            return reason
        if old.better and new.better and old.better != new.better:
            return f"another direction ({old.better} was better, then {new.better})"
        # A rate of 0 is a regression. A time of 0 would be an improvement, though no request was served.
        lowest, highest = sorted(median(_values(side)) for side in (old, new))
        if self._better(name) == "lower" and lowest <= 0 and lowest != highest:
            kind = known_kind(self._match.candidate.job)
            if kind and kind.must_be_positive(without_point(name), new.unit):
                return f"a value of {lowest:g}, which no measured time can be"
        return self._obstacles[is_score(name)]

    def _samples_of(self, name: str, spreads: Spreads) -> MetricSamples:
        old, new, candidate = self._old[name], self._new[name], self._match.candidate
        rounds = [number for number in old.by_round if number in new.by_round] if self._match.paired else []
        before, after = ([side.by_round[number] for number in rounds or side.by_round] for side in (old, new))
        keys = (
            (key, MetricKey(name, old.unit, side.better)) for key in self._match.history_keys for side in (old, new)
        )
        known = (spreads[key] for key in keys if key in spreads)
        spread = max(known, key=lambda spread: len(spread.values), default=None)
        if spread and self._match.against_accepted:
            spread = around_level(spread, median(before))
        # The suite as it is now sets the floor, for the values that the baseline had.
        floor = min_difference(replace(self._match.baseline, job=candidate.job), name)
        return MetricSamples(
            before,
            after,
            paired=bool(rounds),
            better=self._better(name) or "lower",
            min_change=min_change(candidate.job, name),
            is_score=is_score(name),
            spread=spread,
            min_difference=floor,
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
        if found.rounds_needed and self._needs_compiling(name):
            reason = f"only a launch that compiles measures it; use --recompile and --rounds {ADVISED_ROUNDS} or more"
            return replace(found, reason=reason, rounds_needed=None)
        if found.verdict not in ("regressed", "improved"):
            return found
        size = 1.0 if found.ratio is None else abs(found.ratio - 1)
        in_doubt = replace(found, verdict="inconclusive", size=size if found.verdict == "regressed" else -size)
        quotient = _quotient(samples.before, samples.after)
        if found.ratio is not None and quotient is not None and (found.ratio - 1) * (quotient - 1) <= 0:
            reason = "the launches show a change and their medians do not; more rounds would settle it"
            return replace(in_doubt, reason=reason, rounds_needed=max(2 * len(samples.after), ADVISED_ROUNDS))
        doubts = dict.fromkeys((*self._match.baseline.warnings, *self._match.candidate.warnings))
        if not doubts or is_score(name):
            return found
        # Rounds show the noise of a disturbed machine. The history knows nothing of it.
        return replace(found if samples.noise else in_doubt, reason=f"measured in doubt: {'; '.join(doubts)}")

    def _change(self, name: str, found: Judgement, open_kind: OpenKind | None) -> Change:
        old, new, job = self._old[name], self._new.get(name), self._match.candidate.job
        samples = self._all_samples.get(name)
        before, after = (samples.before, samples.after) if samples else (_values(old), _values(new))
        found = _with_ratio_of_medians(found, before, after)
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
            candidate=converted(median(after), new.unit, old.unit) if new else None,
            unit=old.unit,
            better=self._better(name),
            headline=name in self._headlines,
            comparable=bool(samples) or new is None,
            launches=(len(before), len(after)),
            rounds_needed=found.rounds_needed,
            baseline_status=self._match.baseline.status,
            candidate_status=self._match.candidate.status,
            baseline_job=self._match.baseline.job.id,
            candidate_job=job.id,
            owner=job.owner,
            open=open_kind,
            needs_compiling=self._needs_compiling(name),
        )


def _with_ratio_of_medians(found: Judgement, before: list[float], after: list[float]) -> Judgement:
    """Give the ratio that a reader gets from the two values beside it, and an interval that holds it.

    The verdict rests on an estimate from all the launches, which can lie on the other side of 1 where they drift.
    """
    quotient = _quotient(before, after) if found.ratio is not None else None
    if quotient is None:
        return found
    interval = found.interval and (min(found.interval[0], quotient), max(found.interval[1], quotient))
    return replace(found, ratio=quotient, interval=interval)


def _quotient(before: list[float], after: list[float]) -> float | None:
    if median(before) <= 0:
        return None
    quotient = median(after) / median(before)
    return quotient if math.isfinite(quotient) else None


def _values(readings: Readings | None) -> list[float]:
    return list(readings.by_round.values()) if readings else []
