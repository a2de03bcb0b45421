"""Let as many of dlm's own child processes work at once as the cores and the memory allow."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UsageError
from runner.support import progress, stopping
from runner.support.processes import Ending

WIDTH_VARIABLE = "DLM_PREPARE_JOBS"
# Each reference has a thread for every core.
_MAX_DEFAULT_WIDTH = 8
# A reference holds a model several times over: as a graph, as an edited copy, and in more than one session.
_BYTES_PER_INPUT_BYTE = 10
_BASE_BYTES = 512 << 20
_RECHECK_S = 0.2
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(eq=False)
class _Claim:
    memory_bytes: int
    is_exclusive: bool
    had_company: bool = False


class _State:
    of_thread = threading.local()
    changed = threading.Condition()
    waiting: list[_Claim] = []
    running: list[_Claim] = []
    free_bytes = 0
    """What was free when none of them ran."""


def width() -> int:
    """Return how many may run at once. Raises `UsageError`."""
    text = os.environ.get(WIDTH_VARIABLE, "").strip()
    if not text:
        return min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_WIDTH)
    if not (text.isdecimal() and len(text) < 5 and int(text)):
        raise UsageError(f"{WIDTH_VARIABLE} is '{text}', which is no count of processes", "Give a number from 1 up.")
    return int(text)


def share_in_this_thread() -> None:
    """Have this thread's processes wait for room. Those of other threads, such as a job's judging, never wait."""
    _State.of_thread.shares = True


def run_when_free(
    title: str, run: Callable[[], Ending], *, inputs: Sequence[Path], reset: Callable[[], None]
) -> Ending:
    """Wait for room, and run a process that reads these files and folders.

    One that runs out of time or memory beside others may have done so because of them. It is then `reset` and run
    again alone, so that working side by side changes no result.
    """
    if not getattr(_State.of_thread, "shares", False):
        return run()
    claim = _Claim(_BASE_BYTES + _BYTES_PER_INPUT_BYTE * _size_of(inputs), is_exclusive=False)
    with _granted(claim):
        ending = run()
    if not (claim.had_company and (ending.timed_out or ending.signal_number == signal.SIGKILL)):
        return ending
    progress.say(f"{title}: it {ending} beside other work, and is tried again alone")
    reset()
    with _granted(_Claim(claim.memory_bytes, is_exclusive=True)):
        return run()


def _size_of(paths: Sequence[Path]) -> int:
    """Add up the sizes of these files, and of those in these folders."""
    total = 0
    for path in paths:
        with suppress(OSError):  # whoever reads it will say so
            total += sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
    return total


def free_memory_bytes() -> int:
    """Return what the machine has free, or less where a control group, as of Slurm or of a CI job, limits dlm."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return min([int(fields["MemAvailable"].split()[0]) * 1024, *_group_limits()])


def _group_limits() -> Iterator[int]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):  # version 2 names none
                continue
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # "max" is no limit
                    yield int((_CGROUPS / controllers / folder.relative_to("/") / name).read_text())


@contextmanager
def _granted(claim: _Claim) -> Iterator[None]:
    """Claims are granted in order, so that small ones cannot keep a large one waiting for ever."""
    try:
        with _State.changed:
            _State.waiting.append(claim)
            while _State.waiting[0] is not claim or not _fits(claim):
                _State.changed.wait(_RECHECK_S)
                stopping.check()
            if not _State.running:
                _State.free_bytes = free_memory_bytes()
            _State.running.append(_State.waiting.pop(0))
            if len(_State.running) > 1:
                for each in _State.running:
                    each.had_company = True
            _State.changed.notify_all()
        yield
    finally:
        with _State.changed:
            for claims in (_State.waiting, _State.running):
                if claim in claims:
                    claims.remove(claim)
            _State.changed.notify_all()


def _fits(claim: _Claim) -> bool:
    if not _State.running:
        return True
    together = [*_State.running, claim]
    if len(together) > width() or any(each.is_exclusive for each in together):
        return False
    return sum(each.memory_bytes for each in together) <= _State.free_bytes
