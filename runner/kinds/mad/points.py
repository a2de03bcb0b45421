"""Tell the rows of a results file apart by their own columns, within one file and between two runs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from runner.kinds.script.evidence.collected import LONGEST_NAME
from runner.kinds.script.evidence.metric_names import direction_of
from runner.records import Attempt, Row, Verdict
from runner.specs.mad import UNNAMED_METRIC
from runner.specs.script import MetricSpec
from runner.support.cache import content_key

Cells = Mapping[str, str]
_Key = TypeVar("_Key")
_Named = TypeVar("_Named", Row, Verdict)

RESULTS = "results"
RESULT_NAMES = "result_names"
"""The keys in `Verdict.details` for the file's rows, and for the name that each has as a test and a metric."""
OWN_STATUS = "script_status"
"""The column that keeps a script's word of failure for a row without a value."""
NO_VALUE = ("", "none", "null")
"""What stands for an empty performance, in lower case."""

_SETTINGS = re.compile(
    r"benchmark|backend|dataset|scenario|mode|dtype|data_?type|quant(ization)?|[tpdec]p|inp|out|[io]sl|con|[mg]?bs"
    r"|((micro|global|train|eval|max)_)?(batch(_?size)?|concurrency)|num_(prompts|gpus|nodes)|request_rate"
    r"|(max_)?(seq|sequence|input|output|prompt|context|model)_?len(gth)?"
)
"""The columns that hold a setting wherever they stand: those of MAD's sweeps, and their usual other names."""
_NEVER_SETTINGS = re.compile(
    r"model|performance|metric|(\w+_)?(status|date|time|timestamp|duration|(run|job|slurm)_?id|uuid|pid|sha)"
    r"|host(_?name)?|machine_name|logs?|comments?|notes?|std\w*|build_number|relative_change"
)
_COMMANDS = ("cmd", "command")
_LAST_RESORTS = ("unit", "units", *_COMMANDS)
_NEW_IN_EACH_RUN = re.compile(
    r"/tmp/tmp\S*|(?<=[-_]port[ =])\d+|(?<=localhost:)\d+|(?<=127\.0\.0\.1:)\d+|(?<=[a-z_/.-])\d{8}[-_T\d]*"
)
"""What mktemp makes, a port, and a date in a file's name."""
_BETWEEN_OPTIONS = re.compile(r"\s(?=-|[\w.+]+=)|[;&|<>]+")
_LIKELY_MEASURED = re.compile(r"(\w+_)?(avg|mean|median|total|actual|completed|failed|accept\w*|p\d\d)(_\w+)?")
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")


def plain_name(row: Cells) -> str:
    return f"{row['model']}: {row['metric'] or UNNAMED_METRIC}"


def unit_in(row: Cells) -> str:
    return next((text for column, text in row.items() if column.lower() in ("unit", "units")), "")


def names_of(rows: Sequence[Cells]) -> list[str]:
    """Name each row `model: metric`, and add `@` and its point where the file has several of that name."""
    rows = with_short_commands(rows, plain_name)
    groups = _by_plain_name(dict(enumerate(rows)))
    columns = {name: point_columns([*group.values()]) if len(group) > 1 else [] for name, group in groups.items()}
    return _numbered(with_point(plain_name(row), row, columns[plain_name(row)]) for row in rows)


