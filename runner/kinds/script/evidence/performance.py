"""Lines of the form `performance: <number> <name>`."""

from __future__ import annotations

import re

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import NUMBER, find_marker, without_colours
from runner.kinds.script.evidence.metric_names import is_unit
from runner.support.numbers import plain_number

_MARKER = b"performance:"
NUMBER_WITH_COMMAS = r"[-+]?\d+(?:,\d+)+(?:\.\d+)?"
_LINE = re.compile(
    rf"performance:(?<![\w-]performance:)[ \t]*({NUMBER_WITH_COMMAS}|{NUMBER})([^\r\n]{{0,200}})".encode()
)
_WORD = r"""[^\s,;'"`]+"""
_REST = re.compile(rf"(?P<attached>{_WORD})?,?\s*(?P<first>{_WORD}(?: per {_WORD})?)?(?:[ \t]+(?P<second>[^\W\d]\w*))?")


def read_performance_lines(lines: bytes, evidence: Evidence) -> None:
    if find_marker(lines, _MARKER) < 0:
        return
    found = _LINE.findall(without_colours(lines))
    # Of a flood of lines for one metric, only the last counts, and any that is not a number.
    last = {rest: position for position, (_, rest) in enumerate(found)}
    not_finite = {rest: position for position, (number, rest) in enumerate(found) if number[-1:].isalpha()}
    for position in sorted({*last.values(), *not_finite.values()}):
        number, rest = found[position]
        _read_line(number.decode(), rest.decode(errors="replace"), evidence)


def _read_line(number: str, rest: str, evidence: Evidence) -> None:
    words = _REST.match(rest)
    assert words is not None  # every part of the pattern is optional
    unit, name = words["attached"] or "", words["first"] or ""
    if unit and not (is_unit(unit) or unit.startswith("/") or unit == "x"):
        return  # a date, a version or an ordinal: "performance: 2nd try"
    if not unit and words["second"] and (is_unit(name) or "/" in name):
        unit, name = name, words["second"]
    if (value := read_number(number, evidence)) is not None:
        evidence.add_metric(name or "performance", value, f"1{unit}" if unit.startswith("/") else unit)


def read_number(number: str, evidence: Evidence) -> float | None:
    """Read the number of a metric line. One whose commas leave a doubt is reported, and gives None."""
    try:
        return float(plain_number(number))
    except ValueError:
        evidence.cannot_read(f"'performance: {number}' can be read in two ways; print it without a comma")
        return None
