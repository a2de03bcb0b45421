"""Tell the rows of a results file apart by their own columns, within one file and between two runs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from runner.kinds.script.evidence.collected import LONGEST_NAME
from runner.kinds.script.evidence.metric_names import direction_of
from runner.records import Attempt, CaseResult, Metric, Row
from runner.specs.mad import UNNAMED_METRIC
from runner.support.cache import content_key

Cells = Mapping[str, str]

RESULTS = "results"
RESULT_NAMES = "result_names"
"""The keys in `Verdict.details` for the file's rows, and for the name that each has as a test and a metric."""
OWN_STATUS = "script_status"
"""The column that keeps a script's word of failure for a row without a value."""

_SETTINGS = re.compile(
    r"benchmark|backend|dataset|scenario|mode|dtype|data_?type|quant(ization)?|[tpdec]p|inp|out|[io]sl|con|[mg]?bs"
    r"|(\w+_)?(batch(_?size)?|concurrency|len|length)|num_(prompts|gpus|nodes)|request_rate"
)
"""The columns that hold a setting wherever they stand: those of MAD's sweeps, and their usual other names."""
_NEVER_SETTINGS = re.compile(
    r"model|performance|metric|units?|(\w+_)?(status|date|time|timestamp|duration|(run|job|slurm)_?id|uuid|pid|sha)"
    r"|host(_?name)?|machine_name|cmd|command|logs?|comments?|notes?|std\w*|build_number|relative_change"
)
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")


def plain_name(row: Cells) -> str:
    return f"{row['model']}: {row['metric'] or UNNAMED_METRIC}"


def unit_in(row: Cells) -> str:
    return next((text for column, text in row.items() if column.lower() in ("unit", "units")), "")


def names_of(rows: Sequence[Cells]) -> list[str]:
    """Name each row `model: metric`, and add `@` and its point where the file has several of that name."""
    columns = {name: point_columns(group) if len(group) > 1 else [] for name, group in _groups(rows).items()}
    return _numbered(with_point(plain_name(row), row, columns[plain_name(row)]) for row in rows)


def is_known_setting(column: str) -> bool:
    return bool(_SETTINGS.fullmatch(_spelling(column)))


def may_be_setting(column: str) -> bool:
    if is_known_setting(column) or _spelling(column) == "precision":
        return True
    return not _NEVER_SETTINGS.fullmatch(_spelling(column)) and direction_of(column) is None


def point_columns(rows: Sequence[Cells]) -> list[str]:
    """Choose the columns that name these rows: the known settings, and as few others as tell the rows apart.

    Any other column may be a measurement, which would give a row another name every night.
    """
    columns = list(dict.fromkeys(column for row in rows for column in row))
    chosen = [column for column in columns if is_known_setting(column)]
    others = [column for column in columns if column not in chosen and may_be_setting(column)]
    others.sort(key=lambda column: any(_is_fraction(row.get(column, "")) for row in rows))
    for column in others:
        if _count_points(rows, [*chosen, column]) > _count_points(rows, chosen):
            chosen.append(column)
    return chosen


