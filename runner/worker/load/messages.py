"""The parts of a request and of a response that are about load, and LoadGen's own log."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

LOG_FOLDER = "loadgen"
"""It holds the logs of the test that decides, and in `trial-N` those of the others."""
DETAIL_LOG = "mlperf_log_detail.txt"

_MARK = ":::MLLOG "


@dataclass(frozen=True)
class Load:
    scenario: str
    library: str = ""
    """The folder of LoadGen's module. Default: the release's own."""
    duration_s: float = 1.0
    """How long the deciding test lasts at least."""
    latency_bound_ms: float | None = None
    rate: float | None = None
    """The server's queries a second. Default: the highest that holds the bound is searched for."""
    samples_per_query: int = 8
    seed: int = 0


@dataclass(frozen=True)
class Trial:
    rate: float
    """The samples a second that LoadGen was told to send, or to expect."""
    is_valid: bool


@dataclass(frozen=True)
class LoadResult:
    trials: tuple[Trial, ...] = ()
    finished: bool = False
    latency_bound_ms: float | None = None
    alone_ms: float = 0.0
    """The median time of a sample with no load, from the calibration."""
    capacity: float = 0.0
    """The samples a second that the model would have managed in the last test, had it never waited."""
    samples_run: int = 0
    samples_compared: int = 0
    written: tuple[int, ...] = ()
    """For each `load_file`, the number of its input."""
    cut_short: bool = False
    """Whether the job's timeout ended the search early."""


@dataclass(frozen=True)
class DetailLog:
    values: dict[str, Any]
    errors: tuple[str, ...]

    @property
    def is_valid(self) -> bool:
        return self.values.get("result_validity") == "VALID" and not self.errors

    @property
    def needs_more_queries(self) -> bool:
        """Whether a server kept its bound, in too few queries for LoadGen to be sure."""
        return self.values.get("result_perf_constraints_met") is True and self.values.get("early_stopping_met") is False


def load_file(number: int) -> str:
    """Name a file of outputs under load that strayed furthest from their input's first."""
    return f"under-load-{number}.values"


def read_detail_log(text: str) -> DetailLog:
    values, errors = {}, []
    for line in text.splitlines():
        if not line.startswith(_MARK):
            continue
        try:
            entry = json.loads(line[len(_MARK) :], strict=False)
            values[entry["key"]] = entry["value"]
            if entry["metadata"]["is_error"]:
                errors.append(str(entry["value"]))
        except (ValueError, KeyError, TypeError, RecursionError):  # LoadGen writes a path or a name unescaped
            continue
    return DetailLog(values, tuple(errors))
