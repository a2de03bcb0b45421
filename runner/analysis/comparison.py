"""What changed between two runs, or between the releases of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

from runner.analysis.changes import VERDICT_ORDER, Change, Comparison, Side
from runner.analysis.environments import differences, environment_of, merged_differences
from runner.analysis.measurements import LOOKS, Match, MetricChanges, judge_matches
from runner.analysis.metrics import readings_of
from runner.analysis.spreads import Spreads
from runner.analysis.statuses import status_changes
from runner.analysis.summaries import job_key
from runner.records import Row, Run
from runner.specs.base import Frozen, variant_text
from runner.support.units import count_text

_UNPAIRED = (
    "These are separate runs, so the launches are unpaired: whatever changed on the machine between them counts as a "
    "change. To rule that out, give both releases to one `dlm run`, with --rounds."
)


class _Pairing(Frozen, frozen=True):
    """The rows of one comparison, each beside its counterpart."""

    baseline: Run
    candidate: Run
    sides: tuple[Side, Side]
    paired: bool
    rows: list[tuple[Row | None, Row | None]]

    @property
    def matched(self) -> list[tuple[Row, Row]]:
        return [(old, new) for old, new in self.rows if old and new]


def compare_runs(baseline: Run, candidate: Run, spreads: Spreads) -> Comparison:
    """Compare two runs. Jobs are matched by model and variant, and by release where a run has them on several."""
    old, new = _by_job(baseline.rows), _by_job(candidate.rows)
    rows: list[tuple[Row | None, Row | None]] = []
    for key in {**new, **old}:
        before, after = old.get(key, {}), new.get(key, {})
        if len(before) == len(after) == 1:
            rows += zip(before.values(), after.values(), strict=True)
        else:
            rows += [(before.get(release), after.get(release)) for release in {**after, **before}]
    old_side, new_side = (Side(run.plan.run, run.plan.run, release_names(run)) for run in (baseline, candidate))
    # The run's own report also shows its releases side by side, and the two parts split its chance of a false alarm.
    share = 0.5 if candidate.plan.baseline and _release_pairs(candidate) else 1.0
    (comparison,) = _compare([_Pairing(baseline, candidate, (old_side, new_side), False, rows)], spreads, share)
    return comparison


def compare_releases(run: Run, spreads: Spreads, pairs: Sequence[tuple[str, str]] = ()) -> list[Comparison]:
    """Compare each release with the first, or else the named `pairs` of baseline and candidate."""
    pairings = [_release_pairing(run, *pair) for pair in pairs or _release_pairs(run)]
    return _compare(pairings, spreads, _share_of_releases(run))


def compare_rows(baseline: Row, candidate: Row) -> list[Change]:
    """Compare two jobs that were launched in pairs, for a fixed number of rounds."""
    (outcome,) = judge_matches([Match(baseline, candidate, paired=True)], {})
    return _in_order(chain(status_changes(baseline, candidate), outcome.changes))


def undecided_jobs(run: Run) -> set[str]:
    """Return the ids of the jobs that `--rounds auto` should launch once more.

    Verdicts are looked at only after the rounds in `LOOKS`, and each look pays for its chance of a false alarm. A job
    with no counterpart gets the rounds of the first look, which is enough to compare it with another run.
    """
    pairings = [_release_pairing(run, *pair) for pair in _release_pairs(run)]
    matches = [match for pairing in pairings for match in _matches(pairing)]
    outcomes = judge_matches(matches, {}, _share_of_releases(run))
    doubted = {_identity(match.baseline) for match, outcome in zip(matches, outcomes, strict=True) if outcome.undecided}
    undecided: set[str] = set()
    for identity, by_release in _by_job(run.rows).items():
        measured = [row for row in by_release.values() if not row.status.is_red and readings_of(row)]
        rounds = max((len(row.launches) for row in measured), default=0)
        if rounds < LOOKS[-1] and (rounds not in LOOKS or identity in doubted):
            undecided.update(row.job.id for row in measured)
    return undecided


def release_names(run: Run) -> tuple[str, ...]:
    return tuple(dict.fromkeys(row.job.release.name for row in run.rows))


def _identity(row: Row) -> tuple[str, str]:
    return row.job.model, variant_text(dict(sorted(row.job.variant.items())))


def _by_job(rows: Iterable[Row]) -> dict[tuple[str, str], dict[str, Row]]:
    found: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        found.setdefault(_identity(row), {})[row.job.release.name] = row
    return found


def _release_pairs(run: Run) -> list[tuple[str, str]]:
    """Pair each release with the first one that shares a job with it."""
    shared = (list(by_release) for by_release in _by_job(run.rows).values())
    return list(dict.fromkeys((first, other) for first, *others in shared for other in others))


def _share_of_releases(run: Run) -> float:
    return 0.5 if run.plan.baseline else 1.0


def _release_pairing(run: Run, baseline: str, candidate: str) -> _Pairing:
    rows = [(by_release.get(baseline), by_release.get(candidate)) for by_release in _by_job(run.rows).values()]
    old_side, new_side = (Side(name, run.plan.run, (name,)) for name in (baseline, candidate))
    return _Pairing(run, run, (old_side, new_side), True, [pair for pair in rows if any(pair)])


def _matches(pairing: _Pairing) -> list[Match]:
    old_plan, new_plan = pairing.baseline.plan, pairing.candidate.plan
    looks = len(LOOKS) if pairing.paired and new_plan.schedule.rounds == "auto" else 1
    return [
        Match(old, new, pairing.paired, looks, (job_key(old, old_plan), job_key(new, new_plan)))
        for old, new in pairing.matched
    ]


def _compare(pairings: Sequence[_Pairing], spreads: Spreads, share: float) -> list[Comparison]:
    outcomes = iter(judge_matches([match for pairing in pairings for match in _matches(pairing)], spreads, share))
    return [_comparison(pairing, [next(outcomes) for _ in pairing.matched]) for pairing in pairings]


def _comparison(pairing: _Pairing, outcomes: Sequence[MetricChanges]) -> Comparison:
    changes = [change for pair in pairing.rows for change in status_changes(*pair)]
    changes += [change for outcome in outcomes for change in outcome.changes]
    environments = [
        (new.job.model, environment_of(old, pairing.baseline.plan), environment_of(new, pairing.candidate.plan))
        for old, new in pairing.matched
    ]
    found = merged_differences((model, differences(old, new)) for model, old, new in environments if old and new)
    notes = _notes(pairing, changes)
    return Comparison(*pairing.sides, pairing.paired, tuple(_in_order(changes)), found, notes, len(outcomes))


def _in_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: VERDICT_ORDER.index(change.verdict))


def _notes(pairing: _Pairing, changes: Sequence[Change]) -> tuple[str, ...]:
    notes = [] if pairing.paired else [_UNPAIRED]
    if not pairing.matched:
        notes.append("The two sides have no job in common, so nothing was compared.")
    if apart := {change.candidate_job for change in changes if not change.comparable}:
        notes.append(f"Not comparable: the metrics of {count_text(len(apart), 'job')}.")
    if wrapped := sum(bool(old.job.wrapper or new.job.wrapper) for old, new in pairing.matched):
        notes.append(f"Left out: the timings of {count_text(wrapped, 'job')} that ran under a wrapper.")
    for side, rows in zip(pairing.sides, zip(*pairing.rows, strict=True), strict=False):
        if unfinished := sum(row.status.is_unfinished for row in rows if row):
            notes.append(f"{side.name} has {count_text(unfinished, 'unfinished job')}.")
    return tuple(notes)
