"""Whether dlm has been told to stop. Everything that waits looks here."""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from runner.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _State:
    received: int | None = None
    deferring = False
    wake_reader, wake_writer = os.pipe()


def catch_signals() -> None:
    """From now on, a signal raises `Interrupted` in the main thread and wakes every other one."""
    for number in _SIGNALS:
        # nohup ignores SIGHUP on purpose. A shell ignores SIGINT for `dlm run &`, which `kill -INT` must still stop.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _on_signal)


@contextmanager
def signals_caught_meanwhile() -> Iterator[None]:
    """Catch signals within this only, for a call from another program. Python lets only the main thread do so.

    A signal that stops the command stops the work here too. Once that has cleaned up, the program's own handler gets
    the signal, so Ctrl-C still ends in `KeyboardInterrupt`. The program's handlers of other signals run at once. If
    one raises, as a test's timeout does, the work is stopped in the same way before the exception goes on.
    """
    handlers: dict[int, Any] = {}
    raised: list[BaseException] = []

    def on_other_signal(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            raised.append(error)
            _on_signal(number, frame)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in signal.valid_signals():
                handler = signal.getsignal(number)
                # An ignored signal stays so. None is a handler from outside Python, which could not be put back.
                if callable(handler) or (number in _SIGNALS and handler == signal.SIG_DFL):
                    handlers[number] = handler
                    signal.signal(number, _on_signal if number in _SIGNALS else on_other_signal)
        yield
    finally:
        with deferred():
            for caught, own_handler in handlers.items():
                if signal.getsignal(caught) in (_on_signal, on_other_signal):
                    signal.signal(caught, own_handler)
        received, _State.received = _State.received, None
        if received is not None:
            os.read(_State.wake_reader, 1)
        if raised:
            raise raised[0]
        if received is not None:
            signal.raise_signal(received)


def _on_signal(number: int, _frame: FrameType | None) -> None:
    if _State.received is None:
        request(number)
        if not _State.deferring:
            raise Interrupted


def request(signal_number: int) -> None:
    """Stop all work, as if that signal had come."""
    if _State.received is None:
        _State.received = signal_number
        os.write(_State.wake_writer, b"!")


@contextmanager
def deferred() -> Iterator[None]:
    """Within this, a signal raises only at `check` and `sleep`, so that no clean-up is cut short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before, _State.deferring = _State.deferring, True
    try:
        yield
    finally:
        _State.deferring = before


def received_signal() -> int | None:
    return _State.received


def wake_fd() -> int:
    """A descriptor that becomes readable, and stays so, once dlm is stopping."""
    return _State.wake_reader


def check() -> None:
    if _State.received is not None:
        raise Interrupted


def sleep(seconds: float) -> None:
    poller = select.poll()
    poller.register(wake_fd(), select.POLLIN)
    poller.poll(max(seconds, 0) * 1000)
    check()


class Deadline:
    """A moment in the future; with 0 seconds, never."""

    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds if seconds else None

    @property
    def passed(self) -> bool:
        return self._at is not None and time.monotonic() >= self._at

    @property
    def timeout_s(self) -> float:
        """What is left, as a process's timeout, for which 0 means none."""
        return 0 if self._at is None else max(self._at - time.monotonic(), 0.001)

    def remaining_s(self, at_most: float) -> float:
        return at_most if self._at is None else max(0.0, min(at_most, self._at - time.monotonic()))
