"""Tell a metric's unit and direction from its name, as in `step_ms` or `images/sec`."""

from __future__ import annotations

import re
from functools import lru_cache

from runner.specs.base import Better
from runner.support.metric_units import (
    COST_UNITS,
    RATE_UNITS,
    RATES_BY_WORD,
    TIME_UNITS,
    TIMES_BY_WORD,
    UNITS_BY_WORD,
    is_rate,
    is_symbol,
    is_time,
)

_RATE_WORDS = {
    *RATES_BY_WORD,
    "throughput",
    "goodput",
    "tput",
    "bandwidth",
    "busbw",
    "algbw",
    "speedup",
    "otps",
    "tpm",
    "rtfx",
}
_TIME_WORDS = {"latency", "time", "duration", "ttft", "tpot", "itl", "e2el"}
_SPARE_WORDS = {"free", "available", "saved", "savings"}
_GOOD_RATES = {"hit", "success", "pass", "acceptance", "frame"}
_FAULT_WORDS = {"error", "errors", "failure", "failures", "failed", "timeouts"}
_LOWER = {
    *_FAULT_WORDS,
    "latency",
    "time",
    "duration",
    "elapsed",
    "runtime",
    "delay",
    "overhead",
    "ttft",
    "tpot",
    "itl",
    "tbt",
    "e2el",
    "ttst",
    "ttlt",
    "ttfb",
    "rtf",
    "jitter",
    "miss",
    "misses",
    "vram",
    "cycles",
    "memory",
    "mem",
    "rss",
    "power",
    "energy",
    "loss",
    "err",
    "diff",
    "perplexity",
    "ppl",
    "wer",
    "cer",
    "mse",
    "rmse",
    "mae",
}
_HIGHER = {
    "speed",
    "score",
    "accuracy",
    "acc",
    "top1",
    "top5",
    "f1",
    "precision",
    "recall",
    "auc",
    "map",
    "iou",
    "miou",
    "dice",
    "bleu",
    "rouge",
    "psnr",
    "ssim",
    "spearman",
    "match",
    "efficiency",
    "ndcg",
    "mrr",
    "mfu",
    "mbu",
    "attainment",
    "accept",
    "acceptance",
}


def is_unit(word: str) -> bool:
    return word.lower() in UNITS_BY_WORD


def must_be_positive(name: str, unit: str) -> bool:
    """Whether it is a speed or a duration, of which 0 means that nothing was measured."""
    words = set(_words(name))
    if words & (_FAULT_WORDS | _SPARE_WORDS | {"diff", "delta", "change", "overhead", "jitter"}):
        return False
    return is_time(unit) or is_rate(unit) or bool(words & (_RATE_WORDS | _TIME_WORDS | {"speed"}))


@lru_cache(maxsize=4096)
def unit_of(name: str) -> str:
    words = _words(name)
    if "per" in words[1:-1]:
        position = words.index("per", 1)
        above, below = words[position - 1], words[position + 1]
        symbols = {word.lower(): word for word in re.split(r"[\W_]+", name) if is_symbol(word)}
        top = UNITS_BY_WORD.get(above) or symbols.get(above, above)
        bottom = TIMES_BY_WORD.get(below) or symbols.get(below, below)
        return f"{top}/{bottom}"
    return UNITS_BY_WORD.get(words[-1], "") if words else ""


@lru_cache(maxsize=4096)
def direction_of(name: str, unit: str = "") -> Better | None:
    """Tell which way is better. It is None where the words do not say: a wrong guess would hide a regression."""
    words = set(_words(name))
    above, below = _sides_of(unit or unit_of(name))
    if words & _SPARE_WORDS and above & (TIME_UNITS | COST_UNITS):
        return "higher"
    if above & TIME_UNITS:
        return "lower"
    if below & TIME_UNITS or above & RATE_UNITS:
        return "lower" if words & _FAULT_WORDS else "higher"
    if words & _RATE_WORDS:
        return "higher"
    if above & COST_UNITS:
        return "lower"
    if below & COST_UNITS:
        return "higher"
    if words & _LOWER:
        return "lower"
    if words & _HIGHER or ("rate" in words and words & _GOOD_RATES):
        return "higher"
    return _direction_of_inner_unit(name)


def _direction_of_inner_unit(name: str) -> Better | None:
    """Read a unit that does not end the name, as in `step_ms_p99` or `tokens_per_gpu_per_second`."""
    above, below = _sides_of(name)
    if below & TIMES_BY_WORD.keys():
        return "higher"
    return "lower" if above & {"ns", "us", "ms", "msec", "secs", "seconds"} else None


def _sides_of(unit: str) -> tuple[set[str], set[str]]:
    """Split a unit such as `tokens/s/GPU` into the words before its first stroke and those after it."""
    words = _words(unit)
    stroke = words.index("per") if "per" in words else len(words)
    return set(words[:stroke]), set(words[stroke + 1 :])


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).replace("/", " per ")
    return re.findall(r"[^\W_]+|%", spaced.lower())
