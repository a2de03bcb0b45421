"""What changed between two runs, or between the releases of one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise

from runner.analysis.changes import Change, Comparison, Side
from runner.analysis.matched_metrics import Match
from runner.analysis.measurements import LOOKS, judge_matches
from runner.analysis.metrics import readings_of
from runner.analysis.pairings import Pair, Pairing, Result, compare_pairings, in_verdict_order
from runner.analysis.spreads import Spreads
from runner.analysis.statuses import status_changes
from runner.records import Row, Run
from runner.specs.baseline import job_name


def compare_runs(baseline: Run, candidate: Run, spreads: Spreads) -> Comparison:
    """Compare two runs. Jobs are matched by model and variant, and by release where a run has them on several."""
    old, new = _by_job(baseline), _by_job(candidate)
    rows: list[tuple[Row | None, Row | None]] = []
    for key in {**new, **old}:
        before, after = old.get(key, {}), new.get(key, {})
        if len(before) == len(after) == 1:
            rows += zip(before.values(), after.values(), strict=True)
        else:
            rows += [(before.get(release), after.get(release)) for release in {**after, **before}]
    # A rerun has only some of the jobs, and the others have not gone missing.
    pairs = [_pair(baseline, row, other) for row, other in rows if other or not candidate.plan.parent]
    pairing = Pairing(candidate, (side_of(baseline), side_of(candidate)), paired=False, pairs=pairs)
    (comparison,) = compare_pairings([pairing], spreads, share_of_baseline(candidate))
    return comparison


def compare_releases(run: Run, spreads: Spreads, pairs: Sequence[tuple[str, str]] = ()) -> list[Comparison]:
    """Compare each release with the first, or else the named `pairs` of baseline and candidate."""
    pairings = [_release_pairing(run, *pair) for pair in pairs or _pairs_with_first(run)]
    return compare_pairings(pairings, spreads, _share_of_releases(run))


def compare_rows(baseline: Row, candidate: Row) -> list[Change]:
    """Compare two jobs that were launched in pairs, for a fixed number of rounds."""
    (outcome,) = judge_matches([Match(baseline, candidate, paired=True)], {})
    return in_verdict_order(chain(status_changes(baseline, candidate), outcome.changes))


def undecided_jobs(run: Run) -> set[str]:
    """Return the ids of the jobs that `--rounds auto` should launch once more.

    Verdicts are looked at only after the rounds in `LOOKS`, and each look pays for its chance of a false alarm. A job
    with no counterpart gets the rounds of the first look, which is enough to compare it with another run.
    """
    matches = [match for pair in release_pairs(run) for match in _release_pairing(run, *pair).matches]
    outcomes = judge_matches(matches, {}, _share_of_releases(run))
    doubted = {_identity(match.baseline) for match, outcome in zip(matches, outcomes, strict=True) if outcome.undecided}
    undecided: set[str] = set()
    for identity, by_release in _by_job(run).items():
        measured = [row for row in by_release.values() if not row.status.is_red and readings_of(row)]
        rounds = max((len(row.launches) for row in measured), default=0)
        if rounds < LOOKS[-1] and (rounds not in LOOKS or identity in doubted):
            undecided.update(row.job.id for row in measured)
    return undecided


def release_pairs(run: Run) -> list[tuple[str, str]]:
    """Pair each release with the first one that shares a job with it, and then with the one before it."""
    with_previous = (pair for names in _releases_of_jobs(run) for pair in pairwise(names))
    return list(dict.fromkeys((*_pairs_with_first(run), *with_previous)))


def side_of(run: Run) -> Side:
    return Side(run.plan.run, run.plan.run, run.release_names, run.folder)


def share_of_baseline(run: Run) -> float:
    """A report that also shows its releases side by side splits its chance of a false alarm between the two parts."""
    return 0.5 if run.plan.has_baseline and _pairs_with_first(run) else 1.0


def _share_of_releases(run: Run) -> float:
    return 0.5 if run.plan.has_baseline else 1.0


def _pair(baseline: Run, old: Row | None, new: Row | None) -> Pair:
    return Pair.from_results(Result(old, baseline.plan) if old else None, new)


def _identity(row: Row) -> tuple[str, str]:
    return job_name(row.job.model, row.job.variant, "")[:2]


def _by_job(run: Run) -> dict[tuple[str, str], dict[str, Row]]:
    found: dict[tuple[str, str], dict[str, Row]] = {}
    for row in run.rows:
        found.setdefault(_identity(row), {})[row.job.release.name] = row
    return found


def _pairs_with_first(run: Run) -> list[tuple[str, str]]:
    return list(dict.fromkeys((first, other) for first, *others in _releases_of_jobs(run) for other in others))


def _releases_of_jobs(run: Run) -> list[list[str]]:
    order = run.release_names
    return [sorted(by_release, key=order.index) for by_release in _by_job(run).values()]


def _release_pairing(run: Run, baseline: str, candidate: str) -> Pairing:
    rows = [(by_release.get(baseline), by_release.get(candidate)) for by_release in _by_job(run).values()]
    # What a rerun leaves out has not gone missing.
    is_kept = all if run.plan.parent else any
    pairs = [_pair(run, old, new) for old, new in rows if is_kept((old, new))]
    old_side, new_side = (Side(name, run.plan.run, (name,), run.folder) for name in (baseline, candidate))
    return Pairing(run, (old_side, new_side), paired=True, pairs=pairs)
