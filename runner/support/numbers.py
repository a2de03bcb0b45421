"""The one rule for numbers that are written with commas.

`1,234.5` and `1,234,567` group thousands. `0,5`, `1234,567` and `1.234,5` have a decimal comma. `1,234` could be
either, so the caller must know that commas are decimal, or it is refused.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_THOUSANDS_COMMAS = re.compile(r"[-+]?\d{1,3}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+,\d*|,\d+|\d{1,3}(?:\.\d{3})+,\d+)(?:[eE][-+]?\d+)?")
_AMBIGUOUS_POINT = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_GAP = re.compile(r"(?<=\d)['\u2019\u00a0\u202f](?=\d{3}(?!\d))")


class AmbiguousNumber(ValueError):
    """A comma or a point may group thousands or start the decimals."""

    def __init__(self, text: str) -> None:
        decimal = text.replace(",", ".")
        super().__init__(f"could be {decimal.replace('.', '')} or {decimal}")


def plain_number(text: str, *, decimal_comma: bool = False) -> str:
    """Rewrite a number as `float` takes it. Text that is no number stays none. Raises `AmbiguousNumber`."""
    text = text.replace("\N{MINUS SIGN}", "-")
    text = _THOUSANDS_GAP.sub("", text)
    if "," not in text:
        return text
    if _AMBIGUOUS.fullmatch(text) and not decimal_comma:
        raise AmbiguousNumber(text)
    if _THOUSANDS_COMMAS.fullmatch(text):
        return text.replace(",", "")
    if _DECIMAL_COMMA.fullmatch(text):
        return text.replace(".", "").replace(",", ".")
    return text


def parse_number(text: str, *, decimal_comma: bool = False) -> float | None:
    """Return the finite number that a text spells, or None. Raises `AmbiguousNumber`."""
    plain = plain_number(text, decimal_comma=decimal_comma)
    try:
        value = float(plain)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def uses_decimal_comma(numbers: Iterable[str], delimiter: str) -> bool:
    """Tell from a table's delimiter and its numbers whether `1,234` in it has a decimal comma."""
    # Spreadsheets put semicolons between cells where the comma is taken by decimals.
    found = delimiter == ";"
    for text in numbers:
        if _THOUSANDS_COMMAS.fullmatch(text):
            return False
        if _DECIMAL_COMMA.fullmatch(text) and not _AMBIGUOUS.fullmatch(text):
            found = True
    return found


def doubtful_points(numbers: Sequence[str], delimiter: str) -> set[str]:
    """Find the numbers such as `20.345` in a table that writes decimals with a comma and never plainly with a point."""
    if delimiter == ",":  # a program wrote it, or a spreadsheet whose decimals have a point
        return set()
    doubtful = {text for text in numbers if _AMBIGUOUS_POINT.fullmatch(text)}
    has_decimal_points = any("." in text and "," not in text for text in numbers if text not in doubtful)
    if has_decimal_points or not uses_decimal_comma(numbers, delimiter=""):
        return set()
    return doubtful
