"""madengine's power and memory profilers: a CSV file of each GPU's readings, taken on the host."""

from __future__ import annotations

import csv
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from runner.errors import SetupError
from runner.kinds.mad.bundled_tools import MEMORY_LOG, POWER_LOG
from runner.machine.sensors import SensorReading, open_sensors
from runner.records import Gpu
from runner.support.numbers import parse_number
from runner.support.units import parse_indexes

_SHORTEST_INTERVAL_S = 0.01


def _memory_percent(reading: SensorReading) -> float | None:
    used, total = reading.memory_bytes, reading.total_memory_bytes
    return round(100 * used / total, 2) if used is not None and total else None


GPU_LOGS: dict[str, tuple[str, Callable[[SensorReading], float | None]]] = {
    POWER_LOG: ("POWER", lambda reading: reading.power_w),
    MEMORY_LOG: ("VRAM", _memory_percent),
}
"""For each tool, the prefix of its variables and what it reads."""


@contextmanager
def gpu_log(tool: str, gpus: Sequence[Gpu], env: Mapping[str, str], out: Path) -> Iterator[None]:
    """Sample for this block, and then put the file into the job's folder. Raises `SetupError`."""
    prefix, value_of = GPU_LOGS[tool]
    interval_s = _interval_s(env.get(f"{prefix}_SAMPLING_RATE") or env.get("SAMPLING_RATE") or "0.1", tool)
    chosen = _chosen(env.get(f"{prefix}_DEVICE") or env.get("DEVICE") or "all", len(gpus), tool)
    name = f"{tool}_output.csv"
    finished = threading.Event()
    with ExitStack() as stack:
        stack.callback(_hand_over, out.with_name(name), out / name)
        table = csv.writer(stack.enter_context(out.with_name(name).open("w", newline="")))
        table.writerow(["time", *(f"gpu{position}" for position in chosen)])
        readers = [open_sensors([gpus[position]], stack).get(gpus[position], SensorReading) for position in chosen]

        def sample() -> None:
            with suppress(OSError):  # a full disk ends the run by its log
                while True:
                    table.writerow([f"{datetime.now():%Y-%m-%d %H:%M:%S.%f}", *(value_of(read()) for read in readers)])
                    if finished.wait(interval_s):
                        return

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(finished.set)
        yield


def _hand_over(written: Path, target: Path) -> None:
    with suppress(OSError):  # it then stays beside the log
        os.replace(written, target)


def _interval_s(text: str, tool: str) -> float:
    seconds = parse_number(text, decimal_comma=True)
    if seconds is None or not _SHORTEST_INTERVAL_S <= seconds <= 3600:
        raise SetupError(f"the SAMPLING_RATE of {tool} is '{text}'", "Write the seconds between samples, such as 0.1.")
    return seconds


def _chosen(text: str, count: int, tool: str) -> Sequence[int]:
    if text == "all":
        return range(count)
    with suppress(ValueError):
        if max(positions := parse_indexes(text)) < count:
            return positions
    raise SetupError(f"the DEVICE of {tool} is '{text}', and the job has {count} GPUs", "Write all, or count from 0.")
