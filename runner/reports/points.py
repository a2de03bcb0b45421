"""Shorten the names of a sweep's metrics for people."""

from __future__ import annotations

import re
from collections.abc import Iterable

from runner.records import without_point


def short_names(names: Iterable[str]) -> dict[str, str]:
    """For one job's metrics, leave out of each point the settings that all its points share."""
    points = {
        name: re.split(r" (?=\w+=)", name[len(plain) + 1 :]) for name in names if (plain := without_point(name)) != name
    }
    if len(set(map(tuple, points.values()))) < 2:
        return {}
    shared = set.intersection(*map(set, points.values()))
    own = {name: [setting for setting in point if setting not in shared] for name, point in points.items()}
    return {name: f"{without_point(name)} @ {' '.join(settings)}" for name, settings in own.items() if settings}


def name_and_point(name: str) -> tuple[str, str]:
    """Split a whole or a short name. The point is empty for a metric that is not part of a sweep."""
    plain, *point = re.split(r" ?@ ?(?=\w+=)", name, maxsplit=1)
    return plain, "".join(point)