def with_short_commands(rows: Sequence[Cells], name_of: Callable[[Cells], str] = lambda _: "") -> Sequence[Cells]:
    """Cut each row's command to the options that set it apart from the rows with the same name and usual settings.

    An option that is added to every command, or a port that changes every night, then renames no row.
    """
    alike: dict[object, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        alike[name_of(row), point_of(row, filter(is_known_setting, row))].append(position)
    shortened = [dict(row) for row in rows]
    for positions in alike.values():
        for column in (column for column in rows[positions[0]] if _spelling(column) in _COMMANDS):
            commands = [_lasting_options(rows[position].get(column, "")) for position in positions]
            shared = set.intersection(*map(set, commands))
            for position, options in zip(positions, commands, strict=True):
                shortened[position][column] = " ".join(option for option in options if option not in shared)
    return shortened


def _lasting_options(command: str) -> list[str]:
    options = (option.strip() for option in _BETWEEN_OPTIONS.split(_NEW_IN_EACH_RUN.sub("", command)))
    return list(filter(None, options))


def _with_whole_commands(rows: Sequence[Cells]) -> Sequence[Cells]:
    def lasting(column: str, text: str) -> str:
        return " ".join(_lasting_options(text)) if _spelling(column) in _COMMANDS else text

    return [{column: lasting(column, text) for column, text in row.items()} for row in rows]


def is_known_setting(column: str) -> bool:
    return bool(_SETTINGS.fullmatch(_spelling(column)))


def may_be_setting(column: str, rows: Iterable[Cells]) -> bool:
    """A column that is named as a measurement, as `qps` is, counts only while its values look chosen."""
    if is_known_setting(column):
        return True
    if _NEVER_SETTINGS.fullmatch(_spelling(column)):
        return False
    return not _sounds_measured(column) or all(_looks_chosen(row.get(column, "")) for row in rows)


def point_columns(rows: Sequence[Cells]) -> list[str]:
    """Choose the columns that name these rows: the known settings, and as few others as tell the rows apart.

    Any other column may be a measurement, which would give a row another name every night.
    """

    def unlikelihood(column: str) -> tuple[bool, ...]:
        is_uneven = not all(_looks_chosen(row.get(column, "")) for row in rows)
        return _spelling(column) in _LAST_RESORTS, is_uneven, _sounds_measured(column)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    chosen = [column for column in columns if is_known_setting(column)]
    others = [column for column in columns if column not in chosen and may_be_setting(column, rows)]
    for column in sorted(others, key=unlikelihood):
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


def current(row: Row) -> Row:
    """Give today's names and units to the results of dlm 1.0, which went by their place and had no unit."""

    def renaming(launch: Attempt) -> dict[str, str]:
        rows = _stored_rows(launch)
        return dict(zip(rows, names_of(list(rows.values())), strict=True))

    def with_units(launch: Attempt) -> Attempt:
        metrics, rows = dict(launch.verdict.metrics), _stored_rows(launch)
        for name in metrics.keys() & rows.keys():
            spec = row.job.metrics.get(name, MetricSpec())
            if (unit := unit_in(rows[name])) and spec.unit is None:
                better = spec.better or direction_of(rows[name]["metric"], unit) or metrics[name].better
                metrics[name] = replace(metrics[name], unit=unit, better=better)
        return replace(launch, verdict=replace(launch.verdict, metrics=metrics))

    if row.shown is None or RESULT_NAMES in row.shown.verdict.details or not _stored_rows(row.shown):
        return row
    shown = with_units(row.shown)
    metrics = {name: replace(shown.verdict.metrics[name], value=one.value) for name, one in row.metrics.items()}
    return _renamed(replace(row, shown=shown, metrics=metrics, launches=tuple(map(with_units, row.launches))), renaming)


def aligned(baseline: Row, candidate: Row) -> Row:
    """Give each result of the baseline the name that the same point has in the candidate."""
    after = _by_plain_name(_stored_rows(candidate.shown)) if candidate.shown else {}

    def renaming(launch: Attempt) -> dict[str, str]:
        names: dict[str, str] = {}
        for plain, before in _by_plain_name(_stored_rows(launch)).items():
            if plain in after:
                names |= _partners(before, after[plain])
        return names

    return _renamed(baseline, renaming) if after else baseline


def _partners(before: Mapping[str, Cells], after: Mapping[str, Cells]) -> dict[str, str]:
    """Match rows of one plain name. One without a partner gets a name that the other side lacks."""
    partners: dict[str, str] = {}
    # A short command depends on the other rows, so it matches only those whose whole commands find no partner.
    for rewritten in (_with_whole_commands, with_short_commands):
        old, new = (dict(zip(side, rewritten([*side.values()]), strict=True)) for side in (before, after))
        named = list(dict.fromkeys(column for side in (old, new) for column in point_columns([*side.values()])))
        taken = set(partners.values())
        partners = {name: partner for name, partner in _matches(old, new, named) if partner not in taken} | partners
        if len(partners) == len(before):
            break
    for name in before.keys() - partners.keys():
        apart = with_point(plain_name(old[name]), old[name], named) if name in after else name
        partners[name] = f"{apart} (earlier)" if apart in after else apart
    return partners


def _matches(before: Mapping[str, Cells], after: Mapping[str, Cells], named: list[str]) -> Iterator[tuple[str, str]]:
    # A column that one side lacks, or leaves empty, is new to the script and says nothing of the point.
    columns = [
        column for column in named if all(any(row.get(column) for row in side.values()) for side in (before, after))
    ]
    sides: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for position, side in enumerate((before, after)):
        for name, row in side.items():
            sides[point_of(row, columns)][position].append(name)
    for old, new in sides.values():
        if len(old) == len(new):
            yield from zip(old, new, strict=True)


def _renamed(row: Row, renaming: Callable[[Attempt], Mapping[str, str]]) -> Row:
    def with_names(owner: _Named, names: Mapping[str, str]) -> _Named:
        metrics = {names.get(name, name): metric for name, metric in owner.metrics.items()}
        tests = tuple(replace(test, name=names.get(test.name, test.name)) for test in owner.tests)
        return replace(owner, metrics=metrics, tests=tests)

    def renamed(launch: Attempt, names: Mapping[str, str]) -> Attempt:
        details = launch.verdict.details | {RESULT_NAMES: [names.get(name, name) for name in _stored_rows(launch)]}
        return replace(launch, verdict=replace(with_names(launch.verdict, names), details=details))

    if row.shown is None:
        return row
    shown_names = renaming(row.shown)
    launches = tuple(renamed(launch, renaming(launch)) for launch in row.launches)
    return replace(with_names(row, shown_names), shown=renamed(row.shown, shown_names), launches=launches)


def _stored_rows(attempt: Attempt) -> dict[str, Cells]:
    """The rows of a launch's results file by their names. dlm 1.0 numbered those of one name by their place."""
    details = attempt.verdict.details
    rows = details.get(RESULTS, [])
    return dict(zip(details.get(RESULT_NAMES) or _numbered(map(plain_name, rows)), rows, strict=False))


def _by_plain_name(rows: Mapping[_Key, Cells]) -> dict[str, dict[_Key, Cells]]:
    groups: dict[str, dict[_Key, Cells]] = defaultdict(dict)
    for key, row in rows.items():
        groups[plain_name(row)][key] = row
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


@lru_cache(maxsize=1024)
def _spelling(column: str) -> str:
    return re.sub(r"[\W_]+", "_", column.lower()).strip("_")


def _setting(cell: str) -> str:
    """pandas writes 8 as 8.0 once its column has an empty cell."""
    whole = _WHOLE_NUMBER.fullmatch(cell)
    return whole[1] if whole else cell


def _sounds_measured(column: str) -> bool:
    name = _spelling(column)
    return name != "precision" and bool(direction_of(column) or _LIKELY_MEASURED.fullmatch(name))


def _looks_chosen(cell: str) -> bool:
    """Whether it is text, a power of two, or a number of at most two significant digits."""
    if not re.fullmatch(r"-?[0-9.]{1,30}", text := _setting(cell)):
        return True
    return len(text.replace(".", "").strip("-0")) <= 2 or (text.isdecimal() and int(text).bit_count() == 1)
