"""Watch a job's GPUs while it runs, and say when they give reason to doubt its timing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from runner.machine import nvml
from runner.machine.kfd import amd_gpus
from runner.machine.sysfs import pci_folder, read_number
from runner.records import Gpu, Metric
from runner.support import stopping
from runner.support.units import size_text

_INTERVAL_S = 0.25
_BUSY_PERCENT = 10
_BUSY_MEMORY_SHARE = 0.1
# The sensors lag behind the job that has just left the GPU.
_SETTLING_S = 1.0
_THROTTLING_MARGIN_C = 3.0


@dataclass(frozen=True)
class SensorReading:
    """What one card's sensors show. A sensor that the card lacks gives None."""

    use_percent: float | None = None
    memory_bytes: int | None = None
    total_memory_bytes: int | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    headroom_c: float | None = None
    """How far the card is below the temperature at which it slows down."""

    @property
    def load(self) -> str:
        """The signs of somebody's work; empty for an idle card."""
        signs = []
        if self.use_percent and self.use_percent >= _BUSY_PERCENT:
            signs.append(f"{self.use_percent:.0f}% in use")
        used, total = self.memory_bytes, self.total_memory_bytes
        if used and total and used >= total * _BUSY_MEMORY_SHARE:
            signs.append(f"{size_text(used)} of memory taken")
        return ", ".join(signs)


class _Tally:
    def __init__(self) -> None:
        self.count = 0
        self.total = self.peak = 0.0

    def add(self, values: Sequence[float | None], combine: Callable[[list[float]], float]) -> None:
        if known := [value for value in values if value is not None]:
            self.count += 1
            self.total += combine(known)
            self.peak = max(self.peak, combine(known))


class Sampler:
    """Samples from entering until leaving. With no GPU or no sensors it does nothing.

    Use and power count only while `is_timing` says so. Memory and temperature count throughout.
    """

    def __init__(self, gpus: Sequence[Gpu], *, is_timing: Callable[[], bool] = lambda: True) -> None:
        self._gpus = tuple(gpus)
        self._is_timing = is_timing
        self._sensors: dict[Gpu, Callable[[], SensorReading]] = {}
        self._use, self._memory, self._power, self._temperature = _Tally(), _Tally(), _Tally(), _Tally()
        self._warnings: dict[tuple[Gpu, str], str] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Sampler:
        with ExitStack() as stack:
            self._sensors = open_sensors(self._gpus, stack)
            if self._sensors:
                self._note_earlier_load()
                finished = threading.Event()
                thread = threading.Thread(target=self._watch, args=(finished,), daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(finished.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def metrics(self) -> dict[str, Metric]:
        """Mean use and power, and peak memory and temperature. They describe the job, and are never compared."""
        figures = {
            "gpu_use": (self._use, self._use.total / (self._use.count or 1), "%"),
            "gpu_memory": (self._memory, self._memory.peak / 2**20, "MiB"),
            "gpu_power": (self._power, self._power.total / (self._power.count or 1), "W"),
            "gpu_temperature": (self._temperature, self._temperature.peak, "°C"),
        }
        return {name: Metric(round(value, 1), unit) for name, (tally, value, unit) in figures.items() if tally.count}

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._warnings.values())

    def _note_earlier_load(self) -> None:
        # The sensors cover a whole card, where another partition's work is no reason for doubt.
        shared = {other.pci for other in amd_gpus() if other not in self._gpus}
        settling = stopping.Deadline(_SETTLING_S)
        for gpu, read in self._sensors.items():
            if gpu.pci in shared:
                continue
            while load := read().load:
                if settling.passed:
                    self._warnings[gpu, "busy"] = f"GPU {gpu.index} was already busy when the job started ({load})"
                    break
                stopping.sleep(settling.remaining_s(0.1))

    def _watch(self, finished: threading.Event) -> None:
        while not finished.wait(_INTERVAL_S):
            self._sample()
        if not any(tally.count for tally in (self._use, self._memory, self._power, self._temperature)):
            self._sample()

    def _sample(self) -> None:
        was_timing = self._is_timing()
        readings = {gpu: read() for gpu, read in self._sensors.items()}
        if was_timing and self._is_timing():
            self._use.add([reading.use_percent for reading in readings.values()], lambda known: sum(known) / len(known))
            self._power.add([reading.power_w for reading in readings.values()], sum)
        self._memory.add([reading.memory_bytes for reading in readings.values()], sum)
        self._temperature.add([reading.temperature_c for reading in readings.values()], max)
        for gpu, reading in readings.items():
            if reading.headroom_c is not None and reading.headroom_c <= _THROTTLING_MARGIN_C:
                heat = f"GPU {gpu.index} reached {reading.temperature_c:.0f} °C, where it may slow itself down"
                self._warnings[gpu, "hot"] = heat


def open_sensors(gpus: Sequence[Gpu], stack: ExitStack) -> dict[Gpu, Callable[[], SensorReading]]:
    """Open a reader for each card, keyed by its first partition. They work until `stack` is closed."""
    cards = {gpu.pci: gpu for gpu in reversed(gpus) if gpu.vendor == "amd" and gpu.pci}
    sensors: dict[Gpu, Callable[[], SensorReading]] = {
        gpu: partial(_read_amd, pci_folder(pci)) for pci, gpu in reversed(cards.items()) if pci_folder(pci).is_dir()
    }
    nvidia = [gpu for gpu in gpus if gpu.vendor == "nvidia"]
    if nvidia and (library := stack.enter_context(nvml.library())):
        for gpu in nvidia:
            if handle := nvml.ask(library.nvmlDeviceGetHandleByUUID, gpu.uuid):
                sensors[gpu] = partial(_read_nvidia, library, handle)
    return sensors


def _read_amd(card: Path) -> SensorReading:
    monitor = next(card.glob("hwmon/hwmon*"), card)
    microwatts = read_number(monitor / "power1_average") or read_number(monitor / "power1_input")
    temperatures, headrooms = [], []
    for sensor in monitor.glob("temp*_input"):
        if (millidegrees := read_number(sensor)) is not None:
            temperatures.append(millidegrees / 1000)
            if limit := read_number(sensor.with_name(sensor.name.replace("_input", "_crit"))):
                headrooms.append((limit - millidegrees) / 1000)
    return SensorReading(
        use_percent=read_number(card / "gpu_busy_percent"),
        memory_bytes=read_number(card / "mem_info_vram_used"),
        total_memory_bytes=read_number(card / "mem_info_vram_total"),
        power_w=None if microwatts is None else microwatts / 1e6,
        temperature_c=max(temperatures, default=None),
        headroom_c=min(headrooms, default=None),
    )


def _read_nvidia(library: Any, handle: object) -> SensorReading:
    use = nvml.ask(library.nvmlDeviceGetUtilizationRates, handle)
    memory = nvml.ask(library.nvmlDeviceGetMemoryInfo, handle)
    milliwatts = nvml.ask(library.nvmlDeviceGetPowerUsage, handle)
    temperature = nvml.ask(library.nvmlDeviceGetTemperature, handle, library.NVML_TEMPERATURE_GPU)
    limit = nvml.ask(library.nvmlDeviceGetTemperatureThreshold, handle, library.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    return SensorReading(
        use_percent=use.gpu if use else None,
        memory_bytes=memory.used if memory else None,
        total_memory_bytes=memory.total if memory else None,
        power_w=None if milliwatts is None else milliwatts / 1000,
        temperature_c=temperature,
        headroom_c=limit - temperature if limit and temperature is not None else None,
    )
