"""What a comparison says, in the words that every format shares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from runner.analysis.changes import VERDICT_ORDER, Change, ChangeVerdict, Comparison, Difference
from runner.records import without_point
from runner.reports.baselines import run_text
from runner.reports.points import short_names
from runner.reports.text import first_lines, one_line, quantity_text, shortened, some_names
from runner.specs.base import variant_text
from runner.support.units import count_text

_MAX_TESTS_APART = 5
_MAX_QUIET_POINTS = 5
_LARGE = math.log(1.1)
_TONES = {"new-failure": "bad", "regressed": "bad", "fixed": "good", "improved": "good", "missing": "doubt"}
_NOUNS: dict[ChangeVerdict, tuple[str, str]] = {
    "new-failure": ("new failure", ""),
    "fixed": ("fix", "fixes"),
    "regressed": ("regression", ""),
    "improved": ("improvement", ""),
    "missing": ("missing", "missing"),
    "added": ("added", "added"),
    "still-failing": ("still failing", "still failing"),
    "inconclusive": ("inconclusive", "inconclusive"),
    "unchanged": ("unchanged", "unchanged"),
}


@dataclass(frozen=True)
class ChangeLine:
    """One change, or many tests of one job with one verdict."""

    change: Change
    tests: tuple[str, ...] = ()
    against: str = ""
    """The release that it is held against, within one run."""
    short_name: str = ""

    @property
    def label(self) -> str:
        if self.change.open in ("missing", "moved"):
            return self.change.open
        if self.change.accepted:
            return "accepted"
        return self.change.verdict.replace("-", " ") if self.change.comparable else "not comparable"

    @property
    def tone(self) -> str:
        if self.change.accepted:
            return "quiet"
        return "doubt" if self.is_notable else _TONES.get(self.change.verdict, "quiet")

    @property
    def is_news(self) -> bool:
        return self.is_notable or self.change.verdict not in ("unchanged", "inconclusive")

    @property
    def is_notable(self) -> bool:
        """Whether it is open, and for more than having too few launches to show that little has changed."""
        change = self.change
        if change.open == "change" and change.interval is None:
            return self._size >= _LARGE
        return change.open is not None

    @property
    def open_rank(self) -> tuple[int, float]:
        """Its place among what is open: large changes, what went missing, what was not compared, and small changes."""
        if self.change.open in ("change", "moved"):
            return 0 if self._size >= _LARGE else 4, -self._size
        if self.change.open == "missing":
            return 1 if self.change.kind == "status" else 2, -len(self.tests)
        return 3, 0

    @property
    def _size(self) -> float:
        change = self.change
        if change.ratio and change.ratio > 0:
            return abs(math.log(change.ratio))
        return 0.0 if change.baseline == change.candidate else math.inf

    @property
    def job_title(self) -> str:
        variant = f" [{self.variant}]" if self.change.variant else ""
        return shortened(one_line(f"{self.change.model}{variant} on {self.change.release}"), 300)

    @property
    def variant(self) -> str:
        return variant_text(self.change.variant)

    @property
    def subject(self) -> str:
        return count_text(len(self.tests), "test") if self.tests else self.short_name or self.change.metric

    @property
    def before(self) -> str:
        return self._side(self.change.baseline, self.change.baseline_status)

    @property
    def after(self) -> str:
        return self._side(self.change.candidate, self.change.candidate_status)

    @property
    def ratio(self) -> str:
        return ratio_text(self.change.ratio)

    @property
    def interval(self) -> str:
        interval = self.change.interval
        return f"{ratio_text(interval[0])} to {ratio_text(interval[1])}" if interval else ""

    @property
    def reason(self) -> str:
        reason = some_names(self.tests) if self.tests else one_line(first_lines(self.change.reason, 3, 500))
        since = f"since run {run_text(self.change.since)}" if self.change.since else ""
        return "; ".join(part for part in (since, shortened(one_line(self.change.cause), 600), reason) if part)

    def _side(self, value: float | None, status: object) -> str:
        if self.change.kind != "metric":
            return str(status or "")
        return "" if value is None else quantity_text(value, self.change.unit)


def ratio_text(ratio: float | None) -> str:
    """Format a ratio as `+4.2%`, or from a doubling on as `2.40x`."""
    if ratio is None or not math.isfinite(ratio):
        return ""
    if ratio >= 2:
        return f"{ratio:.3g}x"
    return f"{(ratio - 1) * 100:+.1f}%".replace("-0.0%", "+0.0%")


def comparison_title(comparison: Comparison) -> str:
    return f"{_name(comparison.candidate.name)} against {_name(comparison.baseline.name)}"


def is_within_run(comparison: Comparison) -> bool:
    return comparison.baseline.run == comparison.candidate.run


def change_lines(comparison: Comparison) -> list[ChangeLine]:
    """Return what a person should see: all news, and the main metrics whether or not they changed."""
    groups: dict[object, list[Change]] = {}
    for position, change in enumerate(comparison.changes):
        if change.kind == "test":
            groups.setdefault((*_job_and_verdict(change), change.accepted), []).append(change)
        elif change.kind == "status" or change.headline or ChangeLine(change).is_news:
            groups[position] = [change]
    against = _name(comparison.baseline.name) if comparison.paired else ""
    names: dict[str | None, set[str]] = {}
    for change in comparison.changes:
        names.setdefault(change.candidate_job, set()).add(change.metric)
    short = {(job, name): text for job, own in names.items() for name, text in short_names(own).items()}

    def name_of(change: Change) -> str:
        return short.get((change.candidate_job, change.metric), change.metric)

    lines: list[ChangeLine] = []
    for alike in groups.values():
        if len(alike) > _MAX_TESTS_APART:
            lines.append(ChangeLine(alike[0], tuple(map(name_of, alike)), against))
        else:
            lines += (ChangeLine(change, against=against, short_name=name_of(change)) for change in alike)
    return sorted(lines, key=_place_in_report)


def without_quiet_points(lines: Sequence[ChangeLine]) -> tuple[list[ChangeLine], str]:
    """Leave out the points of a long sweep that are no news. Returns the other lines, and a text that counts these."""

    def is_quiet_point(line: ChangeLine) -> bool:
        return not line.is_news and without_point(line.change.metric) != line.change.metric

    of_jobs = Counter(line.change.candidate_job for line in lines if is_quiet_point(line))
    listed, left_out = [], []
    for line in lines:
        if is_quiet_point(line) and of_jobs[line.change.candidate_job] > _MAX_QUIET_POINTS:
            left_out.append(line.change)
        else:
            listed.append(line)
    if not left_out:
        return listed, ""
    counts = Counter(change.verdict for change in left_out)
    points = " and ".join(count_text(count, f"{verdict} point") for verdict, count in counts.items())
    models = some_names(list(dict.fromkeys(change.model for change in left_out)))
    return listed, f"{points} of {models}: see --format csv"


def _place_in_report(line: ChangeLine) -> tuple[int, tuple[int, float]]:
    """What is open comes with what went missing, before all that needs no action."""
    if line.is_notable:
        return VERDICT_ORDER.index("missing"), line.open_rank
    return VERDICT_ORDER.index(line.change.verdict), (0, 0)


def line_for_each_job(comparison: Comparison) -> dict[str, ChangeLine]:
    """Return, for each job of the candidate, the change that matters most."""
    lines: dict[str, ChangeLine] = {}
    for line in sorted(change_lines(comparison), key=_importance):
        if line.change.candidate_job:
            lines.setdefault(line.change.candidate_job, line)
    return lines


def lines_beside_jobs(comparisons: Sequence[Comparison]) -> dict[str, ChangeLine]:
    """Return each job's line from the first comparison that has one, unless a later one finds worse."""
    lines: dict[str, ChangeLine] = {}
    for comparison in comparisons:
        for job, line in line_for_each_job(comparison).items():
            if job not in lines or _importance(line)[:2] < _importance(lines[job])[:2]:
                lines[job] = line
    return lines