def point_of(row: Cells, columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(_setting(row.get(column, "")) for column in columns)


def with_point(name: str, row: Cells, columns: Sequence[str]) -> str:
    pairs = sorted(zip(map(_spelling, columns), point_of(row, columns), strict=True))
    point = " ".join(f"{column}={value}" for column, value in pairs if value)
    if not point:
        return name
    name = f"{name}@{point}"
    # A name that was merely cut could equal another.
    return name if len(name) < LONGEST_NAME - 10 else f"{name[: LONGEST_NAME - 30]}...{content_key(name)[:8]}"


def aligned(baseline: Row, candidate: Row) -> Row:
    """Give each result of the baseline the name that the same point has in the candidate."""
    latest = candidate.shown
    if latest is None or not _stored_rows(latest) or baseline.shown is None:
        return baseline
    renaming = _Renaming(baseline.shown, latest)
    return replace(
        baseline,
        metrics=renaming.metrics(baseline.metrics),
        tests=renaming.tests(baseline.tests),
        launches=tuple(_Renaming(launch, latest).attempt for launch in baseline.launches),
    )


class _Renaming:
    def __init__(self, old: Attempt, new: Attempt) -> None:
        self._old, self._new = old, new
        self._names: dict[str, str] = {}
        self._same_unit: set[str] = set()
        old_rows, new_rows = _stored_rows(old), _stored_rows(new)
        before, after = _named_groups(old_rows), _named_groups(new_rows)
        for name, rows in before.items():
            self._match(rows, after.get(name, {}))

    def _match(self, before: Mapping[str, Cells], after: Mapping[str, Cells]) -> None:
        if not after:
            return
        sides = [list(before.values()), list(after.values())]
        named = dict.fromkeys(column for rows in sides for column in point_columns(rows))
        # A column that one side lacks, or leaves empty, is new to the script and says nothing of the point.
        columns = [column for column in named if all(any(row.get(column) for row in rows) for rows in sides)]
        waiting: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, row in after.items():
            waiting[point_of(row, columns)].append(name)
        counts = Counter(point_of(row, columns) for row in before.values())
        partners = {point: iter(names) for point, names in waiting.items() if len(names) == counts[point]}
        for name, row in before.items():
            partner = next(partners.get(point_of(row, columns), iter(())), None)
            if partner is None:
                apart = with_point(plain_name(row), row, list(named)) if name in after else name
                self._names[name] = f"{apart} (earlier)" if apart in after else apart
                continue
            self._names[name] = partner
            # dlm 1.0 did not read the unit's column.
            is_old = any(RESULT_NAMES not in side.verdict.details for side in (self._old, self._new))
            if is_old and unit_in(row) and unit_in(row) == unit_in(after[partner]):
                self._same_unit.add(name)

    @property
    def attempt(self) -> Attempt:
        verdict = self._old.verdict
        renamed = replace(verdict, metrics=self.metrics(verdict.metrics), tests=self.tests(verdict.tests))
        return replace(self._old, verdict=renamed)

    def metrics(self, metrics: Mapping[str, Metric]) -> dict[str, Metric]:
        renamed = {}
        for name, metric in metrics.items():
            new_name = self._names.get(name, name)
            like = self._new.verdict.metrics.get(new_name) if name in self._same_unit else None
            renamed[new_name] = replace(like, value=metric.value) if like else metric
        return renamed

    def tests(self, tests: Iterable[CaseResult]) -> tuple[CaseResult, ...]:
        return tuple(replace(test, name=self._names.get(test.name, test.name)) for test in tests)


def _stored_rows(attempt: Attempt) -> dict[str, Cells]:
    """The rows of a launch's results file by their names. dlm 1.0 numbered those of one name by their place."""
    details = attempt.verdict.details
    rows = details.get(RESULTS, [])
    return dict(zip(details.get(RESULT_NAMES) or _numbered(map(plain_name, rows)), rows, strict=False))


def _groups(rows: Iterable[Cells]) -> dict[str, list[Cells]]:
    groups = defaultdict(list)
    for row in rows:
        groups[plain_name(row)].append(row)
    return groups


def _named_groups(rows: Mapping[str, Cells]) -> dict[str, dict[str, Cells]]:
    groups: dict[str, dict[str, Cells]] = defaultdict(dict)
    for name, row in rows.items():
        groups[plain_name(row)][name] = row
    return groups


def _numbered(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return numbered


def _count_points(rows: Iterable[Cells], columns: Sequence[str]) -> int:
    return len({point_of(row, columns) for row in rows})


def _spelling(column: str) -> str:
    return re.sub(r"[\W_]+", "_", column.lower()).strip("_")


def _setting(cell: str) -> str:
    """pandas writes 8 as 8.0 once its column has an empty cell."""
    whole = _WHOLE_NUMBER.fullmatch(cell)
    return whole[1] if whole else cell


def _is_fraction(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d*\.\d+", _setting(cell)))
