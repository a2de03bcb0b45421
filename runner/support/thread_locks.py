"""Let one of a run's threads at a time work on a thing."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from runner.support import stopping

_RECHECK_S = 0.2
_guard = threading.Lock()
_locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()


@contextmanager
def only_thread_on(thing: Hashable) -> Iterator[None]:
    """Wait for any other thread that is working on it. Raises `Interrupted`."""
    with _guard:
        lock = _locks.setdefault(thing, threading.Lock())
    while not lock.acquire(timeout=_RECHECK_S):
        stopping.check()
    try:
        yield
    finally:
        lock.release()
