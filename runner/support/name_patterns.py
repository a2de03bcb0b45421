"""Match many names against many glob patterns, in time that grows with their sum and not their product."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import translate

_WILD = re.compile(r"[*?]")
_WILD_OR_BRACKET = re.compile(r"[*?[\]]")
_LONGEST_KEY = 64


class NamePatterns:
    """Each pattern is filed under its longest plain part, so a name meets only those whose part it holds.

    A pattern always matches its own text. Without `brackets`, only `*` and `?` are wild, as in GoogleTest.
    """

    def __init__(self, patterns: Iterable[str], *, brackets: bool) -> None:
        self._texts = set(patterns)
        self._brackets = brackets
        self._compiled: dict[str, re.Pattern[str]] = {}
        self._by_start: dict[int, dict[str, list[str]]] = {}
        self._by_part: dict[int, dict[str, list[str]]] = {}
        for pattern in self._texts:
            parts = (_WILD_OR_BRACKET if brackets else _WILD).split(pattern)
            if len(parts) == 1:
                continue
            if brackets and "[" in pattern:  # what stands between brackets is not in the name
                parts = [parts[0], parts[-1]]
            longest = max(parts, key=len)
            index = self._by_start if longest == parts[0] else self._by_part
            key = longest[:_LONGEST_KEY]
            index.setdefault(len(key), {}).setdefault(key, []).append(pattern)

    def matching(self, name: str) -> set[str]:
        candidates: set[str] = set()
        for length, patterns in self._by_start.items():
            candidates.update(patterns.get(name[:length], ()))
        for length, patterns in self._by_part.items():
            for start in range(len(name) - length + 1):
                candidates.update(patterns.get(name[start : start + length], ()))
        found = {pattern for pattern in candidates if self._expression(pattern).match(name)}
        if name in self._texts:
            found.add(name)
        return found

    def _expression(self, pattern: str) -> re.Pattern[str]:
        if pattern not in self._compiled:
            self._compiled[pattern] = re.compile(translate(pattern if self._brackets else pattern.replace("[", "[[]")))
        return self._compiled[pattern]