def _importance(line: ChangeLine) -> tuple[bool, bool, bool]:
    return line.tone != "bad", line.tone != "doubt", not line.is_news


def verdict_counts(comparison: Comparison) -> Counter[ChangeVerdict]:
    """Count the verdicts. A job whose status has a verdict is not counted again for each test with that verdict."""
    lines = [line for line in change_lines(comparison) if not _is_accepted_difference(line.change)]
    of_jobs = {_job_and_verdict(line.change) for line in lines if line.change.kind == "status"}
    counts: Counter[ChangeVerdict] = Counter()
    for line in lines:
        if line.change.kind != "test" or _job_and_verdict(line.change) not in of_jobs:
            counts[line.change.verdict] += len(line.tests) or 1
    return counts


def accepted_differences(comparison: Comparison) -> int:
    return sum(_is_accepted_difference(line.change) for line in change_lines(comparison))


def _is_accepted_difference(change: Change) -> bool:
    return change.accepted and change.verdict != "still-failing"


def verdicts_text(comparison: Comparison) -> str:
    accepted = accepted_differences(comparison)
    parts = (_counted(comparison, tuple(_NOUNS)), f"{accepted:,} accepted" if accepted else "")
    return ", ".join(filter(None, parts)) or ("no change" if comparison.jobs_in_common else "nothing was compared")


def leaves_open(comparison: Comparison) -> bool:
    return (
        not comparison.jobs_in_common or bool(comparison.wrapped) or any(change.open for change in comparison.changes)
    )


def gate_text(comparison: Comparison) -> str:
    if not comparison.jobs_in_common:
        nothing = "nothing was compared" if comparison.choice else "no job in common"
    elif leaves_open(comparison):
        nothing = "no new failure or regression is proven, and something is still open"
    else:
        nothing = "no new failure or regression"
    found = _counted(comparison, ("new-failure", "regressed")) or nothing
    return f"{comparison_title(comparison)}: {found}"


def difference_cells(difference: Difference) -> tuple[str, str, str]:
    """Return the texts of what differs, its value before, and its value after."""
    models = f" ({some_names(difference.models)})" if difference.models else ""
    before, after = (shortened(one_line(value), 200) or "(none)" for value in (difference.before, difference.after))
    return f"{_name(difference.name)}{models}", before, after


def _counted(comparison: Comparison, verdicts: Sequence[ChangeVerdict]) -> str:
    counts = verdict_counts(comparison)
    parts = [count_text(counts[verdict], *_NOUNS[verdict]) for verdict in verdicts if counts[verdict]]
    if comparison.baseline_lost:
        parts.insert(0, f"{'part of ' if comparison.jobs_in_common else ''}the baseline cannot be read")
    return ", ".join(parts)


def _job_and_verdict(change: Change) -> tuple[str | None, str | None, str]:
    return change.baseline_job, change.candidate_job, change.verdict


def _name(name: str) -> str:
    return shortened(one_line(name), 120)
