"""The units that benchmarks print, and how to convert between them: `s` and `ms`, or `tok/min` and `tokens/s`."""

from __future__ import annotations

import re

_Measure = tuple[str, float]
"""What is measured, and the unit's size."""


def _spelled(quantity: str, sizes: dict[str, float]) -> dict[str, _Measure]:
    return {spelling: (quantity, size) for spellings, size in sizes.items() for spelling in spellings.split()}


def _prefixed(quantity: str, symbols: str, prefixes: dict[str, float]) -> dict[str, _Measure]:
    return {prefix + symbol: (quantity, size) for prefix, size in prefixes.items() for symbol in symbols.split()}


_LARGE = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_TIMES = {
    "ns nsec nanosecond": 1e-9,
    "us µs μs usec microsecond": 1e-6,
    "ms msec milli millisecond": 1e-3,
    "s sec second": 1.0,
    "min minute": 60.0,
    "h hr hour": 3600.0,
}
# The case matters in these: `mW` is not `MW`, and `Gb` is not `GB`.
_SYMBOLS = {
    **_prefixed("size", "B", _LARGE | _BINARY),
    **_prefixed("size", "bit", {prefix: size / 8 for prefix, size in _LARGE.items()}),
    **_spelled("size", {"Kb": 1e3 / 8, "Mb": 1e6 / 8, "Gb": 1e9 / 8}),
    **_prefixed("power", "W", {"m": 1e-3, **_LARGE}),
    **_prefixed("energy", "J", {"m": 1e-3, **_LARGE}),
    **_prefixed("energy", "Wh", {"": 3600.0, "k": 3.6e6}),
}
_WORDS = {
    **_spelled("time", _TIMES),
    **_spelled("size", {"byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}),
    **_spelled("share", {"% pct percent": 0.01, "ratio fraction": 1}),
    **_spelled("power", {"w watt": 1}),
    **_spelled("energy", {"j joule": 1}),
    **_prefixed("operation", "flop op", {prefix.lower(): size for prefix, size in _LARGE.items()}),
    **_spelled("token", {"tok token": 1}),
    **_spelled("sequence", {"seq sequence": 1}),
    **_spelled("iteration", {"it iter iteration step": 1}),
    **_spelled("request", {"req request query queries": 1}),
    **_spelled("sample", {"sample img im image frame inf infer inference item example": 1}),
}
_ANYTHING = "1"
_RATES = {
    "fps": "frames/s",
    "ips": "inferences/s",
    "qps": "queries/s",
    "rps": "requests/s",
    "tps": "tokens/s",
    "hz": "1/s",
    **{f"{prefix.lower()}bps": f"{prefix}bit/s" for prefix in "kMG"},
    **{f"{prefix}{noun}s": f"{prefix}{noun}/s" for prefix in ("", "m", "g", "t", "p") for noun in ("flop", "op")},
}

_TIME_SYMBOLS = {seconds: spellings.split()[0] for spellings, seconds in _TIMES.items()}

# Fewer words count as a unit in a metric's name, where `min` is a minimum, and a single letter may be anything.
_TIMES_IN_NAMES = (
    *("ns", "nanoseconds", "us", "µs", "usec", "microseconds", "ms", "msec", "msecs", "millis", "milliseconds"),
    *("s", "sec", "secs", "second", "seconds", "minute", "minutes", "mins", "hour", "hours"),
)
_SIZES_IN_NAMES = ("bytes", "kB", "MB", "GB", "KiB", "MiB", "GiB")
_RATES_IN_NAMES = ("fps", "qps", "ips", "tps", "rps", "FLOPS", "GFLOPS", "TFLOPS", "TOPS", "Gbps", "Mbps")
TIMES_BY_WORD = {word: _TIME_SYMBOLS[(_WORDS.get(word) or _WORDS[word[:-1]])[1]] for word in _TIMES_IN_NAMES}
RATES_BY_WORD = {rate.lower(): rate for rate in _RATES_IN_NAMES}
_SIZES_BY_WORD = {size.lower(): size for size in _SIZES_IN_NAMES}
UNITS_BY_WORD = {**TIMES_BY_WORD, **_SIZES_BY_WORD, **RATES_BY_WORD, "%": "%", "pct": "%", "percent": "%"}
"""The unit that a word of a name stands for. The words are in lower case, here and below."""
TIME_UNITS = {*TIMES_BY_WORD, *_spelled("time", _TIMES)}
COST_UNITS = {
    *(*_SIZES_BY_WORD, "b", "tb", "tib"),
    *("w", "mw", "kw", "watt", "watts"),
    *("j", "mj", "kj", "joule", "joules", "kwh"),
}
"""The units of memory, power and energy, of which less is better."""
RATE_UNITS = {*RATES_BY_WORD, "hz", "khz", "kbps", "pflops", "iops"}

_SYMBOLS_BY_WORD = {
    symbol.lower(): symbol for symbol in ("J", "mJ", "kJ", "W", "mW", "kW", "Wh", "kWh", "TB", *_SIZES_IN_NAMES)
}


def is_symbol(word: str) -> bool:
    """Whether it is a unit whose case matters, such as `J` or `mW`."""
    return word in _SYMBOLS


def usual_spelling(unit: str) -> str:
    """Spell `tokens/j` as `tokens/J`. Older runs hold such ratios in lower case, and must compare with new ones."""
    return "/".join(_SYMBOLS_BY_WORD.get(word, word) for word in unit.split("/")) if "/" in unit else unit


def converted(value: float, unit: str, wanted: str) -> float | None:
    """Return the value in the wanted unit, or None where the two do not measure the same thing."""
    if unit == wanted:
        return value
    given, target = _measures(unit), _measures(wanted)
    if is_time(unit) and 1 in (len(given), len(target)):  # `ms` leaves unsaid what `ms/step` says
        given, target = given[:1], target[:1]
    if len(given) != len(target):
        return None
    factor = 1.0
    for position, ((quantity, size), (wanted_quantity, wanted_size)) in enumerate(zip(given, target, strict=True)):
        if quantity != wanted_quantity and not _is_any_count(quantity, wanted_quantity):
            return None
        factor *= wanted_size / size if position else size / wanted_size
    # Rounded, so that 0.02 s is exactly a limit of 20 ms.
    return value if factor == 1 else float(f"{value * factor:.14g}")


def is_known_unit(unit: str) -> bool:
    """Whether it is a time, a size, a power and so on, or a rate of anything."""
    (quantity, _), *divisors = _measures(unit)
    return bool(divisors) or quantity in ("time", "size", "share", "power", "energy")


def is_time(unit: str) -> bool:
    return _measures(unit)[0][0] == "time"


def is_rate(unit: str) -> bool:
    return any(quantity == "time" for quantity, _ in _measures(unit)[1:])


def _is_any_count(*quantities: str) -> bool:
    """`1/s` names no thing, so it fits a rate of any that is counted."""
    return _ANYTHING in quantities and not {"time", "size", "share", "power", "energy"} & set(quantities)


def _measures(unit: str) -> list[_Measure]:
    """Read the unit before the first stroke, and then each that it is divided by."""
    unit = unit.strip()
    if unit.endswith("Bps"):
        unit = f"{unit.removesuffix('ps')}/s"
    words = re.split(r"\s*/\s*|[\s_]per[\s_]", _RATES.get(unit.lower(), unit))
    return [_measure(word or _ANYTHING) for word in words]


def _measure(word: str) -> _Measure:
    lower = word.lower()
    singular = lower.removesuffix("s")
    return _SYMBOLS.get(word) or _WORDS.get(lower) or _WORDS.get(singular) or (singular, 1.0)
