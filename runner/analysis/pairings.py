"""Rows beside their counterparts, and the comparison that follows from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from runner.analysis.changes import VERDICT_ORDER, Change, Comparison, Side
from runner.analysis.environments import differences, environment_of, merged_differences
from runner.analysis.matched_metrics import LARGE_CHANGE, Match, MetricChanges
from runner.analysis.measurements import LOOKS, judge_matches
from runner.analysis.metrics import is_score, is_timed, is_watched
from runner.analysis.spreads import Spreads
from runner.analysis.statuses import status_changes
from runner.analysis.summaries import job_key
from runner.kinds.registry import known_kind
from runner.records import Plan, Row, Run
from runner.specs.base import Frozen
from runner.support.units import count_text

_UNPAIRED = (
    "These are separate runs, so the launches are unpaired: whatever changed on the machine between them counts as a "
    "change. To rule that out, give both releases to one `dlm run`, with --rounds."
)


class Result(Frozen, frozen=True):
    """A row, and the plan of the run that holds it."""

    row: Row
    plan: Plan


class Pair(Frozen, frozen=True):
    """One job on both sides. Either may lack it."""

    old: Result | None
    new: Row | None
    old_timed: Result | None = None
    """An earlier result with timings, where `old` has none."""

    @classmethod
    def from_results(cls, old: Result | None, new: Row | None, old_timed: Result | None = None) -> Pair:
        """Pair them, with the earlier tests and metrics under the names that they have now."""
        kind = known_kind(new.job) if new else None
        if new is None or kind is None:
            return cls(old, new, old_timed)
        new = kind.current(new)
        old, old_timed = (
            one and replace(one, row=kind.aligned(kind.current(one.row), new)) for one in (old, old_timed)
        )
        return cls(old, new, old_timed)

    @property
    def measured_against(self) -> Result | None:
        """The result that the candidate's metrics are compared with."""
        if self.new is None:
            return None
        return self.old_timed if self.old_timed and is_timed(self.new) else self.old


class Pairing(Frozen, frozen=True):
    """The rows of one comparison."""

    candidate: Run
    sides: tuple[Side, Side]
    paired: bool
    pairs: list[Pair]
    against_accepted: bool = False

    @property
    def matched(self) -> list[tuple[Result, Row]]:
        return [(old, pair.new) for pair in self.pairs if pair.new and (old := pair.measured_against)]

    @property
    def matches(self) -> list[Match]:
        plan = self.candidate.plan
        found = []
        for old, new in self.matched:
            paired = self.paired and _took_turns(old.row, new)
            looks = len(LOOKS) if paired and plan.schedule.rounds == "auto" else 1
            keys = job_key(old.row, old.plan), job_key(new, plan)
            found.append(Match(old.row, new, paired, looks, keys, self.against_accepted))
        return found


def compare_pairings(pairings: Sequence[Pairing], spreads: Spreads, share: float) -> list[Comparison]:
    """Return a comparison for each. Together they take `share` of a report's chance of a false alarm."""
    outcomes = iter(judge_matches([match for pairing in pairings for match in pairing.matches], spreads, share))
    return [_comparison(pairing, [next(outcomes) for _ in pairing.matched]) for pairing in pairings]


def in_verdict_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: VERDICT_ORDER.index(change.verdict))


def _took_turns(old: Row, new: Row) -> bool:
    """In a merged report, the two may come from different runs."""
    return (old.rerun and old.rerun.run) == (new.rerun and new.rerun.run)


def _comparison(pairing: Pairing, outcomes: Sequence[MetricChanges]) -> Comparison:
    matched = pairing.matched
    changes = [change for pair in pairing.pairs for change in _status_changes(pair)]
    for (old, new), outcome in zip(matched, outcomes, strict=True):
        changes += _from(old, (_with_cause(change, old.row, new) for change in outcome.changes))
    environments = [
        (new.job.model, environment_of(old.row, old.plan), environment_of(new, pairing.candidate.plan))
        for old, new in matched
    ]
    return Comparison(
        *pairing.sides,
        paired=pairing.paired,
        changes=tuple(in_verdict_order(changes)),
        differences=merged_differences(
            (model, differences(old, new)) for model, old, new in environments if old and new
        ),
        notes=_notes(pairing, changes),
        jobs_in_common=len(matched),
        wrapped=tuple(
            new.job.title for old, new in matched if (old.row.job.wrapper or new.job.wrapper) and _has_timings(new)
        ),
    )


def _with_cause(change: Change, old: Row, new: Row) -> Change:
    kind = known_kind(new.job)
    if not (kind and change.headline and change.comparable and change.ratio and change.ratio > 0):
        return change
    slowdown = change.ratio if change.better == "lower" else 1 / change.ratio
    is_large = change.verdict == "inconclusive" and max(slowdown, 1 / slowdown) >= 1 + LARGE_CHANGE
    if not (is_large or change.verdict in ("regressed", "improved")):
        return change
    before, after = ([launch.verdict for launch in row.launches] for row in (old, new))
    return replace(change, cause=kind.account_for(change.metric, slowdown, before, after))


def _status_changes(pair: Pair) -> Iterator[Change]:
    changes = list(status_changes(pair.old.row if pair.old else None, pair.new))
    yield from _from(pair.old, changes)
    earlier = pair.measured_against
    if earlier and earlier is not pair.old:
        # A result that broke off lacks tests, so only the earlier one shows which have gone.
        named = {change.metric for change in changes if change.kind == "test"}
        tests = (change for change in status_changes(earlier.row, pair.new) if change.kind == "test")
        yield from _from(earlier, (one for one in tests if one.verdict == "missing" and one.metric not in named))


def _from(old: Result | None, changes: Iterable[Change]) -> Iterable[Change]:
    if old is None:
        return changes
    run = old.row.rerun.run if old.row.rerun else old.plan.run
    return (replace(change, baseline_run=run) for change in changes)


def _has_timings(row: Row) -> bool:
    return any(is_watched(row.job, name, metric) and not is_score(name) for name, metric in row.metrics.items())


def _notes(pairing: Pairing, changes: Sequence[Change]) -> tuple[str, ...]:
    matched = pairing.matched
    notes = [] if pairing.paired else [_UNPAIRED]
    if not matched:
        notes.append("The two sides have no job in common, so nothing was compared.")
    if pairing.paired and (unpaired := sum(not _took_turns(old.row, new) for old, new in matched)):
        notes.append(f"Unpaired: the launches of {count_text(unpaired, 'job')} whose sides come from different runs.")
    if apart := {change.candidate_job for change in changes if not change.comparable}:
        notes.append(f"Not comparable: the metrics of {count_text(len(apart), 'job')}.")
    if wrapped := sum(bool(old.row.job.wrapper or new.job.wrapper) for old, new in matched):
        notes.append(f"Left out: the timings of {count_text(wrapped, 'job')} that ran under a wrapper.")
    old_rows = [pair.old.row for pair in pairing.pairs if pair.old]
    new_rows = [pair.new for pair in pairing.pairs if pair.new]
    for side, rows in zip(pairing.sides, (old_rows, new_rows), strict=True):
        if unfinished := sum(row.status.is_unfinished for row in rows):
            notes.append(f"{side.name} has {count_text(unfinished, 'unfinished job')}.")
    return tuple(notes)
