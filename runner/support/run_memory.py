"""What the jobs of one run share and the next run must not inherit, such as the warnings that were given."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from runner.support import progress

_by_topic: dict[str, dict[Hashable, Any]] = {}


@contextmanager
def scope() -> Iterator[None]:
    """Start with nothing remembered, and on exit put back what was remembered before."""
    before = dict(_by_topic)
    _by_topic.clear()
    try:
        yield
    finally:
        _by_topic.clear()
        _by_topic.update(before)


def remembered(topic: str) -> dict[Hashable, Any]:
    """Return the run's own dictionary for a topic."""
    return _by_topic.setdefault(topic, {})


def warn_once(text: str) -> None:
    """Give a warning that many jobs lead to only once in a run."""
    given = remembered("warnings")
    if text not in given:
        given[text] = True
        progress.warn(text)
