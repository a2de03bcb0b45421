"""Tell a metric's unit and direction from its name, as in `step_ms` or `images/sec`."""

from __future__ import annotations

import re
from functools import lru_cache

from runner.specs.base import Better

_TIMES = {
    **dict.fromkeys(("ns", "nanoseconds"), "ns"),
    **dict.fromkeys(("us", "µs", "usec", "microseconds"), "us"),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "s"),
    **dict.fromkeys(("minute", "minutes", "mins"), "min"),
    **dict.fromkeys(("hour", "hours"), "h"),
}
_SIZES = {size.lower(): size for size in ("bytes", "kB", "MB", "GB", "KiB", "MiB", "GiB")}
_RATES = {
    **{rate: rate for rate in ("fps", "qps", "ips", "tps", "rps")},
    **{rate.lower(): rate for rate in ("FLOPS", "GFLOPS", "TFLOPS", "TOPS", "Gbps", "Mbps")},
}
_UNITS = {**_TIMES, **_SIZES, **_RATES, **dict.fromkeys(("%", "pct", "percent"), "%")}
_LOWER = {
    "latency",
    "time",
    "duration",
    "elapsed",
    "runtime",
    "delay",
    "overhead",
    "ttft",
    "tpot",
    "cycles",
    "memory",
    "mem",
    "rss",
    "power",
    "energy",
    "loss",
    "error",
    "errors",
    "err",
    "diff",
    "failures",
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
}


def is_unit(word: str) -> bool:
    return word.lower() in _UNITS


@lru_cache(maxsize=4096)
def unit_of(name: str) -> str:
    words = _words(name)
    if "per" in words[1:-1]:
        position = words.index("per", 1)
        above, below = words[position - 1], words[position + 1]
        return f"{_UNITS.get(above, above)}/{_TIMES.get(below, below)}"
    return _UNITS.get(words[-1], "") if words else ""


@lru_cache(maxsize=4096)
def direction_of(name: str, unit: str = "") -> Better | None:
    """Tell which way is better. It is None where the words do not say: a wrong guess would hide a regression."""
    words = set(_words(name))
    unit_words = _words(unit)
    if "per" in unit_words[1:-1]:
        position = unit_words.index("per", 1)
        if unit_words[position - 1] in _TIMES:
            return "lower"
        if unit_words[position + 1] in _TIMES:
            return "lower" if words & {"error", "errors", "failures"} else "higher"
    elif set(unit_words) & _TIMES.keys():
        return "lower"
    if words & {"throughput", "bandwidth", "speedup"} or {*words, *unit_words} & _RATES.keys():
        return "higher"
    if words & _LOWER or set(unit_words) & _SIZES.keys():
        return "lower"
    return "higher" if words & _HIGHER else None


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text).replace("/", " per ")
    return re.findall(r"[^\W_]+|%", spaced.lower())
