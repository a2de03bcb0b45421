"""The worker's answers, kept on disk as they grow."""

from __future__ import annotations

import json
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.worker import protocol
from runner.worker.protocol import GroupResult, NodeTime, Phase, Progress, Response

MAX_TRACE_EVENTS = 20_000
_RESET_PEAK = "5"  # see proc_pid_clear_refs(5)


class Journal:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.scratch = out / "scratch"
        self.started = time.monotonic()
        self.progress = Progress()
        self.response = Response(software={"python": platform.python_version()})
        self.profile_name = ""
        """What the next profile is of."""
        self._trace: list[dict[str, Any]] = []
        self._peak_bytes = 0

    def enter(self, phase: Phase, group: str | None = None) -> None:
        """Save what is known so far, and say what comes next."""
        self.progress = Progress(phase, self.progress.group if group is None else group)
        self.save()
        self._write(protocol.PROGRESS_FILE, self.progress)

    def save(self) -> None:
        self._write(protocol.RESPONSE_FILE, self.response)

    def update(self, **fields: Any) -> None:
        self.response = replace(self.response, **fields)

    def begin_group(self, name: str) -> None:
        self.progress = replace(self.progress, group=name)
        self.profile_name = name
        self.update(groups=(*self.response.groups, GroupResult(name)))

    def update_group(self, **fields: Any) -> None:
        *earlier, current = self.response.groups
        self.update(groups=(*earlier, replace(current, **fields)))

    def record_build(self, load_ms: float | None, compile_ms: float | None) -> None:
        """Record the first build's times. A later build is for other shapes than those that are timed."""
        if self.response.compile_ms is None:
            self.update(load_ms=load_ms, compile_ms=compile_ms)

    def record_profile(self, nodes: Sequence[NodeTime], events: Sequence[dict[str, Any]] = ()) -> None:
        """Keep a profile, and add its events to the trace. The first of them is the run as a whole."""
        if not nodes:
            return
        self.update(profiles={**self.response.profiles, self.profile_name: tuple(nodes)})
        if not events:
            return
        # The runs lie one after the other, whichever session they are from.
        shift = max((event["ts"] + event["dur"] for event in self._trace), default=0) - events[0]["ts"]
        whole = {**events[0], "name": self.profile_name or "run"}
        longest = sorted(events[1:], key=lambda event: -event["dur"])[:MAX_TRACE_EVENTS]
        if len(events) - 1 > len(longest):
            self.note(f"the trace has the {len(longest):,} longest of a run's {len(events) - 1:,} events")
        in_order = sorted(longest, key=lambda event: event["ts"])
        self._trace += [{**event, "ts": event["ts"] + shift} for event in (whole, *in_order)]
        (self.out / protocol.TRACE_FILE).write_text(json.dumps({"traceEvents": self._trace, "displayTimeUnit": "ms"}))

    def record_peak_memory(self) -> None:
        # Unlike getrusage, this does not start from the size of the process that started the worker.
        with suppress(OSError):
            for line in Path("/proc/self/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    self._peak_bytes = max(self._peak_bytes, int(line.split()[1]) * 1024)
                    self.update(peak_memory_bytes=self._peak_bytes)

    @contextmanager
    def outside_peak_memory(self) -> Iterator[None]:
        """Leave the memory that this block takes for a while out of the peak, where the kernel allows that."""
        recorded = self.response.peak_memory_bytes
        self.record_peak_memory()
        self.update(peak_memory_bytes=recorded)
        try:
            yield
        finally:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text(_RESET_PEAK)

    def add_software(self, versions: dict[str, str]) -> None:
        self.update(software={**self.response.software, **versions})

    def add_options(self, options: dict[str, str]) -> None:
        self.update(options={**self.response.options, **options})

    def note(self, text: str) -> None:
        if text not in self.response.notes:
            self.update(notes=(*self.response.notes, text))

    def _write(self, name: str, message: Progress | Response) -> None:
        partial = self.out / f"{name}.partial"
        partial.write_bytes(protocol.encode(message))
        os.replace(partial, self.out / name)
