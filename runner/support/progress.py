"""Tell the user what is going on, on standard error: live on a terminal, in plain lines elsewhere."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TextIO

from runner.support.secrets import masked
from runner.support.units import duration_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_PLAIN_UPDATE_INTERVAL_S = 15.0
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Activity:
    """Something that takes a while."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.detail = ""
        self.started = self._reported = time.monotonic()

    def update(self, detail: str) -> None:
        self.detail = detail
        if _Display.live is None and time.monotonic() - self._reported >= _PLAIN_UPDATE_INTERVAL_S:
            self._reported = time.monotonic()
            say(f"{self.title}: {detail}")


class _Display:
    lock = threading.Lock()
    live: Live | None = None
    activities: tuple[Activity, ...] = ()


@dataclass
class Listener:
    """What a call from another program wants of the messages."""

    prints: bool
    warnings: list[str] = field(default_factory=list)


class _Listeners:
    of_thread = threading.local()
    of_other_threads: Listener | None = None


@contextmanager
def listening(listener: Listener, *, to_other_threads: bool = False) -> Iterator[None]:
    """Send this thread's messages to the listener, and on request those of every thread that has no listener."""
    outer = getattr(_Listeners.of_thread, "listener", None)
    _Listeners.of_thread.listener = listener
    if to_other_threads:
        _Listeners.of_other_threads = listener
    try:
        yield
    finally:
        _Listeners.of_thread.listener = outer
        if to_other_threads:
            _Listeners.of_other_threads = None


def _listener() -> Listener | None:
    return getattr(_Listeners.of_thread, "listener", None) or _Listeners.of_other_threads


def _is_quiet() -> bool:
    listener = _listener()
    return listener is not None and not listener.prints


def uses_colour(stream: TextIO) -> bool:
    return _is_terminal(stream) and not os.environ.get("NO_COLOR")


def printable(text: str) -> str:
    """Text that cannot steer a terminal, and that every encoder accepts."""
    return _CONTROLS.sub("?", _ESCAPES.sub("", text).replace("\r\n", "\n"))


def say(text: str, *, style: str = "") -> None:
    if _is_quiet():
        return
    text = printable(masked(text))
    # A terminal that has gone away must not cost the run its results.
    with suppress(OSError):
        if live := _Display.live:
            live.console.print(text, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()


def warn(text: str) -> None:
    if listener := _listener():
        listener.warnings.append(printable(masked(text)))
    say(f"warning: {text}", style="yellow")


@contextmanager
def activity(title: str, *, announce: bool = True) -> Iterator[Activity]:
    current = Activity(title)
    if announce and _Display.live is None:
        say(title)
    with _Display.lock:
        _Display.activities += (current,)
    try:
        yield current
    finally:
        with _Display.lock:
            _Display.activities = tuple(other for other in _Display.activities if other is not current)


@contextmanager
def live_display() -> Iterator[None]:
    """On a terminal, keep the current activities on the last lines."""
    if _Display.live or _is_quiet() or not _is_terminal(sys.stderr) or os.environ.get("CI"):
        yield
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, color_system="auto" if uses_colour(sys.stderr) else None)
    live = Live(console=console, get_renderable=_render, transient=True, refresh_per_second=2, redirect_stdout=False)
    live.start()
    _Display.live = live
    try:
        yield
    finally:
        _Display.live = None
        with suppress(OSError):
            live.stop()


def _render() -> RenderableType:
    from rich.text import Text

    lines = []
    for current in _Display.activities:
        elapsed = duration_text(int(time.monotonic() - current.started))
        detail = f": {current.detail}" if current.detail else ""
        lines.append(" ".join(printable(masked(f"{current.title} ({elapsed}){detail}")).split()))
    return Text("\n".join(lines), style="cyan", no_wrap=True, overflow="ellipsis")


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
