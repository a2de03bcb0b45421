"""Single words of a command line."""

from __future__ import annotations

from decimal import Decimal


def option_words(option: str, value: str) -> tuple[str, ...]:
    """An option with its value. One that starts with a dash is joined on, or it would be read as another option."""
    return (f"{option}={value}",) if value.startswith("-") else (option, value)


def number_word(number: float) -> str:
    """The number exactly, and without an exponent, which a duration cannot have."""
    return format(Decimal(repr(number)), "f").removesuffix(".0")
