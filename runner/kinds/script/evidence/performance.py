"""Lines of the form `performance: <number> <name>`."""

from __future__ import annotations

import re

from runner.kinds.script.evidence.collected import Evidence
from runner.kinds.script.evidence.lines import find_marker, without_colours
from runner.kinds.script.evidence.metric_names import direction_of, is_unit
from runner.support.metric_units import is_known_unit
from runner.support.numbers import plain_number

_MARKER = b"performance:"
NUMBER_WITH_COMMAS = r"[-+]?\d+(?:,\d+)+(?:\.\d+)?"
_FINITE = rf"{NUMBER_WITH_COMMAS}|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# What languages print for a value that is missing or not finite. Microsoft's C library prints `-nan(ind)`.
_NO_NUMBER = r"[-+]?(?i:nan(?:\(ind\))?|infinity|inf|none|null|nil|undefined|n/a)"
# Sentences, and dumps of settings, have these too.
_ALSO_WORDS = ("none", "null", "nil", "undefined", "n/a")
_LINE = re.compile(
    rf"performance:(?<![\w-]performance:)([ \t]*)(?:({_FINITE})|({_NO_NUMBER}))?(?=([^\r\n]{{0,200}}))".encode()
)
_WORD = r"""[^\s,;'"`]+"""
_REST = re.compile(
    rf"(?P<attached>{_WORD})?,?\s*(?P<first>{_WORD}(?: per {_WORD})?)?(?:[ \t]+(?P<second>[^\W\d]\w*))?"
    r"(?P<more>[ \t]+[a-z]+\b)?"
)
_UNIT_AFTER_NAME = re.compile(rf"\s*{_WORD},?\s+(?:in\s+)?[(\[]?([^\s)\],]+)(?:[)\],]|\s*$)")
_SPREAD = re.compile(rf"\A\s*(?:±|\+/?-)\s*(?:{_FINITE})")
_WRAPPED_NUMBER = re.compile(rf"[\w.]*[(\[]+(?:{_FINITE}|{_NO_NUMBER})[,)\]]")
_AFTER_A_WORD = re.compile(rb"[A-Za-z] \Z")
_ADVICE = re.compile(
    rb"(?i)\b(?:(?:for|to get|to achieve|to ensure) (?:the )?"
    rb"(?:best|better|good|full|higher|improved|max|maximum|optim\w+|peak)"
    rb"|(?:affect|boost|degrad|hurt|impact|improv|maximi[sz])(?:e?s?|ing)|(?:to|can|may|will) (?:increase|reduce)) \Z"
)
_PROSE_REACH = 40


def read_performance_lines(lines: bytes, evidence: Evidence) -> None:
    if find_marker(lines, _MARKER) < 0:
        return
    lines = without_colours(lines)
    # Of a flood of lines for one metric, only the last counts, and any that is not a number.
    last = {line.group(3, 4, 1) if line[2] is None else line[4]: line for line in _LINE.finditer(lines)}
    for line in sorted(last.values(), key=re.Match.start):
        _read_line(line, lines[max(0, line.start() - _PROSE_REACH) : line.start()], evidence)


def _read_line(line: re.Match[bytes], before: bytes, evidence: Evidence) -> None:
    gap, number, no_number, rest = (part.decode(errors="replace") for part in line.groups(b""))
    rest = rest.partition("performance:")[0]
    shown = f"performance:{gap}{number}{no_number}{rest}".strip()
    if not (number or no_number):
        _read_line_without_number(shown, gap, rest, evidence)
        return

    rest = _SPREAD.sub("", rest)
    words = _REST.match(rest)
    assert words is not None  # every part of the pattern is optional
    unit, name = words["attached"] or "", words["first"] or ""
    if unit and not (is_unit(unit) or is_known_unit(unit) or unit == "x"):
        if number:  # a date, a version, an ordinal or `1.2k`; else a word such as `inference`
            evidence.warn(f"'{shown}' was not read as a metric, since '{unit}' is no unit that dlm knows")
        return
    is_in_sentence = bool(_AFTER_A_WORD.search(before)) and not _is_a_metric([name, words["second"] or ""], evidence)
    if not unit and words["second"] and (is_unit(name) or "/" in name or _has_unit(name, words["second"], evidence)):
        unit, name = name, words["second"]
    elif not unit and (after := _UNIT_AFTER_NAME.match(rest)) and _has_unit(after[1], name, evidence):
        unit = after[1]

    is_prose = _ADVICE.search(before) or (is_in_sentence and words["more"] and not unit)
    if (
        no_number.lower() in _ALSO_WORDS
        and (is_in_sentence or not name or words["more"])
        and not _is_a_metric([name], evidence)
    ):
        evidence.warn(f"'{shown}' was not read as a metric")
    elif is_prose and not evidence.is_declared(name):
        if number or _is_a_metric([name], evidence):
            evidence.note(f"'{shown}' is taken for prose. If it is a metric, name it under the entry's `metrics`")
    elif no_number:
        evidence.fail(f"the script reported {no_number} for {name or 'performance'}")
    elif (value := read_number(number, evidence)) is not None:
        evidence.add_metric(name or "performance", value, f"1{unit}" if unit.startswith("/") else unit)


def _read_line_without_number(shown: str, gap: str, rest: str, evidence: Evidence) -> None:
    words = rest.replace(" per ", "/").split()
    is_short = len(words) in (1, 2) and not any(word[0].isdigit() for word in words)
    if _WRAPPED_NUMBER.match(rest):
        evidence.cannot_read(f"'{shown}' has no plain number; print the number alone")
    elif is_short and len(gap) == 2 and (is_unit(words[0]) or "/" in words[0] or _is_a_metric(words[-1:], evidence)):
        evidence.fail(f"the script reported no value in '{shown}'. Is a variable empty?")
    elif is_short and _is_a_metric(words[1:], evidence):
        evidence.warn(f"'{shown}' has a word in place of its number")


def _is_a_metric(words: list[str], evidence: Evidence) -> bool:
    return any(evidence.is_declared(word) or is_unit(word) or direction_of(word) for word in words)


def _has_unit(word: str, name: str, evidence: Evidence) -> bool:
    """Whether a word beside a metric that the entry names is its unit, as `min` or `W` may be."""
    return evidence.is_declared(name) and is_known_unit(word)


def read_number(number: str, evidence: Evidence) -> float | None:
    """Read the number of a metric line. One whose commas leave a doubt is reported, and gives None."""
    try:
        return float(plain_number(number))
    except ValueError:
        evidence.cannot_read(f"'performance: {number}' can be read in two ways; print it without a comma")
        return None
